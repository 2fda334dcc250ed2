"""Recognizes the user's losses and pairs them with the labels, without importing PyTorch."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from shoal._common.callables import callable_name, unwrap
from shoal._common.checks import check_names, if_imported
from shoal._common.errors import InputError
from shoal._engine.optimizers import NotInEngineError
from shoal._engine.stacks import LossFnStack

OutputKind = Literal["probability", "logit", "other"]

_BINARY_LOSS = "BCELoss", "binary_cross_entropy"
_OTHER_LOSSES = {"regression": ("MSELoss", "mse_loss"), "multiclass": ("CrossEntropyLoss", "cross_entropy")}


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
    name = callable_name(loss_fn)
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
