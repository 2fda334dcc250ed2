"""The trainer that measures how fast data can be read."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

from shoal import _core
from shoal._common.checks import check_count
from shoal._common.errors import InputError
from shoal._common.options import default_of, options_from
from shoal._data.config import TRAIN, DataConfig, DatasetConfig, DatasetConfigMixin
from shoal._data.preprocessors import Preprocessor
from shoal._data.training_sets import TrainingSets
from shoal._engine.adapter import ModelAdapter
from shoal._engine.job import Job, JobSpec
from shoal._engine.observer import Observer
from shoal._frontends.base_trainer import BaseTrainer
from shoal._frontends.trial import Trial, TrialOutcome, TrialReporter, outcome_of
from shoal._runtime.engine.dispatch import train
from shoal._runtime.scaling import ScalingConfig


class _NoModel:
    """Stands for the model of a run that trains none. It saves itself as an empty folder."""

    def save(self, folder: str) -> None:
        os.mkdir(folder)


class _IngestAdapter(ModelAdapter):
    """Has the workers take training batches for some seconds, with no model, and reports how fast they came."""

    needs_label = False

    def __init__(self, sets: TrainingSets, seconds: float, prefetch_blocks: int | None) -> None:
        self._sets, self._seconds, self._prefetch_blocks = sets, seconds, prefetch_blocks

    def fit(self, run: _core.Run, data: _core.TrainingData, observer: Observer) -> str:
        splits = bool(self._sets.config[TRAIN].split)
        report = json.loads(run.ingest(data, self._seconds, self._prefetch_blocks, splits, self._sets.prepare_seconds))
        return json.dumps({"ingest": report, "seconds_to_first_step": report["seconds_to_first_batch"]})

    def result(self, run: _core.Run) -> Any:
        return _NoModel()

    def load(self, folder: str) -> Any:
        return _NoModel()


class DummyTrainer(DatasetConfigMixin, BaseTrainer):
    """Shows whether data is the bottleneck: its workers take the batches of "train" as fast as they come.

    It runs where any trainer would, and reads and preprocesses as they do. The data needs no label. Pass all but
    `datasets` by name.

    Attributes:
        default_dataset_config, locked_dataset_config: As for `NeuralNetTrainer`.

    Args:
        datasets, preprocessor, dataset_config, dataset_options, batch_size, num_workers, memory_limit, verbose: As for
            `NeuralNetTrainer`.
        runtime_seconds: How long to take batches, epoch after epoch.
        prefetch_blocks: If the rows are on disk, how many blocks of 1,024 to read ahead. By default, 256.
        scaling_config: In place of `num_workers`: a `ScalingConfig`, or a dict such as `{"num_workers": 2}`.
    """

    def __init__(
        self,
        datasets: Mapping[str, Any],
        preprocessor: Preprocessor | None = None,
        runtime_seconds: float = 30,
        prefetch_blocks: int | None = None,
        batch_size: int = default_of("batch_size"),
        *,
        num_workers: int = 1,
        scaling_config: ScalingConfig | Mapping[str, Any] | None = None,
        dataset_config: Mapping[str, DatasetConfig] | DataConfig | None = None,
        dataset_options: Mapping[str, Any] | None = None,
        memory_limit: int | str | None = None,
        verbose: bool = True,
    ) -> None:
        if not isinstance(runtime_seconds, int | float) or not runtime_seconds > 0:
            raise InputError(f"runtime_seconds must be above 0, but is {runtime_seconds!r}.")
        check_count("prefetch_blocks", prefetch_blocks, 0)
        scaling = ScalingConfig._of(scaling_config or {"num_workers": num_workers})
        if scaling.use_gpu:
            raise InputError("a DummyTrainer has no model, so its scaling_config cannot have use_gpu.")
        self._sets = TrainingSets.of_dict(datasets, dataset_options, preprocessor)
        self._sets.config = self._resolve_dataset_config(
            self._sets.data, dataset_config, **({"streaming": True} if memory_limit else {})
        )
        self._seconds, self._prefetch_blocks, self._verbose = runtime_seconds, prefetch_blocks, verbose

        workers = {"num_workers": scaling.num_workers, "num_threads": scaling._threads}
        options = self._options = options_from({"batch_size": batch_size, **workers})
        if not self._sets.has_validation:
            options.valid_fraction = 0
        self._sets.fill_in(options, memory_limit)

    def fit(self) -> dict[str, Any]:
        """Returns what `shoal ingest --json` prints, and prints the table."""

        def make_job(sets: TrainingSets) -> Job:
            adapter = _IngestAdapter(sets, self._seconds, self._prefetch_blocks)
            return Job(JobSpec(options, sets.has_validation), sets, adapter)

        with self._new_run() as (options, callbacks):
            report: dict[str, Any] = train(make_job, options, self._sets, callbacks)[1]["ingest"]
            if callbacks.reporter.verbose:
                print(_core.describe_ingest(json.dumps(report)), end="")
        return report

    run = fit

    @classmethod
    def _run_trial(cls, trial: Trial, reporter: TrialReporter) -> TrialOutcome:
        return outcome_of([cls(**{**trial.arguments, "verbose": False}).fit()], was_cut_short=False)
