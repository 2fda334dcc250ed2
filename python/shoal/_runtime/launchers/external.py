"""Recognizes a process that torchrun or Ray Train has started as one rank of a run."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shoal import _core
from shoal._common.resources import core_limit


@dataclass(frozen=True)
class ExternalLauncher:
    """Stands for the program, such as torchrun or Ray Train, that has started this process as one of a run's ranks.

    There is no driver then. Each rank trains in its own process, and that program restarts the ranks.
    """

    launch: _core.Launch
    """The launch holds this process's rank, and where the ranks meet."""
    cores: int | None
    """The ranks of this host share this many cores, if there is a limit."""
    share_data: Callable[[Any], Any] = lambda data: data
    """It turns this rank's source of rows into one that has all rows. All ranks must call it together."""


def find_external_launcher() -> ExternalLauncher | None:
    """Returns None for a process that is no rank. Under Ray Train, all ranks must call it together."""
    cores = core_limit()
    if "ray.train" in sys.modules:
        from shoal._runtime.launchers.ray import ray_train

        if context := ray_train.current_context():
            cores = cores and cores * context.get_local_world_size()
            return ExternalLauncher(ray_train.agree_on_launch(context), cores, ray_train.gather_shards)
    launch = _core.Launch.of_this_process()
    return None if launch is None else ExternalLauncher(launch, cores)
