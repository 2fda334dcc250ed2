"""The private parts of Ray that Shoal uses."""

from __future__ import annotations

import atexit
import contextlib
import copy
import dataclasses
import functools
import importlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import ray

from shoal._common.environment import restoring_environment
from shoal._compat.library import Library, patch

_RAY = Library("ray", "2.61")
_ASKING_SECONDS = 10

HEAD_NODE_RESOURCE = "node:__internal_head__"
"""The resource that only the head node of a cluster has."""


@_RAY.uses_private
def isolated_start() -> contextlib.ExitStack:
    """Within this context, a new Ray listens on loopback, sends no usage reports, and asks no cloud where it runs.

    Ray asks even with the reports off, unless its API server finds a description of the cluster in its home folder.
    """
    services = ray._private.services
    start_api_server = services.start_api_server
    home = Path(tempfile.mkdtemp(prefix="shoal-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    (home / ".ray").symlink_to(Path.home() / ".ray")
    variables = {"HOME": str(home), "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE", str(Path.home() / ".local"))}

    def start_in_own_home(*arguments: Any, **keywords: Any) -> Any:
        with restoring_environment():
            os.environ.update(variables)
            return start_api_server(*arguments, **keywords)

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    return patch(
        (services, "start_api_server", start_in_own_home),
        # A signal to the driver's group must leave Ray up until the run is saved. The kernel ends Ray with the driver.
        (services, "ConsolePopen", functools.partial(services.ConsolePopen, start_new_session=True)),
        (ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),
    )


@_RAY.uses_private
def client_address() -> str:
    """Returns the host and port to which Ray's client is connected."""
    return str(ray.util.client.ray.get_context().client_worker._conn_str)


@_RAY.uses_private
def last_started_address(init_arguments: Any) -> str | None:
    """Returns the address that `ray start` left on this machine, where `ray.init` with these arguments would look."""
    address: str | None = ray._private.utils.read_ray_address(init_arguments.get("_temp_dir"))
    return address


@_RAY.uses_private
def copy_dataset(dataset: Any) -> Any:
    """Returns a copy of a Ray Dataset whose context and plan can be changed."""
    return type(dataset).copy(dataset, _deep_copy=True)


@_RAY.uses_private
def is_shard(data: Any) -> bool:
    """Returns whether a Ray Dataset or an iterator has only one worker's part of the rows."""
    # Ray has one class for an iterator over all rows, and several for one over a part.
    whole = importlib.import_module("ray.data._internal.iterator.iterator_impl").DataIteratorImpl
    return isinstance(data, ray.data.DataIterator) and not isinstance(data, whole)


@_RAY.uses_private
def plan_without_cpus(dataset: Any, most_tasks: int) -> None:
    """Makes the operators in a Ray Dataset's plan ask for no CPUs, and run at most so many tasks at once."""

    def without_cpus(operator: Any) -> Any:
        needs = getattr(operator, "ray_remote_args", None)
        if not isinstance(needs, dict) or not dataclasses.is_dataclass(operator):
            return operator
        operator = copy.copy(operator)
        object.__setattr__(operator, "ray_remote_args", {**needs, "num_cpus": 0})
        compute = getattr(operator, "compute", None)
        if isinstance(compute, ray.data.TaskPoolStrategy) and compute.size is None:
            object.__setattr__(operator, "compute", ray.data.TaskPoolStrategy(size=most_tasks))
        return operator

    plan = dataset._logical_plan
    dataset._logical_plan = type(plan)(plan.dag._apply_transform(without_cpus), dataset.context)


@_RAY.uses_private
def listing_files_without_cpus() -> contextlib.ExitStack:
    """Within this context, Ray Data's tasks that list files ask for no CPU. A Dataset's plan does not describe them."""
    planner: Any = importlib.import_module("ray.data._internal.planner.plan_list_files_op")
    needs = {**planner._list_files_ray_remote_args(), "num_cpus": 0}
    return patch((planner, "_list_files_ray_remote_args", lambda *arguments, **keywords: needs))


@_RAY.uses_private
def is_starting_nodes() -> bool:
    """Returns whether the cluster's autoscaler has asked for nodes that have yet to join, as far as the head tells."""

    def ask_on_head() -> bool:
        import json

        import ray
        from ray.autoscaler.v2.sdk import get_cluster_status
        from ray.autoscaler.v2.utils import is_autoscaler_v2
        from ray.experimental.internal_kv import _internal_kv_get

        if is_autoscaler_v2():
            status = get_cluster_status(ray.get_runtime_context().gcs_address)
            return bool(status.pending_launches or status.pending_nodes)
        report = json.loads(_internal_kv_get("__autoscaling_status") or "{}").get("autoscaler_report") or {}
        return bool(report.get("pending_launches") or report.get("pending_nodes"))

    # Ray's client cannot reach the head's records, so a task asks. It needs nothing of Shoal there.
    call = ray.remote(num_cpus=0, resources={HEAD_NODE_RESOURCE: 0.001})(ask_on_head).remote()
    try:
        return bool(ray.get(call, timeout=_ASKING_SECONDS))
    except (TimeoutError, ray.exceptions.RayError):
        return False
