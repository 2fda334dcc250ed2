"""The rows of a dataset that one worker gets."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from shoal._common.checks import check_count, check_names
from shoal._common.profiling import timed
from shoal._common.worker import Worker, this_worker
from shoal._data.config import DatasetConfig

if TYPE_CHECKING:
    import pyarrow as pa

_SHUFFLE_ROWS = 65_536
_CHUNK_ROWS = 16_384
Chunk = tuple["pa.Table", list[int]]
"""Rows, and the bounds of the batches in them."""


class Batches:
    """Each loop over it is one more epoch."""

    def __init__(self, epoch: Callable[[], Iterator[Any]]) -> None:
        self._epoch = epoch
        self._begun: Iterator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        begun, self._begun = self._begun, None
        return begun or self._epoch()

    def __next__(self) -> Any:
        self._begun = self._begun or self._epoch()
        return next(self._begun)


class DatasetShard:
    """The rows of a dataset that this worker gets, as its `DatasetConfig` says. Split, it has every n-th row.

    In a training function, all workers get equally many batches, and no row is dropped or repeated for that. A row that
    would need a batch of its own joins the one before, and a worker without any rows gets an empty one.
    """

    def __init__(self, name: str, tables: Callable[[], Iterator[pa.Table]], config: DatasetConfig) -> None:
        self._name, self._tables, self._config = name, tables, config
        self._all_rows = 0

    def iter_batches(
        self, batch_size: int | None = 256, batch_format: str = "numpy", *, drop_last: bool = False
    ) -> Batches:
        """As "numpy" dicts, "pandas" frames or "pyarrow" tables. The last batch may be short, unless it is dropped."""
        from shoal._data.tables import BATCH_FORMATS, in_format

        check_count("batch_size", batch_size)
        check_names([batch_format], BATCH_FORMATS, "batch_format")

        def epoch() -> Iterator[Any]:
            for table, bounds in self._chunks(batch_size, drop_last):
                spans = itertools.pairwise(bounds)
                if batch_format == "numpy":
                    columns = in_format(table, batch_format)
                    yield from ({name: each[start:end] for name, each in columns.items()} for start, end in spans)
                else:
                    yield from (in_format(table.slice(start, end - start), batch_format) for start, end in spans)

        return Batches(lambda: timed(epoch()))

    def iter_torch_batches(
        self,
        batch_size: int | None = 256,
        *,
        dtypes: Any = None,
        device: Any = "auto",
        collate_fn: Callable[[Mapping[str, Any]], Any] | None = None,
        drop_last: bool = False,
    ) -> Batches:
        """As dicts of tensors.

        Args:
            dtypes: One for all columns, or some by name. By default floats become PyTorch's default, and the rest stay.
            device: By default, the worker's.
            collate_fn: Makes the batch from a dict of NumPy arrays, in place of all that.
        """
        from shoal.torch._parallel.loaders import tensor_maker

        batches = self.iter_batches(batch_size, drop_last=drop_last)
        convert = collate_fn or tensor_maker(self._name, dtypes, device)
        return Batches(lambda: timed(map(convert, batches)))

    def to_torch(self, batch_size: int | None = 256, **options: Any) -> Any:
        """An `IterableDataset` of what `iter_torch_batches` gives, for a `DataLoader` with `batch_size=None`."""
        from shoal.torch._parallel.loaders import ShardDataset

        return ShardDataset(self.iter_torch_batches(batch_size, **options))

    def count(self) -> int:
        return sum(map(len, self._own()))

    def hold(self) -> None:
        """Reads the rows now, unless they are streamed. Workers that are forked later then share one copy."""
        if not self._config.streaming:
            _ = self._held

    @functools.cached_property
    def _held(self) -> list[pa.Table]:
        return list(self._tables())

    @property
    def _worker(self) -> Worker:
        return this_worker("a dataset's shard can be read")

    def _own(self) -> Iterator[pa.Table]:
        import numpy as np

        rank, workers, before = self._worker.context.world_rank, self._worker.context.world_size, 0
        for table in self._tables() if self._config.streaming else self._held:
            is_whole = workers == 1 or not self._config.split
            self._schema = table.schema
            yield table if is_whole else table.take(np.arange((rank - before) % workers, len(table), workers))
            before += len(table)
        self._all_rows = before

    def _shuffled(self, epoch: int) -> Iterator[pa.Table]:
        import numpy as np

        from shoal._data.tables import rebatched

        random = np.random.default_rng([self._worker.seed, epoch])
        for window in rebatched(self._own(), _SHUFFLE_ROWS if self._config.streaming else 2**62):
            yield window.take(random.permutation(len(window)))

    def _chunks(self, size: int | None, drop_last: bool) -> Iterator[Chunk]:
        from shoal._data.tables import joined, rebatched

        epoch = self._worker.begin_pass(self._name)
        tables: Iterable[pa.Table] = self._shuffled(epoch) if self._config.shuffle else self._own()
        if size is None:
            yield from ((table, [0, len(table)]) for table in tables if len(table))
            return
        # The last two stay back until it is known how many rows the other workers have.
        last: list[pa.Table] = []
        rows = 0
        for table in rebatched(tables, size * max(_CHUNK_ROWS // size, 1)):
            rows += len(table)
            last.append(table)
            if len(last) > 2:
                yield last[0], list(range(0, len(last.pop(0)) + 1, size))
        if self._all_rows == 0:
            return
        table = joined(last) if last else self._schema.empty_table()
        evens_out = self._worker.owns_loop and self._config.split
        fewest = len(table) - rows + (self._all_rows // self._worker.context.world_size if evens_out else rows)
        if drop_last:
            yield table, list(range(0, fewest + 1, size))
        elif rows or evens_out:
            yield table, [*range(0, max(fewest, 1), size), len(table)]
