"""The worker's side of an engine job that runs in a worker group."""

from __future__ import annotations

import contextlib
import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shoal import _core
from shoal._common.gpus import hide_mig_instances
from shoal._common.reporting import Reporter
from shoal._common.worker_errors import announcing_failure
from shoal._engine.callback_list import RemoteCallbacks
from shoal._engine.job import JobSpec, Report, RestartHistory
from shoal._engine.metrics import MetricFns
from shoal._engine.observer import Observer
from shoal._runtime.agent import Agent, TaskRunner
from shoal._runtime.channel import Channel
from shoal._runtime.files import DriverFiles, DriverStore
from shoal._runtime.launchers.base import free_port
from shoal._runtime.launchers.external import make_launch
from shoal._runtime.payload import Payload
from shoal._runtime.scratch import make_scratch_folder
from shoal._storage.pages import PageStore
from shoal._storage.stores import FolderStore, Store
from shoal._storage.sync import RunFolderSyncer, localize, upload_model


@dataclass(frozen=True)
class DriverFolder:
    """The folder on the driver's machine that receives the run, or only its model if `out` is a URL."""

    path: str
    name: str
    """Messages call the folder by this name."""


@dataclass(frozen=True)
class EngineSetup:
    """Holds what the driver sends to one rank of an engine job before the ranks meet."""

    spec: JobSpec
    job: Payload | None
    """Only the first rank of each host gets the job, with the callbacks that run in the workers."""
    folder: DriverFolder
    scratch: str
    """This is a new folder inside `folder`. A rank that sees it shares the driver's file system."""
    input_folders: dict[str, DriverFiles]
    """These are the files of the options `resume_from` and `warm_start`, by the option's name."""
    driver_has_metrics: bool
    launched_as: int | None
    """If the driver is a rank of an external launcher, the worker takes this rank, and every rank gets the model."""
    shared_folder: str = ""
    """This is that of the `Cluster`."""


class _RemoteReporter(Reporter):
    """Sends the engine's messages and progress to the driver, and interrupts the engine when the driver asks it to."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(verbose=True)
        self._channel, self._stop_requests = agent.channel, agent.stop_requests
        self.run: _core.Run | None = None

    def show(self, message: str, is_warning: bool) -> None:
        self._channel.send("log", message, is_warning)

    def progress(self, epoch: int, fraction: float, rows: int, loss: float | None, seconds: float) -> None:
        self._channel.send_latest("progress", epoch, fraction, rows, loss, seconds)

    def poll(self) -> None:
        if not self._stop_requests:
            return
        lost = self._stop_requests.pop(0)
        if lost is not None and self.run is not None:
            # The engine may not have noticed, and would wait for that rank before it saves.
            self.run.announce_loss(lost)
        raise KeyboardInterrupt


class _RemoteMetrics(MetricFns):
    """Asks the driver to compute the user's metrics."""

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel

    def __bool__(self) -> bool:
        return True

    def compute(self, labels: Any, predictions: Any, weights: Any, groups: Any, reserved: Any) -> dict[str, Any]:
        return dict(self._channel.request("compute_metrics", labels, predictions, weights, groups, reserved))


class EngineRunner(TaskRunner):
    """Takes part in an engine job as one rank, in a worker process. Rank 0 also uploads the run folder."""

    def __init__(self, agent: Agent, rank: int) -> None:
        super().__init__(agent, rank)
        self._reporter = _RemoteReporter(agent)
        self._syncer: RunFolderSyncer | None = None

    def set_up(self, setup: EngineSetup) -> int:
        """Fetches all that the rank needs. The first rank of a host returns a free port."""
        self._setup, options = setup, setup.spec.options
        self.rank = setup.launched_as or self.rank
        self._pages = PageStore.of(options, self.rank == 0, self._reporter)
        if self.rank != 0:
            options.out, options.resume_from = setup.folder.path, ""
        if setup.job is None:
            return 0

        if not setup.spec.in_engine:
            hide_mig_instances()
        self._job, self._step_callbacks = self._load(setup.job)
        if setup.driver_has_metrics:
            self._job.metric_fns = _RemoteMetrics(self.channel)
        scratch = make_scratch_folder()
        if setup.shared_folder:
            os.makedirs(setup.shared_folder, 0o700, exist_ok=True)
        own, shared = scratch / "files", Path(setup.shared_folder or scratch) / "files"
        self._reporter.names.update({str(own): "", str(shared): ""})
        with self._reporter.renaming_errors():
            for files in self._job.sets.sources:
                if isinstance(files, DriverFiles):
                    files.fetch(self.channel, shared)
            for option, files in setup.input_folders.items():
                files.fetch(self.channel, own)
                setattr(options, option, files[0])
            if self.rank == 0:
                self._sync_run_folder(options, scratch)
        return free_port()

    def train(
        self, rendezvous: tuple[int, str, int, str] | None, cores: int | None, history: RestartHistory
    ) -> Report | None:
        """Meets the other ranks and trains. Only rank 0 returns the report, unless each rank has its own driver.

        Args:
            rendezvous: Holds the number of ranks, and rank 0's address, port and secret. None leaves that to the
                environment.
            cores: The ranks of this host share this many.
        """
        syncer, spec, reporter = self._syncer, self._setup.spec, self._reporter
        launch = make_launch(self.rank, rendezvous)
        with reporter.renaming_errors():
            with syncer or contextlib.nullcontext():
                upload = syncer.upload if syncer else None
                run = reporter.run = spec.start(reporter, cores, launch, history, upload, pages=self._pages)
                try:
                    with announcing_failure(run):
                        report = self._train(run, has_begun=history.workers > 0)
                finally:
                    reporter.run = None
            if self.rank == 0 and self._is_at_url:
                upload_model(spec.options.out, self._driver_store)
        return report

    def _sync_run_folder(self, options: _core.TrainOptions, scratch: Path) -> None:
        path, name = self._setup.folder.path, self._setup.folder.name
        is_shared = os.access(self._setup.scratch, os.W_OK)
        self._driver_store: Store = FolderStore(path, name) if is_shared else DriverStore(self.channel, path, name)
        self._is_at_url = _core.is_url(options.out)
        # On the run folder's own file system, files can be linked instead of copied.
        folder = Path(self._setup.scratch) if is_shared else scratch
        self._syncer = localize(options, folder, self._reporter, self._driver_store, self._pages is not None)
        assert self._syncer is not None
        self._syncer.before_upload = functools.partial(self.channel.request, "allow_write")
        self._syncer.after_upload = functools.partial(self.channel.send, "checkpoints_stored")

    def _train(self, run: _core.Run, has_begun: bool) -> Report | None:
        def make_observer() -> Observer:
            fire = functools.partial(self.channel.request, "fire_event") if self.rank == 0 else None
            observer = Observer(RemoteCallbacks(self._step_callbacks, fire), self._job.metric_fns, self._reporter)
            if self.rank == 0:
                observer.has_begun = has_begun
                observer.on_attempt = lambda: self.channel.send("training_started", run.restart_history, run.resumed_at)
            return observer

        if self._setup.job is None:
            while run.receive_result(None) is None:
                pass
            return None
        if self._setup.launched_as is not None:
            model, report = self._job.train_and_share(run, make_observer)
            if self.rank != 0:
                model.save(os.path.join(self._setup.folder.path, _core.MODEL_FOLDER))
            return dict(report)
        report = self._job.train(run, make_observer)
        if run.rank != 0:
            return None
        run.broadcast_result("{}", None)
        return dict(report)
