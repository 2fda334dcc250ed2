"""Decides each label's task, its loss and the kind of its output, from the trainer's arguments and the module."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from shoal import _core
from shoal._common.callables import unwrap
from shoal._common.errors import InputError
from shoal._engine.losses import OutputKind, is_from_torch, losses_by_label, output_kind
from shoal.torch._engine.libraries import declared_labels, declared_tasks

_CLASS_LOSSES = (nn.CrossEntropyLoss, nn.NLLLoss, nn.MultiMarginLoss)
_CLASS_FUNCTIONS = (nn.functional.cross_entropy, nn.functional.nll_loss)


def takes_classes(loss_fn: Any) -> bool:
    """Returns whether this is one of PyTorch's losses whose labels are the indices of classes."""
    return isinstance(loss_fn, _CLASS_LOSSES) or unwrap(loss_fn) in _CLASS_FUNCTIONS


def choose_tasks(
    module: nn.Module, loss_fn: Any, labels: Sequence[str], earlier: _core.ModuleInputs | None
) -> list[str]:
    """Returns the tasks of labels for which the user has named none.

    They are those that the module was trained for, or that a library's model declares, or else follow from the losses.
    """
    losses, declared = losses_by_label(loss_fn, labels), declared_tasks(module)
    trained = {head.label: head.task for head in earlier.schema.heads} if earlier else {}
    if list(trained) == list(labels) and (len(labels) > 1 or trained[labels[0]] not in ("binary", "custom")):
        return list(trained.values())
    if declared and (len(labels) > 1 or losses[0] is None or "multiclass" in declared):
        if len(declared) != len(labels):
            raise InputError(
                f"the number of {type(module).__name__}'s tasks is {len(declared)}, but that of the labels is"
                f' {len(labels)}. Name them in dataset_options={{"label_column": [...]}}.'
            )
        return declared
    # With one label, a loss for classes gets the label's numbers as they are.
    return [
        "binary" if output_kind(each) != "other" else "multiclass" if takes_classes(each) and labels[1:] else "custom"
        for each in losses
    ]


def check_label_order(module: nn.Module, labels: Sequence[str]) -> None:
    """Refuses labels that are the module's own `task_names` in another order, as each would get another's output."""
    declared = declared_labels(module)
    if sorted(declared) == sorted(labels) and declared != list(labels):
        raise InputError(f"label_column must have the order of the module's task_names: {', '.join(declared)}.")


def output_kinds(loss_fn: Any, schema: _core.Schema) -> list[OutputKind]:
    """Returns what the module must return for each label."""
    kinds: list[OutputKind] = []
    for head, loss in zip(schema.heads, losses_by_label(loss_fn, schema.labels), strict=True):
        is_binary = head.task.endswith("binary")
        kinds.append("other" if loss is None and not is_binary else output_kind(loss))
        if not _suits(loss, head.task):
            raise InputError(
                f"the loss of {head.label!r} does not suit its task, which is {head.task}."
                " loss_fn may be a list with a loss for each label."
            )
    return kinds


def _suits(loss_fn: Any, task: str) -> bool:
    if loss_fn is None or task not in ("regression", "multiclass"):
        return True
    if takes_classes(loss_fn):
        return task == "multiclass"
    return output_kind(loss_fn) == "other" and not (task == "multiclass" and is_from_torch(loss_fn))
