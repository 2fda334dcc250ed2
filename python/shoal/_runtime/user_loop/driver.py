"""The driver's side of a training loop that the user has written."""

from __future__ import annotations

import contextlib
import pickle
import time
from collections.abc import Callable, Iterator
from typing import Any

from shoal import _core
from shoal._common.resources import available_cores
from shoal._common.signals import deferring_signals
from shoal._common.worker import TrainContext
from shoal._runtime.controller import Controller
from shoal._runtime.launchers.base import LOOPBACK, master_address
from shoal._runtime.launchers.choice import choose_launcher
from shoal._runtime.payload import Payload, PickledPayload
from shoal._runtime.start_method import unsafe_libraries
from shoal._runtime.user_loop.request_handler import LoopRequestHandler
from shoal._runtime.user_loop.runner import GRACE_SECONDS, LoopRunner, LoopSetup
from shoal._runtime.worker_group import WorkerGroup


class LoopDriver:
    """Keeps a copy of a *program*, which is any object, in each worker of a group, and calls its methods on all.

    A call that fails stops the workers. Within `controller.run`, a lost worker then leads to another attempt.

    Args:
        options: Only their resources, recovery, timeouts and seed count.
    """

    _runner = LoopRunner

    def __init__(
        self, options: _core.TrainOptions, handler: LoopRequestHandler, use_gpu: bool, rank_0_in_caller: bool
    ) -> None:
        self._options, self._handler = options, handler
        self._use_gpu, self._rank_0_in_caller = use_gpu, rank_0_in_caller
        workers = options.resources.workers
        self._threads = options.resources.threads or max(available_cores() // workers, 1)
        self.launcher = choose_launcher(options, self._threads, use_gpu, rank_0_in_caller)
        self.controller = Controller(self.launcher, handler, options, workers)

    @property
    def size(self) -> int:
        """This many workers are running now."""
        return self.controller.group.size if self.controller.group else 0

    def start(self, program: Payload) -> None:
        """Starts the workers, and returns when each has loaded the program, which `launcher` has packed."""
        with self._stopping_on_failure():
            group = self.controller.start_workers(self._runner)
            self._run_task("set_up", lambda rank: (self._setup_for(rank, group, program),))

    def call(self, method: str, *arguments: Any) -> list[Any]:
        """Calls a method of the program on all ranks, with the rank's `LoopRunner` first, and returns their results."""
        payload = PickledPayload(arguments, "the arguments")
        with self._stopping_on_failure():
            return [pickle.loads(each) for each in self._run_task("call", lambda rank: (method, payload))]

    def _explain(self, rank: int, group: WorkerGroup) -> BaseException:
        """Returns what to raise for the broken connection of a rank, when no other rank has failed."""
        return group.errors[rank]

    @contextlib.contextmanager
    def _stopping_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.controller.interruptions.clear()
            self.controller.stop_workers()
            raise

    def _setup_for(self, rank: int, group: WorkerGroup, program: Payload) -> LoopSetup:
        location, master, beside = group.locations[rank], master_address(group.locations), group.ranks_beside(rank)
        node_rank = list(dict.fromkeys(each.host for each in group.locations)).index(location.host)
        is_fork = self.launcher.forks and not (self._rank_0_in_caller and rank == 0)
        return LoopSetup(
            program,
            TrainContext(rank, group.size, beside.index(rank), len(beside), node_rank),
            address=LOOPBACK if master == LOOPBACK else location.address,
            master_address=master,
            threads=location.cores or 1,
            use_gpu=self._use_gpu,
            seed=self._options.loop.seed,
            timeout=self._options.timeout + GRACE_SECONDS,
            unsafe_libraries=unsafe_libraries() if is_fork else [],
        )

    def _run_task(self, task: str, arguments_of: Callable[[int], tuple[Any, ...]]) -> list[Any]:
        """Returns the task's value on each rank, or raises the cause of its failure."""
        group, handler, interruptions = self.controller.group, self._handler, self.controller.interruptions
        assert group is not None

        def has_failed() -> bool:
            if not group.has_failed:
                handler.check_for_stalls(group.size, set(group.values))
            return group.has_failed

        def causes() -> set[int]:
            return group.errors.keys() - handler.disconnected

        group.submit(task, arguments_of)
        with deferring_signals(interruptions):
            group.wait(until=has_failed)
            # Behind a broken connection there is a loss or another rank's error, unless all the others still answer.
            since = time.monotonic()
            group.wait(until=lambda: group.lost or interruptions or causes() or group.are_alive_after(since))
        self.controller.raise_if_interrupted()
        if group.lost:
            raise group.first_loss()
        if group.errors:
            raise group.errors[min(causes())] if causes() else self._explain(min(group.errors), group)
        return [group.values[rank] for rank in range(group.size)]
