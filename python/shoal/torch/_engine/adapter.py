"""Trains a user's own PyTorch module in the engine's loop."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from shoal import _core
from shoal._common.checks import as_list
from shoal._common.errors import InputError
from shoal._data.training_sets import TrainingSets
from shoal._engine.adapter import ModelAdapter
from shoal._engine.model import Model
from shoal._engine.observer import Observer
from shoal._engine.optimizers import TrainingConfig, output_kind
from shoal.torch._engine.arguments import ArgumentBuilder, attach_builder, attached_builder
from shoal.torch._engine.model import ModuleModel, build_module, tensors_to_save
from shoal.torch._engine.signature import choose_arguments, column_order, declared_features, matrix_index
from shoal.torch._engine.state import TrainingState
from shoal.torch._engine.trainable import ModuleTrainable
from shoal.torch._engine.vocabularies import extended_inputs, numbered_inputs
from shoal.torch._nn.modules import evaluating, named_tensors
from shoal.torch._nn.random_state import RandomState
from shoal.torch._torchrec.modules import collection_features, collection_weights


class ModuleAdapter(ModelAdapter):
    """Lets a job train the user's own module: builds it with the run's seed, and works out what its `forward` takes.

    The constructor may choose the strategy for the tables, which it sets in `options`.
    """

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
            _load_into(self._module, _core.find_model(options.warm_start), may_grow=True)
        self._is_sharded = _choose_sharding(self._module, options.strategy)
        self._trainable: ModuleTrainable | None = None
        self._config = config
        self._sets = sets
        self._will_save = bool(options.out)
        self._declared = declared_features(self._module, params)
        # Definitions with positions may be only some of the matrix, so the other columns must stay.
        has_positions = any(feature.column_idx is not None for feature in self._declared)
        self.features = [] if has_positions and sets.loaded_features else self._declared
        self._of_collections = collection_features(self._module)
        self.ids = [feature.name for feature in self._of_collections]
        self.binary_labels = output_kind(config.loss_fn) != "other"
        self._earlier_builder = attached_builder(self._module)
        self.earlier = self._earlier_builder.inputs if self._earlier_builder else None

    def argument_builder(self, run: _core.Run, data: _core.TrainingData) -> ArgumentBuilder:
        if earlier := self._earlier_builder:
            inputs = extended_inputs(self._module, earlier, [*self._declared, *self._of_collections], run, data)
            return ArgumentBuilder(inputs, **earlier.description)
        options = self._sets.options
        known = [*self._sets.loaded_features, *self._declared, *self._of_collections]
        if absent := [name for name in self.ids if name not in data.schema.sparse]:
            raise InputError(
                f"a table of the module is for {absent[0]!r}, but the sparse ones are {', '.join(data.schema.sparse)}."
            )
        preferred = (
            matrix_index(self._module) or as_list(options.get("feature_columns")) or [each.name for each in known]
        )
        order = column_order(data.schema, preferred, self._declared)
        arguments = choose_arguments(self._module, order, options.get("inputs"))
        inputs = numbered_inputs(self._module, known, set(arguments.values()), run, data)
        return ArgumentBuilder(inputs, arguments, order)

    def fit(self, run: _core.Run, data: _core.TrainingData, observer: Observer) -> str | None:
        # All hosts make the builder together, and one may be new.
        trainable = self._trainable
        builder = self.argument_builder(run, data) if trainable is None or run.hosts > 1 else trainable.state.builder
        trainable = self._trainable = trainable or self._make_trainable(run, data, builder, observer)
        try:
            return trainable.fit(run, data, observer)
        finally:
            if trainable.has_kept:
                attach_builder(self._module, trainable.state.builder)

    def result(self, run: _core.Run) -> Model:
        return self._model

    def _make_trainable(
        self, run: _core.Run, data: _core.TrainingData, builder: ArgumentBuilder, observer: Observer
    ) -> ModuleTrainable:
        module = self._module
        arguments = builder.description["arguments"]
        observer.log(
            "forward  "
            + ", ".join(name if given.endswith(name) else f"{name} = {given}" for name, given in arguments.items())
        )
        if any(map(nn.parameter.is_lazy, named_tensors(module).values())):
            # Lazy layers must get their weights once, and not in each worker.
            with evaluating(module), torch.no_grad(), self._random_state.in_use():
                module(**builder.arguments(data.batch(builder.inputs, _core.TrainOptions().loop, 1, 0)))
        if self._will_save or run.is_launched:
            tensors_to_save(module)
        self._model = ModuleModel(module, builder, output_kind(self._config.loss_fn))
        state = TrainingState(module, builder, self._config, self._random_state)
        return ModuleTrainable(state, self._model.save, functools.partial(_load_into, module), self._is_sharded)

    def load(self, folder: str) -> Model:
        return _load_into(self._module, folder)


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


def _load_into(module: nn.Module, folder: str, may_grow: bool = False) -> Model:
    stored = _core.load_module(folder)
    if stored is None:
        raise InputError(f"{folder}: holds a built-in model, not the weights of a module.")
    return ModuleModel.restore(stored, module, may_grow)
