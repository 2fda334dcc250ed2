"""Training a built-in model in the engine."""

from typing import Any

from shoal import _core
from shoal._engine.adapter import ModelAdapter
from shoal._engine.ctr import Builtin
from shoal._engine.model import Model
from shoal._engine.observer import Observer
from shoal._frontends.builtin_model import BuiltinModel


class EngineAdapter(ModelAdapter):
    """Trains a built-in model in the engine, with no PyTorch."""

    def __init__(self, model: Builtin) -> None:
        self.features = model._features()

    def argument_builder(self, run: _core.Run, data: _core.TrainingData) -> Any:
        from shoal.torch._engine.twins import twin_arguments

        return twin_arguments(data.inputs())

    def fit(self, run: _core.Run, data: _core.TrainingData, observer: Observer) -> str | None:
        return run.fit_builtin(data, observer)

    def result(self, run: _core.Run) -> Model:
        return BuiltinModel(run.builtin_model())

    def load(self, folder: str) -> Model:
        return BuiltinModel(_core.Model.load(folder))
