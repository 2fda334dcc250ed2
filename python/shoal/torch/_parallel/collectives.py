"""Collective operations among the workers of a training loop that runs in Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from shoal import _core


def all_gather_object(own: object) -> list[Any]:
    gathered: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, own)
    return gathered


def sum_over_workers(*numbers: float) -> list[float]:
    values = torch.tensor(numbers, dtype=torch.float64)
    if dist.get_world_size() > 1:
        dist.all_reduce(values)
    return list(values.tolist())


def any_worker(condition: bool) -> bool:
    """Returns whether the condition holds on any worker."""
    return bool(sum_over_workers(condition)[0])


class Collectives:
    """Exchanges tensors among the workers: in shared memory if they have some, which beats Gloo, else in the group."""

    def __init__(self, shared: _core.SharedGather | None, rank: int) -> None:
        self._shared, self._rank = shared, rank
        self.count = 0
        """The number of collectives that this worker has begun in shared memory."""

    def all_reduce(self, flat: Tensor) -> None:
        if self._shared is None or not flat.is_cpu:
            dist.all_reduce(flat)
            return
        first, second, *rest = (each.view(flat.dtype) for each in self._gather(flat.view(torch.uint8)))
        if any(len(each) != len(flat) for each in (first, second, *rest)):
            raise RuntimeError("the ranks are averaging different gradients. All must run the same backward passes.")
        torch.add(first, second, out=flat)
        for each in rest:
            flat += each

    def all_gather(self, own: Tensor, sizes: Sequence[int]) -> list[Tensor]:
        """Returns each rank's bytes, whose numbers are `sizes`. The tensors are valid until the next collective."""
        if self._shared is not None and own.is_cpu:
            return self._gather(own)
        gathered = [own.new_empty(max(sizes)) for _ in sizes]
        dist.all_gather(gathered, nn.functional.pad(own, (0, max(sizes) - len(own))))
        return [each[:size] for each, size in zip(gathered, sizes, strict=True)]

    def _gather(self, own: Tensor) -> list[Tensor]:
        assert self._shared is not None
        self.count += 1
        return [torch.from_numpy(each) for each in self._shared.gather(self._rank, own.numpy())]
