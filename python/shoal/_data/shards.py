"""Selects and shuffles the rows of a dataset that one worker gets."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from shoal._common.worker import Worker, this_worker
from shoal._data.batching import batch_bounds
from shoal._data.config import DatasetConfig

if TYPE_CHECKING:
    import pyarrow as pa

_SHUFFLE_ROWS = 65_536
_CHUNK_ROWS = 16_384


class ShardReader:
    """Reads this worker's rows of a dataset as Arrow tables, as the dataset's `DatasetConfig` says.

    Args:
        read_tables: Starts one pass over the whole dataset.
    """

    def __init__(self, name: str, read_tables: Callable[[], Iterator[pa.Table]], config: DatasetConfig) -> None:
        self.name, self._read_tables, self._config = name, read_tables, config
        self._total_rows = 0

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the rows that were read for forks. A new process reads them again."""
        return {name: value for name, value in vars(self).items() if name != "_held_tables"}

    def hold(self) -> None:
        """Reads the rows now, unless they are streamed. Workers that are forked later then share one copy."""
        if not self._config.streaming:
            _ = self._held_tables

    def local_tables(self) -> Iterator[pa.Table]:
        """Yields this worker's rows in their order. Of a split dataset, it gets every n-th row."""
        import numpy as np

        rank, workers, before = self._worker.context.world_rank, self._worker.context.world_size, 0
        for table in self._read_tables() if self._config.streaming else self._held_tables:
            is_whole = workers == 1 or not self._config.split
            self._schema = table.schema
            yield table if is_whole else table.take(np.arange((rank - before) % workers, len(table), workers))
            before += len(table)
        self._total_rows = before

    def read_epoch(self, batch_size: int | None, drop_last: bool) -> Iterator[tuple[pa.Table, list[int]]]:
        """Yields the rows of the next epoch in chunks, each with the bounds of the batches in it."""
        from shoal._data.tables import concat_tables, rebatch

        epoch = self._worker.begin_pass(self.name)
        tables = self._shuffled_tables(epoch) if self._config.shuffle else self.local_tables()
        if batch_size is None:
            yield from ((table, [0, len(table)]) for table in tables if len(table))
            return
        # The last two chunks wait until it is known how many rows the other workers have.
        pending: list[pa.Table] = []
        yielded_rows = 0
        for table in rebatch(tables, batch_size * max(_CHUNK_ROWS // batch_size, 1)):
            pending.append(table)
            if len(pending) > 2:
                table = pending.pop(0)
                yielded_rows += len(table)
                yield table, batch_bounds(len(table), batch_size, len(table), drop_last)
        evens_out = self._worker.owns_loop and self._config.split
        if self._total_rows and (pending or evens_out):
            table = concat_tables(pending) if pending else self._schema.empty_table()
            fewest_rows = self._total_rows // self._worker.context.world_size - yielded_rows
            yield table, batch_bounds(len(table), batch_size, fewest_rows if evens_out else len(table), drop_last)

    @functools.cached_property
    def _held_tables(self) -> list[pa.Table]:
        return list(self._read_tables())

    @property
    def _worker(self) -> Worker:
        return this_worker("a dataset's shard can be read")

    def _shuffled_tables(self, epoch: int) -> Iterator[pa.Table]:
        import numpy as np

        from shoal._data.tables import rebatch

        random = np.random.default_rng([self._worker.seed, epoch])
        for window in rebatch(self.local_tables(), _SHUFFLE_ROWS if self._config.streaming else 2**62):
            yield window.take(random.permutation(len(window)))
