"""Tells an estimator's callbacks apart, as Shoal's or skorch's, without importing skorch."""

import copy
from collections.abc import Mapping
from typing import Any

from shoal._common.checks import as_list, check_names
from shoal._engine.callback_list import checked_callbacks


def make_callbacks(given: Any, arguments: Mapping[str, Any]) -> tuple[list[Any], list[tuple[str, Any]]]:
    """Returns Shoal's callbacks, and copies of skorch's with their names. `arguments` are for those, by name."""
    own, from_skorch = [], dict[str, Any]()
    for item in as_list(given):
        name, callback = item if isinstance(item, tuple) else (None, item)
        callback = callback() if isinstance(callback, type) else callback
        if not hasattr(callback, "on_grad_computed"):
            own.append(callback)
            continue
        name = name or type(callback).__name__
        from_skorch[name if name not in from_skorch else f"{name}_{len(from_skorch)}"] = copy.deepcopy(callback)
    for key, value in arguments.items():
        name, _, parameter = key.partition("__")
        check_names([name], from_skorch, "callback of skorch's named")
        from_skorch[name].set_params(**{parameter: value})
    return checked_callbacks(own), list(from_skorch.items())
