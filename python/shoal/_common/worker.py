"""What this process knows of the run while it runs a user's code as one of its workers."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from shoal._common.errors import InputError


@dataclass(frozen=True)
class TrainContext:
    """Where a worker stands among the others."""

    world_rank: int
    world_size: int
    local_rank: int
    local_world_size: int
    node_rank: int

    def get_world_rank(self) -> int:
        return self.world_rank

    def get_world_size(self) -> int:
        return self.world_size

    def get_local_rank(self) -> int:
        return self.local_rank

    def get_local_world_size(self) -> int:
        return self.local_world_size

    def get_node_rank(self) -> int:
        return self.node_rank


@dataclass
class Worker:
    contexts: Mapping[int, TrainContext]
    """Of the ranks that this process may become."""
    seed: int
    rank: int | None = None
    shards: Mapping[str, Any] = field(default_factory=dict)
    passes: dict[str, int] = field(default_factory=dict)
    """The epochs that each shard and data loader has begun."""
    loaders: int = 0
    device: str = "cpu"
    owns_loop: bool = False
    """Whether the user's code decides when to take a step, so that all workers need equally many batches."""
    exchange: Any = None
    """Trades arrays with the other workers, if it has joined them."""
    session: Any = None
    """A training function's."""
    tell: Callable[..., None] = lambda *message: None
    """Gives the driver's handler a message that is in no hurry."""

    @property
    def context(self) -> TrainContext:
        return self.contexts[self.rank or 0]

    def begin_pass(self, name: str) -> int:
        """Counted from 1."""
        self.passes[name] = self.passes.get(name, 0) + 1
        return self.passes[name]


_present: Worker | None = None


def this_worker(what: str) -> Worker:
    if _present is None or _present.rank is None:
        raise InputError(f"{what} only in a worker: in a training function, a module's forward, or on_step_end.")
    return _present


def rank_variables(context: TrainContext) -> dict[str, str]:
    """Returns the environment variables by which torchrun and Ray Train tell a worker where it stands."""
    values = {
        "RANK": context.world_rank,
        "WORLD_SIZE": context.world_size,
        "LOCAL_RANK": context.local_rank,
        "LOCAL_WORLD_SIZE": context.local_world_size,
        "NODE_RANK": context.node_rank,
        "GROUP_RANK": context.node_rank,
        "ROLE_RANK": context.world_rank,
        "ROLE_WORLD_SIZE": context.world_size,
    }
    return {name: str(value) for name, value in values.items()}


@contextlib.contextmanager
def offering(worker: Worker) -> Iterator[None]:
    """To this process, and to those that are forked meanwhile."""
    global _present
    earlier, _present = _present, worker
    # With rank_0_in_caller, the caller's own process becomes a worker for a while.
    variables = {name: os.environ.get(name) for name in rank_variables(TrainContext(0, 1, 0, 1, 0))}
    try:
        yield
    finally:
        _present = earlier
        for name, value in variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def become(rank: int) -> None:
    if _present is not None and _present.rank != rank:
        _present.rank = rank
        os.environ.update(rank_variables(_present.context))
