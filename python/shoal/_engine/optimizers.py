"""Translates the user's losses and optimizers into the engine's, without importing PyTorch."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from shoal import _core
from shoal._common.checks import check_names, if_imported
from shoal._common.errors import InputError
from shoal._engine.stacks import LossFnStack

OutputKind = Literal["probability", "logit", "other"]

TORCH_NAMES = {"sgd": "SGD", "adagrad": "Adagrad", "adam": "Adam", "adamw": "AdamW"}
OWN_NAMES = {"ftrl": "FTRL", "rowwise-adagrad": "RowWiseAdagrad"}
"""The classes of `shoal.optimizer`, which have the engine's defaults."""
_TORCH_DEFAULTS = {"adagrad": {"lr": 1e-2, "initial_accumulator_value": 0.0}}
_TORCH_RATE = 1e-3
_BINARY_LOSS = "BCELoss", "binary_cross_entropy"
_OTHER_LOSSES = {"regression": ("MSELoss", "mse_loss"), "multiclass": ("CrossEntropyLoss", "cross_entropy")}
# These change only how PyTorch computes, or do nothing while they are off.
_NO_EFFECT = ("foreach", "fused")
_NO_EFFECT_WHEN_OFF = ("momentum", "dampening", "nesterov", "lr_decay", "amsgrad", "maximize", "decoupled_weight_decay")


@dataclass(frozen=True)
class TrainingConfig:
    """The arguments of a `NeuralNetTrainer` that say how the weights are updated, and on which kind of device."""

    loss_fn: Any = None
    optimizer: Any = None
    optimizer_args: Mapping[str, Any] = field(default_factory=dict)
    sparse_optimizer: Any = None
    sparse_optimizer_args: Mapping[str, Any] = field(default_factory=dict)
    scheduler: Any = None
    scheduler_args: Mapping[str, Any] = field(default_factory=dict)
    scheduler_interval: str | None = None
    """None means that the user has not chosen, and the scheduler advances after each epoch."""
    device: str | None = None
    """The kind of device that each worker gets one of, such as "cuda". None means the host's cores."""
    precision: str = "fp32"
    compile: bool | str | None = None
    """Whether the engine is to train the user's module: True, False, "auto", or None for a hint in place of that."""

    @property
    def has_sparse_optimizer(self) -> bool:
        return self.sparse_optimizer is not None or bool(self.sparse_optimizer_args)


class NotInEngineError(InputError):
    """Says that the engine has no equivalent of a loss or an optimizer. The message completes "the engine lacks"."""


def unwrap(function: Any) -> Any:
    """Returns the function inside a `functools.partial`, and any other value as it is."""
    return function.func if isinstance(function, functools.partial) else function


def is_torch_loss(loss_fn: Any, class_name: str, function_name: str) -> bool:
    """Returns whether the loss is an instance of this class of `torch.nn`, or is its functional form."""
    function = if_imported("torch.nn.functional", function_name)
    return isinstance(loss_fn, if_imported("torch.nn", class_name)) or unwrap(loss_fn) is function


def output_kind(loss_fn: Any) -> OutputKind:
    """Returns what a model's output must be for this loss."""
    loss_fn = unwrap(loss_fn)
    if loss_fn is None or is_torch_loss(loss_fn, *_BINARY_LOSS):
        return "probability"
    if isinstance(loss_fn, LossFnStack):
        return next((kind for kind in map(output_kind, loss_fn._losses_of_prediction()) if kind != "other"), "other")
    return "logit" if is_torch_loss(loss_fn, "BCEWithLogitsLoss", "binary_cross_entropy_with_logits") else "other"


def is_from_torch(loss_fn: Any) -> bool:
    """Returns whether the loss is one of PyTorch's own, which take two tensors. So is the default, None."""
    return loss_fn is None or str(getattr(unwrap(loss_fn), "__module__", "")).startswith("torch.")


def default_loss(task: str) -> Any:
    """Returns the engine's loss for the task as one of PyTorch's, which must have been imported."""
    return if_imported("torch.nn", _OTHER_LOSSES.get(task, _BINARY_LOSS)[0])()


def is_by_label(loss_fn: Any) -> bool:
    """Returns whether `loss_fn` is a list or dict with a loss for each label."""
    return isinstance(loss_fn, Mapping | list | tuple)


def losses_by_label(loss_fn: Any, labels: Sequence[str]) -> list[Any]:
    """Returns the loss that applies to each label. None stands for its task's own."""
    if isinstance(loss_fn, Mapping):
        check_names(loss_fn, labels, "label")
        losses = [loss_fn.get(label) for label in labels]
    else:
        losses = list(loss_fn) if is_by_label(loss_fn) else [loss_fn] * len(labels)
    if len(losses) != len(labels):
        raise InputError(f"loss_fn must have a loss for each label ({', '.join(labels)}), but has {len(losses)}.")
    losses = [each() if isinstance(each, type) else each for each in losses]
    if wrong := [each for each in losses if each is not None and not callable(each)]:
        raise InputError(f"each item of loss_fn must be None or a function such as nn.BCELoss(), not {wrong[0]!r}.")
    return losses


def check_engine_loss(loss_fn: Any, task: str) -> None:
    """Raises `NotInEngineError` unless the loss is the one that the engine computes for the task."""
    if is_by_label(loss_fn):
        raise NotInEngineError("losses by label")
    name = getattr(unwrap(loss_fn), "__name__", type(loss_fn).__name__)
    if unwrap(loss_fn) is not loss_fn:
        raise NotInEngineError(f"{name} with arguments of its own")
    suits = name in ("NoneType", *_OTHER_LOSSES[task]) if task in _OTHER_LOSSES else output_kind(loss_fn) != "other"
    if not (is_from_torch(loss_fn) and suits):
        raise NotInEngineError(f"the loss {name}")
    weighted = any(getattr(loss_fn, field, None) is not None for field in ("weight", "pos_weight"))
    if weighted or getattr(loss_fn, "reduction", "mean") != "mean":
        raise NotInEngineError(f"{name} with weights or another reduction")
    if getattr(loss_fn, "label_smoothing", 0) or getattr(loss_fn, "ignore_index", -1) >= 0:
        raise NotInEngineError(f"{name} with label_smoothing or ignore_index")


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
