"""Finds the workers of a user's training loop that wait for each other in vain."""

from __future__ import annotations

import time

from shoal._common.errors import worker_error
from shoal._common.reporting import Reporter
from shoal._runtime.request_handler import RequestHandler
from shoal._runtime.user_loop.runner import GRACE_SECONDS, Heartbeat


class LoopRequestHandler(RequestHandler):
    """Collects the heartbeats of the workers that run a user's training loop, and detects stalls from them."""

    def __init__(self, reporter: Reporter, timeout: float) -> None:
        super().__init__(reporter)
        self._timeout = timeout
        self._heartbeats: dict[int, tuple[Heartbeat, float]] = {}
        """For each rank, this holds its last heartbeat and the time since which that has not changed."""
        self.disconnected: set[int] = set()
        """The errors of these ranks are broken connections, whose cause lies with another rank."""

    def heartbeat(self, rank: int, heartbeat: Heartbeat) -> None:
        if rank not in self._heartbeats or self._heartbeats[rank][0] != heartbeat:
            self._heartbeats[rank] = heartbeat, time.monotonic()

    def connection_broken(self, rank: int) -> None:
        self.disconnected.add(rank)

    def reset(self) -> None:
        super().reset()
        self._heartbeats, self.disconnected = {}, set()

    def check_for_stalls(self, size: int, finished: set[int]) -> None:
        """Raises a `WorkerError` if the workers cannot go on. The `finished` ranks have returned from their task."""
        for rank, (heartbeat, _) in self._heartbeats.items():
            if heartbeat.hang:
                line = heartbeat.source_line
                raise worker_error(rank, f"rank {rank}{line and f'{line},'} {heartbeat.hang}")

        for rank in finished:
            if stuck := self._waiting_for(rank, finished):
                raise worker_error(
                    rank,
                    f"rank {rank} has finished, but {stuck}. All ranks must take equally many steps:"
                    " Shoal's dataset shards and data loaders see to that.",
                )

        # The process group has a deadline of its own, and this is the one for collectives in shared memory.
        for late in self._heartbeats.keys() - finished:
            if stuck := self._waiting_for(late, {late}, self._timeout + GRACE_SECONDS):
                raise worker_error(
                    late,
                    f"rank {late} has not come for {self._timeout:g} s{self.source_line(late)}, but {stuck}."
                    " If it is only slow, raise timeout.",
                )

    def source_line(self, rank: int) -> str:
        """Returns where the rank stands in the user's code, as ", at FILE:LINE", or nothing."""
        return self._heartbeats[rank][0].source_line if rank in self._heartbeats else ""

    def _waiting_for(self, rank: int, ignored: set[int], seconds: float = GRACE_SECONDS) -> str | None:
        """Names another rank that has waited for `seconds` in a collective which `rank` has not joined."""
        for other, (heartbeat, since) in self._heartbeats.items():
            is_waiting = other not in ignored and heartbeat.is_in_torch and time.monotonic() > since + seconds
            if (
                is_waiting
                and rank in self._heartbeats
                and heartbeat.collectives > self._heartbeats[rank][0].collectives
            ):
                return f"rank {other} waits for it in a collective, such as a backward pass{heartbeat.source_line}"
        return None
