"""Converts what an estimator gets as X, y and weights to arrays and frames, and splits the rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shoal._common.checks import if_imported
from shoal._common.errors import InputError
from shoal._common.reporting import warn
from shoal._data.blocks import BlockSource, is_from_ray
from shoal._data.reading import ReadOptions
from shoal._data.sources import paths_of
from shoal._data.training_sets import DATASET_OPTIONS

Array = NDArray[Any]


def has_several_inputs(X: Any) -> bool:
    """Returns whether `X` has an item for each input of `forward`. A list of lists is one matrix."""
    if isinstance(X, list | tuple):
        return bool(X) and all(hasattr(each, "shape") or _is_remote(each) for each in X)
    # One of SciPy's sparse matrices is a dict.
    return isinstance(X, Mapping) and not hasattr(X, "tocsr")


def inputs_of(X: Any) -> list[tuple[Any, Any]]:
    """Returns each input of `forward` that `X` holds, with its name or its position."""
    return list(X.items() if isinstance(X, Mapping) else enumerate(X if has_several_inputs(X) else [X]))


def _is_remote(data: Any) -> bool:
    return isinstance(data, BlockSource) or is_from_ray(data)


def is_frame(data: Any) -> bool:
    return isinstance(data, if_imported("pandas", "DataFrame"))


def read_into_memory(data: Any, reading: Mapping[str, Any] | None = None) -> Any:
    """Reads files, Ray Datasets and Arrow tables into pandas frames, and tensors into arrays. The rest stays.

    With `reading`, which are a built-in model's `dataset_options`, the frames' columns keep their types in Arrow.
    """
    if has_several_inputs(data):
        items = {key: read_into_memory(each, reading) for key, each in inputs_of(data)}
        return items if isinstance(data, Mapping) else list(items.values())
    if type(data).__module__.startswith("torch") and hasattr(data, "detach"):
        return data.numpy(force=True)
    is_table = type(data).__name__ in ("Table", "DataFrame") and not is_frame(data)
    is_files = not isinstance(data, list | tuple) and paths_of(data) is not None
    if not (is_table or is_files or _is_remote(data)):
        return data
    from shoal._data.raw_rows import read_table
    from shoal._data.tables import to_batch_format

    table = read_table(data, ReadOptions.of(reading or {}, DATASET_OPTIONS, "dataset option"), "X")
    if reading is None:
        return to_batch_format(table, "pandas")
    import pandas as pd

    return table.to_pandas(ignore_metadata=True, types_mapper=pd.ArrowDtype)


def split_off_targets(X: Any, y: Any, reading: Mapping[str, Any] | None = None) -> tuple[Any, Any]:
    """Returns the inputs and the targets. `y` may name a column of `X`, one of its items, or several columns."""
    X = read_into_memory(X, reading)
    if is_frame(X) and _names_columns(y, X):
        X, y = X.drop(columns=y), type(X)({name: np.asarray(_targets_in(X[name])) for name in y})
    if not isinstance(y, str):
        y = y if isinstance(y, list | tuple) else read_into_memory(y)
        return X, y.iloc[:, 0] if is_frame(y) and y.shape[1] == 1 and _is_series_like(y) else y
    if is_frame(X) and y in X.columns:
        return X.drop(columns=y), _targets_in(X[y])
    if isinstance(X, Mapping) and y in X:
        return {name: each for name, each in X.items() if name != y}, X[y]
    for key, item in inputs_of(X):
        if is_frame(item) and y in item.columns:
            X[key] = item.drop(columns=y)
            return X, _targets_in(item[y])
    raise InputError(f"y is {y!r}, but X has no column of that name.")


def _names_columns(y: Any, frame: Any) -> bool:
    """A list with an item for each row holds targets, whatever they are."""
    is_list = isinstance(y, list) and 0 < len(y) != len(frame)
    return is_list and all(isinstance(name, str) and name in frame.columns for name in y)


def _targets_in(column: Any) -> Any:
    """Returns the column with a type of NumPy's, because scikit-learn knows those better than Arrow's."""
    return column.array.__arrow_array__().to_pandas() if hasattr(column.dtype, "pyarrow_dtype") else column


def checked_weights(weights: Any, train_rows: Array, valid_rows: Array) -> Array:
    """Returns `sample_weight` as an array, and raises an error unless it can weight both sets of rows."""
    weights, rows = read_into_memory(weights), len(train_rows) + len(valid_rows)
    try:
        values = np.asarray(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must hold numbers: {error}.") from None
    if values.shape != (rows,):
        raise InputError(f"sample_weight must have a number for each of {rows} rows, but has the shape {values.shape}.")
    if len(bad := np.flatnonzero(~(np.isfinite(values) & (values >= 0)))):
        raise InputError(f"sample_weight must be finite and 0 or more, but is {values[bad[0]]} in row {bad[0]}.")
    for name, own in (("training", train_rows), ("validation", valid_rows)):
        if len(own) and not values[own].any():
            raise InputError(f"sample_weight is zero in all {name} rows.")
    return values


def _is_series_like(frame: Any) -> bool:
    """Returns whether the frame's first column holds single values, and not an array in each row."""
    return frame.dtypes.iloc[0].kind != "O" or not isinstance(frame.iloc[0, 0], np.ndarray)


def as_array(data: Any, name: str) -> Array:
    """Returns an array of numbers. A frame's columns stand side by side, and one column of tensors keeps its shape."""
    if is_frame(data):
        columns = [as_array(data.iloc[:, i], f"{name}'s column {column!r}") for i, column in enumerate(data.columns)]
        if len(columns) == 1 and columns[0].ndim > 1:
            return columns[0]
        if any(each.dtype.kind == "f" for each in columns):
            for column, values in zip(data.columns, columns, strict=True):
                check_fits_float(values, f"{name}'s column {column!r}")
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


def check_fits_float(values: Array, name: str) -> None:
    """Warns of integers that float32 cannot hold exactly."""
    if values.dtype.kind in "iu" and values.size and max(-int(values.min()), int(values.max())) > 2**24:
        warn(f"{name} has integers above 2^24, which become rounded floats. If they are ids, make them an input apart.")


def fixed_split(labels: Array, fraction: float, seed: int, by_class: bool) -> tuple[Array, Array]:
    """Returns the indices of the training and validation rows. Each class keeps at least one training row."""
    order = np.random.default_rng(seed).permutation(len(labels))
    groups = [order[labels[order] == each] for each in np.unique(labels)] if by_class else [order]
    is_held = np.zeros(len(labels), bool)
    for rows in groups:
        is_held[rows[: min(round(len(rows) * fraction), len(rows) - 1)]] = True
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)
