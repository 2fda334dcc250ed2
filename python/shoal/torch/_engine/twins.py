"""Copies a built-in model's weights between the engine and its twin, the same network as a PyTorch module."""

import numpy as np
import torch
from torch import Tensor, nn

from shoal import _core
from shoal.torch._engine.arguments import ArgumentBuilder, attach_builder
from shoal.torch._nn.modules import named_layers, named_tensors
from shoal.torch._nn.twin import TWINS, Twin


class FixedTable(nn.Module):
    """The engine's trained table in plain PyTorch. Row i of `weight` is that of `keys[i]`, and the last is zeros."""

    keys: Tensor
    fallbacks: Tensor

    def __init__(self, keys: Tensor, weight: Tensor, unknown_keys: Tensor) -> None:
        super().__init__()
        order = keys.argsort()
        self.weight = nn.Parameter(torch.cat([weight[order], weight.new_zeros(1, weight.shape[1])]))
        self.register_buffer("keys", keys[order])
        self.register_buffer("fallbacks", self._rows_of(unknown_keys, torch.tensor(len(keys))))

    def forward(self, keys: Tensor) -> Tensor:
        return nn.functional.embedding(self._rows_of(keys, self.fallbacks), self.weight)

    def _rows_of(self, keys: Tensor, otherwise: Tensor) -> Tensor:
        if len(self.keys) == 0:
            return torch.zeros_like(keys)
        rows = torch.searchsorted(self.keys, keys.contiguous()).clamp(max=len(self.keys) - 1)
        return torch.where(self.keys[rows] == keys, rows, otherwise)


class SplitTable(nn.Module):
    """A trained table in two `FixedTable`s, so that the ids' linear weights and embeddings can differ in optimizer."""

    def __init__(self, keys: Tensor, weight: Tensor, unknown_keys: Tensor, wide_width: int) -> None:
        super().__init__()
        self.embedding = FixedTable(keys, weight[:, :-wide_width], unknown_keys)
        self.wide = FixedTable(keys, weight[:, -wide_width:], unknown_keys)

    def forward(self, keys: Tensor) -> Tensor:
        return torch.cat([self.embedding(keys), self.wide(keys)], 2)


def twin_of(model: _core.Model, splits_table: bool = False) -> Twin:
    twin = TWINS[model.options.name]._of(model)
    tensors, layout = named_tensors(twin), twin._structure.layout
    with torch.no_grad():
        for name, values in model.layers().items():
            tensors[name].copy_(torch.from_numpy(values).view_as(tensors[name]))
    unknown_keys = layout.keys_by_table(torch.from_numpy(np.array(model.unknown_keys, np.uint64).view(np.int64)))
    tables: list[nn.Module] = []
    for (keys, weight), unknown in zip(model.tables(), unknown_keys, strict=True):
        rows = torch.from_numpy(keys.view(np.int64)), torch.from_numpy(weight), unknown
        tables.append(SplitTable(*rows, layout.wide_width) if splits_table else FixedTable(*rows))
    twin._set_tables(tables)
    attach_builder(twin, twin_arguments(model.inputs()))
    return twin


def with_weights_of(twin: Twin, model: _core.Model) -> _core.Model:
    """Returns a copy of `model` with the weights that its twin has now."""
    state, tables = twin.state_dict(), []
    for table in twin._tables():
        parts = list(named_layers(table, FixedTable).values())
        rows = torch.cat([each.weight.detach()[:-1] for each in parts], 1)
        tables.append((parts[0].keys.numpy().view(np.uint64), rows.numpy()))
    return model.with_weights({name: state[name].numpy() for name in model.layers()}, tables)


def twin_arguments(inputs: _core.ModuleInputs) -> ArgumentBuilder:
    return ArgumentBuilder(inputs, {"dense": "dense", "keys": "keys"}, inputs.schema.dense + inputs.schema.sparse)
