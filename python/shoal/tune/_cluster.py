"""What a search needs of a Ray cluster: its size, and a cache of encoded rows on each node."""

from __future__ import annotations

import contextlib
import secrets
import shutil
from collections.abc import Iterator
from pathlib import PurePosixPath

import ray

from shoal._common.resources import current_cluster
from shoal._runtime.launchers.ray.tasks import run_on_each_node


def cluster_gpus() -> list[str]:
    """Returns a number for each of the cluster's GPUs. Ray decides which of them a trial gets."""
    return [str(index) for index in range(int(ray.cluster_resources().get("GPU", 0)))]


def cluster_cpus() -> int:
    cluster = current_cluster()
    return (cluster and cluster.cpus) or int(ray.cluster_resources().get("CPU", 1))


@contextlib.contextmanager
def cache_on_each_node() -> Iterator[str]:
    """Yields the path of a new folder beside Ray's own files, and afterwards removes that folder from each node."""
    session = PurePosixPath(ray.nodes()[0]["ObjectStoreSocketName"]).parents[1]
    path = str(session / f"shoal-rows-{secrets.token_hex(8)}")
    try:
        yield path
    finally:
        if ray.is_initialized():
            run_on_each_node(lambda: shutil.rmtree(path, ignore_errors=True))
