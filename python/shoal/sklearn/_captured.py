"""A PyTorch module behind an estimator, which the engine trains once it is captured."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from shoal._common.reporting import Reporter, warn
from shoal._data.features import DenseFeat, SparseFeat
from shoal._engine.training_config import TrainingConfig
from shoal._frontends.captured_model import CapturedModel
from shoal.sklearn._builtin import as_table, label_names, with_targets
from shoal.sklearn._history import extend_history
from shoal.sklearn._module import FittedModule
from shoal.sklearn._network import Inputs, Network
from shoal.sklearn._plan import Plan
from shoal.torch._capture.capture import count_indices
from shoal.torch._capture.program import CaptureError
from shoal.torch._capture.training import check_losses, engine_optimizers
from shoal.torch._engine.libraries import returns_a_loss
from shoal.torch._nn.containers import map_tensors, select_rows
from shoal.torch._nn.modules import ColumnWrapper, class_name
from shoal.trainer import NeuralNetTrainer


class FittedCapture(FittedModule):
    """Trains the user's module in the engine, as the plan's `compile` asks. The module itself predicts."""

    model: Any = None
    """The engine's model of the module, if the engine has trained it."""

    def train(self, plan: Plan) -> list[dict[str, Any]]:
        self.model = None
        if not plan.compile:
            return super().train(plan)
        try:
            module, table = self._wrap(plan)
        except CaptureError as cause:
            error = cause.about(class_name(self.module))
            if plan.compile is True:
                raise error from cause.__cause__
            Reporter(plan.options["verbose"]).log(f"compile  {error} PyTorch trains it.")
            return super().train(plan)
        return self._train_wrapped(module, table, plan)

    def _wrap(self, plan: Plan) -> tuple[_FromColumns, pa.Table]:
        """Returns the module and the rows in the form in which a trainer takes them."""
        if plan.skorch_callbacks:
            raise CaptureError("skorch's callbacks need PyTorch")
        if returns_a_loss(self.module):
            raise CaptureError("it returns an auxiliary loss")
        device = "cuda" if plan.use_gpu else None
        engine_optimizers(TrainingConfig(optimizer=plan.optimizer, optimizer_args=plan.optimizer_args, device=device))
        inputs = self._network.inputs(plan.X)
        module = _FromColumns(self._network, inputs, _column_names(plan.X, inputs))
        check_losses(module.loss, ["y"], [module.task])
        return module, module.table_of(inputs)

    def _train_wrapped(self, module: _FromColumns, table: pa.Table, plan: Plan) -> list[dict[str, Any]]:
        labels = label_names(plan)
        table, roles = with_targets(table, plan, {"scale_dense": False, "task": module.task})
        if module.task == "multiclass":
            roles["classes"] = {labels[0]: range(self.classes)}
        trainer = NeuralNetTrainer(
            module,
            datasets={"train": table.take(plan.train_rows), "valid": table.take(plan.valid_rows) or None},
            dataset_options=roles,
            loss_fn=module.loss,
            # The criterion takes a mean over the columns of y, and a trainer their sum.
            label_weights=[1 / len(labels)] * len(labels) if len(labels) > 1 else None,
            compile=plan.compile,
            use_early_stopping=False,
            **plan.trainer_arguments(),
        )
        results = trainer.run(plan.checkpoint)
        if plan.history and (plan.optimizer not in ("sgd", torch.optim.SGD) or plan.optimizer_args.get("momentum")):
            warn("the optimizer of a captured module has started anew, without its state from the last call.")
        self.model, self._optimizer_state = results.model if isinstance(results.model, CapturedModel) else None, None
        return extend_history(plan.history, results.history)


class _FromColumns(ColumnWrapper):
    """Calls an estimator's module with the inputs that it expects, which it puts together from a trainer's columns.

    The columns that the module looks up in a table are ids, and all others are numbers.
    """

    def __init__(self, network: Network, inputs: Inputs, names: Sequence[str]) -> None:
        super().__init__()
        self.module, self._network, self._names = network.module, network, names
        self._example = select_rows(inputs, slice(0))
        self.task = "regression" if not network.classes else "multiclass" if network.width > 1 else "binary"
        self.loss = network.criterion
        if self.task == "binary":
            self.loss = self.loss or (nn.BCELoss() if network.is_probability else nn.BCEWithLogitsLoss())
        self._takes_logarithm = self.task == "multiclass" and network.is_probability and _is_plain_nll(self.loss)
        self.loss = None if self._takes_logarithm else self.loss

        self._positions: Tensor | None = None
        self._sizes = count_indices(self, len(names), lambda probe, matrix: probe.call(matrix))
        numbers = [i for i in range(len(names)) if i not in self._sizes]
        self._positions = torch.tensor([*numbers, *self._sizes]).argsort()
        self.features = [DenseFeat(names[i]) for i in numbers]
        self.features += [SparseFeat(names[i], vocabulary_size=size) for i, size in self._sizes.items()]

    @property
    def get_regularization_loss(self) -> Any:
        """A trainer looks for this and for `aux_loss`. Each is absent here if the module lacks it."""
        return self.module.get_regularization_loss

    @property
    def aux_loss(self) -> Any:
        return self.module.aux_loss

    def table_of(self, inputs: Inputs) -> pa.Table:
        tensors = list(inputs.values() if isinstance(inputs, Mapping) else inputs)
        columns = [column for each in tensors for column in each.reshape(len(each), -1).T.contiguous().numpy()]
        for i, size in self._sizes.items():
            if not np.isin(columns[i], np.arange(size)).all():
                raise CaptureError(f"it looks up {self._names[i]!r}, whose values are not all indices below {size:,}")
            columns[i] = columns[i].astype(np.int64)
        return pa.table(dict(zip(self._names, columns, strict=True)))

    def forward(self, dense: Tensor, sparse: Tensor) -> Tensor:
        return self.call(torch.cat([dense.double(), sparse.double()], 1)[:, self._positions])

    def call(self, matrix: Tensor) -> Tensor:
        """Calls the module with the columns in their own order."""
        first = 0

        def take(example: Tensor) -> Tensor:
            nonlocal first
            start, first = first, first + math.prod(example.shape[1:])
            return matrix[:, start:first].reshape(len(matrix), *example.shape[1:]).to(example.dtype)

        output = self._network.forward(map_tensors(self._example, take)).reshape(len(matrix), -1)
        return (output + torch.finfo(output.dtype).eps).log() if self._takes_logarithm else output


def _is_plain_nll(criterion: Any) -> bool:
    """Returns whether the loss of probabilities is the cross-entropy of their logarithms."""
    if not isinstance(criterion, nn.NLLLoss):
        return criterion in (None, nn.functional.nll_loss)
    return criterion.weight is None and criterion.reduction == "mean" and criterion.ignore_index < 0


def _column_names(X: Any, inputs: Inputs) -> list[str]:
    """Returns the names that a built-in model would give the columns, or numbers them if an input has several axes."""
    tensors = list(inputs.values() if isinstance(inputs, Mapping) else inputs)
    count = sum(each[0].numel() for each in tensors)
    names = as_table(X, None).column_names if all(each.dim() <= 2 for each in tensors) else []
    return names if len(names) == count else [f"col{i + 1}" for i in range(count)]
