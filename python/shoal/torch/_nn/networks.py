"""The built-in models as PyTorch modules, which the manual calls their twins."""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from shoal import _core
from shoal._common.checks import as_list
from shoal._engine import ctr
from shoal._engine.ctr import ACTIVATION_CLASSES, Builtin, without_enscale_spellings
from shoal.torch._nn.embedding import Embedding


class Twin(nn.Module):
    """A model of `shoal.model.ctr` in PyTorch, with the same arguments and parameter names: a base for your changes.

    `forward(dense, keys)` gives predictions of the shape [rows, 1], and `logits` what comes before the sigmoid. `table`
    maps keys to an embedding, followed by a linear weight if the model has a wide part. It is a
    `shoal.torch.Embedding`, or plain PyTorch in the twin of a trained model.
    """

    _kind: ClassVar[type[Builtin]]
    label_scale = (0.0, 1.0)
    """The mean and the deviation by which a regression's labels are standardized."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        model = without_enscale_spellings(self._kind(*args, **kwargs))
        options, seed = model._options(), vars(model)["seed"]
        # Unlike the engine, PyTorch can do without hidden layers.
        hidden, options.hidden = options.hidden, options.hidden or _core.ModelOptions().hidden
        options.check()
        self.dense_feature_defs = as_list(model.dense_feature_defs)
        self.sparse_feature_defs = as_list(model.sparse_feature_defs)
        self._slots = [getattr(feature, "max_ids", 1) for feature in self.sparse_feature_defs]
        self._dim, terms = _core.embedding_width(options), _core.logit_terms_of(options)
        self._has_wide, self._has_pairs, self._has_layers = terms.wide, terms.pairs, terms.deep
        self._task, self._pooling = options.task, options.pooling
        self._l2 = options.l2_embedding, options.l2_wide, options.l2_deep
        self._penalty: Tensor | float = 0.0

        dense = sum(feature.dimension for feature in self.dense_feature_defs)
        self.table: nn.Module = Embedding(self._dim + self._has_wide, seed=seed)
        self.dropout = nn.Dropout(options.dropout)
        self.activation = getattr(nn, ACTIVATION_CLASSES[options.activation])()
        with torch.random.fork_rng([]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Initializing zero-element tensors")
            torch.default_generator.manual_seed(seed)
            if self._has_layers:
                inputs = self._prepare(options, dense)
                self.deep = _layers(inputs, hidden, options)
                self.head = nn.Linear([inputs, *hidden][-1], 1, bias=False)
            if self._has_wide:
                self.wide = nn.Linear(dense, 1, bias=False)
                nn.init.zeros_(self.wide.weight)
        self.bias = nn.Parameter(torch.zeros(1))

    def logits(self, dense: Tensor, keys: Tensor) -> Tensor:
        rows = self.table(keys)
        if self.training and any(self._l2[:2]) and torch.is_grad_enabled():
            self._penalty = self._penalty_of(rows, keys)
        vectors, linear = torch.split(self._pooled(rows, keys), [self._dim, int(self._has_wide)], dim=2)
        result: Tensor = self.bias
        if self._has_wide:
            result = result + linear.sum(1) + self.wide(dense)
        if self._has_pairs:
            result = result + 0.5 * (vectors.sum(1).square() - vectors.square().sum(1)).sum(1, keepdim=True)
        return result + self._tower(vectors, dense) if self._has_layers else result

    def forward(self, dense: Tensor, keys: Tensor) -> Tensor:
        logits = self.logits(dense, keys)
        return torch.sigmoid(logits) if self._task == "binary" else self.label_scale[0] + self.label_scale[1] * logits

    def get_regularization_loss(self) -> Tensor | float:
        """Returns the L2 penalties. Of the table, the rows of the last forward pass in training count, once."""
        total, self._penalty = self._penalty, 0.0
        for name, layer in self.named_modules() if any(self._l2) else ():
            if isinstance(layer, nn.Linear):
                total = total + self._l2[1 if name == "wide" else 2] * layer.weight.square().sum()
        return total

    def _prepare(self, options: _core.ModelOptions, dense: int) -> int:
        """Adds the layers that `_tower` needs besides the hidden ones, and returns the number of inputs of those."""
        return len(self._slots) * self._dim + dense

    def _tower(self, vectors: Tensor, dense: Tensor) -> Tensor:
        return self._top(vectors.flatten(1), dense)

    def _top(self, *inputs: Tensor) -> Tensor:
        result: Tensor = self.head(self._run(self.deep, torch.cat(inputs, 1)))
        return result

    def _run(self, layers: nn.ModuleList, values: Tensor) -> Tensor:
        for layer in layers:
            values = self.dropout(self.activation(layer(values)))
        return values

    def _pooled(self, rows: Tensor, keys: Tensor) -> Tensor:
        """Pools the rows of each column with several ids into one. A slot that holds no id has the key 0."""
        if len(self._slots) == sum(self._slots):
            return rows
        parts = zip(
            torch.split(rows, self._slots, 1), torch.split((keys != 0).unsqueeze(2), self._slots, 1), strict=True
        )
        return torch.stack([self._pool(part, is_id) for part, is_id in parts], 1)

    def _pool(self, rows: Tensor, is_id: Tensor) -> Tensor:
        if self._pooling == "max":
            return rows.masked_fill(~is_id, -torch.inf).max(1).values.nan_to_num(neginf=0)
        return (rows * is_id).sum(1) / (is_id.sum(1).clamp(min=1) if self._pooling == "mean" else 1)

    def _penalty_of(self, rows: Tensor, keys: Tensor) -> Tensor:
        _, places, counts = torch.unique(keys, return_inverse=True, return_counts=True)
        squares = (rows.square() * counts[places].reciprocal().unsqueeze(2)).sum((0, 1))
        penalty: Tensor = self._l2[0] * squares[: self._dim].sum() + self._l2[1] * squares[self._dim :].sum()
        return penalty


class _NormalizedLinear(nn.Linear):
    """A linear layer that is followed by batch normalization."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)
        self.norm = nn.BatchNorm1d(outputs)

    def forward(self, input: Tensor) -> Tensor:
        result: Tensor = self.norm(super().forward(input))
        return result


def _layers(inputs: int, sizes: Sequence[int], options: _core.ModelOptions) -> nn.ModuleList:
    kind = _NormalizedLinear if options.batch_norm else nn.Linear
    return nn.ModuleList(kind(*pair) for pair in itertools.pairwise([inputs, *sizes]))


def _pair_dots(vectors: Tensor) -> Tensor:
    count = vectors.shape[1]
    later, earlier = torch.tril_indices(count, count, -1, device=vectors.device)
    return torch.bmm(vectors, vectors.transpose(1, 2)).flatten(1).index_select(1, later * count + earlier)


class LR(Twin):
    """Logistic regression as a PyTorch module. It takes the arguments of `shoal.model.ctr.LR`."""

    _kind = ctr.MODELS["lr"]


class FM(Twin):
    """A factorization machine as a PyTorch module. It takes the arguments of `shoal.model.ctr.FM`."""

    _kind = ctr.MODELS["fm"]


class FNN(Twin):
    """A factorization-supported network as a PyTorch module. It takes the arguments of `shoal.model.ctr.FNN`."""

    _kind = ctr.MODELS["fnn"]


class WideAndDeep(Twin):
    """Wide & Deep as a PyTorch module. It takes the arguments of `shoal.model.ctr.WideAndDeep`."""

    _kind = ctr.MODELS["wide-and-deep"]


class DeepFM(Twin):
    """DeepFM as a PyTorch module. It takes the arguments of `shoal.model.ctr.DeepFM`."""

    _kind = ctr.MODELS["deepfm"]


class PNN(Twin):
    """A product-based neural network as a PyTorch module. It takes the arguments of `shoal.model.ctr.PNN`."""

    _kind: ClassVar[type[Builtin]] = ctr.MODELS["pnn"]

    def _prepare(self, options: _core.ModelOptions, dense: int) -> int:
        self._inner, self._outer = options.product != "outer", options.product != "inner" and bool(self._slots)
        pairs = len(self._slots) * (len(self._slots) - 1) // 2
        return super()._prepare(options, dense) + self._inner * pairs + self._outer * self._dim**2

    def _tower(self, vectors: Tensor, dense: Tensor) -> Tensor:
        inputs = [vectors.flatten(1), *([_pair_dots(vectors)] if self._inner else [])]
        if self._outer:
            total = vectors.sum(1)
            inputs.append((total.unsqueeze(2) * total.unsqueeze(1)).flatten(1))
        return self._top(*inputs, dense)


class DCNv2(Twin):
    """A deep and cross network as a PyTorch module. It takes the arguments of `shoal.model.ctr.DCNv2`."""

    _kind = ctr.MODELS["dcnv2"]

    def _prepare(self, options: _core.ModelOptions, dense: int) -> int:
        size = super()._prepare(options, dense)
        self.cross = nn.ModuleList(nn.Linear(size, size) for _ in range(options.cross_layers))
        self.cross_head = nn.Linear(size, 1, bias=False)
        return size

    def _tower(self, vectors: Tensor, dense: Tensor) -> Tensor:
        values = first = torch.cat([vectors.flatten(1), dense], 1)
        for layer in self.cross:
            values = torch.addcmul(values, first, layer(values))
        result: Tensor = self.cross_head(values) + self._top(first)
        return result


class DLRM(PNN):
    """DLRM as a PyTorch module. It takes the arguments of `shoal.model.ctr.DLRM`."""

    _kind = ctr.MODELS["dlrm"]

    def _prepare(self, options: _core.ModelOptions, dense: int) -> int:
        if not dense:
            return super()._prepare(options, dense)
        self.bottom = _layers(dense, [*options.bottom, self._dim], options)
        return self._dim + len(self._slots) * (len(self._slots) + 1) // 2

    def _tower(self, vectors: Tensor, dense: Tensor) -> Tensor:
        if not dense.shape[1]:
            return super()._tower(vectors, dense)
        own = self._run(self.bottom, dense)
        return self._top(own, _pair_dots(torch.cat([vectors, own.unsqueeze(1)], 1)))


TWINS = {kind._kind._name: kind for kind in (LR, FM, FNN, PNN, WideAndDeep, DeepFM, DCNv2, DLRM)}
