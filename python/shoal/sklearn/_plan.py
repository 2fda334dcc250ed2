"""What one call of `fit` is to do."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shoal._engine.callback import Callback
from shoal.sklearn._arrays import Array


@dataclass(frozen=True)
class Plan:
    X: Any
    targets: Array
    """A classifier's are the indices of its classes."""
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
    """So far."""
    may_go_on: bool
    """Whether more calls are likely to follow."""
    checkpoint: Any
    num_workers: Any
    use_gpu: bool
    options: Mapping[str, Any]
    """Arguments that all trainers have."""
    weights: Array | None = None
    """One for each row of `X`."""


class Fitted(abc.ABC):
    """An estimator's model. `classes` is their number, or 0 for a regression."""

    classes: int

    @abc.abstractmethod
    def train(self, plan: Plan) -> list[dict[str, Any]]:
        """Returns the whole history."""

    @abc.abstractmethod
    def predict(self, X: Any) -> Array:
        """[rows, classes] of probabilities, or the values."""

    @property
    @abc.abstractmethod
    def module(self) -> Any: ...
