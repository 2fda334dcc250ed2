"""Reads data files, in Parquet or in object stores, through pyarrow.

The engine calls `list_files` and `OpenFile`, whose contract is in src/files/arrow_library.h.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.fs

from shoal._common.deadline import Deadline

FAILURES = (OSError, pa.ArrowException, ImportError, ValueError)
"""The exceptions with which pyarrow says that it cannot open or read something."""


def connect(url: str) -> tuple[Any, str]:
    """Returns the file system of a URL, and the URL's path in it."""
    file_system, root = pyarrow.fs.FileSystem.from_uri(url)
    return file_system, root.rstrip("/")


@functools.lru_cache(16)
def _shared_connection(url: str, pid: int) -> tuple[Any, str]:
    """Connects once for each process id, because a forked process needs connections of its own."""
    return connect(url)


def sizes_below(file_system: Any, folder: str) -> dict[str, int]:
    """Returns the size of each file below `folder`, by its whole path."""
    found = file_system.get_file_info(pyarrow.fs.FileSelector(folder, allow_not_found=True, recursive=True))
    return {each.path: each.size for each in found if each.is_file}


def list_files(url: str, timeout: float) -> list[tuple[str, int]]:
    """Returns the relative path and the size of the file at `url`, or of all files below it."""

    def ask_store() -> list[tuple[str, int]]:
        _shared_connection.cache_clear()
        file_system, root = _shared_connection(url, os.getpid())
        if (own := file_system.get_file_info(root)).is_file:
            return [("", own.size)]
        return [(path[len(root) + 1 :], size) for path, size in sizes_below(file_system, root).items()]

    return Deadline(timeout).call(ask_store)


class OpenFile:
    """A local or remote data file, which is read as bytes or as Parquet. Each request to a store has a deadline."""

    def __init__(self, root: bytes, path: str, timeout: float) -> None:
        self._deadline = Deadline(timeout) if b"://" in root and not root.startswith(b"/") else None
        if self._deadline is None:
            self._file = pa.OSFile(root)
            return
        file_system, top = _shared_connection(root.decode(), os.getpid())
        place = f"{top}/{path}" if path else top
        if file_system.type_name == "gcs":
            # pyarrow holds the GIL during the first download of a file of Google's, so no deadline could end that.
            # It does not for a stream, which shows first whether the store sends this file.
            self._call(lambda: file_system.open_input_stream(place, compression=None).close())
        self._file = self._call(file_system.open_input_file, place)

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        return function(*arguments) if self._deadline is None else self._deadline.call(function, *arguments)

    @functools.cached_property
    def _parquet(self) -> Any:
        return self._open_parquet(buffer_size=1 << 20, pre_buffer=False)

    def _open_parquet(self, **options: Any) -> Any:
        import pyarrow.parquet

        return self._call(lambda: pyarrow.parquet.ParquetFile(self._file, **options))

    def read_at(self, position: int, size: int) -> bytes:
        content: bytes = self._call(self._file.read_at, size, position)
        return content

    def row_groups(self) -> list[tuple[int, int]]:
        groups = map(self._parquet.metadata.row_group, range(self._parquet.num_row_groups))
        return [(group.num_rows, group.total_byte_size) for group in groups]

    def read_rows(
        self,
        groups: Sequence[int] | None,
        columns: Sequence[str],
        batch_rows: int,
        uses_threads: bool,
        prefetches: bool = False,
    ) -> Any:
        """Returns a stream of record batches. None stands for all row groups, and no columns for all columns."""
        file = self._open_parquet(metadata=self._parquet.metadata, pre_buffer=True) if prefetches else self._parquet
        reader, wanted = file.reader, set(columns)
        leaves = [i for i, path in enumerate(reader.column_paths) if not wanted or path[0] in wanted]
        schema = pa.schema(field for field in self._parquet.schema_arrow if not wanted or field.name in wanted)
        groups = range(self._parquet.num_row_groups) if groups is None else groups
        batches = reader.iter_batches(batch_rows, groups, leaves, uses_threads) if groups else iter(())
        return pa.RecordBatchReader.from_batches(schema, self._with_deadline(batches))

    def _with_deadline(self, batches: Iterator[Any]) -> Iterator[Any]:
        while (batch := self._call(next, batches, None)) is not None:
            yield batch
