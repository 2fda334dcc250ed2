"""Decides where a job runs, and runs it if that is in this process."""

from __future__ import annotations

import contextlib
import copy
import tempfile
from collections.abc import Callable
from pathlib import Path

from shoal import _core
from shoal._common.errors import InputError
from shoal._common.resources import core_limit, current_cluster
from shoal._common.worker_errors import announcing_failure
from shoal._data.training_sets import TrainingSets
from shoal._engine.callback_list import DriverCallbacks
from shoal._engine.job import JOB_PARTS, Job, Report
from shoal._engine.metrics import MetricFns
from shoal._engine.model import Model
from shoal._engine.observer import Observer
from shoal._runtime.launchers.external import ExternalLauncher, find_external_launcher
from shoal._runtime.start_method import FORK, SPAWN, SPAWN_FOR_GPUS, StartMethod, check_forced_fork, choose_start_method
from shoal._storage.pages import PageStore
from shoal._storage.sync import local_copy, localize


def train(
    make_job: Callable[[TrainingSets], Job],
    options: _core.TrainOptions,
    sets: TrainingSets,
    callbacks: DriverCallbacks,
    device: str | None = None,
    rank_0_in_caller: bool = False,
) -> tuple[Model, Report]:
    """Trains in this process if the engine can fork the workers from it, and otherwise in a worker group.

    Args:
        make_job: Makes the job for the datasets, once those are in the form in which the workers get them.
        options: They are the job's own, and are changed.
    """
    reporter = callbacks.reporter
    with contextlib.ExitStack() as stack:
        stack.enter_context(reporter.renaming_errors())
        options.warm_start = stack.enter_context(local_copy(options.warm_start, reporter, options.timeout))

        external = find_external_launcher()
        sets = sets.map_sources(lambda data: external.share_data(data, options.timeout)) if external else sets
        method, driver_metrics = SPAWN_FOR_GPUS if device else SPAWN, None
        if not device and (external or not current_cluster()):
            job = make_job(copy.copy(sets))
            method = _choose_start_method(job, callbacks, external is not None, rank_0_in_caller)
            if method.forks:
                return _train_in_process(job, callbacks, external, rank_0_in_caller)
            make_job = job.with_sources_of
            driver_metrics, job.metric_fns = job.metric_fns, MetricFns()
        elif rank_0_in_caller:
            raise InputError("this trainer has rank_0_in_caller only on this machine's CPUs, without Ray or use_gpu.")

        # A run in this process must not wait for the imports of the controller and the launchers.
        from shoal._runtime.engine.driver import train_in_worker_group

        return train_in_worker_group(make_job, options, sets, callbacks, device, method, driver_metrics, external)


def _choose_start_method(job: Job, callbacks: DriverCallbacks, is_rank: bool, rank_0_in_caller: bool) -> StartMethod:
    runs_python = not job.spec.in_engine or bool(callbacks.for_workers())
    workers = job.spec.options.resources.workers
    if not runs_python and workers == 1:
        return FORK
    # This process computes the metrics in any case, and for forks it reads the rows.
    work = (job.adapter, job.sets, callbacks.for_workers())
    if not is_rank and not rank_0_in_caller:
        return choose_start_method(work, JOB_PARTS, job.sets.sources, [job.sets], runs_python)
    if runs_python and (is_rank or workers > 1):
        check_forced_fork(work, "Under a launcher" if is_rank else "With rank_0_in_caller", [job.sets])
    return FORK


def _train_in_process(
    job: Job, callbacks: DriverCallbacks, external: ExternalLauncher | None, rank_0_in_caller: bool
) -> tuple[Model, Report]:
    """Lets the engine fork, watch and restart this host's workers itself."""
    options, reporter = job.spec.options, callbacks.reporter
    launch, cores = (external.launch, external.cores) if external else (None, core_limit())
    is_first = launch is None or launch.rank == 0

    def make_observer() -> Observer:
        observer = Observer(callbacks if is_first else callbacks.for_workers(), job.metric_fns, reporter)
        observer.keeps_first_worker = is_first and rank_0_in_caller
        return observer

    with contextlib.ExitStack() as stack:
        upload, pages = None, PageStore.of(options, is_first, reporter)
        if _core.is_url(options.out) or _core.is_url(options.resume_from):
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shoal-")))
            if not is_first:
                options.out = str(scratch / "run") if _core.is_url(options.out) else options.out
                options.resume_from = "" if _core.is_url(options.resume_from) else options.resume_from
            elif syncer := localize(options, scratch, reporter, has_page_store=pages is not None):
                upload = stack.enter_context(syncer).upload

        run = job.spec.start(reporter, cores, launch, after_checkpoint=upload, pages=pages)
        with announcing_failure(run):
            reporter.verbose &= is_first
            return job.train_and_share(run, make_observer)
