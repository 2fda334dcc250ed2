"""Checks that a module does the same in every call, which the trace of one call takes for granted."""

from __future__ import annotations

import itertools
import numbers
import pickle
import random
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from shoal._compat.torch import batch_norms_of
from shoal.torch._capture.origins import frames_within, users_line
from shoal.torch._capture.program import CaptureError
from shoal.torch._capture.tracer import FunctionWatcher

_WITHOUT_EFFECT = ("__get__", "size", "dim", "__len__", "detach", "clone", "contiguous")


def check_calls_agree(probe: nn.Module, call: Callable[[], Any], will_train: bool) -> None:
    """Raises if the calls differ, even in a way that changes no output yet, as a clamp in eval mode may.

    Args:
        probe: A copy of the module, which `call` calls.
    """
    probe.train()
    draws = _random_states()
    call()
    if _random_states() != draws:
        raise CaptureError("it draws random numbers from Python or NumPy")
    before, in_training = _numbers_of(probe), _functions_in(call)
    if will_train and (changed := [name for name, each in _numbers_of(probe).items() if before.get(name) != each]):
        raise CaptureError(f"each call changes its attribute {changed[0]}")
    probe.eval()
    for each in batch_norms_of(probe):
        each.train()
    for pair in itertools.zip_longest(_functions_in(call), in_training, fillvalue=("", "")):
        if pair[0][0] != pair[1][0]:
            raise CaptureError(f"it calls other functions in eval mode than in training{pair[0][1] or pair[1][1]}")


def _random_states() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _numbers_of(module: nn.Module) -> dict[str, str]:
    return {
        f"{prefix}.{name}".lstrip("."): repr(value)
        for prefix, layer in module.named_modules()
        for name, value in vars(layer).items()
        if isinstance(value, numbers.Number)
    }


def _functions_in(call: Callable[[], Any]) -> list[tuple[str, str]]:
    """Returns the name and the user's line of each of PyTorch's functions that a call reaches, but for dropout."""
    functions, outermost = [], sys._getframe()

    def watch(name: str, _: Sequence[Any]) -> None:
        if name not in _WITHOUT_EFFECT and "dropout" not in name:
            functions.append((name, users_line((frame, frame.f_lineno) for frame in frames_within(outermost))))

    with torch.no_grad(), FunctionWatcher(watch):
        call()
    return functions
