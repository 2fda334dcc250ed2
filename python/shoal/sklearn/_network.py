"""A user's module, with the way from arrays to its inputs, and from its output to a loss and to predictions."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shoal._common.errors import InputError
from shoal._compat.error_texts import is_dtype_mismatch
from shoal._engine.optimizers import unwrap
from shoal.sklearn._arrays import Array, as_array, check_fits_float, is_frame, is_several
from shoal.sklearn._plan import Plan
from shoal.torch._engine.learner import evaluating

Inputs = list[Tensor] | dict[str, Tensor]
_RESHAPING = ("View", "Squeeze", "Unsqueeze", "Select", "Reshape", "Alias", "Clone", "Slice", "ToCopy")


def rows_of(inputs: Inputs, rows: Any, device: Any = "cpu") -> Inputs:
    if isinstance(inputs, dict):
        return {name: each[rows].to(device) for name, each in inputs.items()}
    return [each[rows].to(device) for each in inputs]


def length_of(inputs: Inputs) -> int:
    return len(next(iter(inputs.values() if isinstance(inputs, dict) else inputs)))


class Network:
    """It calls the module once on the first rows, to learn all that. Lazy layers then have their weights.

    Args:
        classes: Their number, or 0 for a regression.
    """

    def __init__(self, module: nn.Module, classes: int, X: Any, targets: Array, criterion: Any) -> None:
        self.module, self.criterion, self._classes = module, criterion, classes
        self.dtype = next((each.dtype for each in module.parameters() if each.is_floating_point()), torch.float32)
        self._target_shape = targets.shape[1:]
        self._types: dict[Any, torch.dtype] = {}
        arrays = self._arrays(X)
        self._types = {key: self.dtype if each.dtype.kind == "f" else torch.int64 for key, each in arrays.items()}
        output = self._try(X)
        self.output_shape = tuple(output.shape[1:])
        self.width = int(np.prod(self.output_shape))
        self._is_probability = _last_step(output).startswith(("Softmax", "Sigmoid")) or _is_bce(criterion)
        if classes and self.width != classes and not (self.width == 1 and classes == 2):
            raise InputError(
                f"the module gives {self.width} values for a row, but y has {classes} classes."
                " If some do not occur in y, name all with classes=[...]."
            )
        if not classes and self.width != np.prod(self._target_shape):
            raise InputError(
                f"the module gives {self.width} values for a row, but y has {np.prod(self._target_shape):g}."
            )

    def inputs(self, X: Any) -> Inputs:
        arrays = self._arrays(X)
        if list(map(str, sorted(arrays))) != list(map(str, sorted(self._types))):
            raise InputError(f"X has the inputs {list(arrays)}, but had {list(self._types)} in fit.")
        tensors = {key: self._tensor(key, each) for key, each in arrays.items()}
        return tensors if isinstance(next(iter(tensors)), str) else list(tensors.values())

    def targets(self, targets: Array) -> Tensor:
        return torch.tensor(targets, dtype=torch.int64 if self._classes else self.dtype)

    def weights(self, plan: Plan) -> Tensor | None:
        """Those of the training rows have a mean of 1, and so have those of the validation rows."""
        if plan.weights is None:
            return None
        weights = np.zeros(len(plan.weights))
        for rows in filter(len, (plan.train_rows, plan.valid_rows)):
            weights[rows] = plan.weights[rows] / plan.weights[rows].mean()
        return torch.tensor(weights, dtype=self.dtype)

    def forward(self, inputs: Inputs) -> Tensor:
        """Of a tuple or a dict, the first item counts."""
        output = self.module(**inputs) if isinstance(inputs, dict) else self.module(*inputs)
        while isinstance(output, Mapping | tuple | list) and output:
            output = next(iter(output.values() if isinstance(output, Mapping) else output))
        rows = length_of(inputs)
        if not isinstance(output, Tensor) or not (output.shape[:1] == (rows,) or rows == 1):
            found = f"the shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise InputError(
                f"forward must return a tensor with a row for each of its {rows} rows, but returned {found}."
            )
        return output.reshape(rows, *getattr(self, "output_shape", output.shape[1:]))

    def loss(self, output: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        criterion, functional = self.criterion, nn.functional
        if not self._classes or self.width == 1:
            targets = targets.reshape(output.shape).to(output.dtype)
            binary = (
                functional.binary_cross_entropy if self._is_probability else functional.binary_cross_entropy_with_logits
            )
            criterion = criterion or (binary if self._classes else functional.mse_loss)
        elif self._is_probability and (criterion is None or _is_nll(criterion)):
            output = (output + torch.finfo(output.dtype).eps).log()
            criterion = criterion or functional.nll_loss
        criterion = criterion or functional.cross_entropy
        loss: Tensor = criterion(output, targets) if weights is None else _weighted(criterion, output, targets, weights)
        return loss.mean()

    def predictions(self, output: Tensor) -> Array:
        output = output.detach().cpu().double().reshape(len(output), -1)
        if not self._classes:
            return output.reshape(len(output), *self._target_shape).numpy()
        if self.width == 1:
            positive = output if self._is_probability else output.sigmoid()
            return torch.cat([1 - positive, positive], 1).numpy()
        return (output / output.sum(1, keepdim=True) if self._is_probability else output.softmax(1)).numpy()

    @torch.no_grad()
    def outputs(self, inputs: Inputs, rows: Tensor, batch_size: int, device: Any = "cpu") -> Tensor:
        with evaluating(self.module):
            parts = [self.forward(rows_of(inputs, each, device)) for each in torch.split(rows, batch_size) if len(each)]
        return torch.cat(parts) if parts else torch.empty(0, *self.output_shape, device=device)

    def _arrays(self, X: Any) -> dict[Any, Array]:
        """By the names of the inputs, or by their places."""
        if is_frame(X) and self._takes_columns(X):
            X = {str(name): column for name, column in X.items()}
        items = X.items() if isinstance(X, Mapping) else enumerate(X if is_several(X) else [X])
        arrays = {key: as_array(each, self._name_of(key, X)) for key, each in items}
        if len({len(each) for each in arrays.values()}) != 1:
            raise InputError(f"X's inputs differ in length: {', '.join(str(len(each)) for each in arrays.values())}.")
        return arrays

    @staticmethod
    def _name_of(key: Any, X: Any) -> str:
        return f"X[{key!r}]" if is_several(X) else "X"

    def _takes_columns(self, frame: Any) -> bool:
        parameters = inspect.signature(self.module.forward).parameters.values()
        required = {
            each.name for each in parameters if each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD
        }
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
        columns = set(map(str, frame.columns))
        return required <= columns and (takes_any or columns <= {each.name for each in parameters})

    def _tensor(self, key: Any, values: Array) -> Tensor:
        kind = self._types[key]
        if kind is torch.int64 and values.dtype.kind == "f":
            raise InputError(f"the input {key!r} held integers in fit, and must now too, but holds {values.dtype}.")
        if kind is not torch.int64:
            check_fits_float(values, f"the input {key!r}")
        return torch.tensor(np.ascontiguousarray(values, np.int64 if kind is torch.int64 else None), dtype=kind)

    def _try(self, X: Any) -> Tensor:
        """Integers stay integers, unless the module fails on them and not on floats."""
        with evaluating(self.module), torch.enable_grad():
            try:
                return self.forward(rows_of(self.inputs(X), slice(2)))
            except RuntimeError as error:
                if not is_dtype_mismatch(error):
                    raise
                self._types, first = dict.fromkeys(self._types, self.dtype), error
            try:
                return self.forward(rows_of(self.inputs(X), slice(2)))
            except RuntimeError:
                raise first from None


def _weighted(criterion: Any, output: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The criterion's own reduction of the rows' losses, after each is multiplied by its weight."""
    reduction, unreduced = getattr(criterion, "reduction", "mean"), criterion
    if hasattr(criterion, "reduction"):
        unreduced = copy.copy(criterion)
        unreduced.reduction = "none"
    elif not isinstance(criterion, nn.Module) and "reduction" in inspect.signature(criterion).parameters:
        unreduced = functools.partial(criterion, reduction="none")
    losses: Tensor = unreduced(output, targets)
    if losses.shape[:1] != weights.shape:
        raise InputError(
            "sample_weight needs a loss for each row, but the criterion gives one for the batch."
            ' Let it return one for each row, or take reduction="none".'
        )
    losses = losses.reshape(len(weights), -1) * weights[:, None]
    if reduction in ("sum", "batchmean"):
        return losses.sum() / (1 if reduction == "sum" else len(weights))
    if isinstance(criterion, nn.CrossEntropyLoss | nn.NLLLoss) and criterion.weight is not None and reduction == "mean":
        # These divide by the sum of the classes' weights, and not by the number of rows.
        return losses.sum() / criterion.weight[targets].sum()
    return losses.mean()


def _last_step(output: Tensor) -> str:
    """The name of the operation that made it, apart from changes of shape."""
    step = output.grad_fn
    while step is not None and step.name().startswith(_RESHAPING):
        step = step.next_functions[0][0]
    return "" if step is None else step.name()


def _is_bce(criterion: Any) -> bool:
    return isinstance(criterion, nn.BCELoss) or unwrap(criterion) is nn.functional.binary_cross_entropy


def _is_nll(criterion: Any) -> bool:
    return isinstance(criterion, nn.NLLLoss) or unwrap(criterion) is nn.functional.nll_loss
