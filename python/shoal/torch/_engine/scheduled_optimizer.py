"""The user's optimizer and scheduler."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import nn

from shoal import _core
from shoal._common.errors import InputError
from shoal._compat.torch import mark_as_scheduled, mark_as_stepped
from shoal._engine.optimizers import TrainingConfig
from shoal._engine.stacks import OptimizerStack
from shoal.torch._nn.optimizer_state import attributes_of, load_optimizer
from shoal.torch._nn.optimizers import make_combined, make_optimizer, needs_closure
from shoal.torch._nn.serialization import fill_unsaved


class Updates:
    """It is made once, before the workers are forked, so that a wrong argument shows at once."""

    def __init__(self, module: nn.Module, method: TrainingConfig) -> None:
        self.optimizer = _make_optimizer(module, method)
        self._names = {id(each): name for name, each in module.named_parameters()}
        self.scheduler = _make_scheduler(self.optimizer, method)
        self.interval = method.scheduler_interval or "epoch"
        self._epoch, self._steps = 1, 0
        self.needs_validation = isinstance(self.scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)
        if self.needs_validation and self.interval == "step":
            raise InputError('ReduceLROnPlateau needs scheduler_interval="epoch".')
        self._needs_closure = needs_closure(self.optimizer)

    def adopt_copy(self, module: nn.Module) -> None:
        """After this object was copied together with the module."""
        self._names = {id(each): name for name, each in module.named_parameters()}
        if self.scheduler is not None:
            mark_as_scheduled(self.optimizer)

    def step(self, compute_gradients: Callable[[], float], rate_factor: float) -> None:
        """The factor is that of the engine's schedule."""
        rates = [(group, group["lr"]) for group in self.optimizer.param_groups if rate_factor != 1]
        for group, rate in rates:
            group["lr"] = rate * rate_factor
        if self._needs_closure:
            self.optimizer.step(compute_gradients)
        else:
            compute_gradients()
            self.optimizer.step()
        for group, rate in rates:
            group["lr"] = rate

    def reach(self, info: _core.StepInfo) -> None:
        """Brings the scheduler to a step. A free worker does not take every step, nor perhaps one of every epoch."""
        self.count_steps(info.steps_taken)
        while self._epoch < info.epoch:
            self._epoch += 1
            if self.needs_validation:
                figure = info.valid_loss if self.scheduler.mode == "min" else info.valid_auc
                if figure is None:
                    raise InputError(
                        'ReduceLROnPlateau with mode="max" follows the validation AUC, which is undefined.'
                    )
                self.scheduler.step(figure)
            elif self.scheduler is not None and self.interval == "epoch":
                self._advance()

    def count_steps(self, steps_taken: int) -> None:
        while self.scheduler is not None and self.interval == "step" and self._steps < steps_taken:
            self._steps += 1
            self._advance()

    def state(self, leave_out: Collection[str]) -> dict[str, Any]:
        """With the optimizer's by the names of the parameters."""
        own, names = self.optimizer.state_dict(), self._names_by_index()
        by_name = {names.get(index, index): each for index, each in own.pop("state").items()}
        return {
            "optimizer": {name: each for name, each in by_name.items() if name not in leave_out},
            "settings": own,
            "attributes": attributes_of(self.optimizer),
            "scheduler": self._scheduler_state(),
            "schedule": [self._epoch, self._steps],
        }

    def load(self, state: dict[str, Any]) -> None:
        indices = {name: index for index, name in self._names_by_index().items()}
        saved = {
            **state["settings"],
            "state": {indices.get(name, name): each for name, each in state["optimizer"].items()},
        }
        load_optimizer(self.optimizer, saved, state["attributes"])
        if state["scheduler"] is not None:
            scheduled = fill_unsaved(state["scheduler"], self._scheduler_state())
            getattr(self.scheduler, "load_state_dict", vars(self.scheduler).update)(scheduled)
        self._epoch, self._steps = state["schedule"]

    def _names_by_index(self) -> dict[Any, Any]:
        parameters = (each for group in self.optimizer.param_groups for each in group["params"])
        return {index: self._names.get(id(each), index) for index, each in enumerate(parameters)}

    def _scheduler_state(self) -> Any:
        if self.scheduler is None:
            return None
        return self.scheduler.state_dict() if hasattr(self.scheduler, "state_dict") else vars(self.scheduler)

    def _advance(self) -> None:
        # This worker may have taken no step yet.
        mark_as_stepped(self.optimizer)
        self.scheduler.step()


def _make_optimizer(module: nn.Module, method: TrainingConfig) -> Any:
    optimizer = "adam" if method.optimizer is None else method.optimizer
    parameters = list(module.parameters())
    if not parameters:
        raise InputError(f"{type(module).__name__} has no parameters to train.")
    if isinstance(optimizer, torch.optim.Optimizer):
        ours = set(map(id, parameters))
        if method.optimizer_args or any(
            id(each) not in ours for group in optimizer.param_groups for each in group["params"]
        ):
            raise InputError(
                "an optimizer instance must be made from the module instance's parameters, and takes no optimizer_args."
            )
        return optimizer
    if isinstance(optimizer, OptimizerStack):
        return make_combined(optimizer, module)
    return make_optimizer(optimizer, parameters, method.optimizer_args)


def _make_scheduler(optimizer: Any, method: TrainingConfig) -> Any:
    if method.scheduler is None:
        return None
    if callable(method.scheduler):
        return method.scheduler(optimizer, **method.scheduler_args)
    if getattr(method.scheduler, "optimizer", None) is not optimizer:
        raise InputError("a scheduler instance must be made from the optimizer instance that the trainer gets.")
    return method.scheduler
