"""The user's metric functions, in scikit-learn's convention or in TorchMetrics'."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from shoal._common.callables import callable_name, unwrap
from shoal._common.checks import as_list, check_names
from shoal._common.errors import InputError
from shoal._common.json_values import plain

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from shoal._engine.heads import Floats

    Groups = NDArray[np.uint64]


def sigmoid(logits: Floats) -> Floats:
    import numpy as np

    return np.exp(-np.logaddexp(np.float32(0), -logits), dtype=np.float32)


class _Metric(NamedTuple):
    """One of the user's metric functions, with its name."""

    name: str
    function: Callable[..., Any]
    label: str | None = None
    """The only label that the function is for. Without one, it is for each."""


class MetricFns:
    """Holds the user's metric functions, and computes them on the validation rows.

    They come as a list or a dict by name. A dict may also hold such a list or dict under the name of a label.
    """

    def __init__(self, functions: Any = None) -> None:
        self._metrics: list[_Metric] = []
        for name, given in _named(functions):
            is_for_label = isinstance(functions, Mapping) and isinstance(given, list | tuple | dict)
            self._metrics += (
                [_Metric(*each, name) for each in _named(given)] if is_for_label else [_Metric(name, given)]
            )
        for metric in self._metrics:
            if not callable(metric.function):
                raise InputError(f"metric_fns must hold functions, but holds {metric.function!r}.")

    def __bool__(self) -> bool:
        return bool(self._metrics)

    def check_group(self, column: str | None) -> None:
        """Raises if a function asks for the rows' groups, but no `column` gives them."""
        for _, function, _ in self._metrics:
            if not column and _needs_group(function):
                raise InputError(f"{_name_of(function)} in metric_fns needs groups. Name their column with group.")

    def check_labels(self, labels: Collection[str]) -> None:
        """Raises if some functions are for a label that the data does not have."""
        check_names((each.label for each in self._metrics if each.label is not None), labels, "label for metric_fns")

    def compute(
        self,
        labels: Floats,
        predictions: Mapping[str, Floats],
        weights: Floats | None,
        groups: Groups | None,
        reserved: Collection[str],
    ) -> dict[str, Any]:
        """Returns each metric under its key in the history, over the rows that have its label.

        Args:
            labels: A column for each label of `predictions`, with NaN where it is missing.
            weights, groups: They go to the functions that ask for them.
            reserved: The engine's own keys. A function that would get one has a number added to its name.
        """
        import numpy as np

        self.check_labels(predictions)
        figures = {}
        for label, column in zip(predictions, labels.reshape(len(labels), -1).T, strict=True):
            rows = ~np.isnan(column)
            own = [_of_rows(each, rows) for each in (column, predictions[label], weights, groups)]
            for key, function in self._functions_for(label, predictions, reserved).items():
                figures[key] = plain(_call(function, *own)) if rows.any() else None
        return figures

    def _functions_for(
        self, label: str, labels: Collection[str], reserved: Collection[str]
    ) -> dict[str, Callable[..., Any]]:
        """Returns the functions for one of the labels by their keys, which end in its name if there are several."""
        functions: dict[str, Callable[..., Any]] = {}
        suffix = f"_{label}" if len(labels) > 1 else ""
        for name, function, owner in self._metrics:
            if owner is None and len(labels) > 1 and name in labels:
                name, owner = _name_of(function), name
            key, number = f"valid_{name}{suffix}", 1
            while key in functions or key in reserved:
                number += 1
                key = f"valid_{name}_{number}{suffix}"
            if owner in (None, label):
                functions[key] = function
        return functions


def _of_rows(values: Any, rows: Any) -> Any:
    return None if values is None or len(values) == 0 else values[rows]


def _named(functions: Any) -> list[tuple[str, Any]]:
    if isinstance(functions, Mapping):
        return [(str(name), each) for name, each in functions.items()]
    return [(_name_of(each), each) for each in ([functions] if callable(functions) else as_list(functions))]


def _name_of(function: Any) -> str:
    return callable_name(function).strip("<>")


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
    if weights is not None and "sample_weight" in _parameters(function):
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
    kind = {"task": "binary"} if predictions.ndim == 1 else {"task": "multiclass", "num_classes": predictions.shape[1]}
    return function(*arguments, **(kind if task and task.default is task.empty else {}))
