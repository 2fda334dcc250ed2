"""Places that hold a run's files: folders, and object stores."""

from __future__ import annotations

import abc
import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from shoal import _core
from shoal._common.errors import InputError, NotFoundError, ResourceError
from shoal._common.reporting import Reporter
from shoal._storage.deadline import Deadline

PIECE_BYTES = 16 << 20
_DEFAULT_TIMEOUT = _core.TrainOptions().timeout
Listing = dict[str, tuple[int, ...]]
"""For each file's relative path, its identity. Files with the same one have the same bytes, unless it is empty."""


class Store(abc.ABC):
    """It is written in *units*, each a file or a folder, one at a time: `begin`, `add` or `copy`, and `commit`."""

    name: str
    """For messages."""
    most_bytes_to_copy = sys.maxsize
    """The largest file that `copy` takes."""

    @abc.abstractmethod
    def listing(self) -> Listing: ...

    @abc.abstractmethod
    def download(self, path: str, local: Path) -> None: ...

    @abc.abstractmethod
    def begin(self, unit: str) -> None: ...

    @abc.abstractmethod
    def add(self, local: Path, name: str) -> None:
        """`name` is relative to the unit, and empty if that is a file."""

    @abc.abstractmethod
    def copy(self, path: str, name: str) -> None:
        """As `add`, for a file that the store has in another unit."""

    @abc.abstractmethod
    def commit(self) -> None: ...

    @abc.abstractmethod
    def remove(self, unit: str) -> None: ...

    def download_all(self, listing: Listing, folder: Path) -> None:
        seen: dict[tuple[int, ...], Path] = {}
        for path, identity in listing.items():
            local = with_parent(folder / path)
            if identity in seen:
                _core.link_file(str(seen[identity]), str(local))
            else:
                self.download(path, local)
            if identity:
                seen[identity] = local


class FolderStore(Store):
    """Each unit is put in place in one step. Files are linked, not copied, where the file system allows it."""

    def __init__(self, root: str | Path, name: str | None = None) -> None:
        self.root = Path(root)
        self.name = name or str(root)
        self._staged: _core.Staged | None = None

    def listing(self) -> Listing:
        found: Listing = {}
        for folder, folders, files in os.walk(self.root):
            # Hidden files are those that are still being written, except among a user's own.
            hiding = () if any(map(is_users_folder, (Path(folder), *Path(folder).parents))) else "."
            folders[:] = [name for name in folders if not name.startswith(hiding)]
            for path in (Path(folder, name) for name in files if not name.startswith(hiding)):
                with contextlib.suppress(FileNotFoundError):
                    facts = path.stat()
                    found[str(path.relative_to(self.root))] = facts.st_size, facts.st_mtime_ns, facts.st_ino
        return found

    def download(self, path: str, local: Path) -> None:
        _core.link_file(str((self.root / path).resolve()), str(local))

    def read(self, path: str, offset: int) -> bytes:
        """The piece that starts at `offset`."""
        with naming(self.root / path, "read"), open(self.root / path, "rb") as file:
            file.seek(offset)
            return file.read(PIECE_BYTES)

    def begin(self, unit: str) -> None:
        with naming(self.root / unit, "write"):
            self._staged = _core.Staged(str(with_parent(self.root / unit)))

    def add(self, local: Path, name: str) -> None:
        _core.link_file(str(local), str(self._place_of(name)))

    def append(self, name: str, piece: bytes) -> None:
        """As `add`, piece by piece."""
        with naming(self.name, "write"), self._place_of(name).open("ab") as file:
            file.write(piece)
            file.flush()
            os.fsync(file.fileno())

    def copy(self, path: str, name: str) -> None:
        self.add(self.root / path, name)

    def commit(self) -> None:
        assert self._staged is not None
        self._staged.commit()
        self.abandon()

    def abandon(self) -> None:
        """Removes what has not been committed."""
        self._staged = None

    def remove(self, unit: str) -> None:
        if (self.root / unit).is_dir():
            _core.remove_folder(str(self.root / unit))

    def _place_of(self, name: str) -> Path:
        assert self._staged is not None
        return with_parent(Path(self._staged.path, name))


class ObjectStore(Store):
    """One of Arrow's file systems. It cannot replace a folder in one step, so add a unit's manifest last.

    Args:
        timeout: The seconds that the store may take to answer a request, or to move one piece of a file.
    """

    most_bytes_to_copy = 5 << 30
    """S3 copies no more in one request, and Arrow makes only one."""

    def __init__(self, url: str, timeout: float) -> None:
        import pyarrow
        import pyarrow.fs

        self.name, self._deadline = without_secrets(url), Deadline(timeout)
        url = _core.with_retry_limit(url, timeout)
        try:
            self._files, root = pyarrow.fs.FileSystem.from_uri(url)
        except (OSError, pyarrow.ArrowException, ImportError, ValueError) as error:
            raise InputError(f"{self.name}: cannot be opened: {str(error).replace(url, self.name)}") from None
        self._root: str = root.rstrip("/")
        self._unit = ""
        self._stale: set[str] = set()

    def listing(self) -> Listing:
        return {path.removeprefix(self._root + "/"): () for path in self._paths_in(self._root)}

    def download(self, path: str, local: Path) -> None:
        def transfer() -> None:
            with (
                self._files.open_input_stream(f"{self._root}/{path}", compression=None) as source,
                local.open("wb") as target,
            ):
                self._transfer(source, target)

        with naming(f"{self.name}/{path}", "download"):
            self._deadline.call(transfer)

    def begin(self, unit: str) -> None:
        self._unit = f"{self._root}/{unit}"
        self._stale = set() if unit.endswith(".json") else set(self._paths_in(self._unit))
        manifests = {path for path in self._stale if path.endswith(".json")}
        self._delete(manifests)
        self._stale -= manifests

    def add(self, local: Path, name: str) -> None:
        def transfer(path: str) -> None:
            with local.open("rb") as source, self._files.open_output_stream(path, compression=None) as target:
                self._transfer(source, target)

        with naming(self.name, "write"):
            self._deadline.call(transfer, self._claim(name))

    def copy(self, path: str, name: str) -> None:
        with naming(self.name, "write"):
            self._deadline.call(self._files.copy_file, f"{self._root}/{path}", self._claim(name))

    def commit(self) -> None:
        self._delete(self._stale)

    def remove(self, unit: str) -> None:
        # The manifest goes first, so that what is left is not taken for a whole.
        self._delete([path for path in self._paths_in(f"{self._root}/{unit}") if path.endswith(".json")])
        with naming(self.name, "write"), contextlib.suppress(FileNotFoundError):
            self._deadline.call(self._files.delete_dir, f"{self._root}/{unit}")

    def _transfer(self, source: BinaryIO, target: BinaryIO) -> None:
        while piece := source.read(PIECE_BYTES):
            target.write(piece)
            self._deadline.extend()

    def _claim(self, name: str) -> str:
        path = f"{self._unit}/{name}".rstrip("/")
        self._stale.discard(path)
        return path

    def _paths_in(self, folder: str) -> list[str]:
        import pyarrow.fs

        below = pyarrow.fs.FileSelector(folder, allow_not_found=True, recursive=True)
        with naming(self.name, "list"):
            found = self._deadline.call(self._files.get_file_info, below)
        return [each.path for each in found if each.is_file]

    def _delete(self, paths: set[str] | list[str]) -> None:
        with naming(self.name, "write"):
            for path in paths:
                self._deadline.call(self._files.delete_file, path)


def is_users_folder(path: Path) -> bool:
    """Whether it is that part of a checkpoint which a user's own loop wrote."""
    return path.name == "user" and _core.Checkpoint.is_in(str(path.parent))


def open_store(url: str, timeout: float = _DEFAULT_TIMEOUT) -> Store:
    return FolderStore(url.removeprefix("file://"), url) if url.startswith("file://") else ObjectStore(url, timeout)


def without_secrets(url: str) -> str:
    return _core.without_secrets(url)


@contextlib.contextmanager
def downloaded(url: str, reporter: Reporter, only: str = "", timeout: float = _DEFAULT_TIMEOUT) -> Iterator[str]:
    """A temporary copy of what is there: only of the folder `only`, if it has one. Messages give it the URL's name."""
    store = open_store(url, timeout)
    listing = store.listing()
    if not listing:
        raise NotFoundError(f"{store.name}: there is nothing at this URL.")
    wanted = {path: identity for path, identity in listing.items() if path.startswith(f"{only}/")}
    if wanted and not any(path.endswith(".json") for path in wanted):
        raise InputError(f"{store.name}/{only}: was not stored whole. Resume the run, which stores it again.")
    with tempfile.TemporaryDirectory(prefix="shoal-") as folder:
        store.download_all(wanted or listing, Path(folder))
        reporter.names[folder] = store.name
        yield folder


def with_parent(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@contextlib.contextmanager
def naming(place: object, action: str) -> Iterator[None]:
    try:
        yield
    except ResourceError:
        raise
    except OSError as error:
        raise ResourceError(f"{place}: cannot {action}: {error.strerror or error}") from None
