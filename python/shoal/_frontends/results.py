"""What the trainers return."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shoal import _core
from shoal._common.json_values import as_json
from shoal._common.reporting import as_iframe
from shoal._data.preprocessors import Preprocessor
from shoal._engine.model import Model
from shoal._frontends.checkpoint import Checkpoint


class RunResult:
    """The base of the results of all trainers and of a search's trials: a history, and a report for notebooks."""

    history: list[dict[str, Any]]
    """A record of metrics for each epoch or report."""

    def _page_data(self) -> dict[str, Any] | None:
        """Returns the data of the run's report page, or None if a notebook is to show the plain `repr`."""
        return None

    def _repr_html_(self) -> str | None:
        data = self._page_data()
        return None if data is None else as_iframe(_core.page_of_run(json.dumps(as_json(data))))


@dataclass(frozen=True)
class Results(RunResult):
    """The trained model and the metrics that `NeuralNetTrainer.run` returns.

    Attributes:
        model: The `Model` that was kept.
        history: For each epoch: `epoch`, `step`, `rows`, `train_loss`, `valid_logloss`, `valid_auc` and the user's
            metrics. With several labels, each has its own metrics, such as `valid_auc_click`, and `valid_loss` is for
            all together.
        best: The validation of the model that was kept.
        report: All that `shoal train --json` prints.
        log_dir: The folder of the logs of the callbacks "json" and "tbx", and of a profile's traces.
    """

    model: Model
    history: list[dict[str, Any]]
    best: dict[str, Any] | None
    report: dict[str, Any] = field(repr=False)
    log_dir: Path | None = None
    _activity: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def profile(self) -> dict[str, Any] | None:
        """The seconds that each worker spent in each phase, if the run had `profile=True`."""
        return self.report.get("profile")

    @property
    def auto_choice(self) -> dict[str, Any] | None:
        """What `Auto` chose: the `flags` that repeat the run, and the `trials`, each with its `flags` and `loss`."""
        return self.report.get("auto")

    def _page_data(self) -> dict[str, Any]:
        return {**self._activity, **self.report}


@dataclass(frozen=True)
class Result(RunResult):
    """The metrics and the last checkpoint of a training function's run, which `DataParallelTrainer.fit` returns.

    Attributes:
        metrics, history: Rank 0's last report, and all of them.
        checkpoint: The last `Checkpoint` that was reported. Without `out`, its files last as long as this object.
        values: What the function returned on each rank.
        restarts: How many losses of workers the run has survived.
        preprocessor: The fitted copy of the trainer's preprocessor.
        log_dir: The folder of the logs of the callbacks "json" and "tbx", and of a profile's traces.
        profile: The seconds that each worker spent in each phase, if the run had `profile=True`.
    """

    metrics: dict[str, Any]
    history: list[dict[str, Any]] = field(repr=False)
    checkpoint: Checkpoint | None
    values: list[Any] = field(repr=False)
    restarts: int
    preprocessor: Preprocessor | None = field(repr=False)
    log_dir: Path | None = field(repr=False)
    profile: dict[str, Any] | None = field(repr=False)
    _record: dict[str, Any] = field(repr=False)

    def _page_data(self) -> dict[str, Any]:
        return {**self._record, "history": self.history}
