"""Finds a module's layers and tensors, and calls its `forward` in the same way for every front end."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any

import torch
from torch import Tensor, nn

from shoal._common.errors import InputError
from shoal._data.features import Feature
from shoal._data.library_features import DEEPCTR, classes_from
from shoal.torch._nn.containers import map_tensors

AUTOCAST_DTYPES = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}
"""The type of mixed precision for each value of a trainer's `precision`."""


class ColumnWrapper(nn.Module):
    """Calls the user's `module` with inputs that it makes from the `features`, whatever that module defines itself."""

    module: nn.Module
    features: list[Feature]


def class_name(module: nn.Module) -> str:
    """Returns the name by which the user knows a module's class."""
    return type(module.module if isinstance(module, ColumnWrapper) else module).__name__


def named_layers(module: nn.Module, kind: Any) -> dict[str, Any]:
    """Returns the submodules that are instances of `kind`."""
    return {name: layer for name, layer in module.named_modules() if isinstance(layer, kind)}


def named_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Returns the module's parameters and buffers."""
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def device_of(module: nn.Module) -> torch.device:
    """Returns where the module takes its inputs. A `shoal.torch` table, whose parameter is empty, takes any."""
    sized = (each for each in module.parameters() if nn.parameter.is_lazy(each) or each.numel())
    return next((each.device for each in sized), torch.device("cpu"))


def move_module(module: nn.Module, device: torch.device | str, on_host: Set[Tensor] = frozenset()) -> None:
    """Does what `module.to(device)` does, except to the parameters `on_host`, and also moves DeepCTR-Torch's models."""
    if not on_host:
        module.to(device)
    else:
        for tensor in (each for each in named_tensors(module).values() if each not in on_host):
            tensor.data = tensor.data.to(device)
        for recurrent in named_layers(module, nn.RNNBase).values():
            recurrent.flatten_parameters()
    for layer in (each for each in module.modules() if classes_from(DEEPCTR, type(each))):
        # These keep their constructor's device, and tensors on it that are no buffers.
        own = vars(layer)
        own.update({name: each.to(device) for name, each in own.items() if isinstance(each, Tensor)})
        own.update({"device": str(device)} if "device" in own else {})


def call_module(module: Callable[..., Any], inputs: Mapping[str, Any] | Sequence[Any]) -> Any:
    """Passes a mapping as keyword arguments, and a sequence as positional ones."""
    return module(**inputs) if isinstance(inputs, Mapping) else module(*inputs)


def with_autocast(module: nn.Module, device: torch.device, dtype: torch.dtype | None) -> Callable[..., Any]:
    """Returns a function that runs the module in mixed precision, if there is a `dtype`, and gives float32 outputs."""

    def forward(*arguments: Any, **keywords: Any) -> Any:
        with torch.autocast(device.type, dtype):
            output = module(*arguments, **keywords)
        return map_tensors(output, lambda each: each.float() if getattr(each, "dtype", None) is dtype else each)

    return module if dtype is None else forward


def first_output(output: Any, rows: int, has_rows: Callable[[Tensor], bool]) -> Tensor:
    """Returns the prediction, which is the first item of a tuple or dict. `has_rows` tells whether its shape fits."""
    while isinstance(output, Mapping | tuple | list) and output:
        output = next(iter(output.values() if isinstance(output, Mapping) else output))
    if not isinstance(output, Tensor) or not has_rows(output):
        found = f"the shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise InputError(f"forward must return a tensor with a row for each of its {rows} rows, but returned {found}.")
    return output


def target_like(output: Any, target: Any) -> Any:
    """Gives the target the output's shape and type, if both are tensors of one size.

    Otherwise a loss would broadcast [rows] against [rows, 1] to a square, and be wrong without an error.
    """
    if isinstance(output, Tensor) and isinstance(target, Tensor) and output.numel() == target.numel():
        return target.reshape(output.shape).to(output.dtype)
    return target


@contextlib.contextmanager
def evaluating(*modules: nn.Module) -> Iterator[None]:
    """Puts the modules in eval mode, and afterwards gives each layer the mode that it had."""
    modes = [(layer, layer.training) for module in modules for layer in module.modules()]
    for module in modules:
        module.eval()
    try:
        yield
    finally:
        for layer, training in modes:
            layer.training = training


@contextlib.contextmanager
def allowing_single_rows(batch_norms: list[nn.Module]) -> Iterator[None]:
    """Lets a layer use its running statistics if it gets only one value for each channel, which has no variance."""
    training = [each for each in batch_norms if each.training]

    def set_mode(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        layer.training = not inputs or inputs[0].dim() < 2 or inputs[0].numel() > inputs[0].shape[1]

    hooks = [each.register_forward_pre_hook(set_mode) for each in training]
    try:
        yield
    finally:
        for layer, hook in zip(training, hooks, strict=True):
            hook.remove()
            layer.training = True
