"""Gives a user's training loop the batches of one worker's part of a dataset."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from shoal._common.checks import check_count, check_names
from shoal._common.profiling import timed
from shoal._data.batching import BATCH_FORMATS, DEFAULT_BATCH_SIZE
from shoal._data.shards import ShardReader


class Batches:
    """An iterable of batches, over which each loop is one more epoch. `next` works on it too."""

    def __init__(self, start_epoch: Callable[[], Iterator[Any]]) -> None:
        self._start_epoch = start_epoch
        self._started: Iterator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        started, self._started = self._started, None
        return started or timed(self._start_epoch())

    def __next__(self) -> Any:
        self._started = iter(self)
        return next(self._started)


class DatasetShard:
    """The rows of a dataset that this worker gets, as its `DatasetConfig` says: of a split one, every n-th row.

    In a training function, all workers get equally many batches, and no row is dropped or repeated for that. A row that
    would need a batch of its own joins the one before, and a worker without any rows gets an empty one.
    """

    def __init__(self, reader: ShardReader) -> None:
        self._reader = reader

    def iter_batches(
        self, batch_size: int | None = DEFAULT_BATCH_SIZE, batch_format: str = "numpy", *, drop_last: bool = False
    ) -> Batches:
        """Gives "numpy" dicts, "pandas" frames or "pyarrow" tables. The last may be short, unless it is dropped.

        Each loop over the result is an epoch.
        """
        from shoal._data.tables import to_batch_format

        check_count("batch_size", batch_size)
        check_names([batch_format], BATCH_FORMATS, "batch_format")

        def epoch() -> Iterator[Any]:
            for table, bounds in self._reader.read_epoch(batch_size, drop_last):
                spans = itertools.pairwise(bounds)
                if batch_format == "numpy":
                    columns = to_batch_format(table, batch_format)
                    yield from ({name: each[start:end] for name, each in columns.items()} for start, end in spans)
                else:
                    yield from (to_batch_format(table.slice(start, end - start), batch_format) for start, end in spans)

        return Batches(epoch)

    def iter_torch_batches(
        self,
        batch_size: int | None = DEFAULT_BATCH_SIZE,
        *,
        dtypes: Any = None,
        device: Any = "auto",
        collate_fn: Callable[[Mapping[str, Any]], Any] | None = None,
        drop_last: bool = False,
    ) -> Batches:
        """Gives the batches as dicts of tensors.

        Args:
            dtypes: One for all columns, or some by name. By default floats become PyTorch's default, and the rest stay.
            device: By default, the worker's.
            collate_fn: Makes the batch from a dict of NumPy arrays, in place of `dtypes` and `device`.
        """
        from shoal.torch._parallel.loaders import default_collate

        batches = self.iter_batches(batch_size, drop_last=drop_last)
        collate = collate_fn or default_collate(self._reader.name, dtypes, device)
        return Batches(lambda: map(collate, batches))

    def to_torch(self, batch_size: int | None = DEFAULT_BATCH_SIZE, **options: Any) -> Any:
        """Returns `iter_torch_batches` as an `IterableDataset`, for a `DataLoader` with `batch_size=None`."""
        from shoal.torch._parallel.loaders import ShardDataset

        return ShardDataset(self.iter_torch_batches(batch_size, **options))

    def count(self) -> int:
        """Returns the number of this worker's rows."""
        return sum(map(len, self._reader.local_tables()))

    def hold(self) -> None:
        """Reads the rows now, unless they are streamed."""
        self._reader.hold()
