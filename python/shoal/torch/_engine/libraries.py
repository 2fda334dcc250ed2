"""Follows the conventions of the twins, and of DeepCTR-Torch's and Torch-RecHub's models without importing them."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from shoal._data.library_features import DEEPCTR, RECHUB, classes_from
from shoal.torch._nn.containers import map_tensors
from shoal.torch._nn.twin import Twin


def matrix_index(module: nn.Module) -> list[str]:
    """Returns the features in the input matrix of a DeepCTR-Torch model, and none for any other module."""
    index = getattr(module, "feature_index", None)
    return list(index) if isinstance(index, Mapping) else []


def takes_dict(module: nn.Module) -> bool:
    """Returns whether the module has Torch-RecHub's `EmbeddingLayer`, which takes the features by name."""
    return _has_rechub_layer(module, "EmbeddingLayer")


def longest_list(module: nn.Module) -> int | None:
    """Returns how many ids of a history Torch-RecHub's BST has positions for. The candidate takes one more."""
    model: Any = module
    return model.max_seq_len - 1 if "BST" in classes_from(RECHUB, type(module)) else None


def declared_labels(module: nn.Module) -> list[str]:
    """Returns the `task_names` of a DeepCTR-Torch model that keeps them."""
    return list(getattr(module, "task_names", ())) if classes_from(DEEPCTR, type(module)) else []


def declared_tasks(module: nn.Module) -> list[str]:
    """Returns the task of each label of a model that says which they are. A twin with one output follows its loss."""
    model: Any = module
    if isinstance(module, Twin):
        labels = module._structure.labels
        return [task for task, _ in labels] if sum(width for _, width in labels) > 1 else []
    if classes_from(DEEPCTR, type(module)) and hasattr(module, "out"):
        layers = model.out if isinstance(model.out, nn.ModuleList) else [model.out] * getattr(model, "num_tasks", 1)
        kinds = [getattr(layer, "task", None) for layer in layers]
    else:
        kinds = getattr(module, "task_types", []) if classes_from(RECHUB, type(module)) else []
    return ["regression" if kind == "regression" else "binary" for kind in kinds]


def ends_in_softmax(module: nn.Module) -> bool:
    """Returns whether the module gives the probabilities of classes in place of logits, as a twin's `forward` does."""
    return getattr(module.forward, "__func__", None) is Twin.forward


def with_single_rows(module: nn.Module, forward: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `forward` in a form that can take one row, which Torch-RecHub's `CrossNetMix` cannot."""
    if not _has_rechub_layer(module, "CrossNetMix"):
        return forward

    def forward_twice(**arguments: Any) -> Any:
        lengths: list[int] = []
        map_tensors(arguments, lambda each: lengths.append(len(each)))
        if lengths[0] > 1:
            return forward(**arguments)
        output = forward(**map_tensors(arguments, lambda each: torch.cat([each, each])))
        return map_tensors(output, lambda each: each[:1] if each.dim() > 0 else each)

    return forward_twice


def output_for_labels(kind: type[nn.Module], output: Any, labels: int) -> Any:
    """Returns the part of a module's output that the labels' losses apply to, as Torch-RecHub's trainers do.

    Its DIEN also returns a loss. Its ESMM begins with the rate of conversion after a click, which has no loss.
    """
    classes = classes_from(RECHUB, kind)
    if "DIEN" in classes and isinstance(output, tuple):
        return output[0]
    if "ESMM" in classes and labels > 1:
        return output[:, 1:] if labels == 2 else torch.cat([output[:, :1].detach(), output[:, 1:]], 1)
    return output


def own_loss(module: nn.Module, output: Any) -> Any:
    """Returns what the module adds to the loss in training: its penalties and auxiliary losses, or None."""
    if penalty := getattr(module, "get_regularization_loss", None):
        return penalty() + getattr(module, "aux_loss", 0)
    return output[1] if isinstance(output, tuple) and returns_a_loss(module) else None


def returns_a_loss(module: nn.Module) -> bool:
    return "DIEN" in classes_from(RECHUB, type(module))


def _has_rechub_layer(module: nn.Module, name: str) -> bool:
    return any(name in classes_from(RECHUB, type(layer)) for layer in module.modules())
