"""Makes sense of a trainer's arguments about data."""

from __future__ import annotations

import contextlib
import copy
import functools
import time
from collections.abc import Callable, Mapping
from typing import Any

from shoal import _core
from shoal._common import worker as _worker
from shoal._common.checks import as_dict, as_list, assign, check_names
from shoal._common.errors import InputError
from shoal._data.config import DEFAULTS, TRAIN, VALID, DatasetConfig, kind_of
from shoal._data.features import DenseFeat, Feature, SparseFeat
from shoal._data.loader import DataLoader
from shoal._data.preprocessors import Preprocessor, checked, divided, fitted_stages, mappers_of
from shoal._data.reading import READING, size_in_bytes, text_options
from shoal._data.roles import ROLES, Roles
from shoal._data.shards import ShardReader
from shoal._data.sources import Dataset
from shoal._data.stages import Stages
from shoal._data.warm_start import continued_schema, require_same_inputs
from shoal._engine.adapter import ModelAdapter
from shoal._engine.options import given_flags

OPTIONS = (
    *ROLES,
    *READING,
    *("feature_columns", "scale_dense", "min_count", "inputs"),
    # Enscale's, which have no effect.
    *("count", "train_set_count", "label_column_dtype", "feature_column_dtypes"),
)
_STREAMING_BYTES = 1 << 30


class TrainingSets:
    """A trainer's datasets by name, their rules, and how they are read and preprocessed."""

    def __init__(
        self, data: dict[str, Any], options: Mapping[str, Any] | None, preprocessor: Preprocessor | None
    ) -> None:
        self.options = as_dict("dataset_options", options)
        check_names(self.options, OPTIONS, "dataset option")
        text_options(self.options)
        self.data = {name: each for name, each in data.items() if each is not None}
        if TRAIN not in self.data:
            raise InputError('the datasets must include "train".')
        valid = [name for name in self.data if kind_of(name) == VALID]
        if len({id(self.data[name]) for name in valid}) > 1:
            raise InputError("two validation sets were given. Pass one in dataset or as shared_validation_dataset.")
        self._valid = next(
            (name for name in valid if not isinstance(self.data[name], Dataset) or self.data[name]), None
        )
        self.is_split = True
        self.preprocessor = None if preprocessor is None else checked(preprocessor)
        self.config: dict[str, DatasetConfig] = {TRAIN: DEFAULTS[TRAIN]}
        self.prepared_in = 0.0
        self.shared: _core.TrainingData | None = None
        """What `prepare` would give, if a search has it already."""

    @classmethod
    def named(cls, datasets: Any, options: Mapping[str, Any] | None, preprocessor: Preprocessor | None) -> TrainingSets:
        if not isinstance(datasets, Mapping):
            raise InputError(f'datasets must be a dict such as {{"train": ...}}, but is a {type(datasets).__name__}.')
        return cls(dict(datasets), options, preprocessor)

    @classmethod
    def of(
        cls, dataset: Any, shared_validation: Any, options: Mapping[str, Any] | None, preprocessor: Preprocessor | None
    ) -> TrainingSets:
        """From the forms that the argument `dataset` has."""
        valid = [shared_validation]
        if isinstance(dataset, tuple) and len(dataset) == 2 and isinstance(dataset[0], Mapping | Dataset):
            dataset, second = dataset
            valid.append(second)
        if isinstance(dataset, tuple | DataLoader):
            raise InputError(
                f"dataset cannot be a {type(dataset).__name__}. Pass one source that includes the labels,"
                ' {"train": ..., "validation": ...}, or what a DataLoader\'s split() returns.'
            )
        is_dict = isinstance(dataset, Mapping) and TRAIN in dataset
        if is_dict:
            check_names(dataset, (TRAIN, "validation", VALID), "data set named")
            valid += [dataset.get("validation"), dataset.get(VALID)]
            dataset = dataset[TRAIN]
        given = list({id(each): each for each in valid if each is not None}.values())
        sets = cls({TRAIN: dataset, **dict(zip((VALID, "validation"), given, strict=False))}, options, preprocessor)
        sets.is_split = is_dict or bool(given)
        return sets

    @property
    def has_validation(self) -> bool:
        return self._valid is not None

    @property
    def loaded_features(self) -> list[Feature]:
        """Those of the `DataLoader` that the data came from, if it did."""
        return self.data[TRAIN]._features if isinstance(self.data[TRAIN], Dataset) else []

    @property
    def sources(self) -> list[Any]:
        return list(self.data.values())

    def mapped(self, change: Callable[[Any], Any]) -> TrainingSets:
        """With what `change` gives in place of each source."""
        result = copy.copy(self)
        result.data = {name: change(each) for name, each in self.data.items()}
        return result

    def fill_in(self, options: _core.TrainOptions, memory_limit: int | str | None) -> None:
        """Gives the engine what the rules and the options say."""
        rules = self.config[TRAIN]
        if memory_limit is not None and not rules.streaming:
            raise InputError('memory_limit cannot be used with streaming=False for the dataset "train".')
        if self.preprocessor is not None and rules.transform and not rules.fit:
            fitted_stages(self.preprocessor)
        options.loop.shuffle = bool(rules.shuffle)
        options.text = text_options(self.options)
        assign(options, "memory_limit", size_in_bytes(memory_limit or (_STREAMING_BYTES if rules.streaming else None)))
        assign(options, "min_count", self.options.get("min_count"))
        options.given += given_flags(min_count=self.options.get("min_count"))

    def prepare(self, run: _core.Run, adapter: ModelAdapter) -> _core.TrainingData:
        """Reads the rows."""
        if self.shared is not None:
            run.adopt(self.shared)
            return self.shared
        began_at = time.monotonic()
        preprocessor = self.preprocessor if self.config[TRAIN].transform else None
        stages, last = self._fitted(run, adapter, preprocessor)
        train_rows, valid_rows = (name and stages.open(self.data[name], self.options) for name in (TRAIN, self._valid))
        assert isinstance(train_rows, _core.Source)
        roles = self._roles(adapter)
        roles.ids += stages.id_columns
        earlier = adapter.earlier or _core.warm_inputs(run)
        roles.steps = last.schema.steps if last and earlier is None else divided(preprocessor)[1]
        if earlier is None:
            schema = roles.schema_of(train_rows, run.has_full_guesses(), adapter.needs_label, run.revision())
            scales = self.options.get("scale_dense", getattr(self.data[TRAIN], "_scale_dense", True))
            scaler = None if scales else _core.Scaler.none(len(schema.dense))
        else:
            schema = self._continued(run, earlier, adapter.earlier is not None, roles, train_rows)
            scaler = earlier.scaler
        schema.binary_labels = adapter.binary_labels
        data = run.prepare(train_rows, valid_rows or None, schema, scaler, last, stages.fitted, adapter.needs_label)
        self.prepared_in = time.monotonic() - began_at
        return data

    def _continued(
        self, run: _core.Run, earlier: _core.ModuleInputs, is_module: bool, roles: Roles, rows: _core.Source
    ) -> _core.Schema:
        """The schema of a run that goes on from a trained module, or from a built-in model by a warm start."""
        model, full_guesses = "the module" if is_module else "warm_start", run.has_full_guesses()
        if run.revision() == _core.FIRST_REVISION:
            return earlier.schema
        if bool(self.options.get("scale_dense", earlier.scaler.enabled)) != earlier.scaler.enabled:
            raise InputError(f"{model}: was trained with scale_dense={earlier.scaler.enabled}, which cannot change.")
        schema = continued_schema(earlier.schema, model, roles, rows, full_guesses, bool(self.loaded_features))
        if is_module:
            require_same_inputs(earlier.schema, schema)
        return schema

    def key_for(self, adapter: ModelAdapter) -> object:
        """What the adapter adds to the options, of all that decides what `prepare` gives."""
        return self._roles(adapter), adapter.binary_labels, adapter.needs_label, id(adapter.earlier)

    def offering(self, run: _core.Run, data: _core.TrainingData) -> contextlib.AbstractContextManager[None]:
        """Lets the workers that start meanwhile read the datasets."""

        @functools.cache
        def all_stages() -> Stages:
            inputs = data.inputs()
            return Stages(inputs.stages, mappers_of(self.preprocessor)).then(inputs.last_stage)

        def tables(name: str) -> Any:
            return (all_stages() if self.config[name].transform else Stages()).tables(self.data[name], self.options)

        shards = {name: ShardReader(name, functools.partial(tables, name), each) for name, each in self.config.items()}
        for name, shard in shards.items():
            # The training and validation rows are seldom asked for.
            if kind_of(name) not in DEFAULTS:
                shard.hold()
        contexts = {
            rank: _worker.TrainContext(rank, run.all_workers, lane, len(run.ranks), run.host)
            for lane, rank in enumerate(run.ranks)
        }
        return _worker.acting_as(_worker.Worker(contexts, run.seed, shards=shards))

    def _fitted(
        self, run: _core.Run, adapter: ModelAdapter, preprocessor: Preprocessor | None
    ) -> tuple[Stages, _core.Stage | None]:
        """The stages before the engine, and the engine's own steps if they are not to be fitted."""
        mappers = mappers_of(preprocessor)
        if adapter.earlier is not None:
            return Stages.restore(adapter.earlier.stages, mappers, "the module"), adapter.earlier.last_stage
        if run.warm_stages is not None:
            return Stages.restore(run.warm_stages, mappers, "warm_start"), None
        if preprocessor is None or self.config[TRAIN].fit:
            return Stages.fit(divided(preprocessor)[0], self.data[TRAIN], self.options, run.memory_limit), None
        given = fitted_stages(preprocessor)
        has_last = bool(given.fitted) and not given.fitted[-1].mapper
        return (Stages(given.fitted[:-1], given.mappers), given.fitted[-1]) if has_last else (given, None)

    def _roles(self, adapter: ModelAdapter) -> Roles:
        roles, features = Roles.of(self.options), adapter.features
        if features:
            roles.overruled = [*roles.dense, *roles.sparse, *map(str, as_list(self.options.get("feature_columns")))]
            roles.dense = [feature.name for feature in features if isinstance(feature, DenseFeat)]
            roles.sparse = [feature.name for feature in features if isinstance(feature, SparseFeat)]
            roles.only = []
        elif self.options.get("feature_columns") is not None:
            roles.only = [str(name) for name in as_list(self.options["feature_columns"])]
        known = features or self.loaded_features
        roles.multi += [
            f"{each.name}={each.max_ids}"
            for each in known
            if isinstance(each, SparseFeat) and each.max_ids > 1 and each.name not in roles.ignore
        ]
        tables: dict[str, list[str]] = {}
        for each in known:
            if isinstance(each, SparseFeat):
                tables.setdefault(each.embedding_name or each.name, []).append(each.name)
        roles.share += [columns for columns in tables.values() if len(columns) > 1]
        roles.ids = list(adapter.ids)
        return roles
