"""The agents that train together, as the driver follows them."""

from __future__ import annotations

import pickle
import re
import time
from collections.abc import Callable, Sequence
from typing import Any

from shoal._errors import InputError, ResourceError, ShoalError, WorkerError
from shoal._remote.agent import Command
from shoal._remote.desk import Desk
from shoal._remote.venue import Venue

_NAP_SECONDS = 0.1


class Gang:
    """An agent that does not answer for `timeout` seconds is lost.

    Args:
        interruptions: What has been raised in the driver's process. The gang adds to it what the desk raises.
    """

    def __init__(self, venue: Venue, size: int, desk: Desk, timeout: float, interruptions: list[BaseException]) -> None:
        self._venue, self._desk, self._timeout, self._interruptions = venue, desk, timeout, interruptions
        self._outboxes: list[list[Command]] = [[] for _ in range(size)]
        self._called_at: dict[int, float] = {}
        self._has_stopped = False
        self.busy: set[int] = set()
        self.values: dict[int, Any] = {}
        self.errors: dict[int, BaseException] = {}
        self.lost: dict[int, str] = {}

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
        while self.busy and not until():
            for rank in self.busy - self._called_at.keys():
                self._venue.send(rank, self._outboxes[rank])
                self._outboxes[rank], self._called_at[rank] = [], time.monotonic()
            looked_at = time.monotonic()
            for rank, messages in self._venue.receive(_NAP_SECONDS).items():
                del self._called_at[rank]
                if isinstance(messages, str):
                    self._lose(rank, messages)
                    continue
                for message in messages:
                    self._handle(rank, *message)
            for rank, called_at in self._called_at.items():
                if looked_at > called_at + self._timeout:
                    self._lose(rank, f"it has not answered for {self._timeout:g} s")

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
            value = getattr(self._desk, name)(*arguments)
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
        if number is not None:
            self._outboxes[rank].append(("answer", (number, error, value)))
