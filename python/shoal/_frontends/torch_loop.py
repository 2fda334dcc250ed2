"""Joins the workers of a user's training loop in a PyTorch process group.

This module imports PyTorch late, because a worker must first get its GPUs and threads, and a driver may not need it.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Iterator
from typing import Any

from shoal import _core
from shoal._common.errors import InputError, Message, Option, worker_error
from shoal._common.resources import available_cores
from shoal._compat.error_texts import is_collective_timeout
from shoal._runtime.payload import InheritedPayload, Payload
from shoal._runtime.user_loop.driver import LoopDriver
from shoal._runtime.user_loop.request_handler import LoopRequestHandler
from shoal._runtime.user_loop.runner import LoopRunner
from shoal._runtime.worker_group import WorkerGroup

# Each worker that exchanges gradients through shared memory reads those of all others.
_MOST_IN_SHARED_MEMORY = 8


def preload_torch() -> None:
    """Imports, once before forking, what each worker would otherwise import for itself."""
    importlib.import_module("shoal.torch._parallel.process_group")
    from shoal._compat.torch import preload_optimizer_imports

    preload_optimizer_imports()


class TorchLoopRunner(LoopRunner):
    """A `LoopRunner` that also creates, joins and leaves the workers' `torch.distributed` process group."""

    _group: Any = None

    def create_group(self, shared: Payload | None, are_all_local: bool) -> str:
        """Prepares the process group and any `shared` memory. The last rank returns where all will meet."""
        with self._as_worker():
            from shoal.torch._parallel.collectives import Collectives
            from shoal.torch._parallel.process_group import ProcessGroup

            self.worker.exchange = Collectives(shared.load() if shared else None, self.rank)
            self._group = ProcessGroup(self._setup.address, self.rank, self._setup.context.world_size, are_all_local)
            return str(self._group.rendezvous)

    def join(self, rendezvous: str, backend: str) -> None:
        import torch

        with self._as_worker():
            torch.set_num_threads(self._setup.threads)
            self._group.join(rendezvous, backend, self._setup.timeout, self.worker.device)

    def close(self) -> None:
        if self._group is not None:
            self._group.leave()

    def _count_collectives(self) -> int:
        return int(self._group.collectives() + self.worker.exchange.count) if self._group else 0

    def _is_connection_error(self, error: BaseException) -> bool:
        return self._group is not None and bool(self._group.is_connection_error(error))

    @contextlib.contextmanager
    def _preserving_driver(self) -> Iterator[None]:
        import torch

        from shoal.torch._nn.random_state import preserving_process_state

        with preserving_process_state():
            torch.set_num_threads(self._setup.threads)
            if self._group is not None:
                # NCCL connects only at its first collective, which may be in any task.
                self._group.name_interface()
            yield


class TorchLoopDriver(LoopDriver):
    """Drives a user's program on workers that have joined a PyTorch process group.

    A few forked workers also get shared memory, through which they average gradients faster.

    Args:
        backend: Workers with GPUs use NCCL unless this is "gloo". Tensors on the CPU always go through Gloo.
    """

    _runner = TorchLoopRunner

    def __init__(
        self,
        options: _core.TrainOptions,
        handler: LoopRequestHandler,
        use_gpu: bool,
        rank_0_in_caller: bool,
        backend: str = "auto",
    ) -> None:
        super().__init__(options, handler, use_gpu, rank_0_in_caller)
        self._backend = "cuda:nccl,cpu:gloo" if use_gpu and backend != "gloo" else "gloo"

    def start(self, program: Payload) -> None:
        """Returns when all workers have loaded the program and joined the process group."""
        distributed = sys.modules.get("torch.distributed")
        if self._rank_0_in_caller and distributed and distributed.is_initialized():
            raise InputError("rank_0_in_caller needs PyTorch's process group, which this process uses. End that first.")
        workers, shared = self.controller.wanted_workers, None
        if self.launcher.forks:
            preload_torch()
            if 1 < workers <= _MOST_IN_SHARED_MEMORY:
                shared = InheritedPayload(_core.SharedGather(workers, workers * self._threads <= available_cores()))
        super().start(program)
        if shared and self.controller.group:
            # Rank 0 may be a thread of this process that waits for the others there.
            self.controller.group.before_stop = shared.load().abort
        with self._stopping_on_failure():
            rendezvous = self._run_task("create_group", lambda rank: (shared, not self.launcher.is_cluster))[-1]
            self._run_task("join", lambda rank: (rendezvous, self._backend))

    def _explain(self, rank: int, group: WorkerGroup) -> BaseException:
        error = group.errors[rank]
        if not is_collective_timeout(error) or not group.busy:
            return error
        late = min(group.busy)
        message = f"rank {rank} has waited {self._options.timeout:g} s for rank {late}{self._handler.source_line(late)}"
        explained = worker_error(late, Message(f"{message}. If it is only slow, raise ", Option("--timeout"), "."))
        explained.__cause__ = error
        return explained
