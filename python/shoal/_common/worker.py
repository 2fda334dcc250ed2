"""What this process knows of the run while it runs a user's code as one of its workers."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from shoal._common.environment import restoring_environment
from shoal._common.errors import InputError


@dataclass(frozen=True)
class TrainContext:
    """A worker's rank among all workers and among those of its node, with the getters of Ray Train's context.

    Attributes:
        world_rank, world_size: This worker's number, and how many workers there are.
        local_rank, local_world_size: The same among the workers of its node.
        node_rank: The number of its node.
    """

    world_rank: int
    world_size: int
    local_rank: int
    local_world_size: int
    node_rank: int

    def get_world_rank(self) -> int:
        """Returns `world_rank`."""
        return self.world_rank

    def get_world_size(self) -> int:
        """Returns `world_size`."""
        return self.world_size

    def get_local_rank(self) -> int:
        """Returns `local_rank`."""
        return self.local_rank

    def get_local_world_size(self) -> int:
        """Returns `local_world_size`."""
        return self.local_world_size

    def get_node_rank(self) -> int:
        """Returns `node_rank`."""
        return self.node_rank


@dataclass
class Worker:
    """The state of the worker that this process is: its rank, seed, device and datasets."""

    contexts: Mapping[int, TrainContext]
    """A context for each rank that this process, or a fork of it, may become."""
    seed: int
    rank: int | None = None
    """The rank is None in a supervisor, which only forks workers."""
    shards: Mapping[str, Any] = field(default_factory=dict)
    passes: dict[str, int] = field(default_factory=dict)
    """The number of epochs that each shard and data loader has begun."""
    loaders: int = 0
    """The number of data loaders that have been prepared."""
    device: str = "cpu"
    owns_loop: bool = False
    """Whether the user's code decides when to take a step, so that all workers need equally many batches."""
    exchange: Any = None
    """The collectives with the other workers, if this worker has joined a process group."""
    session: Any = None
    """The session of the training function, if this worker runs one."""
    send_status: Callable[..., None] = lambda *message: None
    """Sends the driver's request handler a message that needs no answer and may arrive late."""

    @property
    def context(self) -> TrainContext:
        return self.contexts[self.rank or 0]

    def begin_pass(self, name: str) -> int:
        """Returns the number of the epoch that the named shard or loader begins now, counted from 1."""
        self.passes[name] = self.passes.get(name, 0) + 1
        return self.passes[name]


_current: Worker | None = None
"""Functions such as `shoal.train.report` take no context, so they find their worker here."""


def this_worker(what: str) -> Worker:
    """Returns the worker that this process is. Elsewhere it raises an error that starts with `what`."""
    if _current is None or _current.rank is None:
        raise InputError(f"{what} only in a worker: in a training function, a module's forward, or on_step_end.")
    return _current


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
def acting_as(worker: Worker) -> Iterator[None]:
    """Makes `this_worker` return the worker, in this process and in those that are forked meanwhile."""
    global _current
    earlier, _current = _current, worker
    try:
        # With rank_0_in_caller, the caller's own process becomes a worker for a while.
        with restoring_environment(rank_variables(TrainContext(0, 1, 0, 1, 0))):
            yield
    finally:
        _current = earlier


def current_rank() -> int | None:
    return None if _current is None else _current.rank


def declare_rank_variables() -> None:
    """Adds the variables that `set_rank` sets to the environment of a forked worker, before it has any threads.

    Adding a variable moves the C library's list of them, which crashes a thread that reads it. Changing one does not.
    """
    if _current is not None:
        for name, value in rank_variables(next(iter(_current.contexts.values()))).items():
            os.environ.setdefault(name, value)


def set_rank(rank: int) -> None:
    """Tells a forked process which of the workers it has become."""
    if _current is not None and _current.rank != rank:
        _current.rank = rank
        os.environ.update(rank_variables(_current.context))
