"""Computes the user's loss, and turns their module's output into scores and predictions."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from shoal import _core
from shoal._common.errors import InputError
from shoal._engine.metrics import sigmoid
from shoal._engine.optimizers import OutputKind, output_kind, unwrap
from shoal._engine.stacks import without_reduction
from shoal.torch._nn.modules import first_output, target_like

Floats = NDArray[np.float32]

_CLASS_LOSSES = (nn.CrossEntropyLoss, nn.NLLLoss, nn.MultiMarginLoss)
_CLASS_FUNCTIONS = (nn.functional.cross_entropy, nn.functional.nll_loss)


class Objective:
    """Computes the user's loss as a mean over rows, whatever its reduction and the shape of labels that it needs."""

    def __init__(self, loss_fn: Any) -> None:
        self.kind = output_kind(loss_fn)
        self._is_default = loss_fn is None
        self._loss_fn = nn.BCELoss() if loss_fn is None else loss_fn
        self._takes_classes = isinstance(loss_fn, _CLASS_LOSSES) or unwrap(loss_fn) in _CLASS_FUNCTIONS
        reduction = getattr(self._loss_fn, "reduction", None)
        self.sums_rows = None if reduction is None else reduction == "sum"
        """Whether the loss is a sum. For one without a `reduction`, this is None until it has been tried."""
        self._by_row: Any = None

    def training_loss(self, output: Any, labels: Tensor, weights: Floats | None, logit_offset: float) -> Tensor:
        """Returns the mean of the rows' losses times their weights. Sampling has added `logit_offset` to logits."""
        if logit_offset and self.kind == "logit":
            output = output + logit_offset
        elif logit_offset:
            output = output / (output + (1 - output) * math.exp(-logit_offset))
        if weights is None:
            return self.mean_loss(output, labels)
        if self._by_row is None:
            self._by_row = without_reduction(self._loss_fn)
        losses = self._by_row(output, self._target(output, labels))
        if losses.dim() == 0 or losses.numel() % len(labels) != 0:
            raise InputError("rows with weights need a loss_fn that has a `reduction`, or that gives each row's loss.")
        by_row = losses.reshape(len(labels), -1)
        by_row = by_row.sum(1) if self.sums_rows else by_row.mean(1)
        mean: Tensor = (by_row * torch.from_numpy(weights).to(by_row.device)).mean()
        return mean

    def mean_loss(self, output: Any, labels: Tensor) -> Tensor:
        target = self._target(output, labels)
        loss: Tensor = self._loss_fn(output, target)
        if self.sums_rows is None and isinstance(output, Tensor) and loss.dim() == 0 and loss != 0:
            self.sums_rows = self._is_sum(loss, output, target)
        if self.sums_rows:
            return loss / len(labels)
        return loss.mean() if loss.dim() > 0 else loss

    def _target(self, output: Any, labels: Tensor) -> Tensor:
        if self._is_default and isinstance(output, Tensor) and bool(((output < 0) | (output > 1)).any()):
            raise InputError("the default loss needs probabilities. For logits, pass loss_fn=nn.BCEWithLogitsLoss().")
        return labels.long() if self._takes_classes else target_like(output, labels)

    @torch.no_grad()
    def _is_sum(self, loss: Tensor, output: Tensor, target: Tensor) -> bool:
        """Tries the loss on each row twice, which doubles a sum and leaves a mean as it is."""
        try:
            twice = self._loss_fn(*(torch.cat([each.reshape(each.shape or (1,))] * 2) for each in (output, target)))
        except (RuntimeError, ValueError, IndexError):
            # The loss uses something else of the batch's size, so it cannot be tried. Nearly all losses are means.
            return False
        return bool(abs(twice / loss - 2) < 0.01)


def output_rows(output: Any, rows: int) -> Floats:
    """Returns a module's prediction as an array of the shape [rows, values]."""
    prediction = first_output(output, rows, lambda each: each.numel() > 0 and each.numel() % rows == 0)
    return prediction.detach().to("cpu", torch.float32).reshape(rows, -1).numpy()


def to_predictions(outputs: Floats, kind: OutputKind) -> Floats:
    values = outputs[:, 0] if outputs.shape[1] == 1 else outputs
    return sigmoid(values) if kind == "logit" else np.ascontiguousarray(values)


def scale_of(kind: OutputKind) -> _core.Scale:
    return _core.Scale.OTHER if kind == "other" else _core.Scale.LOGIT


def to_scores(outputs: Floats, kind: OutputKind) -> Floats:
    """Returns what the engine's metrics take: one value for each row, which is NaN if the outputs have too many."""
    if outputs.shape[1] > 2:
        return np.full(len(outputs), np.nan, np.float32)
    scores = outputs[:, 0] if outputs.shape[1] == 1 else outputs[:, 1] - outputs[:, 0]
    if kind == "probability":
        # PyTorch's BCE bounds each logarithm at -100 in the same way.
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = np.clip(np.log(scores) - np.log1p(-scores), -100, 100)
    return np.array(scores, np.float32)
