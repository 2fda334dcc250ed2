"""Trained models."""

from __future__ import annotations

import abc
import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from shoal import _core, environ
from shoal._checks import as_path, check_names
from shoal._pickling import files_of, load_files
from shoal._preprocessors import BatchMapper, Preprocessor
from shoal._reading import READING, size_in_bytes
from shoal._reporting import reporting
from shoal._sources import open_source
from shoal._stages import Stages

if TYPE_CHECKING:
    import torch

    from shoal._metrics import Floats


class Model(abc.ABC):
    """A trained model with its columns and preprocessing. It takes raw rows, from any source that a trainer does.

    `reading` are the trainer's `dataset_options` for files, such as `separator` and `on_bad_rows`, and `memory_limit`.
    """

    _mappers: Sequence[BatchMapper] = ()

    @abc.abstractmethod
    def predict(self, data: Any, **reading: Any) -> Floats:
        """Each row's probability of label 1, in input order. With a loss other than BCE, the module's own output.

        A bad row that is skipped gets NaN.
        """

    @abc.abstractmethod
    def evaluate(self, data: Any, **reading: Any) -> dict[str, Any]:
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

    @property
    @abc.abstractmethod
    def _inputs(self) -> _core.ModuleInputs: ...

    def _with_functions_of(self, preprocessor: Preprocessor | None, name: str) -> Model:
        self._mappers = Stages.restore(self._inputs.stages, preprocessor, name).mappers
        return self

    def _open(self, data: Any, reading: Mapping[str, Any], keeps_rows: bool = False) -> _core.Source:
        check_names(reading, (*READING, "memory_limit"), "argument")
        if not self._mappers:
            return open_source(data, reading)
        inputs = self._inputs
        return Stages(inputs.stages, self._mappers).open(
            data, {**reading, "na": inputs.schema.na, "keeps_rows": keeps_rows}
        )


class BuiltinModel(Model):
    def __init__(self, engine: _core.Model) -> None:
        self._engine = engine

    @property
    def _inputs(self) -> _core.ModuleInputs:
        return self._engine.inputs()

    def predict(self, data: Any, **reading: Any) -> Floats:
        with reporting() as (_, context):
            return self._engine.predict(self._open(data, reading, keeps_rows=True), _threads_for(reading), context)

    def evaluate(self, data: Any, **reading: Any) -> dict[str, Any]:
        source, saves_memory = self._open(data, reading), reading.get("memory_limit") is not None
        with reporting() as (_, context):
            return dict(json.loads(self._engine.evaluate(source, _threads_for(reading), context, saves_memory)))

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        self._engine.save(as_path(folder), overwrite)

    def to_torch(self) -> torch.nn.Module:
        from shoal.torch._deepfm import twin_of

        return twin_of(self._engine).eval()

    def to_tensors(self, data: Any) -> dict[str, Any]:
        from shoal.torch._deepfm import twin_feed

        return twin_feed(self._inputs).all_arguments(self._open(data, {}))

    @property
    def table_rows(self) -> int:
        return self._engine.table_rows

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_files, (files_of(self.save),), {"_mappers": self._mappers}

    def __repr__(self) -> str:
        return f"<shoal Model: {self._engine.options.name}, {self.table_rows:,} ids>"


def _threads_for(reading: Mapping[str, Any]) -> int:
    return _core.threads_within(size_in_bytes(reading.get("memory_limit")), environ.cores())


def _from_files(files: dict[str, bytes]) -> BuiltinModel:
    return BuiltinModel(load_files(_core.Model.load, files))
