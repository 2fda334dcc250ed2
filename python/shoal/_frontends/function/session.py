"""A training function in one worker."""

from __future__ import annotations

import contextlib
import inspect
import json
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from shoal._common.errors import InputError, Stopped
from shoal._common.json_values import plain
from shoal._common.seeds import reseed
from shoal._core import InPhase, Phase
from shoal._data.shards import ShardReader
from shoal._engine.callback import Step
from shoal._engine.callback_list import CallbackList
from shoal._frontends.checkpoint import Checkpoint, copy_files, files_in
from shoal._frontends.profiler import WorkerProfiler
from shoal._runtime.files import DriverFiles, DriverStore
from shoal._runtime.user_loop.runner import LoopRunner

STAGED_FILES = "files"
"""The name of the folder for a checkpoint's files, in each rank's part of the staging folder."""


@dataclass(frozen=True)
class Report:
    """The message that one rank sends to the driver when the training function calls `shoal.train.report`."""

    metrics: dict[str, Any]
    has_checkpoint: bool
    wants_to_stop: bool
    has_resumed: bool
    """Whether the function has asked for its checkpoint before its first report."""
    passes: dict[str, int]
    """The number of epochs that each dataset and data loader has begun."""
    phase_times: bytes


class WorkerDatasets(NamedTuple):
    """The datasets of a training function, as the driver sends them to the workers."""

    sources: list[Any]
    """The files or rows that the shards read, which a worker must fetch first."""
    shards: dict[str, ShardReader]


@dataclass(frozen=True)
class AttemptStart:
    """Tells the workers from which checkpoint an attempt begins, and where to put the files of new ones."""

    staging: str
    checkpoint: DriverFiles | None
    reports: int
    passes: dict[str, int]


@dataclass
class FunctionProgram:
    """Holds the user's training function with its config and datasets, and runs it in each worker."""

    function: Callable[..., Any]
    config: Any
    datasets: WorkerDatasets
    callbacks: CallbackList
    profiles: bool

    def run(self, runner: LoopRunner, start: AttemptStart) -> tuple[Any, bytes]:
        """Returns the function's value, and the profile's times since the last report."""
        worker = runner.worker
        for source in self.datasets.sources:
            runner.fetch(source)
        worker.shards = self.datasets.shards
        profiler = WorkerProfiler(worker, self.profiles)
        worker.session = Session(runner, start, self.callbacks, profiler)
        reseed(worker.seed, worker.context.world_rank, start.reports)
        config = dict(self.config) if type(self.config) is dict else self.config
        value = None
        with profiler, contextlib.suppress(Stopped):
            value = self.function(*[config] * takes_config(self.function))
        return value, profiler.take()


def takes_config(function: Callable[..., Any]) -> bool:
    """Returns whether a training function takes a config. It must take that or no argument."""
    signature = inspect.signature(function)
    for count in (1, 0):
        with contextlib.suppress(TypeError):
            signature.bind(*[None] * count)
            return count == 1
    raise InputError(f"train_func must take a config or no argument, but takes {signature}.")


class Session:
    """Carries out `shoal.train.report` and `get_checkpoint` in one worker, during one call of the function."""

    def __init__(
        self, runner: LoopRunner, start: AttemptStart, callbacks: CallbackList, profiler: WorkerProfiler
    ) -> None:
        self._runner, self._start, self._callbacks, self._profiler = runner, start, callbacks, profiler
        self._rank = runner.worker.context.world_rank
        self._reports = 0
        self._has_resumed = False
        self._pid = os.getpid()
        self.module: Any = None
        """The last module that the function has passed to `prepare_model`."""

    def get_checkpoint(self) -> Checkpoint | None:
        start = self._start
        if start.checkpoint is None:
            return None
        if not self._has_resumed and self._reports == 0:
            self._has_resumed, self._reports = True, start.reports
            self._runner.worker.passes.update(start.passes)
        return Checkpoint(self._runner.fetch(start.checkpoint)[0])

    def report(self, metrics: Mapping[str, Any], checkpoint: Checkpoint | Mapping[str, Any] | None) -> None:
        if os.getpid() != self._pid:
            raise InputError("report must be called by the worker itself, and not by a process that it has started.")
        figures = as_record(metrics)
        if checkpoint is not None:
            # A dict's temporary folder is gone before the wait, in which this worker may be ended.
            self._stage_files(Checkpoint.from_dict(checkpoint) if isinstance(checkpoint, Mapping) else checkpoint)
        self._reports += 1
        loss = figures.get("loss", figures.get("train_loss"))
        loss = loss if isinstance(loss, int | float) else math.nan
        step = Step(self._rank, self._reports, self._reports, loss, self.module)
        wants_to_stop = self._callbacks.fire("on_step_end", step)
        passes, phase_times = dict(self._runner.worker.passes), self._profiler.take()
        report = Report(figures, checkpoint is not None, wants_to_stop, self._has_resumed, passes, phase_times)
        self._runner.send_heartbeat()
        with InPhase(Phase.OFF):
            if self._runner.channel.request("report", self._rank, report):
                raise Stopped

    def _stage_files(self, checkpoint: Any) -> None:
        """Copies the checkpoint's files to the driver's staging folder, because the user may write to them again."""
        if type(checkpoint).__name__ != "Checkpoint":
            raise InputError(
                f"checkpoint must be a dict or Checkpoint.from_directory(folder), but is a {type(checkpoint).__name__}."
            )
        files, own = files_in(checkpoint.path), os.path.join(self._start.staging, str(self._rank))
        if os.access(self._start.staging, os.W_OK):
            copy_files(files, os.path.join(own, STAGED_FILES))
        elif files:
            store = DriverStore(self._runner.channel, own)
            store.begin(STAGED_FILES)
            for name, path in files.items():
                store.add(Path(path), name)
            store.commit()


def as_record(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the reported metrics as JSON holds them, with None for NaN and infinity."""
    if not isinstance(metrics, Mapping):
        raise InputError(f"metrics must be a dict, but is a {type(metrics).__name__}.")
    record = {}
    for name, value in metrics.items():
        try:
            text = json.dumps(value, default=lambda item: plain(item.detach() if hasattr(item, "detach") else item))
        except (TypeError, ValueError):
            raise InputError(
                f"the metric {name!r} is a {type(value).__name__}. Report numbers and text, and put the rest in a"
                " checkpoint."
            ) from None
        record[str(name)] = json.loads(text, parse_constant=lambda _: None)
    return record
