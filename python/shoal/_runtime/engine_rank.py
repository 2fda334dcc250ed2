"""One rank of the engine, in a run that a driver conducts from elsewhere."""

from __future__ import annotations

import contextlib
import functools
import os
import socket
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shoal import _core
from shoal._common import errors as _errors
from shoal._common.reporting import Reporter
from shoal._common.worker_errors import announcing_failure
from shoal._engine.callback_list import RemoteCallbacks
from shoal._engine.job import Past, Report, Seat, Terms
from shoal._engine.metrics import MetricFns
from shoal._engine.observer import Observer
from shoal._runtime.agent import Agent, Role, own_scratch
from shoal._runtime.channel import DriversStore, Line
from shoal._runtime.files import DriversFiles
from shoal._runtime.payload import Parcel
from shoal._storage.stores import FolderStore, Store
from shoal._storage.sync import RunFolderSyncer, localize, upload_model


@dataclass(frozen=True)
class Home:
    """The driver's folder for the run, or only for its model if `out` is a URL."""

    path: str
    name: str
    scratch: str
    """A new folder in it. Whoever sees that shares the driver's files."""


@dataclass(frozen=True)
class Brief:
    terms: Terms
    job: Parcel | None
    """With the callbacks that watch steps. Only for a rank that leads its host."""
    home: Home
    origins: dict[str, DriversFiles]
    """For the options `resume_from` and `warm_start`."""
    speaks_of_flags: bool
    driver_has_metrics: bool


class _Relay(Reporter):
    """Passes messages on to the driver, and its wish to stop on to the engine."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(verbose=True)
        self._line, self._stops = agent.line, agent.stops
        self.run: _core.Run | None = None

    def show(self, message: str, is_warning: bool) -> None:
        self._line.tell("log", message, is_warning)

    def progress(self, epoch: int, fraction: float, rows: int, loss: float | None, seconds: float) -> None:
        self._line.mention("progress", epoch, fraction, rows, loss, seconds)

    def poll(self) -> None:
        if not self._stops:
            return
        lost = self._stops.pop(0)
        if lost is not None and self.run is not None:
            # The engine may not have noticed, and would wait for that rank before it saves.
            self.run.announce("WorkerLost", f"rank {lost} is lost.", lost)
        raise KeyboardInterrupt


class _DriversMetrics(MetricFns):
    """Asks the driver to compute the user's metrics."""

    def __init__(self, line: Line) -> None:
        self._line = line

    def __bool__(self) -> bool:
        return True

    def compute(self, labels: Any, predictions: Any, weights: Any = None) -> dict[str, Any]:
        return dict(self._line.ask("compute_metrics", labels, predictions, weights))


class EngineRank(Role):
    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._relay = _Relay(agent)
        self._syncer: RunFolderSyncer | None = None

    def stage(self, brief: Brief) -> int:
        """Fetches all that the rank needs. Returns a free port."""
        with self._relay.renaming_errors():
            return self._stage(brief)

    def train(self, launch: tuple[int, int, str, int, str], cores: int | None, past: Past | None) -> Report | None:
        with self._relay.renaming_errors():
            return self._train(launch, cores, past)

    def _stage(self, brief: Brief) -> int:
        self._brief, options = brief, brief.terms.options
        _errors.speak_of_flags(brief.speaks_of_flags)
        if self._rank != 0:
            options.out, options.resume_from = brief.home.path, ""
        if brief.job is None:
            return 0

        self._job, self._step_callbacks = self._unpack(brief.job)
        if brief.driver_has_metrics:
            self._job.metric_fns = _DriversMetrics(self._line)
        scratch = own_scratch()
        self._relay.names[str(scratch / "files")] = ""
        for files in (*self._job.sets.sources, *brief.origins.values()):
            if isinstance(files, DriversFiles):
                files.bring(DriversStore(self._line, "/"), scratch / "files")
        for option, files in brief.origins.items():
            setattr(options, option, files[0])
        if self._rank == 0:
            self._open_out(options, scratch)
        with socket.socket() as probe:
            probe.bind(("", 0))
            return int(probe.getsockname()[1])

    def _open_out(self, options: _core.TrainOptions, scratch: Path) -> None:
        home = self._brief.home
        is_shared = os.access(home.scratch, os.W_OK)
        self._home: Store = (
            FolderStore(home.path, home.name) if is_shared else DriversStore(self._line, home.path, home.name)
        )
        self._is_at_url = _core.is_url(options.out)
        # Beside the run folder, files can be linked to it.
        self._syncer = localize(options, Path(home.scratch if is_shared else scratch), self._relay, self._home)
        assert self._syncer is not None
        self._syncer.before_upload = lambda: self._line.ask("confirm")
        self._syncer.after_upload = lambda checkpoints: self._line.tell("stored", checkpoints)

    def _train(self, launch: tuple[int, int, str, int, str], cores: int | None, past: Past | None) -> Report | None:
        syncer, terms = self._syncer, self._brief.terms
        began_at = time.monotonic()
        with syncer or contextlib.nullcontext():
            seat = Seat(_core.Launch(*launch), cores, past, syncer.upload if syncer else None)
            run = terms.start(_core.Context(self._relay), seat)
            with announcing_failure(run):
                self._relay.run = run
                try:
                    report = self._take_part(run, past)
                finally:
                    self._relay.run = None
        if report is None:
            return None
        if self._is_at_url:
            upload_model(terms.options.out, self._home)
        report["seconds"] = time.monotonic() - began_at
        return report

    def _take_part(self, run: _core.Run, past: Past | None) -> Report | None:
        def wait() -> bool:
            return run.receive_result(None) is not None

        def make_observer() -> Observer:
            if self._rank != 0:
                return Observer(RemoteCallbacks(self._step_callbacks, None), self._job.metric_fns, self._relay)
            callbacks = RemoteCallbacks(self._step_callbacks, functools.partial(self._line.ask, "call_back"))
            observer = Observer(callbacks, self._job.metric_fns, self._relay)
            observer.has_begun = bool(past and past[1])
            observer.on_attempt = lambda: self._line.tell("attempt", run.restart_history, run.resumed_at)
            return observer

        if self._brief.job is None:
            while not wait():
                pass
            return None
        report: Report | None = self._job.lead(run, make_observer, wait)
        if report is not None:
            run.broadcast_result("", None)
        return report
