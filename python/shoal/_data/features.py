"""Feature definitions: what a model is told about its columns."""

import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class DenseFeat:
    """Defines a numeric feature: a quantity, or a vector of them.

    Args:
        dimension: Above 1, the feature is a vector, with the columns `name[0]`, `name[1]` and so on.
        column_idx: Where the feature starts in the matrix that a module's `forward` gets. Built-in models do not need
            it.
    """

    name: str
    dimension: int = 1
    column_idx: int | None = None


@dataclass(frozen=True)
class SparseFeat:
    """Defines a categorical feature: a column of ids, each of which gets an embedding.

    Args:
        embedding_dim: The size of an id's embedding.
        vocabulary_size, column_idx: A module with tables of a fixed size gets the ids as indices below this size, at
            this place of its matrix. Built-in models need neither.
        max_ids: Above 1, a row has a list of up to so many ids.
        embedding_name: Columns with one such name, which is their own name by default, have the same row for the same
            id. In a module they share their numbering.
    """

    name: str
    embedding_dim: int = 4
    vocabulary_size: int | None = None
    column_idx: int | None = None
    max_ids: int = 1
    embedding_name: str | None = None


Feature = DenseFeat | SparseFeat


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
