"""Any source as a series of Arrow tables with its raw values, for users' own code to read."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shoal import _core
from shoal._common.checks import as_list, check_names
from shoal._common.errors import InputError
from shoal._common.reporting import warn
from shoal._data.arrow import to_table
from shoal._data.reading import text_options
from shoal._data.sources import Dataset, in_pieces, paths_of
from shoal._storage.arrow_files import FAILURES, OpenFile

BATCH_FORMATS = ("pandas", "numpy", "pyarrow")
_TABLE_ROWS = 16_384
_TEXT = 2
_ID_SPELLING = r"^[-+]?(0\d|\d{16,}$)"


def text_columns(data: Any, reading: Mapping[str, Any]) -> dict[str, bool]:
    """For each column of text or numbers, whether it is text. That takes a pass over files."""
    tables, are_texts = tables_of(data, {**reading, "is_quiet": True}), dict[str, bool]()
    for table in tables if paths_of(data) is not None else itertools.islice(tables, 1):
        for field in table.schema:
            if field.type in (pa.string(), pa.large_string()):
                are_texts[field.name] = True
            elif pa.types.is_integer(field.type) or pa.types.is_floating(field.type):
                are_texts.setdefault(field.name, False)
    return are_texts


def tables_of(data: Any, reading: Mapping[str, Any], are_texts: Mapping[str, bool] | None = None) -> Iterator[pa.Table]:
    """`reading` may also have `na`, `label_column`, `revision`, `order` and `is_quiet`.

    Text files follow `are_texts`. With an `order`, the rows are to be predicted, and none may be skipped.
    """
    return map(_without_views, _tables_of(data, reading, are_texts or {}))


def _tables_of(data: Any, reading: Mapping[str, Any], are_texts: Mapping[str, bool]) -> Iterator[pa.Table]:
    if isinstance(data, Dataset):
        raise InputError("a DataLoader's Dataset no longer has its raw values. Pass the source that it was made from.")
    if (paths := paths_of(data)) is not None:
        yield from _tables_in_files(_core.FileSource(paths, text_options(reading)), reading, are_texts)
    elif (pieces := in_pieces(data)) is not None:
        yield from (pieces.fetch(index) for index, size in enumerate(pieces.sizes) if size)
    else:
        table = to_table(data, reading.get("revision"), text_options(reading).names)[0]
        yield from (table.slice(first, _TABLE_ROWS) for first in range(0, len(table), _TABLE_ROWS))


def _without_views(table: pa.Table) -> pa.Table:
    """Polars holds text as views, which pyarrow can neither take rows of nor always convert."""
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
    # These go by their names, because pyarrow 15 has no functions for views.
    return {"string_view": pa.large_string(), "binary_view": pa.large_binary()}.get(str(kind), kind)


def _tables_in_files(
    source: _core.FileSource, reading: Mapping[str, Any], are_texts: Mapping[str, bool]
) -> Iterator[pa.Table]:
    na = _core.ColumnOptions().na if reading.get("na") is None else as_list(reading["na"])
    kinds = {column: _TEXT for column, is_text in are_texts.items() if is_text}
    label = str(reading.get("label_column") or "label")
    for index, (name, root, path, partitions) in enumerate(source.files):
        if (text := source.open_text(index, [label], na, reading.get("revision", _core.REVISION))) is None:
            yield from _tables_in_parquet(name, root, path, partitions, kinds, text_options(reading).pipe_timeout)
            continue
        while (columns := text.next()) is not None:
            arrays = {}
            for column, starts, content, missing, is_list, are_ids in columns:
                valid = pa.py_buffer(np.packbits(~missing, bitorder="little"))
                cells = pa.LargeStringArray.from_buffers(
                    len(missing), pa.py_buffer(starts), pa.py_buffer(content), valid
                )
                arrays[column] = _lists(cells) if is_list else cells if are_ids else _typed(column, cells, kinds)
                if are_texts.get(column) is False and kinds.get(column) == _TEXT:
                    arrays[column] = _numbers(cells, f'{name}: column "{column}"')
            if text.skipped and reading.get("order"):
                raise InputError(
                    f"{name}: has bad rows, whose places among the predictions a BatchMapper cannot keep. "
                    "Without on_bad_rows, the first is named."
                )
            yield pa.table(arrays)
        if reading.get("is_quiet"):
            continue
        for message in text.warnings(name):
            warn(message)
        if text.skipped:
            warn(f"{name}: skipped {text.skipped:,} bad row{'s' * (text.skipped > 1)}.")


def _tables_in_parquet(
    name: str, root: bytes, path: str, partitions: Iterable[tuple[str, str]], kinds: dict[str, int], timeout: float
) -> Iterator[pa.Table]:
    try:
        for batch in OpenFile(root, path, timeout).read_rows(None, [], _TABLE_ROWS, True):
            table = pa.table(batch)
            for column, value in partitions:
                if column not in table.column_names:
                    cells = pa.repeat(pa.scalar(value or None, pa.large_string()), len(table))
                    table = table.append_column(column, _typed(column, cells, kinds))
            yield table
    except FAILURES as error:
        raise InputError(f"{name}: cannot be read: {error}") from None


def _typed(column: str, cells: pa.Array, kinds: dict[str, int]) -> pa.Array:
    """Integers, floats or text: the first that holds the cells, and none before the one that the column last had."""
    for rank, kind in enumerate((pa.int64(), pa.float64())):
        if rank < kinds.get(column, 0):
            continue
        try:
            values = cells.cast(kind)
        except pa.ArrowInvalid:
            continue
        if (
            values.cast(cells.type).equals(cells)
            if rank == 0
            else not pc.any(pc.match_substring_regex(cells, _ID_SPELLING)).as_py()
        ):
            kinds[column] = rank
            return values
    kinds[column] = _TEXT
    return cells


def _numbers(cells: pa.Array, place: str) -> pa.Array:
    try:
        return cells.cast(pa.int64() if pc.all(pc.match_substring_regex(cells, r"^-?\d+$")).as_py() else pa.float64())
    except pa.ArrowInvalid as error:
        raise InputError(f"{place} gave the BatchMapper numbers in training, and must here too. {error}") from None


def _lists(cells: pa.Array) -> pa.Array:
    try:
        lists = [
            cell and [None if item == "" else item for item in json.loads(cell, strict=False)]
            for cell in cells.to_pylist()
        ]
        return pa.array(lists)
    except (ValueError, TypeError, OverflowError):
        return cells


def rebatched(tables: Iterable[pa.Table], rows: int | None) -> Iterator[pa.Table]:
    """All but the last have that many rows. None leaves them as they come."""
    if rows is None:
        yield from filter(len, tables)
        return
    held: list[pa.Table] = []
    for table in tables:
        held.append(table)
        if sum(map(len, held)) >= rows:
            whole = joined(held)
            end = len(whole) // rows * rows
            yield from (whole.slice(first, rows) for first in range(0, end, rows))
            held = [whole.slice(end)] if end < len(whole) else []
    if sum(map(len, held)):
        yield joined(held)


def joined(tables: list[pa.Table]) -> pa.Table:
    """A column that is text in some of them becomes text in all."""
    texts = {field.name for table in tables for field in table.schema if pa.types.is_large_string(field.type)}
    fitted = (
        [
            table.cast(
                pa.schema(
                    field.with_type(pa.large_string()) if field.name in texts else field for field in table.schema
                )
            )
            for table in tables
        ]
        if any(table.schema != tables[0].schema for table in tables)
        else tables
    )
    return pa.concat_tables(fitted, promote_options="permissive")


def in_format(table: pa.Table, batch_format: str) -> Any:
    """Integers with nulls become floats, unless that would round them."""
    check_names([batch_format], BATCH_FORMATS, "batch_format")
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
    if _would_round(column):
        return np.array(column.to_pylist(), object)
    values, shape = column.combine_chunks(), [len(column)]
    while pa.types.is_fixed_size_list(values.type) and not values.null_count:
        shape.append(values.type.list_size)
        values = values.flatten()
    return np.array(values.to_numpy(zero_copy_only=False)).reshape(shape)
