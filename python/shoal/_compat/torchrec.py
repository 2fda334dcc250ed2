"""The private parts of TorchRec that Shoal uses, as tested on version 1.9. No function can fail on another."""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor
from torchrec.distributed.planner import Topology

from shoal._compat.library import patch


def has_own_optimizer(weight: Tensor) -> bool:
    """Returns whether `apply_optimizer_in_backward` has given the weight an optimizer."""
    return hasattr(weight, "_optimizer_classes")


@contextlib.contextmanager
def assuming_optimizer(weights: Iterable[Tensor], optimizer: type) -> Iterator[None]:
    """Within this context, the planner counts that optimizer's state for each weight that has none of its own."""
    plain = [each for each in weights if not has_own_optimizer(each)]
    for weight in plain:
        vars(weight)["_optimizer_classes"] = [optimizer]
    try:
        yield
    finally:
        for weight in plain:
            del vars(weight)["_optimizer_classes"]


def make_topology(workers: int, device: str, local_workers: int, gpu_bytes: int, host_bytes: int) -> Any:
    """Makes a `Topology` without its advice, meant for users, against making one by hand."""
    with patch((logging.getLogger(Topology.__module__), "disabled", True)):
        return Topology(workers, device, gpu_bytes, host_bytes, local_world_size=local_workers)
