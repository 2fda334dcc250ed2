"""What must be the same on all hosts, and when a run is resumed."""

import json
from collections.abc import Mapping
from typing import Any

from torch import nn

from shoal._engine.optimizers import TrainingConfig, unwrap
from shoal.torch._engine.arguments import ArgumentBuilder
from shoal.torch._engine.scheduled_optimizer import Updates
from shoal.torch._nn.optimizers import CombinedOptimizer


def describe(
    module: nn.Module, feed: ArgumentBuilder, updates: Updates, method: TrainingConfig, is_sharded: bool
) -> str:
    """A JSON object, whose keys can begin a sentence."""
    parts: dict[str, Any] = {f"the shape of {name}": list(each.shape) for name, each in module.named_parameters()}
    parts["the inputs"] = [feed.description, feed.inputs.vocabulary_sizes]
    parts["the checksum of the scaling and the ids' numbers, which a trained module keeps,"] = feed.inputs.checksum
    parts["what is frozen"] = [name for name, each in module.named_parameters() if not each.requires_grad]
    if is_sharded:
        parts["whether TorchRec shards the tables"] = True
    parts["loss_fn"] = _name_of(method.loss_fn)
    parts["sparse_optimizer"] = _name_of(method.sparse_optimizer)
    parts["optimizer"] = _name_of(updates.optimizer)
    if isinstance(updates.optimizer, CombinedOptimizer):
        parts["optimizer"] = [_name_of(part) for part in updates.optimizer.parts]
    parts["scheduler"] = updates.scheduler and [_name_of(updates.scheduler), updates.interval]
    parts["the sizes of the optimizer's groups"] = [len(group["params"]) for group in updates.optimizer.param_groups]
    for number, group in enumerate(updates.optimizer.param_groups):
        # PyTorch adds settings from version to version, which are then off.
        settings = {"lr": group.get("initial_lr", group.get("lr")), **_plain(group, but="lr")}
        parts.update({f"{name} of the optimizer's group {number}": value for name, value in settings.items() if value})
    for argument in ("sparse_optimizer_args", "scheduler_args"):
        parts.update({f"{name} in {argument}": value for name, value in _plain(getattr(method, argument)).items()})
    return json.dumps(parts, default=float).replace("Infinity", "1e308").replace("NaN", "null")


def _name_of(thing: Any) -> str | None:
    thing = unwrap(thing)
    return thing if thing is None or isinstance(thing, str) else getattr(thing, "__name__", type(thing).__name__)


def _plain(settings: Mapping[str, Any], but: str = "") -> dict[str, Any]:
    def is_plain(value: Any) -> bool:
        return all(map(is_plain, value)) if isinstance(value, list | tuple) else isinstance(value, int | float | str)

    return {name: value for name, value in settings.items() if name not in (but, "initial_lr") and is_plain(value)}
