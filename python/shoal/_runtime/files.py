"""Gives a worker on another machine access to the driver's files."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shoal import _core
from shoal._common.errors import NotFoundError
from shoal._runtime.channel import Channel
from shoal._storage.stores import CHUNK_BYTES, FolderStore, Listing, Store, with_parent, wrapping_os_errors


class DriverStore(Store):
    """Reads and writes a folder on the driver's machine from a worker, through the worker's channel."""

    def __init__(self, channel: Channel, root: str, name: str | None = None) -> None:
        self._channel, self._root = channel, root
        self.name = name or root

    def listing(self) -> Listing:
        return dict(self._call("listing"))

    def download(self, path: str, local: Path) -> None:
        with wrapping_os_errors(local.parent, "write"), local.open("wb") as file:
            while file.write(self._call("read", path, file.tell())) == CHUNK_BYTES:
                pass

    def begin(self, artifact: str) -> None:
        self._call("begin", artifact)

    def add(self, local: Path, name: str) -> None:
        with local.open("rb") as file:
            self._call("append", name, file.read(CHUNK_BYTES))
            while chunk := file.read(CHUNK_BYTES):
                self._call("append", name, chunk)

    def copy(self, path: str, name: str) -> None:
        self._call("copy", path, name)

    def commit(self) -> None:
        self._call("commit")

    def remove(self, artifact: str) -> None:
        self._call("remove", artifact)

    def _call(self, method: str, *arguments: Any) -> Any:
        return self._channel.request("access_folder", self._root, method, arguments)


class DriverFiles(list[str]):
    """A list of the driver's files, folders, globs or URLs, which a worker copies only if it does not see them itself.

    Args:
        files: The local files that the `paths` stand for.
    """

    def __init__(self, paths: Sequence[str], files: Sequence[str]) -> None:
        super().__init__(paths)
        self._listing: Listing = {os.path.abspath(path).lstrip("/"): _identity(path) for path in files}

    @classmethod
    def of_data(cls, paths: Sequence[str]) -> DriverFiles:
        found: list[str] = []
        files: list[str] = []
        for path in paths:
            try:
                own = [] if _core.is_url(path) else _core.files_of([path])
            except (NotFoundError, FileNotFoundError):
                # Then the workers must have the files, or name what is missing.
                own = []
            found += [os.path.abspath(each) for each in own] or [path]
            files += own
        return cls(found, files)

    @classmethod
    def of_folder(cls, path: str) -> DriverFiles:
        files = [os.path.join(path, name) for name in FolderStore(path).listing()]
        return cls([os.path.abspath(path) if files else path], files)

    def are_local(self) -> bool:
        """Returns whether this machine has all the files, with the driver's sizes and times."""
        return all(_is_local(f"/{path}", identity) for path, identity in self._listing.items())

    def fetch(self, channel: Channel, folder: Path) -> None:
        """Copies the files into `folder` unless they are local, and points the paths at the copies."""
        if self.are_local():
            return
        missing = {path: each for path, each in self._listing.items() if not (folder / path).exists()}
        # Other trials of a search may be filling the same folder, so a file gets its name only when it is whole.
        with tempfile.TemporaryDirectory(dir=with_parent(folder).parent) as staging:
            DriverStore(channel, "/").download_all(missing, Path(staging))
            for path in missing:
                if not (folder / path).exists():
                    with wrapping_os_errors(folder, "write"):
                        os.rename(Path(staging, path), with_parent(folder / path))
        self[:] = [
            f"{folder}{path}" if path.startswith("/") and (folder / path[1:]).exists() else path for path in self
        ]


def _identity(path: str) -> tuple[int, ...]:
    facts = os.stat(path)
    return facts.st_size, facts.st_mtime_ns, facts.st_dev, facts.st_ino


def _is_local(path: str, identity: tuple[int, ...]) -> bool:
    return os.access(path, os.R_OK) and _identity(path)[:2] == identity[:2]
