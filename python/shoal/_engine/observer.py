"""Receives the events of the engine's loop, keeps the history and runs the callbacks."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from shoal._common.errors import WorkerError
from shoal._common.reporting import Reporter
from shoal._common.worker_errors import ExceptionChannel
from shoal._engine.callback import Step
from shoal._engine.callback_list import CallbackList
from shoal._engine.metrics import MetricFns, sigmoid

if TYPE_CHECKING:
    from shoal._engine.metrics import Floats


class Observer:
    """The bindings use `watches_steps`, `wants_outputs`, `keeps_first_worker`, `after_step`, `notes` and `on_*`.

    Records come as JSON.
    """

    def __init__(self, callbacks: CallbackList, metric_fns: MetricFns, reporter: Reporter) -> None:
        self._callbacks = callbacks
        self._metric_fns = metric_fns
        self.log = reporter.log
        self._metrics: dict[str, Any] = {}
        self._metrics_by_step: dict[str, dict[str, Any]] = {}
        self._encoded: dict[str, str] = {}
        """The same as entries of a JSON object, so that `notes` need not encode them all each time."""
        self.failures = ExceptionChannel([])
        self.has_begun = self.keeps_first_worker = False
        self.on_attempt: Callable[[], None] = lambda: None
        self.watches_steps = bool(callbacks.for_workers())
        self.wants_outputs = bool(metric_fns)
        self.history: list[dict[str, Any]] = []
        self.validations: list[dict[str, Any]] = []
        self.best: dict[str, Any] | None = None

        # Whoever trains a module replaces these.
        self.to_predictions: Callable[[Floats], Floats] = lambda outputs: sigmoid(outputs[:, 0])
        self.replica: tuple[Any, Any] = (None, None)

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        with self._callbacks.running():
            try:
                yield
            except WorkerError as error:
                raise self.failures.explain(error) from None

    def after_step(self, rank: int, epoch: int, step: int, loss: float) -> bool:
        with self.failures.capturing(rank):
            return self._callbacks.fire("on_step_end", Step(rank, epoch, step, loss, *self.replica))

    def notes(self) -> str:
        """What a checkpoint keeps of the history beyond the engine's figures."""
        return f"{{{', '.join(self._encoded.values())}}}"

    def _note(self, step: str, metrics: dict[str, Any]) -> None:
        self._metrics_by_step[step] = metrics
        self._encoded[step] = f'"{step}": {json.dumps(metrics, default=repr)}'

    def on_restored(self, text: str) -> None:
        """Comes before each start of the workers."""
        position = json.loads(text)
        for step, metrics in {**json.loads(position["notes"] or "{}"), **self._metrics_by_step}.items():
            self._note(step, metrics)
        self.history[:], self.validations[:] = (
            [{**record, **self._metrics_by_step.get(str(record["step"]), {})} for record in position[key]]
            for key in ("history", "validations")
        )
        self.best = next((each for each in self.validations if each["step"] == position["best_step"]), None)
        self._metrics = self._metrics_by_step.get(str(position["steps"]), {})
        if self.has_begun or position["steps"]:
            self._callbacks.fire("on_resume", position["steps"], self.history)
        self.has_begun = True
        self.on_attempt()

    def on_profile(self, text: str) -> None:
        self._callbacks.fire("on_profile", json.loads(text))

    def on_outputs(self, outputs: Floats, labels: Floats, weights: Floats | None = None) -> None:
        self._metrics = self._metric_fns.compute(labels, self.to_predictions(outputs), weights)

    def on_validation(self, text: str, is_best: bool) -> bool:
        record = {**json.loads(text), **self._metrics}
        self.validations.append(record)
        if self._metrics:
            self._note(str(record["step"]), self._metrics)
        if is_best:
            self.best = record
        return self._callbacks.fire("on_validation", record, is_best)

    def on_epoch_end(self, text: str) -> bool:
        record = {**json.loads(text), **self._metrics}
        self.history.append(record)
        return self._callbacks.fire("on_epoch_end", record)
