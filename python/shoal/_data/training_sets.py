"""Takes a trainer's arguments about data, and has the engine read and preprocess the rows accordingly."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from shoal import _core
from shoal._common.checks import as_dict, check_names
from shoal._common.errors import InputError
from shoal._common.options import Owner, argument_names, set_options
from shoal._common.worker import TrainContext, Worker, acting_as
from shoal._data.config import DEFAULTS, TRAIN, VALID, DatasetConfig, canonical_name
from shoal._data.features import DenseFeat, Feature, SparseFeat, columns_by_embedding, merge_groups
from shoal._data.joins import joins_of, open_joins, with_columns_of
from shoal._data.library_features import LibraryFeat
from shoal._data.loader import DataLoader
from shoal._data.preprocessors import Pipeline, Preprocessor, check_preprocessor, final_steps, mappers_of
from shoal._data.reading import ReadOptions
from shoal._data.roles import ROLES, Roles, as_names
from shoal._data.shards import ShardReader
from shoal._data.sources import Dataset, paths_of
from shoal._data.warm_start import continued_schema, require_same_inputs

DATASET_OPTIONS = (
    *argument_names(Owner.DATASET_OPTIONS),
    *("feature_columns", "scale_dense", "inputs", "task"),
    # Enscale's, which have no effect.
    *("count", "train_set_count", "label_column_dtype", "feature_column_dtypes"),
)
_STREAMING_BYTES = 1 << 30


class InputRequirements:
    """What a model asks of the data that it is trained on: its features, its labels and its earlier preprocessing."""

    features: Sequence[Feature] = ()
    """The columns to read. If there are none, the data and its options decide."""
    ids: Sequence[str] = ()
    """The columns that are sparse, unless the options say otherwise."""
    labels: Sequence[str] = ()
    """The labels, unless the options name them."""
    needs_label = True
    """If this is false, the data may lack labels, or have any numbers as labels."""
    earlier: _core.ModuleInputs | None = None
    """The preprocessing that the weights were trained with before, if any. It must then stay the same."""

    def tasks(self, schema: _core.Schema) -> list[str]:
        """Returns the tasks that follow from a module and its losses. A built-in model's are among the options."""
        return []

    def set_tasks(self, schema: _core.Schema, given: Sequence[str]) -> None:
        """Gives the schema's labels their tasks. `given` are those in the `dataset_options`."""
        if given:
            raise InputError(
                'the dataset option "task" is for your own module. A built-in model takes task=... itself.'
            )
        schema.expect_binary(self.needs_label)

    def shared_columns(self, schema: _core.Schema) -> list[list[str]]:
        """Returns groups of columns that the model looks up in one table."""
        return columns_by_embedding(self.features)


class TrainingSets:
    """A trainer's datasets by name, with their `DatasetConfig`s and the way to read and preprocess them."""

    def __init__(
        self, data: dict[str, Any], options: Mapping[str, Any] | None, preprocessor: Preprocessor | None
    ) -> None:
        self.options = as_dict("dataset_options", options)
        self.joins = joins_of(self.options.pop("join", None))
        """The tables to join, which travel to the workers as the datasets do."""
        self._reading = ReadOptions.of(self.options, DATASET_OPTIONS, "dataset option")
        self.data = {name: each for name, each in data.items() if each is not None}
        if TRAIN not in self.data:
            raise InputError('the datasets must include "train".')
        valid = [name for name in self.data if canonical_name(name) == VALID]
        if len({id(self.data[name]) for name in valid}) > 1:
            raise InputError("two validation sets were given. Pass one in dataset or as shared_validation_dataset.")
        self._valid = next(
            (name for name in valid if not isinstance(self.data[name], Dataset) or self.data[name]), None
        )
        self.is_split = True
        """Whether the user has divided the rows, so that none are held out for validation by default."""
        self.preprocessor = None if preprocessor is None else check_preprocessor(preprocessor)
        self.config: dict[str, DatasetConfig] = {TRAIN: DEFAULTS[TRAIN]}
        self.prepare_seconds = 0.0
        self.prepared: _core.TrainingData | None = None
        """The rows that `prepare` would read, if a search has read them for all its trials."""

    @classmethod
    def of_dict(
        cls, datasets: Any, options: Mapping[str, Any] | None, preprocessor: Preprocessor | None
    ) -> TrainingSets:
        """Takes a trainer's argument `datasets`."""
        if not isinstance(datasets, Mapping):
            raise InputError(f'datasets must be a dict such as {{"train": ...}}, but is a {type(datasets).__name__}.')
        return cls(dict(datasets), options, preprocessor)

    @classmethod
    def of(
        cls, dataset: Any, shared_validation: Any, options: Mapping[str, Any] | None, preprocessor: Preprocessor | None
    ) -> TrainingSets:
        """Takes a trainer's argument `dataset`: a source, a dict of sources, or a pair with the validation set."""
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
        """The features of the `DataLoader` that the training set came from, if it came from one."""
        return self.data[TRAIN]._features if isinstance(self.data[TRAIN], Dataset) else []

    @property
    def sized_lists(self) -> list[str]:
        """The lists whose lengths the `dataset_options` spell out."""
        return self._reading.roles.sized_lists

    @property
    def sources(self) -> list[Any]:
        return [*self.data.values(), *(table.data for table in self.joins)]

    def map_sources(self, change: Callable[[Any], Any]) -> TrainingSets:
        """Returns a copy that has `change(source)` in place of each source."""
        result = copy.copy(self)
        result.data = {name: change(each) for name, each in self.data.items()}
        result.joins = [table._replace(data=change(table.data)) for table in self.joins]
        return result

    def fill_in(self, options: _core.TrainOptions, memory_limit: int | str | None) -> None:
        """Sets the engine's options that follow from the `dataset_options` and the config of "train"."""
        rules = self.config[TRAIN]
        if memory_limit is not None and not rules.streaming:
            raise InputError('memory_limit cannot be used with streaming=False for the dataset "train".')
        if self.preprocessor is not None and rules.transform and not rules.fit:
            Pipeline.of_fitted(self.preprocessor)
        # The roles reach the engine later, with the schema. It needs the sides now, to check them against the model.
        names = [name for name in argument_names(Owner.DATASET_OPTIONS) if name not in ROLES]
        arguments = {name: self.options.get(name) for name in (*names, "user_columns", "item_columns")}
        memory_limit = memory_limit or (_STREAMING_BYTES if rules.streaming else None)
        set_options(options, {**arguments, "shuffle": rules.shuffle, "memory_limit": memory_limit})
        if options.follow:
            if mappers_of(self.preprocessor) or (paths := paths_of(self.data[TRAIN])) is None:
                raise InputError('follow=True needs the path of a folder or "-" as the dataset, and no BatchMapper.')
            options.data = paths

    def prepare(self, run: _core.Run, needs: InputRequirements) -> _core.TrainingData:
        """Fits the preprocessor, decides the schema, and has the engine read the training and validation rows."""
        if self.prepared is not None:
            run.adopt(self.prepared)
            return self.prepared
        if (resumed := run.resume_stream()) is not None:
            return resumed
        began_at = time.monotonic()
        preprocessor = self.preprocessor if self.config[TRAIN].transform else None
        pipeline, last_stage = self._pipeline(run, needs, preprocessor)
        train = run.first_rows_of_stream() if run.options.follow else pipeline.open(self.data[TRAIN], self._reading)
        valid = None if self._valid is None else pipeline.open(self.data[self._valid], self._reading)
        tables = open_joins(self.joins, self._reading)
        joined = with_columns_of(tables, train, self._reading)
        roles = self._roles(needs)
        roles.sparse_if_present += [name for stage in pipeline.stages for name in stage.id_columns]
        earlier = needs.earlier or _core.warm_inputs(run)
        roles.steps = last_stage.schema.steps if last_stage and earlier is None else final_steps(preprocessor)
        if earlier is None:
            schema = self._new_schema(run, needs, roles, joined)
            scales = self.options.get("scale_dense", getattr(self.data[TRAIN], "_scale_dense", True))
            scaler = None if scales else _core.Scaler.none(len(schema.dense))
        else:
            schema = self._continued_schema(run, earlier, needs.earlier is not None, roles, joined)
            scaler = earlier.scaler
        needs.set_tasks(schema, as_names(self.options.get("task")))
        data = run.prepare(
            train, valid, schema, scaler, last_stage, pipeline.stages, needs.needs_label, tables, earlier
        )
        self.prepare_seconds = time.monotonic() - began_at
        return data

    def cache_key(self, needs: InputRequirements) -> object:
        """Returns what a model adds to the options in deciding which columns `prepare` reads."""
        return self._roles(needs), needs.needs_label, id(needs.earlier)

    def schema_key(self, needs: InputRequirements, schema: _core.Schema) -> object:
        """Returns the rest of what a model decides about the rows, for which it must first see their columns."""
        tasks = as_names(self.options.get("task")) or needs.tasks(schema)
        return tasks, sorted(map(sorted, merge_groups(needs.shared_columns(schema))))

    def serving_shards(self, run: _core.Run, data: _core.TrainingData) -> contextlib.AbstractContextManager[None]:
        """Lets the workers that start within the `with` block call `get_dataset_shard`."""

        @functools.cache
        def whole_pipeline() -> Pipeline:
            inputs = data.inputs()
            return Pipeline(inputs.stages, mappers_of(self.preprocessor)).with_stage(inputs.last_stage)

        def tables(name: str) -> Any:
            pipeline = Pipeline()
            if self.config[name].transform:
                _refuse_steps_on_joins(data.schema, name)
                pipeline = whole_pipeline()
            return pipeline.tables(self.data[name], self._reading)

        shards = {name: ShardReader(name, functools.partial(tables, name), each) for name, each in self.config.items()}
        for name, shard in shards.items():
            # The training and validation rows are seldom asked for.
            if canonical_name(name) not in DEFAULTS:
                shard.hold()
        contexts = {
            rank: TrainContext(rank, run.all_workers, local_rank, len(run.ranks), run.host)
            for local_rank, rank in enumerate(run.ranks)
        }
        return acting_as(Worker(contexts, run.seed, shards=shards))

    def _pipeline(
        self, run: _core.Run, needs: InputRequirements, preprocessor: Preprocessor | None
    ) -> tuple[Pipeline, _core.Stage | None]:
        """Returns the pipeline before the engine, and the stage of the final steps if they are already fitted."""
        if needs.earlier is not None:
            return Pipeline.restore(needs.earlier.stages, preprocessor, "the module"), needs.earlier.last_stage
        if run.warm_stages is not None:
            return Pipeline.restore(run.warm_stages, preprocessor, "warm_start"), None
        if self.config[TRAIN].fit:
            return Pipeline.fit(preprocessor, self.data[TRAIN], self._reading, run.memory_limit), None
        whole = Pipeline.of_fitted(preprocessor)
        if whole.stages and not whole.stages[-1].mapper:
            return Pipeline(whole.stages[:-1], whole.mappers), whole.stages[-1]
        return whole, None

    def _new_schema(self, run: _core.Run, needs: InputRequirements, roles: Roles, rows: _core.Source) -> _core.Schema:
        """Infers the schema, in which the columns that the model looks up in one table share their keys."""
        guesses, revision = run.has_full_guesses(), run.revision()
        schema = roles.infer_schema(rows, guesses, needs.needs_label, revision)
        # A `DataLoader` has hashed its ids already.
        if revision < _core.SHARING_REVISION or self.loaded_features:
            return schema
        # The ids that a step or a time makes are not columns of the data.
        features = set(schema.features)
        tables = {name: table for name, table in zip(schema.sparse, schema.tables, strict=True) if name in features}
        groups = [
            [name for name in schema.column_names(each) if name in tables] for each in needs.shared_columns(schema)
        ]
        if all(len({tables[name] for name in group}) < 2 for group in groups):
            return schema
        roles.share = merge_groups([*map(schema.column_names, roles.share), *groups])
        return roles.infer_schema(rows, guesses, needs.needs_label, revision)

    def _continued_schema(
        self, run: _core.Run, earlier: _core.ModuleInputs, is_module: bool, roles: Roles, rows: _core.Source
    ) -> _core.Schema:
        """Returns the schema of a run that goes on from a trained module, or from a built-in model by a warm start."""
        model, full_guesses = "the module" if is_module else "warm_start", run.has_full_guesses()
        if run.revision() == _core.FIRST_REVISION:
            return earlier.schema
        if bool(self.options.get("scale_dense", earlier.scaler.enabled)) != earlier.scaler.enabled:
            raise InputError(f"{model}: was trained with scale_dense={earlier.scaler.enabled}, which cannot change.")
        schema = continued_schema(earlier.schema, model, roles, rows, full_guesses, bool(self.loaded_features))
        if is_module:
            require_same_inputs(earlier.schema, schema)
        return schema

    def _roles(self, needs: InputRequirements) -> Roles:
        """Combines the roles in the `dataset_options` with those that feature definitions imply."""
        roles = dataclasses.replace(self._reading.roles, sparse_if_present=list(needs.ids))
        roles.labels = roles.labels or list(needs.labels)
        selected = self.options.get("feature_columns")
        if needs.features:
            roles.overridden = [*roles.dense, *roles.sparse, *as_names(selected)]
            roles.dense = [feature.name for feature in needs.features if isinstance(feature, DenseFeat)]
            roles.sparse = [feature.name for feature in needs.features if isinstance(feature, SparseFeat)]
            roles.selected = []
        elif selected is not None:
            roles.selected = as_names(selected)
        sparse = [each for each in needs.features or self.loaded_features if isinstance(each, SparseFeat)]
        lists = [f"{each.name}={each.max_ids}" for each in sparse if each.max_ids > 1 and each.name not in roles.ignore]
        named = {entry.partition("=")[0] for entry in (*roles.multi, *lists)}
        lists += [
            each.name for each in sparse if isinstance(each, LibraryFeat) and each.is_list and each.name not in named
        ]
        roles.multi = [*roles.multi, *lists]
        # Other libraries' definitions count only for a new model, through `shared_columns`.
        roles.share = [
            *roles.share,
            *columns_by_embedding(each for each in sparse if not isinstance(each, LibraryFeat)),
        ]
        return roles


def _refuse_steps_on_joins(schema: _core.Schema, dataset: str) -> None:
    """A dataset's shards have only its own columns, so a step would find those of joins and histories missing."""
    joined = set(schema.joined)
    for _, columns, _ in schema.steps:
        if taken := [name for name in columns if joined & {name, name.rpartition(".")[0]}]:
            raise InputError(
                f"the shards of the dataset {dataset!r} get no joins or histories, but the preprocessor takes"
                f" {taken[0]!r}. Set transform=False in its DatasetConfig."
            )
