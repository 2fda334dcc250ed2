"""Translates the user's PyTorch optimizer for parameters that are updated outside PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from shoal._common.errors import InputError
from shoal._engine.optimizers import NotInEngineError, dense_equivalent, engine_optimizer
from shoal.torch._nn.optimizers import group_of, parts_of

_IGNORED_SETTINGS = ("lr", "capturable", "differentiable")


class ServerOptimizer:
    """Describes a PyTorch optimizer in the engine's terms, so that servers or shards can update `parameters` alike.

    `options` has a learning rate of 1, which each step multiplies by the present `learning_rate()`.

    Args:
        what: How an error message names the parameters.
        remedy: What an error message advises after "or use".
    """

    def __init__(self, optimizer: torch.optim.Optimizer, parameters: Sequence[Tensor], what: str, remedy: str) -> None:
        self._what, self._remedy = what, remedy
        owners = [part for part in parts_of(optimizer) if any(group_of(part, each) for each in parameters)]
        if len(owners) > 1:
            raise self._refusal("an OptimizerStack within them")
        optimizer = self._optimizer = owners[0] if owners else optimizer
        groups = (group_of(optimizer, each) for each in parameters)
        self._groups = list({id(group): group for group in groups if group is not None}.values())
        self._settings = self._settings_of(self._groups[0]) if self._groups else {}
        kind = dense_equivalent(type(optimizer))
        try:
            self.options = engine_optimizer(kind if self._groups else "sgd", {**self._settings, "lr": 1.0})
        except NotInEngineError as lack:
            raise self._refusal(str(lack)) from None
        self.learning_rate()

    def learning_rate(self) -> float:
        """Returns the rate that a scheduler has set, and checks that no other setting has changed."""
        rates = {float(group["lr"]) for group in self._groups}
        if len(rates) > 1 or any(self._settings_of(group) != self._settings for group in self._groups):
            raise self._refusal("settings that differ between parameter groups, or that change, but for the rate")
        return rates.pop() if rates else 0

    def _settings_of(self, group: dict[str, Any]) -> dict[str, Any]:
        names = (name for name in self._optimizer.defaults if name not in _IGNORED_SETTINGS)
        return {name: group[name] for name in names if name != "decoupled_weight_decay" or group[name]}

    def _refusal(self, lack: str) -> InputError:
        return InputError(
            f"under this strategy the engine updates {self._what}, and it lacks {lack}."
            f" It has SGD, Adagrad, Adam, AdamW and those of shoal.optimizer. Take one of those, or use {self._remedy}."
        )
