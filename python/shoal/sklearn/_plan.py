"""What an estimator asks of its model in one call of `fit`."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shoal._engine.callback import Callback
from shoal.sklearn._arrays import Array


@dataclass(frozen=True)
class Plan:
    """The data and the settings of one call of an estimator's `fit` or `partial_fit`."""

    X: Any
    targets: Array
    """The targets. Those of a classifier are indices into its classes."""
    train_rows: Array
    valid_rows: Array
    epochs: int
    batch_size: int
    shuffle: bool
    seed: int
    criterion: Any
    optimizer: Any
    optimizer_args: Mapping[str, Any]
    callbacks: Sequence[str | Callback]
    skorch_callbacks: Sequence[tuple[str, Any]]
    history: list[dict[str, Any]]
    """The history of the earlier calls."""
    may_continue: bool
    """Whether more calls are likely to follow."""
    checkpoint: Any
    num_workers: Any
    use_gpu: bool
    options: Mapping[str, Any]
    """The arguments that all trainers take alike."""
    weights: Array | None = None
    """The weight of each row of `X`."""
    class_counts: Sequence[int] = ()
    """A classifier's number of classes for each column of the targets."""
    compile: bool | str = False

    def trainer_arguments(self) -> dict[str, Any]:
        """Returns those arguments of a `NeuralNetTrainer` that do not depend on the model."""
        same = ("epochs", "batch_size", "shuffle", "num_workers", "use_gpu", "callbacks", "optimizer", "optimizer_args")
        return {**{name: getattr(self, name) for name in same}, "seed": self.seed + len(self.history), **self.options}


class Fitted(abc.ABC):
    """The model behind a fitted estimator: either a built-in model or the user's PyTorch module."""

    classes: int
    """The most classes that an output has, or 0 for a regression."""
    auto_choice: dict[str, Any] | None = None
    """What `Auto` chose in the first call."""

    @abc.abstractmethod
    def train(self, plan: Plan) -> list[dict[str, Any]]:
        """Trains further, and returns the history of all calls so far."""

    @abc.abstractmethod
    def predict(self, X: Any) -> Array | list[Array]:
        """Returns a regression's values, or the probabilities as [rows, classes], in a list for several outputs."""

    @property
    @abc.abstractmethod
    def module(self) -> Any:
        """The trained PyTorch module, or a built-in model's twin."""
