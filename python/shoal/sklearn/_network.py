"""Converts an estimator's arrays into a module's inputs, and its output into a loss and into predictions."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shoal._common.errors import InputError
from shoal._compat.error_texts import is_dtype_mismatch
from shoal._engine.losses import is_torch_loss
from shoal._engine.stacks import without_reduction
from shoal.sklearn._arrays import Array, as_array, check_fits_float, has_several_inputs, inputs_of, is_frame
from shoal.sklearn._plan import Plan
from shoal.torch._nn.containers import count_rows, select_rows, to_device
from shoal.torch._nn.modules import call_module, device_of, evaluating, first_output, target_like

Inputs = list[Tensor] | dict[str, Tensor]
_RESHAPING = ("View", "Squeeze", "Unsqueeze", "Select", "Reshape", "Alias", "Clone", "Slice", "ToCopy")


class Network:
    """Holds an estimator's module and criterion, and converts between their tensors and scikit-learn's arrays.

    The constructor calls the module on the first rows, to learn the types of its inputs and the meaning of its output.
    Lazy layers then have their weights.

    Args:
        classes: The number of classes, or 0 for a regression.
    """

    def __init__(self, module: nn.Module, classes: int, X: Any, targets: Array, criterion: Any) -> None:
        self.module, self.criterion, self.classes = module, criterion, classes
        self.dtype = next((each.dtype for each in module.parameters() if each.is_floating_point()), torch.float32)
        self._target_shape = targets.shape[1:]
        arrays = self._arrays(X)
        self._types = {key: self.dtype if each.dtype.kind == "f" else torch.int64 for key, each in arrays.items()}
        output = self._probe(X)
        self.output_shape = tuple(output.shape[1:])
        self.width = int(np.prod(self.output_shape))
        is_bce = is_torch_loss(criterion, "BCELoss", "binary_cross_entropy")
        self.is_probability = is_bce or _last_operation(output).startswith(("Softmax", "Sigmoid"))
        if classes and self.width != classes and not (self.width == 1 and classes == 2):
            raise InputError(
                f"the module gives {self.width} values for a row, but y has {classes} classes."
                " If some do not occur in y, name all with classes=[...]."
            )
        if not classes and self.width != np.prod(self._target_shape):
            raise InputError(
                f"the module gives {self.width} values for a row, but y has {np.prod(self._target_shape):g}."
            )

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Earlier releases pickled two attributes under private names.
        renamed = {"_classes": "classes", "_is_probability": "is_probability"}
        vars(self).update({renamed.get(name, name): value for name, value in state.items()})

    def inputs(self, X: Any) -> Inputs:
        arrays = self._arrays(X)
        if list(map(str, sorted(arrays))) != list(map(str, sorted(self._types))):
            raise InputError(f"X has the inputs {list(arrays)}, but had {list(self._types)} in fit.")
        tensors = {key: self._tensor(key, each) for key, each in arrays.items()}
        return tensors if isinstance(next(iter(tensors)), str) else list(tensors.values())

    def targets(self, targets: Array) -> Tensor:
        return torch.tensor(targets, dtype=torch.int64 if self.classes else self.dtype)

    def weights(self, plan: Plan) -> Tensor | None:
        """Returns the rows' weights, scaled to a mean of 1 over the training rows and over the validation rows."""
        if plan.weights is None:
            return None
        weights = np.zeros(len(plan.weights))
        for rows in filter(len, (plan.train_rows, plan.valid_rows)):
            weights[rows] = plan.weights[rows] / plan.weights[rows].mean()
        return torch.tensor(weights, dtype=self.dtype)

    def forward(self, inputs: Inputs) -> Tensor:
        """Returns the module's prediction, with one row for each of the inputs'."""
        return self.prediction_in(call_module(self.module, inputs), count_rows(inputs))

    def prediction_in(self, outputs: Any, rows: int) -> Tensor:
        """Returns the prediction among all that the module has returned for so many rows."""
        output = first_output(outputs, rows, lambda each: rows == 1 or each.shape[:1] == (rows,))
        return output.reshape(rows, *getattr(self, "output_shape", output.shape[1:]))

    def loss(self, output: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        criterion, functional = self.criterion, nn.functional
        if not self.classes or self.width == 1:
            targets = target_like(output, targets)
            binary = (
                functional.binary_cross_entropy if self.is_probability else functional.binary_cross_entropy_with_logits
            )
            criterion = criterion or (binary if self.classes else functional.mse_loss)
        elif self.is_probability and (criterion is None or is_torch_loss(criterion, "NLLLoss", "nll_loss")):
            output = (output + torch.finfo(output.dtype).eps).log()
            criterion = criterion or functional.nll_loss
        criterion = criterion or functional.cross_entropy
        loss: Tensor = criterion(output, targets) if weights is None else _weighted(criterion, output, targets, weights)
        return loss.mean()

    def predictions(self, output: Tensor) -> Array:
        output = output.detach().cpu().double().reshape(len(output), -1)
        if not self.classes:
            return output.reshape(len(output), *self._target_shape).numpy()
        if self.width == 1:
            positive = output if self.is_probability else output.sigmoid()
            return torch.cat([1 - positive, positive], 1).numpy()
        return (output / output.sum(1, keepdim=True) if self.is_probability else output.softmax(1)).numpy()

    @torch.no_grad()
    def outputs(self, inputs: Inputs, rows: Tensor, batch_size: int, device: Any) -> Tensor:
        """Returns the module's output for these rows, which it computes batch by batch in eval mode."""
        batches = (select_rows(inputs, each) for each in torch.split(rows, batch_size) if len(each))
        with evaluating(self.module):
            parts = [self.forward(to_device(each, device)) for each in batches]
        return torch.cat(parts) if parts else torch.empty(0, *self.output_shape, device=device)

    def state_dict(self) -> dict[str, Any]:
        criterion = self.criterion.state_dict() if isinstance(self.criterion, nn.Module) else {}
        return {"module": self.module.state_dict(), "criterion": criterion}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.module.load_state_dict(state["module"])
        if isinstance(self.criterion, nn.Module):
            self.criterion.load_state_dict(state["criterion"])

    def _arrays(self, X: Any) -> dict[Any, Array]:
        """Returns an array for each input of `forward`, by its name or its position."""
        if is_frame(X) and self._takes_columns(X):
            X = {str(name): column for name, column in X.items()}
        arrays = {key: as_array(each, f"X[{key!r}]" if has_several_inputs(X) else "X") for key, each in inputs_of(X)}
        if len({len(each) for each in arrays.values()}) != 1:
            raise InputError(f"X's inputs differ in length: {', '.join(str(len(each)) for each in arrays.values())}.")
        return arrays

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

    def _probe(self, X: Any) -> Tensor:
        """Calls the module on two rows. Integers stay integers, unless the module fails on them and not on floats."""

        def call() -> Tensor:
            return self.forward(to_device(select_rows(self.inputs(X), slice(2)), device_of(self.module)))

        with evaluating(self.module), torch.enable_grad():
            try:
                return call()
            except RuntimeError as error:
                if not is_dtype_mismatch(error):
                    raise
                self._types, first = dict.fromkeys(self._types, self.dtype), error
            try:
                return call()
            except RuntimeError:
                raise first from None


def _weighted(criterion: Any, output: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Multiplies each row's loss by its weight, and reduces them as the criterion would."""
    reduction = getattr(criterion, "reduction", "mean")
    losses: Tensor = without_reduction(criterion)(output, targets)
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


def _last_operation(output: Tensor) -> str:
    """Returns the name of the operation that made the output, apart from changes of shape."""
    step = output.grad_fn
    while step is not None and step.name().startswith(_RESHAPING):
        step = step.next_functions[0][0]
    return "" if step is None else step.name()
