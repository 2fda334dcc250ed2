"""Wraps a module for data-parallel training in the user's own loop."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from shoal._common.checks import check_names
from shoal._common.errors import InputError
from shoal._common.worker import Worker
from shoal._compat.torch import backward_pass_id, batch_norms_of, call_after_backward
from shoal._core import InPhase, Phase
from shoal.torch._nn.embedding import tables_of
from shoal.torch._nn.modules import allowing_single_rows, move_module, with_autocast
from shoal.torch._parallel.averaging import GradientAverager


class Replica(nn.Module):
    """Wraps one worker's copy of a module, so that each backward pass ends with the mean of all workers' gradients.

    It has the attributes and the state dict of the wrapped `module`.
    """

    def __init__(self, module: nn.Module, worker: Worker, autocast_dtype: torch.dtype | None = None) -> None:
        super().__init__()
        self.module = module
        self.training = module.training
        self._gradient_weight = 1.0
        """This worker's weight in the mean of the gradients."""
        self._autocast = torch.device(worker.device), autocast_dtype
        self._batch_norms = batch_norms_of(module)
        self._averager = GradientAverager(module, worker.exchange)
        self._syncs, self._last_backward_pass = True, -1
        if dist.get_world_size() == 1:
            return
        self._averager.on_table_gradient = self._on_gradient
        for parameter in (each for each in module.parameters() if each.is_floating_point()):
            # A frozen parameter needs the hook too, because the user may unfreeze it later.
            wanted, parameter.requires_grad = parameter.requires_grad, True
            parameter.register_post_accumulate_grad_hook(self._on_gradient)  # type: ignore[no-untyped-call]
            parameter.requires_grad = wanted

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        with InPhase(Phase.FORWARD), allowing_single_rows(self._batch_norms):
            return with_autocast(self.module, *self._autocast)(*arguments, **keywords)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Lets gradients accumulate on this worker alone, until a backward pass outside the block averages them."""
        earlier, self._syncs = self._syncs, False
        try:
            yield
        finally:
            self._syncs = earlier

    def state_dict(self, *arguments: Any, **keywords: Any) -> Any:
        return self.module.state_dict(*arguments, **keywords)

    def load_state_dict(self, *arguments: Any, **keywords: Any) -> Any:
        return self.module.load_state_dict(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("__") or name == "module":
                raise
            return getattr(self.module, name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and copies the wrapped module alone."""
        return next, (iter([self.module]),)

    def _on_gradient(self, _: Tensor | None = None) -> None:
        number = backward_pass_id()
        if self._syncs and number != self._last_backward_pass:
            self._last_backward_pass = number
            call_after_backward(self._average)

    def _average(self) -> None:
        with InPhase(Phase.EXCHANGE):
            self._averager.average(self._gradient_weight)


def wrap_module(
    model: Any, worker: Worker, moves: bool, strategy: str | None, arguments: Mapping[str, Any] | None
) -> nn.Module:
    """Does the work of `shoal.train.prepare_model`."""
    if not isinstance(model, nn.Module):
        raise InputError(f"prepare_model needs a torch.nn.Module, but got {model!r}.")
    if not dist.is_initialized():
        raise InputError("prepare_model needs torch.distributed. Call it in the function of a TorchTrainer.")
    if isinstance(model, Replica):
        return model
    if moves:
        move_module(model, worker.device)
    if worker.session is not None:
        worker.session.module = model
    if strategy is None:
        return model
    check_names([strategy], ("allreduce", "ddp"), "parallel_strategy")
    if strategy == "allreduce" and not arguments:
        return Replica(model, worker)
    if tables := tables_of(model):
        raise InputError(f"{next(iter(tables))} is a shoal.torch table, which DDP does not keep in step.")
    return nn.parallel.DistributedDataParallel(model, **(arguments or {}))
