"""Generated datasets, for measuring how fast data arrives."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from shoal._common.checks import check_count
from shoal._data.blocks import BlockSource

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = ["range_tensor"]

_BLOCK_BYTES = 8 << 20


class _RangeTensor(BlockSource):
    """The generated table that `range_tensor` returns. Its row i is a tensor full of i."""

    def __init__(self, rows: int, shape: tuple[int, ...], blocks: int) -> None:
        self.name = f"range_tensor({rows}, {shape})"
        self._shape = shape
        self._starts = [rows * i // blocks for i in range(blocks + 1)]

    @functools.cached_property
    def block_sizes(self) -> list[int]:  # type: ignore[override]
        return [end - start for start, end in itertools.pairwise(self._starts)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __repr__(self) -> str:
        return self.name

    def read_block(self, index: int) -> pa.Table:
        import numpy as np

        from shoal._data.arrow import to_table

        numbers = np.arange(self._starts[index], self._starts[index + 1])
        return to_table({"data": np.repeat(numbers, math.prod(self._shape)).reshape(-1, *self._shape)})


def range_tensor(n: int, shape: int | Sequence[int] = (1,), parallelism: int | None = None) -> BlockSource:
    """Returns a dataset of `n` rows with the one column "data", which in row i is a tensor full of i.

    The rows are made as they are read, in `parallelism` blocks. By default a block has about 8 MB.
    """
    shape = (shape,) if isinstance(shape, int) else shape
    check_count("n", n, 0, optional=False)
    check_count("parallelism", parallelism)
    for size in shape:
        check_count("each size in shape", size, optional=False)
    blocks = parallelism or math.ceil(8 * n * math.prod(shape) / _BLOCK_BYTES)
    return _RangeTensor(n, tuple(shape), max(min(blocks, n), 1))
