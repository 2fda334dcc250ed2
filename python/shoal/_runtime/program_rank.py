"""One worker that runs the user's own loop."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from shoal._common import worker as _worker
from shoal._common.environment import restoring_environment
from shoal._common.errors import InputError, Stopped
from shoal._common.worker_errors import as_worker_error, pickled
from shoal._runtime.agent import Agent, Role, own_scratch
from shoal._runtime.channel import DriversStore, Line
from shoal._runtime.files import DriversFiles
from shoal._runtime.hangs import HangDetector
from shoal._runtime.payload import Parcel
from shoal._runtime.references import is_library_file

STILL_SECONDS = 2
"""For which a worker may seem to wait in vain. Other deadlines end so much later than a lost worker is found."""
_COLLECTIVE_CODE = ("torch/distributed/", "torch/autograd/", "torch/nn/parallel/", "shoal/torch/")


@dataclass(frozen=True)
class Assignment:
    program: Parcel
    """Its methods are called with the `ProgramRank` and the call's arguments."""
    context: _worker.TrainContext
    address: str
    master: str
    sees_all: bool
    """Whether all workers are the driver's children."""
    threads: int
    backend: str | None
    """Of `torch.distributed`. Without one, PyTorch is not imported."""
    device: str
    seed: int
    timeout: float
    shared_memory: Parcel | None
    unsafe_libraries: list[str]
    """The packages that the worker has inherited through a fork, and in which it may hang."""


@dataclass(frozen=True)
class Pulse:
    """Where a worker's code stands."""

    collectives: int
    """That it has begun."""
    is_in_torch: bool
    place: str
    hang: str | None
    """Says where it hangs, if a fork is the cause."""


class ProgramRank(Role):
    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._group: Any = None
        self._variables: dict[str, str] = {}
        self._pulsing = threading.Lock()
        self._scratch: Path | None = None
        self._hangs = HangDetector([], 0)

    @property
    def line(self) -> Line:
        return self._line

    def stage(self, assignment: Assignment) -> str:
        """The last rank returns where to meet."""
        self._assignment, context = assignment, assignment.context
        self.worker = _worker.Worker(
            {self._rank: context}, assignment.seed, self._rank, device=assignment.device, owns_loop=True
        )
        self.worker.tell = self._line.mention
        self._variables = _variables_for(assignment)
        self._hangs = HangDetector(assignment.unsafe_libraries, assignment.timeout - STILL_SECONDS)
        with self._entered():
            self._program = self._unpack(assignment.program)
            if assignment.backend is None:
                return ""
            from shoal.torch._parallel.collectives import Collectives
            from shoal.torch._parallel.process_group import ProcessGroup

            shared = assignment.shared_memory.open() if assignment.shared_memory else None
            self.worker.exchange = Collectives(shared, self._rank)
            self._group = ProcessGroup(assignment.address, self._rank, context.world_size, assignment.sees_all)
            self._agent.at_close(self._group.leave)
            return str(self._group.rendezvous)

    def join(self, place: str) -> None:
        assignment = self._assignment
        with self._entered():
            self._group.join(place, assignment.backend, assignment.timeout, assignment.device)

    def call(self, method: str, arguments: Parcel) -> bytes:
        with self._entered():
            given = self._unpack(arguments)
            self._agent.is_interruptible = True
            try:
                value = getattr(self._program, method)(self, *given)
            finally:
                self._agent.is_interruptible = False
            try:
                return pickled(value)
            except Exception as error:
                raise InputError(f"what your function returned cannot be pickled for the caller: {error}") from None

    def bring(self, data: Any) -> Any:
        """Makes the driver's files this machine's. Anything else stays as it is."""
        if isinstance(data, DriversFiles) and not data.are_here():
            self._scratch = self._scratch or own_scratch()
            data.bring(DriversStore(self._line, "/"), self._scratch)
        return data

    def on_exchange(self) -> None:
        with self._pulsing:
            # In a variable, this call's own frame would keep all its callers' until the next collection of garbage.
            frames = _lines_of(sys._current_frames().get(self._agent.thread.ident or 0))
            own = next((each for each in frames if not is_library_file(each[0])), None)
            pulse = Pulse(
                self._group.collectives() + self.worker.exchange.count if self._group else 0,
                bool(frames) and any(part in frames[0][0] for part in _COLLECTIVE_CODE),
                f", at {own[0]}:{own[1]}" if own else "",
                self._hangs.diagnose(self._agent.thread),
            )
            self._line.mention("pulse", self._rank, pulse)

    @contextlib.contextmanager
    def _entered(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.callback(self.on_exchange)
            if self._agent.is_in_driver:
                stack.enter_context(_lending(self._assignment.backend is not None))
            os.environ.update(self._variables)
            stack.enter_context(_worker.acting_as(self.worker))
            try:
                if self._group is not None and (self._agent.is_in_driver or not self._group.has_joined):
                    sys.modules["torch"].set_num_threads(self._assignment.threads)
                yield
            except Stopped:
                raise
            except BaseException as error:
                if self._group is not None and self._group.is_connection_error(error):
                    self._line.tell("echo", self._rank)
                raise as_worker_error(error, self._rank) from None


def _lending(has_torch: bool) -> contextlib.AbstractContextManager[Any]:
    if not has_torch:
        return restoring_environment()
    from shoal.torch._nn.random_state import preserving_process_state

    return preserving_process_state()


def _variables_for(assignment: Assignment) -> dict[str, str]:
    """As torchrun sets them. There is no MASTER_PORT, because the group is made already."""
    values: Mapping[str, object] = {
        **_worker.rank_variables(assignment.context),
        "MASTER_ADDR": assignment.master,
        "OMP_NUM_THREADS": assignment.threads,
        # Otherwise each process of Accelerate and Transformers would train alone.
        **({"ACCELERATE_USE_CPU": "true"} if assignment.device == "cpu" else {}),
    }
    return {name: str(value) for name, value in values.items()}


def _lines_of(frame: FrameType | None) -> list[tuple[str, int]]:
    """The file and the line of it and of each caller."""
    return [(each.f_code.co_filename, line) for each, line in traceback.walk_stack(frame)] if frame else []
