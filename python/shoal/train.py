"""What a user's code can ask for while it runs in a worker."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from shoal._checks import check_names
from shoal._data_config import DatasetConfig
from shoal._errors import InputError
from shoal._preprocessors import check_batch_size

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = ["DatasetShard", "get_dataset_shard"]

_SHUFFLE_ROWS = 65_536


@dataclass
class _Worker:
    shards: Mapping[str, DatasetShard]
    workers: int
    seed: int
    rank: int | None = None


_worker: _Worker | None = None


class DatasetShard:
    """The rows of a dataset that this worker gets, as its `DatasetConfig` says. Split, it has every n-th row."""

    def __init__(self, tables: Callable[[], Iterator[pa.Table]], config: DatasetConfig) -> None:
        self._tables, self._config = tables, config
        self._epochs = 0

    def iter_batches(self, batch_size: int | None = 256, batch_format: str = "numpy") -> Iterator[Any]:
        """One epoch, as "numpy" dicts, "pandas" frames or "pyarrow" tables. The last batch may be short."""
        from shoal._tables import BATCH_FORMATS, in_format, rebatched

        check_batch_size(batch_size)
        check_names([batch_format], BATCH_FORMATS, "batch_format")
        self._epochs += 1
        tables = self._shuffled(self._epochs) if self._config.shuffle else self._own()
        return (in_format(table, batch_format) for table in rebatched(tables, batch_size))

    def count(self) -> int:
        return sum(map(len, self._own()))

    @functools.cached_property
    def _held(self) -> list[pa.Table]:
        return list(self._tables())

    def _own(self) -> Iterator[pa.Table]:
        import numpy as np

        worker, before = _this_worker(), 0
        for table in self._tables() if self._config.streaming else self._held:
            first = ((worker.rank or 0) - before) % worker.workers
            yield table.take(np.arange(first, len(table), worker.workers)) if self._config.split else table
            before += len(table)

    def _shuffled(self, epoch: int) -> Iterator[pa.Table]:
        import numpy as np

        from shoal._tables import rebatched

        random = np.random.default_rng([_this_worker().seed, epoch])
        for window in rebatched(self._own(), _SHUFFLE_ROWS if self._config.streaming else 2**62):
            yield window.take(random.permutation(len(window)))


def get_dataset_shard(name: str = "train") -> DatasetShard:
    """For a module's `forward` or a callback's `on_step_end`: one of the trainer's `datasets`."""
    shards = _this_worker().shards
    check_names([name], shards, "dataset named")
    return shards[name]


def _this_worker() -> _Worker:
    if _worker is None or _worker.rank is None:
        raise InputError("a dataset's shard can be read only in a worker: in a module's forward, or in on_step_end.")
    return _worker


@contextlib.contextmanager
def _offering(shards: Mapping[str, DatasetShard], workers: int, seed: int) -> Iterator[None]:
    """To the workers that are forked meanwhile."""
    global _worker
    earlier, _worker = _worker, _Worker(shards, workers, seed)
    try:
        yield
    finally:
        _worker = earlier


def _become(rank: int) -> None:
    if _worker is not None:
        _worker.rank = rank
