"""Runs rank 0 as a thread of the driver's own process, where a debugger reaches it."""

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
from shoal._runtime.launchers.base import Answers, Launcher, WorkerLocation
from shoal._runtime.payload import Payload

_RECEIVE_SECONDS = 0.005
_UNWINDING_SECONDS = 0.2
_ENDING_SECONDS = 5


class _OriginalPayload:
    """Gives rank 0 the caller's own object. The other ranks get `payload`, because that is pickled in its place."""

    def __init__(self, value: object, payload: Payload) -> None:
        self._value, self._payload = value, payload

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self._payload], 0)

    def load(self) -> Any:
        return self._value


class InCallerLauncher(Launcher):
    """Runs rank 0 on a thread of the driver's process, with `cores` cores. Another launcher starts the others."""

    def __init__(self, others: Launcher, cores: int | None) -> None:
        self._others, self._cores, self.is_cluster = others, cores, others.is_cluster
        self._is_alone = False
        self._agent: Agent | None = None
        self._commands: Sequence[Command] | None = None

    @property
    def forks(self) -> bool:
        return self._others.forks

    def share_data(self, data: Any) -> Any:
        return self._others.share_data(data)

    def pack(self, value: object, what: str) -> Payload:
        payload = self._others.pack(value, what)
        return payload if self.is_cluster else _OriginalPayload(value, payload)

    def start(self, least: int, most: int, reporter: Reporter, check: Callable[[], None]) -> list[WorkerLocation]:
        self._is_alone = most == 1
        others = [] if self._is_alone else self._others.start(max(least - 1, 1), most - 1, reporter, check)
        # The agent's thread must start after the forks.
        self._agent = Agent(is_in_driver=True)
        return [dataclasses.replace(self._others.driver_location(), cores=self._cores), *others]

    def send(self, rank: int, commands: Sequence[Command]) -> None:
        if rank == 0:
            self._commands = commands
        else:
            self._others.send(rank - 1, commands)

    def receive(self, seconds: float) -> Answers:
        assert self._agent is not None
        answers: Answers = {}
        if self._commands is not None:
            commands, self._commands = self._commands, None
            answers[0] = self._agent.poll(commands, seconds if self._is_alone else 0)
        if not self._is_alone:
            theirs = self._others.receive(_RECEIVE_SECONDS)
            answers.update({rank + 1: each for rank, each in theirs.items()})
        return answers

    def stop(self) -> None:
        agent, self._agent, self._commands = self._agent, None, None
        if agent is not None:
            agent.close()
        # Stopping the other ranks ends any wait of rank 0's for them.
        self._others.stop()
        if agent is None:
            return
        deadline = time.monotonic() + _ENDING_SECONDS
        agent.thread.join(_UNWINDING_SECONDS)
        while agent.thread.is_alive() and time.monotonic() < deadline:
            if agent.is_in_user_code:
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
