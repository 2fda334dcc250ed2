"""What this process knows of the run while it runs a user's code as one of its workers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from shoal._errors import InputError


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
    """Gives the driver's desk a message that is in no hurry."""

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


@contextlib.contextmanager
def offering(worker: Worker) -> Iterator[None]:
    """To this process, and to those that are forked meanwhile."""
    global _present
    earlier, _present = _present, worker
    try:
        yield
    finally:
        _present = earlier


def become(rank: int) -> None:
    if _present is not None:
        _present.rank = rank
