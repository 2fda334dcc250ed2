"""Starts each worker as a Ray actor."""

from __future__ import annotations

import collections
import contextlib
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from shoal import _core
from shoal._common.deadline import Deadline, DeadlineExceededError
from shoal._common.errors import InputError, Message, Option, ResourceError, message_of, worker_error
from shoal._common.reporting import Reporter
from shoal._common.resources import Cluster
from shoal._compat.error_texts import is_out_of_memory
from shoal._compat.ray import HEAD_NODE_RESOURCE
from shoal._data.blocks import BlockSource
from shoal._data.ray_blocks import RayBlocks
from shoal._data.sources import Dataset
from shoal._runtime.agent import Command
from shoal._runtime.launchers.base import Answers, Launcher, WorkerLocation
from shoal._runtime.launchers.ray.placement import Placement, Slot
from shoal._runtime.payload import Payload, PickledPayload

_MOST_STARTS = 3
_CLEANUP_SECONDS = 10
_IMPORT_ADVICE = (
    "Install what it imports on every node, or ship it: environ_validate(..., runtime_env={'working_dir': '.'})."
)

T = TypeVar("T")


def _actor_class() -> Any:
    """Returns a class that is pickled whole, so that it can tell what is wrong with a node that lacks Shoal."""

    class ShoalWorker:
        """The Ray actor that holds one worker's `Agent`."""

        def set_up(self) -> dict[str, Any]:
            import importlib
            import os
            import socket

            import ray

            info = {
                "node": ray.get_runtime_context().get_node_id(),
                "address": ray.util.get_node_ip_address(),
                "name": socket.gethostname(),
                "gpus": os.environ.get("CUDA_VISIBLE_DEVICES") if ray.get_gpu_ids() else None,
            }
            try:
                # The node may have any release of Shoal, and this is how each of them tells its version.
                info["version"] = importlib.import_module("shoal").__version__
                from shoal._core import host_identity
                from shoal._runtime.agent import Agent
            except Exception as error:
                return {**info, "fault": f"{type(error).__name__}: {error}"}
            self._agent = Agent(_IMPORT_ADVICE)
            return {**info, "host": host_identity()}

        def poll(self, commands: Any) -> Any:
            return self._agent.poll(commands)

    return ray.remote(ShoalWorker)


class RayLauncher(Launcher):
    """Starts each worker as an actor in a placement group of a Ray cluster, and polls it through actor calls."""

    is_cluster = True

    def __init__(self, cluster: Cluster, options: _core.TrainOptions, use_gpu: bool) -> None:
        if not ray.is_initialized():
            raise InputError("Ray has been shut down. Call environ_validate again, with or without a cluster.")
        self._options = options
        self._placement = Placement(cluster, options, use_gpu)
        self._class = _actor_class()
        self._blocks: weakref.WeakValueDictionary[int, RayBlocks] = weakref.WeakValueDictionary()
        self._actors: list[Any] = []
        self._polls: dict[Any, int] = {}
        self._addresses: list[str] = []
        self._may_have_lost_blocks = False
        self._is_disconnected = False

    def _share_rows(self, data: Any) -> Any:
        if isinstance(data, Dataset | BlockSource):
            return data
        blocks = RayBlocks.of(data, self._options.timeout)
        self._blocks[id(blocks)] = blocks
        return blocks

    def pack(self, value: object, what: str) -> Payload:
        return PickledPayload(value, what, lambda content: self._call(lambda: ray.put(content)))

    def driver_location(self) -> WorkerLocation:
        return WorkerLocation(_core.host_identity(), ray.util.get_node_ip_address())

    def start(self, least: int, most: int, reporter: Reporter, check: Callable[[], None]) -> list[WorkerLocation]:
        deadline = Deadline(self._options.timeout)

        def extend_and_check() -> None:
            deadline.extend()
            check()

        return self._call(lambda: self._start(least, most, reporter, extend_and_check), deadline)

    def _start(self, least: int, most: int, reporter: Reporter, check: Callable[[], None]) -> list[WorkerLocation]:
        for starts in range(1, _MOST_STARTS + 1):
            # Ray makes lost blocks again with CPUs that the workers would hold.
            for blocks in list(self._blocks.values()) if self._may_have_lost_blocks else ():
                blocks.restore(check)
            self._may_have_lost_blocks = False
            try:
                infos = self._start_actors(self._placement.reserve(least, most, reporter, check), check)
                break
            except (ray.exceptions.RayError, TimeoutError) as error:
                # A node may have gone since the room was found.
                self.stop()
                self.release()
                if starts == _MOST_STARTS or isinstance(error, ray.exceptions.RuntimeEnvSetupError | TimeoutError):
                    raise worker_error(0, Message("Ray could not start the workers: ", message_of(error))) from None
                check()
        _check_versions(infos)

        # Rank 0 holds the run's state, and the head is the node that is least likely to be taken away.
        heads = {node["NodeID"] for node in ray.nodes() if HEAD_NODE_RESOURCE in node["Resources"]}
        first = next((each["host"] for each in infos if each["node"] in heads), infos[0]["host"])
        order = sorted(range(len(infos)), key=lambda i: (infos[i]["host"] != first, infos[i]["host"]))
        self._actors, infos = [self._actors[i] for i in order], [infos[i] for i in order]
        self._addresses = [each["address"] for each in infos]
        self._place_servers(infos, reporter)
        cores = int(self._placement.bundle["CPU"])
        return [WorkerLocation(each["host"], each["address"], cores, each["gpus"]) for each in infos]

    def _start_actors(self, slots: Sequence[Slot], check: Callable[[], None]) -> list[dict[str, Any]]:
        for group, index in slots:
            needs = {"num_cpus": self._placement.bundle["CPU"], "num_gpus": self._placement.bundle.get("GPU", 0)}
            strategy = PlacementGroupSchedulingStrategy(group, index)
            self._actors.append(self._class.options(scheduling_strategy=strategy, **needs).remote())
        calls = pending = [actor.set_up.remote() for actor in self._actors]
        deadline = time.monotonic() + self._options.timeout
        while pending:
            check()
            if time.monotonic() > deadline:
                fault = f"{len(pending)} had not started after {self._options.timeout:g} s"
                raise TimeoutError(Message(f"{fault}: see ", Option("--timeout"), "."))
            ready, pending = ray.wait(pending, num_returns=len(pending), timeout=0.1)
            ray.get(ready)
        infos: list[dict[str, Any]] = ray.get(calls)
        return infos

    def _place_servers(self, infos: Sequence[dict[str, Any]], reporter: Reporter) -> None:
        nodes = list({each["host"]: each["node"] for each in infos}.values())
        servers = dict(zip(nodes, _core.servers_by_host(self._options.strategy, len(nodes)), strict=True))
        sharing = self._placement.reserve_for_servers(servers)
        counts = collections.Counter(self._addresses)
        places = ", ".join(f"{count} worker{'s' * (count > 1)} on {address}" for address, count in counts.items())
        shared = f"; {sharing} server{'s share' if sharing > 1 else ' shares'} the workers' CPUs" if sharing else ""
        reporter.log(Message(f"cluster  {places}; ", self._placement.describe_share(), shared))

    def send(self, rank: int, commands: Sequence[Command]) -> None:
        self._call(lambda: self._polls.update({self._actors[rank].poll.remote(commands): rank}))

    def receive(self, seconds: float) -> Answers:
        return self._call(lambda: self._receive(seconds))

    def _receive(self, seconds: float) -> Answers:
        ready, rest = ray.wait(list(self._polls), timeout=seconds)
        if ready and rest:
            ready += ray.wait(rest, num_returns=len(rest), timeout=0)[0]
        answers: Answers = {}
        for call in ready:
            rank = self._polls.pop(call)
            try:
                answers[rank] = ray.get(call)
            except (ray.exceptions.RayActorError, ray.exceptions.ObjectLostError) as error:
                state = "has died" if isinstance(error, ray.exceptions.ActorDiedError) else "cannot be reached"
                cause = ", for lack of memory" if is_out_of_memory(error) else ""
                answers[rank] = f"its actor on {self._addresses[rank]} {state}{cause}"
            except ray.exceptions.OutOfMemoryError:
                answers[rank] = f"Ray killed its actor on {self._addresses[rank]}, for lack of memory"
        return answers

    def stop(self) -> None:
        def kill() -> None:
            while self._actors and ray.is_initialized():
                ray.kill(self._actors.pop())
            self._polls = {}

        self._clean_up(kill)

    def has_room_for_more(self) -> bool:
        return self._call(self._placement.has_more)

    def release(self) -> None:
        self._clean_up(self._placement.release)
        self._may_have_lost_blocks = True

    def _clean_up(self, action: Callable[[], None]) -> None:
        """Ignores a lost connection, because Ray frees what a driver held when it loses that driver."""
        if not self._is_disconnected:
            with contextlib.suppress(ResourceError):
                self._call(action, Deadline(min(self._options.timeout, _CLEANUP_SECONDS)))

    def _call(self, function: Callable[[], T], deadline: Deadline | None = None) -> T:
        """Calls into Ray with a deadline, because Ray itself waits for a lost head for up to ten minutes."""
        deadline = deadline or Deadline(self._options.timeout)
        try:
            return deadline.call(function)
        except DeadlineExceededError:
            fault = f"Ray's head has not answered for {deadline.seconds:g} s"
        except ConnectionError:
            fault = "the connection to Ray's head is lost"
        self._is_disconnected = True
        advice = "A run with ", Option("--out"), " can go on from its checkpoint, with ", Option("--resume"), "."
        raise ResourceError(Message(f"{fault}. ", *advice))


def _check_versions(infos: Sequence[dict[str, Any]]) -> None:
    faults = {}
    for each in infos:
        node = f"node {each['address']} ({each['name']})"
        if each.get("version", _core.version()) != _core.version():
            faults[node] = f"{node} has Shoal {each['version']}"
        elif "fault" in each:
            faults[node] = f"{node} cannot import Shoal ({each['fault']})"
    if faults:
        raise InputError(f"{'; '.join(faults.values())}. Install Shoal {_core.version()} on every node.")
