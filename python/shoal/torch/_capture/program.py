"""What a module computes for one row, as a list of operations on numbered scalars.

Each scalar that an operation gives is an *element*. An operand is an array of elements, so a change of shape or order
is no operation at all. Only the lowering decides where values must be copied.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from shoal._common.errors import InputError

Elements = NDArray[np.int64]
Floats = NDArray[np.float32]

ZERO = 0
"""This element is the constant 0."""
# The engine's weights must be finite. As a mask before a softmax, this has the effect of infinity.
_LARGEST_CONSTANT = 1e29
_WITHOUT_GRADIENT = ("greater", "equal", "floor", "detach")


class CaptureError(InputError):
    """Says why the engine cannot take a module. The message completes "the module cannot be captured, because"."""

    def about(self, name: str) -> InputError:
        """Returns the error as the user gets it, for the module of that name."""
        return InputError(f"{name} cannot be captured, because {self}.")


class View(NamedTuple):
    """Some values of a module's parameter or buffer, by their positions in that tensor when it is flattened."""

    name: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def whole(cls, name: str, size: int) -> View:
        return cls(name, 0, (size,), (1,))

    def within(self, values: NDArray[Any]) -> NDArray[Any]:
        """Returns this part of a contiguous array, which shares its memory."""
        flat = values.reshape(-1)[self.offset :]
        return as_strided(flat, self.shape, [stride * flat.itemsize for stride in self.strides])

    def positions(self) -> Elements:
        axes = np.ix_(*(np.arange(size) * stride for size, stride in zip(self.shape, self.strides, strict=True)))
        return np.asarray(sum(axes, self.offset), np.int64)


class TablePart(NamedTuple):
    """The row of a module's table that an id reads: `factor` times the id's index, plus `offset`."""

    name: str
    width: int
    factor: int
    offset: int


@dataclass(eq=False)
class Operation:
    """One step of a program, which gives `width` elements from the number `start` on."""

    kind: str
    start: int
    width: int
    operands: tuple[Elements, ...]
    settings: dict[str, Any]
    learns: bool
    """Whether a gradient flows from it to a parameter."""
    origin: str
    """This tells the user which line of the module it came from."""

    @property
    def elements(self) -> Elements:
        return np.arange(self.start, self.start + self.width)

    def operand_of(self, elements: Elements, index: int = 0) -> Elements:
        """Returns the value or the line of an operand from which each of its `elements` is computed."""
        return self.operands[index][elements - self.start]


class Program:
    """The operations of a module's `forward`. Adding one that it has already gives the earlier one.

    Args:
        is_trained_on: Returns whether a place among a row's ids has a certain index in any training row.
    """

    def __init__(self, is_trained_on: Callable[[int, int], bool]) -> None:
        self.is_trained_on = is_trained_on
        self.operations: list[Operation] = []
        self.size = 0
        self.sizes: dict[str, int] = {}
        """Each of the module's tensors has so many values."""
        self.origin = ""
        """The operations that are added get this `origin`."""
        self._starts = np.empty(64, np.int64)
        self._known: dict[object, Operation] = {}
        self.constant(np.zeros(1))

    def add(self, kind: str, width: int, *operands: Elements, learns: bool = False, **settings: Any) -> Elements:
        """Returns the elements of an operation. It `learns` anyway if it passes a gradient on to an operand."""
        key = kind, *(_as_key(each) for each in (*operands, *settings.values()))
        if key not in self._known:
            if settings.get("function") not in _WITHOUT_GRADIENT:
                learns = learns or any(self.learns(each) for each in operands)
            if len(self.operations) == len(self._starts):
                self._starts = np.resize(self._starts, 2 * len(self._starts))
            self._starts[len(self.operations)] = self.size
            self.operations.append(Operation(kind, self.size, width, operands, settings, learns, self.origin))
            self._known[key] = self.operations[-1]
            self.size += width
        return self._known[key].elements

    def constant(self, values: NDArray[Any]) -> Elements:
        clipped = np.clip(values.astype(np.float64), -_LARGEST_CONSTANT, _LARGEST_CONSTANT).astype(np.float32)
        distinct, places = np.unique(clipped, return_inverse=True)
        return self.add("constant", len(distinct), values=distinct)[places].reshape(values.shape)

    def scale(self, elements: Elements, factor: float) -> Elements:
        """Returns the elements times a factor. Two factors in a row become one."""
        if earlier := self.source(elements, "scale"):
            elements, factor = earlier.operand_of(elements), factor * earlier.settings["factor"]
        return elements if factor == 1 else self.add("scale", len(elements), elements, factor=factor)

    def numbers_of(self, elements: Elements) -> Elements:
        """Returns the number of the operation that gives each element."""
        return np.searchsorted(self._starts[: len(self.operations)], elements, "right") - 1

    def sources(self, elements: Elements) -> list[Operation]:
        if only := self.source(elements):
            return [only]
        return [self.operations[number] for number in np.unique(self.numbers_of(elements))]

    def source(self, elements: Elements, kind: str | None = None, **settings: Any) -> Operation | None:
        """Returns the operation that gives all the elements, if there is one, and if it has that kind and settings."""
        if elements.size == 0:
            return None
        first = self.operations[int(self.numbers_of(elements.min()))]
        fits = kind in (None, first.kind) and all(first.settings[name] == each for name, each in settings.items())
        return first if fits and elements.max() < first.start + first.width else None

    def learns(self, elements: Elements) -> bool:
        return any(each.learns for each in self.sources(elements))

    def values_of(self, elements: Elements) -> Floats | None:
        """Returns the values of the elements, if they are all constants."""
        values = np.empty(elements.shape, np.float32)
        for each in self.sources(elements):
            if each.kind != "constant":
                return None
            is_own = (elements >= each.start) & (elements < each.start + each.width)
            values[is_own] = each.settings["values"][elements[is_own] - each.start]
        return values

    def view_of(self, elements: Elements) -> View | None:
        """Returns the view of a parameter that is just this vector or matrix of elements, if there is one."""
        if not (parameter := self.source(elements, "parameter")):
            return None
        first = int(elements.flat[0])
        steps = np.eye(elements.ndim, dtype=int)
        strides = [
            int(elements[tuple(step)]) - first if size > 1 else 1
            for step, size in zip(steps, elements.shape, strict=True)
        ]
        view = View(parameter.settings["name"], first - parameter.start, elements.shape, tuple(strides))
        # A large matrix is compared line by line, so that no second one is made.
        line = first + strides[-1] * np.arange(elements.shape[-1])
        fits = all((own == line + i * strides[0]).all() for i, own in enumerate(np.atleast_2d(elements)))
        return view if all(strides) and fits else None

    def elements_of(self, view: View) -> Elements:
        return self._known["parameter", view.name].start + view.positions()

    def needed_for(self, outputs: Elements) -> Iterator[Operation]:
        """Yields the operations on which the outputs depend, from the last to the first."""
        needed = set(self.sources(outputs))
        for each in reversed(self.operations):
            if each in needed:
                needed.update(source for operand in each.operands for source in self.sources(operand))
                yield each


def run_length(is_continued: NDArray[np.bool_]) -> int:
    """Returns the length of a sequence's first run. Each item after the first says whether it continues that."""
    return 1 + int(np.argmin(np.append(is_continued, False)))


def _as_key(value: Any) -> object:
    return (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value
