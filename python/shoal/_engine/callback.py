"""The base class of callbacks, whose methods are the events of a run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Step:
    """Describes a training step that has just been taken, as one worker sees it. `on_step_end` gets one.

    Attributes:
        rank, epoch: The worker's rank, and the epoch's number.
        step: The step's number, counted from 1 over the whole run.
        loss: The mean loss over the whole batch.
        module, optimizer: This worker's copies of PyTorch's objects, or None if the engine trains the model.
    """

    rank: int
    epoch: int
    step: int
    loss: float
    module: Any = None
    optimizer: Any = None


class Callback:
    """The base class of callbacks, whose methods are called at the events of a training run.

    Override any of them. All but `on_step_end` run in the caller's process. `on_step_end`, `on_validation`,
    `on_epoch_end`, `on_report` and `on_publication` can stop the training early by returning True. The run then ends in
    the usual way, with a model.
    """

    def on_train_begin(self) -> None:
        """Runs once, before the training starts."""

    def on_resume(self, step: int, history: list[dict[str, Any]]) -> None:
        """Runs when training goes on from `step`, after a checkpoint or a lost worker. Later events may then recur."""

    def on_step_end(self, step: Step) -> bool | None:
        """Runs in every worker, on that worker's own copy of this object. All stop at this step if one asks to."""
        return None

    def on_validation(self, record: dict[str, Any], is_best: bool) -> bool | None:
        """Runs after each validation, with its metrics and whether they are the best so far."""
        return None

    def on_profile(self, profile: dict[str, Any]) -> None:
        """Runs with `profile=True` just before `on_epoch_end` or `on_report`, with the profile of that epoch."""

    def on_epoch_end(self, record: dict[str, Any]) -> bool | None:
        """Runs after each epoch, with the epoch's entry of the history."""
        return None

    def on_report(self, record: dict[str, Any]) -> bool | None:
        """Runs when a training function has reported metrics. By default, a report counts as the end of an epoch."""
        return self.on_epoch_end(record)

    def on_publication(self, record: dict[str, Any]) -> bool | None:
        """Runs when a run that follows a stream has published, with what it wrote and the latest rows' metrics."""
        return None

    def on_train_end(self) -> None:
        """Runs once at the end, also if the run has failed."""

    def on_results(self, results: Any) -> None:
        """Runs after `on_train_end` with the `Results`, if a `NeuralNetTrainer` has ended well."""
