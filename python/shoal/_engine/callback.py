"""The base class of callbacks, whose methods are the events of a run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Step:
    """A step that has just been taken, as one worker sees it."""

    rank: int
    epoch: int
    step: int
    """Counted from 1 over the whole run."""
    loss: float
    """The mean over the whole batch."""
    module: Any = None
    """This worker's replica, unless the engine trains the model."""
    optimizer: Any = None


class Callback:
    """Override any of these. One that returns True ends the run in the usual way, with a model."""

    def on_train_begin(self) -> None:
        """Runs in the caller's process, as do all but `on_step_end`."""

    def on_resume(self, step: int, history: list[dict[str, Any]]) -> None:
        """The run goes on from `step`, after a checkpoint was read or a worker was lost. Later events may recur."""

    def on_step_end(self, step: Step) -> bool | None:
        """Runs in every worker, on that worker's own copy of this object. All stop at this step if one asks to."""
        return None

    def on_validation(self, record: dict[str, Any], is_best: bool) -> bool | None:
        return None

    def on_profile(self, profile: dict[str, Any]) -> None:
        """With `profile=True`: that of the epoch whose end, or report, comes next."""

    def on_epoch_end(self, record: dict[str, Any]) -> bool | None:
        """`record` is the epoch's entry of the history."""
        return None

    def on_report(self, record: dict[str, Any]) -> bool | None:
        """A training function has reported these metrics. By default, that counts as the end of an epoch."""
        return self.on_epoch_end(record)

    def on_train_end(self) -> None:
        """Runs however the run ended."""
