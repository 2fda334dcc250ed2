"""Carries a model through a pickle as the files of its folder."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def files_of(save: Callable[[str, bool], None]) -> dict[str, bytes]:
    """Returns the files of the model folder that `save` writes, by name."""
    with tempfile.TemporaryDirectory(prefix="shoal-") as scratch:
        save(f"{scratch}/model", False)
        return {path.name: path.read_bytes() for path in Path(scratch, "model").iterdir()}


def load_files(load: Callable[[str], T], files: dict[str, bytes]) -> T:
    """Calls `load` on a temporary folder that holds these files."""
    with tempfile.TemporaryDirectory(prefix="shoal-") as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        return load(folder)
