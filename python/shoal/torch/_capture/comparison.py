"""Compares the outputs and the gradients of a captured model with those of its module, on one batch."""

from __future__ import annotations

import contextlib
import copy
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shoal import _core
from shoal.torch._capture.capture import Capture, trial_calls
from shoal.torch._capture.program import CaptureError
from shoal.torch._capture.repeatability import check_calls_agree
from shoal.torch._capture.tracer import without_dropout
from shoal.torch._capture.weights import copy_to_tensors
from shoal.torch._nn.modules import named_tensors

ROWS_TO_COMPARE = 127
_OUTPUT_TOLERANCE = 1e-3
# A unit that rounding puts on the other side of a ReLU changes one row's share of a gradient.
_GRADIENT_TOLERANCE = 0.02
# Some gradients are 0 but for rounding, as that of a bias before a batch normalization is.
_ROUNDING = 1e-4
_NOISES = (0.3, 0.1, 0.03)


class GradientError(CaptureError):
    """Says that the engine's gradient of a parameter differs from PyTorch's."""


class _NotFiniteError(CaptureError):
    """Says that the module's own outputs are not finite."""


def compare_for_training(
    capture: Capture, model: _core.Model, batch: Any, model_of: Callable[[Capture], _core.Model]
) -> bool:
    """Raises unless the model will train as its module would. Returns whether that rounds a probability to 0 or 1.

    First weights may leave many units at the bend of a ReLU, where rounding decides the gradient, and a layer of zeros
    hides all before it. Then a copy with other weights is compared too, whose model `model_of` makes.
    """
    comparison, is_decided = Comparison(capture, model, batch), False
    with contextlib.suppress(GradientError):
        is_decided = comparison.in_training()
    comparison.in_prediction(will_train=True)
    for noise in () if is_decided else _NOISES:
        noisy = _with_noisy_weights(capture, noise)
        other = Comparison(noisy, model_of(noisy), batch)
        try:
            other.in_training()
            other.in_prediction(will_train=True)
            break
        except (GradientError, _NotFiniteError):
            if noise == _NOISES[-1]:
                raise
    return comparison.is_saturated


def _with_noisy_weights(capture: Capture, noise: float) -> Capture:
    noisy, random = copy.copy(capture), torch.Generator().manual_seed(_NOISES.index(noise))
    noisy.module = copy.deepcopy(capture.module)
    for each in noisy.module.parameters():
        deviation = noise / (math.sqrt(each.shape[-1]) if each.dim() > 1 and each.numel() else 3)
        each.detach().add_(torch.randn(each.shape, generator=random), alpha=deviation)
    return noisy


class Comparison:
    """Raises a `CaptureError` wherever the engine's results differ from PyTorch's by more than rounding."""

    def __init__(self, capture: Capture, model: _core.Model, batch: Any) -> None:
        self._capture, self._model, self._batch = capture, model, batch
        self.is_saturated = False
        """Whether `in_training` has seen the module round a probability to 0 or 1."""
        self._is_probability = torch.tensor(
            [each.kind == "probability" for each in capture.reader.labels for _ in range(each.width)]
        )

    def in_prediction(self, will_train: bool = False) -> None:
        with trial_calls(self._capture.module) as probe, torch.no_grad():
            self._compare_outputs(self._call(probe.eval()), is_training=False)
            check_calls_agree(probe, lambda: self._call(probe), will_train)

    def in_training(self) -> bool:
        """Compares all but dropout, and returns whether all gradients that the module has had a value besides 0."""
        with trial_calls(self._capture.module) as probe, torch.enable_grad():
            with without_dropout():
                expected = self._call(probe.train())
            outputs = self._compare_outputs(expected.detach(), is_training=True)
            self.is_saturated = bool((self._is_probability & ((expected == 1) | (expected < 1e-12))).any())
            if not expected.requires_grad:
                raise CaptureError("no gradient reaches its parameters")
            # Any gradient of the outputs will do, and a random one hides nothing.
            factors = torch.randn(expected.shape)
            learning = {name: each for name, each in probe.named_parameters() if each.requires_grad}
            gradients = torch.autograd.grad(expected, list(learning.values()), factors, allow_unused=True)
        slopes = torch.where(self._is_probability, outputs * (1 - outputs), 1)
        self._compare_gradients(dict(zip(learning, gradients, strict=True)), factors * slopes)
        return all(each is None or each.numel() == 0 or bool(each.to_dense().any()) for each in gradients)

    def _call(self, probe: torch.nn.Module) -> Tensor:
        return self._capture.outputs(probe, self._capture.builder.arguments(self._batch), len(self._batch.dense))

    def _compare_outputs(self, expected: Tensor, is_training: bool) -> Tensor:
        outputs = torch.from_numpy(self._model.outputs(self._batch.dense, self._batch.keys, is_training))
        outputs = torch.where(self._is_probability, outputs.sigmoid(), outputs)
        if not expected.isfinite().all():
            raise _NotFiniteError("its outputs are not finite")
        if (self._is_probability & ((expected < 0) | (expected > 1))).any():
            raise CaptureError("its loss needs probabilities. For logits, pass loss_fn=nn.BCEWithLogitsLoss()")
        differences = (outputs - expected).abs().nan_to_num(np.inf)
        if differences.max() > _OUTPUT_TOLERANCE * max(float(expected.abs().max()), 1):
            mode = "training" if is_training else "eval mode"
            raise CaptureError(
                f"the graph's outputs differ from its own by {differences.max():.2g} in {mode}."
                " They may depend on the number of rows, on self.training, or on something outside of PyTorch"
            )
        return outputs

    def _compare_gradients(self, expected: dict[str, Tensor | None], of_outputs: Tensor) -> None:
        held = json.loads(self._model.module_description)["weights"]["shapes"]
        tensors = {
            name: torch.zeros_like(each) for name, each in named_tensors(self._capture.module).items() if name in held
        }
        copy_to_tensors(self._model.gradients(self._batch.dense, self._batch.keys, of_outputs.numpy()), tensors)
        dense = {name: torch.zeros(()) if each is None else each.to_dense() for name, each in expected.items()}
        rounding = _ROUNDING * max(float(each.norm()) for each in dense.values())
        for name, own in dense.items():
            if not (tensors.get(name, 0) - own).norm() <= _GRADIENT_TOLERANCE * own.norm() + rounding:
                raise GradientError(
                    f"the graph's gradient of {name} differs from PyTorch's. A hook or a custom backward may change it"
                )
