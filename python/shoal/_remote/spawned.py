"""One agent in a new process on this machine, which forks all the workers.

CUDA does not work in a fork of a process that has touched it, as even `torch.cuda.is_available()` does.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

from shoal._remote.agent import Agent, Command
from shoal._remote.line import Message
from shoal._remote.venue import Place, Venue
from shoal._reporting import Reporter


class SpawnedVenue(Venue):
    def __init__(self, cores: int | None) -> None:
        self._cores = cores
        self._process: subprocess.Popen[bytes] | None = None

    def carry(self, data: Any) -> Any:
        if not type(data).__module__.startswith("ray.data"):
            return data
        from shoal._tables import joined, tables_of

        return joined(list(tables_of(data, {})))

    def start(self, reporter: Reporter, poll: Callable[[], None]) -> list[Place]:
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                # The driver decides what a terminal's signals mean.
                start_new_session=True,
            )
        return [Place("", "", self._cores)]

    def send(self, rank: int, commands: Sequence[Command]) -> None:
        try:
            self._connection.send(commands)
        except BrokenPipeError:
            return

    def receive(self, seconds: float) -> dict[int, list[Message] | str]:
        try:
            return {0: self._connection.recv()} if self._connection.poll(seconds) else {}
        except (EOFError, ConnectionError):
            return {0: "its process ended"}

    def dismiss(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._connection.close()
            self._process = None


def _serve(connection: Connection[list[Message], list[Command]]) -> None:
    agent = Agent()
    try:
        while True:
            connection.send(agent.exchange(connection.recv()))
    except (EOFError, ConnectionError):
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
