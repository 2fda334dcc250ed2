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

    def compute(self, labels: Floats, predictions: Floats, weights: Floats | None = None) -> dict[str, Any]:
        """Returns each metric under its key. The rows' weights go to the functions that take `sample_weight`."""
        return {key: plain(_call(each, labels, predictions, weights)) for key, each in self._functions.items()}


def _listed(functions: Any) -> list[Any]:
    return [functions] if callable(functions) else as_list(functions)


def _name_of(function: Any) -> str:
    function = unwrap(function)
    name: str = getattr(function, "__name__", type(function).__name__)
    return name.strip("<>")


def _takes_weights(function: Any) -> bool:
    try:
        return "sample_weight" in inspect.signature(function).parameters
    except ValueError:
        # Some functions that are written in C have no signature.
        return False


def _call(function: Any, labels: Floats, predictions: Floats, weights: Floats | None) -> Any:
    """Calls one metric function in its own convention: scikit-learn's, or TorchMetrics' with predictions first."""
    if weights is not None and len(weights) > 0 and _takes_weights(function):
        return function(labels.copy(), predictions.copy(), sample_weight=weights.copy())
    if not str(getattr(unwrap(function), "__module__", "")).startswith("torchmetrics"):
        return function(labels.copy(), predictions.copy())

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
