"""Python's side of the engine's training loop."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from shoal import _core
from shoal._common.errors import WorkerError
from shoal._common.reporting import Reporter
from shoal._common.worker_errors import ExceptionChannel
from shoal._engine.callback import Step
from shoal._engine.callback_list import CallbackList
from shoal._engine.heads import by_label
from shoal._engine.metrics import MetricFns

if TYPE_CHECKING:
    from shoal._engine.heads import Floats
    from shoal._engine.metrics import Groups


class Observer:
    """Receives the events of the engine's training loop, adds the user's metrics, and fires them on the callbacks.

    It also keeps the run's history. The bindings use `watches_steps`, `wants_outputs`, `keeps_first_worker`,
    `after_step`, `notes` and the `on_*` methods, to which they pass records as JSON.
    """

    def __init__(self, callbacks: CallbackList, metric_fns: MetricFns, reporter: Reporter) -> None:
        self._callbacks = callbacks
        self._metric_fns = metric_fns
        self.log, self.is_verbose = reporter.log, reporter.verbose
        self._metrics: dict[str, Any] = {}
        """The user's metrics at the latest validation."""
        self._compute: Callable[[list[str]], dict[str, Any]] | None = None
        """Computes them, given the keys that the engine has taken. It is set only just before `on_validation`."""
        self._metrics_by_step: dict[str, dict[str, Any]] = {}
        self._encoded: dict[str, str] = {}
        """Each step's metrics as an entry of a JSON object, so that `notes` need not encode them all each time."""
        self.failures = ExceptionChannel([])
        self.has_begun = self.keeps_first_worker = False
        self.on_attempt: Callable[[], None] = lambda: None
        self.watches_steps = bool(callbacks.for_workers())
        self.wants_outputs = bool(metric_fns)
        self.history: list[dict[str, Any]] = []
        self.validations: list[dict[str, Any]] = []
        self.best: dict[str, Any] | None = None
        self._heads: Sequence[_core.Head] = ()

        # The adapter that trains a PyTorch module replaces these two. `replica` is the module and its optimizer.
        self.to_predictions: Callable[[Floats], Floats] | None = None
        self.replica: tuple[Any, Any] = (None, None)

    @contextlib.contextmanager
    def training(self, schema: _core.Schema) -> Iterator[None]:
        """Begins and ends the run on the callbacks, and raises a worker's own exception in place of the engine's."""
        self._heads = schema.heads
        self._metric_fns.check_labels(schema.labels)
        with self._callbacks.running():
            try:
                yield
            except WorkerError as error:
                raise self.failures.explain(error) from None

    def after_step(self, rank: int, epoch: int, step: int, loss: float) -> bool:
        with self.failures.capturing(rank):
            return self._callbacks.fire("on_step_end", Step(rank, epoch, step, loss, *self.replica))

    def notes(self) -> str:
        """Returns the user's metrics of all validations as JSON, for a checkpoint to store beside the engine's."""
        return f"{{{', '.join(self._encoded.values())}}}"

    def _remember(self, step: str, metrics: dict[str, Any]) -> None:
        self._metrics_by_step[step] = metrics
        self._encoded[step] = f'"{step}": {json.dumps(metrics, default=repr)}'

    def on_restored(self, text: str) -> None:
        """Rewinds the history to the loop's position. The engine calls this before each start of the workers."""
        position = json.loads(text)
        for step, metrics in {**json.loads(position["notes"] or "{}"), **self._metrics_by_step}.items():
            self._remember(step, metrics)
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

    def on_outputs(
        self, outputs: Floats, labels: Floats, weights: Floats | None = None, groups: Groups | None = None
    ) -> None:
        """Takes the model's outputs for all validation rows, from which `on_validation` computes the user's metrics."""
        to_predictions = self.to_predictions or functools.partial(_core.to_predictions, self._heads)
        predictions = by_label(to_predictions(outputs), self._heads)
        self._compute = functools.partial(self._metric_fns.compute, labels, predictions, weights, groups)

    def on_validation(self, text: str, is_best: bool) -> bool:
        if self._compute is not None:
            self._metrics, self._compute = self._compute(_core.reserved_keys(text)), None
        record = {**json.loads(text), **self._metrics}
        self.validations.append(record)
        if self._metrics:
            self._remember(str(record["step"]), self._metrics)
        if is_best:
            self.best = record
        return self._callbacks.fire("on_validation", record, is_best)

    def on_epoch_end(self, text: str) -> bool:
        record = {**json.loads(text), **self._metrics}
        self.history.append(record)
        return self._callbacks.fire("on_epoch_end", record)

    def on_publication(self, text: str) -> bool:
        return self._callbacks.fire("on_publication", json.loads(text))
