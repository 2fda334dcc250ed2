"""A training function in one worker."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shoal._common.errors import InputError, Stopped
from shoal._common.seeds import reseed
from shoal._core import InPhase, Phase
from shoal._data.config import DatasetConfig
from shoal._data.preprocessors import Pipeline
from shoal._data.reading import ReadOptions
from shoal._data.shards import ShardReader
from shoal._engine.callback import Step
from shoal._engine.callback_list import CallbackList
from shoal._engine.metrics import plain
from shoal._frontends.checkpoint import Checkpoint, copy_files, files_in
from shoal._frontends.profiler import WorkerProfiler
from shoal._runtime.files import DriverFiles, DriverStore
from shoal._runtime.user_loop.runner import LoopRunner

HANDED_IN = "files"
"""The folder in each rank's part of the inbox."""


@dataclass(frozen=True)
class Report:
    metrics: dict[str, Any]
    has_checkpoint: bool
    wants_to_stop: bool
    has_resumed: bool
    passes: dict[str, int]
    laps: bytes


@dataclass
class Source:
    """A dataset on its way to the workers."""

    data: Any
    config: DatasetConfig
    pipeline: Pipeline
    reading: ReadOptions

    def __post_init__(self) -> None:
        self.shard: ShardReader | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Rows that were read for forks stay behind, and a new process reads them again."""
        return {**vars(self), "shard": None}

    def open(self, name: str) -> ShardReader:
        tables = functools.partial(self.pipeline.tables, self.data, self.reading)
        self.shard = self.shard or ShardReader(name, tables, self.config)
        return self.shard


@dataclass(frozen=True)
class Start:
    """Where an attempt begins."""

    inbox: str
    checkpoint: DriverFiles | None
    reports: int
    passes: dict[str, int]


@dataclass
class FunctionProgram:
    function: Callable[..., Any]
    config: Any
    sources: Mapping[str, Source]
    callbacks: CallbackList
    profiles: bool

    def run(self, rank: LoopRunner, start: Start) -> tuple[Any, bytes]:
        """Returns the function's value, and the profile's last laps."""
        worker = rank.worker
        for source in self.sources.values():
            rank.fetch(source.data)
        worker.shards = {name: source.open(name) for name, source in self.sources.items()}
        profiling = WorkerProfiler(worker, self.profiles)
        worker.session = Session(rank, start, self.callbacks, profiling)
        reseed(worker.seed, worker.context.world_rank, start.reports)
        config = dict(self.config) if type(self.config) is dict else self.config
        value = None
        with profiling, contextlib.suppress(Stopped):
            value = self.function(*[config] * takes_config(self.function))
        return value, profiling.take()


def takes_config(function: Callable[..., Any]) -> bool:
    signature = inspect.signature(function)
    for count in (1, 0):
        with contextlib.suppress(TypeError):
            signature.bind(*[None] * count)
            return count == 1
    raise InputError(f"train_func must take a config or no argument, but takes {signature}.")


class Session:
    def __init__(self, rank: LoopRunner, start: Start, callbacks: CallbackList, profiling: WorkerProfiler) -> None:
        self._rank, self._start, self._callbacks, self._profiling = rank, start, callbacks, profiling
        self._number = rank.worker.context.world_rank
        self._reports = 0
        self._has_resumed = False
        self._pid = os.getpid()
        self.module: Any = None
        """The last that was prepared."""

    def get_checkpoint(self) -> Checkpoint | None:
        start = self._start
        if start.checkpoint is None:
            return None
        if not self._has_resumed and self._reports == 0:
            self._has_resumed, self._reports = True, start.reports
            self._rank.worker.passes.update(start.passes)
        return Checkpoint(self._rank.fetch(start.checkpoint)[0])

    def report(self, metrics: Mapping[str, Any], checkpoint: Checkpoint | Mapping[str, Any] | None) -> None:
        if os.getpid() != self._pid:
            raise InputError("report must be called by the worker itself, and not by a process that it has started.")
        figures = as_record(metrics)
        if checkpoint is not None:
            # A dict's temporary folder is gone before the wait, in which this worker may be ended.
            self._hand_in(Checkpoint.from_dict(checkpoint) if isinstance(checkpoint, Mapping) else checkpoint)
        self._reports += 1
        loss = figures.get("loss", figures.get("train_loss"))
        loss = loss if isinstance(loss, int | float) else math.nan
        step = Step(self._number, self._reports, self._reports, loss, self.module)
        wants_to_stop = self._callbacks.fire("on_step_end", step)
        passes, laps = dict(self._rank.worker.passes), self._profiling.take()
        report = Report(figures, checkpoint is not None, wants_to_stop, self._has_resumed, passes, laps)
        self._rank.send_heartbeat()
        with InPhase(Phase.OFF):
            if self._rank.channel.request("report", self._number, report):
                raise Stopped

    def _hand_in(self, checkpoint: Any) -> None:
        """The files are copied, because the user may write to theirs again."""
        if not type(checkpoint).__name__ == "Checkpoint":
            raise InputError(
                f"checkpoint must be a dict or Checkpoint.from_directory(folder), but is a {type(checkpoint).__name__}."
            )
        files, own = files_in(checkpoint.path), os.path.join(self._start.inbox, str(self._number))
        if os.access(self._start.inbox, os.W_OK):
            copy_files(files, os.path.join(own, HANDED_IN))
        elif files:
            store = DriverStore(self._rank.channel, own)
            store.begin(HANDED_IN)
            for name, path in files.items():
                store.add(Path(path), name)
            store.commit()


def as_record(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """As JSON holds them."""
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
