"""Starts workers on this machine, as forks of the driver or as new processes."""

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
from shoal._common.checks import if_imported
from shoal._common.reporting import Reporter
from shoal._data.blocks import is_from_ray
from shoal._data.reading import ReadOptions
from shoal._runtime.agent import Agent, Command
from shoal._runtime.callers_state import payload_with_state
from shoal._runtime.launchers.base import Answers, Launcher, WorkerLocation
from shoal._runtime.payload import InheritedPayload, Payload, PickledPayload
from shoal._runtime.start_method import StartMethod, choose_start_method, forkable_rows

_DYING_SECONDS = 1


class _Process(Protocol):
    """Owns a worker's process, which is killed when this object is freed."""

    @property
    def pid(self) -> int: ...
    def ending(self) -> str | None:
        """Says how the process has ended, or returns None while it runs."""


class LocalLauncher(Launcher):
    """Starts workers on this machine, and polls each through a socket pair.

    Forks start at once, with all that the driver has. Where they are unsafe, `pack` chooses new processes.

    Args:
        cores: Each worker process has this many.
        timeout: Limits the seconds that a fork may take, and a message that has begun to travel.
        method: If it is None, `pack` chooses one that suits what the workers will run.
        variables: New processes get these in their environment.
        can_grow: Says whether a group that has shrunk may grow back.
    """

    def __init__(
        self,
        cores: int | None,
        timeout: float,
        method: StartMethod | None = None,
        variables: Mapping[str, str] | None = None,
        can_grow: bool = True,
    ) -> None:
        self._cores, self._timeout, self._method = cores, timeout, method
        self._variables, self._can_grow = variables or {}, can_grow
        self._has_started = False
        self._processes: list[_Process] = []
        self._sockets: list[socket.socket] = []
        self._polled: set[int] = set()
        self._broken: set[int] = set()
        """The sockets of these ranks have failed."""

    @property
    def forks(self) -> bool:
        return self._method is None or self._method.forks

    def pack(self, value: object, what: str) -> Payload:
        self._method = self._method or choose_start_method(value, what)
        if self._method.forks:
            return InheritedPayload(value)
        return payload_with_state(value, what) if self._method.reason else PickledPayload(value, what)

    def _share_rows(self, data: Any) -> Any:
        # A new process is not connected to Ray, and so cannot fetch the blocks that Ray Train's ranks have gathered.
        if not is_from_ray(data) and not isinstance(data, if_imported("shoal._data.ray_blocks", "RayBlocks")):
            return forkable_rows(data)
        from shoal._data.raw_rows import read_table

        return read_table(data, ReadOptions())

    def has_room_for_more(self) -> bool:
        return self._can_grow

    def start(self, least: int, most: int, reporter: Reporter, check: Callable[[], None]) -> list[WorkerLocation]:
        if self._method and not self._has_started:
            self._method.announce(reporter)
        self._has_started = True
        for _ in range(most):
            ours, theirs = socket.socketpair()
            ours.settimeout(self._timeout)
            theirs.settimeout(None)
            self._sockets.append(ours)
            with theirs:
                self._processes.append(
                    _ForkedProcess(theirs, self._timeout) if self.forks else _SpawnedProcess(theirs, self._variables)
                )
        return [WorkerLocation(cores=self._cores)] * most

    def send(self, rank: int, commands: Sequence[Command]) -> None:
        self._polled.add(rank)
        try:
            _send(self._sockets[rank], commands)
        except OSError:
            self._broken.add(rank)

    def receive(self, seconds: float) -> Answers:
        answers: Answers = {}
        with selectors.PollSelector() as selector:
            for rank in self._polled - self._broken:
                selector.register(self._sockets[rank], selectors.EVENT_READ, rank)
            ready = [key.data for key, _ in selector.select(0 if self._broken else seconds)]
        for rank in ready:
            try:
                answers[rank] = _receive(self._sockets[rank])
            except OSError:
                self._broken.add(rank)
        # The socket of a worker that has died stays open if it had children.
        for rank in self._polled - answers.keys():
            if rank in self._broken or self._processes[rank].ending():
                answers[rank] = self._describe_loss(rank)
        self._polled -= answers.keys()
        return answers

    def _describe_loss(self, rank: int) -> str:
        process, deadline = self._processes[rank], time.monotonic() + _DYING_SECONDS
        self._broken.discard(rank)
        while not process.ending() and time.monotonic() < deadline:
            time.sleep(0.001)
        return f"its process (pid {process.pid}) {process.ending() or 'has stopped answering'}"

    def stop(self) -> None:
        self._processes.clear()
        while self._sockets:
            self._sockets.pop().close()
        self._polled, self._broken = set(), set()


class _ForkedProcess:
    """Owns a worker process that is a fork of the driver.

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


class _SpawnedProcess:
    """Owns a worker process that is a new Python interpreter."""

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


def _send(end: socket.socket, value: object) -> None:
    content = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    end.sendall(len(content).to_bytes(8, "little") + content, socket.MSG_NOSIGNAL)


def _receive(end: socket.socket) -> Any:
    with end.makefile("rb") as stream:
        size = int.from_bytes(stream.read(8), "little")
        content = stream.read(size)
    if not 0 < size == len(content):
        raise ConnectionResetError
    return pickle.loads(content)


def _serve(end: socket.socket) -> None:
    agent = Agent("It runs in a new process, which must be able to import your modules.")
    try:
        while True:
            _send(end, agent.poll(_receive(end)))
    except ConnectionError:
        os.kill(os.getpid(), signal.SIGKILL)


def main() -> None:
    """Serves the driver in a new process."""
    # As for a fork, the driver decides how the run ends, and the user's code sees the driver's arguments.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    _, descriptor, *sys.argv = sys.argv
    _serve(socket.socket(fileno=int(descriptor)))
