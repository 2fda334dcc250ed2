"""Feature definitions: what a model is told about its columns."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from shoal._common.errors import InputError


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
    Built-in models need neither. With `max_ids` above 1, a row has a list of up to so many ids. In a built-in
    model, columns with one `embedding_name`, which is their own name by default, have the same row for the same id.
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


def find_features(value: object, depth: int = 3) -> Iterator[Feature]:
    """Yields the feature definitions in nested lists and dicts. DeepCTR-Torch's count too."""
    kind = type(value).__name__
    if isinstance(value, Feature):
        yield value
    elif kind == "VarLenSparseFeat":
        raise InputError(
            f"{getattr(value, 'name', kind)!r} is a VarLenSparseFeat, whose padding Shoal does not give."
            " Use shoal.SparseFeat with max_ids."
        )
    elif kind in ("DenseFeat", "SparseFeat"):
        fields = ("name", "dimension") if kind == "DenseFeat" else ("name", "embedding_dim", "vocabulary_size")
        yield (DenseFeat if kind == "DenseFeat" else SparseFeat)(*(getattr(value, field) for field in fields))
    elif depth > 0 and isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from find_features(item, depth - 1)
