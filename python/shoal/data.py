"""Generated datasets, for measuring how fast data arrives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from shoal._errors import InputError
from shoal._sources import Pieces

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = ["range_tensor"]

_PIECE_BYTES = 8 << 20


class _RangeTensor(Pieces):
    def __init__(self, rows: int, shape: tuple[int, ...], pieces: int) -> None:
        self.name = f"range_tensor({rows}, {shape})"
        self._shape = shape
        self._starts = [rows * i // pieces for i in range(pieces + 1)]
        self.sizes = [end - start for start, end in zip(self._starts, self._starts[1:], strict=False)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __repr__(self) -> str:
        return self.name

    def fetch(self, index: int) -> pa.Table:
        import numpy as np

        from shoal._arrow import to_table

        numbers = np.arange(self._starts[index], self._starts[index + 1])
        return to_table({"data": np.repeat(numbers, math.prod(self._shape)).reshape(-1, *self._shape)})[0]


def range_tensor(n: int, shape: int | Sequence[int] = (1,), parallelism: int | None = None) -> Pieces:
    """`n` rows with the one column "data", which in row i is a tensor full of i.

    They are made as they are read, in `parallelism` blocks. By default a block has about 8 MB.
    """
    shape = (shape,) if isinstance(shape, int) else shape
    sizes = [("n", n, 0), ("parallelism", 1 if parallelism is None else parallelism, 1)]
    for name, value, least in [*sizes, *(("each size in shape", each, 1) for each in shape)]:
        if not isinstance(value, int) or value < least:
            raise InputError(f"{name} must be a whole number, at least {least}, but is {value!r}.")
    pieces = parallelism or math.ceil(8 * n * math.prod(shape) / _PIECE_BYTES)
    return _RangeTensor(n, tuple(shape), max(min(pieces, n), 1))
