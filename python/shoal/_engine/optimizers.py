"""Which of the user's losses and optimizers the engine has. It never imports PyTorch."""

import functools
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from shoal import _core
from shoal._common.checks import check_names
from shoal._common.errors import InputError
from shoal._engine.stacks import LossFnStack

OutputKind = Literal["probability", "logit", "other"]

TORCH_NAMES = {"sgd": "SGD", "adagrad": "Adagrad", "adam": "Adam", "adamw": "AdamW"}
OWN_NAMES = {"ftrl": "FTRL", "rowwise-adagrad": "RowWiseAdagrad"}
"""The classes in shoal.torch._nn.optimizers. They have the engine's defaults."""
_TORCH_DEFAULTS = {"adagrad": {"lr": 1e-2, "initial_accumulator_value": 0.0}}
_TORCH_RATE = 1e-3
# These change only how PyTorch computes, or do nothing while they are off.
_NO_EFFECT = ("foreach", "fused")
_NO_EFFECT_WHEN_OFF = ("momentum", "dampening", "nesterov", "lr_decay", "amsgrad", "maximize", "decoupled_weight_decay")


@dataclass(frozen=True)
class TrainingConfig:
    """How weights are to be updated: the trainer's arguments of the same names."""

    loss_fn: Any
    optimizer: Any
    optimizer_args: Mapping[str, Any]
    sparse_optimizer: Any
    sparse_optimizer_args: Mapping[str, Any]
    scheduler: Any
    scheduler_args: Mapping[str, Any]
    scheduler_interval: str | None
    """None means each epoch, which the user has not asked for."""
    device: str | None
    """The kind that each worker gets one of, if not just the host's cores."""
    precision: str
    loss_factor: float = 1
    """For the gradients, and not for the loss that is reported."""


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
    if isinstance(loss_fn, LossFnStack):
        return next((kind for kind in map(output_kind, loss_fn._losses_of_prediction()) if kind != "other"), "other")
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


def check_engine_loss(loss_fn: Any, task: str) -> None:
    name = getattr(unwrap(loss_fn), "__name__", type(loss_fn).__name__)
    if unwrap(loss_fn) is not loss_fn:
        raise NotInEngineError(f"{name} with arguments of its own")
    is_torchs = loss_fn is None or str(getattr(loss_fn, "__module__", "")).startswith("torch.")
    suits = name in ("NoneType", "MSELoss", "mse_loss") if task == "regression" else output_kind(loss_fn) != "other"
    if not (is_torchs and suits):
        raise NotInEngineError(f"the loss {name}")
    weighted = any(getattr(loss_fn, field, None) is not None for field in ("weight", "pos_weight"))
    if weighted or getattr(loss_fn, "reduction", "mean") != "mean":
        raise NotInEngineError(f"{name} with weights or another reduction")


def engine_optimizer(optimizer: Any, arguments: Mapping[str, Any] | None) -> _core.OptimizerOptions:
    """A name has the engine's defaults, and one of PyTorch's classes has PyTorch's."""
    settings = dict(arguments or {})
    if isinstance(optimizer, str):
        name = optimizer.lower()
        check_names([name], [*TORCH_NAMES, *OWN_NAMES], "optimizer")
    else:
        name = _name_of_class(optimizer)
        if name in TORCH_NAMES:
            settings = {"lr": _TORCH_RATE, **_TORCH_DEFAULTS.get(name, {}), **settings}
    if name.startswith("adam") and settings.pop("decoupled_weight_decay", False) and name == "adam":
        name, settings = "adamw", {"weight_decay": 0, **settings}
    if name.startswith("adam") and "betas" in settings:
        settings["beta1"], settings["beta2"] = settings.pop("betas")
    if name == "ftrl" and "alpha" in settings:
        settings["lr"] = settings.pop("alpha")

    options, title = _core.OptimizerOptions.named("optimizer", name), {**TORCH_NAMES, **OWN_NAMES}[name]
    known = dict(options.settings())
    for key, value in settings.items():
        if key in known and value is not None:
            try:
                options.set(key, float(value) if isinstance(value, bool) else value)
            except TypeError:
                raise InputError(f"{key} cannot be {value!r}.") from None
        elif key in _NO_EFFECT_WHEN_OFF:
            if value:
                raise NotInEngineError(f"{key} in {title}")
        elif key not in _NO_EFFECT:
            check_names([key], known, f"{title} argument")
    return options


def _name_of_class(optimizer: Any) -> str:
    for module, names in (("torch.optim", TORCH_NAMES), ("shoal.torch._nn.optimizers", OWN_NAMES)):
        for name, title in names.items():
            if optimizer is getattr(sys.modules.get(module), title, ...):
                return name
    raise NotInEngineError(f"the optimizer {getattr(optimizer, '__name__', type(optimizer).__name__)}")


def torch_defaults(name: str) -> dict[str, float]:
    """The arguments that give the class of this name the engine's defaults."""
    options = engine_optimizer(name, None)
    if options.name in OWN_NAMES:
        return {}
    return {key: value for key, value in options.for_layers().settings() if value and not key.startswith("beta")}


def table_optimizer(optimizer: Any, arguments: Mapping[str, Any] | None) -> _core.OptimizerOptions:
    """For a table that only the engine can update."""
    optim = sys.modules.get("torch.optim")
    try:
        return engine_optimizer(optim.Adam if optim and optimizer is optim.SparseAdam else optimizer, arguments)
    except NotInEngineError as lack:
        raise InputError(
            f"tables are updated by the engine, which lacks {lack}. It has {', '.join([*TORCH_NAMES, *OWN_NAMES])}."
        ) from None
