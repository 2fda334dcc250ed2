"""The private parts of PyTorch that Shoal uses."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from shoal._compat.library import Library, patch

_TORCH = Library("torch", "2.4, 2.14 and 2.16")

_Wrapper = Callable[[Callable[..., Any]], Callable[..., Any]]
_inherited_groups: list[object] = []
"""Keeps the process groups of a fork's parent from being destroyed."""


@_TORCH.uses_private
def batch_norms_of(module: nn.Module) -> list[nn.Module]:
    return [each for each in module.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]


@_TORCH.uses_private
def may_track_statistics(layer: nn.Module) -> bool:
    """Returns whether the layer is a batch or instance normalization."""
    return isinstance(layer, nn.modules.batchnorm._NormBase)


@_TORCH.uses_private
def set_buffer(module: nn.Module, name: str, value: Tensor) -> None:
    """Sets a buffer without changing whether it is persistent."""
    module._buffers[name] = value


@_TORCH.uses_private
def sparse_parts(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the indices and values of a sparse tensor, which need not be coalesced."""
    return tensor._indices(), tensor._values()


@_TORCH.uses_private
def has_gradient_hook(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


@_TORCH.uses_private
def without_torch_function() -> Any:
    """Within this context, PyTorch does not call the `__torch_function__` of tensors' subclasses."""
    return torch._C.DisableTorchFunctionSubclass()


@_TORCH.uses_private
def backward_pass_id() -> int:
    return torch._C._current_graph_task_id()


@_TORCH.uses_private
def call_after_backward(callback: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


@_TORCH.uses_private
def intercepting_operators(call: Callable[[Any, Any, Any], Any]) -> contextlib.AbstractContextManager[Any]:
    """Within this context, `call(operator, arguments, keywords)` runs in place of each ATen operator."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Mode(TorchDispatchMode):  # type: ignore[no-untyped-call]
        """Passes each operator to the function."""

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            """Keeps PyTorch from importing its compiler, which takes seconds."""
            return False

        def __torch_dispatch__(self, operator: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
            return call(operator, arguments, keywords or {})

    mode: contextlib.AbstractContextManager[Any] = Mode()  # type: ignore[no-untyped-call]
    return mode


@_TORCH.uses_private
def writes_first_argument(operator: Any) -> bool:
    """Returns whether an ATen operator works in place."""
    return any(each.alias_info and each.alias_info.is_write for each in operator._schema.arguments[:1])


def inner_schedulers(scheduler: Any) -> Sequence[Any]:
    """Returns the parts of a `SequentialLR` or a `ChainedScheduler`. Other schedulers have none."""
    return getattr(scheduler, "_schedulers", ())


def mark_as_scheduled(optimizer: Any) -> None:
    """Keeps a scheduler from warning that its wrapper round the optimizer's `step` is gone, as it is in a copy."""
    vars(optimizer)["step"] = functools.partial(optimizer.step)
    optimizer.step._wrapped_by_lr_sched = True


def mark_as_stepped(optimizer: Any) -> None:
    """Keeps a scheduler from warning that it advances before the optimizer has taken a step."""
    optimizer._opt_called = True


@_TORCH.uses_private
def preload_optimizer_imports() -> None:
    """Imports what each forked worker would otherwise spend seconds on when it makes its first optimizer."""
    importlib.import_module("torch._dynamo")


@_TORCH.uses_private
def is_profiler_running() -> bool:
    return bool(torch.autograd._profiler_enabled())  # type: ignore[attr-defined]


@_TORCH.uses_private
def wrapping_training_loop(next_batch: _Wrapper, forward: _Wrapper, backward: _Wrapper) -> contextlib.ExitStack:
    """Within this context, the decorators apply to a data loader's `__next__`, DDP's `forward` and `backward`."""
    targets = (
        (torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", next_batch),
        (nn.parallel.DistributedDataParallel, "forward", forward),
        (torch.autograd, "backward", backward),
    )
    return patch(*((owner, name, wrap(getattr(owner, name))) for owner, name, wrap in targets))


@_TORCH.uses_private
def watch_grad_scalers(
    after_scale: Callable[[Any, Any], None],
    after_check: Callable[[dict[torch.device, Tensor], torch.device], None],
    after_update: Callable[[], None],
) -> None:
    """Calls the functions from every `GradScaler`, for as long as the process lasts.

    Args:
        after_scale: Gets the scaler and the scaled losses.
        after_check: Gets each device's flag for an optimizer's overflow, which it may change, and the scale's device.
    """
    kind: Any = torch.amp.GradScaler
    scale, unscale, update = kind.scale, kind._unscale_grads_, kind.update

    def watched_scale(self: Any, outputs: Any) -> Any:
        after_scale(self, scaled := scale(self, outputs))
        return scaled

    def watched_unscale(self: Any, *arguments: Any, **keywords: Any) -> Any:
        after_check(overflows := unscale(self, *arguments, **keywords), self._scale.device)
        return overflows

    def watched_update(self: Any, new_scale: Any = None) -> None:
        update(self, new_scale)
        after_update()

    kind.scale, kind._unscale_grads_, kind.update = watched_scale, watched_unscale, watched_update


def keeping_excepthook() -> contextlib.ExitStack:
    """Undoes the hook by which `init_process_group` puts the rank before every later traceback of the process."""
    return patch((sys, "excepthook", sys.excepthook))


def collectives_begun() -> int:
    """Returns how many collectives the default process group has begun, or 0 if its backend does not count them."""
    with contextlib.suppress(RuntimeError, AttributeError):
        return int(dist.group.WORLD._get_sequence_number_for_group())  # type: ignore[union-attr]
    return 0


@_TORCH.uses_private
def forget_inherited_groups() -> None:
    """Forgets the process groups of a fork's parent. They lack their threads, so can be neither used nor destroyed."""
    if not dist.is_initialized():
        return
    c10d = dist.distributed_c10d
    world = c10d._world
    for known in (world.pg_map, world.pg_names, world.pg_group_ranks, world.pg_backend_config, world.tags_to_pg):
        _inherited_groups.append(dict(known))
        known.clear()
    c10d._update_default_pg(None)
    c10d._unregister_all_process_groups()  # type: ignore[attr-defined]
