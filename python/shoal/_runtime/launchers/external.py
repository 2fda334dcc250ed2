"""Recognizes a process that torchrun or Ray Train has started as one rank of a run."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shoal import _core
from shoal._common.gpus import visible_gpus
from shoal._common.resources import core_limit


def _local_rank() -> int:
    given = (os.environ.get(name, "") for name in ("LOCAL_RANK", "SLURM_LOCALID", "RANK"))
    return next((int(each) for each in given if each.isdigit()), 0)


@dataclass(frozen=True)
class ExternalLauncher:
    """Stands for the program, such as torchrun or Ray Train, that has started this process as one of a run's ranks.

    Each rank trains in its own process or, on GPUs, drives a new one. That program restarts the ranks.
    """

    rank: int
    rendezvous: tuple[int, str, int, str] | None
    """It has the number of ranks and rank 0's address, port and secret, unless the environment has those."""
    cores: int | None
    """The ranks of this host share this many cores, if there is a limit."""
    share_data: Callable[[Any, float], Any] = lambda data, timeout: data
    """It turns this rank's source into one with all rows and this timeout. All ranks must call it together."""
    local_gpu: Callable[[], int] = _local_rank
    """It returns the place of this rank's GPU among those that it sees."""

    @property
    def launch(self) -> _core.Launch | None:
        return make_launch(self.rank, self.rendezvous)

    def gpus(self) -> list[str]:
        """Returns the GPUs that this rank sees, beginning with its own. Slurm may show it only that one."""
        gpus = visible_gpus()
        own = self.local_gpu() % (len(gpus) or 1)
        return gpus[own:] + gpus[:own]


def make_launch(rank: int, rendezvous: tuple[int, str, int, str] | None) -> _core.Launch | None:
    return _core.Launch(rank, *rendezvous) if rendezvous else _core.Launch.of_this_process()


def find_external_launcher() -> ExternalLauncher | None:
    """Returns None for a process that is no rank. Under Ray Train, all ranks must call it together."""
    cores = core_limit()
    if "ray.train" in sys.modules:
        from shoal._runtime.launchers.ray import ray_train

        if context := ray_train.current_context():
            cores = cores and cores * context.get_local_world_size()
            rank, rendezvous = context.get_world_rank(), ray_train.agree_on_rendezvous(context)
            return ExternalLauncher(rank, rendezvous, cores, ray_train.gather_shards, ray_train.local_gpu)
    launch = _core.Launch.of_this_process()
    return None if launch is None else ExternalLauncher(launch.rank, None, cores)
