"""PyTorch's profiler in a worker, and the phases of a loop that Shoal does not run."""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from shoal._compat.torch import is_profiler_running, wrapping_training_loop
from shoal._core import InPhase, Phase, enter_phase
from shoal.torch._nn.random_state import uses_cuda

_TRACED_STEPS = 3


class TorchTrace:
    """Records a few steps after the first with PyTorch's profiler, whose own time the run's profile leaves out."""

    def __init__(self) -> None:
        self._profiler: Any = None
        self._steps = 0
        self._text = ""

    def after_step(self) -> None:
        self._steps += 1
        if self._steps == 1 and not is_profiler_running():
            with InPhase(Phase.OFF), _silencing_stderr(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                on_gpu = uses_cuda()
                kinds = [torch.profiler.ProfilerActivity.CPU, *[torch.profiler.ProfilerActivity.CUDA] * on_gpu]
                # A schedule makes the profiler label the steps, which TensorBoard needs.
                action = torch.profiler.ProfilerAction.RECORD
                self._profiler = torch.profiler.profile(activities=kinds, schedule=lambda step: action)
                self._profiler.start()
        elif self._steps > _TRACED_STEPS:
            self.stop()
        elif self._profiler is not None:
            self._profiler.step()

    def stop(self) -> None:
        profiler, self._profiler = self._profiler, None
        if profiler is None:
            return
        with InPhase(Phase.OFF), _silencing_stderr(), tempfile.TemporaryDirectory(prefix="shoal-") as folder:
            profiler.stop()
            profiler.export_chrome_trace(f"{folder}/trace.json")
            self._text = Path(folder, "trace.json").read_text(errors="replace")

    def pause(self) -> None:
        """Stops before work that is not a step. A trace that has no step yet begins anew after the next."""
        if self._profiler is not None and self._steps == 1:
            self._steps = 0
        self.stop()

    def take(self) -> str:
        """Returns the finished trace once, and otherwise an empty string."""
        text, self._text = self._text, ""
        return text


@contextlib.contextmanager
def profiling_any_loop() -> Iterator[TorchTrace]:
    """Gives the thread's stopwatch the phases of any loop, and traces it. An optimizer's step ends a step."""
    trace, earlier = TorchTrace(), list[Phase]()

    def after_update(*_: object) -> None:
        enter_phase(earlier.pop())
        trace.after_step()

    with contextlib.ExitStack() as stack:
        phases = (Phase.DATA, Phase.FORWARD, Phase.BACKWARD)
        stack.enter_context(wrapping_training_loop(*(functools.partial(_in_phase, phase) for phase in phases)))
        stack.enter_context(register_optimizer_step_pre_hook(lambda *_: earlier.append(enter_phase(Phase.UPDATE))))
        stack.enter_context(register_optimizer_step_post_hook(after_update))
        stack.callback(trace.stop)
        yield trace


@contextlib.contextmanager
def _silencing_stderr() -> Iterator[None]:
    """Hides stderr, where the profiler prints "ERROR" for a missing GPU and in any thread that did not load it."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _in_phase(phase: Phase, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def timed(*arguments: Any, **keywords: Any) -> Any:
        with InPhase(phase):
            return function(*arguments, **keywords)

    return timed
