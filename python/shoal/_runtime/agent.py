"""The part of each worker process that takes the driver's commands."""

from __future__ import annotations

import os
import pickle
import queue
import threading
import warnings
from collections.abc import Sequence
from typing import Any

from shoal._common.errors import InputError, ShoalError, ShoalWarning, make_error
from shoal._common.worker_errors import as_worker_error
from shoal._runtime.channel import POLL_SECONDS, Channel, ChannelMessage
from shoal._runtime.output import OutputForwarder
from shoal._runtime.payload import Payload

Command = tuple[str, tuple[Any, ...]]
"""A command is a name with its arguments. The name is "init", "reply", "stop" or that of a task."""


class TaskRunner:
    """Does one kind of work in a worker process. A subclass has one method for each task that the driver can submit."""

    def __init__(self, agent: Agent, rank: int) -> None:
        self._agent, self.channel, self.rank = agent, agent.channel, rank

    def on_poll(self) -> None:
        """Runs at each of the driver's polls, a few times a second, on another thread than the tasks."""

    def close(self) -> None:
        """Runs on the tasks' thread after the last task, unless the process is killed."""

    def _load(self, payload: Payload) -> Any:
        try:
            return payload.load()
        except (ImportError, AttributeError) as error:
            fault = f"rank {self.rank} cannot load your code: {error}. {self._agent.import_advice}"
            raise make_error(InputError.kind, fault, self.rank) from None


class Agent:
    """Answers the driver's polls in a worker process, and runs the tasks that they bring on a background thread.

    At the end the launcher must kill the process or, if the agent is in the driver's own process, call `close`.

    Args:
        import_advice: Tells the user what to do if this process cannot import their code.
    """

    def __init__(self, import_advice: str = "", is_in_driver: bool = False) -> None:
        self.import_advice, self.is_in_driver = import_advice, is_in_driver
        self.channel = Channel()
        self.stop_requests: list[int | None] = []
        """Each of the driver's requests to stop holds the lost rank that is its cause, if there is one."""
        self.is_in_user_code = False
        self._runner: TaskRunner | None = None
        self._output: OutputForwarder | None = None
        self._tasks: queue.SimpleQueue[Command | None] = queue.SimpleQueue()
        # One thread does all tasks, because PyTorch has settings for each thread.
        self.thread = threading.Thread(target=self._run_tasks, daemon=True)
        self.thread.start()

    def poll(self, commands: Sequence[Command], seconds: float = POLL_SECONDS) -> list[ChannelMessage]:
        """Takes the driver's commands, and waits up to `seconds` for messages. A task ends with the message "done"."""
        for name, arguments in commands:
            if name == "reply":
                self.channel.deliver_reply(*arguments)
            elif name == "stop":
                self.stop_requests.append(*arguments)
            elif name == "init":
                self._initialize(*arguments)
            else:
                self._tasks.put((name, arguments))
        if self._runner is not None:
            self._runner.on_poll()
        return self.channel.take_messages(seconds)

    def close(self) -> None:
        """Lets the thread end after its present task."""
        self.channel.close()
        self._tasks.put(None)

    def _initialize(self, runner: type[TaskRunner], rank: int, gpus: str | None) -> None:
        if not self.is_in_driver:
            self._output = OutputForwarder(self.channel, rank)
            self._forward_warnings()
            # Otherwise asking whether there is a GPU, as libraries do on import, would keep forks from using it.
            os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
            if gpus is not None:
                os.environ["CUDA_VISIBLE_DEVICES"] = gpus
        self._runner = runner(self, rank)

    def _run_tasks(self) -> None:
        try:
            while (task := self._tasks.get()) is not None:
                self._run_task(*task)
        finally:
            if self._runner is not None:
                self._runner.close()
            self._runner = None

    def _run_task(self, name: str, arguments: tuple[Any, ...]) -> None:
        assert self._runner is not None
        error: BaseException | None = None
        value = None
        try:
            value = getattr(self._runner, name)(*arguments)
        except (ShoalError, KeyboardInterrupt) as known:
            error = known
        except BaseException as other:
            error = as_worker_error(other, self._runner.rank)
        if self._output is not None:
            self._output.flush()
        self.channel.send("done", None if error is None else pickle.dumps(error), value)

    def _forward_warnings(self) -> None:
        usual, pid = warnings.showwarning, os.getpid()

        def show(message: Warning | str, category: type[Warning], *rest: Any, **more: Any) -> None:
            if category is ShoalWarning and os.getpid() == pid:
                self.channel.send("log", str(message), True)
            else:
                usual(message, category, *rest, **more)

        warnings.showwarning = show
