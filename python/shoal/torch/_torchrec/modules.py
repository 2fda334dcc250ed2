"""Recognizes TorchRec's modules and makes its batches. TorchRec is imported only for those who use it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from shoal._common.checks import if_imported
from shoal._common.errors import InputError
from shoal._data.features import DenseFeat, SparseFeat
from shoal._data.library_features import LibraryFeat
from shoal.torch._nn.modules import named_layers


def table_configs(features: Iterable[SparseFeat | DenseFeat], **options: Any) -> list[Any]:
    """Returns TorchRec's `EmbeddingBagConfig` for each sparse feature, for an `EmbeddingBagCollection`.

    Args:
        features: The sparse ones need a `vocabulary_size`, as a `DataLoader`'s `sparse_defs` have it.
        options: Further arguments for each config, such as `pooling`.
    """
    from torchrec import EmbeddingBagConfig

    configs = []
    for feature in features:
        if isinstance(feature, DenseFeat):
            continue
        if feature.vocabulary_size is None:
            raise InputError(f"TorchRec's tables have a fixed size, but {feature.name!r} has no vocabulary_size.")
        shape = {"num_embeddings": feature.vocabulary_size, "embedding_dim": feature.embedding_dim}
        # A module's name cannot have a dot.
        name = f"t_{feature.name}".replace(".", "_")
        configs.append(EmbeddingBagConfig(name=name, feature_names=[feature.name], **shape, **options))
    return configs


def collections_of(module: nn.Module) -> dict[str, Any]:
    """Returns the module's `EmbeddingBagCollection`s by name."""
    return named_layers(module, if_imported("torchrec", "EmbeddingBagCollection"))


def collection_weights(module: nn.Module) -> dict[str, Tensor]:
    """Returns the weights in the module's collections by name."""
    ours = {id(each) for collection in collections_of(module).values() for each in collection.parameters()}
    return {name: each for name, each in module.named_parameters() if id(each) in ours}


def collection_features(module: nn.Module) -> list[SparseFeat]:
    """Returns a definition for each feature that a table in the module's collections is configured for."""
    configs = (config for each in collections_of(module).values() for config in each.embedding_bag_configs())
    return [
        LibraryFeat(name, config.embedding_dim, config.num_embeddings, embedding_name=config.feature_names[0])
        for config in configs
        for name in config.feature_names
    ]


def jagged(names: Sequence[str], indices: NDArray[np.int64]) -> Any:
    """Returns a `KeyedJaggedTensor` of one id for each name in each row."""
    from torchrec import KeyedJaggedTensor

    rows = len(indices)
    return KeyedJaggedTensor(
        keys=list(names),
        values=torch.from_numpy(indices.T.flatten()),
        lengths=torch.ones(indices.size, dtype=torch.int32),
        stride=rows,
        length_per_key=[rows] * len(names),
    )


def jagged_lists(
    names: Sequence[str], indices: NDArray[np.int64], is_id: NDArray[np.bool_], slots: Sequence[int]
) -> Any:
    """Returns a `KeyedJaggedTensor` of lists. Each name has its number of `slots` in a row, which may be padding."""
    from torchrec import KeyedJaggedTensor

    edges = np.cumsum(slots)[:-1]
    parts = list(zip(np.split(indices, edges, 1), np.split(is_id, edges, 1), strict=True))
    values = [part[mask] for part, mask in parts]
    lengths = np.concatenate([mask.sum(1, dtype=np.int32) for _, mask in parts])
    return KeyedJaggedTensor(
        keys=list(names),
        values=torch.from_numpy(np.concatenate(values)),
        lengths=torch.from_numpy(lengths),
        stride=len(indices),
        length_per_key=[len(each) for each in values],
    )
