"""A loader that parses data once, splits it, and derives feature definitions from it."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, overload

from shoal import _core
from shoal._common.checks import as_list, assign, check_names
from shoal._common.errors import InputError
from shoal._common.reporting import reporting
from shoal._common.resources import available_cores
from shoal._data.features import DenseFeat, Feature, SparseFeat, group_vectors
from shoal._data.reading import READING
from shoal._data.roles import Roles
from shoal._data.sources import Dataset, open_source


@dataclass
class _Loaded:
    rows: _core.EncodedSource
    features: list[Feature]


class DataLoader:
    """Reads a source, and splits it into data sets.

    Once dense or sparse features are named, only the named ones are used. Until then, all roles are inferred.

    Args:
        source: Paths of files, folders or globs; a pandas or Polars frame; an Arrow table; a NumPy array; or a dict of
            columns.
        rand_seed: Picks the rows of a split.
        na: What means missing besides an empty cell. It replaces the usual list.
        reading: A trainer's `dataset_options` for files, such as `separator` and `header`.
    """

    def __init__(
        self,
        source: Any,
        *,
        rand_seed: int = 2021,
        na: Iterable[str] | None = None,
        **reading: Any,
    ) -> None:
        assign(_core.TrainOptions().loop, "seed", rand_seed, "rand_seed")
        check_names(reading, READING, "argument")
        self._source = open_source(source, reading)
        self._seed = rand_seed
        self._roles = Roles(na=None if na is None else as_list(na))
        self._order: Sequence[str] = ("dense", "sparse")
        self._embedding_dim = 4
        self._scale_dense = True
        self._loaded: _Loaded | None = None

    def set_label_column(self, label_name: str) -> DataLoader:
        self._roles.label = str(label_name)
        return self._changed()

    def set_dense_features(self, feat_names: Iterable[str], *, use_minmax_scaler: bool = True) -> DataLoader:
        """Names the quantities. `use_minmax_scaler=False` leaves them unscaled; it has Enscale's name."""
        self._roles.dense, self._roles.only = [*map(str, as_list(feat_names))], []
        self._scale_dense = use_minmax_scaler
        return self._changed()

    def set_sparse_features(self, feat_names: Iterable[str], *, embedding_dim: int = 4) -> DataLoader:
        """Names the ids and categories. `embedding_dim` is for `sparse_defs`."""
        self._roles.sparse, self._roles.only = [*map(str, as_list(feat_names))], []
        self._embedding_dim = embedding_dim
        return self._changed()

    def set_multi_features(self, feat_names: Iterable[str]) -> DataLoader:
        """Names the columns whose text is a list of ids, such as "Action|Comedy"."""
        self._roles.multi = [*map(str, as_list(feat_names))]
        return self._changed()

    def set_features_order(self, order: Sequence[str]) -> DataLoader:
        """Says which come first in a module's matrix: ("dense", "sparse") or ("sparse", "dense")."""
        if sorted(order) != ["dense", "sparse"]:
            raise InputError(f'order must be ("dense", "sparse") or ("sparse", "dense"), but is {order!r}.')
        self._order = tuple(order)
        return self._changed()

    @property
    def dense_defs(self) -> list[DenseFeat]:
        return [feature for feature in self._load().features if isinstance(feature, DenseFeat)]

    @property
    def sparse_defs(self) -> list[SparseFeat]:
        """Each `vocabulary_size` holds the column's ids, and one index for unseen ones."""
        return [feature for feature in self._load().features if isinstance(feature, SparseFeat)]

    @overload
    def split(
        self, valid_split_factor: float = ..., return_type: Literal["shard_dict"] = ...
    ) -> dict[str, Dataset]: ...
    @overload
    def split(self, valid_split_factor: float = ..., *, return_type: Literal["tuple"]) -> tuple[Dataset, Dataset]: ...
    def split(
        self, valid_split_factor: float = 0.8, return_type: str = "shard_dict"
    ) -> dict[str, Dataset] | tuple[Dataset, Dataset]:
        """Splits the rows at random into "train", which gets `valid_split_factor` of them, and "validation"."""
        check_names([return_type], ("shard_dict", "tuple"), "return_type")
        if not (isinstance(valid_split_factor, numbers.Real) and 0 < valid_split_factor <= 1):
            raise InputError(f"valid_split_factor must be above 0 and at most 1, but is {valid_split_factor!r}.")
        loaded = self._load()
        train, valid = (
            Dataset(rows, loaded.features, self._scale_dense)
            for rows in loaded.rows.split(valid_split_factor, self._seed)
        )
        return (train, valid) if return_type == "tuple" else {"train": train, "validation": valid}

    def gen_torch_dataset_options(self) -> dict[str, Any]:
        """The `dataset_options` for a trainer."""
        loaded = self._load()
        return {
            "label_column": loaded.rows.schema.labels[0],
            "feature_columns": [feature.name for feature in loaded.features],
            "scale_dense": self._scale_dense,
            "count": loaded.rows.rows,
        }

    def _changed(self) -> DataLoader:
        self._loaded = None
        return self

    def _load(self) -> _Loaded:
        if self._loaded is None:
            with reporting(verbose=True) as (_, context):
                rows = _core.EncodedSource.load(
                    self._source, self._roles.schema_of(self._source, False), available_cores(), context
                )
            self._loaded = _Loaded(rows, self._define_features(rows))
        return self._loaded

    def _define_features(self, rows: _core.EncodedSource) -> list[Feature]:
        """In the order in which they were named."""
        schema = rows.schema
        vectors = group_vectors(schema.dense)
        sizes = dict(zip(schema.sparse, zip(rows.vocabulary_sizes(), schema.slots, strict=True), strict=True))
        features: list[Feature] = []
        position = 0
        for kind in self._order:
            named, found = (self._roles.dense, vectors) if kind == "dense" else (self._roles.sparse, sizes)
            for name in dict.fromkeys([*schema.column_names(named), *found]):
                if kind == "dense" and name in vectors:
                    features.append(DenseFeat(name, len(vectors[name]), position))
                    position += len(vectors[name])
                elif kind == "sparse" and name in found:
                    size, slots = sizes[name]
                    features.append(SparseFeat(name, self._embedding_dim, size, position, slots))
                    position += 1
        return features
