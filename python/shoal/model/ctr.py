"""Click-through-rate models. They train in the engine, and need no PyTorch.

Pass a class to a trainer with `module_params`, or pass an instance. The table grows with the ids, and a row is updated
only when a batch touches it. Each model has a twin of the same name in `shoal.torch`.

Each takes those of these arguments that make sense for it:

    dense_feature_defs, sparse_feature_defs: The columns. If neither is given, all are used.
    embedding_dim: By default that of the sparse features, or 8 if there are none.
    task: "binary" or "regression".
    pooling: For a column with several ids in a row: "mean", "sum" or "max".
    dnn_hidden_units: The sizes of the hidden layers.
    dnn_activation: "relu", "leaky-relu", "silu", "tanh" or "sigmoid", or that class of `torch.nn`.
    dnn_dropout: The share of hidden units that is dropped in training.
    dnn_use_bn: Whether hidden units are normalized over the whole batch.
    l2_reg_linear, l2_reg_embedding, l2_reg_dnn: Each times the squares of that part's weights is added to the loss.
    seed: For the first weights, the order of the rows and dropout.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from shoal._frontends.enscale import FNNSwitches, PNNSwitches, WideAndDeepSwitches
from shoal.model._base import Builtin

__all__ = ["DLRM", "FM", "FNN", "LR", "PNN", "DCNv2", "DeepFM", "WideAndDeep"]


@dataclass(frozen=True)
class LR(Builtin, name="lr"):
    """A weight for each id and each dense column."""

    _: KW_ONLY
    l2_reg_linear: float = 0.0
    seed: int = 0


@dataclass(frozen=True)
class FM(Builtin, name="fm"):
    """A factorization machine: those weights, and the dot products of all pairs of embeddings."""

    _: KW_ONLY
    embedding_dim: int | None = None
    l2_reg_linear: float = 0.0
    l2_reg_embedding: float = 0.0
    seed: int = 0


@dataclass(frozen=True)
class _Deep(Builtin):
    dnn_hidden_units: Sequence[int] = (256, 128)
    dnn_dropout: float = 0.0
    seed: int = 0
    _: KW_ONLY
    embedding_dim: int | None = None
    dnn_activation: str | type = "relu"
    dnn_use_bn: bool = False
    l2_reg_embedding: float = 0.0
    l2_reg_dnn: float = 0.0


@dataclass(frozen=True)
class FNN(FNNSwitches, _Deep, name="fnn"):
    """Hidden layers over the rows of a factorization machine. A trainer's `warm_start` can name a trained FM."""


@dataclass(frozen=True, kw_only=True)
class PNN(PNNSwitches, _Deep, name="pnn"):
    """Hidden layers over the embeddings and their `product`: "inner", "outer" or "both"."""

    product: str = "inner"


@dataclass(frozen=True, kw_only=True)
class WideAndDeep(WideAndDeepSwitches, _Deep, name="wide-and-deep"):
    """Hidden layers over the embeddings, plus a `wide` part: "linear" or "fm"."""

    wide: str = "linear"
    l2_reg_linear: float = 0.0


@dataclass(frozen=True, kw_only=True)
class DeepFM(_Deep, name="deepfm"):
    """A factorization machine and hidden layers that share their embeddings."""

    l2_reg_linear: float = 0.0


@dataclass(frozen=True, kw_only=True)
class DCNv2(_Deep, name="dcnv2"):
    """So many `cross_layers` of full rank, beside the hidden ones."""

    cross_layers: int = 2


@dataclass(frozen=True, kw_only=True)
class DLRM(_Deep, name="dlrm"):
    """Hidden layers over the dot products of the embeddings and of a vector that the dense columns become.

    They become it in layers of `bottom_hidden_units`, and one more of the embeddings' size. Without dense
    columns, it is a PNN.
    """

    bottom_hidden_units: Sequence[int] = (64,)
