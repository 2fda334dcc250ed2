"""Reserves the resources of a run on a Ray cluster, in placement groups."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from shoal import _core
from shoal._common.errors import Message, Option, ResourceError
from shoal._common.reporting import Reporter
from shoal._common.resources import Cluster
from shoal._compat.ray import is_starting_nodes

Bundle = dict[str, float]
Slot = tuple[PlacementGroup, int]

_USUAL_JOIN_SECONDS = 60
_LONGEST_SCALING_SECONDS = 1800
_AUTOSCALER_SECONDS = 15
"""An autoscaler has begun to start nodes after so long, if it has any that suit the request."""
_QUIET_SECONDS = 3
_PLACING_SECONDS = 1


class Placement:
    """Holds the Ray placement groups that reserve CPUs and GPUs for a run's workers and parameter servers.

    One group has the workers that the run needs. Each further worker has its own, which waits until there is room. An
    autoscaler sees those that wait.
    """

    def __init__(self, cluster: Cluster, options: _core.TrainOptions, use_gpu: bool) -> None:
        self._cluster, self._options, self._use_gpu = cluster, options, use_gpu
        self._groups: list[PlacementGroup] = []
        self._waiting: list[PlacementGroup] = []
        self._servers: list[PlacementGroup] = []
        self._slots: list[Slot] = []
        self._looked_at = 0.0
        self.bundle: Bundle = {}
        """Each worker gets these resources."""

    def reserve(self, least: int, most: int, reporter: Reporter, check: Callable[[], None]) -> list[Slot]:
        """Returns a slot for each worker that there is room for now. The groups are kept until `release`."""
        self._release(self._servers)
        if not self._groups:
            self.bundle = {"CPU": self._cpus_for_each(least, most), **({"GPU": 1} if self._use_gpu else {})}
            needed = self._await(least, reporter, check)
            self._slots = [(needed, index) for index in range(least)]
            self._waiting = [self._request([self.bundle]) for _ in range(most - least)]
        has_room = min(most, _count_room(self.bundle, _nodes())) - len(self._slots)
        placed = _placed(self._waiting, has_room, _PLACING_SECONDS)
        self._slots += [(group, 0) for group in placed]
        self._waiting = [group for group in self._waiting if group not in placed]
        return self._slots

    def reserve_for_servers(self, servers_by_node: Mapping[str, int]) -> int:
        """Reserves a CPU for each server. Returns how many got none, and so share the workers' CPUs."""
        nodes = [node for node, count in servers_by_node.items() for _ in range(count)]
        free = int(ray.available_resources().get("CPU", 0))
        total = int(sum(node.get("CPU", 0) for node in _nodes()) - len(self._slots) * self.bundle["CPU"])
        if not nodes or min(free, total) < 1:
            return len(nodes)
        self._servers = [
            placement_group([{"CPU": 1}], bundle_label_selector=[{"ray.io/node-id": node}]) for node in nodes
        ]
        placed = _placed(self._servers, len(nodes), _PLACING_SECONDS)
        self._release([group for group in self._servers if group not in placed])
        self._servers = placed
        return len(nodes) - len(placed)

    def has_more(self) -> bool:
        """Returns whether a group that was waiting has been placed."""
        if not self._waiting or time.monotonic() < self._looked_at + _PLACING_SECONDS:
            return False
        self._looked_at = time.monotonic()
        return bool(_placed(self._waiting, 0, 0))

    def release(self) -> None:
        # The groups that wait go first, or they would take the room of the others.
        self._groups.reverse()
        self._release(self._groups)
        self._release(self._servers)
        self._waiting, self._slots = [], []

    @staticmethod
    def _release(groups: list[PlacementGroup]) -> None:
        while groups and ray.is_initialized():
            remove_placement_group(groups.pop(0))

    def _request(self, bundles: list[Bundle]) -> PlacementGroup:
        self._groups.append(placement_group(bundles, "PACK"))
        return self._groups[-1]

    def _cpus_for_each(self, least: int, most: int) -> int:
        if self._options.resources.threads:
            return self._options.resources.threads
        nodes = _nodes()
        servers = sum(_core.servers_by_host(self._options.strategy, 1))
        wanted = ((self._cluster.cpus or 0) - servers) // most
        if _count_room({"CPU": 1}, nodes) < least and not self._cluster.is_own:
            # The nodes are yet to come, and an autoscaler picks them by what is asked for.
            return max(wanted, 1)
        return next((cpus for cpus in range(wanted, 1, -1) if _count_room({"CPU": cpus}, nodes) >= most), 1)

    def _await(self, least: int, reporter: Reporter, check: Callable[[], None]) -> PlacementGroup:
        """Returns a group for `least` workers, once Ray has placed it.

        A cluster that is too small gets time to grow, and a busy one to finish other work.
        """
        options, told = self._options, ""
        began_at = requested_at = looked_at = scaling_at = time.monotonic()
        to_grow = 0 if self._cluster.is_own else options.join_timeout or min(options.timeout, _USUAL_JOIN_SECONDS)
        group = self._request([self.bundle] * least)
        while not _placed([group], 1, 0.2):
            check()
            now, is_busy = time.monotonic(), _count_room(self.bundle, _nodes()) >= least
            if not is_busy and not self._cluster.is_own and now > looked_at + _QUIET_SECONDS:
                looked_at, scaling_at = now, now if is_starting_nodes() else scaling_at
            longest_wait = (options.join_timeout or options.timeout) if is_busy else to_grow
            waits_for = f"{self._describe(least)} on the cluster"
            if scaling_at > began_at and not options.join_timeout and now < scaling_at + longest_wait:
                longest_wait = max(longest_wait, _LONGEST_SCALING_SECONDS)
                waits_for = f"the autoscaler's nodes, with {self._describe(least)}"
            if now > began_at + longest_wait:
                raise ResourceError(self._describe_lack(least, max(longest_wait, round(scaling_at - began_at))))
            if now > began_at + _QUIET_SECONDS and waits_for != told:
                reporter.log(f"waiting  up to {longest_wait:g} s for {(told := waits_for)}")
            can_ask_less = self.bundle["CPU"] > 1 and not options.resources.threads and not is_busy
            if can_ask_less and now > max(requested_at, scaling_at) + _AUTOSCALER_SECONDS:
                self._release(self._groups)
                self.bundle["CPU"] //= 2
                group, requested_at = self._request([self.bundle] * least), now
        return group

    def describe_share(self) -> Message:
        """Says what each worker has, and how to give it more if nobody has chosen that."""
        has_chosen = self._cluster.cpus or self._options.resources.threads
        return Message(
            f"each has {self._describe(1)}", *([] if has_chosen else [", and ", Option("--threads"), " gives more"])
        )

    def _describe(self, workers: int) -> str:
        return " and ".join(_counted(amount * workers, name) for name, amount in self.bundle.items())

    def _describe_lack(self, least: int, waited: float) -> str:
        nodes, free = _nodes(), ray.available_resources()
        has = " and ".join(
            f"{_counted(sum(node.get(name, 0) for node in nodes), name)} ({free.get(name, 0):g} free)"
            for name in self.bundle
        )
        lacks_gpus = self._use_gpu and not any(node.get("GPU") for node in nodes)
        remedies = ["train without use_gpu" if lacks_gpus else Message("lower ", Option("--workers"))]
        if self.bundle["CPU"] > 1 and not lacks_gpus:
            remedies.append(Message(", or lower ", Option("--threads")))
        if waited or not lacks_gpus:
            wait = Message(Option("--join-timeout"), f" to wait longer than {waited:g} s")
            remedies.append(Message(", or raise ", wait if waited else "n_cpus"))
        return Message(
            f"the run needs {self._describe(least)}, for {_counted(least, 'worker')} with"
            f" {self._describe(1)} each, but the cluster has {has} on {_counted(len(nodes), 'node')}."
            " You can ",
            *remedies,
            ".",
        )


def _counted(amount: float, noun: str) -> str:
    return f"{amount:g} {noun}{'' if amount == 1 else 's'}"


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _count_room(bundle: Bundle, nodes: Sequence[Mapping[str, float]]) -> int:
    """Returns how many bundles would fit on the nodes if those had nothing else to do."""
    return sum(min(int(node.get(name, 0) // amount) for name, amount in bundle.items()) for node in nodes)


def _placed(groups: Sequence[PlacementGroup], expected: int, seconds: float) -> list[PlacementGroup]:
    """Returns the groups that Ray has placed, after waiting up to `seconds` until there are as many as `expected`."""
    deadline = time.monotonic() + seconds
    while True:
        states: list[Any] = [ray.util.placement_group_table(group)["state"] for group in groups]
        placed = [group for group, state in zip(groups, states, strict=True) if state == "CREATED"]
        if len(placed) >= expected or time.monotonic() > deadline:
            return placed
        time.sleep(0.01)
