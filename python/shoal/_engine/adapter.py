"""A way to train what a user calls the module. Those that need PyTorch are in shoal.torch."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING

from shoal import _core
from shoal._data.features import Feature
from shoal._engine.ctr import Builtin
from shoal._engine.model import BuiltinModel, Model
from shoal._engine.observer import Observer

if TYPE_CHECKING:
    from shoal.torch._engine.arguments import ArgumentBuilder


class ModelAdapter(abc.ABC):
    features: Sequence[Feature] = ()
    """The columns to read. If empty, the data and its options decide."""
    ids: Sequence[str] = ()
    """Columns that are sparse, unless the options say otherwise."""
    needs_label = binary_labels = True
    earlier: _core.ModuleInputs | None = None
    """If set, the weights were trained with this preprocessing, so it must stay."""

    @abc.abstractmethod
    def feed(self, run: _core.Run, data: _core.TrainingData) -> ArgumentBuilder:
        """What turns batches into the arguments of the module, or of the model's twin."""

    @abc.abstractmethod
    def fit(self, run: _core.Run, data: _core.TrainingData, observer: Observer) -> str | None:
        """One attempt. Returns the report as JSON, or None if another must follow."""

    @abc.abstractmethod
    def result(self, run: _core.Run) -> Model:
        """On rank 0, after the last attempt."""

    @abc.abstractmethod
    def load(self, folder: str) -> Model:
        """Opens what rank 0's model saved."""


class EngineAdapter(ModelAdapter):
    def __init__(self, model: Builtin) -> None:
        self.features = model._features()

    def feed(self, run: _core.Run, data: _core.TrainingData) -> ArgumentBuilder:
        from shoal.torch._engine.twins import twin_arguments

        return twin_arguments(data.inputs())

    def fit(self, run: _core.Run, data: _core.TrainingData, observer: Observer) -> str | None:
        if run.options.model.task == "regression":
            observer.to_predictions = lambda outputs: outputs[:, 0]
        return run.fit_builtin(data, observer)

    def result(self, run: _core.Run) -> Model:
        return BuiltinModel(run.builtin_model())

    def load(self, folder: str) -> Model:
        return BuiltinModel(_core.Model.load(folder))
