"""Describes what must be the same about a module on all hosts, and when a run is resumed."""

import json
from collections.abc import Mapping
from typing import Any

from shoal._common.callables import callable_name
from shoal._engine.losses import is_by_label, losses_by_label
from shoal.torch._engine.state import TrainingState
from shoal.torch._nn.optimizers import CombinedOptimizer

INPUTS_CHECKSUM = "the checksum of the scaling and the ids' numbers, which a trained module keeps,"
"""Checkpoints store this key, so its words must stay."""


def describe(state: TrainingState, is_sharded: bool) -> str:
    """Returns a JSON object, which checkpoints store. Each key can be the subject of an error message."""
    module, builder, config, schedule = state.module, state.builder, state.config, state.schedule
    parts: dict[str, Any] = {f"the shape of {name}": list(each.shape) for name, each in module.named_parameters()}
    parts["the inputs"] = [builder.description, builder.inputs.vocabulary_sizes]
    parts[INPUTS_CHECKSUM] = builder.inputs.checksum
    parts["what is frozen"] = [name for name, each in module.named_parameters() if not each.requires_grad]
    if is_sharded:
        parts["whether TorchRec shards the tables"] = True
    parts["loss_fn"] = _name_of(config.loss_fn)
    if is_by_label(config.loss_fn):
        parts["loss_fn"] = list(map(_name_of, losses_by_label(config.loss_fn, builder.inputs.schema.labels)))
    parts["sparse_optimizer"] = _name_of(config.sparse_optimizer)
    parts["optimizer"] = _name_of(state.optimizer)
    if isinstance(state.optimizer, CombinedOptimizer):
        parts["optimizer"] = [_name_of(part) for part in state.optimizer.parts]
    parts["scheduler"] = schedule.scheduler and [_name_of(schedule.scheduler), schedule.interval]
    parts["the sizes of the optimizer's groups"] = [len(group["params"]) for group in state.optimizer.param_groups]
    for number, group in enumerate(state.optimizer.param_groups):
        # PyTorch adds settings from version to version, which are then off.
        settings = {"lr": group.get("initial_lr", group.get("lr")), **_plain(group, but="lr")}
        parts.update({f"{name} of the optimizer's group {number}": value for name, value in settings.items() if value})
    for argument in ("sparse_optimizer_args", "scheduler_args"):
        parts.update({f"{name} in {argument}": value for name, value in _plain(getattr(config, argument)).items()})
    return json.dumps(parts, default=float).replace("Infinity", "1e308").replace("NaN", "null")


def _name_of(thing: Any) -> str | None:
    return thing if thing is None or isinstance(thing, str) else callable_name(thing)


def _plain(settings: Mapping[str, Any], but: str = "") -> dict[str, Any]:
    def is_plain(value: Any) -> bool:
        return all(map(is_plain, value)) if isinstance(value, list | tuple) else isinstance(value, int | float | str)

    return {name: value for name, value in settings.items() if name not in (but, "initial_lr") and is_plain(value)}
