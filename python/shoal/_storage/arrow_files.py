"""Object stores and Parquet files, through pyarrow.

The engine calls `list_files` and `OpenFile`, whose contract is in src/files/arrow_library.h.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.fs

from shoal import _core
from shoal._common.errors import InputError, ResourceError
from shoal._storage.deadline import Deadline
from shoal._storage.stores import CHUNK_BYTES, Listing, Store, wrapping_os_errors

FAILURES = (OSError, pa.ArrowException, ImportError, ValueError)
"""The exceptions with which pyarrow says that it cannot open or read something."""


def _connect(url: str) -> tuple[Any, str]:
    """Returns the file system of a URL, and the URL's path in it."""
    file_system, root = pyarrow.fs.FileSystem.from_uri(url)
    return file_system, root.rstrip("/")


@functools.lru_cache(16)
def _shared_connection(url: str, pid: int) -> tuple[Any, str]:
    """Connects once for each process id, because a forked process needs connections of its own."""
    return _connect(url)


def _sizes_below(file_system: Any, folder: str) -> dict[str, int]:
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
        return [(path[len(root) + 1 :], size) for path, size in _sizes_below(file_system, root).items()]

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


class ObjectStore(Store):
    """A store at a URL that pyarrow can open, such as a bucket of S3.

    An object store cannot replace a folder atomically. So an artifact's manifests, which are its JSON files, are
    deleted first and must be added last, and an artifact without them counts as incomplete.

    Args:
        timeout: The seconds that the store may take to answer a request, or to move one chunk of a file.
    """

    max_copy_bytes = 5 << 30
    """S3 copies no more in one request, and Arrow makes only one."""

    def __init__(self, url: str, timeout: float) -> None:
        self.name, self._deadline = _core.without_secrets(url), Deadline(timeout)
        url = _core.with_retry_limit(url, timeout)
        try:
            self._file_system, self._root = _connect(url)
        except FAILURES as error:
            raise InputError(f"{self.name}: cannot be opened: {str(error).replace(url, self.name)}") from None
        self._artifact = ""
        self._stale: set[str] = set()
        """The files of the artifact's earlier version that the new one has not overwritten yet."""

    def listing(self) -> Listing:
        return {path.removeprefix(f"{self._root}/"): () for path in self._paths_below(self._root)}

    def download(self, path: str, local: Path) -> None:
        def transfer() -> None:
            remote = f"{self._root}/{path}"
            with self._file_system.open_input_stream(remote, compression=None) as source, local.open("wb") as target:
                self._transfer(source, target)

        with wrapping_os_errors(f"{self.name}/{path}", "download"):
            self._deadline.call(transfer)

    def begin(self, artifact: str) -> None:
        self._artifact = f"{self._root}/{artifact}"
        self._stale = set() if artifact.endswith(".json") else self._delete_manifests(self._artifact)

    def add(self, local: Path, name: str) -> None:
        self.put(local, self._overwrite(name).removeprefix(f"{self._root}/"))

    def copy(self, path: str, name: str) -> None:
        self._write(self._file_system.copy_file, f"{self._root}/{path}", self._overwrite(name))

    def keep(self, name: str) -> None:
        if f"{self._artifact}/{name}" not in self._stale:
            raise ResourceError(
                f"{self.name}: lacks {name}, which another host has stored. Do all reach the same store?"
            )
        self._overwrite(name)

    def put(self, local: Path, path: str) -> None:
        """Uploads a file apart from any artifact."""

        def transfer(remote: str) -> None:
            with local.open("rb") as source, self._file_system.open_output_stream(remote, compression=None) as target:
                self._transfer(source, target)

        self._write(transfer, f"{self._root}/{path}")

    def commit(self) -> None:
        self._delete(self._stale)

    def remove(self, artifact: str) -> None:
        self._delete_manifests(f"{self._root}/{artifact}")
        with wrapping_os_errors(self.name, "write"), contextlib.suppress(FileNotFoundError):
            self._deadline.call(self._file_system.delete_dir, f"{self._root}/{artifact}")

    def _transfer(self, source: BinaryIO, target: BinaryIO) -> None:
        while chunk := source.read(CHUNK_BYTES):
            target.write(chunk)
            self._deadline.extend()

    def _overwrite(self, name: str) -> str:
        """Returns the path of a file of the current artifact, which `commit` will now keep."""
        path = f"{self._artifact}/{name}".rstrip("/")
        self._stale.discard(path)
        return path

    def _paths_below(self, folder: str) -> list[str]:
        with wrapping_os_errors(self.name, "list"):
            return list(self._deadline.call(_sizes_below, self._file_system, folder))

    def _delete_manifests(self, folder: str) -> set[str]:
        """Marks the artifact in `folder` as incomplete, and returns its other files."""
        paths = set(self._paths_below(folder))
        manifests = {path for path in paths if path.endswith(".json")}
        self._delete(manifests)
        return paths - manifests

    def _delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._write(self._file_system.delete_file, path)

    def _write(self, request: Callable[..., object], *arguments: object) -> None:
        with wrapping_os_errors(self.name, "write"):
            self._deadline.call(request, *arguments)
