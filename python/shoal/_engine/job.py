"""What a run is to do, and one rank's part in doing it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shoal import _core
from shoal._common.worker_errors import ExceptionChannel
from shoal._data.training_sets import TrainingSets
from shoal._engine.adapter import ModelAdapter
from shoal._engine.metrics import MetricFns
from shoal._engine.model import Model
from shoal._engine.observer import Observer

Report = dict[str, Any]
ACTIVITY, TRACES = "activity", "traces"
"""Keys of a report that are not for users."""
JOB_PARTS = "the module, the loss, the optimizer, the metrics and any callback with on_step_end"
"""What messages call the user's objects that travel with a job."""
Past = tuple[int, int, list[tuple[int, int]]]
"""The restarts so far, the last number of workers, and each resize's step and workers."""


@dataclass(frozen=True)
class Seat:
    """Where a process stands in a run."""

    launch: _core.Launch | None = None
    """In place of what the environment says."""
    cores: int | None = None
    past: Past | None = None
    after_checkpoint: Callable[[], None] | None = None


@dataclass
class Terms:
    """All that a rank needs to join a run, if it leads no host."""

    options: _core.TrainOptions
    has_validation: bool
    in_engine: bool
    has_twin: bool

    def start(self, context: _core.Context, seat: Seat, only_prepares: bool = False) -> _core.Run:
        facts = self.has_validation, seat.cores, self.in_engine, self.has_twin, only_prepares
        return _core.Run(self.options, *facts, context, seat.launch, seat.past or (0, 0, []), seat.after_checkpoint)


@dataclass
class Job:
    """It can be pickled, if the user's objects can."""

    terms: Terms
    sets: TrainingSets
    adapter: ModelAdapter
    metric_fns: MetricFns

    def with_sources_of(self, sets: TrainingSets) -> Job:
        """Takes the sources of `sets` in place of its own, and returns itself."""
        self.sets.data = sets.data
        return self

    def lead(self, run: _core.Run, make_observer: Callable[[], Observer], wait: Callable[[], bool]) -> Report | None:
        """Makes as many attempts as the engine asks for. Only rank 0 gets the report.

        Args:
            wait: Waits for the end on the other ranks, and returns False if the ranks have met anew.
        """
        data = observer = None
        with contextlib.ExitStack() as training:
            while True:
                if run.is_launched:
                    data = None
                if run.leads_host:
                    if data is None:
                        data = self.sets.prepare(run, self.adapter)
                    if observer is None:
                        observer = make_observer()
                        training.enter_context(observer.training())
                    observer.failures = ExceptionChannel(run.ranks)
                    with self.sets.offering(run, data):
                        text = self.adapter.fit(run, data, observer)
                    if text is None:
                        continue
                    if run.rank == 0:
                        own = {"best": observer.best, "history": observer.history, "validations": observer.validations}
                        activity = json.loads(run.activity())
                        own.update({"profile": activity["profile"]} if activity["profile"] else {})
                        return {**json.loads(text), **own, ACTIVITY: activity, TRACES: run.profile_files()}
                if wait():
                    return None

    def conduct(self, run: _core.Run, make_observer: Callable[[], Observer]) -> tuple[Model, Report]:
        """Returns rank 0's model and report, on every rank."""
        models, reports = [], []

        def collect() -> bool:
            reports.append(run.receive_result(lambda folder: models.append(self.adapter.load(folder))))
            return reports[-1] is not None

        report = self.lead(run, make_observer, collect)
        if report is None:
            return models[-1], json.loads(reports[-1] or "")
        model = self.adapter.result(run)
        if run.is_launched:
            run.broadcast_result(json.dumps({**report, TRACES: {}}, default=repr), model.save)
        return model, report
