"""The two collectives that averaging gradients needs."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor, nn

from shoal import _core


class Collectives:
    """Through shared memory if there is some, in a fraction of Gloo's time, and otherwise the process group."""

    def __init__(self, shared: _core.SharedGather | None, rank: int) -> None:
        self._shared, self._rank = shared, rank
        self.count = 0
        """Of those in shared memory."""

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
        """Of bytes, of which each rank has so many. They last until the next collective."""
        if self._shared is not None and own.is_cpu:
            return self._gather(own)
        gathered = [own.new_empty(max(sizes)) for _ in sizes]
        dist.all_gather(gathered, nn.functional.pad(own, (0, max(sizes) - len(own))))
        return [each[:size] for each, size in zip(gathered, sizes, strict=True)]

    def _gather(self, own: Tensor) -> list[Tensor]:
        assert self._shared is not None
        self.count += 1
        return [torch.from_numpy(each) for each in self._shared.gather(self._rank, own.numpy())]
