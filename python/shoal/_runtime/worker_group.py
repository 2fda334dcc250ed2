"""The workers of one attempt, as the driver gives them tasks and polls them."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from shoal._common.errors import ShoalError
from shoal._runtime.agent import Command, TaskRunner
from shoal._runtime.channel import POLL_SECONDS
from shoal._runtime.launchers.base import Launcher, WorkerLocation
from shoal._runtime.request_handler import RequestHandler

_RECEIVE_SECONDS = 0.1
# A longer time between two rounds of polls means that the driver was suspended, or busy itself.
_LONGEST_ROUND_SECONDS = 1


class WorkerLostError(Exception):
    """Tells the `Controller` that the worker with this `rank` has died or stopped answering. Users never see it."""

    def __init__(self, rank: int, message: str) -> None:
        super().__init__(message)
        self.rank = rank


class WorkerGroup:
    """Runs a task on all workers of one attempt, and records how it ends on each: with a value, an error or a loss.

    Args:
        locations: Where the launcher has started the workers, by rank.
        runner: The class whose methods are the workers' tasks.
        timeout: A worker that does not answer a poll for this many seconds is lost.
        interruptions: The exceptions that the driver has deferred. The group adds what the handler raises.
    """

    def __init__(
        self,
        launcher: Launcher,
        locations: Sequence[WorkerLocation],
        runner: type[TaskRunner],
        handler: RequestHandler,
        timeout: float,
        interruptions: list[BaseException],
    ) -> None:
        self._launcher, self._handler, self._timeout, self._interruptions = launcher, handler, timeout, interruptions
        self.locations, self.size = locations, len(locations)
        self._outboxes: list[list[Command]] = [
            [("init", (runner, rank, self._gpus_beside(rank)))] for rank in range(self.size)
        ]
        self._pending_replies: dict[int, tuple[int, Future[Any], float]] = {}
        """For each rank that waits for a reply, this holds the request's number, the reply and the request's time."""
        self._polled_at: dict[int, float] = {}
        """For each rank that has not answered its last poll yet, this holds the time of that poll."""
        self._answered_poll_at: dict[int, float] = {}
        self._is_stopping = False
        self.before_stop: Callable[[], None] = lambda: None
        """The controller calls this just before it ends the workers."""
        self.busy: set[int] = set()
        """These ranks are still running the task."""
        self.values: dict[int, Any] = {}
        self.errors: dict[int, BaseException] = {}
        self.lost: dict[int, str] = {}
        """For each lost rank, in the order of the losses, this says what became of it."""

    @property
    def has_failed(self) -> bool:
        """It is true once a worker is lost or has raised, or the driver is interrupted."""
        return bool(self.lost or self.errors or self._interruptions)

    def ranks_beside(self, rank: int) -> list[int]:
        """Returns the ranks on the same host as `rank`, which is among them."""
        return [other for other, location in enumerate(self.locations) if location.host == self.locations[rank].host]

    def submit(self, task: str, arguments_of: Callable[[int], tuple[Any, ...]]) -> None:
        """Queues a method of the runner on every rank, with the arguments for that rank. `wait` sends it."""
        for rank, outbox in enumerate(self._outboxes):
            outbox.append((task, arguments_of(rank)))
        self.busy, self.values = set(range(self.size)), {}

    def request_stop(self) -> None:
        """Asks the busy ranks to save and stop. Only the first call counts, because a second would cut that short."""
        if not self._is_stopping:
            for rank in self.busy:
                self._outboxes[rank].append(("stop", (next(iter(self.lost), None),)))
        self._is_stopping = True

    def wait(self, until: Callable[[], object]) -> None:
        """Polls the workers and handles their messages, until none is busy or the condition is true."""
        round_at = time.monotonic()
        while self.busy and not until():
            for rank in filter(self._is_due, self.busy - self._polled_at.keys()):
                self._launcher.send(rank, self._outboxes[rank])
                self._outboxes[rank], self._polled_at[rank] = [], time.monotonic()
            # The driver's own delays do not count against the workers.
            gap, round_at = time.monotonic() - round_at, time.monotonic()
            if gap > _LONGEST_ROUND_SECONDS:
                self._polled_at = {rank: min(at + gap, round_at) for rank, at in self._polled_at.items()}
            for rank, messages in self._launcher.receive(_RECEIVE_SECONDS).items():
                self._answered_poll_at[rank] = self._polled_at.pop(rank)
                if isinstance(messages, str):
                    self._record_loss(rank, messages)
                    continue
                for message in messages:
                    self._handle(rank, *message)
            for rank, polled_at in self._polled_at.items():
                if round_at > polled_at + self._timeout:
                    self._record_loss(rank, f"it has not answered for {self._timeout:g} s")

    def are_alive_after(self, moment: float) -> bool:
        """Returns whether every busy rank has answered a poll that was sent after `moment`."""
        return all(self._answered_poll_at.get(rank, 0) > moment for rank in self.busy)

    def first_loss(self) -> WorkerLostError:
        rank, reason = next(iter(self.lost.items()))
        address = self.locations[rank].address
        return WorkerLostError(rank, f"rank {rank} is lost: {reason}{'' if address in reason else f', on {address}'}.")

    def _gpus_beside(self, rank: int) -> str | None:
        """Each rank sees the GPUs of all ranks on its host."""
        return ",".join(filter(None, (self.locations[other].gpus for other in self.ranks_beside(rank)))) or None

    def _is_due(self, rank: int) -> bool:
        """An agent with nothing to say holds a poll for a while, so a pending reply is worth a short wait."""
        if rank not in self._pending_replies:
            return True
        number, reply, asked_at = self._pending_replies[rank]
        if not reply.done():
            return time.monotonic() > asked_at + POLL_SECONDS
        del self._pending_replies[rank]
        self._outboxes[rank].append(("reply", (number, None, reply.result())))
        return True

    def _record_loss(self, rank: int, reason: str) -> None:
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
            # A failed file operation is the worker's to handle. Any other exception interrupts the run.
            is_for_worker = name == "access_folder" and isinstance(raised, ShoalError)
            if not is_for_worker:
                self._interruptions[:] = self._interruptions or [raised]
                # A reply that raises ends the worker's run, and a request to stop as well would keep it from saving.
                self._is_stopping |= number is not None
            error = pickle.dumps(raised if is_for_worker else KeyboardInterrupt())
        if number is not None and isinstance(value, Future):
            self._pending_replies[rank] = number, value, time.monotonic()
        elif number is not None:
            self._outboxes[rank].append(("reply", (number, error, value)))
