"""The interface through which a job trains any kind of model."""

from __future__ import annotations

import abc
from typing import Any

from shoal import _core
from shoal._data.training_sets import InputRequirements
from shoal._engine.model import Model
from shoal._engine.observer import Observer


class ModelAdapter(InputRequirements, abc.ABC):
    """Lets a job train one kind of model: a built-in one, its PyTorch twin, or the user's own module."""

    def argument_builder(self, run: _core.Run, data: _core.TrainingData) -> Any:
        """Returns the `ArgumentBuilder` that turns batches into the arguments of the module, or of the model's twin."""
        raise NotImplementedError

    def lower(self, run: _core.Run, data: _core.TrainingData) -> Any:
        """Returns the graph of the user's module, for the trials of a search to share, or None if it has none."""
        return None

    @abc.abstractmethod
    def fit(self, run: _core.Run, data: _core.TrainingData, observer: Observer) -> str | None:
        """Trains for one attempt, and returns the report as JSON, or None if another attempt must follow."""

    @abc.abstractmethod
    def result(self, run: _core.Run) -> Model:
        """Returns the trained model. Only rank 0 calls this, after the last attempt."""

    @abc.abstractmethod
    def load(self, folder: str) -> Model:
        """Opens the folder to which rank 0 has saved the trained model."""
