"""Offloads plain `nn.Embedding` and `nn.EmbeddingBag` weights to the engine's shards or servers for a run.

The caller's module is not changed. In a worker's copy, the weight becomes a proxy that answers PyTorch's two lookup
functions from the engine's table, and refuses everything else that would read it.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shoal import _core
from shoal._common.errors import InputError
from shoal._compat.torch import has_gradient_hook, without_torch_function
from shoal._engine.optimizers import table_optimizer
from shoal._engine.training_config import TrainingConfig
from shoal.torch._engine.twins import FixedTable
from shoal.torch._nn.embedding import look_up
from shoal.torch._nn.modules import named_layers
from shoal.torch._nn.optimizers import group_of
from shoal.torch._nn.server_optimizer import ServerOptimizer

_REMEDY = "Keep the tables on every host, with sparse_arch=Arch.RingAllreduce"
_METADATA_ACCESSORS = {
    *("__hash__", "__len__", "dim", "ndim", "numel", "shape", "size", "device", "dtype", "element_size", "layout"),
    *("grad", "grad_fn", "is_leaf", "requires_grad", "retains_grad"),
    *("is_complex", "is_cuda", "is_floating_point", "is_sparse"),
}


def table_weights(module: nn.Module) -> dict[str, Any]:
    """Returns the layers whose weight is an embedding table, by that weight's name."""
    layers = named_layers(module, nn.Embedding | nn.EmbeddingBag | FixedTable)
    return {f"{name}.weight".lstrip("."): layer for name, layer in layers.items()}


class OffloadedTable:
    """Trains a copy of one `nn.Embedding` weight on the engine's shards or parameter servers.

    The workers' lookups are redirected there, and `copy_back` returns the trained rows to the module.
    """

    def __init__(self, name: str, weight: Tensor, optimizer: torch.optim.Optimizer, config: TrainingConfig) -> None:
        self.name, self.weight, self._optimizer = name, weight, None
        if config.has_sparse_optimizer:
            options = table_optimizer(*config.optimizer_of_moved_tables())
        else:
            self._optimizer = ServerOptimizer(
                optimizer, [weight], name, "sparse_optimizer to give the tables their own"
            )
            options = self._optimizer.options
        self._rows, self._dtype = len(weight), weight.dtype
        self._anchor = torch.empty(0, requires_grad=True)
        self.table = _core.Table(weight.shape[1], 0, 0, options, _core.TableOptions())
        self.table.set_rows(np.arange(self._rows), weight.detach().float().contiguous().numpy())

    def learning_rate(self) -> float:
        """Returns the present rate of the user's optimizer, or a factor of 1 if the table has its own optimizer."""
        return self._optimizer.learning_rate() if self._optimizer else 1

    def redirect_lookups(self) -> None:
        """Turns the weight into a proxy for this table. Only a forked worker may call it, as it cannot be undone."""
        vars(self.weight)["offloaded_table"] = self
        self.weight.__class__ = _WeightProxy

    @torch.no_grad()
    def copy_back(self) -> None:
        """Copies the rows that the table has kept to the weight."""
        ids, rows = map(torch.from_numpy, self.table.get_rows())
        self.weight[ids] = rows.to(self._dtype)

    def embedding(self, input: Tensor, weight: Tensor, padding_idx: int | None = None, **options: Any) -> Tensor:
        rows = self._look_up(input, options)
        if padding_idx is None:
            return rows
        return torch.where((input == padding_idx % self._rows).unsqueeze(-1), rows.detach(), rows)

    def embedding_bag(self, input: Tensor, weight: Tensor, padding_idx: int | None = None, **options: Any) -> Tensor:
        rows = self._look_up(input.reshape(-1), options)
        places = torch.arange(len(rows), dtype=input.dtype, device=input.device).view(input.shape)
        if padding_idx is not None:
            places = places.masked_fill(input == padding_idx % self._rows, len(rows))
            padding_idx, rows = len(rows), nn.functional.pad(rows, (0, 0, 0, 1))
        return nn.functional.embedding_bag(places, rows, **{**options, "sparse": False, "padding_idx": padding_idx})

    def _look_up(self, ids: Tensor, options: dict[str, Any]) -> Tensor:
        if options.get("max_norm") is not None or options.get("scale_grad_by_freq"):
            raise InputError(f"{self.name} has a max_norm or scale_grad_by_freq, which servers lack. {_REMEDY}.")
        if ids.numel() and (ids.min() < 0 or ids.max() >= self._rows):
            raise IndexError(f"an index is out of range for {self.name}, which has {self._rows} rows.")
        learns = torch.is_grad_enabled() and self.weight.requires_grad
        return look_up(self.table, self._anchor, ids, learns).to(self._dtype)


def offload_tables(module: nn.Module, optimizer: Any, config: TrainingConfig) -> dict[str, OffloadedTable]:
    """Offloads each embedding weight that the optimizer would train, and returns the tables by the weights' names."""
    owners = collections.defaultdict(list)
    for prefix, layer in module.named_modules():
        for name, parameter in layer.named_parameters(prefix, recurse=False, remove_duplicate=False):
            owners[id(parameter)].append(name)
    tables = {}
    for name, layer in table_weights(module).items():
        weight = layer.weight
        if not weight.requires_grad or weight.numel() == 0:
            continue
        if others := [other for other in owners[id(weight)] if other != name]:
            raise InputError(f"{name} is tied to {others[0]}, so it cannot move to shards or servers. {_REMEDY}.")
        if not owners[id(weight)]:
            raise InputError(f"{name} is computed from other parameters, so it cannot move to servers. {_REMEDY}.")
        if has_gradient_hook(weight):
            raise InputError(f"{name} has a gradient hook, which shards and servers cannot run. {_REMEDY}.")
        if group_of(optimizer, weight) is not None:
            tables[name] = OffloadedTable(name, weight, optimizer, config)
    return tables


class _WeightProxy(nn.Parameter):
    """A worker's embedding weight whose rows are offloaded. It passes lookups to its table, and refuses other reads."""

    offloaded_table: OffloadedTable

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with without_torch_function():
            table = next(cls._tables_in([args, kwargs]))
            if func in (nn.functional.embedding, nn.functional.embedding_bag):
                return getattr(table, func.__name__)(*args, **kwargs)
            name = func.__self__.__name__ if func.__name__ in ("__get__", "__set__") else func.__name__
            if name in _METADATA_ACCESSORS:
                return func(*args, **kwargs)
        raise InputError(
            f"{table.name} is read directly, by {name}, so it cannot move to shards or servers, where only lookups"
            f" reach it. {_REMEDY}, or drop that use, such as a penalty on the whole table or a state_dict()"
            " in a worker."
        )

    @classmethod
    def _tables_in(cls, value: Any) -> Iterator[OffloadedTable]:
        if isinstance(value, cls):
            yield value.offloaded_table
        elif isinstance(value, list | tuple | dict):
            for item in value.values() if isinstance(value, dict) else value:
                yield from cls._tables_in(item)
