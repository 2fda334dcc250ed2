"""The trainer of built-in models and PyTorch modules."""

from __future__ import annotations

import copy
import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, overload

from shoal import _core
from shoal._common.checks import as_dict, as_path, assign, check_names
from shoal._common.errors import InputError
from shoal._common.gpus import check_gpus
from shoal._common.json_values import as_json
from shoal._common.options import Owner, argument_names, default_of, flags_of
from shoal._common.reporting import reporting
from shoal._common.resources import core_limit, current_cluster, shared_folder
from shoal._data.config import TRAIN, VALID, DataConfig, DatasetConfig, DatasetConfigMixin
from shoal._data.preprocessors import Preprocessor
from shoal._data.training_sets import DATASET_OPTIONS, TrainingSets
from shoal._engine.callback import Callback
from shoal._engine.callback_list import checked_callbacks
from shoal._engine.ctr import Auto, TwoTower
from shoal._engine.job import ACTIVITY, TRACES, Job, JobSpec
from shoal._engine.metrics import MetricFns
from shoal._engine.model import Model
from shoal._engine.options import check_options, takes_options, train_options
from shoal._engine.stacks import OptimizerStack
from shoal._engine.strategy import HeterogeneousStrategy
from shoal._engine.training_config import TrainingConfig
from shoal._frontends.adapter_choice import (
    builtin_model,
    check_compile,
    choose_builtin,
    choose_own,
    lack_on_gpus,
    leave_gpus_to_torch,
)
from shoal._frontends.base_trainer import BaseTrainer
from shoal._frontends.engine_adapter import EngineAdapter
from shoal._frontends.enscale import run_in_turn
from shoal._frontends.loading import load
from shoal._frontends.results import Results
from shoal._frontends.trial import Trial, TrialOutcome, TrialReporter
from shoal._runtime.engine.dispatch import train

__all__ = ["NeuralNetTrainer", "Results"]

_PATIENT_VALIDATIONS = 2
"""The patience of `use_early_stopping=True`. Without that, the engine chooses one in epochs."""
_GPU = "cuda"
"""The device of `use_gpu=True`. Tests put the CPU here, to run that path without a GPU."""


class _SharedWork(NamedTuple):
    """What a search has prepared once for several of its trials."""

    rows: _core.TrainingData
    graph: Any
    """The graph of the user's module, if it has been captured."""


@takes_options(*argument_names(Owner.TRAINER))
class NeuralNetTrainer(DatasetConfigMixin, BaseTrainer):
    """Trains a built-in model or a PyTorch module on one worker or several.

    Pass all but `module` and `module_params` by name.

    Dataset options:
        join: Tables to join, by their keys.
        history, history_if: The histories to collect, such as a user's earlier items, and which rows count for them.
        label_column, classes: The label or a list of several, and the classes of the only one or a dict of them by
            label.
        feature_columns: The only features to use, in this order.
        scale_dense: False leaves dense values as they are, with 0 for missing.
        inputs: For your own module, what `forward` gets.
        task: For your own module, the task of each label, or one for all.
        count, train_set_count, label_column_dtype, feature_column_dtypes: Enscale's. They have no effect.

    Attributes:
        default_dataset_config: The class's `DatasetConfig` by the dataset's name, or "*" for the others. A field that
            is None has Shoal's default.
        locked_dataset_config: The fields that users cannot change, by the dataset's name or "*".

    Args:
        module: A built-in model or an `nn.Module`: its class, or an instance, which gets the trained weights.
        module_params: The arguments for the class.
        dataset: A dict of "train" and, if wanted, "validation"; or one source, of which a tenth is held out.
        dataset_options: The roles of columns, which go by name, and how files are read. By default they are inferred.
        epochs: By default, training goes on until validation stops improving.
        batch_size: Rows in a step, over all workers together.
        loss_fn: Any loss, or a `shoal.optimizer.LossFnStack`. By default, binary cross-entropy of a probability, or the
            loss of each label's task. A list or dict has a loss for each label.
        optimizer: A PyTorch class, a name such as "adamw" or "ftrl", or a `shoal.optimizer.OptimizerStack`. By default,
            Adam.
        optimizer_args: Its arguments.
        metric_fns: Functions of `(labels, predictions)` for all validation rows, as a list or a dict by name. One that
            also requires the argument `group` gets the number of each row's group. Each is computed for each label,
            unless it stands in the dict under a label's name, alone or in a list or dict.
        callbacks: "json", "tbx", or instances of `shoal.Callback`.
        num_workers: Processes that train together, or the least and the most. Under a launcher, each rank is one.
        use_gpu: Gives each worker a GPU, for a built-in model or your own module.
        shared_validation_dataset: The validation set, if `dataset` has none.
        use_early_stopping: True stops after `patience` validations that are no better. False never stops early, and
            keeps the last model instead of the best. By default it stops early only if no length is given.
        early_stopping_args: By default, `{"patience": 2}`.
        datasets: In place of `dataset`: "train", perhaps "valid", and any others for `shoal.train.get_dataset_shard`.
        preprocessor: One of `shoal.preprocessing`'s. It is fitted on the training rows and saved in the model.
        dataset_config: A `DatasetConfig` for some of the datasets, or a `DataConfig`.
        heterogeneous_strategy: How the layers and the tables are kept in step. By default, the fastest synchronous way.
        scheduler, scheduler_args: A PyTorch scheduler's class, or a function of the optimizer, and its arguments. Or
            one of the engine's: "constant", "step", "cosine" or "plateau", with `warmup`, `decay`, `decay_every` and
            `decay_patience`.
        scheduler_interval: Whether one of PyTorch's advances each "epoch" or each "step". By default it is each epoch,
            with a warning for a scheduler that is made for steps, such as `OneCycleLR`.
        sparse_optimizer, sparse_optimizer_args: For a built-in model's table, or the `nn.Embedding` weights that a
            strategy moves. By default, `optimizer`, or Adagrad for a built-in model if none is given. With only
            `sparse_optimizer_args`, moved tables get Adagrad.
        vectors: For some columns of a built-in model, the embeddings to start from: a file, or `(ids, matrix)`.
        seed: For the order of the rows, the split, dropout and the first weights of a class. By default it is the
            built-in model's, or 0. A module's run has its own random generators, so `torch.manual_seed` does not reach
            it.
        compile: By default PyTorch trains a module. True captures your module, so that the engine trains it, and raises
            if the engine lacks something. "auto" then trains it in PyTorch. False also leaves out the hint that the
            module could be captured.
        precision: Of matrix products: "fp32", "bf16" or "auto" in the engine or on GPUs, or "tf32" on GPUs.
        rank_0_in_caller: Runs rank 0 in this process, so that `breakpoint()` works. `timeout` is then a day by default.
        verbose: Whether to print decisions and progress.
        use_static_graph, ddp_options: Enscale's. They have no effect.
    """

    locked_dataset_config = MappingProxyType({TRAIN: ("split", "transform"), VALID: ("transform",)})
    _argument_hints = MappingProxyType(
        {"lr": 'optimizer_args={"lr": ...}', **{key: f'dataset_options={{"{key}": ...}}' for key in DATASET_OPTIONS}}
    )

    def __init__(
        self,
        module: Any,
        module_params: Mapping[str, Any] | None = None,
        dataset: Any = None,
        dataset_options: Mapping[str, Any] | None = None,
        epochs: int | None = None,
        batch_size: int = default_of("batch_size"),
        loss_fn: Any = None,
        optimizer: Any = None,
        optimizer_args: Mapping[str, Any] | None = None,
        metric_fns: Sequence[Any] | Mapping[str, Any] | None = None,
        callbacks: Sequence[str | Callback] | None = None,
        num_workers: int | tuple[int, int] = 1,
        use_gpu: bool = False,
        shared_validation_dataset: Any = None,
        use_early_stopping: bool | None = None,
        early_stopping_args: Mapping[str, Any] | None = None,
        *,
        datasets: Mapping[str, Any] | None = None,
        preprocessor: Preprocessor | None = None,
        dataset_config: Mapping[str, DatasetConfig] | DataConfig | None = None,
        heterogeneous_strategy: HeterogeneousStrategy | None = None,
        scheduler: Any = None,
        scheduler_args: Mapping[str, Any] | None = None,
        scheduler_interval: str | None = None,
        sparse_optimizer: Any = None,
        sparse_optimizer_args: Mapping[str, Any] | None = None,
        vectors: Mapping[str, Any] | None = None,
        seed: int | None = None,
        compile: bool | str | None = None,
        precision: str = default_of("precision"),
        rank_0_in_caller: bool = False,
        verbose: bool = True,
        use_static_graph: bool = False,
        ddp_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if datasets is not None and (dataset is not None or shared_validation_dataset is not None):
            raise InputError("datasets takes the place of dataset and shared_validation_dataset. Pass only that.")
        if dataset is None and datasets is None:
            raise InputError("pass the data by name, as dataset=...: the second argument is module_params.")
        if isinstance(loss_fn, type):
            loss_fn = loss_fn()
        if loss_fn is not None and not callable(loss_fn) and not isinstance(loss_fn, Mapping | list | tuple):
            raise InputError(f"loss_fn must be a function such as nn.BCELoss(), but is {loss_fn!r}.")
        if scheduler_interval is not None:
            check_names([scheduler_interval], ("epoch", "step"), "scheduler_interval")
        check_compile(compile)
        optimizer_args = as_dict("optimizer_args", optimizer_args)
        sparse_optimizer_args = as_dict("sparse_optimizer_args", sparse_optimizer_args)
        scheduler_args = as_dict("scheduler_args", scheduler_args)
        self._given_callbacks = checked_callbacks(callbacks)
        self._in_caller = bool(rank_0_in_caller)

        self._module, self._params = module, as_dict("module_params", module_params)
        self._builtin = builtin_model(module, self._params)
        if use_gpu and self._builtin is None and compile is True:
            raise InputError("compile=True cannot go with use_gpu, because a captured module trains only on CPUs.")
        if use_gpu and _GPU == "cuda" and not current_cluster() and self._builtin is None:
            check_gpus(None)
        self._sets = (
            TrainingSets.of(dataset, shared_validation_dataset, dataset_options, preprocessor)
            if datasets is None
            else TrainingSets.of_dict(datasets, dataset_options, preprocessor)
        )
        shuffle, memory_limit = options.pop("shuffle", True), options.pop("memory_limit", None)
        changed = {**({} if shuffle else {"shuffle": False}), **({} if memory_limit is None else {"streaming": True})}
        self._sets.config = self._resolve_dataset_config(self._sets.data, dataset_config, **changed)
        if isinstance(optimizer, OptimizerStack) and optimizer_args:
            raise InputError("an OptimizerStack has the arguments of its optimizers, and takes no optimizer_args.")
        if isinstance(scheduler, str):
            check_names(scheduler_args, argument_names(Owner.SCHEDULER_ARGS), "scheduler argument")
            options.update(scheduler_args, scheduler=scheduler)
            scheduler, scheduler_args = None, {}
        self._training_config = TrainingConfig(
            *(loss_fn, optimizer, optimizer_args, sparse_optimizer, sparse_optimizer_args),
            *(scheduler, scheduler_args, scheduler_interval),
            *(_GPU if use_gpu else None, precision, compile),
        )
        self._metric_fns = MetricFns(metric_fns)
        self._metric_fns.check_group(options.get("group"))
        if self._metric_fns and isinstance(self._builtin, TwoTower):
            raise InputError(
                "metric_fns need labels, which retrieval lacks. Measure the model's recommendations instead."
            )
        self._verbose = verbose

        holds_out = options.get("valid_fraction") is not None or options.get("split") is not None
        if not holds_out and self._sets.is_split and not self._sets.has_validation:
            options["valid_fraction"] = 0
        options.update(epochs=epochs, batch_size=batch_size, num_workers=num_workers, precision=precision)
        options.update(vectors=vectors or None, seed=self._builtin.seed if seed is None and self._builtin else seed)
        self._options = train_options(options, may_debug=rank_0_in_caller)
        self._options.invocation = self._invocation()
        self._options.given += self._builtin._given_flags(self._params) if self._builtin else []
        if isinstance(self._builtin, Auto | TwoTower):
            # What the user has set is not chosen, even where it is the default.
            self._options.given += flags_of(self._arguments())
            if optimizer is not None:
                self._options.given += ["--optimizer"]
            if sparse_optimizer is not None or (optimizer is not None and isinstance(self._builtin, TwoTower)):
                self._options.given += ["--sparse-optimizer"]
        if isinstance(self._builtin, TwoTower):
            # The options are checked before the model fills in its own, and the columns' sides need this model.
            self._options.model.name, self._options.model.task = _core.RETRIEVAL_MODEL, _core.RETRIEVAL_TASK
        self._sets.fill_in(self._options, memory_limit)
        _set_early_stopping(self._options.loop, use_early_stopping, early_stopping_args)
        if heterogeneous_strategy is not None:
            if not isinstance(heterogeneous_strategy, HeterogeneousStrategy):
                raise InputError(
                    f"heterogeneous_strategy must be a HeterogeneousStrategy, but is {heterogeneous_strategy!r}."
                )
            self._options.strategy = heterogeneous_strategy._options()
        if use_gpu and _GPU == "cuda" and self._builtin is not None and not lack_on_gpus(self._options):
            # The model's twin may yet take the engine's place, if the engine lacks a loss or an optimizer.
            self._options.device = "cuda"
        elif use_gpu:
            leave_gpus_to_torch(self._options)

    @overload
    def run(self, checkpoint: str | os.PathLike[str] | None = None) -> Results: ...

    @overload
    def run(
        self, checkpoint: str | os.PathLike[str] | None = None, *, multi_runs: Sequence[Mapping[str, Any]]
    ) -> list[Results]: ...

    def run(
        self, checkpoint: str | os.PathLike[str] | None = None, *, multi_runs: Sequence[Mapping[str, Any]] | None = None
    ) -> Results | list[Results]:
        """Trains, and returns `Results`. An exception from the user's code in a worker is raised here, with its rank
        and traceback.

        Under a launcher such as torchrun, every rank calls it and gets rank 0's results.

        Args:
            checkpoint: A checkpoint to go on from, or a run folder, for its latest. If that is `out` and has none yet,
                the run starts.
            multi_runs: Enscale's way to train several times in turn. Each dict changes this trainer's arguments for one
                run, which starts from the weights of the run before. The result is then a list.
        """
        if self._options.follow and (current_cluster() or _core.is_url(self._options.out)):
            raise InputError("follow=True trains on this machine, so it takes no cluster, and no URL for out.")
        if multi_runs is not None:
            return run_in_turn(type(self), self._arguments(), multi_runs, checkpoint)
        with self._new_run() as (options, callbacks):
            options.resume_from = "" if checkpoint is None else as_path(checkpoint, "checkpoint")
            self._sets.prepared = self._shared_work and self._shared_work.rows
            model, report = train(
                functools.partial(self._job, options),
                options,
                self._sets,
                callbacks,
                self._training_config.device,
                self._in_caller,
            )
            callbacks.show_profile(report.get("profile"), report.pop(TRACES))
        model._with_mappers_of(self._sets.preprocessor, "the model")
        activity = report.pop(ACTIVITY)
        results = Results(model, report["history"], report["best"], report, callbacks.log_dir, activity)
        callbacks.finish(results)
        return results

    def batches(self, epoch: int = 1) -> Iterator[tuple[dict[str, Any], Any]]:
        """Yields the training batches of an epoch, whole, as pairs of `forward`'s keyword arguments and the labels.

        They are those that `run` divides among its workers. For a built-in model they suit its twin.
        """
        import torch

        job, run, data = self._prepared()
        builder = job.adapter.argument_builder(run, data)
        loop = copy.copy(self._options).loop
        loop.batch_size = run.batch_size
        for index in range(data.epoch_batches(loop)):
            batch = data.batch(builder.inputs, loop, epoch, index)
            yield builder.arguments(batch), torch.from_numpy(batch.labels)

    def _prepared(self) -> tuple[Job, _core.Run, _core.TrainingData]:
        """Reads and prepares the rows, in a run that will not train."""
        options = copy.copy(self._options)
        options.out, options.resume, options.checkpoints = "", False, _core.TrainOptions().checkpoints
        with reporting() as (reporter, _):
            job = self._job(options, self._sets)
            run = job.spec.start(reporter, core_limit(), only_prepares=True)
            return job, run, self._sets.prepare(run, job.adapter)

    def _job(self, options: _core.TrainOptions, sets: TrainingSets) -> Job:
        """Returns the job that trains the model on `sets`, and fills in the model's part of `options`."""
        if self._builtin is not None:
            adapter = choose_builtin(self._builtin, self._training_config, options, sets)
        else:
            adapter = choose_own(
                self._module,
                self._params,
                self._training_config,
                options,
                sets,
                self._shared_work and self._shared_work.graph,
            )
        in_engine = type(adapter) is EngineAdapter
        has_twin = self._builtin is not None and not in_engine
        must_capture = self._builtin is None and self._training_config.compile is True
        spec = JobSpec(options, sets.has_validation, in_engine, has_twin, must_capture)
        return Job(spec, sets, adapter, self._metric_fns)

    @classmethod
    def _check_trial(cls, arguments: Mapping[str, Any]) -> _core.TrainOptions:
        trainer = cls(**arguments)
        if trainer._builtin is not None:
            trainer._job(trainer._options, trainer._sets)
        check_options(trainer._options, trainer._sets.has_validation)
        return trainer._options

    @classmethod
    def _prepare_forks(cls, arguments: Mapping[str, Any], cache: dict[str, Any]) -> _SharedWork | None:
        trainer = cls(**arguments)
        # The rows of `Auto` depend on its choice, which the trials can make side by side.
        if isinstance(trainer._builtin, Auto):
            return None
        job = trainer._job(copy.copy(trainer._options), trainer._sets)
        if not job.spec.in_engine and not job.spec.must_capture:
            from shoal._compat.torch import preload_optimizer_imports

            preload_optimizer_imports()
        key = _core.Run.data_key(job.spec.options), trainer._builtin is not None, job.sets.cache_key(job.adapter)
        if cache.get("key") != key or cache["schema_key"] != job.sets.schema_key(job.adapter, cache["rows"].schema):
            # The last trial's rows must be freed before the next are read.
            cache.clear()
            data = trainer._prepared()[2]
            cache.update(rows=data, key=key, schema_key=job.sets.schema_key(job.adapter, data.schema))
        return _SharedWork(cache["rows"], trainer._shared_graph(cache["rows"], cache.setdefault("graphs", {})))

    def _shared_graph(self, rows: _core.TrainingData, graphs: dict[object, Any]) -> Any:
        """Returns the graph of the user's module, if it is to be captured. `graphs` keeps one for each shape."""
        config = self._training_config
        if self._builtin is not None or not config.compile:
            return None
        shape = id(self._module), repr(self._params), repr(config.loss_fn), repr(self._sets.options.get("inputs"))
        if graphs.get(shape) is None:
            self._sets.prepared = rows
            job, run, data = self._prepared()
            graphs[shape] = job.adapter.lower(run, data)
        return graphs[shape]

    @classmethod
    def _run_trial(cls, trial: Trial, reporter: TrialReporter) -> TrialOutcome:
        resume = trial.is_kept and trial.arguments.get("keep_checkpoints") != 0
        # Rows are shared only on this machine, where a lost worker needs no checkpoint.
        changes: dict[str, Any] = {"keep_checkpoints": 0} if trial.shared_work is not None and not trial.is_kept else {}
        if shared_folder():
            reading = as_dict("dataset_options", trial.arguments.get("dataset_options"))
            changes["dataset_options"] = {**reading, "cache": reading.get("cache") or shared_folder()}
        trainer = cls._for_trial(trial, reporter, resume, **changes)
        trainer._options.invocation = cls(**trial.arguments)._invocation()
        return dict(json.loads(_core.outcome_of(json.dumps(as_json(trainer.run().report)))))

    @classmethod
    def _trial_model(cls, arguments: Mapping[str, Any], folder: str) -> Model:
        module, params = arguments["module"], arguments.get("module_params") or {}
        own = () if builtin_model(module, params) else (copy.deepcopy(module), params)
        return load(folder, *own, preprocessor=arguments.get("preprocessor"))


def _set_early_stopping(loop: _core.LoopOptions, use: bool | None, arguments: Mapping[str, Any] | None) -> None:
    arguments = as_dict("early_stopping_args", arguments)
    check_names(arguments, ("patience",), "early-stopping argument")
    loop.keep_best = use is None or bool(use)
    if loop.keep_best and (use or arguments):
        assign(loop, "patience", arguments.get("patience", _PATIENT_VALIDATIONS))
