"""Follows where a `WorkerGroup`'s workers stand, and finds those that wait for each other in vain."""

from __future__ import annotations

import time

from shoal._common.errors import worker_error
from shoal._common.reporting import Reporter
from shoal._runtime.program_rank import STILL_SECONDS, Pulse
from shoal._runtime.request_handler import RequestHandler


class GroupRequestHandler(RequestHandler):
    def __init__(self, reporter: Reporter, timeout: float) -> None:
        super().__init__(reporter)
        self._timeout = timeout
        self.pulses: dict[int, tuple[Pulse, float]] = {}
        """With the time since which each has been the same."""
        self.echoes: set[int] = set()

    def pulse(self, rank: int, pulse: Pulse) -> None:
        if rank not in self.pulses or self.pulses[rank][0] != pulse:
            self.pulses[rank] = pulse, time.monotonic()

    def echo(self, rank: int) -> None:
        """The rank's error is a broken connection, whose cause lies with another."""
        self.echoes.add(rank)

    def clear(self) -> None:
        super().clear()
        self.pulses, self.echoes = {}, set()

    def check(self, size: int, ended: set[int]) -> None:
        """Throws if the workers cannot go on. Those that have `ended` their call have returned from it."""
        for rank, (pulse, _) in self.pulses.items():
            if pulse.hang:
                raise worker_error(rank, f"rank {rank}{pulse.place and f'{pulse.place},'} {pulse.hang}")

        for rank in ended:
            if stuck := self._waiting_for(rank, ended):
                raise worker_error(
                    rank,
                    f"rank {rank} has finished, but {stuck}. All ranks must take equally many steps:"
                    " Shoal's dataset shards and data loaders see to that.",
                )

        # The process group has a deadline of its own, and shared memory has this.
        for late in self.pulses.keys() - ended:
            if stuck := self._waiting_for(late, {late}, self._timeout + STILL_SECONDS):
                raise worker_error(
                    late,
                    f"rank {late} has not come for {self._timeout:g} s{self.place_of(late)}, but {stuck}."
                    " If it is only slow, raise timeout.",
                )

    def place_of(self, rank: int) -> str:
        return self.pulses[rank][0].place if rank in self.pulses else ""

    def _waiting_for(self, rank: int, resting: set[int], seconds: float = STILL_SECONDS) -> str | None:
        """Names another rank that waits in a collective which this one has not joined."""
        for other, (pulse, since) in self.pulses.items():
            is_still = other not in resting and pulse.is_in_torch and time.monotonic() > since + seconds
            if is_still and rank in self.pulses and pulse.collectives > self.pulses[rank][0].collectives:
                return f"rank {other} waits for it in a collective, such as a backward pass{pulse.place}"
        return None
