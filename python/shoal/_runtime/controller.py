"""Conducts a run from the driver: one gang after another, each going on from the last one's checkpoint."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import secrets
import tempfile
import time
from collections.abc import Callable, Sequence

from shoal import _core
from shoal._common import errors as _errors
from shoal._common.reporting import Reporter
from shoal._common.signals import deferring_signals
from shoal._data.training_sets import TrainingSets
from shoal._engine.callback_list import DriverCallbacks
from shoal._engine.job import JOB_PARTS, Job, Report, Terms
from shoal._engine.metrics import MetricFns
from shoal._engine.model import Model
from shoal._engine.options import check_options
from shoal._engine.pickling import copied
from shoal._runtime.agent_group import Gang
from shoal._runtime.engine_rank import Brief, EngineRank, Home
from shoal._runtime.files import DriversFiles
from shoal._runtime.launchers.base import Launcher, Place, master_of
from shoal._runtime.payload import Parcel
from shoal._runtime.request_handler import RequestHandler
from shoal._storage.sync import path_within


def train_remotely(
    make_job: Callable[[TrainingSets], Job],
    options: _core.TrainOptions,
    sets: TrainingSets,
    callbacks: DriverCallbacks,
    launcher: Launcher,
    own_metrics: MetricFns | None = None,
) -> tuple[Model, Report]:
    """`own_metrics` are computed in this process, in place of the job's."""
    began_at = time.monotonic()
    check_options(options, sets.has_validation)

    with _HomeFolder(options) as home:
        job = make_job(sets.mapped(launcher.carry))
        check_options(options, sets.has_validation)
        with callbacks.running():
            payload = launcher.pack((job, callbacks.for_workers()), JOB_PARTS)
            controller = _Controller(
                job.terms,
                payload,
                home,
                launcher,
                RequestHandler(callbacks.reporter, callbacks, own_metrics),
                callbacks.reporter,
            )
            report = controller.fly()
        model = job.adapter.load(os.path.join(home.path, "model"))
    report["seconds"] = time.monotonic() - began_at
    report["seconds_to_first_step"] = controller.first_step_at - began_at
    return model, report


class _HomeFolder(contextlib.ExitStack):
    """`out`, which the driver locks, or a temporary folder."""

    def __init__(self, options: _core.TrainOptions) -> None:
        super().__init__()
        self.is_out = bool(options.out) and not _core.is_url(options.out)
        self.path = os.path.abspath(options.out) if self.is_out else ""
        self.name = options.out if self.is_out else "(on the driver)"
        may_hold_a_run = (
            options.overwrite or options.resume or path_within(options.resume_from, options.out) is not None
        )
        if self.is_out:
            self._lock = _core.RunFolder(options.out, may_hold_a_run)
            self.callback(delattr, self, "_lock")
        else:
            self.path = self.enter_context(tempfile.TemporaryDirectory(prefix="shoal-", ignore_cleanup_errors=True))


class _Controller:
    def __init__(
        self,
        terms: Terms,
        payload: Parcel,
        home: _HomeFolder,
        launcher: Launcher,
        handler: RequestHandler,
        reporter: Reporter,
    ) -> None:
        self._terms, self._options, self._payload = terms, terms.options, payload
        self._home, self._launcher, self._handler, self._reporter = home, launcher, handler, reporter
        self._recovery = _core.Recovery(self._options.recovery, self._options.resources.workers)
        self._interruptions: list[BaseException] = []
        self._gangs = 0
        self._last_loss = ""
        self.first_step_at = 0.0

    def fly(self) -> Report:
        with deferring_signals(self._interruptions):
            try:
                while (report := self._run_gang()) is None:
                    self._gangs += 1
            finally:
                self._launcher.release()
        report["resumed_at"] = self._handler.resumed_at
        return report

    def _poll(self) -> None:
        if self._interruptions:
            raise self._interruptions[0]

    def _run_gang(self) -> Report | None:
        """None if another must follow."""
        self._scratch = _core.Staged.scratch(self._home.path)
        try:
            places = self._launcher.start_after(self._last_loss, self._reporter, self._poll)
            self._recovery.found(len(places), time.monotonic())
            gang = Gang(self._launcher, places, self._handler, self._options.timeout, self._interruptions)
            gang.stage(EngineRank, [self._brief(rank, places) for rank in range(len(places))])
            gang.follow(until=lambda: gang.lost or gang.errors or self._interruptions)
            grows = False
            if not (gang.lost or gang.errors or self._interruptions):
                grows = self._train(gang, places)
        finally:
            self._launcher.dismiss()
            self._handler.clear()
            del self._scratch
        return self._judge(gang, grows)

    def _train(self, gang: Gang, places: Sequence[Place]) -> bool:
        """Returns whether it was stopped in order to grow."""
        meeting = len(places), master_of(places), gang.values[0], secrets.token_hex(32)
        cores = [sum(other.cores or 0 for other in places if other.host == place.host) or None for place in places]
        self._began_at = time.monotonic()
        gang.begin("train", [((rank, *meeting), cores[rank], self._handler.past) for rank in range(len(places))])
        gang.follow(
            until=lambda: 0 in gang.values or gang.lost or gang.errors or self._interruptions or self._may_grow()
        )
        if 0 in gang.values or (self._interruptions and not self._options.out):
            return False

        grows = not (gang.lost or gang.errors or self._interruptions)
        self._handler.is_muted = grows or bool(gang.lost) or not self._options.out
        if gang.errors:
            # The engine tells all ranks. Whether a loss is behind it shows when each has answered or not.
            deadline = time.monotonic() + self._options.timeout
            gang.follow(until=lambda: gang.lost or self._interruptions or time.monotonic() > deadline)
        else:
            gang.stop()
        gang.follow(until=lambda: 0 not in gang.busy)
        return grows

    def _may_grow(self) -> bool:
        handler = self._handler
        can_pause = handler.is_training and not handler.was_told_to_stop and self._options.checkpoints.keep > 0
        return can_pause and self._recovery.wants_to_grow(time.monotonic()) and self._launcher.has_room_for_more()

    def _judge(self, gang: Gang, grows: bool) -> Report | None:
        self._poll()
        if isinstance(report := gang.values.get(0), dict):
            since = self._handler.trains_since if self._gangs else None
            self.first_step_at = since or self._began_at + report["seconds_to_first_step"]
            return report
        error = gang.first_error()
        if gang.lost:
            self._after_loss(*gang.first_loss())
        elif grows and isinstance(error, KeyboardInterrupt):
            self._recovery.grow(time.monotonic())
        else:
            raise error or _errors.from_engine("WorkerError", "rank 0 ended without a result.")
        return None

    def _after_loss(self, rank: int, message: str) -> None:
        self._last_loss = message
        if not self._launcher.replaces_agents:
            raise _errors.from_engine("WorkerError", message, rank)
        restarts, workers, resizes = self._handler.past or (0, 0, [])
        self._recovery.restarts = restarts
        self._recovery.after_loss(rank, message, time.monotonic())
        self._handler.past = self._recovery.restarts, workers, resizes
        has_none = workers and not self._handler.has_checkpoint and self._handler.resumed_at is None
        outlook = "There is no checkpoint yet, so the run starts over." if has_none else "The run goes on."
        self._reporter.log(f"{message} {outlook}", is_warning=True)
        self._launcher.release()

    def _brief(self, rank: int, places: Sequence[Place]) -> Brief:
        options = self._options_for_gang(len(places))
        leads = rank == 0 or places[rank - 1].host != places[rank].host
        origins = {"warm_start": options.warm_start} if leads else {}
        if rank == 0 and path_within(options.resume_from, options.out) is None:
            origins["resume_from"] = options.resume_from
        return Brief(
            dataclasses.replace(self._terms, options=options),
            self._payload if leads else None,
            Home(self._home.path, self._home.name, self._scratch.path),
            {name: DriversFiles.of_folder(path) for name, path in origins.items() if path and not _core.is_url(path)},
            _errors.speaks_of_flags(),
            bool(self._handler.metric_fns),
        )

    def _options_for_gang(self, size: int) -> _core.TrainOptions:
        options = copied(self._options)
        inside = path_within(options.resume_from, options.out)
        if not _core.is_url(options.out):
            options.out = self._home.path
            if inside is not None:
                options.resume_from = os.path.join(options.out, inside)
        if self._launcher.replaces_agents:
            options.resources.workers, options.recovery.min_workers = size, None
        if not self._options.out and not (self._launcher.replaces_agents and self._expects_other_gangs()):
            options.checkpoints.keep = 0
        if self._handler.has_checkpoint:
            options.resume, options.resume_from, options.overwrite = True, "", False
        elif self._handler.trains_since is not None and not options.resume:
            # The last gang may have stored something that the driver did not hear of.
            options.overwrite = True
        return options

    def _expects_other_gangs(self) -> bool:
        return self._options.recovery.max_restarts > 0 or self._options.recovery.min_workers is not None
