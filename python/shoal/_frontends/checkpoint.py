"""The checkpoints of a user's own training loop: any files, inside Shoal's format."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from shoal import _core
from shoal._common.checks import as_path
from shoal._common.errors import InputError, NotFoundError
from shoal._common.reporting import Reporter
from shoal._storage.stores import is_users_folder, with_parent, wrapping_os_errors

_STATE = "state.safetensors"


class Checkpoint:
    """A checkpoint of a user's own training loop, which is a folder of any files at `path`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(as_path(path))
        self._owner: object = None
        if not os.path.isdir(self.path):
            raise NotFoundError(f"{path}: there is no such folder. A checkpoint is a folder of files.")

    @classmethod
    def from_directory(cls, path: str | os.PathLike[str]) -> Checkpoint:
        """Returns the checkpoint that this folder is, as the constructor does."""
        return cls(path)

    @classmethod
    def from_dict(cls, state: Mapping[str, Any]) -> Checkpoint:
        """Stores tensors, arrays and plain values in any containers, such as state dicts. This needs PyTorch."""
        from shoal.torch._nn.serialization import encode

        return cls._of_state(encode(dict(state), strictly=True))

    @classmethod
    def _of_state(cls, encoded: bytes) -> Checkpoint:
        scratch = _core.Staged.scratch("")
        with wrapping_os_errors(scratch.path, "write"):
            Path(scratch.path, _STATE).write_bytes(encoded)
        return cls(scratch.path)._keeping(scratch)

    @classmethod
    def _stored_at(cls, place: str | os.PathLike[str], reporter: Reporter) -> Checkpoint:
        """Opens the user's files in one of Shoal's checkpoints, or in the latest checkpoint of a run folder."""
        options = _core.TrainOptions()
        options.resume_from = as_path(place)
        if (found := _core.Checkpoint.find(options, _core.Context(reporter))) is None:
            raise InputError("the path of a checkpoint cannot be empty.")
        return cls(found.files)

    def to_dict(self) -> dict[str, Any]:
        """Returns what `from_dict` was given, with its tensors on the CPU. This needs PyTorch."""
        from shoal.torch._nn.serialization import decode

        return dict(decode(self._state()))

    def _state(self) -> bytes:
        if not Path(self.path, _STATE).exists():
            raise InputError(f"{self.path}: was not made from a dict. It holds {', '.join(files_in(self.path))}.")
        return Path(self.path, _STATE).read_bytes()

    @contextlib.contextmanager
    def as_directory(self) -> Iterator[str]:
        """Gives the checkpoint's own folder to a `with`. It is only to be read."""
        yield self.path

    def to_directory(self, path: str | os.PathLike[str]) -> str:
        """Copies the checkpoint's files into the folder `path`, and returns that path."""
        copy_files(files_in(self.path), as_path(path))
        return as_path(path)

    def _keeping(self, owner: object) -> Checkpoint:
        """Keeps `owner` alive, whose end would delete the checkpoint's temporary folder. Returns the checkpoint."""
        self._owner = owner
        return self

    def _stored_in(self) -> str | None:
        """Returns the folder of Shoal's checkpoint that holds these files, or None if they are in none."""
        return os.path.dirname(self.path) if is_users_folder(Path(self.path)) else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Checkpoint, (self.path,)

    def __repr__(self) -> str:
        return f"Checkpoint({self.path!r})"


def files_in(folder: str) -> dict[str, str]:
    """Returns the paths of all files below `folder`, by their names relative to it."""
    paths = (os.path.join(above, name) for above, _, names in os.walk(folder, followlinks=True) for name in names)
    files = {os.path.relpath(path, folder): path for path in sorted(paths)}
    for name, path in files.items():
        if not name.isprintable() or not os.path.isfile(path):
            raise InputError(f"{path!r}: a checkpoint can hold only plain files whose names are text.")
    return files


def copy_files(files: Mapping[str, str], folder: str) -> None:
    with wrapping_os_errors(folder, "write"):
        os.makedirs(folder, exist_ok=True)
        for name, path in files.items():
            shutil.copyfile(path, with_parent(Path(folder, name)))
