"""Chooses the launcher that starts a run's workers."""

from __future__ import annotations

from collections.abc import Mapping

from shoal import _core
from shoal._common.errors import InputError
from shoal._common.gpus import check_gpus
from shoal._common.resources import current_cluster, is_ray_client
from shoal._runtime.launchers.base import Launcher
from shoal._runtime.launchers.in_caller import InCallerLauncher
from shoal._runtime.launchers.local import LocalLauncher
from shoal._runtime.start_method import FORK, SPAWN_FOR_GPUS, StartMethod


def choose_launcher(
    options: _core.TrainOptions,
    cores: int | None,
    use_gpu: bool = False,
    rank_0_in_caller: bool = False,
    method: StartMethod | None = None,
    variables: Mapping[str, str] | None = None,
) -> Launcher:
    """Returns a launcher for the cluster that `environ_validate` has named, and otherwise for this machine.

    A process that an `ExternalLauncher` has started is a worker itself, and cannot start a group.

    Args:
        cores, method, variables: As for a `LocalLauncher`.
    """
    if _core.Launch.of_this_process() is not None:
        raise InputError("this trainer starts its own workers. Run the script with python, and no launcher.")
    launcher: Launcher
    if cluster := current_cluster():
        from shoal._runtime.launchers.ray.launcher import RayLauncher

        if rank_0_in_caller and (is_ray_client() or use_gpu):
            raise InputError("on Ray, rank_0_in_caller needs this process on a node of the cluster, and no GPUs.")
        launcher = RayLauncher(cluster, options, use_gpu)
    elif use_gpu:
        # The engine counts its own GPUs, without PyTorch.
        if options.device != "cuda":
            check_gpus(options.resources.workers)
        launcher = LocalLauncher(cores, options.timeout, SPAWN_FOR_GPUS, can_grow=False)
    else:
        starts_no_process = rank_0_in_caller and options.resources.workers == 1
        launcher = LocalLauncher(cores, options.timeout, FORK if starts_no_process else method, variables)
    return InCallerLauncher(launcher, cores) if rank_0_in_caller else launcher
