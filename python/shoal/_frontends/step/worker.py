"""Runs the calls of a `StepTrainer` in each of its workers."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from shoal._common.errors import InputError
from shoal._common.seeds import reseed
from shoal._data.batching import DEFAULT_BATCH_SIZE, local_slice
from shoal._data.config import DEFAULTS, TRAIN
from shoal._data.raw_rows import read_tables
from shoal._data.reading import ReadOptions
from shoal._data.shards import ShardReader
from shoal._engine.callback import Step
from shoal._engine.callback_list import CallbackList
from shoal._frontends.dataset_shard import DatasetShard
from shoal._frontends.profiler import WorkerProfiler
from shoal._frontends.step.averages import to_number, weighted_means
from shoal._frontends.step.cursor import Cursor
from shoal._frontends.step.operator import TrainingOperator
from shoal._runtime.user_loop.runner import LoopRunner
from shoal.torch._nn.containers import map_tensors
from shoal.torch._nn.modules import AUTOCAST_DTYPES, evaluating, move_module
from shoal.torch._nn.schedulers import scheduler_warning
from shoal.torch._nn.serialization import fill_unsaved
from shoal.torch._parallel.collectives import all_gather_object, any_worker, sum_over_workers
from shoal.torch._parallel.feed import LoaderFeed, PaddedFeed
from shoal.torch._parallel.replica import Replica

BATCH_SIZE = "batch_size"
Outcome = tuple[dict[str, Any], bytes]
"""A worker's metrics, and its encoded phase times if the call is profiled."""


@dataclass(frozen=True)
class WorkerSpec:
    """The arguments of a `StepTrainer` from which each worker creates its data, models and optimizers."""

    model_creator: Callable[..., Any]
    data_creator: Callable[..., Any] | None
    optimizer_creator: Callable[..., Any]
    loss_creator: Any
    scheduler_creator: Callable[..., Any] | None
    training_operator_cls: type[TrainingOperator]
    initialization_hook: Callable[[], object] | None
    config: dict[str, Any]
    precision: str
    scheduler_step_freq: str | None
    add_dist_sampler: bool
    callbacks: CallbackList

    def config_for(self, rank: int, workers: int) -> dict[str, Any]:
        """Returns a worker's copy of the config, whose "batch_size" is its part of the global batch."""
        if BATCH_SIZE not in self.config:
            return dict(self.config)
        part = local_slice(self.config[BATCH_SIZE], rank, workers)
        return {**self.config, BATCH_SIZE: part.stop - part.start}


def several(created: Any) -> list[Any]:
    """Returns the result of a creator as a list, whether it is None, one object or several."""
    return list(created) if isinstance(created, list | tuple) else [] if created is None else [created]


class StepWorker:
    """Holds one worker's operator and position in the data. A `StepTrainer` calls its public methods remotely."""

    def __init__(self, spec: WorkerSpec) -> None:
        self._spec = spec

    def set_up(self, runner: LoopRunner, state: Mapping[str, Any] | None) -> None:
        spec, worker = self._spec, runner.worker
        self._worker, context = worker, worker.context
        # All workers then make the same random split of the same random data.
        reseed(worker.seed)
        if spec.initialization_hook is not None:
            spec.initialization_hook()
        config = spec.config_for(context.world_rank, context.world_size)
        self._training, self._validation = self._make_cursors(config)
        operator = self._operator = spec.training_operator_cls()
        operator.config, operator.device = config, torch.device(worker.device)
        operator.world_rank, operator.world_size = context.world_rank, context.world_size
        operator.train_loader = self._training and self._training.feed.source
        operator.validation_loader = self._validation and self._validation.feed.source
        operator.scaler = torch.amp.GradScaler(operator.device.type, enabled=spec.precision == "fp16")
        operator.global_step = operator.rows = 0
        self._make_models(operator, config)
        self._seed, self._dataset_epochs = all_gather_object(int(torch.randint(2**31, ())))[0], 0
        reseed(self._seed, context.world_rank)
        operator.setup(config)
        if context.world_rank == 0 and spec.scheduler_step_freq is None:
            for scheduler in operator.schedulers:
                if warning := scheduler_warning(scheduler, 'scheduler_step_freq="batch"'):
                    runner.channel.send("log", warning, True)
        if state is not None:
            self.load_state(runner, state)

    def train(
        self, runner: LoopRunner, steps: int | None, profiles: bool, info: dict[str, Any], dataset: Any
    ) -> Outcome:
        operator = self._operator
        cursor = self._training if dataset is None else self._cursor_for_call(runner.fetch(dataset))
        if cursor is None:
            raise InputError("there is no data: give the trainer a data_creator, or train a dataset.")
        # A call that is tried again draws the same numbers.
        reseed(self._seed, operator.world_rank, operator.global_step)
        for model in operator.models:
            model.train()
        epoch, first_step = cursor.epoch, operator.global_step
        self._has_stopped = False
        with (
            WorkerProfiler(self._worker, profiles) as profiler,
            contextlib.closing(self._training_batches(cursor, steps)) as batches,
        ):
            metrics = operator.train_epoch(batches, {**info, "epoch": epoch + 1, "num_steps": steps})
        if cursor.epoch == epoch and ((steps is None and not self._has_stopped) or cursor.step == cursor.feed.length()):
            cursor.seek(epoch + 1)
        self._dataset_epochs += dataset is not None
        if cursor.epoch > epoch and self._spec.scheduler_step_freq in (None, "epoch"):
            self.update_scheduler(runner, None)
        counts = {"epoch": epoch + 1, "batch_count": operator.global_step - first_step}
        return {**counts, **weighted_means([metrics or {}]), "stopped": self._has_stopped}, profiler.take()

    def validate(self, runner: LoopRunner, steps: int | None, profiles: bool, info: dict[str, Any]) -> Outcome:
        if (cursor := self._validation) is None:
            raise InputError("there is no validation data: let data_creator return two loaders.")
        cursor.seek(0)
        operator = self._operator

        def batches() -> Iterator[Any]:
            for batch, operator.rows in cursor.take(steps):
                yield batch

        with WorkerProfiler(self._worker, profiles) as profiler, evaluating(*operator.models), torch.no_grad():
            metrics = operator.validate(batches(), {**info, "num_steps": steps})
        return weighted_means([metrics or {}]), profiler.take()

    def update_scheduler(self, runner: LoopRunner | None, metric: float | None) -> None:
        for scheduler in self._operator.schedulers:
            follows_metric = isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)
            if follows_metric and metric is None:
                raise InputError('ReduceLROnPlateau needs scheduler_step_freq="manual", and update_scheduler(metric).')
            scheduler.step(*[metric] * follows_metric)

    def apply(self, runner: LoopRunner, function: Callable[..., Any], takes_operator: bool) -> Any:
        return function(*[self._operator] * takes_operator)

    def state(self, runner: LoopRunner) -> dict[str, Any] | None:
        operator, cursor = self._operator, self._training
        if operator.world_rank != 0:
            return None
        state = {
            **{name: [each.state_dict() for each in objects] for name, objects in self._stateful().items()},
            "operator": operator.state_dict(),
            "epoch": cursor.epoch if cursor else 0,
            "batches": cursor.step if cursor else 0,
            "dataset_epochs": self._dataset_epochs,
            "global_step": operator.global_step,
            "seed": self._seed,
        }
        return dict(map_tensors(state, lambda each: each.detach().cpu()))

    def load_state(self, runner: LoopRunner, state: Mapping[str, Any]) -> None:
        for name, objects in self._stateful().items():
            if len(state[name]) != len(objects):
                raise InputError(f"the state has {len(state[name])} {name}, but this trainer has {len(objects)}.")
            for each, own in zip(objects, state[name], strict=True):
                each.load_state_dict(own if name == "models" else fill_unsaved(own, each.state_dict()))
        if state["operator"] is not None:
            self._operator.load_state_dict(state["operator"])
        if self._training is not None:
            self._training.seek(state["epoch"], state["batches"])
        self._operator.global_step, self._seed = state["global_step"], state["seed"]
        self._dataset_epochs = state["dataset_epochs"]

    def _stateful(self) -> dict[str, list[Any]]:
        operator = self._operator
        return {
            "models": operator.models,
            "optimizers": operator.optimizers,
            "schedulers": operator.schedulers,
            "losses": [each for each in several(operator.criterion) if isinstance(each, nn.Module)],
            "scalers": [operator.scaler] * operator.scaler.is_enabled(),
        }

    def _make_cursors(self, config: dict[str, Any]) -> tuple[Cursor | None, Cursor | None]:
        created: Any = self._spec.data_creator and self._spec.data_creator(config)
        sources = list(created) if isinstance(created, tuple) or _are_loaders(created) else [created]
        if len(sources) > 2:
            raise InputError(f"data_creator must return one loader or two, but returned {len(sources)}.")
        training, validation = (
            None if each is None else self._cursor_over(each, config, shuffles)
            for each, shuffles in zip([*sources, None], (True, False), strict=False)
        )
        return training, validation

    def _cursor_for_call(self, dataset: Any) -> Cursor:
        """Returns a cursor over the dataset that was passed to one call of `train`."""
        config, source = self._operator.config, dataset
        if not isinstance(dataset, Dataset | DataLoader):
            self._worker.passes[TRAIN] = self._dataset_epochs
            shard = DatasetShard(ShardReader(TRAIN, lambda: read_tables(dataset, ReadOptions()), DEFAULTS[TRAIN]))
            source = shard.iter_torch_batches(config.get(BATCH_SIZE, DEFAULT_BATCH_SIZE))
        cursor = self._cursor_over(source, config, shuffles=True)
        cursor.seek(self._dataset_epochs)
        return cursor

    def _cursor_over(self, source: Any, config: Mapping[str, Any], shuffles: bool) -> Cursor:
        """Divides the rows of a `DataLoader` or a `Dataset` if it can, and takes other sources as the worker's own."""
        if isinstance(source, Dataset):
            shuffles &= not isinstance(source, IterableDataset)
            source = DataLoader(source, config.get(BATCH_SIZE, DEFAULT_BATCH_SIZE), shuffles)
        if not (self._spec.add_dist_sampler and LoaderFeed.can_divide(source)):
            return Cursor(PaddedFeed(source, self._worker))
        [batch_size] = sum_over_workers(source.batch_size or 0)
        return Cursor(LoaderFeed(source, self._worker, int(batch_size) or None, merges_last=False))

    def _make_models(self, operator: TrainingOperator, config: dict[str, Any]) -> None:
        spec, worker = self._spec, self._worker
        created = spec.model_creator(config)
        models = several(created)
        if not models or not all(isinstance(each, nn.Module) for each in models):
            raise InputError(f"model_creator must return one torch.nn.Module or several, but returned {created!r:.80}.")
        for model in models:
            move_module(model, worker.device)
        operator.models = [Replica(each, worker, AUTOCAST_DTYPES[spec.precision]) for each in models]
        optimizers = spec.optimizer_creator(created, config)
        operator.optimizers = several(optimizers)
        if not operator.optimizers or not all(hasattr(each, "step") for each in operator.optimizers):
            raise InputError(
                f"optimizer_creator must return one optimizer or several, but returned {optimizers!r:.80}."
            )
        operator.schedulers = several(spec.scheduler_creator and spec.scheduler_creator(optimizers, config))
        maker = spec.loss_creator
        operator.criterion = maker and (
            maker() if isinstance(maker, type) and issubclass(maker, nn.Module) else maker(config)
        )
        for loss in (each for each in several(operator.criterion) if isinstance(each, nn.Module)):
            loss.to(worker.device)

    def _training_batches(self, cursor: Cursor, steps: int | None) -> Any:
        """Yields the batches for the operator's `train_epoch`, and does what follows each step."""
        operator, began_at, rows = self._operator, time.monotonic(), 0
        total = min((cursor.feed.length() or math.inf) - cursor.step, steps or math.inf)
        try:
            for count, (batch, operator.rows) in enumerate(cursor.take(steps), 1):
                self._set_gradient_weight(operator.rows)
                try:
                    yield batch
                finally:
                    operator.global_step += 1
                if self._spec.scheduler_step_freq == "batch":
                    self.update_scheduler(None, None)
                rows += operator.rows * operator.world_size
                if operator.world_rank == 0:
                    progress = cursor.epoch + 1, count / total, rows, None, time.monotonic() - began_at
                    self._worker.send_status("progress", *progress)
                if self._is_asked_to_stop(cursor):
                    self._has_stopped = True
                    return
        finally:
            self._set_gradient_weight(1)

    def _is_asked_to_stop(self, cursor: Cursor) -> bool:
        operator, callbacks = self._operator, self._spec.callbacks
        if not callbacks:
            return False
        rows, total = sum_over_workers(operator.rows, operator.rows and operator.rows * to_number(operator._last_loss))
        place = operator.world_rank, cursor.epoch + 1, operator.global_step
        step = Step(*place, total / rows if rows else math.nan, operator.model.module, operator.optimizer)
        return any_worker(callbacks.fire("on_step_end", step))

    def _set_gradient_weight(self, rows: int) -> None:
        for model in self._operator.models:
            model._gradient_weight = rows


def _are_loaders(created: Any) -> bool:
    return isinstance(created, list) and bool(created) and isinstance(created[0], DataLoader | Dataset)
