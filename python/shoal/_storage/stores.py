"""The interface of the places that hold a run's files, and its implementation for a local folder."""

from __future__ import annotations

import abc
import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from shoal import _core
from shoal._common.errors import ResourceError

CHUNK_BYTES = 16 << 20
"""Files travel in chunks of this size."""
Listing = dict[str, tuple[int, ...]]
"""Each file's fingerprint, by its relative path. Equal fingerprints mean equal bytes, unless they are empty."""


class Store(abc.ABC):
    """A place that holds a run's files: a folder on this machine or another, or an object store.

    A store is written one *artifact* at a time, which is a file or a folder such as a checkpoint. The calls for an
    artifact are `begin`, then `add` or `copy` for each of its files, and `commit`.
    """

    name: str
    """What messages call the store."""
    max_copy_bytes = sys.maxsize
    """The size of the largest file that `copy` takes."""

    @abc.abstractmethod
    def listing(self) -> Listing: ...

    @abc.abstractmethod
    def download(self, path: str, local: Path) -> None: ...

    @abc.abstractmethod
    def begin(self, artifact: str) -> None: ...

    @abc.abstractmethod
    def add(self, local: Path, name: str) -> None:
        """Uploads a file. `name` is relative to the artifact, and empty if the artifact is this one file."""

    @abc.abstractmethod
    def copy(self, path: str, name: str) -> None:
        """Adds a file that the store already has, at `path` in another artifact."""

    def keep(self, name: str) -> None:
        """Adds a file that another host has already put in its place. Only an object store can have such files."""
        raise NotImplementedError

    @abc.abstractmethod
    def commit(self) -> None: ...

    @abc.abstractmethod
    def remove(self, artifact: str) -> None: ...

    def download_all(self, listing: Listing, folder: Path) -> None:
        """Downloads the listed files into `folder`. Equal files travel once, and are then linked."""
        downloaded: dict[tuple[int, ...], Path] = {}
        for path, fingerprint in listing.items():
            local = with_parent(folder / path)
            if fingerprint in downloaded:
                _core.link_file(str(downloaded[fingerprint]), str(local))
            else:
                self.download(path, local)
            if fingerprint:
                downloaded[fingerprint] = local


class FolderStore(Store):
    """A store in a local folder, which commits an artifact atomically, and links files in place of copying them."""

    def __init__(self, root: str | Path, name: str | None = None) -> None:
        self.root = Path(root)
        self.name = name or str(root)
        self._staged: _core.Staged | None = None

    def listing(self) -> Listing:
        found: Listing = {}
        for folder, folders, files in os.walk(self.root):
            # Hidden files are those that are still being written, except among a user's own.
            hidden = () if any(map(is_users_folder, (Path(folder), *Path(folder).parents))) else "."
            folders[:] = [name for name in folders if not name.startswith(hidden)]
            for path in (Path(folder, name) for name in files if not name.startswith(hidden)):
                with contextlib.suppress(FileNotFoundError):
                    status = path.stat()
                    found[str(path.relative_to(self.root))] = status.st_size, status.st_mtime_ns, status.st_ino
        return found

    def download(self, path: str, local: Path) -> None:
        _core.link_file(str((self.root / path).resolve()), str(local))

    def read(self, path: str, offset: int) -> bytes:
        """Returns the chunk of a file that starts at `offset`, for a reader on another machine."""
        with wrapping_os_errors(self.root / path, "read"), open(self.root / path, "rb") as file:
            file.seek(offset)
            return file.read(CHUNK_BYTES)

    def begin(self, artifact: str) -> None:
        with wrapping_os_errors(self.root / artifact, "write"):
            self._staged = _core.Staged(str(with_parent(self.root / artifact)))

    def add(self, local: Path, name: str) -> None:
        _core.link_file(str(local), str(self._staged_path(name)))

    def append(self, name: str, chunk: bytes) -> None:
        """Adds the next chunk of a file, for a writer on another machine."""
        with wrapping_os_errors(self.name, "write"), self._staged_path(name).open("ab") as file:
            file.write(chunk)
            file.flush()
            os.fsync(file.fileno())

    def copy(self, path: str, name: str) -> None:
        self.add(self.root / path, name)

    def commit(self) -> None:
        assert self._staged is not None
        self._staged.commit()
        self.abandon()

    def abandon(self) -> None:
        """Removes the files of an artifact that has not been committed."""
        self._staged = None

    def remove(self, artifact: str) -> None:
        if (self.root / artifact).is_dir():
            _core.remove_folder(str(self.root / artifact))

    def _staged_path(self, name: str) -> Path:
        assert self._staged is not None
        return with_parent(Path(self._staged.path, name))


def is_users_folder(path: Path) -> bool:
    """Tells whether `path` is the part of a checkpoint that a user's own training loop wrote."""
    return path.name == "user" and _core.Checkpoint.is_in(str(path.parent))


def with_parent(path: Path) -> Path:
    """Creates the folder that `path` is to be in, and returns `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@contextlib.contextmanager
def wrapping_os_errors(place: object, action: str) -> Iterator[None]:
    """Turns an `OSError` into a `ResourceError` that says which action failed, and where."""
    try:
        yield
    except ResourceError:
        raise
    except OSError as error:
        raise ResourceError(f"{place}: cannot {action}: {error.strerror or error}") from None
