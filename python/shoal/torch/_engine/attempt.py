"""Decides where a module's parameters live during one attempt at a run, and connects them to the engine."""

from __future__ import annotations

import copy

from shoal import _core
from shoal._common.errors import InputError
from shoal._common.worker_errors import ExceptionChannel
from shoal._compat.torch import mark_as_scheduled
from shoal.torch._engine.dense_parameters import ParameterLayout
from shoal.torch._engine.offloaded_tables import offload_tables
from shoal.torch._engine.state import TrainingState
from shoal.torch._nn.embedding import tables_of


class Attempt:
    """Holds what the caller prepares for one attempt at training a module, and what its forked workers inherit.

    Args:
        is_sharded: Whether TorchRec shards the module's collections.
    """

    def __init__(self, state: TrainingState, run: _core.Run, failures: ExceptionChannel, is_sharded: bool) -> None:
        self.state, self.run, self.failures = state, run, failures
        self.weights_channel = _core.Channel(1)
        """Carries the weights from rank 0's worker to the caller."""
        self.clips = run.options.clip.norm is not None or run.options.clip.value is not None
        offloads = run.sparse_strategy != _core.Strategy.ALL_REDUCE and not is_sharded
        self.offloaded = offload_tables(state.module, state.optimizer, state.config) if offloads else {}
        if state.config.has_sparse_optimizer and not (self.offloaded or is_sharded):
            raise InputError(
                "sparse_optimizer applies only to a built-in model's table, or to nn.Embedding weights that a strategy"
                " moves to shards or servers."
            )
        self.tables = {**tables_of(state.module), **{name: each.table for name, each in self.offloaded.items()}}
        """The engine's tables in the exchange's order: those of `shoal.torch` layers, and then the offloaded ones."""
        self.remote_weights = {name: each.weight for name, each in self.offloaded.items()}
        """The weights that are offloaded or sharded, whose values in a worker's module are never used."""
        self.sharding = None
        if is_sharded:
            from shoal.torch._torchrec.sharding import ShardingPlan

            if self.clips:
                raise InputError("clip_norm and clip_value cannot reach the gradients of TorchRec's sharded tables.")
            self.sharding = ShardingPlan(state.module, state.optimizer, state.config, run)
            self.remote_weights.update(self.sharding.weights)

    def connect(self) -> None:
        """Makes the exchange through which the workers share the tables and the dense parameters."""
        self.exchange = self.run.make_exchange(list(self.tables.values()), list(self.tables))
        self.layout = ParameterLayout(self.state, self.remote_weights.values(), self.run, self.exchange)

    def disconnect(self) -> None:
        """Frees the exchange's shared memory, and leaves each table with the rows that were last kept."""
        vars(self).pop("exchange", None)
        self.release_tables()

    def release_tables(self) -> None:
        for table in self.tables.values():
            table.leave()

    def learning_rates(self) -> list[float]:
        """Returns the factors for the rates at which the engine updates the dense parameters and then each table."""
        dense = self.layout.server_optimizer
        tables = (self.offloaded[name].learning_rate() if name in self.offloaded else 1 for name in self.tables)
        return [dense.learning_rate() if dense else 1, *tables]

    def copy_as_if_forked(self) -> Attempt:
        """Returns a copy for a worker in the caller's process, whose own module must stay as it was last kept."""
        copied, state = copy.copy(self), self.state
        # These are never changed, or cannot be copied.
        shared = {id(each): each for each in (state.builder, state.config, state.random_state)}
        copied.state, copied.layout = copy.deepcopy((state, self.layout), shared)
        if state.schedule.scheduler is not None:
            mark_as_scheduled(copied.state.optimizer)
        copied.tables = dict(zip(self.tables, self.exchange.separate_tables(), strict=True))
        for name, table in copied.tables.items():
            vars(copied.state.module.get_submodule(name))["_table"] = table
        return copied
