"""Where agents run."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from shoal._common.errors import ResourceError
from shoal._common.reporting import Reporter
from shoal._data.sources import paths_of
from shoal._runtime.agent import Command
from shoal._runtime.channel import Message
from shoal._runtime.files import DriversFiles
from shoal._runtime.payload import Parcel, Payload

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Place:
    """Of one agent."""

    host: str
    """The same for agents that can share memory."""
    address: str
    cores: int | None
    gpus: str | None = None
    """As CUDA_VISIBLE_DEVICES names them."""


def master_of(places: Sequence[Place]) -> str:
    """The address at which all reach rank 0."""
    return places[0].address if len({place.host for place in places}) > 1 else LOOPBACK


class Launcher(abc.ABC):
    """It holds one gang's agents at a time, and knows them by rank."""

    replaces_agents = False
    """Whether a run goes on in a new gang after one is lost. Each agent is then one worker."""

    def carry(self, data: Any) -> Any:
        """What stands for a source of rows on its way to the agents."""
        paths = paths_of(data)
        return self._carry_rows(data) if paths is None else DriversFiles.of_data(paths)

    @abc.abstractmethod
    def _carry_rows(self, data: Any) -> Any: ...

    def pack(self, value: object, what: str) -> Parcel:
        """For agents that are still to start. `what` is as for a `Payload`."""
        return Payload(value, what)

    @abc.abstractmethod
    def resize(self, least: int, most: int) -> None:
        """The agents that the next `start` needs and wants, after a `release`."""

    def own_place(self) -> Place:
        """The driver's."""
        return Place("", "", None)

    @abc.abstractmethod
    def start(self, reporter: Reporter, poll: Callable[[], None]) -> list[Place]:
        """Starts as many agents as there is room for. Those of one host have ranks that follow one another."""

    def start_after(self, loss: str, reporter: Reporter, poll: Callable[[], None]) -> list[Place]:
        """The same. If there is no room, the error tells of the last `loss`, unless that is empty."""
        try:
            return self.start(reporter, poll)
        except ResourceError as lack:
            if not loss:
                raise
            raise ResourceError(f"{loss} It cannot be replaced: {lack}") from None

    @abc.abstractmethod
    def send(self, rank: int, commands: Sequence[Command]) -> None:
        """Calls the agent's `exchange`. Its last call must have been received."""

    @abc.abstractmethod
    def receive(self, seconds: float) -> dict[int, list[Message] | str]:
        """What the agents have answered or, for one that is gone, what became of it."""

    @abc.abstractmethod
    def dismiss(self) -> None:
        """Ends the agents."""

    def has_room_for_more(self) -> bool:
        return False

    def release(self) -> None:  # noqa: B027
        """Frees the room, after the agents were dismissed. The next `start` looks for it anew."""
