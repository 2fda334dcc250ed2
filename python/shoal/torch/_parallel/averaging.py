"""Keeps the replicas of a module equal through PyTorch's process group, for loops that the engine does not run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from shoal._common.errors import InputError
from shoal._compat.torch import may_track_statistics
from shoal.torch._nn.embedding import Embedding
from shoal.torch._parallel.broadcast import tensors_of
from shoal.torch._parallel.collectives import Collectives

# A count travels as two digits of this base, which floats hold exactly.
_BASE = 1 << 20
Rows = tuple[Tensor, Tensor]
"""Indices or ids, and a gradient for each."""


def gather(own: object) -> list[Any]:
    gathered: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, own)
    return gathered


def summed(figures: Sequence[float]) -> list[float]:
    """Over all workers."""
    values = torch.tensor(figures, dtype=torch.float64)
    if dist.get_world_size() > 1:
        dist.all_reduce(values)
    return list(values.tolist())


class Averager:
    """All workers make it together, which gives them rank 0's weights.

    Unlike `DistributedDataParallel`, it needs nothing from the forward pass, so any parameter may go unused on any
    worker. A step takes one all-reduce, and one all-gather more if there are sparse gradients.
    """

    def __init__(self, module: nn.Module, collectives: Collectives | None) -> None:
        self._collectives = collectives or Collectives(None, 0)
        self._size, self._rank = dist.get_world_size(), dist.get_rank()
        self.on_table_gradient: Callable[[], None] = lambda: None
        if self._size == 1:
            return
        layers = list(module.modules())
        self._tables = [each for each in layers if isinstance(each, Embedding)]
        _copy_from_rank_0(module, self._tables)
        bags = (each for each in layers if isinstance(each, nn.Embedding | nn.EmbeddingBag))
        self._sparse = list({id(each.weight): each.weight for each in bags if each.sparse}.values())
        self._dense = [
            each for each in module.parameters() if each.numel() and not any(each is s for s in self._sparse)
        ]
        norms = filter(may_track_statistics, layers)
        self._statistics = [buffer for each in norms for buffer in each.buffers(recurse=False)]
        self._device = next((each.device for each in self._dense + self._sparse), torch.device("cpu"))
        self._type = torch.float64 if any(each.dtype == torch.float64 for each in self._dense) else torch.float32
        self._diverted: list[list[Rows]] = [[] for _ in self._tables]
        for table, rows in zip(self._tables, self._diverted, strict=True):
            table._sink = functools.partial(self._divert, rows)

    @torch.no_grad()
    def average(self, weight: float = 1, figure: float = 0) -> float:
        """Replaces the gradients by their mean under the workers' weights, and returns that of the figure.

        The statistics of normalizing layers become rank 0's. A parameter that no worker reached keeps no gradient.
        """
        if self._size == 1:
            return figure
        dense = [each for each in self._dense if each.requires_grad]
        rows = [self._rows_of(each) for each in self._sparse] + [*map(self._take_rows, self._tables, self._diverted)]
        rows = [(ids, values * weight) if weight else (ids[:0], values[:0]) for ids, values in rows]
        counts = torch.zeros(self._size, len(rows), 2)
        counts[self._rank] = torch.tensor([divmod(len(ids), _BASE) for ids, _ in rows]).view(-1, 2)
        reached = [bool(weight) and each.grad is not None for each in dense]
        header = torch.tensor([weight, weight and figure * weight, *reached], dtype=self._type)

        parts = [header.to(self._device), counts.view(-1).to(self._device)]
        parts += [each.reshape(-1) * (self._rank == 0) for each in self._statistics]
        start = sum(map(len, parts))
        parts += [_flat_gradient(each, is_reached) for each, is_reached in zip(dense, reached, strict=True)]
        flat = torch.cat([each.to(self._type) for each in parts])
        if weight != 1:
            flat[start:] *= weight
        self._collectives.all_reduce(flat)

        header, counts, *sums = torch.split(flat, [len(each) for each in parts])
        total, figure, *reached = header.tolist()
        flat[start:] /= total or 1
        for buffer, values in zip(self._statistics, sums, strict=False):
            buffer.data.copy_(values.view_as(buffer))
        for parameter, values, count in zip(dense, sums[len(self._statistics) :], reached, strict=True):
            parameter.grad = _laid_out_as(parameter, values) if count else None
        if rows:
            digits = counts.long().view(self._size, -1, 2)
            self._share_rows(rows, (digits[..., 0] * _BASE + digits[..., 1]).tolist(), total)
        return float(figure / (total or 1))

    def _divert(self, rows: list[Rows], ids: Any, gradients: Any) -> None:
        rows.append((torch.from_numpy(ids), torch.from_numpy(gradients).view(len(ids), gradients.shape[-1])))
        self.on_table_gradient()

    def _take_rows(self, table: Embedding, diverted: list[Rows]) -> Rows:
        ids = torch.cat([torch.empty(0, dtype=torch.int64), *(each for each, _ in diverted)])
        values = torch.cat([torch.empty(0, table.embedding_dim, dtype=torch.float32), *(each for _, each in diverted)])
        diverted.clear()
        return ids.to(self._device), values.to(self._device)

    @staticmethod
    def _rows_of(parameter: Tensor) -> Rows:
        gradient = parameter.grad
        if gradient is None:
            return parameter.new_empty(0, dtype=torch.int64), parameter.new_empty(0, parameter.shape[1])
        gradient = gradient if gradient.is_sparse else gradient.to_sparse(1)
        # Rows that were averaged before would otherwise multiply with each further backward pass.
        gradient = gradient.coalesce()
        return gradient.indices()[0], gradient.values()

    def _share_rows(self, rows: Sequence[Rows], counts: list[list[int]], total: float) -> None:
        def sizes_for(own: Sequence[int]) -> list[int]:
            widths = [values.shape[1] * values.element_size() for _, values in rows]
            return [8 * count for count in own] + [count * width for count, width in zip(own, widths, strict=True)]

        sizes = [sizes_for(own) for own in counts]
        own = torch.cat([part[i].reshape(-1).view(torch.uint8) for i in (0, 1) for part in rows])
        gathered = (
            self._collectives.all_gather(own, [*map(sum, sizes)]) if any(map(any, counts)) else [own] * len(sizes)
        )
        pieces = [torch.split(each, theirs) for each, theirs in zip(gathered, sizes, strict=True)]
        for i, (_, like) in enumerate(rows):
            has_rows = any(own[i] for own in counts)
            if i < len(self._sparse) and not has_rows:
                self._sparse[i].grad = None
            if not has_rows:
                continue
            ids = torch.cat([each[i] for each in pieces]).view(torch.int64)
            values = torch.cat([each[len(rows) + i] for each in pieces]).view(like.dtype).view(len(ids), -1) / total
            if i < len(self._sparse):
                parameter = self._sparse[i]
                parameter.grad = torch.sparse_coo_tensor(ids[None], values, parameter.shape, check_invariants=False)
            else:
                self._tables[i - len(self._sparse)]._table.add_gradients(ids.cpu().numpy(), values.cpu().numpy())


def _flat_gradient(parameter: Tensor, is_reached: bool) -> Tensor:
    if not is_reached or parameter.grad is None:
        return parameter.new_zeros(parameter.numel())
    return parameter.grad.to_dense().reshape(-1)


def _laid_out_as(parameter: Tensor, values: Tensor) -> Tensor:
    values = values.view(parameter.shape)
    is_alike = parameter.is_contiguous() and parameter.dtype == values.dtype
    return values if is_alike else torch.empty_like(parameter).copy_(values)


@torch.no_grad()
def _copy_from_rank_0(module: nn.Module, tables: Sequence[Embedding]) -> None:
    tensors = tensors_of(module)
    for name, tensor in tensors.items():
        if nn.parameter.is_lazy(tensor):
            raise InputError(f"{name} has no shape yet. Call the module once before it is prepared.")
        if tensor.is_complex() and tensor.requires_grad:
            raise InputError(f'{name} is complex, which only parallel_strategy="ddp" can average.')
    shapes = {name: tuple(each.shape) for name, each in tensors.items()}
    first = gather(shapes)[0]
    if differing := [name for name in [*shapes, *first] if shapes.get(name) != first.get(name)]:
        raise InputError(f"the module differs from rank 0's in {differing[0]}. Build the same module on all ranks.")
    for tensor in (each for each in tensors.values() if each.numel()):
        values = tensor.detach().contiguous()
        dist.broadcast(values.view(-1).view(torch.uint8), 0)
        if not tensor.is_contiguous():
            tensor.copy_(values)
    for table in tables:
        state = [(table._seed, *table._table.get_rows())]
        dist.broadcast_object_list(state, 0)
        table._restart(*state[0])
