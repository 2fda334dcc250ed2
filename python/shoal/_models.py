"""Trained models."""

from __future__ import annotations

import abc
import json
import os
from typing import TYPE_CHECKING, Any

from shoal import _core, environ
from shoal._checks import as_path
from shoal._pickling import files_of, load_files
from shoal._reporting import reporting
from shoal._sources import open_source

if TYPE_CHECKING:
    import torch

    from shoal._metrics import Floats


class Model(abc.ABC):
    """A trained model with its columns and preprocessing. It takes raw rows, from any source that a trainer does."""

    @abc.abstractmethod
    def predict(self, data: Any, *, separator: str | None = None, header: bool | None = None) -> Floats:
        """Each row's probability of label 1, in input order. With a loss other than BCE, the module's own output."""

    @abc.abstractmethod
    def evaluate(self, data: Any, *, separator: str | None = None, header: bool | None = None) -> dict[str, Any]:
        """The `rows`, `auc` and `logloss` of labelled data."""

    @abc.abstractmethod
    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Writes a model folder, all or nothing. `overwrite` lets it replace another model, and nothing else."""

    @abc.abstractmethod
    def to_torch(self) -> torch.nn.Module:
        """The user's own module, or a built-in model's twin, with the trained weights and in eval mode."""

    @abc.abstractmethod
    def to_tensors(self, data: Any) -> dict[str, Any]:
        """The rows as that module's arguments: `model.to_torch()(**model.to_tensors(data))`."""


class BuiltinModel(Model):
    def __init__(self, engine: _core.Model) -> None:
        self._engine = engine

    def predict(self, data: Any, *, separator: str | None = None, header: bool | None = None) -> Floats:
        with reporting() as (_, context):
            return self._engine.predict(open_source(data, separator, header), environ.cores(), context)

    def evaluate(self, data: Any, *, separator: str | None = None, header: bool | None = None) -> dict[str, Any]:
        with reporting() as (_, context):
            return dict(
                json.loads(self._engine.evaluate(open_source(data, separator, header), environ.cores(), context))
            )

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        self._engine.save(as_path(folder), overwrite)

    def to_torch(self) -> torch.nn.Module:
        from shoal.torch._deepfm import twin_of

        return twin_of(self._engine).eval()

    def to_tensors(self, data: Any) -> dict[str, Any]:
        from shoal.torch._deepfm import twin_feed

        return twin_feed(self._engine.inputs()).all_arguments(open_source(data))

    @property
    def table_rows(self) -> int:
        return self._engine.table_rows

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_files, (files_of(self.save),)

    def __repr__(self) -> str:
        return f"<shoal Model: {self._engine.options.name}, {self.table_rows:,} ids>"


def _from_files(files: dict[str, bytes]) -> BuiltinModel:
    return BuiltinModel(load_files(_core.Model.load, files))
