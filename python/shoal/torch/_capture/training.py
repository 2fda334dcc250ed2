"""Decides whether the engine can train a captured module as a trainer's arguments say, and what then differs."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any

from torch import nn

from shoal import _core
from shoal._common.callables import unwrap
from shoal._engine.losses import check_engine_loss, is_from_torch, losses_by_label
from shoal._engine.optimizers import NotInEngineError, engine_optimizer
from shoal._engine.stacks import OptimizerStack
from shoal._engine.training_config import TrainingConfig
from shoal.torch._capture.lowering import Lowered
from shoal.torch._capture.program import CaptureError


def engine_optimizers(config: TrainingConfig) -> tuple[_core.OptimizerOptions, _core.OptimizerOptions]:
    """Returns the optimizers of the layers and of the tables, or raises if the engine cannot follow the config."""
    try:
        if config.device:
            raise NotInEngineError("captured modules on GPUs")
        if config.scheduler is not None:
            raise NotInEngineError('PyTorch\'s schedulers. Its own have names, such as scheduler="cosine"')
        if isinstance(config.optimizer, OptimizerStack):
            raise NotInEngineError("an OptimizerStack for your own module")
        # As in a plain loop, the tables have the layers' optimizer and its defaults, unless they have their own.
        config = dataclasses.replace(config, optimizer=config.optimizer or "adam")
        layers = engine_optimizer(config.optimizer, config.optimizer_args).for_layers()
        tables = engine_optimizer(*config.optimizer_of_tables())
        return layers, tables.for_layers() if config.sparse_optimizer is None else tables
    except NotInEngineError as lack:
        raise CaptureError(f"the engine lacks {lack}") from None


def check_losses(loss_fn: Any, labels: Sequence[str], tasks: Sequence[str]) -> None:
    """Raises unless each label has the loss that the engine computes for its task."""
    for loss, task in zip(losses_by_label(loss_fn, labels), tasks, strict=True):
        try:
            check_engine_loss(loss, task)
        except NotInEngineError as lack:
            raise CaptureError(f"the engine lacks {lack}{_origin_of(loss, task)}") from None


def _origin_of(loss: Any, task: str) -> str:
    if isinstance(loss, nn.CrossEntropyLoss) and task != "multiclass":
        return ' unless "task" is "multiclass" in dataset_options'
    if is_from_torch(loss):
        return f" for the task {task}"
    function = unwrap(loss)
    code = getattr(function if inspect.isroutine(function) else getattr(function, "forward", None), "__code__", None)
    return f", at {code.co_filename}:{code.co_firstlineno}" if code else ""


def differences(lowered: Lowered, options: _core.TrainOptions, has_sparse_optimizer: bool) -> list[str]:
    """Says how the engine's updates of the tables differ from those of a plain loop in PyTorch."""
    updates = [update for table in lowered.table_updates for _, update in table if update.rate is None]
    settings, name = dict(options.sparse_optimizer.settings()), options.sparse_optimizer.name
    causes = [f"its optimizer, {name}"] if name not in ("sgd", "adagrad") else []
    causes += [f"its {each}" for each in ("momentum", "weight_decay") if settings.get(each) and not causes]
    causes = [] if has_sparse_optimizer else causes
    remedy = " To say that you want that, name a sparse_optimizer." if causes else ""
    causes += ["the module's penalty"] if any(each.l2 for each in updates) else []
    found = []
    if updates and causes:
        found.append(
            "the engine updates only the embeddings that a batch has, where PyTorch would move the others too through"
            f" {' and '.join(causes)}.{remedy}"
        )
    if updates and options.clip.norm is not None:
        found.append("clip_norm applies to the layers together and to each id's embeddings, and not to all at once.")
    return found
