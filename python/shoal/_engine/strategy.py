"""The strategies that `shoal.heterogeneous` exports, and how they become the engine's options."""

from __future__ import annotations

import enum
from dataclasses import KW_ONLY, dataclass

from shoal import _core
from shoal._common.errors import InputError
from shoal._common.options import Owner, argument_names, options_from


class Arch(enum.Enum):
    """Where a part of the model is kept during training.

    Attributes:
        PS: On parameter servers.
        RingAllreduce: On every host, with the gradients summed over all.
        Sharded: For tables: each worker owns some of the rows.
    """

    PS = "ps"
    RingAllreduce = "allreduce"
    Sharded = "sharded"


class UpdateStrategy(enum.Enum):
    """When the gradients of a part of the model are applied.

    Attributes:
        Sync: The gradients of all workers are applied together, once a step.
        Async: Only on servers: gradients are applied as they come.
    """

    Sync = "sync"
    Async = "async"


@dataclass(frozen=True)
class HeterogeneousStrategy:
    """Says how workers keep a model's layers and its tables in step, as a trainer's `heterogeneous_strategy`.

    An impossible pair of an arch and an update strategy is refused here.

    Args:
        dense_arch, dense_update_strategy: For the layers.
        sparse_arch, sparse_update_strategy: For the tables. An arch of None is the fastest for the run.
        num_servers: By default, one for each host.
        max_staleness: The most steps by which an asynchronous part may lag. By default 4, and 4 for each worker if both
            parts are asynchronous.
    """

    dense_arch: Arch | None = None
    dense_update_strategy: UpdateStrategy = UpdateStrategy.Sync
    sparse_arch: Arch | None = None
    sparse_update_strategy: UpdateStrategy = UpdateStrategy.Sync
    _: KW_ONLY
    num_servers: int | None = None
    max_staleness: int | None = None

    def __post_init__(self) -> None:
        if self.dense_arch is Arch.Sharded:
            raise InputError("dense_arch cannot be Arch.Sharded: only tables can be sharded.")
        self._options().check()

    def _options(self) -> _core.StrategyOptions:
        options = options_from({name: getattr(self, name) for name in argument_names(Owner.STRATEGY)}).strategy
        options.dense = _strategy("dense", self.dense_arch, self.dense_update_strategy)
        options.sparse = _strategy("sparse", self.sparse_arch, self.sparse_update_strategy)
        return options


class PSStrategy(HeterogeneousStrategy):
    """The strategy that keeps both the layers and the tables on parameter servers."""

    def __init__(
        self,
        update_strategy: UpdateStrategy = UpdateStrategy.Sync,
        *,
        num_servers: int | None = None,
        max_staleness: int | None = None,
    ) -> None:
        super().__init__(
            Arch.PS, update_strategy, Arch.PS, update_strategy, num_servers=num_servers, max_staleness=max_staleness
        )


def _strategy(part: str, arch: object, update: object) -> _core.Strategy | None:
    if arch is not None and not isinstance(arch, Arch):
        raise InputError(f"{part}_arch must be Arch.PS, Arch.RingAllreduce or Arch.Sharded, but is {arch!r}.")
    if not isinstance(update, UpdateStrategy):
        raise InputError(f"{part}_update_strategy must be UpdateStrategy.Sync or .Async, but is {update!r}.")
    if update is UpdateStrategy.Sync:
        named = {Arch.PS: _core.Strategy.PS_SYNC, Arch.Sharded: _core.Strategy.SHARDED}
        return None if arch is None else named.get(arch, _core.Strategy.ALL_REDUCE)
    if arch not in (None, Arch.PS):
        raise InputError(f"{part}_arch is {arch}, which is always synchronous. UpdateStrategy.Async needs Arch.PS.")
    return _core.Strategy.PS_ASYNC
