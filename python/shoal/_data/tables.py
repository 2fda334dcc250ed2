"""Operations on Arrow tables: batching them, preprocessing them, and converting them for a user's code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shoal import _core
from shoal._common.errors import InputError
from shoal._common.reporting import reporting
from shoal._data.reading import ReadOptions
from shoal._data.sources import open_source


def rebatch(tables: Iterable[pa.Table], rows: int | None) -> Iterator[pa.Table]:
    """Yields tables of `rows` rows, of which the last may be shorter. None only leaves out the empty tables."""
    if rows is None:
        yield from filter(len, tables)
        return
    pending: list[pa.Table] = []
    for table in tables:
        pending.append(table)
        if sum(map(len, pending)) >= rows:
            whole = concat_tables(pending)
            end = len(whole) // rows * rows
            yield from (whole.slice(first, rows) for first in range(0, end, rows))
            pending = [whole.slice(end)] if end < len(whole) else []
    if sum(map(len, pending)):
        yield concat_tables(pending)


def concat_tables(tables: Iterable[pa.Table], name: str = "the data") -> pa.Table:
    """Joins tables end to end. A column that is text in some of them becomes text in all.

    Args:
        name: What the error calls the data, if there are no tables.
    """
    if not (tables := list(tables)):
        raise InputError(f"{name}: the data is empty: it has no rows.")
    texts = {field.name for table in tables for field in table.schema if pa.types.is_large_string(field.type)}

    def with_texts(table: pa.Table) -> pa.Table:
        fields = (field.with_type(pa.large_string()) if field.name in texts else field for field in table.schema)
        return table.cast(pa.schema(fields))

    is_uniform = all(table.schema == tables[0].schema for table in tables)
    return pa.concat_tables(tables if is_uniform else list(map(with_texts, tables)), promote_options="permissive")


def apply_steps(stage: _core.Stage, table: pa.Table) -> pa.Table:
    """Runs a stage of the engine's fitted steps. The ids that they write are integers, or null for none."""
    with reporting() as (_, context):
        dense, sparse = stage.transform(open_source(table, ReadOptions()), context)
    changed = {name: pa.array(values, from_pandas=True) for name, values in dense.items()}
    for name, (ids, starts) in sparse.items():
        if starts is None:
            changed[name] = pa.array(ids, mask=ids < 0)
        else:
            changed[name] = pa.LargeListArray.from_arrays(np.append(0, np.cumsum(ids >= 0))[starts], ids[ids >= 0])
    columns = dict(zip(stage.schema.column_names(table.column_names), table.columns, strict=True))
    return pa.table({**columns, **changed})


def without_views(table: pa.Table) -> pa.Table:
    """Copies the text that Polars holds as views, which pyarrow can neither take rows of nor always convert."""
    schema = pa.schema(map(_viewless_field, table.schema), table.schema.metadata)
    return table if schema == table.schema else table.cast(schema)


def _viewless_field(field: pa.Field) -> pa.Field:
    return field.with_type(_viewless(field.type))


def _viewless(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _viewless(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct(list(map(_viewless_field, kind)))
    if pa.types.is_large_list(kind):
        return pa.large_list(_viewless_field(kind.value_field))
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_viewless_field(kind.value_field), getattr(kind, "list_size", -1))
    # Views go by their names, because pyarrow 15 has no functions for them.
    return {"string_view": pa.large_string(), "binary_view": pa.large_binary()}.get(str(kind), kind)


def to_batch_format(table: pa.Table, batch_format: str) -> Any:
    """Converts a table to one of the `BATCH_FORMATS`. Integers with nulls become floats, unless that rounds them."""
    if batch_format == "pyarrow":
        return table
    if batch_format == "numpy":
        return {name: _to_numpy(column) for name, column in zip(table.column_names, table.columns, strict=True)}
    frame = table.to_pandas(ignore_metadata=True)
    for name, column in zip(table.column_names, table.columns, strict=True):
        if _would_round(column):
            frame[name] = _to_numpy(column)
    return frame


def _would_round(column: pa.ChunkedArray) -> bool:
    if not pa.types.is_integer(column.type) or column.null_count in (0, len(column)):
        return False
    return any(abs(bound) >= 2**53 for bound in pc.min_max(column).as_py().values())


def _to_numpy(column: pa.ChunkedArray) -> Any:
    """Returns a writable array, which has one more dimension for each level of lists of a fixed size."""
    if _would_round(column):
        return np.array(column.to_pylist(), object)
    values, shape = column.combine_chunks(), [len(column)]
    while pa.types.is_fixed_size_list(values.type) and not values.null_count:
        shape.append(values.type.list_size)
        values = values.flatten()
    return np.array(values.to_numpy(zero_copy_only=False)).reshape(shape)
