"""A loader that parses data once, splits it, and derives feature definitions from it."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, Literal, overload

from shoal import _core
from shoal._common.checks import as_list, assign, check_names
from shoal._common.errors import InputError
from shoal._common.reporting import reporting
from shoal._common.resources import available_cores
from shoal._data.features import DenseFeat, Feature, SparseFeat, group_vectors
from shoal._data.reading import READING, ReadOptions
from shoal._data.roles import Roles, as_classes, as_names
from shoal._data.sources import Dataset, open_source


class DataLoader:
    """Parses a source once, splits it into datasets, and makes their feature definitions.

    Once dense or sparse features are named, only the named ones are used. Until then, all roles are inferred. Each
    setter returns the loader.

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
        self._source = open_source(source, ReadOptions.of(reading, READING))
        self._seed = rand_seed
        self._roles = Roles(na=None if na is None else as_list(na))
        self._order: Sequence[str] = ("dense", "sparse")
        self._embedding_dim = 4
        self._scale_dense = True

    def set_label_column(self, label_name: str | Sequence[str], *, classes: Any = None) -> DataLoader:
        """Names the label, or several. `classes` is as in `dataset_options`, and needed for more than two words."""
        self._roles.labels, self._roles.classes = as_names(label_name), as_classes(classes)
        return self._changed()

    def set_dense_features(self, feat_names: Iterable[str], *, use_minmax_scaler: bool = True) -> DataLoader:
        """Names the numeric columns. `use_minmax_scaler=False`, which is Enscale's name, leaves them unscaled.

        True scales them as a trainer usually does.
        """
        self._roles.dense, self._roles.selected = as_names(feat_names), []
        self._scale_dense = use_minmax_scaler
        return self._changed()

    def set_sparse_features(self, feat_names: Iterable[str], *, embedding_dim: int = 4) -> DataLoader:
        """Names the ids and categories. `embedding_dim` is for `sparse_defs`."""
        self._roles.sparse, self._roles.selected = as_names(feat_names), []
        self._embedding_dim = embedding_dim
        return self._changed()

    def set_multi_features(self, feat_names: Iterable[str]) -> DataLoader:
        """Names the columns whose text is a list of ids, such as "Action|Comedy"."""
        self._roles.multi = as_names(feat_names)
        return self._changed()

    def set_features_order(self, order: Sequence[str]) -> DataLoader:
        """Says which come first in a module's matrix: ("dense", "sparse") or ("sparse", "dense")."""
        if sorted(order) != ["dense", "sparse"]:
            raise InputError(f'order must be ("dense", "sparse") or ("sparse", "dense"), but is {order!r}.')
        self._order = tuple(order)
        return self._changed()

    @property
    def dense_defs(self) -> list[DenseFeat]:
        """The definitions of the dense features."""
        return [feature for feature in self._features if isinstance(feature, DenseFeat)]

    @property
    def sparse_defs(self) -> list[SparseFeat]:
        """The sparse features. Each `vocabulary_size` counts the column's ids, and one more index for unseen ones."""
        return [feature for feature in self._features if isinstance(feature, SparseFeat)]

    @overload
    def split(
        self, valid_split_factor: float = ..., return_type: Literal["shard_dict"] = ...
    ) -> dict[str, Dataset]: ...
    @overload
    def split(self, valid_split_factor: float = ..., *, return_type: Literal["tuple"]) -> tuple[Dataset, Dataset]: ...
    def split(
        self, valid_split_factor: float = 0.8, return_type: str = "shard_dict"
    ) -> dict[str, Dataset] | tuple[Dataset, Dataset]:
        """Splits the rows at random into "train", which gets `valid_split_factor` of them, and "validation".

        Each is a `Dataset`. They come as a dict or, with `return_type="tuple"`, as a pair.
        """
        check_names([return_type], ("shard_dict", "tuple"), "return_type")
        if not (isinstance(valid_split_factor, numbers.Real) and 0 < valid_split_factor <= 1):
            raise InputError(f"valid_split_factor must be above 0 and at most 1, but is {valid_split_factor!r}.")
        train, valid = (
            Dataset(rows, self._features, self._scale_dense)
            for rows in self._rows.split(valid_split_factor, self._seed)
        )
        return (train, valid) if return_type == "tuple" else {"train": train, "validation": valid}

    def gen_torch_dataset_options(self) -> dict[str, Any]:
        """Returns the `dataset_options` with which a trainer reads the same columns."""
        labels = self._rows.schema.labels
        return {
            "label_column": labels if len(labels) > 1 else labels[0],
            "feature_columns": [feature.name for feature in self._features],
            "scale_dense": self._scale_dense,
            "count": self._rows.rows,
        }

    def _changed(self) -> DataLoader:
        vars(self).pop("_rows", None)
        vars(self).pop("_features", None)
        return self

    @functools.cached_property
    def _rows(self) -> _core.EncodedSource:
        with reporting(verbose=True) as (_, context):
            schema = self._roles.infer_schema(self._source, full_guesses=False)
            return _core.EncodedSource.load(self._source, schema, available_cores(), context)

    @functools.cached_property
    def _features(self) -> list[Feature]:
        """The features of each kind are in the order in which the user named them."""
        schema = self._rows.schema
        vectors = group_vectors(schema.dense)
        sizes = dict(zip(schema.sparse, zip(self._rows.vocabulary_sizes(), schema.slots, strict=True), strict=True))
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
