"""A PyTorch module behind an estimator. It trains as a function of a `TorchTrainer`."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from shoal._common.reporting import Reporter
from shoal._engine.callback import Callback
from shoal._engine.callback_list import CallbackList, with_printer
from shoal._frontends.function.trainers import TorchTrainer
from shoal.sklearn._arrays import Array
from shoal.sklearn._loop import Fitting
from shoal.sklearn._network import Network, length_of
from shoal.sklearn._plan import Fitted, Plan
from shoal.sklearn._skorch import load_callbacks
from shoal.torch._nn.optimizers import make_optimizer
from shoal.torch._nn.serialization import decode

_PREDICTING_ROWS = 1024


class _Epochs(Callback):
    """Gives the driver's callbacks the reports as validations and epochs."""

    def __init__(self, callbacks: list[Callback]) -> None:
        self._callbacks = callbacks

    def on_train_begin(self) -> None:
        for callback in self._callbacks:
            callback.on_train_begin()

    def on_resume(self, step: int, history: list[dict[str, Any]]) -> None:
        for callback in self._callbacks:
            callback.on_resume(history[-1]["step"] if history else 0, history)

    def on_report(self, record: dict[str, Any]) -> bool:
        validated = self._callbacks if "valid_loss" in record else []
        wishes = [callback.on_validation(record, record.get("valid_loss_best", False)) for callback in validated]
        return any([*wishes, *(callback.on_epoch_end(record) for callback in self._callbacks)])

    def on_train_end(self) -> None:
        for callback in self._callbacks:
            callback.on_train_end()


class FittedModule(Fitted):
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
        rows = torch.arange(length_of(inputs))
        return self._network.predictions(self._network.outputs(inputs, rows, _PREDICTING_ROWS))

    def train(self, plan: Plan) -> list[dict[str, Any]]:
        network, options = self._network, dict(plan.options)
        # A wrong argument shows before any worker starts.
        make_optimizer(plan.optimizer or "adam", list(network.module.parameters()), plan.optimizer_args)
        reporter = Reporter(options["verbose"])
        audience = CallbackList(reporter, with_printer(reporter, plan.callbacks, False), str(options["out"] or ""))
        fitting = Fitting(network, plan, audience.step_watchers, self._optimizer_state, self._steps)
        trainer = TorchTrainer(
            fitting.run,
            scaling_config={"num_workers": plan.num_workers, "use_gpu": plan.use_gpu},
            callbacks=[_Epochs(audience.open())],
            seed=plan.seed,
            **{**options, "verbose": False},
        )
        state = decode(trainer.fit(plan.checkpoint).values[0])
        network.module.load_state_dict(state["module"])
        network.module.eval()
        if isinstance(network.criterion, nn.Module):
            network.criterion.load_state_dict(state["criterion"])
        load_callbacks(plan.skorch_callbacks, state["callbacks"])
        self._optimizer_state, self._steps = state["optimizer"], state["steps"]
        return list(state["history"])
