"""What each of PyTorch's ATen operators computes, in terms of a `Value`'s operations.

A rule has the operator's name and arguments. One that works in place has the rule of the plain one. A view needs no
rule, and PyTorch takes composite operators such as `linear` and `einsum` apart before they get here.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from shoal.torch._capture.lookups import look_up, may_train_row, whole_numbers
from shoal.torch._capture.memory import Argument
from shoal.torch._capture.program import CaptureError, View
from shoal.torch._capture.values import Value

_Rule = Callable[..., Any]
_Function = TypeVar("_Function", bound=_Rule)
_Number = Value | float
_BAG_MODES = ("sum", "mean", "max")
_TINY = 1e-30
_HUGE = 1e29

RULES: dict[str, _Rule] = {
    **{name: lambda x, name=name: x.activate(name) for name in ("relu", "silu", "tanh", "sigmoid")},
    **{
        name: lambda x, name=name: x.apply(name)
        for name in ("abs", "floor", "exp", "log", "log1p", "erf", "sin", "cos")
    },
    **{name: lambda x, by=by: x**by for name, by in (("sqrt", 0.5), ("rsqrt", -0.5), ("reciprocal", -1))},
    "neg": lambda x: -x,
    "sub": lambda a, b, alpha=1: a - (b if alpha == 1 else b * alpha),
    "rsub": lambda a, b, alpha=1: a * -alpha + b,
    "mul": lambda a, b: a * b,
    "addcmul": lambda a, b, c, value=1: a + b * c * value,
    "gt": lambda a, b: a.compare("greater", b),
    "eq": lambda a, b: a.compare("equal", b),
    "lt": lambda a, b: (-a).compare("greater", a.like(0) - b),
    "le": lambda a, b: _not(RULES["gt"](a, b)),
    "ge": lambda a, b: _not(RULES["lt"](a, b)),
    "ne": lambda a, b: _not(RULES["eq"](a, b)),
    "sign": lambda x: RULES["gt"](x, 0) - RULES["lt"](x, 0),
    "logical_not": lambda x: _not(x),
    "logical_and": lambda a, b: _not(_not(a) + _not(b)),
    "logical_or": lambda a, b: _not(_not(a) * _not(b)),
    "masked_fill": lambda x, mask, value: where(mask, x.like(value), x),
    "minimum": lambda a, b: -maximum(-a, -b),
    "clamp_min": lambda x, least: clamp(x, least),
    "clamp_max": lambda x, most: clamp(x, None, most),
    "hardtanh": lambda x, least=-1, most=1: clamp(x, least, most),
    "celu": lambda x, alpha=1: elu(x, alpha, 1, 1 / alpha),
    "log_sigmoid_forward": lambda x: (-(-x).apply("softplus"), None),
    "hardsigmoid": lambda x: clamp(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * clamp(x + 3, 0, 6) / 6,
    "mish": lambda x: x * x.apply("softplus").activate("tanh"),
    "softplus": lambda x, beta=1, threshold=20: (x * beta).apply("softplus") / beta,
    "_prelu_kernel": lambda x, slopes: x.activate("relu") - (-x).activate("relu") * slopes,
    "_softmax": lambda x, axis, _: x.softmax(axis),
    "_safe_softmax": lambda x, axis, dtype=None: x.softmax(axis),
    "_log_softmax": lambda x, axis, _: x - logsumexp(x, [axis], True),
    "sum": lambda x, axes=None, keeps=False, dtype=None: x.reduce("sum", _axes(x, axes), keeps),
    "amax": lambda x, axes=None, keeps=False: x.reduce("max", _axes(x, axes), keeps),
    "amin": lambda x, axes=None, keeps=False: -(-x).reduce("max", _axes(x, axes), keeps),
    "any": lambda x, axes=None, keeps=False: _not(_not(_not(_not(x)).reduce("sum", _axes(x, axes), keeps))),
    "all": lambda x, axes=None, keeps=False: _not(_not(x).reduce("sum", _axes(x, axes), keeps)),
    "std": lambda *arguments, **keywords: var(*arguments, **keywords) ** 0.5,
    "bmm": lambda a, b: a @ b,
    "mm": lambda a, b: (a[None] @ b[None])[0],
    "mv": lambda a, b: (a[None] @ b[None, :, None])[0, :, 0],
    "dot": lambda a, b: (a * b).reduce("sum", [0]),
    "addmm": lambda c, a, b, beta=1, alpha=1: (a[None] @ b[None])[0] * alpha + c * beta,
    "baddbmm": lambda c, a, b, beta=1, alpha=1: (a @ b) * alpha + c * beta,
    "fill": lambda x, value: x.like(value),
    "zero": lambda x: x.like(0),
    "copy": lambda x, source, _=False: _to_copy(source, x.tensor.dtype),
}
"""The rule for each operator, by its name. The functions below are added to these."""

MOVES: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("clone", "cat", "stack", "repeat", "flip", "roll", "tril", "triu", "diag_embed"), (0,)),
    **dict.fromkeys(("index", "index_select", "gather", "embedding"), (0,)),
    **dict.fromkeys(("slice_scatter", "select_scatter"), (0, 1)),
}
"""The operators that only rearrange the arguments in these places, as long as their indices are constants."""


def _rule(function: _Function) -> _Function:
    RULES[function.__name__.removesuffix("_")] = function
    return function


def _not(x: Value) -> Value:
    return x.apply("equal")


def _axes(x: Value, axes: int | Sequence[int] | None) -> list[int]:
    rank = len(x.shape)
    return sorted(each % max(rank, 1) for each in ([axes] if isinstance(axes, int) else axes or range(rank)))


def _count(x: Value, axes: int | Sequence[int] | None) -> int:
    return math.prod(x.shape[axis] for axis in _axes(x, axes)) if x.shape else 1


# Types


@_rule
def _to_copy(x: Argument, dtype: torch.dtype | None = None, **_: Any) -> Value:
    own = x.tensor.dtype
    if dtype is not None and dtype.is_floating_point and dtype.itemsize < torch.float32.itemsize:
        raise CaptureError(f"it converts values to {dtype}")
    if dtype is torch.bool and own is not torch.bool:
        return _not(_not(x))
    return x if dtype is None or dtype.is_floating_point or not own.is_floating_point else whole_numbers(x)


def _bitwise(name: str) -> _Rule:
    def rule(x: Argument, *others: Any) -> Any:
        if x.tensor.dtype is not torch.bool:
            raise CaptureError("it computes with the bits of integers")
        return RULES[f"logical_{name}"](x, *map(x.like, others))

    return rule


RULES.update({f"bitwise_{name}": _bitwise(name) for name in ("not", "and", "or")})

# Value by value


@_rule
def add(a: Argument, b: _Number, alpha: float = 1) -> Value:
    total = a + (b if alpha == 1 else b * alpha)
    are_truths = all(isinstance(each, Argument) and each.tensor.dtype is torch.bool for each in (a, b))
    return total.apply("greater") if are_truths else total


@_rule
def div(a: Value, b: _Number, rounding_mode: str | None = None) -> Value:
    if rounding_mode is not None:
        raise CaptureError("it divides whole numbers")
    return a / b


@_rule
def pow_(base: _Number, exponent: _Number) -> Value:
    if not isinstance(exponent, Value):
        assert isinstance(base, Value)
        return base**exponent
    return (exponent * (base.apply("log") if isinstance(base, Value) else math.log(base))).apply("exp")


@_rule
def where(condition: Value, a: Value, b: Value) -> Value:
    return a.masked(condition) + b.masked(_not(condition))


@_rule
def maximum(a: Value, b: Value) -> Value:
    """Equal values share the gradient."""
    return a.masked(RULES["gt"](a, b)) + b.masked(RULES["gt"](b, a)) + ((a + b) * 0.5).masked(RULES["eq"](a, b))


@_rule
def glu(x: Value, axis: int = -1) -> Value:
    values, gates = (Value(x.program, each) for each in np.split(x.references, 2, axis))
    return values * gates.activate("sigmoid")


@_rule
def clamp(x: Value, least: _Number | None = None, most: _Number | None = None) -> Value:
    for bound, function, is_beyond in ((least, "at-least", "lt"), (most, "at-most", "gt")):
        if isinstance(bound, Value):
            x = where(RULES[is_beyond](x, bound), bound, x)
        elif bound is not None and abs(bound) < _HUGE:
            x = x.apply(function, bound)
    return x


@_rule
def leaky_relu(x: Value, slope: float = 0.01) -> Value:
    return x.activate("leaky-relu") if slope == 0.01 else x.activate("relu") * (1 - slope) + x * slope


@_rule
def elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    return (x.activate("relu") + ((x.apply("at-most") * input_scale).apply("exp") - 1) * alpha) * scale


@_rule
def gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return x * ((x + x * x**2 * 0.044715) * math.sqrt(8 / math.pi)).activate("sigmoid")
    return x * ((x * math.sqrt(0.5)).apply("erf") * 0.5 + 0.5)


@_rule
def constant_pad_nd(x: Value, pads: Sequence[int], value: float = 0) -> Value:
    padded = torch.constant_pad_nd(torch.tensor(x.references), pads, int(x.like(value).references))
    return Value(x.program, padded.numpy())


# Reductions


@_rule
def mean(x: Value, axes: Sequence[int] | None = None, keeps: bool = False, dtype: Any = None) -> Value:
    return x.reduce("sum", _axes(x, axes), keeps) / _count(x, axes)


@_rule
def var(x: Value, axes: Sequence[int] | None = None, correction: float | None = None, keepdim: bool = False) -> Value:
    squares = ((x - mean(x, axes, True)) ** 2).reduce("sum", _axes(x, axes), keepdim)
    return squares / (_count(x, axes) - (1 if correction is None else correction))


@_rule
def max_(x: Value, axis: int | None = None, keeps: bool = False) -> Value | tuple[Value, None]:
    greatest = x.reduce("max", _axes(x, axis), keeps)
    return greatest if axis is None else (greatest, None)


@_rule
def min_(x: Value, axis: int | None = None, keeps: bool = False) -> Value | tuple[Value, None]:
    least = -(-x).reduce("max", _axes(x, axis), keeps)
    return least if axis is None else (least, None)


@_rule
def logsumexp(x: Value, axes: Sequence[int], keeps: bool = False) -> Value:
    greatest = x.reduce("max", _axes(x, axes), True).apply("detach")
    result = (x - greatest).apply("exp").reduce("sum", _axes(x, axes), True).apply("log") + greatest
    return result if keeps else result.moved(np.squeeze, tuple(_axes(x, axes)))


@_rule
def linalg_vector_norm(x: Value, order: float = 2, axes: Any = None, keeps: bool = False, dtype: Any = None) -> Value:
    if order not in (1, 2):
        raise CaptureError(f"it takes a norm of the order {order}")
    total = (x.apply("abs") if order == 1 else x**2).reduce("sum", _axes(x, axes), keeps)
    # PyTorch gives the norm of zeros no gradient.
    return total if order == 1 else total.apply("at-least", _TINY) ** 0.5


# Layers


@_rule
def native_layer_norm(
    x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, epsilon: float
) -> tuple[Value, None, None]:
    axes = range(-len(shape), 0)
    centred = x - mean(x, axes, True)
    return _affine(centred * (mean(centred**2, axes, True) + epsilon) ** -0.5, weight, bias), None, None


@_rule
def native_batch_norm(
    x: Value,
    weight: Argument | None,
    bias: Argument | None,
    means: Argument | None,
    variances: Argument | None,
    is_training: bool,
    momentum: float,
    epsilon: float,
) -> tuple[Value, None, None]:
    if means is None or variances is None:
        raise CaptureError("it normalizes batches without running statistics")
    if not is_training:
        factors = (variances.tensor.numpy() + epsilon) ** -0.5
        return x.along(1, lambda lines: _affine((lines - means) * x.like(factors), weight, bias)), None, None
    given = weight, bias, means, variances
    if any(each is not None and each.name is None for each in given):
        raise CaptureError("it normalizes batches with tensors that are not the module's own")
    tensors = tuple(each and View.whole(str(each.name), x.shape[1]) for each in given)
    settings = {"tensors": tensors, "momentum": momentum, "epsilon": epsilon}
    learns = any(each is not None and each.tensor.requires_grad for each in given)
    return x.along(1, lambda lines: lines.row_by_row("batch_norm", learns=learns, **settings)), None, None


def _affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    return x * (weight or 1) + (bias or 0)


@_rule
def convolution(x: Value, weight: Value, bias: Value | None, stride: Any, padding: Any, *rest: Any) -> Value:
    """With a kernel of size 1, it is a linear layer over the channels, as in xDeepFM."""
    _, is_transposed, _, groups = rest
    if {*weight.shape[2:], *stride, groups} != {1} or any(padding) or is_transposed:
        raise CaptureError("it has a convolution")
    matrix = weight.reshape(1, *weight.shape[:2]).moved(np.swapaxes, 1, 2)
    return x.along(1, lambda lines: (lines[None] @ matrix)[0] + (bias or 0))


# Lookups, whose indices are not constants


@_rule
def embedding(table: Argument, ids: Value, padding: int = -1, scales: bool = False, _: bool = False) -> Value:
    if scales:
        raise CaptureError("an embedding has scale_grad_by_freq")
    vectors = look_up(table, ids)
    if padding < 0 or not table.tensor.requires_grad or not may_train_row(ids, padding):
        return vectors
    # The row of the padding gets no gradient.
    is_padding = ids.compare("equal", padding)[..., None]
    learned = vectors * _not(is_padding)
    return learned + vectors.apply("detach") * is_padding if table.tensor[padding].any() else learned


@_rule
def index(table: Argument, indices: Sequence[Argument | None]) -> Value:
    if len(indices) != 1 or indices[0] is None or indices[0].tensor.dtype is torch.bool:
        raise CaptureError("the data decides which values it selects")
    return look_up(table, indices[0])


@_rule
def index_select(table: Argument, axis: int, ids: Argument) -> Value:
    return index(table, [None] * (axis % table.tensor.dim()) + [ids])


@_rule
def _embedding_bag(
    table: Argument,
    ids: Value,
    offsets: Argument,
    scales: bool = False,
    mode: int = 0,
    _: bool = False,
    weights: Value | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> tuple[Value, None, None, None]:
    bags = len(offsets.tensor) - has_last_offset
    size = ids.shape[0] // bags
    if offsets.is_traced or offsets.tensor[:bags].tolist() != list(range(0, ids.shape[0], size)):
        raise CaptureError("the bags of an EmbeddingBag differ in length")
    vectors = embedding(table, ids, scales=scales).reshape(bags, size, -1)
    vectors = vectors * weights.reshape(bags, size, 1) if weights else vectors
    is_id = _not(ids.compare("equal", padding)).reshape(bags, size, 1) if padding >= 0 else None
    count = is_id.reduce("sum", [1]) if is_id else ids.like(size)
    if _BAG_MODES[mode] == "max":
        pooled = (
            where(is_id, vectors, ids.like(-_HUGE)).reduce("max", [1]).masked(count)
            if is_id
            else vectors.reduce("max", [1])
        )
    else:
        pooled = (vectors * (is_id or 1)).reduce("sum", [1])
        pooled = pooled / (count.apply("at-least", 1) if is_id else count) if _BAG_MODES[mode] == "mean" else pooled
    return pooled, None, None, None


RULES["_embedding_bag_forward_only"] = _embedding_bag
