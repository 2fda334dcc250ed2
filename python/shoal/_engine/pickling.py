"""Pickles of the engine's options and of models, for other processes with the same Shoal. They are no stored format."""

from __future__ import annotations

import copyreg
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from shoal import _core

T = TypeVar("T")


def copied(options: _core.TrainOptions) -> _core.TrainOptions:
    return _options_from(_fields_of(options))


def _fields_of(options: object) -> dict[str, Any]:
    names = [name for name, member in vars(type(options)).items() if isinstance(member, property)]
    values = {name: value for name in names if (value := getattr(options, name)) is not None}
    return {name: _fields_of(value) if _has_fields(value) else value for name, value in values.items()}


def _has_fields(value: object) -> bool:
    return type(value).__name__.endswith(("Options", "Resources"))


def _options_from(fields: dict[str, Any], options: Any = None) -> _core.TrainOptions:
    options = _core.TrainOptions() if options is None else options
    for name, value in fields.items():
        if isinstance(value, dict):
            _options_from(value, getattr(options, name))
        else:
            setattr(options, name, value)
    return options  # type: ignore[no-any-return]


def files_of(save: Callable[[str, bool], None]) -> dict[str, bytes]:
    """Of the model folder that `save` writes."""
    with tempfile.TemporaryDirectory(prefix="shoal-") as scratch:
        save(f"{scratch}/model", False)
        return {path.name: path.read_bytes() for path in Path(scratch, "model").iterdir()}


def load_files(load: Callable[[str], T], files: dict[str, bytes]) -> T:
    with tempfile.TemporaryDirectory(prefix="shoal-") as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        return load(folder)


copyreg.pickle(_core.TrainOptions, lambda options: (_options_from, (_fields_of(options),)))
