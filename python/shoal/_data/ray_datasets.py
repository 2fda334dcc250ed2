"""Executes a Ray Dataset once, before any worker holds a CPU."""

from __future__ import annotations

import contextlib
from typing import Any

import ray

from shoal._common.resources import ray_task_cores
from shoal._compat.ray import HEAD_NODE_RESOURCE, copy_dataset, listing_files_without_cpus, plan_without_cpus


def materialize(dataset: Any) -> tuple[list[Any], list[int]]:
    """Executes the dataset. Returns references to its blocks, in the order of its rows, and their sizes."""
    dataset = copy_dataset(dataset)
    dataset.context.execution_options.preserve_order = True
    cores = ray_task_cores()
    with _on_own_cores(dataset, cores) if cores else contextlib.nullcontext():
        dataset = dataset.materialize()
    references, sizes = [], []
    for bundle in dataset.iter_internal_ref_bundles():
        references += bundle.block_refs
        sizes += [each.num_rows for each in bundle.metadata]
    return references, sizes


def materialize_on_head(dataset: Any) -> tuple[Any, list[Any], list[int]]:
    """Calls `materialize` in an actor, because Ray Data cannot run in Ray's client.

    Returns that actor too, since the blocks last only as long as it does.
    """

    class ShoalReader:
        """A Ray actor on the head node that executes a Ray Dataset, and owns the blocks."""

        def read(self, dataset: Any) -> Any:
            return materialize(dataset)

    actor: Any = ray.remote(num_cpus=0, resources={HEAD_NODE_RESOURCE: 0.001})(ShoalReader)
    reader = actor.remote()
    references, sizes = ray.get(reader.read.remote(dataset))
    return reader, references, sizes


def _on_own_cores(dataset: Any, cores: int) -> contextlib.ExitStack:
    """Makes the dataset's tasks ask for no CPUs, and run at most `cores` at once, until the result is exited.

    An actor, such as a trial, holds its CPUs while it waits for the dataset, and such actors may hold all of them.
    """
    plan_without_cpus(dataset, cores)
    return listing_files_without_cpus()
