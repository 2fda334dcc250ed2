"""The user's metric functions, in scikit-learn's convention or in TorchMetrics'."""

from __future__ import annotations

import inspect
import json
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from shoal._common.checks import as_list
from shoal._common.errors import InputError
from shoal._engine.optimizers import unwrap

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Floats = NDArray[np.float32]
    Groups = NDArray[np.uint64]

_BUILTIN_KEYS = ("valid_auc", "valid_logloss", "valid_loss")


def sigmoid(logits: Floats) -> Floats:
    import numpy as np

    return np.exp(-np.logaddexp(np.float32(0), -logits), dtype=np.float32)


class MetricFns:
    """Holds the user's metric functions under their keys in the history, and computes them on the validation rows."""

    def __init__(self, functions: Any = None) -> None:
        named = functions.items() if isinstance(functions, Mapping) else [(_name_of(f), f) for f in _listed(functions)]
        self._functions: dict[str, Callable[..., Any]] = {}
        for name, function in named:
            if not callable(function):
                raise InputError(f"metric_fns must hold functions, but holds {function!r}.")
            key, number = f"valid_{name}", 1
            while key in self._functions or key in _BUILTIN_KEYS:
                number += 1
                key = f"valid_{name}_{number}"
            self._functions[key] = function

    def __bool__(self) -> bool:
        return bool(self._functions)

    def check_group(self, column: str | None) -> None:
        """Raises if a function asks for the rows' groups, but no `column` gives them."""
        for function in self._functions.values():
            if not column and _needs_group(function):
                raise InputError(f"{_name_of(function)} in metric_fns needs groups. Name their column with group.")

    def compute(
        self, labels: Floats, predictions: Floats, weights: Floats | None = None, groups: Groups | None = None
    ) -> dict[str, Any]:
        """Returns each metric under its key. The rows' weights and groups go to the functions that ask for them."""
        return {key: plain(_call(each, labels, predictions, weights, groups)) for key, each in self._functions.items()}


def _listed(functions: Any) -> list[Any]:
    return [functions] if callable(functions) else as_list(functions)


def _name_of(function: Any) -> str:
    function = unwrap(function)
    name: str = getattr(function, "__name__", type(function).__name__)
    return name.strip("<>")


def _parameters(function: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:
        # Some functions that are written in C have no signature.
        return {}


def _needs_group(function: Any) -> bool:
    """A parameter `group` that has a default is left alone, since it may mean something else."""
    group = _parameters(function).get("group")
    return group is not None and group.default is group.empty


def _call(function: Any, labels: Floats, predictions: Floats, weights: Floats | None, groups: Groups | None) -> Any:
    """Calls one metric function in its own convention: scikit-learn's, or TorchMetrics' with predictions first."""
    import numpy as np

    keywords: dict[str, Any] = {}
    if weights is not None and len(weights) > 0 and "sample_weight" in _parameters(function):
        keywords["sample_weight"] = weights.copy()
    if groups is not None and _needs_group(function):
        keywords["group"] = np.unique(groups, return_inverse=True)[1]
    if keywords or not str(getattr(unwrap(function), "__module__", "")).startswith("torchmetrics"):
        return function(labels.copy(), predictions.copy(), **keywords)

    import torch

    arguments = torch.tensor(predictions), torch.tensor(labels, dtype=torch.int64 if (labels % 1 == 0).all() else None)
    if hasattr(function, "compute"):
        function.reset()
        function.update(*arguments)
        return function.compute()
    task = inspect.signature(function).parameters.get("task")
    return function(*arguments, **({"task": "binary"} if task and task.default is task.empty else {}))


def plain(value: Any) -> Any:
    """Converts an array, a tensor or a scalar to Python's own types. NaN and infinity become None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_json(value: Any) -> Any:
    """Returns a copy of `value` that JSON can hold, with None for NaN and infinity, and a `repr` for other objects."""
    return json.loads(json.dumps(value, default=repr), parse_constant=lambda _: None)
