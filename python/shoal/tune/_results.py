"""What a search gives back."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from shoal import _core
from shoal._common.checks import check_names
from shoal._common.errors import InputError, ShoalError
from shoal._common.reporting import as_iframe
from shoal._frontends.checkpoint import Checkpoint
from shoal._frontends.results import RunResult
from shoal.tune._trials import Trials


class TrialResult(RunResult):
    """The settings, the metrics and the model of one trial of a search.

    If the search has no `out`, the trial's files last as long as any of the search's results.

    Attributes:
        config: The search space, with this trial's values.
        status: "finished", "stopped" by successive halving, or "failed".
        metrics: The metrics of the model that was kept, or a function's last report.
        history: A record of metrics for each epoch or report.
        error: Why the trial failed, or None.
        seconds: How long it ran.
        path: Its run folder.
    """

    def __init__(self, number: int, record: Mapping[str, Any], search: _core.Search, trials: Trials) -> None:
        self._search, self._kind, self._arguments = search, trials.kind, trials.arguments[number]
        self._params: dict[str, Any] = record["params"]
        self.config: dict[str, Any] = trials.configs[number]
        self.status: str = record["status"]
        self.metrics: dict[str, Any] = record["metrics"]
        self.history: list[dict[str, Any]] = record["history"]
        self.error: str | None = record["error"]
        self.seconds: float = record["seconds"]
        self.path = Path(search.folder_of(number)).absolute()

    @functools.cached_property
    def model(self) -> Any:
        """The trial's `shoal.Model`, or what a `StepTrainer`'s `get_model` gives."""
        if self.error is not None:
            raise ShoalError(f"{self.path.name} has no model, because it failed: {self.error}")
        return self._kind._trial_model(self._arguments, str(self.path))

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The last checkpoint of a training function, or that of a `StepTrainer`."""
        checkpoint = None if self.error else self._kind._trial_checkpoint(str(self.path))
        return checkpoint._keeping(self._search) if checkpoint else None

    @property
    def auto_choice(self) -> dict[str, Any] | None:
        """What `Auto` chose in this trial, as in `Results`."""
        record = self.path / _core.RECORD_FILE
        return dict(json.loads(record.read_bytes())).get("auto") if record.exists() else None

    def __repr__(self) -> str:
        return f"<shoal {self.path.name}, {self.status}: {self._params}>"


class ResultGrid:
    """A search's sequence of `TrialResult`s, in order. It prints as a table, and a notebook shows its report."""

    def __init__(self, search: _core.Search, trials: Trials) -> None:
        self._search, self._record = search, json.loads(search.to_json())
        self._results = [TrialResult(i, each, search, trials) for i, each in enumerate(self._record["trials"])]

    def __len__(self) -> int:
        return len(self._results)

    def __iter__(self) -> Iterator[TrialResult]:
        return iter(self._results)

    def __getitem__(self, index: int) -> TrialResult:
        return self._results[index]

    @property
    def errors(self) -> list[str]:
        """The errors of the trials that failed."""
        return [each.error for each in self if each.error is not None]

    def get_best_result(self, metric: str | None = None, mode: str | None = None) -> TrialResult:
        """Returns the trial whose `metric` is best. By default that is the search's own metric."""
        if len(self.errors) == len(self):
            raise ShoalError(f"all trials failed. The first: {self.errors[0]}")
        metric = metric or self._record["metric"]
        keys = list(dict.fromkeys(key for each in self for key in each.metrics))
        check_names([metric], keys, "metric")
        mode = mode or (self._record["mode"] if metric == self._record["metric"] else _core.mode_for(metric, keys))
        if mode not in ("min", "max"):
            raise InputError(f'say with mode="min" or "max" where {metric!r} is best.')
        if (best := self._search.best_by(metric, mode)) is None:
            raise ShoalError(f"{metric!r} is undefined in every trial.")
        return self[best]

    def get_dataframe(self) -> Any:
        """Returns a pandas frame with a row for each trial, its metrics, and its parameters as "config/name"."""
        import pandas

        def row_of(each: TrialResult) -> dict[str, Any]:
            params = {f"config/{name}": value for name, value in each._params.items()}
            return {**params, **each.metrics, "status": each.status, "seconds": each.seconds, "error": each.error}

        return pandas.DataFrame(map(row_of, self), pandas.RangeIndex(1, len(self) + 1, name="trial"))

    def __repr__(self) -> str:
        return self._search.table().rstrip()

    def _repr_html_(self) -> str:
        return as_iframe(self._search.page())
