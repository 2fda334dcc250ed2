"""Runs functions that need not meet on a Ray cluster, such as the parts of a prediction."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from shoal import _core
from shoal._common.errors import ResourceError
from shoal._common.reporting import Reporter
from shoal._common.resources import Cluster
from shoal._runtime.launchers.ray.placement import Placement, Slot

_MOST_TRIES = 3
_SECONDS_ON_EACH_NODE = 30

T = TypeVar("T")


def run_tasks(
    function: Callable[[int], T], cluster: Cluster, options: _core.TrainOptions, use_gpu: bool, reporter: Reporter
) -> Iterator[tuple[int, T]]:
    """Calls `function` with each number below that of the workers, and yields each number with its result when it ends.

    As many run at once as the cluster has room for. Those that were running when a node was lost start again.
    """
    waiting = collections.deque(range(options.resources.workers))
    placement, remote = Placement(cluster, options, use_gpu), ray.remote(max_retries=0)(function)
    for _ in range(_MOST_TRIES):
        running: dict[Any, tuple[int, Slot]] = {}
        try:
            count = len(waiting)
            slots = placement.reserve(1, count, reporter, lambda: None)
            needs = {"num_cpus": placement.bundle["CPU"], "num_gpus": placement.bundle.get("GPU", 0)}
            while waiting or running:
                taken = [slot for _, slot in running.values()]
                for slot in [each for each in slots if each not in taken][: len(waiting)]:
                    task = remote.options(scheduling_strategy=PlacementGroupSchedulingStrategy(*slot), **needs)
                    number = waiting.popleft()
                    running[task.remote(number)] = number, slot
                for call in ray.wait(list(running), timeout=1)[0]:
                    result = ray.get(call)
                    yield running.pop(call)[0], result
                if waiting and placement.has_more():
                    slots = placement.reserve(1, count, reporter, lambda: None)
            return
        except ray.exceptions.RayError as error:
            waiting.extend(number for number, _ in running.values())
            fault = str(error).strip().splitlines()[-1]
        finally:
            placement.release()
    raise ResourceError(f"the tasks on Ray failed {_MOST_TRIES} times: {fault}")


def run_on_each_node(function: Callable[[], T]) -> list[T]:
    """Calls `function` once on each node that is alive, and returns the results of the calls that succeed in time."""
    remote = ray.remote(num_cpus=0, max_retries=0)(function)
    strategies = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes() if node["Alive"]]
    calls = [remote.options(scheduling_strategy=each).remote() for each in strategies]
    results = []
    for call in ray.wait(calls, num_returns=len(calls), timeout=_SECONDS_ON_EACH_NODE)[0]:
        with contextlib.suppress(ray.exceptions.RayError):
            results.append(ray.get(call))
    return results
