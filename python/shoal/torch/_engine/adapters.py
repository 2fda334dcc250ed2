"""Training a user's own PyTorch module in the engine's loop."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from shoal import _core
from shoal._common.checks import as_list
from shoal._common.errors import InputError
from shoal._common.reporting import warn
from shoal._data.features import SparseFeat
from shoal._data.training_sets import TrainingSets
from shoal._engine.adapter import ModelAdapter
from shoal._engine.model import Model
from shoal._engine.observer import Observer
from shoal._engine.optimizers import TrainingConfig, output_kind
from shoal.torch._engine.arguments import ArgumentBuilder, check_fits_matrix
from shoal.torch._engine.attached_inputs import remember_feed, remembered_feed
from shoal.torch._engine.growth import extended_feed
from shoal.torch._engine.learner import evaluating
from shoal.torch._engine.model import ModuleModel, build_module, tensors_to_save
from shoal.torch._engine.signature import choose_arguments, column_order, declared_features, matrix_index
from shoal.torch._engine.trainable import ModuleTrainee
from shoal.torch._nn.random_state import RandomState
from shoal.torch._torchrec.modules import collected_features, collected_weights


class ModuleAdapter(ModelAdapter):
    def __init__(
        self,
        module: Any,
        params: Mapping[str, Any],
        method: TrainingConfig,
        sets: TrainingSets,
        options: _core.TrainOptions,
    ) -> None:
        """It may choose the strategy for the tables, in `options`."""
        self._generators = RandomState(options.loop.seed)
        with self._generators.in_use():
            self._module = build_module(module, params)
        if options.warm_start:
            _load_into(self._module, _core.find_model(options.warm_start), may_grow=True)
        self._is_sharded = _choose_sharding(self._module, options.strategy)
        self._trainee: ModuleTrainee | None = None
        self._method = method
        self._sets = sets
        self._will_save = bool(options.out)
        self._declared = declared_features(self._module, params)
        # Definitions with positions may be only some of the matrix, so the other columns must stay.
        has_positions = any(feature.column_idx is not None for feature in self._declared)
        self.features = [] if has_positions and sets.loaded_features else self._declared
        self._collected = collected_features(self._module)
        self.ids = [feature.name for feature in self._collected]
        self.binary_labels = output_kind(method.loss_fn) != "other"
        self._earlier_feed = remembered_feed(self._module)
        self.earlier = self._earlier_feed.inputs if self._earlier_feed else None

    def feed(self, run: _core.Run, data: _core.TrainingData) -> ArgumentBuilder:
        if self._earlier_feed is not None:
            return extended_feed(self._module, self._earlier_feed, [*self._declared, *self._collected], run, data)
        options = self._sets.options
        known = [*self._sets.loaded_features, *self._declared, *self._collected]
        if absent := [name for name in self.ids if name not in data.schema.sparse]:
            raise InputError(
                f"a table of the module is for {absent[0]!r}, but the sparse ones are {', '.join(data.schema.sparse)}."
            )
        preferred = (
            matrix_index(self._module) or as_list(options.get("feature_columns")) or [each.name for each in known]
        )
        order = column_order(data.schema, preferred, self._declared)
        arguments = choose_arguments(self._module, order, options.get("inputs"))
        if set(arguments.values()) <= {"dense", "keys"}:
            return ArgumentBuilder(data.inputs(), arguments, order)

        sizes = {
            data.schema.column_names([feature.name])[0]: int(feature.vocabulary_size)
            for feature in known
            if isinstance(feature, SparseFeat) and feature.vocabulary_size is not None
        }
        if "matrix" in arguments.values():
            for name, size in sizes.items():
                check_fits_matrix(name, size)
        seen = data.seen_ids(run)
        spans = self._spans_of_undeclared(seen, data.schema, sizes)
        smallest = min(self._table_sizes(), default=0)
        inputs = seen.inputs({**sizes, **{name: smallest for name in spans if spans[name] <= smallest}})
        for name, size in zip(data.schema.sparse, inputs.vocabulary_sizes, strict=True):
            if size < spans.get(name, 0):
                warn(
                    f"the ids of {name!r} could be rows of one of the module's tables, but Shoal numbers them anew."
                    " To keep their values, give the module a SparseFeat with their vocabulary_size."
                )
        return ArgumentBuilder(inputs, arguments, order)

    def _table_sizes(self) -> list[int]:
        return [
            each.num_embeddings for each in self._module.modules() if isinstance(each, nn.Embedding | nn.EmbeddingBag)
        ]

    def _spans_of_undeclared(
        self, seen: _core.SeenIds, schema: _core.Schema, sizes: Mapping[str, int]
    ) -> dict[str, int]:
        """For each column without a size whose ids would fit the module's largest table: the rows that they need."""
        limit = max(self._table_sizes(), default=0)
        columns = [(i, name) for i, name in enumerate(schema.sparse) if limit and name not in sizes]
        return {name: span for i, name in columns if (span := seen.span(i, limit))}

    def fit(self, run: _core.Run, data: _core.TrainingData, observer: Observer) -> str | None:
        # All hosts make the feed together, and one may be new.
        feed = self.feed(run, data) if self._trainee is None or run.hosts > 1 else self._trainee.feed
        trainee = self._trainee = self._trainee or self._begin(run, data, feed, observer)
        try:
            return trainee.fit(run, data, observer)
        finally:
            if trainee.has_kept:
                remember_feed(self._module, trainee.feed)

    def result(self, run: _core.Run) -> Model:
        return self._model

    def _begin(
        self, run: _core.Run, data: _core.TrainingData, feed: ArgumentBuilder, observer: Observer
    ) -> ModuleTrainee:
        module = self._module
        arguments = feed.description["arguments"]
        observer.log(
            "forward  "
            + ", ".join(name if given.endswith(name) else f"{name} = {given}" for name, given in arguments.items())
        )
        if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
            # Lazy layers must get their weights once, and not in each worker.
            with evaluating(module), torch.no_grad(), self._generators.in_use():
                module(**feed.arguments(data.batch(feed.inputs, _core.TrainOptions().loop, 1, 0)))
        if self._will_save or run.is_launched:
            tensors_to_save(module)
        self._model = ModuleModel(module, feed, output_kind(self._method.loss_fn))
        load = functools.partial(_load_into, module)
        return ModuleTrainee(module, feed, self._method, self._generators, self._model.save, load, self._is_sharded)

    def load(self, folder: str) -> Model:
        return _load_into(self._module, folder)


def _choose_sharding(module: nn.Module, strategy: _core.StrategyOptions) -> bool:
    """Under another strategy, TorchRec's collections are plain bags of embeddings."""
    weights = collected_weights(module)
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
