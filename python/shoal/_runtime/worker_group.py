"""Live workers that run a user's own loop, as the driver starts, calls and replaces them."""

from __future__ import annotations

import pickle
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from shoal import _core
from shoal._common.errors import InputError, from_engine
from shoal._common.reporting import Reporter
from shoal._common.resources import available_cores, check_gpus, current_cluster, is_ray_client
from shoal._common.signals import deferring_signals
from shoal._common.worker import TrainContext
from shoal._compat.error_texts import is_collective_timeout
from shoal._runtime.agent_group import Gang
from shoal._runtime.launchers.base import LOOPBACK, Launcher, Place, master_of
from shoal._runtime.launchers.in_caller import InCallerLauncher
from shoal._runtime.launchers.local import LocalLauncher
from shoal._runtime.payload import Inherited, Parcel, Payload
from shoal._runtime.program_rank import STILL_SECONDS, Assignment, ProgramRank
from shoal._runtime.stall_detection import GroupRequestHandler
from shoal._runtime.start_method import FORK, SPAWN, unsafe_libraries

# Each of them reads all gradients.
_MOST_IN_SHARED_MEMORY = 8


@dataclass(frozen=True)
class GroupOptions:
    engine: _core.TrainOptions
    """Its resources, recovery, timeouts and seed count."""
    backend: str | None
    use_gpu: bool
    in_caller: bool


class WorkerLostError(Exception):
    def __init__(self, rank: int, message: str) -> None:
        super().__init__(message)
        self.rank = rank


class WorkerGroup:
    """Any failure of a call dismisses the workers, and `start` gives new ones."""

    def __init__(self, options: GroupOptions, handler: GroupRequestHandler, reporter: Reporter) -> None:
        engine = options.engine
        self._options, self._handler, self._reporter = options, handler, reporter
        self._recovery = _core.Recovery(engine.recovery, engine.resources.workers)
        self._threads = engine.resources.threads or max(available_cores() // engine.resources.workers, 1)
        self.least = engine.recovery.min_workers or engine.resources.workers
        self.launcher = self._make_launcher()
        self._gang: Gang | None = None
        self._interruptions: list[BaseException] = []
        self._last_loss = ""
        self._shared: Inherited | None = None
        self.size = 0
        """0 while there are no workers."""

    @property
    def restarts(self) -> int:
        return self._recovery.restarts

    @property
    def forks(self) -> bool:
        return isinstance(self._inner, LocalLauncher) and self._inner.forks

    def start(self, program: Parcel) -> None:
        """Returns when all have joined the process group."""
        if self._options.backend and self.forks:
            from shoal._compat.torch import preload_optimizer_imports

            preload_optimizer_imports()
        self.launcher.resize(self.least, self._most_now())
        workers = self._most_now()
        if self.forks and self._options.backend and 1 < workers <= _MOST_IN_SHARED_MEMORY:
            self._shared = Inherited(_core.SharedGather(workers, workers * self._threads <= available_cores()))
        try:
            places = self._start_agents()
            self.size = len(places)
            self._recovery.found(self.size, time.monotonic())
            self._gang = Gang(self.launcher, places, self._handler, self._options.engine.timeout, self._interruptions)
            self._gang.stage(ProgramRank, [self._assignment(program, rank, places) for rank in range(self.size)])
            meeting = self._follow()[-1]
            if self._options.backend:
                self._gang.begin("join", [(meeting,)] * self.size)
                self._follow()
        except BaseException:
            self.dismiss()
            raise

    def call(self, method: str, *arguments: Any, what: str = "the arguments") -> list[Any]:
        """Of the program, on all ranks. `what` is as for a `Payload`."""
        assert self._gang is not None
        payload = Payload(arguments, what)
        try:
            self._gang.begin("call", [(method, payload)] * self.size)
            return [pickle.loads(each) for each in self._follow()]
        except BaseException:
            self.dismiss()
            raise

    def after_loss(self, loss: WorkerLostError, outlook: str) -> None:
        """Throws if the run must end."""
        self._last_loss = str(loss)
        may_shrink = not current_cluster()
        self._recovery.after_loss(loss.rank, str(loss), time.monotonic(), may_shrink)
        self._reporter.log(f"{loss} {outlook}", is_warning=True)
        self.launcher.release()

    def may_grow(self) -> bool:
        return self._recovery.wants_to_grow(time.monotonic()) and self.launcher.has_room_for_more()

    def grow(self) -> None:
        self.dismiss()
        self._recovery.grow(time.monotonic())

    def dismiss(self) -> None:
        self._gang, self.size = None, 0
        self._interruptions.clear()
        if self._shared is not None:
            self._shared.open().abort()
        self._shared = None
        self.launcher.dismiss()
        self._handler.clear()

    def close(self) -> None:
        self.dismiss()
        self.launcher.release()

    def _most_now(self) -> int:
        """A cluster gives what it has room for."""
        return self._options.engine.resources.workers if current_cluster() else self._recovery.workers

    def _make_launcher(self) -> Launcher:
        options, engine = self._options, self._options.engine
        if _core.Launch.of_this_process() is not None:
            raise InputError("this trainer starts its own workers. Run the script with python, and no launcher.")
        self._inner: Launcher
        if cluster := current_cluster():
            from shoal._runtime.ray.launcher import RayLauncher

            if options.in_caller and (is_ray_client() or options.use_gpu):
                raise InputError("on Ray, rank_0_in_caller needs this process on a node of the cluster, and no GPUs.")
            self._inner = RayLauncher(cluster, engine, options.use_gpu)
        elif options.use_gpu:
            check_gpus(engine.resources.workers)
            self._inner = LocalLauncher(0, self._threads, engine.timeout, SPAWN)
        else:
            starts_none = options.in_caller and engine.resources.workers == 1
            self._inner = LocalLauncher(0, self._threads, engine.timeout, FORK if starts_none else None, True)
        return InCallerLauncher(self._inner, self._threads) if options.in_caller else self._inner

    def _start_agents(self) -> list[Place]:
        distributed = sys.modules.get("torch.distributed")
        if self._options.in_caller and self._options.backend and distributed and distributed.is_initialized():
            raise InputError("rank_0_in_caller needs PyTorch's process group, which this process uses. End that first.")
        return self.launcher.start_after(self._last_loss, self._reporter, lambda: None)

    def _assignment(self, program: Parcel, rank: int, places: Sequence[Place]) -> Assignment:
        options, place = self._options, places[rank]
        hosts = [each.host for each in places]
        lane = hosts[:rank].count(place.host)
        node = list(dict.fromkeys(hosts)).index(place.host)
        context = TrainContext(rank, len(places), lane, hosts.count(place.host), node)
        master = master_of(places)
        address = LOOPBACK if master == LOOPBACK else place.address
        return Assignment(
            program,
            context,
            address,
            master,
            sees_all=isinstance(self._inner, LocalLauncher),
            threads=place.cores or 1,
            backend=options.backend,
            device=f"cuda:{lane}" if options.use_gpu else "cpu",
            seed=options.engine.loop.seed,
            timeout=options.engine.timeout + STILL_SECONDS,
            shared_memory=self._shared,
            unsafe_libraries=unsafe_libraries() if self.forks and not (options.in_caller and rank == 0) else [],
        )

    def _follow(self) -> list[Any]:
        gang = self._gang
        assert gang is not None
        with deferring_signals(self._interruptions):
            self._until(gang, lambda: gang.errors or self._handler.check(self.size, set(gang.values)))  # type: ignore[func-returns-value]
            # Behind an echo there is a loss or an error, unless all the others still answer.
            since = time.monotonic()
            self._until(
                gang,
                lambda: (
                    gang.errors.keys() - self._handler.echoes
                    or all(gang.answered_call_at.get(rank, 0) > since for rank in gang.busy)
                ),
            )
        if self._interruptions:
            raise self._interruptions[0]
        if gang.lost:
            raise WorkerLostError(*gang.first_loss())
        if causes := gang.errors.keys() - self._handler.echoes:
            raise gang.errors[min(causes)]
        if gang.errors:
            raise self._explained(min(gang.errors), gang)
        return [gang.values[rank] for rank in range(self.size)]

    def _until(self, gang: Gang, condition: Callable[[], object]) -> None:
        gang.follow(until=lambda: gang.lost or self._interruptions or condition())

    def _explained(self, rank: int, gang: Gang) -> BaseException:
        error = gang.errors[rank]
        if not is_collective_timeout(error) or not gang.busy:
            return error
        late, timeout = min(gang.busy), self._options.engine.timeout
        message = f"rank {rank} has waited {timeout:g} s for rank {late}"
        explained = from_engine(
            "WorkerError", f"{message}{self._handler.place_of(late)}. If it is only slow, raise --timeout.", late
        )
        explained.__cause__ = error
        return explained
