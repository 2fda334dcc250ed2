"""DeepFM's twin, and the way between its weights and the engine's."""

import itertools
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from shoal import _core
from shoal.inputs import DenseFeat, SparseFeat
from shoal.model import ctr
from shoal.torch._embedding import Embedding
from shoal.torch._feed import Feed
from shoal.torch._memory import remember_feed


class DeepFM(nn.Module):
    """`shoal.model.ctr.DeepFM` in PyTorch, with the same arguments and parameter names: a base for your own changes.

    `forward(dense, keys)` gives probabilities of the shape [rows, 1], and `logits` their logits. `table` maps keys to
    an embedding followed by a linear weight. It is a `shoal.torch.Embedding`, or plain PyTorch in the twin of a
    trained model.
    """

    def __init__(
        self,
        dense_feature_defs: Sequence[DenseFeat] | None = None,
        sparse_feature_defs: Sequence[SparseFeat] | None = None,
        dnn_hidden_units: Sequence[int] = (256, 128),
        dnn_dropout: float = 0.0,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.dense_feature_defs = list(dense_feature_defs or [])
        self.sparse_feature_defs = list(sparse_feature_defs or [])
        dim = ctr.DeepFM(dense_feature_defs, sparse_feature_defs)._options().dim
        dense = sum(feature.dimension for feature in self.dense_feature_defs)
        self._slots = [feature.max_ids for feature in self.sparse_feature_defs]
        widths = [len(self.sparse_feature_defs) * dim + dense, *dnn_hidden_units]
        self.table: nn.Module = Embedding(dim + 1, seed=seed)
        self.dropout = nn.Dropout(dnn_dropout)
        with torch.random.fork_rng([]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Initializing zero-element tensors")
            torch.default_generator.manual_seed(seed)
            self.deep = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(widths))
            self.head = nn.Linear(widths[-1], 1, bias=False)
            self.wide = nn.Linear(dense, 1, bias=False)
            nn.init.zeros_(self.wide.weight)
        self.bias = nn.Parameter(torch.zeros(1))

    def logits(self, dense: Tensor, keys: Tensor) -> Tensor:
        rows = self._pooled(self.table(keys), keys)
        vectors, linear = torch.split(rows, [rows.shape[2] - 1, 1], dim=2)
        pairs = 0.5 * (vectors.sum(1).square() - vectors.square().sum(1)).sum(1, keepdim=True)
        hidden = torch.cat([vectors.flatten(1), dense], 1)
        for layer in self.deep:
            hidden = self.dropout(torch.relu(layer(hidden)))
        result: Tensor = self.bias + linear.sum(1) + self.wide(dense) + pairs + self.head(hidden)
        return result

    def forward(self, dense: Tensor, keys: Tensor) -> Tensor:
        return torch.sigmoid(self.logits(dense, keys))

    def _pooled(self, rows: Tensor, keys: Tensor) -> Tensor:
        """A column with several ids gets the mean of their rows. Its other slots have the key 0."""
        if len(self._slots) == sum(self._slots):
            return rows
        parts = zip(
            torch.split(rows, self._slots, 1), torch.split((keys != 0).unsqueeze(2), self._slots, 1), strict=True
        )
        return torch.stack([(part * is_id).sum(1) / is_id.sum(1).clamp(min=1) for part, is_id in parts], 1)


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
        rows = torch.searchsorted(self.keys, keys.contiguous()).clamp(max=len(self.keys) - 1)
        return torch.where(self.keys[rows] == keys, rows, otherwise)


def twin_of(model: _core.Model, kind: type[DeepFM] = DeepFM) -> DeepFM:
    schema, options = model.schema, model.options
    sparse = [
        SparseFeat(name, options.dim, max_ids=slots) for name, slots in zip(schema.sparse, schema.slots, strict=True)
    ]
    twin = kind([DenseFeat(name) for name in schema.dense], sparse, options.hidden, options.dropout)
    with torch.no_grad():
        for name, values in model.layers().items():
            parameter = twin.get_parameter(name)
            parameter.copy_(torch.from_numpy(values).view_as(parameter))
    keys, weight = model.table()
    unknown = np.array(model.unknown_keys, dtype=np.uint64)
    twin.table = FixedTable(
        torch.from_numpy(keys.view(np.int64)), torch.from_numpy(weight), torch.from_numpy(unknown.view(np.int64))
    )
    remember_feed(twin, twin_feed(model.inputs()))
    return twin


def with_weights_of(twin: DeepFM, model: _core.Model) -> _core.Model:
    """`model` with the weights that its twin has now."""
    state = {name: tensor.numpy() for name, tensor in twin.state_dict().items()}
    layers = {name: values for name, values in state.items() if not name.startswith("table.")}
    return model.with_weights(layers, state["table.keys"].view(np.uint64), state["table.weight"][:-1])


def twin_feed(inputs: _core.ModuleInputs) -> Feed:
    return Feed(inputs, {"dense": "dense", "keys": "keys"}, inputs.schema.dense + inputs.schema.sparse)
