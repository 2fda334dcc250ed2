"""Knows what each tensor of a traced `forward` stands for."""

from __future__ import annotations

import collections
import functools

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch import Tensor, nn

from shoal.torch._capture.program import CaptureError, Elements, Program
from shoal.torch._capture.values import Value
from shoal.torch._nn.modules import named_tensors


class Memory:
    """Keeps a reference for each number in the storage of the tensors that depend on inputs or parameters.

    A view of a tensor is thus a view of its references, and so is what an operator changes in place. All other tensors
    are constants.
    """

    def __init__(self, program: Program, module: nn.Module) -> None:
        self.program = program
        self._references: dict[int, Elements] = {}
        self._kept: list[Tensor] = []
        """While these live, no other tensor gets their addresses."""
        self._own: dict[int, dict[str, Tensor]] = collections.defaultdict(dict)
        """These are the module's tensors, by the address of their storage and by their names."""
        self._named = named_tensors(module)
        program.sizes = {name: each.numel() for name, each in self._named.items()}
        attributes = {
            f"{path}.{name}".removeprefix("."): each
            for path, layer in module.named_modules()
            for name, each in vars(layer).items()
            if isinstance(each, Tensor) and each.grad_fn is None
        }
        for name, each in {**attributes, **self._named}.items():
            if each.layout is torch.strided and each.numel() > 0:
                self._own[address_of(each)][name] = each

    def is_traced(self, tensor: Tensor) -> bool:
        return address_of(tensor) in self._references or bool(self._parameters_in(tensor))

    def owner_of(self, tensor: Tensor) -> str | None:
        """Returns the name of a tensor of the module that shares its storage with this one."""
        return next(iter(self._own.get(address_of(tensor), ())), None)

    def name_of(self, tensor: Tensor) -> str | None:
        """Returns the name of the parameter or buffer that this tensor is."""
        own = self._own.get(address_of(tensor), {})
        return next((name for name, each in own.items() if each is tensor and name in self._named), None)

    def read(self, tensor: Tensor) -> Value:
        if not self.is_traced(tensor):
            if tensor.requires_grad:
                raise CaptureError("it uses a tensor that needs a gradient, but is no parameter of the module")
            return Value.of(self.program, self.program.constant(tensor.numpy()))
        # Nothing may change a parameter, so its references need no copy.
        view = self._view(tensor)
        value = Value(self.program, view if self._parameters_in(tensor) else view.copy())
        is_detached = not tensor.requires_grad and self.program.learns(value.elements)
        return value.apply("detach") if is_detached else value

    def write(self, tensor: Tensor, value: Value) -> None:
        if tensor.numel() > 0:
            self._view(tensor)[...] = value.references

    def _parameters_in(self, tensor: Tensor) -> dict[str, Tensor]:
        own = self._own.get(address_of(tensor), {})
        return {name: each for name, each in own.items() if isinstance(each, nn.Parameter)}

    def _view(self, tensor: Tensor) -> Elements:
        if (address := address_of(tensor)) not in self._references:
            self._add_storage(tensor)
        references = self._references[address][int(tensor.storage_offset()) :]
        return as_strided(references, tensor.shape, [stride * references.itemsize for stride in tensor.stride()])

    def _add_storage(self, tensor: Tensor) -> None:
        """Gives a storage the references of the parameters in it, or else those of the constants that it holds."""
        program, size = self.program, tensor.untyped_storage().nbytes() // tensor.element_size()
        parameters = self._parameters_in(tensor)
        self._references[address_of(tensor)] = np.zeros(size, np.int64)
        if not parameters and size > tensor.numel():
            elements = program.constant(np.nan_to_num(tensor.detach().as_strided([size], [1], 0).numpy()))
            self._references[address_of(tensor)] = Value.of(program, elements).references
        self._kept.append(tensor)
        for name, each in parameters.items():
            elements = program.add("parameter", each.numel(), learns=each.requires_grad, name=name)
            self.write(each, Value.of(program, elements.reshape(each.shape)))


class Argument(Value):
    """A tensor that an operator gets. It is read only on demand, because an embedding table has too many values."""

    def __init__(self, memory: Memory, tensor: Tensor) -> None:
        self.program, self.tensor, self._memory = memory.program, tensor, memory

    @functools.cached_property
    def references(self) -> Elements:  # type: ignore[override]
        return self._memory.read(self.tensor).references

    @property
    def is_traced(self) -> bool:
        return self._memory.is_traced(self.tensor)

    @property
    def name(self) -> str | None:
        """The tensor's name, if it is one of the module's parameters or buffers."""
        return self._memory.name_of(self.tensor)


def address_of(tensor: Tensor) -> int:
    """Returns what tells a tensor's storage from that of all others, unless it is empty."""
    return tensor.untyped_storage().data_ptr()
