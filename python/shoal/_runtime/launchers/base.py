"""What the controller needs of a way to start worker processes."""

from __future__ import annotations

import abc
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from shoal._common.reporting import Reporter
from shoal._data.sources import paths_of
from shoal._runtime.agent import Command
from shoal._runtime.channel import ChannelMessage
from shoal._runtime.files import DriverFiles
from shoal._runtime.payload import Payload

LOOPBACK = "127.0.0.1"
Answers = dict[int, list[ChannelMessage] | str]
"""For each rank whose poll has ended, this holds its messages or, if it is lost, a text that says what became of it."""


@dataclass(frozen=True)
class WorkerLocation:
    """Says where one worker process runs, and which cores and GPUs it has there."""

    host: str = ""
    """Workers that can share memory have the same host."""
    address: str = ""
    cores: int | None = None
    gpus: str | None = None
    """The GPUs are named as in CUDA_VISIBLE_DEVICES."""


def master_address(locations: Sequence[WorkerLocation]) -> str:
    """Returns the address at which all workers reach rank 0."""
    return locations[0].address if len({each.host for each in locations}) > 1 else LOOPBACK


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


class Launcher(abc.ABC):
    """Starts the worker processes of one attempt at a time, and passes the driver's polls to them by rank."""

    is_cluster = False
    """A cluster decides how many workers there is room for, and they may run on other machines."""

    @property
    def forks(self) -> bool:
        """It is true if the workers will be forks of this process, as far as `pack` has decided."""
        return False

    def share_data(self, data: Any) -> Any:
        """Returns a source of rows in a form that can be packed for the workers."""
        paths = paths_of(data)
        return self._share_rows(data) if paths is None else DriverFiles.of_data(paths)

    def _share_rows(self, data: Any) -> Any:
        """Does what `share_data` does, for a source that is not files."""
        return data

    @abc.abstractmethod
    def pack(self, value: object, what: str) -> Payload:
        """Prepares the user's objects for workers that have not started yet. An error calls the objects `what`."""

    def driver_location(self) -> WorkerLocation:
        return WorkerLocation()

    @abc.abstractmethod
    def start(self, least: int, most: int, reporter: Reporter, check: Callable[[], None]) -> list[WorkerLocation]:
        """Starts as many workers as there is room for. Those on one host have consecutive ranks.

        Args:
            check: Is called during a long wait, and raises to end it.
        """

    @abc.abstractmethod
    def send(self, rank: int, commands: Sequence[Command]) -> None:
        """Begins a call of `Agent.poll` in a worker whose last answer has been received."""

    @abc.abstractmethod
    def receive(self, seconds: float) -> Answers:
        """Waits up to `seconds` for any worker's answer, and returns all that have come."""

    @abc.abstractmethod
    def stop(self) -> None:
        """Ends the workers, if there are any."""

    @abc.abstractmethod
    def has_room_for_more(self) -> bool:
        """Returns whether a new group could be larger than the present one."""

    def release(self) -> None:  # noqa: B027
        """Frees what was reserved for the stopped workers, so that the next `start` looks for room anew."""
