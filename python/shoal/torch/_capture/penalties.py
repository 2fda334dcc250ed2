"""Finds out what a module's `get_regularization_loss` adds to the loss."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch

from shoal.torch._capture.capture import Capture, trial_calls
from shoal.torch._capture.program import CaptureError
from shoal.torch._capture.values import ROWS


def penalties_of(capture: Capture) -> dict[str, float]:
    """Returns the factor of each parameter's squares in the penalty, and raises if that has any other term."""
    if not hasattr(capture.module, "get_regularization_loss"):
        return {}
    # The gradient at two values shows the factor, and that the penalty has no other term.
    with trial_calls(capture.module) as sharing:
        probe = copy.deepcopy(sharing).train()
        at_one, at_two = (_factors_at(value, probe, capture) for value in (1, -2))
    for name, own in at_one.items():
        if not (min(own) >= 0 and np.allclose([*own, *at_two[name]], own[0], rtol=1e-4, atol=0)):
            raise CaptureError(f"its get_regularization_loss has a term for {name} other than the sum of its squares")
    return {name: float(f"{own[0]:.6g}") for name, own in at_one.items() if own[0]}


@torch.enable_grad()
def _factors_at(value: float, probe: Any, capture: Capture) -> dict[str, list[float]]:
    """Gives all weights the value, and returns the least and the greatest factor that each one's gradient implies."""
    parameters = {name: each for name, each in probe.named_parameters() if each.requires_grad and each.numel()}
    for each in parameters.values():
        each.detach().fill_(value)
    # The penalty may be on what the last call has computed.
    batch = capture.builder.zero_batch(ROWS)
    batch.dense = np.ones_like(batch.dense)
    capture.outputs(probe, capture.builder.arguments(batch), ROWS)
    penalty = torch.as_tensor(probe.get_regularization_loss()).sum()
    if not penalty.requires_grad:
        return {name: [0] for name in parameters}
    gradients = torch.autograd.grad(penalty, list(parameters.values()), allow_unused=True)
    return {
        name: [0] if gradient is None else [float(each) / (2 * value) for each in gradient.to_dense().aminmax()]
        for name, gradient in zip(parameters, gradients, strict=True)
    }
