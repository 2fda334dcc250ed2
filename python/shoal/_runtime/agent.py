"""What serves the driver in each of the processes that it has started."""

from __future__ import annotations

import os
import pickle
import queue
import subprocess
import tempfile
import threading
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from shoal._common.errors import InputError, ShoalError, ShoalWarning
from shoal._common.worker_errors import as_worker_error
from shoal._runtime.channel import NAP_SECONDS, Line, Message
from shoal._runtime.output import Output
from shoal._runtime.payload import Parcel

Command = tuple[str, tuple[Any, ...]]


class Role:
    """What an agent does. Its public methods are the names of tasks, and the first must be `stage`."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._line, self._rank = agent, agent.line, agent.rank

    def on_exchange(self) -> None:
        """Comes on another thread than the tasks, a few times a second."""

    def _unpack(self, parcel: Parcel) -> Any:
        try:
            return parcel.open()
        except (ImportError, AttributeError) as error:
            raise InputError(f"rank {self._rank} cannot load your code: {error}. {self._agent.import_advice}") from None


class Agent:
    """The driver calls only `exchange`. At the end it must kill the process or, if that is its own, call `close`."""

    import_advice = (
        "Install what it imports on every node, or ship it: environ_validate(..., runtime_env={'working_dir': '.'})."
    )

    def __init__(self, is_in_driver: bool = False) -> None:
        self.is_in_driver = is_in_driver
        self.line = Line()
        self.rank = 0
        self.stops: list[int | None] = []
        self.is_interruptible = False
        """Whether the thread is in the user's code."""
        self._role: Role | None = None
        self._output: Output | None = None
        self._tasks: queue.SimpleQueue[Command | None] = queue.SimpleQueue()
        self._cleanups: list[Callable[[], object]] = []
        # One thread does all tasks, because PyTorch has settings for each thread.
        self.thread = threading.Thread(target=self._work, daemon=True)
        self.thread.start()

    def exchange(self, commands: Sequence[Command], patience: float = NAP_SECONDS) -> list[Message]:
        """A task goes on in the background, and ends with the message "done"."""
        for name, arguments in commands:
            if name == "answer":
                self.line.answer(*arguments)
            elif name == "stop":
                self.stops.append(*arguments)
            else:
                self._tasks.put((name, arguments))
        if self._role is not None:
            self._role.on_exchange()
        return self.line.take(patience)

    def at_close(self, cleanup: Callable[[], object]) -> None:
        self._cleanups.append(cleanup)

    def close(self) -> None:
        """The thread ends after its present task."""
        self.line.close()
        self._tasks.put(None)

    def _work(self) -> None:
        try:
            while (task := self._tasks.get()) is not None:
                self._carry_out(*task)
        finally:
            for cleanup in reversed(self._cleanups):
                cleanup()
            self._role = None

    def _carry_out(self, name: str, arguments: tuple[Any, ...]) -> None:
        error: BaseException | None = None
        value = None
        try:
            if name == "stage":
                arguments = self._take_up(*arguments)
            value = getattr(self._role, name)(*arguments)
        except (ShoalError, KeyboardInterrupt) as known:
            error = known
        except BaseException as other:
            error = as_worker_error(other, self.rank)
        if self._output is not None:
            self._output.drain()
        self.line.tell("done", None if error is None else pickle.dumps(error), value)

    def _take_up(self, role: type[Role], rank: int, gpus: str | None, *rest: Any) -> tuple[Any, ...]:
        self.rank = rank
        if not self.is_in_driver:
            self._output = Output(self.line, rank)
            self._forward_warnings()
            # Otherwise asking whether there is a GPU, as libraries do on import, would keep forks from using it.
            os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
            if gpus is not None:
                os.environ["CUDA_VISIBLE_DEVICES"] = gpus
        self._role = role(self)
        return rest

    def _forward_warnings(self) -> None:
        usual, own = warnings.showwarning, os.getpid()

        def show(message: Warning | str, category: type[Warning], *rest: Any, **more: Any) -> None:
            if category is ShoalWarning and os.getpid() == own:
                self.line.tell("log", str(message), True)
            else:
                usual(message, category, *rest, **more)

        warnings.showwarning = show


def own_scratch() -> Path:
    """A folder that is removed when this process ends, however that happens."""
    folder = tempfile.mkdtemp(prefix="shoal-")
    reading, _held_until_the_end = os.pipe()
    janitor = ["sh", "-c", 'exec 3<&0; { cat <&3; rm -rf "$0"; } &', folder]
    subprocess.run(janitor, stdin=reading, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
    os.close(reading)
    return Path(folder)
