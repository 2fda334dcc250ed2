"""Rank 0 as a thread of the driver's own process, where a debugger reaches it."""

from __future__ import annotations

import ctypes
import dataclasses
import operator
import time
from collections.abc import Callable, Sequence
from typing import Any

from shoal._common.errors import Stopped
from shoal._common.reporting import Reporter, warn
from shoal._runtime.agent import Agent, Command
from shoal._runtime.channel import Message
from shoal._runtime.launchers.base import Launcher, Place
from shoal._runtime.launchers.local import LocalLauncher
from shoal._runtime.payload import Parcel

_GLANCE_SECONDS = 0.005
_UNWINDING_SECONDS = 0.2
_ENDING_SECONDS = 5


class _Original:
    """Rank 0 gets the caller's own objects. The other ranks get the `parcel`, because it is pickled in their place."""

    def __init__(self, value: object, parcel: Parcel) -> None:
        self._value, self._parcel = value, parcel

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self._parcel], 0)

    def open(self) -> Any:
        return self._value


class InCallerLauncher(Launcher):
    """The other ranks are in the `others`' launcher."""

    replaces_agents = True

    def __init__(self, others: Launcher, cores: int) -> None:
        self._others, self._cores = others, cores
        self._is_alone = False
        self._agent: Agent | None = None
        self._commands: Sequence[Command] | None = None

    def _carry_rows(self, data: Any) -> Any:
        return self._others.carry(data)

    def pack(self, value: object, what: str) -> Parcel:
        parcel = self._others.pack(value, what)
        return _Original(value, parcel) if isinstance(self._others, LocalLauncher) else parcel

    def resize(self, least: int, most: int) -> None:
        self._is_alone = most == 1
        if not self._is_alone:
            self._others.resize(max(least - 1, 1), most - 1)

    def start(self, reporter: Reporter, poll: Callable[[], None]) -> list[Place]:
        others = [] if self._is_alone else self._others.start(reporter, poll)
        # Its thread must come after the forks.
        self._agent = Agent(is_in_driver=True)
        return [dataclasses.replace(self._others.own_place(), cores=self._cores), *others]

    def send(self, rank: int, commands: Sequence[Command]) -> None:
        if rank == 0:
            self._commands = commands
        else:
            self._others.send(rank - 1, commands)

    def receive(self, seconds: float) -> dict[int, list[Message] | str]:
        assert self._agent is not None
        answers: dict[int, list[Message] | str] = {}
        if self._commands is not None:
            commands, self._commands = self._commands, None
            answers[0] = self._agent.exchange(commands, seconds if self._is_alone else 0)
        if not self._is_alone:
            theirs = self._others.receive(_GLANCE_SECONDS)
            answers.update({rank + 1: each for rank, each in theirs.items()})
        return answers

    def dismiss(self) -> None:
        agent, self._agent, self._commands = self._agent, None, None
        if agent is not None:
            agent.close()
        # That ends any wait of rank 0's for them.
        self._others.dismiss()
        if agent is None:
            return
        deadline = time.monotonic() + _ENDING_SECONDS
        agent.thread.join(_UNWINDING_SECONDS)
        while agent.thread.is_alive() and time.monotonic() < deadline:
            if agent.is_interruptible:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(agent.thread.ident or 0), ctypes.py_object(Stopped)
                )
            agent.thread.join(_UNWINDING_SECONDS)
        if agent.thread.is_alive():
            warn("rank 0 is in a call that cannot be interrupted. Its thread goes on until that returns.")

    def has_room_for_more(self) -> bool:
        return self._is_alone or self._others.has_room_for_more()

    def release(self) -> None:
        self._others.release()
