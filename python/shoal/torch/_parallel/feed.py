"""Feeds batches to the workers of a training loop that runs in Python, so that all take equally many steps."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from shoal._common.errors import InputError
from shoal._common.profiling import timed
from shoal._common.worker import Worker
from shoal._data.batching import batch_bounds, local_slice
from shoal.torch._nn.containers import count_rows, select_rows, to_device
from shoal.torch._parallel.collectives import any_worker

_LOADER_SETTINGS = (
    *("num_workers", "collate_fn", "pin_memory", "timeout", "worker_init_fn"),
    *("multiprocessing_context", "prefetch_factor", "persistent_workers"),
)


class LocalBatch(NamedTuple):
    """One worker's part of a step's batch."""

    data: Any
    rows: int
    """The worker's weight in the step. With 0 the data is a placeholder, which only lets the worker take part."""


class Feed:
    """Yields a worker's batches on its device, and counts the wait for each in the profile.

    This class yields the batches of a source that is already the worker's own. Subclasses divide or pad their sources.
    """

    def __init__(self, source: Any, worker: Worker) -> None:
        self.source, self.device, self._worker = source, worker.device, worker

    def length(self) -> int | None:
        """Returns the number of steps in an epoch, if all workers know it beforehand."""
        return None

    def batches(self, epoch: int = 0, skip: int = 0) -> Iterator[LocalBatch]:
        """Yields the batches of an epoch, which is counted from 0, without the first `skip`."""
        return timed(LocalBatch(to_device(data, self.device), rows) for data, rows in self._read(epoch, skip))

    def _read(self, epoch: int, skip: int) -> Iterable[tuple[Any, int]]:
        return ((data, 1) for data in itertools.islice(self.source, skip, None))


class PaddedFeed(Feed):
    """Feeds each worker its own source. One that runs out repeats its last batch as a placeholder until all have."""

    def batches(self, epoch: int = 0, skip: int = 0) -> Iterator[LocalBatch]:
        if set_epoch := getattr(getattr(self.source, "sampler", None), "set_epoch", None):
            set_epoch(epoch)
        return itertools.islice(self._padded(each.data for each in super().batches()), skip, None)

    @staticmethod
    def _padded(batches: Iterator[Any]) -> Iterator[LocalBatch]:
        last = None
        while any_worker((data := next(batches, None)) is not None):
            if data is None and last is None:
                raise InputError("this worker's data loader gives no batch, though another's does. Use fewer workers.")
            last = last if data is None else data
            yield LocalBatch(last, 0 if data is None else count_rows(data))


class TensorFeed(Feed):
    """Feeds each worker its part of every batch of tensors that all workers hold in memory.

    Args:
        indices: The rows of each global batch.
    """

    def __init__(self, tensors: Any, worker: Worker, indices: tuple[torch.Tensor, ...]) -> None:
        super().__init__(tensors, worker)
        self._indices = indices

    def _read(self, epoch: int, skip: int) -> Iterable[tuple[Any, int]]:
        parts = (local_part(each, self._worker) for each in self._indices[skip:])
        return ((select_rows(self.source, part), len(part)) for part in parts)


class LoaderFeed(Feed):
    """Feeds each worker its part of every batch of a `DataLoader`, of which it loads only that part."""

    def __init__(self, loader: Any, worker: Worker, batch_size: int | None, merges_last: bool) -> None:
        self.sampler = DistributedBatchSampler(loader, worker, batch_size, merges_last)
        settings = {name: getattr(loader, name) for name in _LOADER_SETTINGS}
        # Each epoch draws the seeds of the loader's processes, which must not shift the worker's own random numbers.
        seeds = torch.Generator().manual_seed(worker.seed + 1 + worker.context.world_rank)
        super().__init__(DataLoader(loader.dataset, batch_sampler=self.sampler, generator=seeds, **settings), worker)

    @staticmethod
    def can_divide(loader: Any) -> bool:
        """Returns whether the loader samples the rows of its batches, and knows nothing of other workers."""
        if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
            return False
        samplers = loader.sampler, getattr(loader.batch_sampler, "sampler", None)
        return loader.batch_sampler is not None and not any(isinstance(each, DistributedSampler) for each in samplers)

    def length(self) -> int:
        return len(self.sampler)

    def _read(self, epoch: int, skip: int) -> Iterable[tuple[Any, int]]:
        self.sampler.epoch, self.sampler.skip = epoch, skip
        return ((data, self.sampler.rows[index]) for index, data in enumerate(self.source))


class DistributedBatchSampler:
    """Yields one worker's part of each global batch. All workers draw the same rows from the loader's own sampler.

    Args:
        batch_size: The rows of all workers together. Without one, each batch of the loader's batch sampler is divided.
        merges_last: Whether a last batch with fewer rows than there are workers joins the one before.
    """

    def __init__(self, loader: Any, worker: Worker, batch_size: int | None, merges_last: bool) -> None:
        self._loader, self._worker, self._batch_size = loader, worker, batch_size
        self._most_merged_rows = worker.context.world_size - 1 if merges_last and not loader.drop_last else 0
        self.epoch: int | None = None
        self.skip = 0
        self.rows: list[int] = []
        """The size of each part that the epoch has yielded. An empty part is yielded as one row, a placeholder."""

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        if self._batch_size is None:
            return len(self._loader.batch_sampler)
        return len(self._bounds(len(self._loader.sampler), self._batch_size)) - 1

    def __iter__(self) -> Iterator[list[Any]]:
        self.rows = []
        for batch in self._global_batches()[self.skip :]:
            part = local_part(batch, self._worker)
            self.rows.append(len(part))
            yield part or batch[:1]

    def _global_batches(self) -> list[list[Any]]:
        sampler = self._loader.sampler if self._batch_size else self._loader.batch_sampler
        seed = int(np.random.SeedSequence([self._worker.seed, self.epoch or 0]).generate_state(1)[0])
        with torch.random.fork_rng([]):
            for generator in (torch.default_generator, getattr(sampler, "generator", None)):
                if isinstance(generator, torch.Generator):
                    generator.manual_seed(seed)
            drawn = list(sampler)
        if self._batch_size is None:
            return list(map(list, drawn))
        return [drawn[start:end] for start, end in itertools.pairwise(self._bounds(len(drawn), self._batch_size))]

    def _bounds(self, rows: int, batch_size: int) -> list[int]:
        return batch_bounds(rows, batch_size, rows - self._most_merged_rows, self._loader.drop_last) if rows else [0]


def local_part(batch: Any, worker: Worker) -> Any:
    """Returns this worker's part of a list or tensor that has an item for each row of a global batch."""
    return batch[local_slice(len(batch), worker.context.world_rank, worker.context.world_size)]
