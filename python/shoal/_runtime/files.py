"""The driver's files, as an agent gets them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from shoal import _core
from shoal._common.errors import NotFoundError
from shoal._storage.stores import FolderStore, Listing, Store


class DriversFiles(list[str]):
    """Files, folders, globs or URLs. Files travel only to a machine that does not see them as they are."""

    def __init__(self, paths: Sequence[str], files: Sequence[str]) -> None:
        super().__init__(paths)
        self._listing: Listing = {os.path.abspath(path).lstrip("/"): _identity(path) for path in files}

    @classmethod
    def of_data(cls, paths: Sequence[str]) -> DriversFiles:
        found: list[str] = []
        files: list[str] = []
        for path in paths:
            try:
                own = [] if _core.is_url(path) else _core.files_of([path])
            except (NotFoundError, FileNotFoundError):
                # Then the agents must have them, or name what is missing.
                own = []
            found += [os.path.abspath(each) for each in own] or [path]
            files += own
        return cls(found, files)

    @classmethod
    def of_folder(cls, path: str) -> DriversFiles:
        files = [os.path.join(path, name) for name in FolderStore(path).listing()]
        return cls([os.path.abspath(path) if files else path], files)

    def are_here(self) -> bool:
        return all(_is_here(f"/{path}", identity) for path, identity in self._listing.items())

    def bring(self, driver: Store, folder: Path) -> None:
        """Afterwards the paths are this machine's. `driver` is the root of its files."""
        if self.are_here():
            return
        driver.download_all(
            {path: each for path, each in self._listing.items() if not (folder / path).exists()}, folder
        )
        self[:] = [
            f"{folder}{path}" if path.startswith("/") and (folder / path[1:]).exists() else path for path in self
        ]


def _identity(path: str) -> tuple[int, ...]:
    facts = os.stat(path)
    return facts.st_size, facts.st_mtime_ns, facts.st_dev, facts.st_ino


def _is_here(path: str, identity: tuple[int, ...]) -> bool:
    return os.access(path, os.R_OK) and _identity(path)[:2] == identity[:2]
