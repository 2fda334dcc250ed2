"""Translates the feature definitions of other libraries into Shoal's, without importing those libraries."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from shoal._data.features import DenseFeat, Feature, SparseFeat

DEEPCTR = "deepctr_torch"
RECHUB = "torch_rechub"


@dataclass(frozen=True)
class LibraryFeat(SparseFeat):
    """A sparse feature as DeepCTR-Torch, Torch-RecHub or TorchRec defines it, with that library's rules for lists."""

    is_list: bool = False
    """Whether a row has a list of ids. If `max_ids` is 1 even so, the data decides how many there is room for."""
    padding: int | None = None
    """The index that no id may have, and that fills the rest of a list."""
    length_name: str | None = None
    """The input that gets the list's length. It is computed, and not read from the data."""


def classes_from(package: str, kind: type) -> list[str]:
    """Returns the names of a class and its bases, as far as they are from that package."""
    return [each.__name__ for each in kind.__mro__ if each.__module__.partition(".")[0] == package]


def find_features(value: Any, depth: int = 3) -> Iterator[Feature]:
    """Yields the feature definitions in nested lists and dicts. DeepCTR-Torch's and Torch-RecHub's count too."""
    kind, of_rechub = type(value).__name__, classes_from(RECHUB, type(value))
    if isinstance(value, Feature):
        yield value
    elif kind == "DenseFeat":
        yield DenseFeat(value.name, value.dimension)
    elif kind in ("SparseFeat", "VarLenSparseFeat"):
        feature = LibraryFeat(value.name, value.embedding_dim, value.vocabulary_size)
        feature = replace(feature, embedding_name=getattr(value, "embedding_name", None))
        if kind == "VarLenSparseFeat":
            is_list = value.maxlen > 1
            feature = replace(feature, max_ids=value.maxlen, is_list=is_list, padding=0, length_name=value.length_name)
        yield feature
    elif "DenseFeature" in of_rechub:
        yield DenseFeat(value.name, value.embed_dim)
    elif (is_list := "SequenceFeature" in of_rechub) or "SparseFeature" in of_rechub:
        feature = LibraryFeat(value.name, value.embed_dim, value.vocab_size, embedding_name=value.shared_with)
        # Without a padding_idx, its BST and its own pad_sequences take 0.
        padding = (value.padding_idx or 0) % value.vocab_size if is_list or value.padding_idx is not None else None
        yield replace(feature, is_list=is_list, padding=padding)
    elif depth > 0 and isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from find_features(item, depth - 1)
