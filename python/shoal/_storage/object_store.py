"""Keeps run folders and models in an object store, through pyarrow."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO

from shoal import _core
from shoal._common.deadline import Deadline
from shoal._common.errors import InputError, ResourceError
from shoal._storage.arrow_files import FAILURES, connect, sizes_below
from shoal._storage.stores import CHUNK_BYTES, Listing, Store, wrapping_os_errors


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
            self._file_system, self._root = connect(url)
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
            return list(self._deadline.call(sizes_below, self._file_system, folder))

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
