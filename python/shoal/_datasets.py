"""Makes sense of a trainer's arguments about data."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

from shoal import _core
from shoal._checks import as_list, check_names
from shoal._errors import InputError
from shoal._recipes import Recipe
from shoal._sources import Dataset, Roles, open_source
from shoal.inputs import DenseFeat, Feature, SparseFeat
from shoal.preprocessing import DataLoader

_OPTIONS = (
    *("label_column", "feature_columns", "dense_columns", "sparse_columns", "ignore_columns", "na"),
    *("separator", "header", "scale_dense", "min_count", "inputs"),
    # Enscale's, which have no effect.
    *("count", "train_set_count", "label_column_dtype", "feature_column_dtypes"),
)


class TrainingSets:
    """The training set, the validation set if there is one, and the options for reading them."""

    def __init__(self, dataset: Any, shared_validation: Any, options: Mapping[str, Any] | None) -> None:
        self.options = dict(options or {})
        check_names(self.options, _OPTIONS, "dataset option")
        valid = [shared_validation]
        if isinstance(dataset, tuple) and len(dataset) == 2 and isinstance(dataset[0], Mapping | Dataset):
            dataset, second = dataset
            valid.append(second)
        if isinstance(dataset, tuple | DataLoader):
            raise InputError(
                f"dataset cannot be a {type(dataset).__name__}. Pass one source that includes the labels,"
                ' {"train": ..., "validation": ...}, or what a DataLoader\'s split() returns.'
            )
        self.is_split = isinstance(dataset, Mapping) and "train" in dataset
        if self.is_split:
            check_names(dataset, ("train", "validation", "valid"), "data set named")
            valid += [dataset.get("validation"), dataset.get("valid")]
            dataset = dataset["train"]
        given = list({id(each): each for each in valid if each is not None}.values())
        if len(given) > 1:
            raise InputError("two validation sets were given. Pass one in dataset or as shared_validation_dataset.")
        self.is_split |= bool(given)
        self._train = dataset
        self._valid = given[0] if given and not (isinstance(given[0], Dataset) and len(given[0]) == 0) else None

    @property
    def has_validation(self) -> bool:
        return self._valid is not None

    @property
    def loaded_features(self) -> list[Feature]:
        """Those of the `DataLoader` that the data came from, if it did."""
        return self._train._features if isinstance(self._train, Dataset) else []

    @property
    def sources(self) -> list[Any]:
        return [self._train] if self._valid is None else [self._train, self._valid]

    def mapped(self, change: Callable[[Any], Any]) -> "TrainingSets":
        """With what `change` gives in place of each source."""
        result = copy.copy(self)
        result._train, result._valid = [*map(change, self.sources), None][:2]
        return result

    def prepare(self, run: _core.Run, recipe: Recipe) -> _core.TrainingData:
        """Reads the rows."""
        layout = self.options.get("separator"), self.options.get("header")
        train = open_source(self._train, *layout)
        valid = None if self._valid is None else open_source(self._valid, *layout)
        if run.is_warm:
            return run.prepare(train, valid, None, None)
        scaler: _core.Scaler | None
        if recipe.earlier is not None:
            schema, scaler = recipe.earlier.schema, recipe.earlier.scaler
        else:
            schema = self._roles(recipe).schema_of(train)
            scales = self.options.get("scale_dense", getattr(self._train, "_scale_dense", True))
            scaler = None if scales else _core.Scaler.none(len(schema.dense))
        schema.binary_labels = recipe.binary_labels
        return run.prepare(train, valid, schema, scaler)

    def _roles(self, recipe: Recipe) -> Roles:
        get, features = self.options.get, recipe.features
        roles = Roles(get("label_column"), *(as_list(get(f"{role}_columns")) for role in ("dense", "sparse", "ignore")))
        roles.na = None if get("na") is None else as_list(get("na"))
        if features:
            roles.dense = [feature.name for feature in features if isinstance(feature, DenseFeat)]
            roles.sparse = [feature.name for feature in features if isinstance(feature, SparseFeat)]
            roles.only = []
        elif get("feature_columns") is not None:
            roles.only = as_list(get("feature_columns"))
        roles.ids = [name for name in recipe.ids if name not in roles.dense + roles.ignore]
        return roles
