"""Agents in processes on this machine, which are forks of the driver or new ones."""

from __future__ import annotations

import functools
import os
import pickle
import queue
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from shoal import _core
from shoal._common.reporting import Reporter
from shoal._data.pieces import is_from_ray
from shoal._runtime.agent import Agent, Command
from shoal._runtime.callers_state import payload_with_state
from shoal._runtime.channel import Message
from shoal._runtime.launchers.base import Launcher, Place
from shoal._runtime.payload import Inherited, Parcel, Payload
from shoal._runtime.start_method import StartMethod, choose_start_method, is_from_unsafe_library

_DYING_SECONDS = 1


class _Process(Protocol):
    """It is killed with this object."""

    @property
    def pid(self) -> int: ...
    def ending(self) -> str | None: ...


class LocalLauncher(Launcher):
    """Forks start at once, with all that the driver has. `pack` chooses new processes where forks are unsafe.

    Args:
        cores: For each agent.
        timeout: For a message that has begun to travel, and for a fork.
        method: If it is None, `pack` chooses one that suits what the agents will run.
        variables: For the environment of new processes.
    """

    def __init__(
        self,
        agents: int,
        cores: int | None,
        timeout: float,
        method: StartMethod | None = None,
        replaces_agents: bool = False,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self._method, self.replaces_agents, self._variables = method, replaces_agents, variables or {}
        self._has_started = False
        self._count, self._cores, self._timeout = agents, cores, timeout
        self._processes: list[_Process] = []
        self._sockets: list[socket.socket] = []
        self._called: set[int] = set()
        self._faults: dict[int, OSError] = {}

    @property
    def forks(self) -> bool:
        return self._method is None or self._method.forks

    def pack(self, value: object, what: str) -> Parcel:
        self._method = self._method or choose_start_method(value, what)
        if self._method.forks:
            return Inherited(value)
        return payload_with_state(value, what) if self._method.reason else Payload(value, what)

    def _carry_rows(self, data: Any) -> Any:
        if not is_from_ray(data):
            return forkable_rows(data)
        from shoal._data.tables import joined, tables_of

        return joined(list(tables_of(data, {})))

    def resize(self, least: int, most: int) -> None:
        self._count = most

    def has_room_for_more(self) -> bool:
        return self.replaces_agents

    def start(self, reporter: Reporter, poll: Callable[[], None]) -> list[Place]:
        if self._method and not self._has_started:
            self._method.announce(reporter)
        self._has_started = True
        for _ in range(self._count):
            ours, theirs = socket.socketpair()
            ours.settimeout(self._timeout)
            theirs.settimeout(None)
            self._sockets.append(ours)
            with theirs:
                self._processes.append(
                    _Forked(theirs, self._timeout) if self.forks else _Spawned(theirs, self._variables)
                )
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


class _Forked:
    """An agent's process that is a fork of the driver.

    The kernel kills a fork when the thread that made it ends. So off the main thread, a helper thread makes the fork
    and lives as long as this object.
    """

    def __init__(self, end: socket.socket, timeout: float) -> None:
        fork = functools.partial(_core.ChildProcess.fork, functools.partial(_serve, end), timeout)
        if threading.current_thread() is threading.main_thread():
            self._process = fork()
        else:
            started: queue.SimpleQueue[Any] = queue.SimpleQueue()
            is_gone = threading.Event()
            weakref.finalize(self, is_gone.set).atexit = False
            threading.Thread(target=_fork_and_stay, args=(fork, started, is_gone), daemon=True).start()
            if isinstance(outcome := started.get(), BaseException):
                raise outcome
            self._process = outcome
        self.pid = self._process.pid

    def ending(self) -> str | None:
        return self._process.ending()


def _fork_and_stay(
    fork: Callable[[], _core.ChildProcess], started: queue.SimpleQueue[Any], is_gone: threading.Event
) -> None:
    try:
        started.put(fork())
    except BaseException as error:
        started.put(error)
    is_gone.wait()


class _Spawned:
    """An agent's process that is a new interpreter."""

    def __init__(self, end: socket.socket, variables: Mapping[str, str]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", f"import {__name__}; {__name__}.main()", str(end.fileno()), *sys.argv],
            stdin=subprocess.DEVNULL,
            pass_fds=[end.fileno()],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), **variables},
            # The driver decides what a terminal's signals mean.
            start_new_session=True,
        )
        self.pid = self._process.pid
        weakref.finalize(self, _kill, self._process)

    def ending(self) -> str | None:
        status = self._process.poll()
        return None if status is None else _core.describe_ending(-status if status < 0 else status << 8)


def _kill(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


def forkable_rows(data: Any) -> Any:
    """Returns a Polars frame or its like as an Arrow table, which a fork can read. Other data stays as it is."""
    if not is_from_unsafe_library(data):
        return data
    from shoal._data.arrow import to_table

    return to_table(data)[0]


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
    agent.import_advice = "It runs in a new process, which must be able to import your modules."
    try:
        while True:
            _send(end, agent.exchange(_receive(end)))
    except ConnectionError:
        os.kill(os.getpid(), signal.SIGKILL)


def main() -> None:
    """Serves the driver in a new process."""
    # As for a fork, the driver decides how the run ends, and the user's code sees the driver's arguments.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    _, descriptor, *sys.argv = sys.argv
    _serve(socket.socket(fileno=int(descriptor)))
