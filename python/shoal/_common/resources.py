"""The cores and the Ray cluster that this process may use, as `environ_validate` or Ray has set them."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import sys
from collections.abc import Iterator

from shoal import _core


@dataclasses.dataclass(frozen=True)
class Cluster:
    """Describes the Ray cluster on which trainers start their workers."""

    cpus: int | None
    """The workers share this many CPUs. If it is None, each has one."""
    is_own: bool
    """It is true if Shoal started the cluster, which no other node will then join."""
    shared_folder: str = ""
    """During a search, its trials share their encoded rows and the driver's files through this folder of each node."""


_cpus: int | None = None
_cluster: Cluster | None = None
_thread_limit: contextvars.ContextVar[int | None] = contextvars.ContextVar("core_limit", default=None)


def set_resources(cpus: int | None, cluster: Cluster | None) -> None:
    """Records the choice that the user made with `environ_validate`, for the whole process."""
    global _cpus, _cluster
    _cpus, _cluster = cpus, cluster


@contextlib.contextmanager
def limiting_cores(count: int) -> Iterator[None]:
    """Limits the trainers that this thread runs to `count` cores, on this machine or on the cluster."""
    token = _thread_limit.set(count)
    try:
        yield
    finally:
        _thread_limit.reset(token)


@contextlib.contextmanager
def sharing_folder(path: str) -> Iterator[None]:
    """Sets the cluster's `shared_folder` for a while."""
    global _cluster
    earlier, _cluster = _cluster, _cluster and dataclasses.replace(_cluster, shared_folder=path)
    try:
        yield
    finally:
        _cluster = earlier


def shared_folder() -> str:
    return _cluster.shared_folder if _cluster else ""


def current_cluster() -> Cluster | None:
    """Returns the cluster that trainers use, or None if they run on this machine."""
    return _cluster and dataclasses.replace(_cluster, cpus=_thread_limit.get() or _cluster.cpus)


def core_limit() -> int | None:
    """Returns the most cores that a search, the user or Ray allows, or None if none of them sets a limit."""
    return _thread_limit.get() or _cpus or ray_task_cores()


def available_cores() -> int:
    """Returns the number of this machine's cores that may be used."""
    usable = _core.usable_cores()
    return min(core_limit() or usable, usable)


def ray_task_cores() -> int | None:
    """Returns the CPUs that Ray gave to the task or actor that this process runs, or None if it runs none."""
    if "ray" not in sys.modules:
        return None
    import ray

    if not ray.is_initialized() or is_ray_client() or ray.get_runtime_context().worker.mode != ray.WORKER_MODE:
        return None
    return max(int(ray.get_runtime_context().get_assigned_resources().get("CPU", 0)), 1)


def is_ray_client() -> bool:
    """Returns whether this process reaches Ray through a ray:// address, from outside the cluster."""
    import ray

    return bool(ray.util.client.ray.is_connected())
