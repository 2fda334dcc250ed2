"""The worker's side of a training loop that the user has written."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from shoal._common import worker as _worker
from shoal._common.environment import restoring_environment
from shoal._common.errors import InputError, Stopped
from shoal._common.gpus import select_gpu
from shoal._common.pickling import pickled
from shoal._common.worker_errors import as_worker_error
from shoal._runtime.agent import Agent, TaskRunner
from shoal._runtime.files import DriverFiles
from shoal._runtime.hangs import HangDetector
from shoal._runtime.payload import Payload
from shoal._runtime.references import is_library_file
from shoal._runtime.scratch import make_scratch_folder

GRACE_SECONDS = 2
"""A worker may seem to wait in vain for this long. Other deadlines end this much later than a lost worker is found."""
_COLLECTIVE_CODE = ("torch/distributed/", "torch/autograd/", "torch/nn/parallel/", "shoal/torch/")


@dataclass(frozen=True)
class LoopSetup:
    """Holds what the driver sends to one worker of a user's training loop when the worker starts."""

    program: Payload
    context: _worker.TrainContext
    address: str
    """The other workers reach this one at this address."""
    master_address: str
    threads: int
    use_gpu: bool
    seed: int
    timeout: float
    unsafe_libraries: list[str]
    """The worker has inherited these packages through a fork, and may hang in them."""


@dataclass(frozen=True)
class Heartbeat:
    """Tells the driver, a few times a second, where a worker's code stands."""

    collectives: int
    """The worker has begun this many collective operations."""
    is_in_torch: bool
    source_line: str
    """This is the user's innermost line, as ", at FILE:LINE", or empty."""
    hang: str | None
    """This says where the worker hangs, if a fork is the cause."""


class LoopRunner(TaskRunner):
    """Calls the methods of a user's program in one worker process, and sends the driver heartbeats meanwhile."""

    def __init__(self, agent: Agent, rank: int) -> None:
        super().__init__(agent, rank)
        self._heartbeat_lock = threading.Lock()
        self._scratch: Path | None = None
        self._hangs = HangDetector([], 0)

    def set_up(self, setup: LoopSetup) -> None:
        self._setup = setup
        self.worker = _worker.Worker({self.rank: setup.context}, setup.seed, self.rank, owns_loop=True)
        self.worker.send_status = self.channel.send_latest
        self._hangs = HangDetector(setup.unsafe_libraries, setup.timeout - GRACE_SECONDS)
        with self._as_worker():
            if setup.use_gpu:
                self.worker.device = f"cuda:{select_gpu(setup.context.local_rank)}"
            self._program = self._load(setup.program)

    def call(self, method: str, arguments: Payload) -> bytes:
        """Calls a method of the program, and returns its result as a pickle."""
        with self._as_worker():
            given = self._load(arguments)
            self._agent.is_in_user_code = True
            try:
                value = getattr(self._program, method)(self, *given)
            finally:
                self._agent.is_in_user_code = False
            try:
                return pickled(value)
            except Exception as error:
                raise InputError(f"what your function returned cannot be pickled for the caller: {error}") from None

    def fetch(self, data: Any) -> Any:
        """Copies the driver's files to this machine if it does not see them. Any other data stays as it is."""
        if isinstance(data, DriverFiles) and not data.are_local():
            self._scratch = self._scratch or make_scratch_folder()
            data.fetch(self.channel, self._scratch)
        return data

    def send_heartbeat(self) -> None:
        with self._heartbeat_lock:
            # In a variable, this call's own frame would keep all its callers' until the next collection of garbage.
            lines = _lines_of(sys._current_frames().get(self._agent.thread.ident or 0))
            heartbeat = Heartbeat(
                self._count_collectives(),
                bool(lines) and any(part in lines[0][0] for part in _COLLECTIVE_CODE),
                next((f", at {file}:{line}" for file, line in lines if not is_library_file(file)), ""),
                self._hangs.diagnose(self._agent.thread),
            )
            self.channel.send_latest("heartbeat", self.rank, heartbeat)

    def on_poll(self) -> None:
        self.send_heartbeat()

    def _count_collectives(self) -> int:
        return 0

    def _is_connection_error(self, error: BaseException) -> bool:
        """Returns whether the error only shows that the connection to another rank has broken."""
        return False

    def _preserving_driver(self) -> contextlib.AbstractContextManager[Any]:
        """Returns a context that undoes what a task changes in the process, for rank 0 in the driver."""
        return restoring_environment()

    @contextlib.contextmanager
    def _as_worker(self) -> Iterator[None]:
        """Gives a task the worker's environment, and prepares any exception for its way to the driver."""
        with contextlib.ExitStack() as stack:
            stack.callback(self.send_heartbeat)
            if self._agent.is_in_driver:
                stack.enter_context(self._preserving_driver())
            os.environ.update(_variables_for(self._setup))
            stack.enter_context(_worker.acting_as(self.worker))
            try:
                yield
            except Stopped:
                raise
            except BaseException as error:
                if self._is_connection_error(error):
                    self.channel.send("connection_broken", self.rank)
                raise as_worker_error(error, self.rank) from None


def _variables_for(setup: LoopSetup) -> dict[str, str]:
    """Returns the variables that torchrun would set. There is no MASTER_PORT, because the group is made already."""
    return {
        **_worker.rank_variables(setup.context),
        "MASTER_ADDR": setup.master_address,
        "OMP_NUM_THREADS": str(setup.threads),
        # Otherwise each process of Accelerate and Transformers would train alone.
        **({} if setup.use_gpu else {"ACCELERATE_USE_CPU": "true"}),
    }


def _lines_of(frame: FrameType | None) -> list[tuple[str, int]]:
    """Returns the file and the line of the frame, and of each of its callers."""
    return [(each.f_code.co_filename, line) for each, line in traceback.walk_stack(frame)] if frame else []
