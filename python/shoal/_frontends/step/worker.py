"""A `StepTrainer`'s worker."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from shoal._common.errors import InputError
from shoal._common.seeds import reseed
from shoal._common.worker import Worker
from shoal._data.config import DEFAULTS, TRAIN
from shoal._data.shards import DatasetShard
from shoal._data.stages import Stages
from shoal._engine.callback import Step
from shoal._engine.callback_list import CallbackList
from shoal._frontends.profiler import WorkerProfiler
from shoal._frontends.step.averages import averaged, plain_number
from shoal._frontends.step.feed import Passes
from shoal._frontends.step.operator import TrainingOperator
from shoal._runtime.user_loop.runner import LoopRunner
from shoal.torch._engine.learner import evaluating
from shoal.torch._nn.containers import map_tensors
from shoal.torch._nn.schedulers import scheduler_warning
from shoal.torch._nn.serialization import fill_unsaved
from shoal.torch._parallel.averaging import gather, summed
from shoal.torch._parallel.loaders import share_of
from shoal.torch._parallel.replica import Replica

PRECISIONS = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}
BATCH_SIZE = "batch_size"
_USUAL_BATCH_SIZE = 256
Outcome = tuple[dict[str, Any], bytes]
"""The metrics, and the laps of a profile."""


@dataclass(frozen=True)
class WorkerSpec:
    """The trainer's arguments of the same names."""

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
        own = {BATCH_SIZE: len(share_of(self.config[BATCH_SIZE], rank, workers))} if BATCH_SIZE in self.config else {}
        return {**self.config, **own}


def several(created: Any) -> list[Any]:
    return list(created) if isinstance(created, list | tuple) else [] if created is None else [created]


class StepWorker:
    """Its public methods are those that the driver calls."""

    def __init__(self, creators: WorkerSpec) -> None:
        self._creators = creators

    def set_up(self, rank: LoopRunner, state: Mapping[str, Any] | None) -> None:
        creators, worker = self._creators, rank.worker
        self._worker, context = worker, worker.context
        # All workers then make the same random split of the same random data.
        reseed(worker.seed)
        if creators.initialization_hook is not None:
            creators.initialization_hook()
        config = creators.config_for(context.world_rank, context.world_size)
        self._training, self._validation = self._make_passes(config)
        operator = self._operator = creators.training_operator_cls()
        operator.config, operator.device = config, torch.device(worker.device)
        operator.world_rank, operator.world_size = context.world_rank, context.world_size
        operator.train_loader = self._training and self._training.loader
        operator.validation_loader = self._validation and self._validation.loader
        operator.scaler = torch.amp.GradScaler(operator.device.type, enabled=creators.precision == "fp16")
        operator.global_step = operator.rows = 0
        self._make_models(operator, config)
        self._seed, self._outside_passes = gather(int(torch.randint(2**31, ())))[0], 0
        reseed(self._seed, context.world_rank)
        operator.setup(config)
        if context.world_rank == 0 and creators.scheduler_step_freq is None:
            for scheduler in operator.schedulers:
                if advice := scheduler_warning(scheduler, 'scheduler_step_freq="batch"'):
                    rank.channel.send("log", advice, True)
        if state is not None:
            self.load_state(rank, state)

    def train(self, rank: LoopRunner, steps: int | None, profiles: bool, info: dict[str, Any], dataset: Any) -> Outcome:
        operator, passes = self._operator, self._training if dataset is None else self._passes_of(rank.fetch(dataset))
        if passes is None:
            raise InputError("there is no data: give the trainer a data_creator, or train a dataset.")
        # A call that is tried again draws the same numbers.
        reseed(self._seed, operator.world_rank, operator.global_step)
        for model in operator.models:
            model.train()
        number, first_step = passes.ended, operator.global_step
        self._has_stopped = False
        with (
            WorkerProfiler(self._worker, profiles) as profiling,
            contextlib.closing(self._training_batches(passes, steps)) as batches,
        ):
            metrics = operator.train_epoch(batches, {**info, "epoch": number + 1, "num_steps": steps})
        if passes.ended == number and ((steps is None and not self._has_stopped) or passes.taken == passes.length()):
            passes.end()
        self._outside_passes += dataset is not None
        if passes.ended > number and self._creators.scheduler_step_freq in (None, "epoch"):
            self.update_scheduler(rank, None)
        counts = {"epoch": number + 1, "batch_count": operator.global_step - first_step}
        return {**counts, **averaged([metrics or {}]), "stopped": self._has_stopped}, profiling.take()

    def validate(self, rank: LoopRunner, steps: int | None, profiles: bool, info: dict[str, Any]) -> Outcome:
        if (passes := self._validation) is None:
            raise InputError("there is no validation data: let data_creator return two loaders.")
        passes.go_to(0, 0)
        operator = self._operator

        def batches() -> Iterator[Any]:
            for batch, operator.rows in passes.take(steps):
                yield batch

        with WorkerProfiler(self._worker, profiles) as profiling, evaluating(*operator.models), torch.no_grad():
            metrics = operator.validate(batches(), {**info, "num_steps": steps})
        return averaged([metrics or {}]), profiling.take()

    def update_scheduler(self, rank: LoopRunner | None, metric: float | None) -> None:
        for scheduler in self._operator.schedulers:
            follows_metric = isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)
            if follows_metric and metric is None:
                raise InputError('ReduceLROnPlateau needs scheduler_step_freq="manual", and update_scheduler(metric).')
            scheduler.step(*[metric] * follows_metric)

    def apply(self, rank: LoopRunner, function: Callable[..., Any], takes_operator: bool) -> Any:
        return function(*[self._operator] * takes_operator)

    def state(self, rank: LoopRunner) -> dict[str, Any] | None:
        operator, passes = self._operator, self._training
        if operator.world_rank != 0:
            return None
        state = {
            **{name: [each.state_dict() for each in objects] for name, objects in self._stateful().items()},
            "operator": operator.state_dict(),
            "epoch": passes.ended if passes else 0,
            "batches": passes.taken if passes else 0,
            "dataset_epochs": self._outside_passes,
            "global_step": operator.global_step,
            "seed": self._seed,
        }
        return dict(map_tensors(state, lambda each: each.detach().cpu()))

    def load_state(self, rank: LoopRunner, state: Mapping[str, Any]) -> None:
        for name, objects in self._stateful().items():
            if len(state[name]) != len(objects):
                raise InputError(f"the state has {len(state[name])} {name}, but this trainer has {len(objects)}.")
            for each, own in zip(objects, state[name], strict=True):
                each.load_state_dict(own if name == "models" else fill_unsaved(own, each.state_dict()))
        if state["operator"] is not None:
            self._operator.load_state_dict(state["operator"])
        if self._training is not None:
            self._training.go_to(state["epoch"], state["batches"])
        self._operator.global_step, self._seed = state["global_step"], state["seed"]
        self._outside_passes = state["dataset_epochs"]

    def _stateful(self) -> dict[str, list[Any]]:
        operator = self._operator
        return {
            "models": operator.models,
            "optimizers": operator.optimizers,
            "schedulers": operator.schedulers,
            "losses": [each for each in several(operator.criterion) if isinstance(each, nn.Module)],
            "scalers": [operator.scaler] * operator.scaler.is_enabled(),
        }

    def _make_passes(self, config: dict[str, Any]) -> tuple[Passes | None, Passes | None]:
        creators = self._creators
        created: Any = creators.data_creator and creators.data_creator(config)
        loaders = [*created, None] if isinstance(created, tuple) or _are_loaders(created) else [created, None]
        if len(loaders) > 3:
            raise InputError(f"data_creator must return one loader or two, but returned {len(loaders) - 1}.")
        training, validation = (
            None if each is None else _passes(each, self._worker, config, creators.add_dist_sampler, shuffles)
            for each, shuffles in zip(loaders, (True, False), strict=False)
        )
        return training, validation

    def _make_models(self, operator: TrainingOperator, config: dict[str, Any]) -> None:
        creators, worker = self._creators, self._worker
        created = creators.model_creator(config)
        models = several(created)
        if not models or not all(isinstance(each, nn.Module) for each in models):
            raise InputError(f"model_creator must return one torch.nn.Module or several, but returned {created!r:.80}.")
        operator.models = [Replica(each.to(worker.device), worker, PRECISIONS[creators.precision]) for each in models]
        optimizers = creators.optimizer_creator(created, config)
        operator.optimizers = several(optimizers)
        if not operator.optimizers or not all(hasattr(each, "step") for each in operator.optimizers):
            raise InputError(
                f"optimizer_creator must return one optimizer or several, but returned {optimizers!r:.80}."
            )
        operator.schedulers = several(creators.scheduler_creator and creators.scheduler_creator(optimizers, config))
        maker = creators.loss_creator
        operator.criterion = maker and (
            maker() if isinstance(maker, type) and issubclass(maker, nn.Module) else maker(config)
        )
        for loss in (each for each in several(operator.criterion) if isinstance(each, nn.Module)):
            loss.to(worker.device)

    def _passes_of(self, dataset: Any) -> Passes:
        worker, config = self._worker, self._operator.config
        if not isinstance(dataset, torch.utils.data.Dataset | torch.utils.data.DataLoader):
            worker.passes[TRAIN] = self._outside_passes
            shard = DatasetShard(TRAIN, lambda source=dataset: Stages().tables(source, {}), DEFAULTS[TRAIN])  # type: ignore[misc]
            dataset = shard.iter_torch_batches(config.get(BATCH_SIZE, _USUAL_BATCH_SIZE))
        passes = _passes(dataset, worker, config, self._creators.add_dist_sampler, True)
        passes.go_to(self._outside_passes, 0)
        return passes

    def _training_batches(self, passes: Passes, steps: int | None) -> Any:
        operator, began_at, rows = self._operator, time.monotonic(), 0
        total = min((passes.length() or math.inf) - passes.taken, steps or math.inf)
        try:
            for count, (batch, operator.rows) in enumerate(passes.take(steps), 1):
                self._weigh(operator.rows)
                try:
                    yield batch
                finally:
                    operator.global_step += 1
                if self._creators.scheduler_step_freq == "batch":
                    self.update_scheduler(None, None)
                rows += operator.rows * operator.world_size
                if operator.world_rank == 0:
                    progress = passes.ended + 1, count / total, rows, None, time.monotonic() - began_at
                    self._worker.tell("progress", *progress)
                if self._is_asked_to_stop(passes):
                    self._has_stopped = True
                    return
        finally:
            self._weigh(1)

    def _is_asked_to_stop(self, passes: Passes) -> bool:
        operator, callbacks = self._operator, self._creators.callbacks
        if not callbacks:
            return False
        rows, total = summed([operator.rows, operator.rows and operator.rows * plain_number(operator._last_loss)])
        place = operator.world_rank, passes.ended + 1, operator.global_step
        step = Step(*place, total / rows if rows else math.nan, operator.model.module, operator.optimizer)
        return bool(summed([callbacks.fire("on_step_end", step)])[0])

    def _weigh(self, rows: int) -> None:
        for model in self._operator.models:
            model.share = rows


def _are_loaders(created: Any) -> bool:
    kinds = torch.utils.data.DataLoader, torch.utils.data.Dataset
    return isinstance(created, list) and bool(created) and isinstance(created[0], kinds)


def _passes(source: Any, worker: Worker, config: Mapping[str, Any], divides: bool, shuffles: bool) -> Passes:
    if isinstance(source, torch.utils.data.Dataset):
        shuffles &= not isinstance(source, torch.utils.data.IterableDataset)
        source = torch.utils.data.DataLoader(source, config.get(BATCH_SIZE, _USUAL_BATCH_SIZE), shuffles)
    return Passes(source, worker, divides)
