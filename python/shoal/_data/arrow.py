"""Turns frames and arrays into Arrow tables. Arrow's own buffers and NumPy's are not copied."""

import contextlib
import datetime
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shoal import _core
from shoal._common.checks import if_imported
from shoal._common.errors import InputError
from shoal._data.cells import is_missing

_ARROW_UNITS = ("s", "ms", "us", "ns")
_NOT_CONVERTIBLE = (pa.ArrowException, OverflowError, TypeError, UnicodeError)


def to_table(data: Any, revision: int | None = None, names: Sequence[str] = ()) -> pa.Table:
    """Converts a frame, an array, a dict of columns or whatever `pyarrow.table` takes.

    Args:
        revision: The revision of a model's schema, whose conversions are to be repeated.
        names: The names for the columns of an array that has none of its own.
    """
    data = _from_tensor(data)
    pairs = [plain for name, values in _columns(data) for plain in _plain_columns(str(name), values, revision)]
    if len({len(column) for _, column in pairs}) > 1:
        raise InputError("the columns differ in length: " + ", ".join(f"{name!r} has {len(c)}" for name, c in pairs))
    if has_column_names(data) or not names:
        names = [name for name, _ in pairs]
    if len(names) != len(pairs):
        raise InputError(f"names has {len(names)} names, but the array has {len(pairs)} columns.")
    return pa.table([column for _, column in pairs], names=list(names))


def has_column_names(data: Any) -> bool:
    """Tells whether `data` is anything but a plain array or tensor, whose columns `to_table` calls col1, col2..."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    return not isinstance(data, if_imported("torch", "Tensor"))


def _from_tensor(values: Any) -> Any:
    return values.numpy(force=True) if isinstance(values, if_imported("torch", "Tensor")) else values


def _from_polars(series: Any) -> Any:
    """Converts a series. Integers of 128 bits become a list, as do objects, of which Arrow would get addresses."""
    if not series.dtype.is_object():
        with contextlib.suppress(pa.ArrowInvalid):
            return pa.chunked_array(series)
    return series.to_list()


def _columns(data: Any) -> Iterator[tuple[object, Any]]:
    if isinstance(data, (Mapping, if_imported("pandas", "DataFrame"))):
        yield from data.items()
    elif isinstance(data, if_imported("polars", "DataFrame")):
        yield from ((series.name, _from_polars(series)) for series in data.get_columns())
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


def _plain_columns(name: str, values: Any, revision: int | None) -> Iterator[tuple[str, Any]]:
    """Converts one column. A tensor of numbers becomes lists, and any other matrix a column for each element."""
    values = _from_tensor(values)
    if not isinstance(values, np.ndarray) or values.ndim < 2:
        yield name, _simplify(_to_arrow(name, values, revision))
    elif values.dtype.kind in "iuf" and math.prod(values.shape[1:]) > 1:
        column = _to_arrow(name, values.reshape(-1), revision)
        for size in reversed(values.shape[1:]):
            column = pa.FixedSizeListArray.from_arrays(column, size)
        yield name, column
    else:
        elements = values.reshape(len(values), math.prod(values.shape[1:])).T
        for i, element in enumerate(elements):
            yield (name if len(elements) == 1 else f"{name}[{i}]"), _to_arrow(name, element, revision)


def _to_arrow(name: str, values: Any, revision: int | None) -> Any:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        # Ray Data's tensors are lists under another name.
        is_tensor = "tensor" in getattr(values.type, "extension_name", "")
        return values.cast(values.type.storage_type) if is_tensor else values
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise InputError(f"column {name!r} must be a list or an array, but is a {type(values).__name__}.")
    try:
        return _convert_as_first_revision(values) if revision == _core.FIRST_REVISION else _convert(values)
    except UnicodeError as error:
        raise InputError(f"column {name!r} holds {error.args[1]!r}, which is not valid Unicode.") from None


def _convert_as_first_revision(values: Any) -> Any:
    try:
        return pa.array(values, from_pandas=True)
    except _NOT_CONVERTIBLE:
        # Python objects of mixed types, or integers that no one type holds. Their text is what a file would have.
        return _as_text(values)


def _convert(values: Any) -> Any:
    """Converts values to an Arrow array. Only those that have no type in Arrow become text."""
    values = _in_arrows_dtypes(values)
    with contextlib.suppress(*_NOT_CONVERTIBLE):
        column = pa.array(values, from_pandas=True)
        # Arrow takes the type from the first object, and would cut the later ones' times of day off.
        return _as_text(values) if pa.types.is_date(column.type) and _has_datetimes(values) else column
    objects = [_plain_value(value) for value in values]
    with contextlib.suppress(*_NOT_CONVERTIBLE):
        return pa.array(objects, from_pandas=True)
    if all(each is None or isinstance(each, list) for each in objects):
        return pa.array([each and list(_texts_in(each)) for each in objects], pa.large_list(pa.large_string()))
    return _as_text(objects)


def _as_text(values: Any) -> pa.Array:
    return pa.array([_text_of(value) for value in values], pa.large_string())


def _has_datetimes(values: Any) -> bool:
    holds_objects = getattr(getattr(values, "dtype", None), "kind", "O") == "O"
    return holds_objects and any(issubclass(kind, datetime.datetime) for kind in set(map(type, values)))


def _in_arrows_dtypes(values: Any) -> Any:
    """Converts the arrays whose layout or unit Arrow lacks."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, if_imported("pandas", "SparseDtype")):
        return np.asarray(values)
    if not isinstance(dtype, np.dtype):
        return values
    if dtype.kind in "mM" and np.datetime_data(dtype)[0] not in _ARROW_UNITS and dtype != "M8[D]":
        return values.astype(f"{dtype.kind}8[s]")
    if dtype.type is np.longdouble:
        return values.astype(np.float64)
    return values if dtype.isnative else values.astype(dtype.newbyteorder("="))


def _plain_value(value: Any) -> Any:
    """Returns Python's own equivalent of a value from NumPy, PyTorch, pandas or Spark."""
    value = value.toArray() if hasattr(value, "toArray") else _from_tensor(value)
    if isinstance(value, np.ndarray | np.generic):
        kind = value.dtype.kind
        return (value.astype(f"{kind}8[us]") if kind in "mM" else _in_arrows_dtypes(value)).tolist()
    if isinstance(value, list | tuple):
        return [_plain_value(item) for item in value]
    return None if is_missing(value) else value


def _texts_in(items: list[Any]) -> Iterator[str | None]:
    for item in items:
        yield from _texts_in(item) if isinstance(item, list) else [_text_of(item)]


def _text_of(value: Any) -> str | None:
    return None if value is None else str(value.tolist() if isinstance(value, np.ndarray) else value)


def _simplify(column: Any) -> Any:
    """Rewrites the types that the engine would misread, and unwraps lists of just one number."""
    kind = column.type
    # The engine knows no time zones, and would write such a time in UTC.
    if pa.types.is_timestamp(kind) and kind.tz not in (None, "UTC"):
        return column.cast(pa.large_string())
    # These are the bins of pandas' `cut`.
    if pa.types.is_dictionary(kind) and getattr(kind.value_type, "extension_name", "") == "pandas.interval":
        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        names = kind.value_type.to_pandas_dtype().__from_arrow__(column.dictionary)
        return pa.DictionaryArray.from_arrays(column.indices, [str(each) for each in names], ordered=kind.ordered)
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    holds_numbers = is_list and (pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type))
    if holds_numbers and pc.unique(pc.list_value_length(column)).drop_null().to_pylist() == [1]:
        return pc.list_element(column, 0)
    return column
