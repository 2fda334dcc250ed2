"""Where agents run."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from shoal._remote.agent import Command
from shoal._remote.line import Message
from shoal._reporting import Reporter


@dataclass(frozen=True)
class Place:
    """Of one agent."""

    host: str
    """The same for agents that can share memory."""
    address: str
    cores: int | None
    gpus: str | None = None
    """As CUDA_VISIBLE_DEVICES names them."""


class Venue(abc.ABC):
    """It holds one gang's agents at a time, and knows them by rank."""

    replaces_agents = False
    """Whether a run goes on in a new gang after one is lost. Each agent is then one worker."""

    def carry(self, data: Any) -> Any:
        """What stands for a source of rows, other than files, on its way to the agents."""
        return data

    def put(self, content: bytes) -> Any:
        """As for a `Payload`."""
        return content

    @abc.abstractmethod
    def start(self, reporter: Reporter, poll: Callable[[], None]) -> list[Place]:
        """Starts as many agents as there is room for. Those of one host have ranks that follow one another."""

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
