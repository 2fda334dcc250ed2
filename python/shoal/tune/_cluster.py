"""What a search needs of a Ray cluster: its size, and a folder on each node for what its trials share."""

from __future__ import annotations

import contextlib
import importlib
import secrets
import shutil
from collections.abc import Iterator

import ray

from shoal._common.resources import current_cluster, sharing_folder
from shoal._runtime.launchers.ray.tasks import run_on_each_node


def cluster_gpus() -> list[str]:
    """Returns a number for each of the cluster's GPUs. Ray decides which of them a trial gets."""
    return [str(index) for index in range(int(ray.cluster_resources().get("GPU", 0)))]


def cluster_cpus() -> int:
    cluster = current_cluster()
    return (cluster and cluster.cpus) or int(ray.cluster_resources().get("CPU", 1))


@contextlib.contextmanager
def folder_on_each_node() -> Iterator[None]:
    """Gives the cluster a new `shared_folder`, and afterwards removes that from each node.

    Rows beyond a trial's memory go there too, so it lies where they would without it.
    """
    parents = run_on_each_node(lambda: importlib.import_module("shoal._core").folder_for_large_files())
    if not parents:
        yield
        return
    path = f"{parents[0]}/shoal-search-{secrets.token_hex(8)}"
    try:
        with sharing_folder(path):
            yield
    finally:
        if ray.is_initialized():
            run_on_each_node(lambda: shutil.rmtree(path, ignore_errors=True))
