"""Makes PyTorch's `GradScaler` serve the `shoal.torch` tables, whose gradients no optimizer holds for it to see."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shoal import _core
from shoal._compat.torch import call_after_backward, watch_grad_scalers
from shoal.torch._nn.containers import map_tensors


class LossScaling:
    """Follows the steps of any `GradScaler` in this process, such as the user's, Lightning's or a `StepTrainer`'s.

    The tables get unscaled gradients, and skip a step together with the optimizer if any gradient has overflowed.
    """

    _scaler: Any
    """It is set during a backward pass from a scaled loss."""

    def __init__(self) -> None:
        self._reset()

    def unscaled(self, gradients: Tensor) -> Tensor:
        """Returns gradients of the present backward pass without its loss scale."""
        return gradients if self._scaler is None else gradients / self._scaler.get_scale()

    def add_gradients(self, table: _core.Table, ids: Any, gradients: Any) -> None:
        """Gives a table its gradients. They must be those of all workers, so that all skip the same steps."""
        if self._is_scaled_step:
            self._tables.add(table)
            self._has_overflowed |= not np.isfinite(gradients).all()
        if not self._has_overflowed:
            table.add_gradients(ids, gradients)

    def _after_scale(self, scaler: Any, losses: Any) -> None:
        def begin_backward(_: Tensor) -> None:
            self._scaler, self._is_scaled_step = scaler, True
            call_after_backward(functools.partial(setattr, self, "_scaler", None))

        if scaler.is_enabled():
            map_tensors(losses, lambda each: each.requires_grad and each.register_hook(begin_backward))

    def _after_check(self, overflows: dict[torch.device, Tensor], device: torch.device) -> None:
        if self._tables:
            self._has_overflowed |= any(overflows.values())
            overflows[device] = torch.full((), float(self._has_overflowed), device=device)
        for table in self._tables if self._has_overflowed else ():
            table.drop_gradients()

    def _reset(self) -> None:
        self._scaler = None
        self._is_scaled_step = self._has_overflowed = False
        self._tables: set[_core.Table] = set()


@functools.cache
def loss_scaling() -> LossScaling:
    """Returns the process's one `LossScaling`. PyTorch's scalers stay untouched until the first call."""
    scaling = LossScaling()
    watch_grad_scalers(scaling._after_scale, scaling._after_check, scaling._reset)
    return scaling
