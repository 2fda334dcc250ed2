"""A PyTorch module in the engine's training loop.

The workers are forked from the caller, so each starts with the same module, optimizer and code, and nothing is pickled.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections.abc import Callable

import numpy as np
from torch import nn

from shoal import _core
from shoal._common.errors import InputError
from shoal._engine.observer import Observer
from shoal._engine.optimizers import TrainingConfig
from shoal.torch._engine.arguments import ArgumentBuilder
from shoal.torch._engine.dense_parameters import Layout
from shoal.torch._engine.description import describe
from shoal.torch._engine.devices import check_can_fork
from shoal.torch._engine.learner import Inheritance, Learner
from shoal.torch._engine.objective import Floats, Objective, scale_of, to_predictions, to_scores
from shoal.torch._engine.offloaded_tables import move_tables
from shoal.torch._engine.scheduled_optimizer import Updates
from shoal.torch._engine.state import rearrange
from shoal.torch._nn.embedding import tables_of
from shoal.torch._nn.random_state import RandomState, preserving_process_state
from shoal.torch._nn.schedulers import scheduler_warning
from shoal.torch._parallel.broadcast import assign, broadcast_between_hosts, named_tensors, unpack


class ModuleTrainee(Inheritance):
    """The caller's side, for all attempts at a run. The bindings use it as the engine's `Trainee`.

    Args:
        save, load: Move the module's weights to and from a model folder.
        is_sharded: Whether TorchRec shards the module's collections.
    """

    def __init__(
        self,
        module: nn.Module,
        feed: ArgumentBuilder,
        method: TrainingConfig,
        generators: RandomState,
        save: Callable[[str, bool], None],
        load: Callable[[str], object],
        is_sharded: bool = False,
    ) -> None:
        self.module = module
        self.feed = feed
        self.objective = Objective(method.loss_fn)
        self.scale = scale_of(self.objective.kind)
        self.generators = generators
        with generators.in_use():
            self.updates = Updates(module, method)
        self.description = describe(module, feed, self.updates, method, is_sharded)
        self._is_sharded = is_sharded
        self.save = save
        self._load = load
        self.method = method
        self.has_kept = False
        self.memories = []

    def fit(self, run: _core.Run, data: _core.TrainingData, observer: Observer) -> str | None:
        """One attempt, as for a adapter. After the last, rank 0's module has the weights that were kept."""
        if self.updates.needs_validation and data.valid_rows == 0:
            raise InputError("ReduceLROnPlateau needs validation rows.")
        if run.rank == 0 and not observer.has_begun and self.method.scheduler_interval is None:
            advice = scheduler_warning(self.updates.scheduler, 'scheduler_interval="step"', run.options.loop.epochs)
            if advice:
                observer.log(advice, True)
        # With `self` in it, a cycle would hold the run's shared memory until the next collection.
        objective = self.objective
        observer.to_predictions = lambda outputs: to_predictions(outputs[:, :-1], objective.kind)
        self._observer = observer
        if observer.keeps_first_worker and {run.dense_strategy, run.sparse_strategy} != {_core.Strategy.ALL_REDUCE}:
            raise InputError("rank_0_in_caller needs all-reduce for both the layers and the tables.")
        self.run, self.failures, self.weights = run, observer.failures, _core.Channel(1)
        if self.method.device:
            check_can_fork(self.method.device, len(run.ranks))
        if run.hosts > 1:
            broadcast_between_hosts(self.module, run)
        self._gather_tables()
        self._plan_shards(observer)
        goes_on = False
        try:
            self.exchange = run.make_exchange(list(self.tables.values()), list(self.tables))
            gone, on_devices = self.elsewhere.values(), self.method.device is not None
            self.layout = Layout(self.module, self.updates.optimizer, gone, run, self.exchange, on_devices)
            with preserving_process_state() if observer.keeps_first_worker else contextlib.nullcontext():
                report = run.fit_module(data, self.feed.inputs, self.exchange, self, observer)
            goes_on = report is None
            return report
        finally:
            vars(self).pop("exchange", None)
            vars(self).pop("_learner", None)
            observer.replica = None, None
            self.memories = []
            self._leave()
            if self.has_kept and not goes_on:
                self.module.eval()

    def _gather_tables(self) -> None:
        method = self.method
        moves = self.run.sparse_strategy != _core.Strategy.ALL_REDUCE and not self._is_sharded
        self.moved = move_tables(self.module, self.updates.optimizer, method) if moves else []
        if not (self.moved or self._is_sharded) and (
            method.sparse_optimizer is not None or method.sparse_optimizer_args
        ):
            raise InputError(
                "sparse_optimizer applies only to a built-in model's table, or to nn.Embedding weights that a strategy"
                " moves to shards or servers."
            )
        self.own_tables = tables_of(self.module)
        self.tables = {**self.own_tables, **{each.name: each.table for each in self.moved}}

    def _plan_shards(self, observer: Observer) -> None:
        self.sharding = None
        self.elsewhere = {each.name: each.weight for each in self.moved}
        if self._is_sharded:
            from shoal.torch._torchrec.sharding import Sharding

            if self.run.options.clip.norm is not None or self.run.options.clip.value is not None:
                raise InputError("clip_norm and clip_value cannot reach the gradients of TorchRec's sharded tables.")
            self.sharding = Sharding(self.module, self.updates.optimizer, self.method, self.run)
            self.elsewhere.update(self.sharding.weights)
            if self.run.rank == 0:
                observer.log(f"torchrec {self.sharding.describe(self.run.all_workers)}")

    def _leave(self) -> None:
        for table in self.tables.values():
            table.leave()

    def adapt(self, snapshot: _core.Snapshot) -> None:
        moved = [each.name for each in self.moved]
        rearrange(snapshot, dict(self.module.named_parameters()), self.updates.optimizer, self.layout.served, moved)

    def make_learner(self, lane: int) -> Learner:
        with self.failures.capturing(self.run.ranks[lane]):
            own = self._as_if_forked() if lane == 0 and self._observer.keeps_first_worker else self
            self._observer.replica = own.module, own.updates.optimizer
            self._learner = Learner(own, lane)
            return self._learner

    def _as_if_forked(self) -> Inheritance:
        """The caller's module must stay as it was last kept, while a worker in the same process trains on."""
        own = copy.copy(self)
        # These are never changed, or cannot be copied.
        shared = {id(each): each for each in (self.feed, self.layout.rule)}
        own.module, own.objective, own.updates, own.layout, loss_fn = copy.deepcopy(
            (self.module, self.objective, self.updates, self.layout, self.method.loss_fn), shared
        )
        own.method = dataclasses.replace(self.method, loss_fn=loss_fn)
        own.updates.adopt_copy(own.module)
        own.tables = own.own_tables = dict(zip(self.tables, self.exchange.separate_tables(), strict=True))
        for name, table in own.tables.items():
            vars(own.module.get_submodule(name))["_table"] = table
        return own

    def measure(self, outputs: Floats) -> tuple[Floats, float]:
        """The scores, and the sum of the user's loss, which is the last column of `outputs`."""
        return to_scores(outputs[:, :-1], self.objective.kind), float(outputs[:, -1].sum(dtype=np.float64))

    def keep(self) -> None:
        for table in self.tables.values():
            table.keep()
        assign(named_tensors(self.module), unpack(self.weights.receive(0)))
        for each in self.moved:
            each.give_back()
        self.has_kept = True

    def adopt(self, folder: str) -> None:
        self._leave()
        self._load(folder)
        self.has_kept = True
