"""The private parts of TorchRec that Shoal uses, as tested on version 1.9. Neither function can fail on another."""

import logging
from typing import Any

from torch import Tensor
from torchrec.distributed.planner import Topology

from shoal._compat.library import patch


def has_own_optimizer(weight: Tensor) -> bool:
    """Returns whether `apply_optimizer_in_backward` has given the weight an optimizer."""
    return hasattr(weight, "_optimizer_classes")


def make_topology(workers: int, device: str, local_workers: int) -> Any:
    """Makes a `Topology` without its advice, meant for users, against making one by hand."""
    with patch((logging.getLogger(Topology.__module__), "disabled", True)):
        return Topology(workers, device, local_world_size=local_workers)
