"""Sends a job to where `environ_validate` said that training runs."""

from __future__ import annotations

import contextlib
import copy
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from shoal import _core
from shoal._common.errors import InputError
from shoal._common.resources import check_gpus, core_limit, current_cluster
from shoal._common.signals import sigterm_as_exit
from shoal._data.training_sets import TrainingSets
from shoal._engine.callback_list import DriverCallbacks
from shoal._engine.job import JOB_PARTS, Job, Report, Seat
from shoal._engine.metrics import MetricFns
from shoal._engine.model import Model
from shoal._runtime.in_process import train_here
from shoal._runtime.start_method import FORK, SPAWN, StartMethod, check_forced_fork, choose_start_method
from shoal._storage.sync import local_copy

if TYPE_CHECKING:
    from shoal._runtime.launchers.base import Launcher


def train(
    make_job: Callable[[TrainingSets], Job],
    options: _core.TrainOptions,
    sets: TrainingSets,
    callbacks: DriverCallbacks,
    device: str | None = None,
    rank_0_in_caller: bool = False,
) -> tuple[Model, Report]:
    """`options` are the job's, and are changed."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(sigterm_as_exit(bool(options.out)))
        stack.enter_context(callbacks.reporter.renaming_errors())
        options.warm_start = stack.enter_context(local_copy(options.warm_start, callbacks.reporter, options.timeout))

        seat = Seat(cores=core_limit())
        if "ray" in sys.modules:
            from shoal._runtime.ray.ray_train import take_seat

            seat, sets = take_seat(seat, sets)
        is_launched = seat.launch is not None or _core.Launch.of_this_process() is not None
        method, own_metrics = SPAWN, None
        if is_launched or not (current_cluster() or device):
            job = make_job(copy.copy(sets))
            if (method := _start_method_for(job, callbacks, is_launched, rank_0_in_caller)).forks:
                return train_here(job, seat, callbacks, rank_0_in_caller)
            make_job = job.with_sources_of
            own_metrics, job.metric_fns = job.metric_fns, MetricFns(None)
        elif rank_0_in_caller:
            raise InputError("this trainer has rank_0_in_caller only on this machine's CPUs, without Ray or use_gpu.")

        from shoal._runtime.controller import train_remotely

        options.tables.load_vectors(_core.Context(callbacks.reporter))
        return train_remotely(make_job, options, sets, callbacks, _launcher(options, device, method), own_metrics)


def _start_method_for(job: Job, callbacks: DriverCallbacks, is_launched: bool, rank_0_in_caller: bool) -> StartMethod:
    """With forks, this process starts the workers itself."""
    runs_python = not job.terms.in_engine or bool(callbacks.for_workers())
    workers = job.terms.options.resources.workers
    if not runs_python and workers == 1:
        return FORK
    # This process computes the metrics in any case, and for forks it reads the rows.
    work = (job.adapter, job.sets, callbacks.for_workers())
    if not is_launched and not rank_0_in_caller:
        return choose_start_method(work, JOB_PARTS, job.sets.sources, [job.sets], runs_python)
    if runs_python and (is_launched or workers > 1):
        check_forced_fork(work, "Under a launcher" if is_launched else "With rank_0_in_caller", [job.sets])
    return FORK


def _launcher(options: _core.TrainOptions, device: str | None, method: StartMethod) -> Launcher:
    if cluster := current_cluster():
        from shoal._runtime.ray.launcher import RayLauncher

        return RayLauncher(cluster, options, device == "cuda")

    from shoal._runtime.launchers.local import LocalLauncher

    if device == "cuda":
        check_gpus(options.resources.workers)
    # One agent forks all the workers. If they are to use the CPU, no library may start CUDA in it before that.
    variables = {} if device else {"CUDA_VISIBLE_DEVICES": ""}
    return LocalLauncher(1, core_limit(), options.timeout, method, variables=variables)
