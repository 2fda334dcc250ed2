"""Object stores and Parquet for the engine, which calls all of this. src/files/arrow_library.h says what each does."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.fs

from shoal._storage.deadline import Deadline

FAILURES = (OSError, pa.ArrowException, ImportError, ValueError)


@functools.lru_cache(16)
def _store_at(url: str, process: int) -> tuple[Any, str]:
    """A forked process needs connections of its own."""
    files, root = pyarrow.fs.FileSystem.from_uri(url)
    return files, root.rstrip("/")


def list_files(url: str, timeout: float) -> list[tuple[str, int]]:
    return Deadline(timeout).call(_list_files, url)


def _list_files(url: str) -> list[tuple[str, int]]:
    _store_at.cache_clear()
    files, root = _store_at(url, os.getpid())
    if (own := files.get_file_info(root)).is_file:
        return [("", own.size)]
    below = files.get_file_info(pyarrow.fs.FileSelector(root, allow_not_found=True, recursive=True))
    return [(each.path[len(root) + 1 :], each.size) for each in below if each.is_file]


class OpenFile:
    def __init__(self, root: bytes, path: str, timeout: float) -> None:
        self._deadline = Deadline(timeout) if b"://" in root and not root.startswith(b"/") else None
        if self._deadline is not None:
            files, top = _store_at(root.decode(), os.getpid())
            place = f"{top}/{path}" if path else top
            if files.type_name == "gcs":
                # pyarrow holds the GIL during the first download of a file of Google's, so no deadline could end that.
                # It does not for a stream, which shows first whether the store sends this file.
                self._call(lambda: files.open_input_stream(place, compression=None).close())
            self._file = self._call(files.open_input_file, place)
        else:
            self._file = pa.OSFile(root)

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        return function(*arguments) if self._deadline is None else self._deadline.call(function, *arguments)

    @functools.cached_property
    def _parquet(self) -> Any:
        import pyarrow.parquet

        return self._call(lambda: pyarrow.parquet.ParquetFile(self._file, buffer_size=1 << 20, pre_buffer=False))

    def read_at(self, position: int, size: int) -> bytes:
        content: bytes = self._call(self._file.read_at, size, position)
        return content

    def row_groups(self) -> list[tuple[int, int]]:
        groups = map(self._parquet.metadata.row_group, range(self._parquet.num_row_groups))
        return [(group.num_rows, group.total_byte_size) for group in groups]

    def read_rows(
        self, groups: Sequence[int] | None, columns: Sequence[str], batch_rows: int, uses_threads: bool
    ) -> Any:
        reader, wanted = self._parquet.reader, set(columns)
        leaves = [i for i, path in enumerate(reader.column_paths) if not wanted or path[0] in wanted]
        schema = pa.schema(field for field in self._parquet.schema_arrow if not wanted or field.name in wanted)
        groups = range(self._parquet.num_row_groups) if groups is None else groups
        batches = reader.iter_batches(batch_rows, groups, leaves, uses_threads) if groups else iter(())
        return pa.RecordBatchReader.from_batches(schema, self._each(batches))

    def _each(self, batches: Iterator[Any]) -> Iterator[Any]:
        while (batch := self._call(next, batches, None)) is not None:
            yield batch
