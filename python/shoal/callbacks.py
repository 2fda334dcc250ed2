"""Hooks into the training loop, and the built-in loggers."""

from __future__ import annotations

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

__all__ = ["Callback", "JsonLogger", "Step", "TensorBoardLogger"]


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

    def on_epoch_end(self, record: dict[str, Any]) -> bool | None:
        """`record` is the epoch's entry of the history."""
        return None

    def on_report(self, record: dict[str, Any]) -> bool | None:
        """A training function has reported these metrics. By default, that counts as the end of an epoch."""
        return self.on_epoch_end(record)

    def on_train_end(self) -> None:
        """Runs however the run ended."""


class JsonLogger(Callback):
    """Writes each epoch's record as one line of JSON."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)

    def on_train_begin(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._started = False

    def on_resume(self, step: int, history: list[dict[str, Any]]) -> None:
        self._path.write_text("".join(json.dumps(record) + "\n" for record in history))
        self._started = True

    def on_epoch_end(self, record: dict[str, Any]) -> None:
        # An earlier run's log lasts until there is something to put in its place.
        with self._path.open("a" if self._started else "w") as file:
            file.write(json.dumps(record) + "\n")
        self._started = True


class TensorBoardLogger(Callback):
    """Writes the training loss and each validation's figures as TensorBoard events, by step."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = os.fspath(folder)
        self._writer: Any = None

    def on_train_begin(self) -> None:
        import tensorboardX

        self._open, self._reports = tensorboardX.SummaryWriter, 0

    def on_resume(self, step: int, history: list[dict[str, Any]]) -> None:
        self._reports = len(history)
        self.on_train_end()

    def on_validation(self, record: dict[str, Any], is_best: bool) -> None:
        self._write(record, *(("valid_", record["step"]) if "step" in record else ("", self._reports)))

    def on_epoch_end(self, record: dict[str, Any]) -> None:
        self._write(record, "train_", record["step"])

    def on_report(self, record: dict[str, Any]) -> None:
        self._reports += 1
        self._write(record, "", self._reports)

    def on_train_end(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    def _write(self, record: dict[str, Any], prefix: str, step: int) -> None:
        # The writer has a thread, so it is opened only after the workers have been forked.
        self._writer = self._writer or self._open(self._folder, flush_secs=5, filename_suffix=f".{time.time_ns()}")
        for key, value in record.items():
            if key.startswith(prefix) and isinstance(value, int | float):
                self._writer.add_scalar(key.replace("_", "/", 1) if prefix else key, value, step)
