"""Whatever an estimator gets as X and y, as NumPy arrays."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shoal._errors import InputError
from shoal._pieces import Pieces, is_from_ray
from shoal._reporting import warn
from shoal._sources import paths_of

Array = NDArray[Any]


def is_several(X: Any) -> bool:
    """Whether it has an item for each input of `forward`. A list of lists is one matrix."""
    if isinstance(X, list | tuple):
        return bool(X) and all(hasattr(each, "shape") or _is_remote(each) for each in X)
    # One of SciPy's sparse matrices is a dict.
    return isinstance(X, Mapping) and not hasattr(X, "tocsr")


def _is_remote(data: Any) -> bool:
    return isinstance(data, Pieces) or is_from_ray(data)


def is_frame(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def collected(data: Any) -> Any:
    """Files, a Ray Dataset and Arrow's tables become pandas frames, and tensors arrays. The rest stays."""
    if is_several(data):
        return (
            {name: collected(each) for name, each in data.items()}
            if isinstance(data, Mapping)
            else [*map(collected, data)]
        )
    if type(data).__module__.startswith("torch") and hasattr(data, "detach"):
        return data.numpy(force=True)
    is_table = type(data).__name__ in ("Table", "DataFrame") and not is_frame(data)
    is_files = not isinstance(data, list | tuple) and paths_of(data) is not None
    if not (is_table or is_files or _is_remote(data)):
        return data
    from shoal._tables import in_format, joined, tables_of

    if not (tables := list(tables_of(data, {}))):
        raise InputError("X: the data is empty: it has no rows.")
    return in_format(joined(tables), "pandas")


def separate(X: Any, y: Any) -> tuple[Any, Any]:
    """`y` may be the name of a column of `X`, or of one of its items."""
    X = collected(X)
    if not isinstance(y, str):
        y = y if isinstance(y, list | tuple) else collected(y)
        return X, y.iloc[:, 0] if is_frame(y) and y.shape[1] == 1 and _is_series_like(y) else y
    if is_frame(X) and y in X.columns:
        return X.drop(columns=y), X[y]
    if isinstance(X, Mapping) and y in X:
        return {name: each for name, each in X.items() if name != y}, X[y]
    for key, item in X.items() if isinstance(X, Mapping) else enumerate(X) if is_several(X) else ():
        if is_frame(item) and y in item.columns:
            X[key] = item.drop(columns=y)
            return X, item[y]
    raise InputError(f"y is {y!r}, but X has no column of that name.")


def _is_series_like(frame: Any) -> bool:
    return frame.dtypes.iloc[0].kind != "O" or not isinstance(frame.iloc[0, 0], np.ndarray)


def as_array(data: Any, name: str) -> Array:
    """Of numbers. A frame's columns stand side by side, and one column of tensors keeps their shape."""
    if is_frame(data):
        columns = [as_array(data.iloc[:, i], f"{name}'s column {column!r}") for i, column in enumerate(data.columns)]
        if len(columns) == 1 and columns[0].ndim > 1:
            return columns[0]
        _check_exact(columns, list(data.columns), name)
        return np.concatenate([each.reshape(len(each), -1) for each in columns], 1)
    values = np.asarray(data)
    if values.dtype.kind == "O" and len(values) and isinstance(values.flat[0], np.ndarray | list):
        values = np.stack(list(values))
    if values.dtype.kind not in "biuf":
        try:
            values = values.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must hold numbers for a module: {error}. A built-in model takes text.") from None
    if values.ndim == 0:
        raise InputError(f"{name} must have a value for each row, but is {data!r}.")
    return values


def _check_exact(columns: list[Array], names: list[Any], frame: str) -> None:
    if any(each.dtype.kind == "f" for each in columns):
        for name, column in zip(names, columns, strict=True):
            check_fits_float(column, f"{frame}'s column {name!r}")


def check_fits_float(values: Array, name: str) -> None:
    if values.dtype.kind in "iu" and values.size and max(-int(values.min()), int(values.max())) > 2**24:
        warn(f"{name} has integers above 2^24, which become rounded floats. If they are ids, make them an input apart.")


def fixed_split(labels: Array, fraction: float, seed: int, by_class: bool) -> tuple[Array, Array]:
    """The rows for training and for validation. Each class keeps at least one of the first."""
    order = np.random.default_rng(seed).permutation(len(labels))
    groups = [order[labels[order] == each] for each in np.unique(labels)] if by_class else [order]
    is_held = np.zeros(len(labels), bool)
    for rows in groups:
        is_held[rows[: min(round(len(rows) * fraction), len(rows) - 1)]] = True
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)
