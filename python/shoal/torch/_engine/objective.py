"""Computes the loss of a module's output: the user's own, or that of each label's task."""

import copy
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shoal import _core
from shoal._common.errors import InputError
from shoal._engine.losses import default_loss, is_by_label, is_from_torch, losses_by_label
from shoal._engine.stacks import LossFnStack, without_reduction
from shoal.torch._engine.outputs import Floats, Label, OutputReader
from shoal.torch._engine.tasks import takes_classes
from shoal.torch._nn.containers import map_tensors, to_device, upload
from shoal.torch._nn.modules import target_like

# PyTorch's losses for classes leave out this label by default.
_MISSING_CLASS = -100
_ADVICE = "Pass a list as loss_fn, with a loss for each label."


class Objective:
    """Computes what a module minimizes, as a mean over rows: a weighted sum of its labels' losses, or one for all.

    Args:
        heads: They give each label's weight, and the scale on which the engine would learn a regression.
    """

    def __init__(self, loss_fn: Any, outputs: OutputReader, heads: Sequence[_core.Head]) -> None:
        self._outputs, labels, self._device = outputs, outputs.labels, torch.device("cpu")
        losses = losses_by_label(loss_fn, [label.name for label in labels])
        if len(labels) == 1 or is_by_label(loss_fn) or takes_classes(loss_fn):
            self._losses = [_Loss(loss, label.task) for loss, label in zip(losses, labels, strict=True)]
        elif is_from_torch(loss_fn):
            self._losses = [_Loss(_for_label(loss_fn, i, len(labels)), label.task) for i, label in enumerate(labels)]
        elif isinstance(loss_fn, LossFnStack):
            raise InputError(f"a LossFnStack is for one label. {_ADVICE}")
        elif any(head.weight != 1 for head in heads):
            raise InputError(f"label_weights cannot reach into one function for all labels. {_ADVICE}")
        else:
            self._losses = [_Loss(loss_fn)]
        self.loss_fns = [each.loss_fn for each in self._losses]
        """The loss of each label, or the one function for all."""
        self._are_all_sums = all(_reduction_of(each) == "sum" for each in self.loss_fns)

        # Only a squared error counts on the standardized scale, as in the engine. Any other loss stays as it is.
        are_squared = [isinstance(each, nn.MSELoss) or each is nn.functional.mse_loss for each in self.loss_fns]
        self._factors = [_core.loss_factor(heads, i) if own else heads[i].weight for i, own in enumerate(are_squared)]
        self.gradient_factor = heads[0].scale ** -2 if are_squared == [True] else 1
        """A single label's loss is reported on the label's own scale, so only its gradients are standardized."""

    @property
    def sums_rows(self) -> bool:
        """Whether the user's loss is a sum. For a function without a `reduction`, this is known once it was called."""
        return self._are_all_sums if len(self._losses) > 1 else bool(self._losses[0].sums_rows)

    def move(self, device: torch.device) -> None:
        """Prepares for outputs on a device, which no step is to wait for. The losses' own tensors move there."""
        self._device = device
        for loss in self._losses:
            loss.checks_every_batch = False
            _move_loss(loss.loss_fn, device)

    def training_loss(self, output: Any, labels: Floats, weights: Floats | None, logit_offset: float) -> Tensor:
        """Returns the mean of the rows' losses times their weights. Sampling has added `logit_offset` to logits."""
        first, *others = self.terms(output, labels, weights, logit_offset)
        return sum(others, first)

    def terms(self, output: Any, labels: Floats, weights: Floats | None, logit_offset: float = 0) -> list[Tensor]:
        """Returns what each of the `loss_fns` adds to the training loss. A missing label adds 0."""
        reader, rows = self._outputs, len(labels)
        output = reader.for_labels(output)
        if len(self._losses) > 1:
            return self._terms_by_label(reader.by_label(output, rows), labels, weights)
        target, row_weights = self._on_device(labels, weights)
        if len(reader.labels) > 1:
            loss = self._losses[0].mean(output, self._in_form_of(output, target), row_weights, rows)
            if np.isnan(labels).any() and loss.isnan():
                raise InputError(
                    f"loss_fn gave NaN, which is what it gets for a missing label. Leave those out. {_ADVICE}"
                )
            return [loss]
        if is_from_torch(self.loss_fns[0]) and not (reader.allows_any_output_shape and isinstance(output, Tensor)):
            [output] = reader.by_label(output, rows)
        if logit_offset and reader.labels[0].kind == "logit":
            output = output + logit_offset
        elif logit_offset:
            output = output / (output + (1 - output) * math.exp(-logit_offset))
        return [self._losses[0].mean(output, target, row_weights, rows)]

    def _on_device(self, *arrays: Any) -> Any:
        return upload([None if each is None else torch.from_numpy(each) for each in arrays], self._device)

    def _terms_by_label(self, outputs: list[Tensor], labels: Floats, weights: Floats | None) -> list[Tensor]:
        terms = []
        for loss, factor, output, own in zip(self._losses, self._factors, outputs, labels.T, strict=True):
            if len(known := np.flatnonzero(~np.isnan(own))):
                rows, target, weight = self._on_device(known, own[known], None if weights is None else weights[known])
                mean = loss.mean(output.index_select(0, rows), target, weight, len(known))
                terms.append(mean * (factor * len(known) / len(labels)))
            else:
                # The gradients must be zeros and not absent, as they are when other rows of the batch have the label.
                terms.append(output.sum() * 0)
        return terms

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
        self.loss_fn = loss_fn = default_loss(task) if loss_fn is None else loss_fn
        self._must_check_logits = task == "multiclass"
        self._takes_classes = task == "multiclass" or takes_classes(loss_fn)
        reduction = getattr(loss_fn, "reduction", None)
        self.sums_rows = None if reduction is None else reduction == "sum"
        """Whether the loss is a sum. For one without a `reduction`, this is None until it has been tried."""
        self._by_row: Any = None
        self.checks_every_batch = self._must_check_range = True
        """Whether each batch's outputs are checked to be probabilities, and not only the first one's."""

    def mean(self, output: Any, labels: Any, weights: Tensor | None, rows: int) -> Tensor:
        """Returns the mean of the rows' losses times their weights."""
        if self._must_check_logits and isinstance(output, Tensor):
            # Only the first batch is checked, because logits can add up to 1 by chance.
            self._must_check_logits = False
            _check_logits(output)
        if self._is_default and not self._takes_classes:
            self._check(output, rows)
        target = labels.long() if self._takes_classes else target_like(output, labels)
        if weights is not None:
            return (self._of_each_row(output, target, rows) * weights).mean()
        loss: Tensor = self.loss_fn(output, target)
        can_be_doubled = isinstance(output, Tensor) or not isinstance(target, Tensor)
        if self.sums_rows is None and can_be_doubled and loss.dim() == 0 and loss != 0:
            self.sums_rows = self._is_sum(loss, output, target)
        if self.sums_rows:
            return loss / rows
        return loss.mean() if loss.dim() > 0 else loss

    def _of_each_row(self, output: Any, target: Any, rows: int) -> Tensor:
        if self._by_row is None:
            self._by_row = without_reduction(self.loss_fn)
        losses: Tensor = self._by_row(output, target)
        if losses.dim() == 0 or losses.numel() % rows != 0:
            raise InputError("rows with weights need a loss_fn that has a `reduction`, or that gives each row's loss.")
        return losses.reshape(rows, -1).sum(1) if self.sums_rows else losses.reshape(rows, -1).mean(1)

    def _check(self, output: Tensor, rows: int) -> None:
        """Refuses an output that the task's own loss would misread."""
        if output.numel() != rows:
            raise InputError(
                f"forward returned the shape {tuple(output.shape)} for {rows} rows with one label. In dataset_options,"
                ' name several as "label_column", or set "task" to "multiclass".'
            )
        checks, self._must_check_range = self._must_check_range, self.checks_every_batch
        if checks and isinstance(self.loss_fn, nn.BCELoss) and bool(((output < 0) | (output > 1)).any()):
            raise InputError("the default loss needs probabilities. For logits, pass loss_fn=nn.BCEWithLogitsLoss().")

    @torch.no_grad()
    def _is_sum(self, loss: Tensor, output: Any, target: Any) -> bool:
        """Tries the loss on each row twice, which doubles a sum and leaves a mean as it is."""
        try:
            twice = map_tensors((output, target), lambda each: torch.cat([each.reshape(each.shape or (1,))] * 2))
            return bool(abs(self.loss_fn(*twice) / loss - 2) < 0.01)
        except (RuntimeError, ValueError, IndexError):
            # The loss uses something else of the batch's size, so it cannot be tried. Nearly all losses are means.
            return False


def _check_logits(output: Tensor) -> None:
    """Refuses the probabilities of classes, to which the loss or `predict` would apply a second softmax."""
    if bool((output >= 0).all() and ((output.sum(-1) - 1).abs() < 1e-5).all()):
        raise InputError(
            "a multi-class label needs logits, so leave out the softmax. A twin's forward ends in one, so a subclass"
            " should override logits and not forward."
        )


def _move_loss(loss_fn: Any, device: torch.device) -> None:
    if isinstance(loss_fn, nn.Module):
        loss_fn.to(device)
    elif isinstance(loss_fn, functools.partial):
        loss_fn.keywords.update(to_device(loss_fn.keywords, device))
    elif isinstance(loss_fn, LossFnStack):
        for each, _, _ in loss_fn._terms:
            _move_loss(each, device)


def _for_label(loss_fn: Any, index: int, labels: int) -> Any:
    """Returns one of PyTorch's losses with only one label's item of each weight, such as `pos_weight`, that has all."""

    def own(value: Any) -> Any:
        return value[..., [index]] if isinstance(value, Tensor) and value.shape[-1:] == (labels,) else value

    if isinstance(loss_fn, functools.partial):
        return functools.partial(loss_fn, **{name: own(value) for name, value in loss_fn.keywords.items()})
    if isinstance(loss_fn, nn.Module):
        loss_fn = copy.deepcopy(loss_fn)
        for name, buffer in list(loss_fn.named_buffers(recurse=False)):
            setattr(loss_fn, name, own(buffer))
    return loss_fn


def _reduction_of(loss_fn: Any) -> str | None:
    return getattr(loss_fn, "keywords", {}).get("reduction", getattr(loss_fn, "reduction", None))
