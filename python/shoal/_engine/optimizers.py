"""Translates the user's optimizers into the engine's, without importing PyTorch."""

from collections.abc import Mapping
from typing import Any

from shoal import _core
from shoal._common.checks import check_names, if_imported
from shoal._common.errors import InputError

TORCH_NAMES = {"sgd": "SGD", "adagrad": "Adagrad", "adam": "Adam", "adamw": "AdamW"}
OWN_NAMES = {"ftrl": "FTRL", "rowwise-adagrad": "RowWiseAdagrad"}
"""The classes of `shoal.optimizer`, which have the engine's defaults."""
_TORCH_DEFAULTS = {"adagrad": {"lr": 1e-2, "initial_accumulator_value": 0.0}}
_TORCH_RATE = 1e-3
# These change only how PyTorch computes, or do nothing while they are off.
_NO_EFFECT = ("foreach", "fused")
_NO_EFFECT_WHEN_OFF = ("momentum", "dampening", "nesterov", "lr_decay", "amsgrad", "maximize", "decoupled_weight_decay")


class NotInEngineError(InputError):
    """Says that the engine has no equivalent of a loss or an optimizer. The message completes "the engine lacks"."""


def engine_optimizer(optimizer: Any, arguments: Mapping[str, Any] | None) -> _core.OptimizerOptions:
    """Returns an optimizer's options. A name has the engine's defaults, and one of PyTorch's classes has its own."""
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
    # A subclass may compute anything, so only the classes themselves count.
    if own_name := getattr(optimizer, "__dict__", {}).get("_engine_name"):
        return str(own_name)
    for name, title in TORCH_NAMES.items():
        if optimizer is if_imported("torch.optim", title):
            return name
    raise NotInEngineError(f"the optimizer {getattr(optimizer, '__name__', type(optimizer).__name__)}")


def torch_defaults(name: str) -> dict[str, float]:
    """Returns the arguments that give the class of this name the engine's defaults."""
    options = engine_optimizer(name, None)
    if options.name in OWN_NAMES:
        return {}
    return {key: value for key, value in options.for_layers().settings() if value and not key.startswith("beta")}


def dense_equivalent(optimizer: Any) -> Any:
    """Returns `Adam` for the class `SparseAdam`, because the engine always updates only the rows that were touched."""
    return if_imported("torch.optim", "Adam") if optimizer is if_imported("torch.optim", "SparseAdam") else optimizer


def table_optimizer(optimizer: Any, arguments: Mapping[str, Any] | None) -> _core.OptimizerOptions:
    """Returns the options for a table, which only the engine can update."""
    try:
        return engine_optimizer(dense_equivalent(optimizer), arguments)
    except NotInEngineError as lack:
        raise InputError(
            f"tables are updated by the engine, which lacks {lack}. It has {', '.join([*TORCH_NAMES, *OWN_NAMES])}."
        ) from None
