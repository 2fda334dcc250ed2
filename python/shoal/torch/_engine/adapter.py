"""Trains a user's own PyTorch module in the engine's loop."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from shoal import _core
from shoal._common.checks import as_list
from shoal._common.errors import InputError
from shoal._data.features import Feature, columns_by_embedding
from shoal._data.library_features import LibraryFeat
from shoal._data.training_sets import TrainingSets
from shoal._engine.adapter import ModelAdapter
from shoal._engine.model import Model
from shoal._engine.observer import Observer
from shoal._engine.training_config import TrainingConfig
from shoal.torch._engine.arguments import ArgumentBuilder, attach_builder, attached_builder
from shoal.torch._engine.libraries import declared_labels, longest_list, matrix_index
from shoal.torch._engine.model import ModuleModel, build_module, tensors_to_save
from shoal.torch._engine.sharing import Lookups, columns_by_table, find_lookups
from shoal.torch._engine.signature import choose_arguments, column_order, declared_features, length_inputs
from shoal.torch._engine.state import TrainingState
from shoal.torch._engine.tasks import check_label_order, choose_tasks
from shoal.torch._engine.trainable import ModuleTrainable
from shoal.torch._engine.vocabularies import Numbering, extended_inputs, numbered_inputs
from shoal.torch._nn.modules import evaluating, named_layers, named_tensors
from shoal.torch._nn.random_state import RandomState
from shoal.torch._nn.twin import Twin
from shoal.torch._torchrec.modules import collection_features, collection_weights


class ModuleAdapter(ModelAdapter):
    """Lets a job train the user's own module: builds it with the run's seed, and works out what its `forward` takes.

    The constructor may choose the strategy for the tables, which it sets in `options`. It also sets the knots and the
    statistics that a twin within the module needs.
    """

    _model: Model

    def __init__(
        self,
        module: Any,
        params: Mapping[str, Any],
        config: TrainingConfig,
        sets: TrainingSets,
        options: _core.TrainOptions,
    ) -> None:
        self._random_state = RandomState(options.loop.seed)
        with self._random_state.in_use():
            self._module = build_module(module, params)
        if options.warm_start:
            self._load(_core.find_model(options.warm_start), may_grow=True)
        self._is_sharded = _choose_sharding(self._module, options.strategy)
        _ask_for_inputs_of_twins(self._module, options.model)
        self._trainable: ModuleTrainable | None = None
        self._builder: ArgumentBuilder | None = None
        self._config = config
        self._sets = sets
        self._will_save = bool(options.out)
        self._declared = declared_features(self._module, params)
        # Definitions with positions may be only some of the matrix, so the other columns must stay.
        has_positions = any(feature.column_idx is not None for feature in self._declared)
        self.features = [] if has_positions and sets.loaded_features else self._declared
        self._of_collections = collection_features(self._module)
        self.ids = [feature.name for feature in self._of_collections]
        self._earlier_builder = attached_builder(self._module)
        self.earlier = self._earlier_builder.inputs if self._earlier_builder else None
        self.labels = [] if self.earlier else declared_labels(self._module)
        self._size_lists()

    def tasks(self, schema: _core.Schema) -> list[str]:
        return choose_tasks(self._module, self._config.loss_fn, schema.labels, self.earlier)

    def set_tasks(self, schema: _core.Schema, given: Sequence[str]) -> None:
        check_label_order(self._module, schema.labels)
        tasks = given or self.tasks(schema)
        if given or len(tasks) > 1 or tasks[0] not in ("binary", "custom"):
            schema.set_tasks(",".join(tasks))
        else:
            # A loss alone does not overrule the classes that the data has been given.
            schema.expect_binary(tasks[0] == "binary")

    def shared_columns(self, schema: _core.Schema) -> list[list[str]]:
        declared = columns_by_embedding([*self._declared, *self._of_collections])
        try:
            return [*declared, *columns_by_table(self._lookups(schema))]
        except InputError:
            # `argument_builder` raises it again, after any error in the data.
            return declared

    def argument_builder(self, run: _core.Run, data: _core.TrainingData) -> ArgumentBuilder:
        return self._number_ids(run, data)[0]

    def _number_ids(self, run: _core.Run, data: _core.TrainingData) -> tuple[ArgumentBuilder, Numbering]:
        if earlier := self._earlier_builder:
            numbering = extended_inputs(self._module, earlier, [*self._declared, *self._of_collections], run, data)
            return ArgumentBuilder.described(numbering.inputs, earlier.description), numbering
        arguments, order = self._arguments(data.schema)
        lookups = self._lookups(data.schema) if data.revision >= _core.SHARING_REVISION else {}
        numbering = numbered_inputs(self._module, self._known_features(), set(arguments.values()), lookups, run, data)
        return ArgumentBuilder(
            numbering.inputs, arguments, order, numbering.padding, self._lengths(data.schema)
        ), numbering

    def _arguments(self, schema: _core.Schema) -> tuple[dict[str, str], list[str]]:
        """Returns the input for each parameter of `forward`, and the order of the columns."""
        options = self._sets.options
        if absent := [name for name in self.ids if name not in schema.sparse]:
            raise InputError(
                f"a table of the module is for {absent[0]!r}, but the sparse ones are {', '.join(schema.sparse)}."
            )
        preferred = (
            matrix_index(self._module)
            or as_list(options.get("feature_columns"))
            or [each.name for each in self._known_features()]
        )
        order = column_order(schema, preferred, self._declared)
        return choose_arguments(self._module, order, options.get("inputs")), order

    def _known_features(self) -> list[Feature]:
        return [*self._sets.loaded_features, *self._declared, *self._of_collections]

    def _lengths(self, schema: _core.Schema) -> dict[str, list[str]]:
        return {name: schema.column_names(lists) for name, lists in length_inputs(self._declared).items()}

    def _lookups(self, schema: _core.Schema) -> Lookups:
        """Finds the tables of each column before the ids are numbered, if that could change their numbers."""
        arguments, order = self._arguments(schema)
        if self._of_collections or sum(schema.slots) < 2 or set(arguments.values()) <= {"dense", "keys"}:
            return {}
        # Every table has the rows 0 and 1.
        inputs: Any = SimpleNamespace(schema=schema, added_width=0, vocabulary_sizes=[2] * len(schema.sparse))
        lengths = self._lengths(schema)
        padding = {name: 0 for lists in lengths.values() for name in lists}
        return find_lookups(self._module, ArgumentBuilder(inputs, arguments, order, padding, lengths))

    def _size_lists(self) -> None:
        """Gives each list the longest length that the module takes, if it has one and the user has named none."""
        if most := longest_list(self._module):
            sized = self._sets.sized_lists
            self.features = [
                dataclasses.replace(each, max_ids=most)
                if isinstance(each, LibraryFeat) and each.is_list and each.name not in sized
                else each
                for each in self.features
            ]

    def fit(self, run: _core.Run, data: _core.TrainingData, observer: Observer) -> str | None:
        # All hosts number the ids together, and one may be new.
        if self._builder is None or run.hosts > 1:
            builder, numbering = self._number_ids(run, data)
            if self._builder is None:
                self._announce_inputs(builder, numbering, observer)
                self._shape_lazy_layers(builder, data)
                self._builder = builder
            self._set_up(run, data, self._builder, numbering.seen, observer)
        return self._fit(run, data, self._builder, observer)

    def result(self, run: _core.Run) -> Model:
        return self._model

    def load(self, folder: str) -> Model:
        return self._load(folder)

    def _set_up(
        self,
        run: _core.Run,
        data: _core.TrainingData,
        builder: ArgumentBuilder,
        seen: _core.SeenIds | None,
        observer: Observer,
    ) -> None:
        """Lets a subclass look at the module once its inputs are known. All hosts call it together."""

    def _fit(
        self, run: _core.Run, data: _core.TrainingData, builder: ArgumentBuilder, observer: Observer
    ) -> str | None:
        trainable = self._trainable = self._trainable or self._make_trainable(run, builder)
        try:
            return trainable.fit(run, data, observer)
        finally:
            if trainable.has_kept:
                attach_builder(self._module, builder)

    def _announce_inputs(self, builder: ArgumentBuilder, numbering: Numbering, observer: Observer) -> None:
        arguments = builder.description["arguments"]
        observer.log(
            "forward  "
            + ", ".join(name if given.endswith(name) else f"{name} = {given}" for name, given in arguments.items())
        )
        for note in numbering.notes:
            observer.log(f"shared   {note}")

    def _shape_lazy_layers(self, builder: ArgumentBuilder, data: _core.TrainingData) -> None:
        """Lazy layers must get their weights once, and not in each worker."""
        module = self._module
        if any(map(nn.parameter.is_lazy, named_tensors(module).values())):
            with evaluating(module), torch.no_grad(), self._random_state.in_use():
                module(**builder.arguments(data.batch(builder.inputs, _core.TrainOptions().loop, 1, 0)))

    def _make_trainable(self, run: _core.Run, builder: ArgumentBuilder) -> ModuleTrainable:
        module = self._module
        if self._will_save or run.is_launched:
            tensors_to_save(module)
        state = TrainingState(module, builder, self._config, self._random_state)
        kinds = [label.kind for label in state.outputs.labels]
        model = self._model = ModuleModel(module, builder, kinds if len(kinds) > 1 else kinds[0])
        return ModuleTrainable(state, model.save, functools.partial(_load_into, module), self._is_sharded)

    def _load(self, folder: str, may_grow: bool = False) -> Model:
        return _load_into(self._module, folder, may_grow)


def _choose_sharding(module: nn.Module, strategy: _core.StrategyOptions) -> bool:
    """Returns whether TorchRec shards the module's collections. Under other strategies they are plain tables."""
    weights = collection_weights(module)
    if weights and strategy.sparse is None and not strategy.servers:
        strategy.sparse = _core.Strategy.SHARDED
    if strategy.sparse == _core.Strategy.SHARDED:
        return bool(weights)
    if name := next((name for name, each in weights.items() if each.is_meta), None):
        raise InputError(f"{name} is on the meta device, which only sharded tables may be.")
    return False


def _ask_for_inputs_of_twins(module: nn.Module, options: _core.ModelOptions) -> None:
    wanted = {(twin._knots, twin._statistics) for twin in named_layers(module, Twin).values()}
    if len(wanted) > 1:
        raise InputError("the twins in a module get the same dense values, so their knots and statistics must agree.")
    if wanted:
        options.knots, options.statistics = wanted.pop()


def _load_into(module: nn.Module, folder: str, may_grow: bool = False) -> Model:
    stored = _core.load_module(folder)
    if stored is None:
        raise InputError(f"{folder}: holds a built-in model, not the weights of a module.")
    return ModuleModel.restore(stored, module, may_grow)
