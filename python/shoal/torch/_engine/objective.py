"""Computes the loss of a module's output: the user's own, or that of each label's task."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from shoal import _core
from shoal._common.errors import InputError
from shoal._engine.optimizers import unwrap
from shoal._engine.stacks import LossFnStack, without_reduction
from shoal.torch._engine.outputs import Floats, Label, OutputReader
from shoal.torch._engine.tasks import is_by_label, losses_by_label, takes_classes
from shoal.torch._nn.containers import map_tensors
from shoal.torch._nn.modules import target_like

# PyTorch's losses for classes leave out this label by default.
_MISSING_CLASS = -100
_ADVICE = "Pass a list as loss_fn, with a loss for each label."


class Objective:
    """Computes what a module minimizes, as a mean over rows: one loss for all labels, or a weighted sum of their own.

    Args:
        heads: They give each label's weight, and the scale by which a regression's error is divided.
    """

    def __init__(self, loss_fn: Any, outputs: OutputReader, heads: Sequence[_core.Head]) -> None:
        self._outputs, labels = outputs, outputs.labels
        losses = losses_by_label(loss_fn, [label.name for label in labels])
        self._factors = [head.weight / (head.scale**2 if head.task == "regression" else 1) for head in heads]
        self._is_standard = all(map(_is_from_torch, losses))
        """Whether all losses are PyTorch's own, which take two tensors."""
        self._has_parts = len(labels) > 1 and (loss_fn is None or is_by_label(loss_fn) or takes_classes(loss_fn))
        """Whether each of several labels has a loss of its own."""
        if len(labels) == 1 or self._has_parts:
            self._losses = [_Loss(loss, label.task) for loss, label in zip(losses, labels, strict=True)]
        elif self._is_standard:
            self._losses = [_Loss(_MaskedLoss(loss_fn, [head.weight for head in heads]))]
        elif isinstance(loss_fn, LossFnStack):
            raise InputError(f"a LossFnStack is for one label. {_ADVICE}")
        elif any(head.weight != 1 for head in heads):
            raise InputError(f"label_weights cannot reach into one function for all labels. {_ADVICE}")
        else:
            self._losses = [_Loss(loss_fn)]

    @property
    def sums_rows(self) -> bool:
        """Whether the user's loss is a sum. For a function without a `reduction`, this is known once it was called."""
        return not self._has_parts and bool(self._losses[0].sums_rows)

    def training_loss(self, output: Any, labels: Tensor, weights: Floats | None, logit_offset: float) -> Tensor:
        """Returns the mean of the rows' losses times their weights. Sampling has added `logit_offset` to logits."""
        reader, rows = self._outputs, len(labels)
        output = reader.for_labels(output)
        row_weights = None if weights is None else torch.from_numpy(weights).to(labels.device)
        if self._has_parts:
            return self._sum_of_parts(reader.by_label(output, rows), labels, row_weights)
        if self._is_standard and not (reader.has_any_shape and isinstance(output, Tensor)):
            output = torch.cat(reader.by_label(output, rows), 1)
        if logit_offset and reader.labels[0].kind == "logit":
            output = output + logit_offset
        elif logit_offset:
            output = output / (output + (1 - output) * math.exp(-logit_offset))
        if labels.dim() == 1 or self._is_standard:
            return self._losses[0].mean(output, labels, row_weights, rows)
        loss = self._losses[0].mean(output, self._in_form_of(output, labels), row_weights, rows)
        if loss.isnan() and labels.isnan().any():
            raise InputError(f"loss_fn gave NaN, which is what it gets for a missing label. Leave those out. {_ADVICE}")
        return loss

    def _sum_of_parts(self, outputs: list[Tensor], labels: Tensor, weights: Tensor | None) -> Tensor:
        terms = []
        for loss, factor, output, own in zip(self._losses, self._factors, outputs, labels.T, strict=True):
            is_known = ~own.isnan()
            if known := int(is_known.sum()):
                mean = loss.mean(output[is_known], own[is_known], None if weights is None else weights[is_known], known)
                terms.append(mean * (factor * known / len(labels)))
            else:
                # The gradients must be zeros and not absent, as they are when other rows of the batch have the label.
                terms.append(output.sum() * 0)
        return torch.stack(terms).sum()

    def _in_form_of(self, output: Any, labels: Tensor) -> Any:
        """Returns the labels as a matrix, a list or a dict, as the output is."""
        if self._outputs.is_matrix(output, len(labels)):
            return labels

        def like(label: Label, own: Tensor, item: Any) -> Any:
            return own.nan_to_num(_MISSING_CLASS).long() if label.task == "multiclass" else target_like(item, own)

        # This refuses an output that lacks a label.
        self._outputs.by_label(output, len(labels))
        pairs = list(zip(self._outputs.labels, labels.T, strict=True))
        if isinstance(output, Mapping):
            return {label.name: like(label, own, output[label.name]) for label, own in pairs}
        return [like(label, own, item) for (label, own), item in zip(pairs, output, strict=False)]


class _Loss:
    """Computes one loss as a mean over rows, whatever its reduction and the shape of labels that it needs.

    A `loss_fn` that is None stands for that of the task.
    """

    def __init__(self, loss_fn: Any, task: str = "custom") -> None:
        self._is_default = loss_fn is None
        if loss_fn is None:
            loss_fn = {"multiclass": nn.CrossEntropyLoss, "regression": nn.MSELoss}.get(task, nn.BCELoss)()
        self._loss_fn = loss_fn
        self._takes_classes = task == "multiclass" or takes_classes(loss_fn)
        reduction = getattr(loss_fn, "reduction", None)
        self.sums_rows = None if reduction is None else reduction == "sum"
        """Whether the loss is a sum. For one without a `reduction`, this is None until it has been tried."""
        self._by_row: Any = None

    def mean(self, output: Any, labels: Any, weights: Tensor | None, rows: int) -> Tensor:
        """Returns the mean of the rows' losses times their weights."""
        if self._is_default:
            self._check(output, rows)
        target = labels.long() if self._takes_classes else target_like(output, labels)
        if weights is not None:
            return (self._of_each_row(output, target, rows) * weights).mean()
        loss: Tensor = self._loss_fn(output, target)
        can_be_doubled = isinstance(output, Tensor) or not isinstance(target, Tensor)
        if self.sums_rows is None and can_be_doubled and loss.dim() == 0 and loss != 0:
            self.sums_rows = self._is_sum(loss, output, target)
        if self.sums_rows:
            return loss / rows
        return loss.mean() if loss.dim() > 0 else loss

    def _of_each_row(self, output: Any, target: Any, rows: int) -> Tensor:
        if self._by_row is None:
            self._by_row = without_reduction(self._loss_fn)
        losses: Tensor = self._by_row(output, target)
        if losses.dim() == 0 or losses.numel() % rows != 0:
            raise InputError("rows with weights need a loss_fn that has a `reduction`, or that gives each row's loss.")
        return losses.reshape(rows, -1).sum(1) if self.sums_rows else losses.reshape(rows, -1).mean(1)

    def _check(self, output: Tensor, rows: int) -> None:
        """Refuses an output that the task's own loss would misread."""
        if self._takes_classes:
            if bool((output >= 0).all() and ((output.sum(1) - 1).abs() < 1e-5).all()):
                raise InputError("the default loss of a multi-class label needs logits, so leave out the softmax.")
        elif output.numel() != rows:
            raise InputError(
                f"forward returned the shape {tuple(output.shape)} for {rows} rows with one label. In dataset_options,"
                ' name several as "label_column", or set "task" to "multiclass".'
            )
        elif isinstance(self._loss_fn, nn.BCELoss) and bool(((output < 0) | (output > 1)).any()):
            raise InputError("the default loss needs probabilities. For logits, pass loss_fn=nn.BCEWithLogitsLoss().")

    @torch.no_grad()
    def _is_sum(self, loss: Tensor, output: Any, target: Any) -> bool:
        """Tries the loss on each row twice, which doubles a sum and leaves a mean as it is."""
        try:
            twice = map_tensors((output, target), lambda each: torch.cat([each.reshape(each.shape or (1,))] * 2))
            return bool(abs(self._loss_fn(*twice) / loss - 2) < 0.01)
        except (RuntimeError, ValueError, IndexError):
            # The loss uses something else of the batch's size, so it cannot be tried. Nearly all losses are means.
            return False


class _MaskedLoss:
    """Applies one of PyTorch's elementwise losses to a matrix of labels, with weights and without missing labels."""

    def __init__(self, loss_fn: Any, label_weights: list[float]) -> None:
        self.reduction = getattr(loss_fn, "keywords", {}).get("reduction", getattr(loss_fn, "reduction", "mean"))
        self._loss_fn, self._label_weights = loss_fn, torch.tensor(label_weights)

    def __call__(self, output: Tensor, labels: Tensor) -> Tensor:
        losses: Tensor = without_reduction(self._loss_fn)(output, labels.nan_to_num(0))
        if losses.shape != labels.shape:
            raise InputError(f"loss_fn does not give a loss for each label of each row. {_ADVICE}")
        losses = torch.where(labels.isnan(), 0, losses * self._label_weights.to(losses.device))
        return losses if self.reduction == "none" else losses.sum() if self.reduction == "sum" else losses.mean()


def _is_from_torch(loss_fn: Any) -> bool:
    return loss_fn is None or str(getattr(unwrap(loss_fn), "__module__", "")).startswith("torch.")
