"""The driver's side of an engine job that runs in a worker group."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from shoal import _core
from shoal._common.errors import InputError, ResourceError, ShoalError, WorkerError, error_on_rank, worker_error
from shoal._common.gpus import gpu_variables
from shoal._common.resources import core_limit, shared_folder
from shoal._common.signals import deferring_signals
from shoal._data.training_sets import TrainingSets
from shoal._engine.callback_list import DriverCallbacks
from shoal._engine.job import JOB_PARTS, NO_RESTARTS, Job, JobSpec, Report, RestartHistory
from shoal._engine.metrics import MetricFns
from shoal._engine.model import Model
from shoal._engine.options import check_options
from shoal._runtime.controller import Controller, RestartToGrow, describe_restart
from shoal._runtime.engine.runner import DriverFolder, EngineRunner, EngineSetup
from shoal._runtime.files import DriverFiles
from shoal._runtime.launchers.base import Launcher, master_address
from shoal._runtime.launchers.choice import choose_launcher
from shoal._runtime.launchers.external import ExternalLauncher
from shoal._runtime.launchers.local import LocalLauncher
from shoal._runtime.payload import Payload
from shoal._runtime.request_handler import RequestHandler
from shoal._runtime.start_method import StartMethod
from shoal._runtime.worker_group import WorkerGroup
from shoal._storage.sync import path_within


def train_in_worker_group(
    make_job: Callable[[TrainingSets], Job],
    options: _core.TrainOptions,
    sets: TrainingSets,
    callbacks: DriverCallbacks,
    device: str | None,
    method: StartMethod,
    driver_metrics: MetricFns | None,
    external: ExternalLauncher | None,
) -> tuple[Model, Report]:
    """Trains on a cluster, or in a new process. This process computes any `driver_metrics`, in place of the job's.

    Under an `external` launcher, which may have started CUDA here, the new process takes this one's place as a rank.
    """
    options.tables.load_vectors(_core.Context(callbacks.reporter))
    launcher: Launcher
    if external:
        variables = gpu_variables(external.gpus()) if device == "cuda" else {}
        launcher = LocalLauncher(external.cores, options.timeout, method, variables)
    else:
        # If the workers are to use the CPU, no library may start CUDA in the process that forks them.
        variables = {} if device else gpu_variables([])
        launcher = choose_launcher(options, core_limit(), device == "cuda", method=method, variables=variables)
    is_first = external is None or external.rank == 0
    callbacks.reporter.verbose &= is_first
    began_at = time.monotonic()
    check_options(options, sets.has_validation)

    with _driver_folder(options, is_first) as folder:
        job = make_job(sets.map_sources(launcher.share_data))
        check_options(options, sets.has_validation)
        with callbacks.running() if is_first else contextlib.nullcontext():
            payload = launcher.pack((job, callbacks.for_workers()), JOB_PARTS)
            handler = EngineRequestHandler(callbacks, driver_metrics)
            driver = EngineDriver(job.spec, payload, folder, launcher, handler, external)
            report = driver.train()
        model = job.adapter.load(os.path.join(folder.path, _core.MODEL_FOLDER))
    report["seconds"] = time.monotonic() - began_at
    report["seconds_to_first_step"] = driver.first_step_at - began_at
    return model, report


@contextlib.contextmanager
def _driver_folder(options: _core.TrainOptions, writes_out: bool) -> Iterator[DriverFolder]:
    """Locks `out` if that is a local folder which this process writes, and otherwise makes a temporary one."""
    if not (writes_out and options.out) or _core.is_url(options.out):
        with tempfile.TemporaryDirectory(prefix="shoal-", ignore_cleanup_errors=True) as path:
            yield DriverFolder(path, "(on the driver)")
        return
    lock = _core.RunFolder(options.out, options.overwrite or _core.resumes_in_place(options))
    try:
        yield DriverFolder(os.path.abspath(options.out), options.out)
    finally:
        del lock


class EngineRequestHandler(RequestHandler):
    """Runs the callbacks and metrics for rank 0 of an engine job, and records how far that rank has come."""

    def __init__(self, callbacks: DriverCallbacks, metric_fns: MetricFns | None) -> None:
        super().__init__(callbacks.reporter)
        self._callbacks, self.metric_fns = callbacks, metric_fns or MetricFns()
        self.history = NO_RESTARTS
        self.resumed_at: int | None = None
        self.trains_since: float | None = None
        self.is_training = False
        """It is true once the engine has started the workers of the present group."""
        self.is_muted = self.has_checkpoint = self.was_told_to_stop = False

    def log(self, message: str, is_warning: bool) -> None:
        if not self.is_muted:
            super().log(message, is_warning)

    def training_started(self, history: tuple[Any, ...], resumed_at: int | None) -> None:
        if self.trains_since is None:
            self.trains_since, self.resumed_at = time.monotonic(), resumed_at
        self.history, self.is_training = RestartHistory(*history), True

    def fire_event(self, event: str, arguments: tuple[Any, ...]) -> bool:
        self.was_told_to_stop = self._callbacks.fire(event, *arguments)
        return self.was_told_to_stop

    def compute_metrics(self, *arrays: Any) -> dict[str, Any]:
        return self.metric_fns.compute(*arrays)

    def allow_write(self) -> None:
        """Only replies. A rank 0 that has been replaced gets no reply, and so writes nothing."""

    def checkpoints_stored(self, checkpoints: Sequence[str]) -> None:
        self.has_checkpoint |= bool(checkpoints)

    def reset(self) -> None:
        super().reset()
        self.is_muted = self.is_training = False


class EngineDriver:
    """Runs an engine job under a `Controller`, so that each worker group goes on from the last one's checkpoint.

    On a cluster each worker is one process of the group. On one machine the group is a single process, in which the
    engine forks and restarts the workers itself, so the loss of that process ends the run.

    Args:
        payload: Holds the job, and the callbacks that run in the workers.
    """

    def __init__(
        self,
        spec: JobSpec,
        payload: Payload,
        folder: DriverFolder,
        launcher: Launcher,
        handler: EngineRequestHandler,
        external: ExternalLauncher | None = None,
    ) -> None:
        self._external = external
        self._spec, self._payload, self._folder, self._handler = spec, payload, folder, handler
        options = self._options = spec.options
        self._is_cluster = launcher.is_cluster
        processes = options.resources.workers if launcher.is_cluster else 1
        self._controller = Controller(launcher, handler, options, processes)
        self._attempts = 0
        self.first_step_at = 0.0

    def train(self) -> Report:
        with deferring_signals(self._controller.interruptions), contextlib.closing(self._controller):
            report = self._controller.run(self._attempt, self._describe_restart)
        return {**report, "resumed_at": self._handler.resumed_at}

    def _describe_restart(self) -> str:
        handler = self._handler
        has_trained = handler.history.workers > 0
        return describe_restart(not has_trained or handler.has_checkpoint or handler.resumed_at is not None)

    def _attempt(self) -> Report:
        controller = self._controller
        self._attempts += 1
        scratch = _core.Staged.scratch(self._folder.path)
        scratch_path = scratch.path
        try:
            group = controller.start_workers(EngineRunner)
            group.submit("set_up", lambda rank: (self._setup_for(rank, group, scratch_path),))
            group.wait(until=lambda: group.has_failed)
            grows = not group.has_failed and self._train_group(group)
        finally:
            controller.stop_workers()
            del scratch
        controller.raise_if_interrupted()

        if isinstance(report := group.values.get(0), dict):
            since = self._handler.trains_since if self._attempts > 1 else None
            self.first_step_at = since or self._submitted_at + report["seconds_to_first_step"]
            return report
        # The engine's own restarts count against the same limit.
        controller.policy.restarts = max(controller.policy.restarts, self._handler.history.restarts)
        if group.lost:
            loss = group.first_loss()
            raise loss if self._is_cluster else worker_error(loss.rank, str(loss))
        error = _root_cause(group.errors)
        if grows and isinstance(error, KeyboardInterrupt):
            raise RestartToGrow
        raise error or worker_error(0, "rank 0 ended without a result.")

    def _train_group(self, group: WorkerGroup) -> bool:
        """Returns when rank 0 has finished or saved its state, and says whether it was stopped in order to grow."""
        interruptions, options = self._controller.interruptions, self._options
        rendezvous = group.size, master_address(group.locations), group.values[0], secrets.token_hex(32)
        history = self._handler.history._replace(restarts=self._controller.policy.restarts)

        def arguments_of(rank: int) -> tuple[Any, ...]:
            cores = sum(group.locations[other].cores or 0 for other in self._ranks_of_host(rank, group))
            return self._external.rendezvous if self._external else rendezvous, cores or None, history

        self._submitted_at = time.monotonic()
        group.submit("train", arguments_of)
        group.wait(until=lambda: 0 in group.values or group.has_failed or self._can_grow())
        if 0 in group.values or (interruptions and not options.out):
            return False

        grows = not group.has_failed
        self._handler.is_muted = grows or bool(group.lost) or not options.out
        if group.errors:
            # The engine tells all ranks of an error. Whether a loss is behind it shows when each has answered or not.
            deadline = time.monotonic() + options.timeout
            group.wait(until=lambda: group.lost or interruptions or time.monotonic() > deadline)
        else:
            group.request_stop()
        group.wait(until=lambda: 0 not in group.busy)
        return grows

    def _can_grow(self) -> bool:
        can_save = self._handler.is_training and self._options.checkpoints.keep > 0
        return can_save and not self._handler.was_told_to_stop and self._controller.can_grow()

    def _ranks_of_host(self, rank: int, group: WorkerGroup) -> Sequence[int]:
        """Where the engine trains on GPUs, each rank is a host of its own."""
        return [rank] if self._options.device == "cuda" else group.ranks_beside(rank)

    def _setup_for(self, rank: int, group: WorkerGroup, scratch: str) -> EngineSetup:
        options = self._options_for(group.size)
        leads_host = rank == self._ranks_of_host(rank, group)[0]
        folders = {"warm_start": options.warm_start} if leads_host else {}
        launched_as = self._external.rank if self._external else None
        if rank == 0 and not launched_as and path_within(options.resume_from, options.out) is None:
            folders["resume_from"] = options.resume_from
        return EngineSetup(
            # A rank of an external launcher sees its own GPU first.
            dataclasses.replace(self._spec, options=options, own_gpu=0 if self._external else None),
            self._payload if leads_host else None,
            self._folder,
            scratch,
            {name: DriverFiles.of_folder(path) for name, path in folders.items() if path and not _core.is_url(path)},
            bool(self._handler.metric_fns),
            launched_as,
            shared_folder(),
        )

    def _options_for(self, size: int) -> _core.TrainOptions:
        """Returns the options for the next group, which resumes if an earlier one has stored a checkpoint."""
        options = copy.copy(self._options)
        recovery, inside = self._options.recovery, path_within(options.resume_from, options.out)
        if not _core.is_url(options.out):
            options.out = self._folder.path
            if inside is not None:
                options.resume_from = os.path.join(options.out, inside)
        if self._is_cluster:
            options.resources.workers, options.recovery.min_workers = size, None
        may_restart = self._is_cluster and (recovery.max_restarts > 0 or recovery.min_workers is not None)
        if not self._options.out and not may_restart:
            options.checkpoints.keep = 0
        if self._handler.has_checkpoint:
            options.resume, options.resume_from, options.overwrite = True, "", False
        elif self._handler.trains_since is not None and not options.resume:
            # The last group may have stored something that the driver did not hear of.
            options.overwrite = True
        return options


def _root_cause(errors: dict[int, BaseException]) -> BaseException | None:
    """Returns the error of the rank that met it. The others lack its traceback and its names for files."""

    def order(rank: int) -> tuple[bool, bool, int]:
        error = errors[rank]
        is_others_input = type(error) is InputError and error.rank not in (None, rank)
        is_relayed = type(error) is WorkerError or is_others_input
        return not isinstance(error, ShoalError), is_relayed, rank

    if not errors:
        return None
    rank = min(errors, key=order)
    error = errors[rank]
    if rank and isinstance(error, InputError | ResourceError) and error.rank is None:
        return error_on_rank(rank, error)
    return error
