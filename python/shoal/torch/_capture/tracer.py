"""Runs a module's `forward` on made-up rows, and records each operator that PyTorch calls in a `Program`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from shoal._compat.torch import intercepting_operators, writes_first_argument
from shoal.torch._capture.aten import MOVES, RULES
from shoal.torch._capture.memory import Argument, Memory, address_of
from shoal.torch._capture.origins import frames_within, users_line
from shoal.torch._capture.program import CaptureError, Program
from shoal.torch._capture.values import Value
from shoal.torch._nn.containers import map_tensors

_FACTORIES = {f"new_{kind}" for kind in ("zeros", "ones", "full", "empty", "empty_strided")}
_FACTORIES |= {f"{kind}_like" for kind in ("zeros", "ones", "full", "empty")}
_BRANCH = "the data decides a branch or a Python number"
_REASONS = {
    **dict.fromkeys(("_local_scalar_dense", "is_nonzero", "equal"), _BRANCH),
    **dict.fromkeys(("nonzero", "masked_select", "gather"), "the data decides which values it selects"),
}
_RECURRENT = ("gru", "lstm", "rnn_tanh", "rnn_relu")


class Tracer:
    """Records what PyTorch computes from a module's parameters and from the tensors that `memory` has been told of."""

    def __init__(self, module: nn.Module, program: Program) -> None:
        self.program = program
        self.memory = Memory(self.program, module)
        self._layers = {id(layer): name for name, layer in module.named_modules()}
        self._noise: dict[int, tuple[Tensor, float, bool]] = {}
        """For the mask of each dropout: the tensor, the share that is kept, and whether it has been divided by that."""
        self._error: CaptureError | None = None
        self._outermost: FrameType | None = None
        self._is_in_rule = False

    def run(self, function: Callable[[], Any]) -> Any:
        """Calls the function. It raises the first `CaptureError`, even if the user's code has caught that."""
        self._outermost = sys._getframe()
        try:
            with (
                torch.enable_grad(),
                sdpa_kernel(SDPBackend.MATH),
                FunctionWatcher(self._watch_function),
                intercepting_operators(self._call),
            ):
                result = function()
        except Exception:
            if self._error is None:
                raise
        if self._error is not None:
            raise self._error
        return result

    def _watch_function(self, name: str, arguments: Sequence[Any]) -> None:
        """Refuses those of PyTorch's functions that cannot be told from their operators."""
        if name in _RECURRENT or (name in ("tolist", "numpy", "__array__") and self._is_leaving(arguments[0])):
            with self._at_users_line():
                raise CaptureError("it has a recurrent layer" if name in _RECURRENT else _BRANCH)

    def _is_leaving(self, tensor: Tensor) -> bool:
        return not self._is_in_rule and self.memory.is_traced(tensor)

    def _call(self, operator: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        name = operator.overloadpacket.__name__
        if (operator.is_view or torch.Tag.inplace_view in operator.tags) or name in _FACTORIES:
            return operator(*arguments, **keywords)
        with self._at_users_line():
            return self._record(operator, name, arguments, keywords)

    def _record(self, operator: Any, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        memory, is_in_place = self.memory, writes_first_argument(operator)
        name = name.removesuffix("_") if is_in_place else name
        if is_in_place and (owner := memory.owner_of(arguments[0])) and not owner.endswith("num_batches_tracked"):
            raise CaptureError(f"it changes {owner}")
        tensors: list[Tensor] = []
        map_tensors((arguments, keywords), tensors.append)
        if torch.Tag.nondeterministic_seeded in operator.tags or any(
            address_of(each) in self._noise for each in tensors
        ):
            values = self._record_dropout(name, arguments)
        elif name in ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes") or not any(
            map(memory.is_traced, tensors)
        ):
            values = None
        elif "out" in keywords:
            raise CaptureError(f"it calls {name} with out=")
        else:
            values = self._apply_rule(operator, name, arguments, keywords)
        if values is None:
            return operator(*arguments, **keywords)
        # Reading must come first, because the operator may work in place.
        results = operator(*arguments, **keywords)
        for tensor, value in zip(results, values, strict=True) if isinstance(values, tuple) else [(results, values)]:
            memory.write(tensor, value or self._unknown(f"a further result of {name}"))
        return results

    def _apply_rule(self, operator: Any, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        memory, moved = self.memory, MOVES.get(name, ())
        indices: list[Tensor] = []
        map_tensors([each for i, each in enumerate(arguments) if i not in moved], indices.append)
        if moved and not any(map(memory.is_traced, indices)):
            references = [
                map_tensors(each, lambda own: torch.tensor(memory.read(own).references)) if i in moved else each
                for i, each in enumerate(arguments)
            ]
            return Value(self.program, operator(*references, **keywords).numpy())
        if name not in RULES or operator.namespace != "aten":
            raise CaptureError(_REASONS.get(name, f"the engine lacks the operator {operator.namespace}.{name}"))
        arguments, keywords = map_tensors((arguments, keywords), lambda each: Argument(memory, each))
        return RULES[name](*arguments, **keywords)

    def _record_dropout(self, name: str, arguments: Sequence[Any]) -> Value | None:
        """Follows the three operators of dropout, which draw a mask, divide it, and multiply by it."""
        first: Any = arguments[0] if arguments else None
        second = arguments[1] if len(arguments) > 1 else None
        if name == "bernoulli" and not isinstance(second, Tensor) and not self.memory.is_traced(first):
            self._noise[address_of(first)] = first, _kept_share(arguments), False
            return None
        noise = self._noise.get(address_of(first)) if name == "div" else None
        if noise and isinstance(second, float) and noise[1:] == (second, False):
            self._noise[address_of(first)] = first, second, True
            return None
        if name == "mul" and isinstance(second, Tensor) and address_of(second) in self._noise:
            mask, kept, is_divided = self._noise.pop(address_of(second))
            if is_divided and mask.shape == first.shape:
                values = self.memory.read(first).reshape(-1, 1)
                return values.row_by_row("dropout", probability=round(1 - kept, 12)).reshape(*first.shape)
        raise CaptureError("it draws random numbers other than those of plain dropout")

    def _unknown(self, what: str) -> Value:
        return Value.of(self.program, self.program.add("unknown", 1, what=what, origin=self.program.origin)[0])

    @contextlib.contextmanager
    def _at_users_line(self) -> Iterator[None]:
        self.program.origin, self._is_in_rule = self._find_origin(), True
        try:
            yield
        except CaptureError as error:
            self._error = self._error or CaptureError(f"{error}{self.program.origin}")
            raise
        finally:
            self._is_in_rule = False

    def _find_origin(self) -> str:
        """Returns the innermost line that is neither PyTorch's nor Shoal's, or else the innermost layer."""
        if line := users_line((frame, frame.f_lineno) for frame in frames_within(self._outermost)):
            return line
        calls = (frame for frame in frames_within(self._outermost) if frame.f_code.co_name == "forward")
        layer = next(filter(None, (self._layers.get(id(frame.f_locals.get("self"))) for frame in calls)), "")
        return f", in its layer {layer!r}" if layer else ""


class FunctionWatcher(TorchFunctionMode):
    """Within this context, `watch` gets the name and the arguments of each of PyTorch's functions that is called."""

    def __init__(self, watch: Callable[[str, Sequence[Any]], None]) -> None:
        super().__init__()
        self._watch = watch

    def __torch_function__(self, function: Any, _: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        self._watch(getattr(function, "__name__", ""), args)
        return function(*args, **kwargs or {})


def _kept_share(arguments: Sequence[Any]) -> float:
    """Returns the probability among the arguments of `bernoulli_`, from which PyTorch leaves out the default."""
    return float(arguments[1]) if len(arguments) > 1 else 0.5


def without_dropout() -> contextlib.AbstractContextManager[Any]:
    """Within this context, dropout keeps all values as they are."""

    def call(operator: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if operator is torch.ops.aten.bernoulli_.float:
            return arguments[0].fill_(_kept_share(arguments))
        return operator(*arguments, **keywords)

    return intercepting_operators(call)
