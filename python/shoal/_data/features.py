"""Feature definitions: what a model is told about its columns."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class DenseFeat:
    """Defines a numeric feature. With `dimension` above 1 it is a vector, with the columns `name[0]`, `name[1]`...

    `column_idx` is where the feature starts in the matrix that a module's `forward` gets.
    """

    name: str
    dimension: int = 1
    column_idx: int | None = None


@dataclass(frozen=True)
class SparseFeat:
    """Defines a categorical feature: a column of ids, each of which gets an embedding.

    A module with tables of a fixed size gets its ids as indices below `vocabulary_size`, at `column_idx` of its matrix.
    Built-in models need neither. With `max_ids` above 1, a row has a list of up to so many ids.
    Columns with one `embedding_name`, which is their own name by default, have the same row for the same id.
    """

    name: str
    embedding_dim: int = 4
    vocabulary_size: int | None = None
    column_idx: int | None = None
    max_ids: int = 1
    embedding_name: str | None = None


@dataclass(frozen=True)
class LibraryFeat(SparseFeat):
    """A sparse feature as DeepCTR-Torch, Torch-RecHub or TorchRec defines it, with that library's rules for lists."""

    is_list: bool = False
    """Whether a row has a list of ids. If `max_ids` is 1 even so, the data decides how many there is room for."""
    padding: int | None = None
    """The index that no id may have, and that fills the rest of a list."""
    length_name: str | None = None
    """The input that gets the list's length. It is computed, and not read from the data."""


Feature = DenseFeat | SparseFeat
RECHUB = "torch_rechub"


def columns_of(feature: Feature) -> list[str]:
    """Returns the names of a feature's columns, of which a vector has one for each element."""
    if isinstance(feature, SparseFeat) or feature.dimension == 1:
        return [feature.name]
    return [f"{feature.name}[{i}]" for i in range(feature.dimension)]


def group_vectors(columns: Iterable[str]) -> dict[str, list[str]]:
    """Groups columns by the name of their feature, so that "name[0]" and "name[1]" are both under "name"."""
    groups: dict[str, list[str]] = {}
    for column in columns:
        element = re.fullmatch(r"(.+)\[\d+\]", column)
        groups.setdefault(element[1] if element else column, []).append(column)
    return groups


def columns_by_embedding(features: Iterable[Feature]) -> list[list[str]]:
    """Returns each group of two or more columns that have one `embedding_name`."""
    groups: dict[str, list[str]] = {}
    for each in features:
        if isinstance(each, SparseFeat):
            groups.setdefault(each.embedding_name or each.name, []).append(each.name)
    return [columns for columns in groups.values() if len(columns) > 1]


def merge_groups(groups: Iterable[Iterable[str]]) -> list[list[str]]:
    """Joins the groups that have a name in common, and leaves out those that have only one name."""
    merged: list[dict[str, None]] = []
    for group in map(dict.fromkeys, groups):
        overlapping = [each for each in merged if each.keys() & group.keys()]
        merged = [each for each in merged if each not in overlapping]
        merged.append({name: None for each in (*overlapping, group) for name in each})
    return [list(each) for each in merged if len(each) > 1]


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
