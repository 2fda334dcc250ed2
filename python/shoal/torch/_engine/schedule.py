"""Applies the user's learning rate scheduler, and the engine's own schedule, to a PyTorch optimizer."""

from collections.abc import Callable
from typing import Any

from torch.optim.lr_scheduler import ReduceLROnPlateau

from shoal import _core
from shoal._common.errors import InputError
from shoal._compat.torch import mark_as_stepped
from shoal._engine.training_config import TrainingConfig
from shoal.torch._nn.optimizers import take_step
from shoal.torch._nn.serialization import fill_unsaved


class Schedule:
    """Steps an optimizer at the learning rate that is due, and advances the user's scheduler if there is one."""

    def __init__(self, optimizer: Any, config: TrainingConfig) -> None:
        self._optimizer, self.scheduler = optimizer, config.scheduler
        if callable(self.scheduler):
            self.scheduler = self.scheduler(optimizer, **config.scheduler_args)
        elif self.scheduler is not None and getattr(self.scheduler, "optimizer", None) is not optimizer:
            raise InputError("a scheduler instance must be made from the optimizer instance that the trainer gets.")
        self.interval = config.scheduler_interval or "epoch"
        self._epoch, self._steps = 1, 0
        self.needs_validation = isinstance(self.scheduler, ReduceLROnPlateau)
        if self.needs_validation and self.interval == "step":
            raise InputError('ReduceLROnPlateau needs scheduler_interval="epoch".')

    def step_optimizer(self, compute_gradients: Callable[[], float], rate_factor: float) -> None:
        """Takes one step, with each learning rate multiplied by the factor of the engine's schedule."""
        rates = [(group, group["lr"]) for group in self._optimizer.param_groups if rate_factor != 1]
        for group, rate in rates:
            group["lr"] = rate * rate_factor
        take_step(self._optimizer, compute_gradients)
        for group, rate in rates:
            group["lr"] = rate

    def advance_to(self, info: _core.StepInfo) -> None:
        """Brings the scheduler to a step. An asynchronous worker may have missed steps, or even whole epochs."""
        self.count_steps(info.steps_taken)
        while self._epoch < info.epoch:
            self._epoch += 1
            if self.needs_validation:
                metric = info.valid_loss if self.scheduler.mode == "min" else info.valid_auc
                if metric is None:
                    raise InputError(
                        'ReduceLROnPlateau with mode="max" follows the validation AUC, which is undefined.'
                    )
                self.scheduler.step(metric)
            elif self.scheduler is not None and self.interval == "epoch":
                self._advance()

    def count_steps(self, steps_taken: int) -> None:
        """Advances a scheduler whose interval is the step, until it has seen this many."""
        while self.scheduler is not None and self.interval == "step" and self._steps < steps_taken:
            self._steps += 1
            self._advance()

    def state_dict(self) -> dict[str, Any]:
        state = self.scheduler
        if state is not None:
            state = state.state_dict() if hasattr(state, "state_dict") else vars(state)
        return {"scheduler": state, "schedule": [self._epoch, self._steps]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["scheduler"] is not None:
            saved = fill_unsaved(state["scheduler"], self.state_dict()["scheduler"])
            getattr(self.scheduler, "load_state_dict", vars(self.scheduler).update)(saved)
        self._epoch, self._steps = state["schedule"]

    def _advance(self) -> None:
        # This worker may have taken no step yet.
        mark_as_stepped(self._optimizer)
        self.scheduler.step()
