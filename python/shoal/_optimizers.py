"""Which of the user's losses and optimizers the engine has. It never imports PyTorch."""

import functools
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from shoal import _core
from shoal._checks import assign, check_names
from shoal._errors import InputError

OutputKind = Literal["probability", "logit", "other"]

TORCH_NAMES = {"sgd": "SGD", "adagrad": "Adagrad", "adam": "Adam"}
_TORCH_DEFAULTS = {"sgd": {"lr": 1e-3}, "adagrad": {"lr": 1e-2, "initial_accumulator_value": 0.0}, "adam": {"lr": 1e-3}}
_FIELDS = {
    "sgd": {"lr": "lr", "weight_decay": "weight_decay"},
    "adagrad": {
        "lr": "lr",
        "weight_decay": "weight_decay",
        "eps": "epsilon",
        "initial_accumulator_value": "initial_accumulator",
    },
    "adam": {"lr": "lr", "weight_decay": "weight_decay", "eps": "epsilon"},
}
# These change only how PyTorch computes, or do nothing while they are off.
_NO_EFFECT = ("foreach", "fused")
_NO_EFFECT_WHEN_OFF = ("momentum", "dampening", "nesterov", "lr_decay", "amsgrad", "maximize")


@dataclass(frozen=True)
class Method:
    """How weights are to be updated: the trainer's arguments of the same names."""

    loss_fn: Any
    optimizer: Any
    optimizer_args: Mapping[str, Any]
    sparse_optimizer: Any
    sparse_optimizer_args: Mapping[str, Any]
    scheduler: Any
    scheduler_args: Mapping[str, Any]
    scheduler_interval: str
    device: str | None
    """The kind that each worker gets one of, if not just the host's cores."""
    precision: str


class NotInEngineError(InputError):
    """The message completes "the engine lacks"."""


def unwrap(function: Any) -> Any:
    return function.func if isinstance(function, functools.partial) else function


def output_kind(loss_fn: Any) -> OutputKind:
    """What a model's output must be for this loss."""
    torch = sys.modules.get("torch")
    loss_fn = unwrap(loss_fn)
    if loss_fn is None:
        return "probability"
    if torch is None:
        return "other"
    if isinstance(loss_fn, torch.nn.BCELoss) or loss_fn is torch.nn.functional.binary_cross_entropy:
        return "probability"
    if (
        isinstance(loss_fn, torch.nn.BCEWithLogitsLoss)
        or loss_fn is torch.nn.functional.binary_cross_entropy_with_logits
    ):
        return "logit"
    return "other"


def check_engine_loss(loss_fn: Any) -> None:
    name = getattr(unwrap(loss_fn), "__name__", type(loss_fn).__name__)
    if unwrap(loss_fn) is not loss_fn:
        raise NotInEngineError(f"{name} with arguments of its own")
    is_torchs = loss_fn is None or str(getattr(loss_fn, "__module__", "")).startswith("torch.")
    if not is_torchs or output_kind(loss_fn) == "other":
        raise NotInEngineError(f"the loss {name}")
    weighted = any(getattr(loss_fn, field, None) is not None for field in ("weight", "pos_weight"))
    if weighted or getattr(loss_fn, "reduction", "mean") != "mean":
        raise NotInEngineError(f"{name} with weights or another reduction")


def engine_optimizer(optimizer: Any, arguments: Mapping[str, Any] | None) -> _core.OptimizerOptions:
    """A name has the engine's defaults, and one of PyTorch's classes has PyTorch's."""
    settings = dict(arguments or {})
    if isinstance(optimizer, str):
        name = optimizer.lower()
        check_names([name], TORCH_NAMES, "optimizer")
    else:
        optim = sys.modules.get("torch.optim")
        name = next((ours for ours, theirs in TORCH_NAMES.items() if optimizer is getattr(optim, theirs, ...)), "")
        if not name:
            raise NotInEngineError(f"the optimizer {getattr(optimizer, '__name__', type(optimizer).__name__)}")
        settings = {**_TORCH_DEFAULTS[name], **settings}

    options = _core.OptimizerOptions()
    options.name = name
    for key, value in settings.items():
        if key in _FIELDS[name]:
            assign(options, _FIELDS[name][key], value, key)
        elif key == "betas" and name == "adam":
            options.beta1, options.beta2 = value
        elif key in _NO_EFFECT_WHEN_OFF:
            if value:
                raise NotInEngineError(f"{key} in {TORCH_NAMES[name]}")
        elif key not in _NO_EFFECT:
            check_names([key], [*_FIELDS[name], "betas", "decoupled_weight_decay"], f"{TORCH_NAMES[name]} argument")
            raise NotInEngineError(f"{key} in {TORCH_NAMES[name]}")
    return options


def torch_defaults(name: str) -> dict[str, float | None]:
    """The arguments that give PyTorch's class of this name the engine's defaults."""
    options = engine_optimizer(name, None).for_layers()
    return {argument: getattr(options, field) for argument, field in _FIELDS[options.name].items()}


def table_optimizer(optimizer: Any, arguments: Mapping[str, Any] | None) -> _core.OptimizerOptions:
    """For a table that only the engine can update."""
    optim = sys.modules.get("torch.optim")
    try:
        return engine_optimizer(optim.Adam if optim and optimizer is optim.SparseAdam else optimizer, arguments)
    except NotInEngineError as lack:
        raise InputError(
            f"tables are updated by the engine, which lacks {lack}. It has sgd, adagrad and adam."
        ) from None
