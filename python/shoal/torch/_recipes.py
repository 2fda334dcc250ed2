"""Training in PyTorch: a user's own module, or a built-in model's twin."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from shoal import _core
from shoal._checks import as_list
from shoal._datasets import TrainingSets
from shoal._models import BuiltinModel, Model
from shoal._observer import Observer
from shoal._optimizers import Method, output_kind
from shoal._recipes import EngineRecipe, Recipe
from shoal._reporting import warn
from shoal.inputs import SparseFeat
from shoal.model import ctr
from shoal.torch._deepfm import DeepFM, twin_of, with_weights_of
from shoal.torch._feed import Feed, check_fits_matrix
from shoal.torch._model import ModuleModel, build_module
from shoal.torch._signature import choose_arguments, column_order, declared_features, matrix_index
from shoal.torch._trainee import ModuleTrainee, evaluating


class ModuleRecipe(Recipe):
    def __init__(
        self, module: Any, params: Mapping[str, Any], method: Method, sets: TrainingSets, seed: int | None
    ) -> None:
        if seed is not None:
            torch.manual_seed(seed)
        self._module = build_module(module, params)
        self._method = method
        self._sets = sets
        self._declared = declared_features(self._module, params)
        # Definitions with positions may be only some of the matrix, so the other columns must stay.
        has_positions = any(feature.column_idx is not None for feature in self._declared)
        self.features = [] if has_positions and sets.loaded_features else self._declared
        self.binary_labels = output_kind(method.loss_fn) != "other"

    def feed(self, data: _core.TrainingData, context: _core.Context) -> Feed:
        schema, options = data.schema, self._sets.options
        known = [*self._sets.loaded_features, *self._declared]
        preferred = (
            matrix_index(self._module) or as_list(options.get("feature_columns")) or [each.name for each in known]
        )
        order = column_order(schema, preferred, self._declared)
        arguments = choose_arguments(self._module, order, options.get("inputs"))
        sizes = {
            schema.column_name(feature.name): int(feature.vocabulary_size)
            for feature in known
            if isinstance(feature, SparseFeat) and feature.vocabulary_size is not None
        }
        if "matrix" in arguments.values():
            for name, size in sizes.items():
                check_fits_matrix(name, size)
        needs_indices = not set(arguments.values()) <= {"dense", "keys"}
        return Feed(data.module_inputs(sizes if needs_indices else None, context), arguments, order)

    def fit(
        self, run: _core.Run, data: _core.TrainingData, observer: Observer, context: _core.Context
    ) -> tuple[Model, str]:
        module, feed = self._module, self.feed(data, context)
        if any(map(nn.parameter.is_lazy, [*module.parameters(), *module.buffers()])):
            # Lazy layers must get their weights once, and not in each worker.
            with evaluating(module), torch.no_grad():
                module(**feed.arguments(data.batch(feed.inputs, _core.TrainOptions().loop, 1, 0)))
        model = ModuleModel(module, feed, output_kind(self._method.loss_fn))
        return model, ModuleTrainee(module, feed, self._method, model.save).fit(run, data, observer)


class _LogitTwin(DeepFM):
    def forward(self, dense: Tensor, keys: Tensor) -> Tensor:
        return self.logits(dense, keys)


class TwinRecipe(EngineRecipe):
    """The twin starts from the engine's first weights, and the result is a built-in model again."""

    def __init__(self, model: ctr.DeepFM, method: Method, seed: int, lack: str) -> None:
        super().__init__(model)
        self._method = method
        self._seed = seed
        self._lack = lack

    def fit(
        self, run: _core.Run, data: _core.TrainingData, observer: Observer, context: _core.Context
    ) -> tuple[Model, str]:
        warn(f"the engine lacks {self._lack}, so DeepFM's PyTorch twin trains instead, which is slower.")
        initial = run.initial_builtin(data)
        twin = twin_of(initial, _LogitTwin if output_kind(self._method.loss_fn) == "logit" else DeepFM)

        def save(folder: str, overwrite: bool) -> None:
            with_weights_of(twin, initial).save(folder, overwrite)

        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self._seed)
            report = ModuleTrainee(twin, self.feed(data, context), self._method, save).fit(run, data, observer)
        return BuiltinModel(with_weights_of(twin, initial)), report
