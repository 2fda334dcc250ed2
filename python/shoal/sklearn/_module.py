"""A PyTorch module behind an estimator. It trains as a function of a `TorchTrainer`."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from shoal._common.reporting import Reporter
from shoal._engine.callback import Callback
from shoal._engine.callback_list import CallbackList, DriverCallbacks
from shoal._frontends.function.trainers import TorchTrainer
from shoal.sklearn._arrays import Array
from shoal.sklearn._loop import FitJob
from shoal.sklearn._network import Network
from shoal.sklearn._plan import Fitted, Plan
from shoal.sklearn._skorch import load_callbacks
from shoal.torch._nn.containers import count_rows
from shoal.torch._nn.modules import device_of
from shoal.torch._nn.optimizers import make_optimizer
from shoal.torch._nn.serialization import decode

_PREDICTING_ROWS = 1024


class _ReportsAsEpochs(Callback):
    """Turns each report of an estimator's training function into the events of an epoch, for the user's callbacks."""

    def __init__(self, callbacks: CallbackList) -> None:
        self._fire = callbacks.fire

    def on_train_begin(self) -> None:
        self._fire("on_train_begin")

    def on_resume(self, step: int, history: list[dict[str, Any]]) -> None:
        self._fire("on_resume", history[-1]["step"] if history else 0, history)

    def on_report(self, record: dict[str, Any]) -> bool:
        is_best = record.get("valid_loss_best", False)
        wants_to_stop = "valid_loss" in record and self._fire("on_validation", record, is_best)
        return self._fire("on_epoch_end", record) or wants_to_stop

    def on_train_end(self) -> None:
        self._fire("on_train_end")


class FittedModule(Fitted):
    """Trains and scores the user's PyTorch module for an estimator, and keeps the optimizer's state between calls."""

    def __init__(self, module: nn.Module, classes: int, X: Any, targets: Array, criterion: Any) -> None:
        self.classes = classes
        self._network = Network(module, classes, X, targets, criterion)
        self._optimizer_state: dict[str, Any] | None = None
        self._steps = 0

    @property
    def module(self) -> Any:
        return self._network.module

    def predict(self, X: Any) -> Array:
        inputs = self._network.inputs(X)
        rows = torch.arange(count_rows(inputs))
        return self._network.predictions(self._network.outputs(inputs, rows, _PREDICTING_ROWS, device_of(self.module)))

    def train(self, plan: Plan) -> list[dict[str, Any]]:
        network, options = self._network, dict(plan.options)
        # A wrong argument shows before any worker starts.
        make_optimizer(plan.optimizer or "adam", list(network.module.parameters()), plan.optimizer_args)
        callbacks = DriverCallbacks(Reporter(options["verbose"]), plan.callbacks, str(options["out"] or ""))
        job = FitJob(network, plan, callbacks.for_workers(), self._optimizer_state, self._steps)
        trainer = TorchTrainer(
            job.run,
            scaling_config={"num_workers": plan.num_workers, "use_gpu": plan.use_gpu},
            callbacks=[_ReportsAsEpochs(callbacks.with_printer())],
            seed=plan.seed,
            **{**options, "verbose": False},
        )
        state = decode(trainer.fit(plan.checkpoint).values[0])
        network.load_state_dict(state)
        network.module.eval()
        load_callbacks(plan.skorch_callbacks, state["callbacks"])
        self._optimizer_state, self._steps = state["optimizer"], state["steps"]
        return list(state["history"])
