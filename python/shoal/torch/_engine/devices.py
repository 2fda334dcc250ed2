"""Puts a worker's module and batches where it computes: on its host's cores, or on a GPU of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from shoal import _core
from shoal._common.errors import InputError
from shoal._common.gpus import check_gpus, select_gpu
from shoal._runtime.start_method import has_started_cuda
from shoal.torch._engine.arguments import ArgumentBuilder
from shoal.torch._engine.state import TrainingState
from shoal.torch._nn.containers import map_tensors, upload
from shoal.torch._nn.modules import move_module

Inputs = dict[str, Any]
"""The arguments of `forward`."""


def check_can_fork(workers: int) -> None:
    """Checks that this process can fork so many workers that each use a GPU."""
    check_gpus(workers)
    if has_started_cuda():
        raise InputError(
            "CUDA was started while your code was imported or unpickled, so the workers that are forked afterwards"
            " cannot use it. Make no tensor on a GPU there: use_gpu=True moves the module and the loss."
        )


class Device:
    """Gives a worker the tensors of each batch on the device where it computes. This base class is for the CPU."""

    device = torch.device("cpu")

    def __init__(self, builder: ArgumentBuilder) -> None:
        self._builder = builder

    def move(self, state: TrainingState, on_host: set[Tensor]) -> None:
        """Moves the module, the loss and the optimizer's state to the device, except for the tensors `on_host`."""

    def inputs(self, batch: _core.Batch) -> Inputs:
        return self._builder.arguments(batch)

    def prefetch(self, batch: _core.Batch | None) -> None:
        """Starts to copy the batch that the next call of `inputs` will ask for. None cancels that."""

    def start_reading(self, number: Tensor) -> Callable[[], float]:
        """Returns a function that gives the number. It waits for no work that the device gets in the meantime."""
        return number.detach().tolist  # type: ignore[return-value]


class GpuDevice(Device):
    """Gives a worker its batches on its own GPU, and copies the next batch on a second stream during each step.

    Args:
        kind: This is "cuda", except in tests on a machine without a GPU, which pass "cpu".
        index: The worker's number on its host.
    """

    def __init__(self, builder: ArgumentBuilder, kind: str, index: int, seed: int) -> None:
        super().__init__(builder)
        self._prefetched: Inputs | None = None
        self._copy_stream: torch.cuda.Stream | None = None
        if kind == "cuda":
            self.device = torch.device(kind, select_gpu(index))
            torch.cuda.set_device(self.device)
            torch.cuda.manual_seed(seed)
            self._copy_stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]

    def move(self, state: TrainingState, on_host: set[Tensor]) -> None:
        move_module(state.module, self.device, on_host)
        state.objective.move(self.device)
        for group in state.optimizer.param_groups:
            counts_on_device = group.get("fused") or group.get("capturable")
            for own in (state.optimizer.state.get(each, {}) for each in group["params"] if each not in on_host):
                moving = [name for name in own if name != "step" or counts_on_device]
                own.update({name: map_tensors(own[name], lambda each: each.to(self.device)) for name in moving})

    def inputs(self, batch: _core.Batch) -> Inputs:
        inputs, self._prefetched = self._prefetched or self._copy(batch), None
        if self._copy_stream is not None:
            compute_stream = torch.cuda.current_stream()
            compute_stream.wait_stream(self._copy_stream)
            # Otherwise their memory could take the next batch while this one is in use.
            map_tensors(inputs, lambda each: each.record_stream(compute_stream))
        return inputs

    def prefetch(self, batch: _core.Batch | None) -> None:
        self._prefetched = None if batch is None or len(batch.labels) == 0 else self._copy(batch)

    def start_reading(self, number: Tensor) -> Callable[[], float]:
        if not number.is_cuda:
            return super().start_reading(number)
        copy, has_arrived = number.detach().to("cpu", non_blocking=True), torch.cuda.current_stream().record_event()

        def read() -> float:
            has_arrived.synchronize()
            return copy.item()

        return read

    def _copy(self, batch: _core.Batch) -> Inputs:
        inputs = super().inputs(batch)
        if self._copy_stream is not None:
            with torch.cuda.stream(self._copy_stream):
                inputs = upload(inputs, self.device)
        return inputs
