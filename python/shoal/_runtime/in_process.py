"""Runs a job in this process: alone, or as one rank of a launcher's."""

from __future__ import annotations

import contextlib
import dataclasses
import tempfile
from pathlib import Path

from shoal import _core
from shoal._common.worker_errors import announcing_failure
from shoal._engine.callback_list import DriverCallbacks
from shoal._engine.job import Job, Report, Seat
from shoal._engine.model import Model
from shoal._engine.observer import Observer
from shoal._storage.sync import localize


def train_here(job: Job, seat: Seat, callbacks: DriverCallbacks, rank_0_in_caller: bool) -> tuple[Model, Report]:
    options, reporter = job.terms.options, callbacks.reporter
    launch = seat.launch or _core.Launch.of_this_process()
    is_first = launch is None or launch.rank == 0

    def make_observer() -> Observer:
        observer = Observer(callbacks if is_first else callbacks.for_workers(), job.metric_fns, reporter)
        observer.keeps_first_worker = is_first and rank_0_in_caller
        return observer

    with contextlib.ExitStack() as stack:
        stack.enter_context(reporter.renaming_errors())
        if _core.is_url(options.out) or _core.is_url(options.resume_from):
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shoal-")))
            if not is_first:
                options.out = str(scratch / "run") if _core.is_url(options.out) else options.out
                options.resume_from = "" if _core.is_url(options.resume_from) else options.resume_from
            elif syncer := localize(options, scratch, reporter):
                seat = dataclasses.replace(seat, after_checkpoint=stack.enter_context(syncer).upload)

        run = job.terms.start(_core.Context(reporter), seat)
        with announcing_failure(run):
            reporter.verbose &= is_first
            return job.conduct(run, make_observer)
