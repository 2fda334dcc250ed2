"""Click-through-rate models. They train in the engine, and need no PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass

from shoal import _core
from shoal._checks import assign
from shoal._errors import InputError
from shoal.inputs import DenseFeat, Feature, SparseFeat, find_features

__all__ = ["DeepFM"]


@dataclass(frozen=True)
class DeepFM:
    """A factorization machine and a deep network that share their embeddings.

    Pass the class to a trainer with `module_params`, or pass an instance. Its table grows with the ids, and a row is
    updated only when a batch touches it. `shoal.torch.DeepFM` is its twin in PyTorch.

    Args:
        dense_feature_defs, sparse_feature_defs: The columns. If neither is given, all are used, with embeddings of 8.
        dnn_hidden_units: The sizes of the hidden layers.
        dnn_dropout: The share of hidden units that is dropped in training.
        seed: For the first weights, the order of the rows and dropout.
    """

    dense_feature_defs: Sequence[DenseFeat] | None = None
    sparse_feature_defs: Sequence[SparseFeat] | None = None
    dnn_hidden_units: Sequence[int] = (256, 128)
    dnn_dropout: float = 0.0
    seed: int = 0

    def _features(self) -> list[Feature]:
        features = []
        for name, kind in (("dense_feature_defs", DenseFeat), ("sparse_feature_defs", SparseFeat)):
            given = list(getattr(self, name) or [])
            found = [feature for feature in find_features(given) if isinstance(feature, kind)]
            if len(found) != len(given):
                raise InputError(f"{name} must be a list of {kind.__name__}.")
            features += found
        return features

    def _options(self) -> _core.ModelOptions:
        dims = sorted({feature.embedding_dim for feature in self._features() if isinstance(feature, SparseFeat)})
        if len(dims) > 1:
            raise InputError(f"DeepFM needs one embedding_dim for all sparse features, but they have {dims}.")
        options = _core.ModelOptions()
        assign(options, "dim", dims[0] if dims else None, "embedding_dim")
        assign(options, "hidden", self.dnn_hidden_units, "dnn_hidden_units")
        assign(options, "dropout", self.dnn_dropout, "dnn_dropout")
        return options
