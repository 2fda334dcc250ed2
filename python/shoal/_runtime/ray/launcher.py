"""Agents as Ray's actors, one for each worker."""

from __future__ import annotations

import collections
import contextlib
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from shoal import _core
from shoal._common.errors import InputError, ResourceError, from_engine
from shoal._common.reporting import Reporter
from shoal._common.resources import Cluster
from shoal._compat.error_texts import is_out_of_memory
from shoal._compat.ray import HEAD_NODE_RESOURCE
from shoal._data.pieces import Pieces
from shoal._data.ray_blocks import Blocks
from shoal._data.sources import Dataset
from shoal._runtime.agent import Command
from shoal._runtime.channel import Message
from shoal._runtime.launchers.base import Launcher, Place
from shoal._runtime.payload import Parcel, Payload
from shoal._runtime.ray.deadlines import Lifeline
from shoal._runtime.ray.placement import Room

_MOST_STARTS = 3
_TIDYING_SECONDS = 10


def _actor_class() -> Any:
    """It is defined here so that it is pickled whole, and can tell what is wrong with a node that lacks Shoal."""

    class ShoalWorker:
        def greet(self) -> dict[str, Any]:
            import os
            import socket

            import ray

            facts = {
                "node": ray.get_runtime_context().get_node_id(),
                "address": ray.util.get_node_ip_address(),
                "name": socket.gethostname(),
                "gpus": os.environ.get("CUDA_VISIBLE_DEVICES") if ray.get_gpu_ids() else None,
            }
            try:
                import shoal

                facts["version"] = shoal.__version__
                from shoal._runtime.agent import Agent
            except Exception as error:
                return {**facts, "fault": f"{type(error).__name__}: {error}"}
            self._agent = Agent()
            return {**facts, "host": shoal._core.host_identity()}

        def exchange(self, commands: Any) -> Any:
            return self._agent.exchange(commands)

    return ray.remote(ShoalWorker)


class RayLauncher(Launcher):
    replaces_agents = True

    def __init__(self, cluster: Cluster, options: _core.TrainOptions, use_gpu: bool) -> None:
        if not ray.is_initialized():
            raise InputError("Ray has been shut down. Call environ_validate again, with or without a cluster.")
        self._options = options
        self._room = Room(cluster, options, use_gpu)
        self._class = _actor_class()
        self._blocks: weakref.WeakValueDictionary[int, Blocks] = weakref.WeakValueDictionary()
        self._actors: list[Any] = []
        self._calls: dict[Any, int] = {}
        self._addresses: list[str] = []
        self._has_lost = False
        self._lifeline = Lifeline(options.timeout)

    def _carry_rows(self, data: Any) -> Any:
        if isinstance(data, Dataset | Pieces):
            return data
        blocks = Blocks.of(data, self._options.timeout)
        self._blocks[id(blocks)] = blocks
        return blocks

    def pack(self, value: object, what: str) -> Parcel:
        return Payload(value, what, lambda content: self._lifeline.call(lambda: ray.put(content)))

    def resize(self, least: int, most: int) -> None:
        self._room.resize(least, most)

    def own_place(self) -> Place:
        return Place(_core.host_identity(), ray.util.get_node_ip_address(), None)

    def start(self, reporter: Reporter, poll: Callable[[], None]) -> list[Place]:
        def beat_and_poll() -> None:
            self._lifeline.beat()
            poll()

        return self._lifeline.call(lambda: self._start(reporter, beat_and_poll))

    def _start(self, reporter: Reporter, poll: Callable[[], None]) -> list[Place]:
        for starts in range(1, _MOST_STARTS + 1):
            # Ray makes lost blocks again with CPUs that the workers would hold.
            for blocks in list(self._blocks.values()) if self._has_lost else ():
                blocks.restore(poll)
            self._has_lost = False
            try:
                greetings = self._start_actors(reporter, poll)
                break
            except (ray.exceptions.RayError, TimeoutError) as error:
                # A node may have gone since the room was found.
                self.dismiss()
                self.release()
                if starts == _MOST_STARTS or isinstance(error, ray.exceptions.RuntimeEnvSetupError | TimeoutError):
                    raise from_engine("WorkerError", f"Ray could not start the workers: {error}") from None
        _check_versions(greetings)

        # Rank 0 holds the run's state, and the head is the node that is least likely to be taken away.
        heads = {node["NodeID"] for node in ray.nodes() if HEAD_NODE_RESOURCE in node["Resources"]}
        first = next((each["host"] for each in greetings if each["node"] in heads), greetings[0]["host"])
        order = sorted(range(len(greetings)), key=lambda i: (greetings[i]["host"] != first, greetings[i]["host"]))
        self._actors, greetings = [self._actors[i] for i in order], [greetings[i] for i in order]
        self._addresses = [each["address"] for each in greetings]
        self._place_servers(greetings, reporter)
        cores = int(self._room.bundle["CPU"])
        return [Place(each["host"], each["address"], cores, each["gpus"]) for each in greetings]

    def _start_actors(self, reporter: Reporter, poll: Callable[[], None]) -> list[dict[str, Any]]:
        for group, index in self._room.reserve(reporter, poll):
            needs = {"num_cpus": self._room.bundle["CPU"], "num_gpus": self._room.bundle.get("GPU", 0)}
            strategy = PlacementGroupSchedulingStrategy(group, index)
            self._actors.append(self._class.options(scheduling_strategy=strategy, **needs).remote())
        calls = pending = [actor.greet.remote() for actor in self._actors]
        deadline = time.monotonic() + self._options.timeout
        while pending:
            poll()
            if time.monotonic() > deadline:
                raise TimeoutError(f"{len(pending)} had not started after {self._options.timeout:g} s: see --timeout.")
            ready, pending = ray.wait(pending, num_returns=len(pending), timeout=0.1)
            ray.get(ready)
        greetings: list[dict[str, Any]] = ray.get(calls)
        return greetings

    def _place_servers(self, greetings: Sequence[dict[str, Any]], reporter: Reporter) -> None:
        nodes = list({each["host"]: each["node"] for each in greetings}.values())
        servers = dict(zip(nodes, _core.servers_by_host(self._options.strategy, len(nodes)), strict=True))
        sharing = self._room.reserve_for_servers(servers)
        counts = collections.Counter(self._addresses)
        reporter.log(
            "cluster  "
            + ", ".join(f"{count} worker{'s' * (count > 1)} on {address}" for address, count in counts.items())
            + (f"; {sharing} server{'s share' if sharing > 1 else ' shares'} the workers' CPUs" if sharing else "")
        )

    def send(self, rank: int, commands: Sequence[Command]) -> None:
        self._lifeline.call(lambda: self._calls.update({self._actors[rank].exchange.remote(commands): rank}))

    def receive(self, seconds: float) -> dict[int, list[Message] | str]:
        return self._lifeline.call(lambda: self._receive(seconds))

    def _receive(self, seconds: float) -> dict[int, list[Message] | str]:
        ready, rest = ray.wait(list(self._calls), timeout=seconds)
        if ready and rest:
            ready += ray.wait(rest, num_returns=len(rest), timeout=0)[0]
        answers: dict[int, list[Message] | str] = {}
        for call in ready:
            rank = self._calls.pop(call)
            try:
                answers[rank] = ray.get(call)
            except (ray.exceptions.RayActorError, ray.exceptions.ObjectLostError) as error:
                fate = "has died" if isinstance(error, ray.exceptions.ActorDiedError) else "cannot be reached"
                cause = ", for lack of memory" if is_out_of_memory(error) else ""
                answers[rank] = f"its actor on {self._addresses[rank]} {fate}{cause}"
            except ray.exceptions.OutOfMemoryError:
                answers[rank] = f"Ray killed its actor on {self._addresses[rank]}, for lack of memory"
        return answers

    def dismiss(self) -> None:
        def kill() -> None:
            while self._actors and ray.is_initialized():
                ray.kill(self._actors.pop())
            self._calls = {}

        self._tidy(kill)

    def has_room_for_more(self) -> bool:
        return self._lifeline.call(self._room.has_more)

    def release(self) -> None:
        self._tidy(self._room.release)
        self._has_lost = True

    def _tidy(self, action: Callable[[], None]) -> None:
        """Ray frees what a driver held when it loses that driver."""
        if not self._lifeline.is_cut:
            with contextlib.suppress(ResourceError):
                self._lifeline.call(action, _TIDYING_SECONDS)


def _check_versions(greetings: Sequence[dict[str, Any]]) -> None:
    faults = {}
    for each in greetings:
        node = f"node {each['address']} ({each['name']})"
        if each.get("version", _core.version()) != _core.version():
            faults[node] = f"{node} has Shoal {each['version']}"
        elif "fault" in each:
            faults[node] = f"{node} cannot import Shoal ({each['fault']})"
    if faults:
        raise InputError(f"{'; '.join(faults.values())}. Install Shoal {_core.version()} on every node.")
