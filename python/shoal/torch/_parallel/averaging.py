"""Averages the gradients of a module's replicas, for the training loops that run in Python."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

from shoal._compat.torch import may_track_statistics
from shoal.torch._nn.embedding import Embedding
from shoal.torch._nn.loss_scaling import loss_scaling
from shoal.torch._nn.modules import named_layers
from shoal.torch._parallel.broadcast import broadcast_in_group
from shoal.torch._parallel.collectives import Collectives

# A count of rows is sent as two digits of this base, which floats hold exactly.
_BASE = 1 << 20


class SparseGradient(NamedTuple):
    """The gradient of those rows of an embedding table that a batch has touched."""

    ids: Tensor
    values: Tensor


class GradientAverager:
    """Replaces a module's gradients by their mean over all workers.

    All workers construct it together, which gives them rank 0's weights. Unlike `DistributedDataParallel`, it needs
    nothing from the forward pass, so any parameter may go unused on any worker. A step takes one all-reduce, and one
    all-gather more if there are sparse gradients.
    """

    def __init__(self, module: nn.Module, collectives: Collectives | None) -> None:
        self._collectives = collectives or Collectives(None, 0)
        self._size, self._rank = dist.get_world_size(), dist.get_rank()
        self.on_table_gradient: Callable[[], None] = lambda: None
        """This function is called when a backward pass reaches a `shoal.torch` table, which has no gradient hooks."""
        if self._size == 1:
            return
        broadcast_in_group(module)
        bags = named_layers(module, nn.Embedding | nn.EmbeddingBag).values()
        sparse = {id(each.weight): each.weight for each in bags if each.sparse}
        self._sparse = list(sparse.values())
        self._dense = [each for each in module.parameters() if each.numel() and id(each) not in sparse]
        norms = filter(may_track_statistics, module.modules())
        self._statistics = [buffer for each in norms for buffer in each.buffers(recurse=False)]
        self._device = next(
            (each.device for each in self._dense + self._sparse + self._statistics), torch.device("cpu")
        )
        self._dtype = torch.float64 if any(each.dtype == torch.float64 for each in self._dense) else torch.float32
        self._tables: dict[Embedding, list[SparseGradient]] = {}
        """For each `shoal.torch` table, the gradients that wait to be averaged."""
        for table in named_layers(module, Embedding).values():
            table._sink = functools.partial(self._hold_back, self._tables.setdefault(table, []))

    @torch.no_grad()
    def average(self, weight: float = 1, loss: float = 0) -> float:
        """Averages the gradients under the workers' weights, and returns the weighted mean of their losses.

        The statistics of normalizing layers become rank 0's. A parameter that no worker reached keeps no gradient.
        """
        if self._size == 1:
            return loss
        dense = [each for each in self._dense if each.requires_grad]
        touched = [*map(_sparse_gradient, self._sparse), *map(self._take_held_back, self._tables)]
        sparse = [
            SparseGradient(ids, values * weight) if weight else SparseGradient(ids[:0], values[:0])
            for ids, values in touched
        ]
        counts = torch.zeros(self._size, len(sparse), 2)
        counts[self._rank] = torch.tensor([divmod(len(ids), _BASE) for ids, _ in sparse]).view(-1, 2)
        reached = [bool(weight) and each.grad is not None for each in dense]
        header = torch.tensor([weight, weight and loss * weight, *reached], dtype=self._dtype)

        parts = [header, counts.view(-1), *(each.reshape(-1) * (self._rank == 0) for each in self._statistics)]
        parts += [_flat_gradient(each, is_reached) for each, is_reached in zip(dense, reached, strict=True)]
        # Beside a GPU the header stays on the host, where reading it does not wait for the device.
        groups = [parts] if self._device.type == "cpu" or len(parts) == 2 else [parts[:2], parts[2:]]
        messages = [torch.cat([each.to(self._dtype) for each in group]) for group in groups]
        flat = messages[-1]
        gradients = flat[len(flat) - sum(each.numel() for each in dense) :]
        if weight != 1:
            gradients *= weight
        for message in messages:
            self._collectives.all_reduce(message)

        pieces = map(torch.split, messages, ([len(each) for each in group] for group in groups))
        header, counts, *sums = itertools.chain(*pieces)
        total_weight, total_loss, *reached = header.tolist()
        gradients /= total_weight or 1
        for buffer, values in zip(self._statistics, sums, strict=False):
            buffer.data.copy_(values.view_as(buffer))
        for parameter, values, count in zip(dense, sums[len(self._statistics) :], reached, strict=True):
            parameter.grad = _laid_out_as(parameter, values) if count else None
        if sparse:
            digits = counts.long().view(self._size, -1, 2)
            self._set_sparse(self._all_gather(sparse, (digits[..., 0] * _BASE + digits[..., 1]).tolist()), total_weight)
        return float(total_loss / (total_weight or 1))

    def _hold_back(self, held: list[SparseGradient], ids: Any, gradients: Any) -> None:
        values = torch.from_numpy(gradients).view(len(ids), gradients.shape[-1])
        held.append(SparseGradient(torch.from_numpy(ids), values))
        self.on_table_gradient()

    def _take_held_back(self, table: Embedding) -> SparseGradient:
        held = self._tables[table]
        ids = torch.cat([torch.empty(0, dtype=torch.int64), *(each.ids for each in held)])
        values = torch.cat([torch.empty(0, table.embedding_dim, dtype=torch.float32), *(each.values for each in held)])
        held.clear()
        return SparseGradient(ids.to(self._device), values.to(self._device))

    def _all_gather(self, sparse: Sequence[SparseGradient], counts: list[list[int]]) -> list[SparseGradient]:
        """Joins all workers' rows of each table. `counts` has each worker's number of rows for each table."""
        if not any(map(any, counts)):
            return list(sparse)
        tensors = [each.ids for each in sparse] + [each.values for each in sparse]
        row_bytes = [each.shape[1:].numel() * each.element_size() for each in tensors]
        sizes = [[rows * size for rows, size in zip(own * 2, row_bytes, strict=True)] for own in counts]
        message = torch.cat([each.reshape(-1).view(torch.uint8) for each in tensors])
        pieces = map(torch.split, self._collectives.all_gather(message, [*map(sum, sizes)]), sizes)
        joined = [
            torch.cat(parts).view(like.dtype).view(-1, *like.shape[1:]) if any(map(len, parts)) else like
            for like, parts in zip(tensors, zip(*pieces, strict=True), strict=True)
        ]
        return list(map(SparseGradient, joined[: len(sparse)], joined[len(sparse) :]))

    def _set_sparse(self, gathered: Sequence[SparseGradient], total_weight: float) -> None:
        for parameter, (ids, values) in zip(self._sparse, gathered, strict=False):
            mean = torch.sparse_coo_tensor(ids[None], values / total_weight, parameter.shape, check_invariants=False)
            parameter.grad = mean if len(ids) else None
        for table, (ids, values) in zip(self._tables, gathered[len(self._sparse) :], strict=True):
            if len(ids):
                loss_scaling().add_gradients(table._table, ids.cpu().numpy(), (values / total_weight).cpu().numpy())


def _sparse_gradient(parameter: Tensor) -> SparseGradient:
    gradient = parameter.grad
    if gradient is None:
        return SparseGradient(parameter.new_empty(0, dtype=torch.int64), parameter.new_empty(0, parameter.shape[1]))
    # Rows that were averaged before would otherwise multiply with each further backward pass.
    gradient = (gradient if gradient.is_sparse else gradient.to_sparse(1)).coalesce()
    return SparseGradient(gradient.indices()[0], gradient.values())


def _flat_gradient(parameter: Tensor, is_reached: bool) -> Tensor:
    if not is_reached or parameter.grad is None:
        return parameter.new_zeros(parameter.numel())
    return parameter.grad.to_dense().reshape(-1)


def _laid_out_as(parameter: Tensor, values: Tensor) -> Tensor:
    values = values.view(parameter.shape)
    is_alike = parameter.is_contiguous() and parameter.dtype == values.dtype
    return values if is_alike else torch.empty_like(parameter).copy_(values)
