"""The user's loss, and what their module's output means."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from shoal import _core
from shoal._errors import InputError
from shoal._metrics import sigmoid
from shoal._optimizers import OutputKind, output_kind, unwrap

Floats = NDArray[np.float32]

_CLASS_LOSSES = (nn.CrossEntropyLoss, nn.NLLLoss, nn.MultiMarginLoss)
_CLASS_FUNCTIONS = (nn.functional.cross_entropy, nn.functional.nll_loss)


class Objective:
    def __init__(self, loss_fn: Any) -> None:
        self.kind = output_kind(loss_fn)
        self._is_default = loss_fn is None
        self._loss_fn = nn.BCELoss() if loss_fn is None else loss_fn
        self._takes_classes = isinstance(loss_fn, _CLASS_LOSSES) or unwrap(loss_fn) in _CLASS_FUNCTIONS
        reduction = getattr(self._loss_fn, "reduction", None)
        self.sums_rows = None if reduction is None else reduction == "sum"
        """None until a loss that does not say has been tried."""

    def mean_loss(self, output: Any, labels: Tensor) -> Tensor:
        target = labels.long() if self._takes_classes else labels
        if isinstance(output, Tensor) and output.numel() == len(labels) and not self._takes_classes:
            # [rows] against [rows, 1] would broadcast to a square, and be wrong without an error.
            target = labels.reshape(output.shape).to(output.dtype)
        if self._is_default and isinstance(output, Tensor) and bool(((output < 0) | (output > 1)).any()):
            raise InputError("the default loss needs probabilities. For logits, pass loss_fn=nn.BCEWithLogitsLoss().")
        loss: Tensor = self._loss_fn(output, target)
        if self.sums_rows is None and isinstance(output, Tensor) and loss.dim() == 0 and loss != 0:
            self.sums_rows = self._doubles(loss, output, target)
        if self.sums_rows:
            return loss / len(labels)
        return loss.mean() if loss.dim() > 0 else loss

    @torch.no_grad()
    def _doubles(self, loss: Tensor, output: Tensor, target: Tensor) -> bool:
        """Given each row twice, a sum doubles and a mean does not."""
        try:
            twice = self._loss_fn(*(torch.cat([each.reshape(each.shape or (1,))] * 2) for each in (output, target)))
        except (RuntimeError, ValueError, IndexError):
            # It uses something else of the batch's size, so it cannot be tried. Nearly all losses are means.
            return False
        return bool(abs(twice / loss - 2) < 0.01)


def output_rows(output: Any, rows: int) -> Floats:
    """A module's output as [rows, values]. Of a tuple or a dict, the first item counts."""
    while isinstance(output, Mapping | tuple | list) and output:
        output = next(iter(output.values() if isinstance(output, Mapping) else output))
    if not isinstance(output, Tensor) or output.numel() == 0 or output.numel() % rows != 0:
        found = f"the shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise InputError(f"forward must return a tensor with a row for each of its {rows} rows, but returned {found}.")
    return output.detach().to("cpu", torch.float32).reshape(rows, -1).numpy()


def to_predictions(outputs: Floats, kind: OutputKind) -> Floats:
    values = outputs[:, 0] if outputs.shape[1] == 1 else outputs
    return sigmoid(values) if kind == "logit" else np.ascontiguousarray(values)


def judge(outputs: Floats, labels: Floats, kind: OutputKind) -> tuple[float | None, float | None]:
    """The AUC and the log loss, each if it is defined."""
    if not np.isin(labels, (0, 1)).all() or outputs.shape[1] > 2:
        return None, None
    scores = outputs[:, 0] if outputs.shape[1] == 1 else outputs[:, 1] - outputs[:, 0]
    if kind == "probability":
        # PyTorch's BCE bounds each logarithm at -100 in the same way.
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = np.clip(np.log(scores) - np.log1p(-scores), -100, 100)
    auc, logloss = _core.logistic_metrics(np.ascontiguousarray(scores, np.float32), labels)
    return auc, None if kind == "other" else logloss
