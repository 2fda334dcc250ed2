"""The tensors of a traced batch, and the few operations from which all of PyTorch's are made."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shoal.torch._capture import patterns
from shoal.torch._capture.program import CaptureError, Elements, Floats, Program, View, run_length

ROWS = 2
"""A traced batch has so many rows, which shows whether the module keeps them apart."""
_ROW_BITS = 2
_MOST_COMPUTED_WEIGHTS = 4096
_ACROSS_ROWS = "it combines the values of different rows"


class Value:
    """A tensor that has a *reference* in place of each number: an element, and the row that it is computed for.

    The row is 0 for what all rows share, such as a parameter. So the reference 0 is the constant 0, and PyTorch's own
    operators can rearrange and pad references as they do numbers.
    """

    def __init__(self, program: Program, references: Elements) -> None:
        self.program, self.references = program, references

    @classmethod
    def of(cls, program: Program, elements: Elements, rows: Any = 0) -> Value:
        return Value(program, elements << _ROW_BITS | rows)

    @classmethod
    def in_each_row(cls, program: Program, elements: Elements) -> Value:
        return cls.of(program, elements[None], np.arange(1, ROWS + 1)[:, None])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.references.shape

    @property
    def elements(self) -> Elements:
        return self.references >> _ROW_BITS

    @property
    def rows(self) -> Elements:
        return self.references & (1 << _ROW_BITS) - 1

    def moved(self, move: Callable[..., Any], *arguments: Any) -> Value:
        """Returns the result of one of NumPy's functions that only rearrange an array."""
        return Value(self.program, np.asarray(move(self.references, *arguments)))

    def __getitem__(self, index: Any) -> Value:
        return Value(self.program, np.asarray(self.references[index]))

    def reshape(self, *shape: int) -> Value:
        return self.moved(np.reshape, shape)

    def like(self, other: Value | float | Floats) -> Value:
        """Returns a number or an array as a value of the same program."""
        return other if isinstance(other, Value) else Value.of(self.program, self.program.constant(np.asarray(other)))

    def of_one_row(self) -> Elements:
        """Returns the lines of this matrix that belong to one row, if every row has just the same."""
        rows = _rows_of([self])
        first: Elements = self.elements[rows == 1]
        if not rows.all() or not np.array_equal(first, self.elements[rows == 2]):
            raise CaptureError("it does not treat all rows alike")
        return first

    # Value by value

    def apply(self, function: str, constant: float = 0) -> Value:
        """Applies one of the engine's plain functions."""
        return self._elementwise("function", function=function, constant=float(constant))

    def activate(self, function: str) -> Value:
        return self._elementwise("activation", function=function)

    def masked(self, condition: Value) -> Value:
        """Returns this where the condition is not 0, and 0 elsewhere."""
        return self if self._number() == 0 else self._elementwise("mask", condition)

    def __add__(self, other: Value | float) -> Value:
        other = self.like(other)
        if self._number() is not None and other._number() is None:
            return other + self
        if (number := other._number()) is not None:
            return (self.apply("shift", number) if number else self)._broadcast_with(other)
        program = self.program

        def add(a: Elements, b: Elements) -> Elements:
            layer = patterns.with_bias(program, a, b)
            return program.add("add", len(a), a, b) if layer is None else layer

        return self._by_value(add, other)

    def __mul__(self, other: Value | float) -> Value:
        other = self.like(other)
        if self._number() is not None and other._number() is None:
            return other * self
        if (number := other._number()) is not None:
            return self._by_value(lambda each: self.program.scale(each, number))._broadcast_with(other)
        if np.array_equal(self.references, other.references):
            return self**2
        return self._elementwise("multiply", other)

    def __pow__(self, exponent: float) -> Value:
        return self if exponent == 1 else self.apply("power", exponent)

    def __neg__(self) -> Value:
        return self * -1

    def __sub__(self, other: Value | float) -> Value:
        return self + self.like(other)._of_constants(np.negative, Value.__neg__)

    def __rsub__(self, other: float) -> Value:
        return -self + other

    def __truediv__(self, other: Value | float) -> Value:
        return self * self.like(other)._of_constants(np.reciprocal, lambda each: each**-1)

    def compare(self, function: str, other: Value | float) -> Value:
        """Returns 1 where this is "greater" than the other or "equal" to it, and 0 elsewhere."""
        other = self.like(other)
        if (number := other._number()) is not None:
            return self.apply(function, number)._broadcast_with(other)
        return (self - other).apply(function)

    # Line by line

    def reduce(self, kind: str, axes: Sequence[int], keeps_axes: bool = False) -> Value:
        """Returns the "sum" or the "max" over the axes."""
        lines, outer = self._as_lines(axes)
        program = self.program

        def reduce(own: Elements) -> Elements:
            if own.shape[1] == 1:
                return own[:, 0]
            return patterns.sum_lines(program, own) if kind == "sum" else program.add(kind, len(own), own)

        result = lines._by_line(reduce).reshape(*outer)
        return result.moved(np.expand_dims, tuple(axes)) if keeps_axes and self.shape else result

    def along(self, axis: int, transform: Callable[[Value], Value]) -> Value:
        """Calls `transform` with a matrix whose lines run along the axis, and puts its result in their place."""
        lines, outer = self._as_lines([axis])
        result = transform(lines)
        return result.reshape(*outer, result.shape[1]).moved(np.moveaxis, -1, axis) if self.shape else result.reshape()

    def softmax(self, axis: int) -> Value:
        return self.along(axis, lambda lines: lines._by_line(lambda own: self.program.add("softmax", own.size, own)))

    def row_by_row(self, kind: str, **settings: Any) -> Value:
        """Adds an operation on the lines of this matrix for which equal lines still differ, as they do in dropout."""
        lines, rows = self.of_one_row(), _rows_of([self])
        results = self.program.add(kind, lines.size, lines, **settings, stream=len(self.program.operations))
        elements = np.empty(self.shape, np.int64)
        elements[rows == 1] = elements[rows == 2] = results.reshape(lines.shape)
        return Value.of(self.program, elements, rows[:, None])

    def __matmul__(self, other: Value) -> Value:
        """Multiplies two stacks of matrices, of the shapes [count, m, k] and [count, k, n]."""
        if (weights := other._as_weights(transposes=True)) is not None:
            return self._linear(weights, other)
        if (weights := self._as_weights(transposes=False)) is not None:
            return other._transposed()._linear(weights, self)._transposed()
        if any(not each.rows.any() and each.references[0].size > _MOST_COMPUTED_WEIGHTS for each in (self, other)):
            raise CaptureError("it multiplies by a large matrix that is computed from parameters")
        if self.rows.any() != other.rows.any():
            if not self.rows.any():
                return (other._transposed() @ self._transposed())._transposed()
            return self._product_with_shared(other)
        swapped = other._transposed(), self._transposed()
        if sum(each._count_runs() for each in swapped) < self._count_runs() + other._count_runs():
            return swapped[0]._product(swapped[1])._transposed()
        return self._product(other)

    def _product_with_shared(self, shared: Value) -> Value:
        """Multiplies by matrices that all rows share. PyTorch may have put the lines of all rows into one matrix."""
        count, m, inner = self.shape
        rows = _rows_of([self.reshape(-1, inner)]).reshape(count, m)
        size = run_length((np.diff(rows) == 0).all(0))
        size = size if m % size == 0 and not np.ptp(rows.reshape(-1, size), 1).any() else 1
        products = self.reshape(-1, size, inner)._product(shared.moved(np.repeat, m // size, 0))
        return products.reshape(count, m, -1)

    def _product(self, other: Value) -> Value:
        (count, m, inner), n = self.shape, other.shape[2]

        def product(a: Elements, b: Elements) -> Elements:
            return self.program.add("product", len(a) * m * n, a, b, inner=inner)

        return self.reshape(count, -1)._by_line(product, other.reshape(count, -1)).reshape(count, m, n)

    def _as_weights(self, transposes: bool) -> list[View | Floats] | None:
        """Returns a stack of parameters or constants as the weights of linear layers, or of one if they are equal."""
        if self.rows.any():
            return None
        stack = (self._transposed() if transposes else self).elements
        weights = []
        for matrix in stack[:1] if len(stack) == 1 or (stack == stack[0]).all() else stack:
            if (own := self.program.view_of(matrix) or self.program.values_of(matrix)) is None:
                return None
            weights.append(own)
        return weights

    def _linear(self, weights: list[View | Floats], stored: Value) -> Value:
        """Applies a layer to each matrix of this stack, or one to all. The `weights` come from the `stored` value."""
        program, outputs, learns = self.program, weights[0].shape[0], self.program.learns(stored.elements)

        def layer(lines: Value, own: View | Floats) -> Elements:
            return lines._by_line(
                lambda each: program.add("linear", len(each) * outputs, each, learns=learns, weights=own, bias=None)
            ).references

        stack = self.reshape(len(weights), -1, self.shape[2])
        results = np.stack([layer(stack[i], own) for i, own in enumerate(weights)])
        return Value(program, results.reshape(*self.shape[:2], outputs))

    def _transposed(self) -> Value:
        return self.moved(np.swapaxes, 1, 2)

    def _count_runs(self) -> int:
        """Counts the stretches of neighbouring elements, each of which takes one copy to put in this order."""
        return int((np.diff(self.elements.ravel()) != 1).sum())

    def _number(self) -> float | None:
        """Returns the one constant that all places hold, if they do."""
        first = self.references.ravel()[:1]
        values = (
            self.program.values_of(first >> _ROW_BITS) if first.size and (self.references == first[0]).all() else None
        )
        return None if values is None else float(values[0])

    def _of_constants(self, fold: Callable[[Floats], Floats], otherwise: Callable[[Value], Value]) -> Value:
        values = None if self.rows.any() else self.program.values_of(self.elements)
        with np.errstate(divide="ignore"):
            return otherwise(self) if values is None else self.like(fold(values))

    def _broadcast_with(self, other: Value) -> Value:
        return self.moved(np.broadcast_to, np.broadcast_shapes(self.shape, other.shape))

    def _as_lines(self, axes: Sequence[int]) -> tuple[Value, tuple[int, ...]]:
        """Returns a matrix whose lines run along the axes, and the shape of the other axes."""
        if not self.shape:
            return self.reshape(1, 1), ()
        moved = self.moved(np.moveaxis, list(axes), range(-len(axes), 0))
        outer = moved.shape[: -len(axes)]
        return moved.reshape(math.prod(outer), -1), outer

    def _elementwise(self, kind: str, *others: Value, **settings: Any) -> Value:
        return self._by_value(lambda *own: self.program.add(kind, len(own[0]), *own, **settings), *others)

    def _by_value(self, compute: Callable[..., Elements], *others: Value) -> Value:
        arrays = np.broadcast_arrays(*(each.references for each in (self, *others)))
        first, *rest = (Value(self.program, each.reshape(-1, 1)) for each in arrays)
        return first._by_line(lambda *own: compute(*(each[:, 0] for each in own)), *rest).reshape(*arrays[0].shape)

    def _by_line(self, compute: Callable[..., Elements], *others: Value) -> Value:
        """Calls `compute` with the distinct lines of some matrices, and gives each line the results for its kind."""
        matrices = [self, *others]
        if self.references.size == 0:
            raise CaptureError("it computes with a tensor that has no values")
        rows, operands = _rows_of(matrices), [each.elements for each in matrices]
        kept, places = _distinct_lines(operands)
        results = compute(*(each[kept] for each in operands)).reshape(len(kept), -1)
        if not rows.any() and results.size > _MOST_COMPUTED_WEIGHTS:
            raise CaptureError(
                "it computes a large tensor from parameters alone, which the engine would do for each row"
            )
        return Value.of(self.program, results[places], rows[:, None])


def _rows_of(matrices: Sequence[Value]) -> Elements:
    """Returns the row that each line of the matrices belongs to."""
    rows: Elements = np.bitwise_or.reduce([np.bitwise_or.reduce(each.rows, 1) for each in matrices])
    if (rows > ROWS).any():
        raise CaptureError(_ACROSS_ROWS)
    return rows


def _distinct_lines(operands: Sequence[Elements]) -> tuple[Elements, Elements]:
    """Returns the first of each kind of line, and for each line the place of its kind among those.

    They keep their order, unless another lets the engine read an operand where it lies.
    """
    whole = np.ascontiguousarray(np.concatenate(operands, 1))
    _, firsts, kinds = np.unique(whole.view(f"V{whole[0].nbytes}"), return_index=True, return_inverse=True)
    keys = firsts
    for own in (each[firsts] for each in operands):
        if np.ptp(own) + 1 == own.size == len(np.unique(own)):
            keys = own[:, 0]
            break
    order = np.argsort(keys)
    return firsts[order], np.argsort(order)[kinds.ravel()]
