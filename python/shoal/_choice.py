"""Chooses the recipe: the engine, a built-in model's twin, or the user's own module."""

import dataclasses
import sys
from collections.abc import Mapping
from typing import Any

from shoal import _core
from shoal._checks import check_names
from shoal._datasets import TrainingSets
from shoal._errors import InputError
from shoal._optimizers import Method, NotInEngineError, check_engine_loss, engine_optimizer, table_optimizer
from shoal._recipes import EngineRecipe, Recipe
from shoal.model.ctr import DeepFM


def builtin_model(module: Any, params: Mapping[str, Any]) -> DeepFM | None:
    if isinstance(module, type) and issubclass(module, DeepFM):
        module = module()
    if not isinstance(module, DeepFM):
        return None
    if type(module) is not DeepFM:
        raise InputError(
            f"the engine cannot run the code of {type(module).__name__}. Subclass shoal.torch.DeepFM instead."
        )
    check_names(params, [field.name for field in dataclasses.fields(module)], "DeepFM argument")
    return dataclasses.replace(module, **params)


def choose_builtin(model: DeepFM, method: Method, options: _core.TrainOptions) -> Recipe:
    """Fills in the options for the model."""
    options.model = model._options()
    try:
        if method.device:
            raise NotInEngineError("GPUs")
        check_engine_loss(method.loss_fn)
        if method.scheduler is not None:
            raise NotInEngineError("learning-rate schedulers")
        options.optimizer = engine_optimizer(method.optimizer or "adam", method.optimizer_args)
    except NotInEngineError as lack:
        check_fit_for_torch(method, options, f"with {lack}")

        from shoal.torch._recipes import TwinRecipe

        return TwinRecipe(model, method, options.loop.seed, str(lack))

    if method.sparse_optimizer is None and method.optimizer is not None:
        # As in PyTorch, an optimizer that is named serves the whole model.
        options.sparse_optimizer = table_optimizer(
            method.optimizer, {**method.optimizer_args, **method.sparse_optimizer_args}
        )
    else:
        options.sparse_optimizer = table_optimizer(method.sparse_optimizer or "adagrad", method.sparse_optimizer_args)
    return EngineRecipe(model)


def choose_own(
    module: Any,
    params: Mapping[str, Any],
    method: Method,
    options: _core.TrainOptions,
    sets: TrainingSets,
    seed: int | None,
) -> Recipe:
    check_fit_for_torch(method, options, "with your own module")

    from shoal.torch._recipes import ModuleRecipe

    return ModuleRecipe(module, params, method, sets, seed, options)


def check_fit_for_torch(method: Method, options: _core.TrainOptions, case: str) -> None:
    strategy = options.strategy
    may_move_tables = strategy.servers or strategy.sparse not in (None, _core.Strategy.ALL_REDUCE)
    may_move_tables = may_move_tables or "torchrec" in sys.modules
    if options.bf16:
        raise InputError(f"on CPUs, precision applies only where the engine trains the model, and not {case}.")
    if (method.sparse_optimizer is not None or method.sparse_optimizer_args) and not may_move_tables:
        raise InputError(f"{case}, sparse_optimizer applies only if a strategy moves the tables to shards or servers.")
