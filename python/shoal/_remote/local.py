"""Agents in processes on this machine."""

from __future__ import annotations

import abc
import functools
import os
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from shoal import _core
from shoal._pieces import is_from_ray
from shoal._remote.agent import Agent, Command
from shoal._remote.line import Message
from shoal._remote.payload import Inherited, Parcel
from shoal._remote.venue import Place, Venue
from shoal._reporting import Reporter

_DYING_SECONDS = 1


class _Process(Protocol):
    """It is killed with this object."""

    @property
    def pid(self) -> int: ...
    def ending(self) -> str | None: ...


class LocalVenue(Venue):
    """
    Args:
        cores: For each agent.
        timeout: For a message that has begun to travel.
    """

    def __init__(self, agents: int, cores: int | None, timeout: float) -> None:
        self._count, self._cores, self._timeout = agents, cores, timeout
        self._processes: list[_Process] = []
        self._sockets: list[socket.socket] = []
        self._called: set[int] = set()
        self._faults: dict[int, OSError] = {}

    @abc.abstractmethod
    def _start_process(self, end: socket.socket) -> _Process: ...

    def _carry_rows(self, data: Any) -> Any:
        if not is_from_ray(data):
            return data
        from shoal._tables import joined, tables_of

        return joined(list(tables_of(data, {})))

    def resize(self, least: int, most: int) -> None:
        self._count = most

    def has_room_for_more(self) -> bool:
        return self.replaces_agents

    def start(self, reporter: Reporter, poll: Callable[[], None]) -> list[Place]:
        for _ in range(self._count):
            ours, theirs = socket.socketpair()
            ours.settimeout(self._timeout)
            theirs.settimeout(None)
            self._sockets.append(ours)
            with theirs:
                self._processes.append(self._start_process(theirs))
        return [Place("", "", self._cores)] * self._count

    def send(self, rank: int, commands: Sequence[Command]) -> None:
        self._called.add(rank)
        try:
            _send(self._sockets[rank], commands)
        except OSError as error:
            self._faults[rank] = error

    def receive(self, seconds: float) -> dict[int, list[Message] | str]:
        answers: dict[int, list[Message] | str] = {}
        with selectors.PollSelector() as selector:
            for rank in self._called - self._faults.keys():
                selector.register(self._sockets[rank], selectors.EVENT_READ, rank)
            ready = [key.data for key, _ in selector.select(0 if self._faults else seconds)]
        for rank in ready:
            try:
                answers[rank] = _receive(self._sockets[rank])
            except OSError as error:
                self._faults[rank] = error
        # The socket of one that has died stays open if it had children.
        for rank in self._called - answers.keys():
            if rank in self._faults or self._processes[rank].ending():
                answers[rank] = self._fate_of(rank)
        self._called -= answers.keys()
        return answers

    def _fate_of(self, rank: int) -> str:
        process, deadline = self._processes[rank], time.monotonic() + _DYING_SECONDS
        self._faults.pop(rank, None)
        while not process.ending() and time.monotonic() < deadline:
            time.sleep(0.001)
        return f"its process (pid {process.pid}) {process.ending() or 'has stopped answering'}"

    def dismiss(self) -> None:
        self._processes.clear()
        while self._sockets:
            self._sockets.pop().close()
        self._called, self._faults = set(), {}


class ForkedVenue(LocalVenue):
    """The agents start at once, with all that the driver has."""

    replaces_agents = True

    def pack(self, value: object, what: str) -> Parcel:
        return Inherited(value)

    def _start_process(self, end: socket.socket) -> _Process:
        return _core.ChildProcess.fork(functools.partial(_serve, end))


class SpawnedVenue(LocalVenue):
    """CUDA does not work in a fork of a process that has touched it, as even `torch.cuda.is_available()` does."""

    def _start_process(self, end: socket.socket) -> _Process:
        return _Spawned(end)


class _Spawned:
    def __init__(self, end: socket.socket) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(end.fileno())],
            stdin=subprocess.DEVNULL,
            pass_fds=[end.fileno()],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            # The driver decides what a terminal's signals mean.
            start_new_session=True,
        )
        self.pid = self._process.pid

    def ending(self) -> str | None:
        return None if self._process.poll() is None else "ended"

    def __del__(self) -> None:
        self._process.kill()
        self._process.wait()


def _send(end: socket.socket, value: object) -> None:
    content = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    end.sendall(len(content).to_bytes(8, "little") + content, socket.MSG_NOSIGNAL)


def _receive(end: socket.socket) -> Any:
    def read(size: int) -> bytearray:
        content = bytearray(size)
        rest = memoryview(content)
        while rest:
            if not (count := end.recv_into(rest)):
                raise ConnectionResetError
            rest = rest[count:]
        return content

    return pickle.loads(read(int.from_bytes(read(8), "little")))


def _serve(end: socket.socket) -> None:
    agent = Agent()
    try:
        while True:
            _send(end, agent.exchange(_receive(end)))
    except ConnectionError:
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
