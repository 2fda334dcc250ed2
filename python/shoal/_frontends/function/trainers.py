"""The trainers that run a user's training function."""

from __future__ import annotations

import contextlib
import copy
import functools
import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from shoal import _core
from shoal._common.checks import as_dict
from shoal._common.errors import InputError
from shoal._common.reporting import Reporter
from shoal._data.config import TRAIN, DataConfig, DatasetConfig, DatasetConfigMixin
from shoal._data.preprocessors import Pipeline, Preprocessor, check_preprocessor
from shoal._data.reading import RAW_READING, ReadOptions
from shoal._data.shards import ShardReader
from shoal._engine.callback import Callback
from shoal._engine.callback_list import DriverCallbacks, checked_callbacks
from shoal._engine.options import check_options, takes_options, train_options
from shoal._frontends.base_trainer import BaseTrainer
from shoal._frontends.checkpoint import Checkpoint
from shoal._frontends.function.attempts import run_attempts
from shoal._frontends.function.report_handler import ReportHandler
from shoal._frontends.function.run_folder import RunFolder
from shoal._frontends.function.session import FunctionProgram, WorkerDatasets, takes_config
from shoal._frontends.invocation import short_repr
from shoal._frontends.results import Result
from shoal._frontends.torch_loop import TorchLoopDriver, preload_torch
from shoal._frontends.trial import Trial, TrialOutcome, TrialReporter, outcome_of
from shoal._runtime.launchers.base import Launcher
from shoal._runtime.launchers.local import LocalLauncher
from shoal._runtime.scaling import ScalingConfig
from shoal._runtime.user_loop.driver import LoopDriver

_PICKLED_OBJECTS = "train_func with all that it refers to, train_loop_config and any callback with on_step_end"


@takes_options("out", "overwrite", "resume", "keep_checkpoints", "max_restarts", "cool_down", "join_timeout", "profile")
class DataParallelTrainer(DatasetConfigMixin, BaseTrainer):
    """Runs a function on every worker. Inside it, `shoal.train` gives the worker's rank, data and checkpoint.

    When a worker is lost, the function is called anew on all, and goes on from `shoal.train.get_checkpoint()`.

    Attributes:
        default_dataset_config, locked_dataset_config: As for `NeuralNetTrainer`.

    Args:
        train_func, train_loop_config: The function, and the dict that it gets if it takes an argument.
        scaling_config: A `ScalingConfig`, Ray's class of that name, or a dict of its arguments. By default there is one
            worker.
        datasets: The datasets by name, for `shoal.train.get_dataset_shard`.
        preprocessor: It is fitted on "train".
        dataset_config, callbacks, rank_0_in_caller, verbose: As for `NeuralNetTrainer`.
        dataset_options: How files are read. The rows are raw, so it takes only the keys for files, `na` and
            `label_column`.
        timeout: The seconds for which a worker may keep the others waiting. By default, 300.
        seed: Seeds the order of the rows and, with the rank, each worker's random generators.
    """

    _driver_class = LoopDriver
    _argument_hints = MappingProxyType(
        {
            "train_loop_per_worker": "train_func",
            "run_config": "out, max_restarts, keep_checkpoints and callbacks",
            "resume_from_checkpoint": "fit(checkpoint=...)",
            **{key: f"scaling_config=ScalingConfig({key}=...)" for key in ("num_workers", "use_gpu")},
        }
    )

    def __init__(
        self,
        train_func: Callable[..., Any],
        train_loop_config: Mapping[str, Any] | None = None,
        scaling_config: ScalingConfig | Mapping[str, Any] | None = None,
        datasets: Mapping[str, Any] | None = None,
        dataset_config: Mapping[str, DatasetConfig] | DataConfig | None = None,
        preprocessor: Preprocessor | None = None,
        *,
        dataset_options: Mapping[str, Any] | None = None,
        callbacks: Sequence[str | Callback] | None = None,
        timeout: float | None = None,
        seed: int = 0,
        rank_0_in_caller: bool = False,
        verbose: bool = True,
        **options: Any,
    ) -> None:
        if not callable(train_func):
            raise InputError(f"train_func must be a function, but is {train_func!r}.")
        if not takes_config(train_func) and train_loop_config:
            raise InputError("train_loop_config is given, but train_func takes no argument.")
        if not isinstance(datasets, Mapping | None):
            raise InputError(f'datasets must be a dict such as {{"train": ...}}, but is a {type(datasets).__name__}.')
        self._function, self._config = train_func, {} if train_loop_config is None else train_loop_config
        self._scaling = ScalingConfig._of(scaling_config)
        self._datasets = {name: each for name, each in (datasets or {}).items() if each is not None}
        self._resolve_dataset_config(self._datasets, dataset_config)
        self._preprocessor = None if preprocessor is None else check_preprocessor(preprocessor)
        self._dataset_options = as_dict("dataset_options", dataset_options)
        self._reading = ReadOptions.of(self._dataset_options, RAW_READING, "dataset option")
        self._given_callbacks = checked_callbacks(callbacks)
        self._in_caller, self._verbose = bool(rank_0_in_caller), verbose

        options.update(
            num_workers=self._scaling.num_workers, num_threads=self._scaling._threads, timeout=timeout, seed=seed
        )
        self._options = train_options(options, may_debug=rank_0_in_caller)
        if self._options.checkpoints.keep < 1:
            raise InputError(f"keep_checkpoints must be at least 1, but is {self._options.checkpoints.keep}.")
        check_options(self._options, False)

    def fit(self, checkpoint: Checkpoint | str | os.PathLike[str] | None = None) -> Result:
        """Runs the function on all workers, and returns a `Result`.

        An exception from the function is raised here, with its rank and traceback.

        Args:
            checkpoint: What to go on from: a `Checkpoint`, or a run folder, for its latest.
        """
        with self._new_run() as (options, callbacks):
            return self._run(options, RunFolder(options, checkpoint, callbacks.reporter), callbacks)

    run = fit

    def _settings(self) -> dict[str, Any]:
        """Returns what the run's record says of the function and its config."""
        name = getattr(self._function, "__qualname__", type(self._function).__qualname__)
        given = self._config.items() if isinstance(self._config, Mapping) else ()
        config = {str(key): value if isinstance(value, int | str) else short_repr(value) for key, value in given}
        return {
            "trainer": type(self).__name__,
            "train_func": name,
            "train_loop_config": config,
            "seed": self._options.loop.seed,
        }

    def _run(self, options: _core.TrainOptions, folder: RunFolder, callbacks: DriverCallbacks) -> Result:
        handler = ReportHandler(callbacks, folder, options.timeout)
        began_at, driver, values = time.monotonic(), None, None
        try:
            driver = self._driver_class(options, handler, self._scaling.use_gpu, self._in_caller)
            with contextlib.closing(driver.controller):
                datasets, preprocessor = self._shared_work or self._open_datasets(driver.launcher)
                handler.profile.add_reading(time.monotonic() - began_at if datasets.sources else 0)
                program = FunctionProgram(
                    self._function, self._config, datasets, callbacks.for_workers(), options.loop.profile
                )
                with callbacks.running():
                    payload = driver.launcher.pack(program, _PICKLED_OBJECTS)
                    values = run_attempts(payload, driver, handler, folder, callbacks)
        finally:
            restarts = driver.controller.policy.restarts if driver else 0
            profile = None if handler.profile.is_empty() else json.loads(handler.profile.to_json())
            traces = handler.profile.files() if profile else {}
            record = {"settings": self._settings(), "workers": options.resources.workers, "restarts": restarts}
            activity = {"invocation": self._invocation(), "seconds": time.monotonic() - began_at, "profile": profile}
            folder.close(record, activity, traces, is_complete=values is not None)
        callbacks.show_profile(profile, traces)
        history = folder.history
        return Result(
            *(history[-1] if history else {}, history, folder.checkpoint, values, restarts),
            *(preprocessor, callbacks.log_dir, profile, {**record, **activity}),
        )

    def _open_datasets(self, launcher: Launcher) -> tuple[WorkerDatasets, Preprocessor | None]:
        """Returns the datasets and a fitted copy of the preprocessor. For workers that are forks, it reads the rows."""
        shared = {name: launcher.share_data(data) for name, data in self._datasets.items()}
        preprocessor, rules = copy.copy(self._preprocessor), self._dataset_config
        if preprocessor is not None and TRAIN in rules and rules[TRAIN].fit:
            preprocessor.fit(shared[TRAIN], **self._dataset_options)
        pipeline = Pipeline.of_fitted(preprocessor)
        datasets = WorkerDatasets(list(shared.values()), {})
        for name, data in shared.items():
            tables = (pipeline if rules[name].transform else Pipeline()).tables
            datasets.shards[name] = ShardReader(name, functools.partial(tables, data, self._reading), rules[name])
            if launcher.forks:
                datasets.shards[name].hold()
        return datasets, preprocessor

    @classmethod
    def _uses_gpu(cls, arguments: Mapping[str, Any]) -> bool:
        return bool(cls(**arguments)._scaling.use_gpu)

    @classmethod
    def _prepare_forks(cls, arguments: Mapping[str, Any], cache: dict[str, Any]) -> Any:
        trainer = cls(**arguments)
        if isinstance(trainer, TorchTrainer):
            preload_torch()
        if not cache:
            cache["rows"] = trainer._open_datasets(LocalLauncher(None, 0))
        return cache["rows"]

    @classmethod
    def _run_trial(cls, trial: Trial, reporter: TrialReporter) -> TrialOutcome:
        result = cls._for_trial(trial, reporter, resume=cls._trial_checkpoint(trial.folder) is not None).fit()
        return outcome_of(result.history, reporter.has_stopped)

    @classmethod
    def _trial_checkpoint(cls, folder: str) -> Checkpoint | None:
        has_any = os.path.isdir(os.path.join(folder, "checkpoints"))
        return Checkpoint._stored_at(folder, Reporter(verbose=False)) if has_any else None


class TorchTrainer(DataParallelTrainer):
    """A `DataParallelTrainer` whose workers have joined `torch.distributed`, as under torchrun.

    The workers have `RANK`, `WORLD_SIZE` and torchrun's other variables set, so the function can use plain PyTorch,
    Lightning, Transformers or Accelerate.
    """

    _driver_class = TorchLoopDriver
