"""Describes what a run of the engine is to do, and does one rank's part of it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shoal import _core
from shoal._common.reporting import Reporter
from shoal._common.worker_errors import ExceptionChannel
from shoal._data.training_sets import TrainingSets
from shoal._engine.adapter import ModelAdapter
from shoal._engine.metrics import MetricFns
from shoal._engine.model import Model
from shoal._engine.observer import Observer
from shoal._storage.pages import PageStore

Report = dict[str, Any]
ACTIVITY, TRACES = "activity", "traces"
"""These keys of a report are not for users."""
JOB_PARTS = "the module, the loss, the optimizer, the metrics and any callback with on_step_end"
"""Messages use these words for the user's objects that travel with a job."""


class RestartHistory(NamedTuple):
    """What the earlier worker groups of a run pass on to the next one, for its limit on restarts and its report."""

    restarts: int
    workers: int
    """The last group had this many workers. It is 0 until one has begun to train."""
    resizes: list[tuple[int, int]]
    """Each change in the number of workers has its step, and the new number."""


NO_RESTARTS = RestartHistory(0, 0, [])


@dataclass
class JobSpec:
    """Holds the options and facts that every rank needs to join a run, without the user's data or code."""

    options: _core.TrainOptions
    has_validation: bool
    in_engine: bool = True
    """It is true if the engine trains the model itself, without PyTorch."""
    has_twin: bool = False
    """It is true if a PyTorch module stands in for the built-in model that the options name."""
    must_capture: bool = False
    """It is true if the engine is to train the user's module, for which it needs PyTorch only at the start."""
    graph: str | None = None
    """Only tests set this. The engine then trains this graph, in a manifest's JSON, in place of the model's own."""
    own_gpu: int | None = None
    """If a launcher has given this rank a GPU, this is its number, and each rank is a host of its own."""

    def start(
        self,
        reporter: Reporter,
        cores: int | None,
        launch: _core.Launch | None = None,
        history: RestartHistory = NO_RESTARTS,
        after_checkpoint: Callable[[], None] | None = None,
        only_prepares: bool = False,
        pages: PageStore | None = None,
    ) -> _core.Run:
        """Meets the other ranks, if `launch` or the environment names any. This host's workers share the `cores`."""
        facts = self.has_validation, cores, self.in_engine, self.has_twin, self.must_capture, only_prepares
        context = _core.Context(reporter)
        run = _core.Run(self.options, *facts, context, launch, history, after_checkpoint, self.own_gpu, pages)
        if self.graph is not None:
            run.use_graph(self.graph)
        return run


@dataclass
class Job:
    """Holds all that a run trains with: the options, the datasets, the model and the metrics.

    A job can be pickled if the user's objects can.
    """

    spec: JobSpec
    sets: TrainingSets
    adapter: ModelAdapter
    metric_fns: MetricFns = field(default_factory=MetricFns)

    def with_sources_of(self, sets: TrainingSets) -> Job:
        """Takes the sources of `sets` in place of its own, and returns itself."""
        self.sets.data, self.sets.joins = sets.data, sets.joins
        return self

    def train(
        self, run: _core.Run, make_observer: Callable[[], Observer], load: Callable[[str], None] | None = None
    ) -> Report:
        """Trains through as many attempts as the engine makes, and returns the report.

        Rank 0 must then call `run.broadcast_result`. The other ranks return the report that it sends, and call `load`
        with the folder of its model.
        """
        observer: Observer | None = None
        text: str | None = None

        def fit_once(data: _core.TrainingData) -> bool:
            nonlocal observer, text
            if observer is None:
                observer = make_observer()
                training.enter_context(observer.training(data.schema))
            observer.failures = ExceptionChannel(run.ranks)
            with self.sets.serving_shards(run, data):
                text = self.adapter.fit(run, data, observer)
            return text is not None

        with contextlib.ExitStack() as training:
            if received := run.run_attempts(lambda: self.sets.prepare(run, self.adapter), fit_once, load):
                return dict(json.loads(received))
            assert observer is not None
            assert text is not None
            own = {"best": observer.best, "history": observer.history, "validations": observer.validations}
            activity = json.loads(run.activity())
            own.update({"profile": activity["profile"]} if activity["profile"] else {})
            return {**json.loads(text), **own, ACTIVITY: activity, TRACES: run.profile_files()}

    def train_and_share(self, run: _core.Run, make_observer: Callable[[], Observer]) -> tuple[Model, Report]:
        """Trains, and returns rank 0's model and report on every rank."""
        models: list[Model] = []
        report = self.train(run, make_observer, lambda folder: models.append(self.adapter.load(folder)))
        if run.rank != 0:
            return models[-1], report
        model = self.adapter.result(run)
        if run.is_launched:
            run.broadcast_result(json.dumps({**report, TRACES: {}}, default=repr), model.save)
        return model, report
