"""Where a worker computes: on its host's cores, or on a GPU of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from shoal import _core
from shoal._common.errors import InputError
from shoal._common.resources import check_gpus
from shoal.torch._engine.arguments import ArgumentBuilder
from shoal.torch._nn.containers import map_tensors

Inputs = tuple[dict[str, Any], Tensor]
"""The arguments of `forward`, and the labels."""


def check_can_fork(kind: str, workers: int) -> None:
    """In the process that will fork a host's workers."""
    if kind != "cuda":
        return
    check_gpus(workers)
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        raise InputError(
            "this rank has already used CUDA, so the workers that it forks cannot. Leave the GPU to the trainer."
        )


class Cores:
    """The host's."""

    device = torch.device("cpu")
    looks_ahead = False

    def __init__(self, feed: ArgumentBuilder) -> None:
        self._feed = feed

    def adopt(self, modules: Collection[nn.Module], optimizer: Any, staying: Collection[Tensor]) -> None:
        """Moves all but the parameters that are `staying` in the host's memory."""

    def inputs(self, batch: _core.Batch) -> Inputs:
        return self._feed.arguments(batch), torch.from_numpy(batch.labels)

    def prefetch(self, batch: _core.Batch | None) -> None:
        """Starts on what the next call of `inputs` will ask for. None takes that back."""

    def forward(self, module: nn.Module, arguments: Mapping[str, Any]) -> Any:
        return module(**arguments)


class Accelerator(Cores):
    """A device of the `kind`, by the worker's place on its host. The tests let "cpu" stand in where there is no GPU."""

    looks_ahead = True

    def __init__(self, feed: ArgumentBuilder, kind: str, lane: int, seed: int, precision: str) -> None:
        super().__init__(feed)
        self._mixes = precision == "bf16"
        self._next: Inputs | None = None
        self._copies: torch.cuda.Stream | None = None
        if kind == "cuda":
            self.device = torch.device(kind, lane)
            torch.cuda.set_device(self.device)
            torch.cuda.manual_seed(seed)
            self._copies = torch.cuda.Stream()  # type: ignore[no-untyped-call]

    def adopt(self, modules: Collection[nn.Module], optimizer: Any, staying: Collection[Tensor]) -> None:
        stays = set(map(id, staying))
        for module in modules:
            for tensor in (*module.parameters(), *module.buffers()):
                if id(tensor) not in stays:
                    tensor.data = tensor.data.to(self.device)
        for group in optimizer.param_groups:
            counts_on_device = group.get("fused") or group.get("capturable")
            for state in (optimizer.state.get(each, {}) for each in group["params"] if id(each) not in stays):
                moving = [name for name in state if name != "step" or counts_on_device]
                state.update({name: map_tensors(state[name], lambda each: each.to(self.device)) for name in moving})

    def inputs(self, batch: _core.Batch) -> Inputs:
        inputs, self._next = self._next or self._send(batch), None
        if self._copies is not None:
            computing = torch.cuda.current_stream()
            computing.wait_stream(self._copies)
            # Otherwise their memory could take the next batch while this one is in use.
            map_tensors(inputs, lambda each: each.record_stream(computing))
        return inputs

    def prefetch(self, batch: _core.Batch | None) -> None:
        self._next = None if batch is None or len(batch.labels) == 0 else self._send(batch)

    def forward(self, module: nn.Module, arguments: Mapping[str, Any]) -> Any:
        if not self._mixes:
            return module(**arguments)
        with torch.autocast(self.device.type, torch.bfloat16):
            output = module(**arguments)
        return map_tensors(
            output, lambda each: each.float() if getattr(each, "dtype", None) is torch.bfloat16 else each
        )

    def _send(self, batch: _core.Batch) -> Inputs:
        inputs = super().inputs(batch)
        if self._copies is not None:
            inputs = map_tensors(inputs, lambda each: each.pin_memory())
        with torch.cuda.stream(self._copies) if self._copies is not None else contextlib.nullcontext():
            sent: Inputs = map_tensors(inputs, lambda each: each.to(self.device, non_blocking=True))
        return sent
