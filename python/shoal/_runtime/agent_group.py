"""The agents that train together, as the driver follows them."""

from __future__ import annotations

import pickle
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from shoal._common.errors import InputError, ResourceError, ShoalError, WorkerError
from shoal._runtime.agent import Command, Role
from shoal._runtime.channel import NAP_SECONDS
from shoal._runtime.launchers.base import Launcher, Place
from shoal._runtime.request_handler import RequestHandler

_LOOK_SECONDS = 0.1
_LONGEST_GAP = 1


class Gang:
    """An agent that does not answer for `timeout` seconds is lost.

    Args:
        interruptions: What has been raised in the driver's process. The gang adds to it what the handler raises.
    """

    def __init__(
        self,
        launcher: Launcher,
        places: Sequence[Place],
        handler: RequestHandler,
        timeout: float,
        interruptions: list[BaseException],
    ) -> None:
        self._launcher, self._handler, self._timeout, self._interruptions = launcher, handler, timeout, interruptions
        self._places = places
        self._outboxes: list[list[Command]] = [[] for _ in places]
        self._promises: dict[int, tuple[int, Future[Any], float]] = {}
        """For a rank whose question has no answer yet: its number, and when it came."""
        self.answered_call_at: dict[int, float] = {}
        """When the last call was made that a rank has answered."""
        self._called_at: dict[int, float] = {}
        self._has_stopped = False
        self.busy: set[int] = set()
        self.values: dict[int, Any] = {}
        self.errors: dict[int, BaseException] = {}
        self.lost: dict[int, str] = {}

    def stage(self, role: type[Role], briefs: Sequence[Any]) -> None:
        """The first task. Each rank sees the GPUs of all on its host."""
        gpus = [
            ",".join(other.gpus for other in self._places if other.host == place.host and other.gpus) or None
            for place in self._places
        ]
        self.begin("stage", [(role, rank, gpus[rank], brief) for rank, brief in enumerate(briefs)])

    def begin(self, task: str, arguments: Sequence[tuple[Any, ...]]) -> None:
        """`arguments` has those of each rank."""
        for rank, own in enumerate(arguments):
            self._outboxes[rank].append((task, own))
        self.busy, self.values = set(range(len(arguments))), {}

    def stop(self) -> None:
        """Lets rank 0 save the run's state. Only the first call counts, because a second would cut that short."""
        if not self._has_stopped:
            for rank in self.busy:
                self._outboxes[rank].append(("stop", (next(iter(self.lost), None),)))
        self._has_stopped = True

    def follow(self, until: Callable[[], object]) -> None:
        """Serves the agents for as long as any is busy, and the condition is false."""
        looked_at = time.monotonic()
        while self.busy and not until():
            for rank in filter(self._is_due, self.busy - self._called_at.keys()):
                self._launcher.send(rank, self._outboxes[rank])
                self._outboxes[rank], self._called_at[rank] = [], time.monotonic()
            # Time in which the driver was suspended, or at work itself, does not count against the agents.
            gap, looked_at = time.monotonic() - looked_at, time.monotonic()
            if gap > _LONGEST_GAP:
                self._called_at = {rank: min(at + gap, looked_at) for rank, at in self._called_at.items()}
            for rank, messages in self._launcher.receive(_LOOK_SECONDS).items():
                self.answered_call_at[rank] = self._called_at.pop(rank)
                if isinstance(messages, str):
                    self._lose(rank, messages)
                    continue
                for message in messages:
                    self._handle(rank, *message)
            for rank, called_at in self._called_at.items():
                if looked_at > called_at + self._timeout:
                    self._lose(rank, f"it has not answered for {self._timeout:g} s")

    def first_loss(self) -> tuple[int, str]:
        rank, reason = next(iter(self.lost.items()))
        address = self._places[rank].address
        return rank, f"rank {rank} is lost: {reason}{'' if address in reason else f', on {address}'}."

    def first_error(self) -> BaseException | None:
        """That of the rank which met it. The others hear of it without its traceback and its own names for files."""

        def order(rank: int) -> tuple[bool, bool, int]:
            error = self.errors[rank]
            is_hearsay = type(error) is WorkerError or re.match(r"rank \d+: ", str(error)) is not None
            return not isinstance(error, ShoalError), is_hearsay, rank

        if not self.errors:
            return None
        rank = min(self.errors, key=order)
        error = self.errors[rank]
        is_unnamed = isinstance(error, InputError | ResourceError) and not str(error).startswith("rank ")
        return (
            type(error)(f"rank {rank}: {error}")
            if rank and is_unnamed and not isinstance(error, WorkerError)
            else error
        )

    def _is_due(self, rank: int) -> bool:
        """An agent that has nothing to say holds a call for a nap, so a promised answer is worth a short wait."""
        if rank not in self._promises:
            return True
        number, answer, asked_at = self._promises[rank]
        if not answer.done():
            return time.monotonic() > asked_at + NAP_SECONDS
        del self._promises[rank]
        self._outboxes[rank].append(("answer", (number, None, answer.result())))
        return True

    def _lose(self, rank: int, reason: str) -> None:
        if rank in self.busy:
            self.busy.remove(rank)
            self.lost[rank] = reason

    def _handle(self, rank: int, number: int | None, name: str, arguments: tuple[Any, ...]) -> None:
        if name == "done":
            self.busy.discard(rank)
            if arguments[0] is None:
                self.values[rank] = arguments[1]
            else:
                self.errors[rank] = pickle.loads(arguments[0])
            return
        error, value = None, None
        try:
            value = getattr(self._handler, name)(*arguments)
        except BaseException as raised:
            if len(self._interruptions) > 1:
                raise
            is_the_agents = name == "use_folder" and isinstance(raised, ShoalError)
            if not is_the_agents:
                self._interruptions[:] = self._interruptions or [raised]
            if not is_the_agents and number is not None:
                # The answer ends its run, and a wish to stop on top of that would keep it from saving.
                self._has_stopped = True
            error = pickle.dumps(raised if is_the_agents else KeyboardInterrupt())
        if number is not None and isinstance(value, Future):
            self._promises[rank] = number, value, time.monotonic()
        elif number is not None:
            self._outboxes[rank].append(("answer", (number, error, value)))
