"""Chooses the adapter: the engine, a built-in model's twin, or the user's own module."""

import copy
import inspect
import itertools
import sys
from collections.abc import Mapping
from typing import Any

from shoal import _core
from shoal._common.checks import check_names
from shoal._common.errors import InputError
from shoal._data.roles import as_names
from shoal._data.training_sets import TrainingSets
from shoal._engine.adapter import ModelAdapter
from shoal._engine.ctr import CLASSES, MODELS, Auto, Builtin, TwoTower, without_enscale_spellings
from shoal._engine.losses import check_engine_loss, output_kind
from shoal._engine.optimizers import NotInEngineError, engine_optimizer, table_optimizer
from shoal._engine.stacks import OptimizerStack
from shoal._engine.training_config import TrainingConfig
from shoal._frontends.engine_adapter import EngineAdapter


def builtin_model(module: Any, params: Mapping[str, Any]) -> Builtin | None:
    """Returns the built-in model that the arguments `module` and `module_params` describe, or None for a module."""
    if isinstance(module, str):
        kind = CLASSES.get(module.lower(), MODELS["deepfm"]).__name__
        raise InputError(f"module must be a class or an instance, such as shoal.model.ctr.{kind}, but is {module!r}.")
    if isinstance(module, type) and issubclass(module, Builtin):
        module = module()
    if not isinstance(module, Builtin):
        return None
    name = type(module).__name__
    if type(module) not in CLASSES.values():
        if isinstance(module, TwoTower):
            raise InputError(f"the engine cannot run the code of {name}.")
        twin = MODELS[module._name].__name__
        raise InputError(f"the engine cannot run the code of {name}. Subclass shoal.torch.{twin} instead.")
    check_names(params, list(inspect.signature(type(module)).parameters), f"{name} argument")
    return without_enscale_spellings(module._replace(**params))


def choose_builtin(
    model: Builtin, config: TrainingConfig, options: _core.TrainOptions, sets: TrainingSets
) -> ModelAdapter:
    """Returns the engine's adapter, or the twin's if the engine lacks a feature. It fills in the model's `options`."""
    options.model = model._options()
    if (options.model.task == _core.RETRIEVAL_TASK) != isinstance(model, TwoTower):
        raise InputError('task="retrieval" and the model TwoTower go only with each other, in a NeuralNetTrainer.')
    if isinstance(model, TwoTower) and config.loss_fn is not None:
        raise InputError("loss_fn does not apply to TwoTower, whose loss is a sampled softmax.")
    parts = _optimizers_by_part(config, model)
    losses = _losses_with_tasks(
        config.loss_fn, options.model.task.split(","), as_names(sets.options.get("label_column"))
    )
    for loss_fn, task in losses:
        if task in ("regression", "multiclass") and loss_fn is not None and output_kind(loss_fn) != "other":
            raise InputError(f'loss_fn is a binary cross-entropy, which does not suit task="{task}".')
    try:
        if config.device and options.device != "cuda":
            raise NotInEngineError(lack_on_gpus(options) or "such devices")
        for loss_fn, task in losses:
            check_engine_loss(loss_fn, task)
        if config.scheduler is not None:
            raise NotInEngineError("PyTorch's schedulers")
        chosen = {part: engine_optimizer(*each) for part, each in parts.items()}
    except NotInEngineError as lack:
        if isinstance(model, Auto):
            raise InputError(f"Auto trains only in the engine, which lacks {lack}. Use DeepFM for that.") from None
        if isinstance(model, TwoTower):
            raise InputError(f"TwoTower trains only in the engine, which lacks {lack}.") from None
        if config.compile is True:
            raise InputError(f"compile=True is for training in the engine, which lacks {lack}.") from None
        if config.device:
            leave_gpus_to_torch(options)
        _check_for_torch(config, options, f"with {lack}")

        from shoal._frontends.twin_adapter import TwinAdapter

        return TwinAdapter(model, config, options.loop.seed, str(lack))

    options.optimizer = chosen.get("deep", options.optimizer)
    options.wide_optimizer = chosen.get("wide", options.wide_optimizer)
    if "embedding" in chosen:
        options.sparse_optimizer = chosen["embedding"]
    else:
        options.sparse_optimizer = table_optimizer(*config.optimizer_of_tables())
    return EngineAdapter(model, config.loss_fn)


def lack_on_gpus(options: _core.TrainOptions) -> str | None:
    """Returns what the engine lacks to train on GPUs with these options, if anything."""
    if not _core.has_cuda_plugin():
        return "its CUDA plug-in"
    options = copy.copy(options)
    options.device = "cuda"
    try:
        _core.check_device_options(options)
    except InputError as error:
        return f"this {error.option} on GPUs"
    return None


def leave_gpus_to_torch(options: _core.TrainOptions) -> None:
    """Changes the options for a run in which PyTorch, and not the engine, uses the GPUs and applies the precision."""
    options.device, options.precision = "cpu", _core.Precision.FP32


def _losses_with_tasks(loss_fn: Any, tasks: list[str], labels: list[str]) -> list[tuple[Any, str]]:
    """Pairs each loss with its task. A list or dict that cannot be paired before the data is read stays whole."""
    if isinstance(loss_fn, Mapping) and len(tasks) == 1:
        loss_fn = list(loss_fn.values())
    elif isinstance(loss_fn, Mapping) and len(labels) == len(tasks) and set(loss_fn) <= set(labels):
        loss_fn = [loss_fn.get(label) for label in labels]
    if isinstance(loss_fn, list | tuple) and len(tasks) in (1, len(loss_fn)):
        return list(zip((each() if isinstance(each, type) else each for each in loss_fn), itertools.cycle(tasks)))
    return [(loss_fn, task) for task in tasks]


def _optimizers_by_part(config: TrainingConfig, model: Builtin) -> dict[str, tuple[Any, Any]]:
    """Returns the optimizer and its arguments for each part of the model that has its own."""
    if not isinstance(config.optimizer, OptimizerStack):
        return {"deep": (config.optimizer or "adam", config.optimizer_args)}
    parts = config.optimizer._builtin_parts()
    for part, argument in (("wide", "l2_reg_linear"), ("embedding", "embedding_dim"), ("deep", "dnn_hidden_units")):
        if part in parts and not hasattr(model, argument):
            raise InputError(f"the OptimizerStack names the part {part!r}, which {type(model).__name__} does not have.")
    if "embedding" in parts and config.has_sparse_optimizer:
        raise InputError("both sparse_optimizer and the OptimizerStack are for the embeddings. Pass only one.")
    return parts


def check_compile(compile: Any) -> None:
    if not (compile is None or isinstance(compile, bool) or (isinstance(compile, str) and compile == "auto")):
        raise InputError(f'compile must be True, False or "auto", but is {compile!r}.')


def choose_own(
    module: Any,
    params: Mapping[str, Any],
    config: TrainingConfig,
    options: _core.TrainOptions,
    sets: TrainingSets,
    graph: Any = None,
) -> ModelAdapter:
    """Returns the adapter that trains the user's own module. A search may have captured its `graph` already."""
    if config.compile is not True:
        _check_for_torch(config, options, "with your own module", may_capture=config.compile == "auto")

    from shoal._frontends.capture_adapter import CaptureAdapter

    return CaptureAdapter(module, params, config, sets, options, graph)


def _check_for_torch(config: TrainingConfig, options: _core.TrainOptions, case: str, may_capture: bool = False) -> None:
    """Refuses the arguments that have no effect when PyTorch trains. `case` tells the user why PyTorch does."""
    strategy = options.strategy
    may_move_tables = strategy.servers or strategy.sparse not in (None, _core.Strategy.ALL_REDUCE)
    may_move_tables = may_move_tables or "torchrec" in sys.modules
    if options.precision is not _core.Precision.FP32:
        raise InputError(f"on CPUs, precision applies only where the engine trains the model, and not {case}.")
    if config.has_sparse_optimizer and not may_move_tables and not may_capture:
        raise InputError(f"{case}, sparse_optimizer applies only if a strategy moves the tables to shards or servers.")
