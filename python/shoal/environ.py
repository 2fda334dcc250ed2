"""Lets the user say where training runs. A cluster needs Ray."""

from __future__ import annotations

from typing import Any

from shoal import _core
from shoal._common.checks import check_count, check_names
from shoal._common.errors import InputError
from shoal._common.gpus import check_gpus
from shoal._common.reporting import warn
from shoal._common.resources import set_resources

__all__ = ["environ_validate"]


def environ_validate(
    n_cpus: int | None = None,
    n_gpus: int = 0,
    cluster_endpoint: str | None = None,
    *,
    backend: str | None = None,
    **ray_init_args: Any,
) -> None:
    """Says where trainers run from now on. Without it, they run on this machine, and need no Ray.

    Args:
        n_cpus: The cores that the workers share. By default, all that this process may use or, on a cluster, one each.
        n_gpus: The GPUs that there must be. A trainer uses them with `use_gpu=True`.
        cluster_endpoint: A Ray cluster: "ray://host:10001", its head's "host:6379", or "auto".
        backend: "local" or "ray". Without an endpoint, "ray" uses the Ray that this process has started or joined, or
            starts one on this machine.
        ray_init_args: They are passed to `ray.init`.
    """
    check_count("n_cpus", n_cpus)
    check_count("n_gpus", n_gpus, 0)
    if backend is not None:
        check_names([backend], ("local", "ray"), "backend")
    if backend == "local" and cluster_endpoint is not None:
        raise InputError('cluster_endpoint cannot be used with backend="local".')

    if backend == "ray" or cluster_endpoint is not None:
        from shoal._runtime.launchers.ray.connection import connect

        set_resources(None, connect(cluster_endpoint, n_cpus, n_gpus, ray_init_args))
        return
    if n_gpus:
        check_gpus(n_gpus, "n_gpus")
    if ray_init_args:
        warn(f"local training starts no Ray, so {', '.join(ray_init_args)} has no effect.")
    if n_cpus is not None and n_cpus > _core.usable_cores():
        warn(f"n_cpus is {n_cpus}, but this process may use only {_core.usable_cores()}. Shoal uses those.")
    set_resources(n_cpus, None)
