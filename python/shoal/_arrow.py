"""Turns frames and arrays into Arrow tables. Arrow's own buffers and NumPy's are not copied."""

import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shoal._errors import InputError


def to_table(data: Any) -> tuple[pa.Table, bool]:
    """Returns the table, and whether its columns have names of their own."""
    data = _from_tensor(data)
    named = not (isinstance(data, np.ndarray) and data.dtype.names is None)
    pairs = [plain for name, values in _columns(data) for plain in _plain_columns(str(name), values)]
    if len({len(column) for _, column in pairs}) > 1:
        raise InputError("the columns differ in length: " + ", ".join(f"{name!r} has {len(c)}" for name, c in pairs))
    return pa.table([column for _, column in pairs], names=[name for name, _ in pairs]), named


def _from_tensor(values: Any) -> Any:
    torch = sys.modules.get("torch")
    return values.numpy(force=True) if torch is not None and isinstance(values, torch.Tensor) else values


def _columns(data: Any) -> Iterator[tuple[object, Any]]:
    pandas = sys.modules.get("pandas")
    if isinstance(data, Mapping) or (pandas is not None and isinstance(data, pandas.DataFrame)):
        yield from data.items()
    elif isinstance(data, np.ndarray):
        if data.dtype.names is not None:
            yield from ((name, data[name]) for name in data.dtype.names)
        elif data.ndim == 2:
            yield from ((f"col{i + 1}", data[:, i]) for i in range(data.shape[1]))
        else:
            raise InputError(f"an array of rows must have two dimensions, but has the shape {data.shape}.")
    else:
        try:
            table = pa.table(data)
        except (TypeError, ValueError) as error:
            kinds = "paths, a pandas or Polars frame, an Arrow table, a Ray Dataset, a NumPy array or a dict of columns"
            raise InputError(f"data must be {kinds}, but is a {type(data).__name__}.") from error
        yield from zip(table.column_names, table.columns, strict=True)


def _plain_columns(name: str, values: Any) -> Iterator[tuple[str, Any]]:
    """A tensor of numbers stays one column, of lists. A matrix of anything else becomes one for each element."""
    values = _from_tensor(values)
    if not isinstance(values, np.ndarray) or values.ndim < 2:
        yield name, _simplify(_to_arrow(name, values))
    elif values.dtype.kind in "iuf" and math.prod(values.shape[1:]) > 1:
        column = _to_arrow(name, values.reshape(-1))
        for size in reversed(values.shape[1:]):
            column = pa.FixedSizeListArray.from_arrays(column, size)
        yield name, column
    else:
        elements = values.reshape(len(values), math.prod(values.shape[1:])).T
        for i, element in enumerate(elements):
            yield (name if len(elements) == 1 else f"{name}[{i}]"), _to_arrow(name, element)


def _to_arrow(name: str, values: Any) -> Any:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        # Ray Data's tensors are lists under another name.
        is_tensor = "tensor" in getattr(values.type, "extension_name", "")
        return values.cast(values.type.storage_type) if is_tensor else values
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise InputError(f"column {name!r} must be a list or an array, but is a {type(values).__name__}.")
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Python objects of mixed types, or integers that no one type holds. Their text is what a file would have.
        return pa.array([_text_of(value) for value in values], pa.large_string())


def _text_of(value: Any) -> str | None:
    return None if value is None else str(value.tolist() if isinstance(value, np.ndarray) else value)


def _simplify(column: Any) -> Any:
    kind = column.type
    # The engine knows no time zones, and would write such a time in UTC.
    if pa.types.is_timestamp(kind) and kind.tz not in (None, "UTC"):
        return column.cast(pa.large_string())
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    holds_numbers = is_list and (pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type))
    if holds_numbers and pc.unique(pc.list_value_length(column)).drop_null().to_pylist() == [1]:
        return pc.list_element(column, 0)
    return column
