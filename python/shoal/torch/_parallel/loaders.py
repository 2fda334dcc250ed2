"""Batches for the user's own loop: from PyTorch's data loaders, and from Shoal's shards."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from shoal._common.checks import check_names
from shoal._common.errors import InputError
from shoal._common.profiling import timed
from shoal._common.worker import Worker, this_worker
from shoal.torch._nn.containers import map_tensors

_LOADER_SETTINGS = (
    *("num_workers", "collate_fn", "pin_memory", "timeout", "worker_init_fn"),
    *("multiprocessing_context", "prefetch_factor", "persistent_workers"),
)


def share_of(rows: int, rank: int, workers: int) -> range:
    """A worker's places in a batch. The first get one more."""
    each, rest = divmod(rows, workers)
    return range(rank * each + min(rank, rest), (rank + 1) * each + min(rank + 1, rest))


def can_divide(loader: Any) -> bool:
    """Whether it picks the rows of its batches, and knows nothing of other workers."""
    if not isinstance(loader, data.DataLoader) or isinstance(loader.dataset, data.IterableDataset):
        return False
    samplers = loader.sampler, getattr(loader.batch_sampler, "sampler", None)
    return loader.batch_sampler is not None and not any(isinstance(each, data.DistributedSampler) for each in samplers)


class Shares:
    """A batch sampler of one worker's part of each batch. All draw the same rows from the loader's own sampler.

    Args:
        batch_size: Of all workers together. Without one, each batch of the loader's batch sampler is divided.
        folds: Whether a last batch with too few rows for all workers joins the one before.
    """

    def __init__(self, loader: Any, worker: Worker, batch_size: int | None, folds: bool) -> None:
        self._loader, self._worker, self._size, self._folds = loader, worker, batch_size, folds
        self.epoch: int | None = None
        self.skipped = 0
        self.rows: list[int] = []
        """In each of the epoch's parts so far. One of 0 has a row that only stands in."""

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        if self._size is None:
            return len(self._loader.batch_sampler)
        return len(self._bounds(len(self._loader.sampler))) - 1

    def __iter__(self) -> Iterator[list[Any]]:
        context, self.rows = self._worker.context, []
        for batch in self._batches()[self.skipped :]:
            own = share_of(len(batch), context.world_rank, context.world_size)
            self.rows.append(len(own))
            yield batch[own.start : own.stop] or batch[:1]

    def _batches(self) -> list[list[Any]]:
        sampler = self._loader.sampler if self._size else self._loader.batch_sampler
        seed = int(np.random.SeedSequence([self._worker.seed, self.epoch or 0]).generate_state(1)[0])
        with torch.random.fork_rng([]):
            for generator in (torch.default_generator, getattr(sampler, "generator", None)):
                if isinstance(generator, torch.Generator):
                    generator.manual_seed(seed)
            drawn = list(sampler)
        if self._size is None:
            return list(map(list, drawn))
        return [drawn[start:end] for start, end in itertools.pairwise(self._bounds(len(drawn)))]

    def _bounds(self, rows: int) -> list[int]:
        assert self._size is not None
        bounds = list(range(0, rows + 1, self._size))
        if rows == bounds[-1] or self._loader.drop_last:
            return bounds
        is_too_short = self._folds and len(bounds) > 1 and rows - bounds[-1] < self._worker.context.world_size
        return [*bounds[: -1 if is_too_short else None], rows]

    def loader(self) -> data.DataLoader[Any]:
        settings = {name: getattr(self._loader, name) for name in _LOADER_SETTINGS}
        # Each pass draws the seeds of its processes, which must not shift the worker's own random numbers.
        seeds = torch.Generator().manual_seed(self._worker.seed + 1 + self._worker.context.world_rank)
        return data.DataLoader(self._loader.dataset, batch_sampler=self, generator=seeds, **settings)


class PreparedLoader:
    """It has the attributes of the loader that it was made from, but its own `sampler`."""

    def __init__(self, loader: Any, worker: Worker, divides: bool, moves: bool) -> None:
        if not isinstance(loader, data.DataLoader):
            raise InputError(f"prepare_data_loader needs a torch DataLoader, but got a {type(loader).__name__}.")
        self._given = self._loader = loader
        self._worker, self._device = worker, worker.device if moves else "cpu"
        self._name, self._shares = f"loader {worker.loaders}", None
        worker.loaders += 1
        if divides and can_divide(loader):
            size = loader.batch_size and loader.batch_size * worker.context.world_size
            self._shares = self.sampler = self.batch_sampler = Shares(loader, worker, size, folds=True)
            self._loader = self._shares.loader()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._given, name) if not name.startswith("_") else object.__getattribute__(self, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        shares, passes = self._shares, self._worker.begin_pass(self._name)
        if shares is not None and shares.epoch is None:
            shares.epoch = passes - 1
        try:
            for index, batch in enumerate(timed(self._loader)):
                if shares is not None and shares.rows[index] == 0:
                    batch = map_tensors(batch, lambda each: each[:0])
                yield to_device(batch, self._device)
        finally:
            if shares is not None:
                shares.epoch = None


def to_device(batch: Any, device: Any) -> Any:
    return batch if str(device) == "cpu" else map_tensors(batch, lambda each: each.to(device, non_blocking=True))


def count_rows(batch: Any) -> int:
    """By its first tensor. A batch without one counts as one row."""
    tensors: list[Any] = []

    def note(tensor: Any) -> Any:
        tensors.append(tensor)
        return tensor

    map_tensors(dict(batch) if isinstance(batch, Mapping) else batch, note)
    return next((len(each) for each in tensors if isinstance(each, Tensor) and each.dim()), 1)


def tensor_maker(dataset: str, dtypes: Any, device: Any) -> Callable[[Mapping[str, Any]], dict[str, Tensor]]:
    device = this_worker("a dataset's shard can be read").device if device == "auto" else device or "cpu"

    def convert(name: str, values: Any) -> Tensor:
        if values.dtype.kind == "O" and all(isinstance(each, np.ndarray) for each in values):
            values = np.stack(values) if len({each.shape for each in values}) == 1 else values
        if values.dtype.kind not in "biuf" and len(values):
            raise InputError(
                f"column {name!r} of the dataset {dataset!r} holds {values[0]!r:.40}, and a tensor needs numbers of one"
                " shape. Number it with a Vocabulary or a Hasher, drop it with a BatchMapper, or pass a collate_fn."
            )
        tensor = torch.from_numpy(values if values.dtype.kind in "biuf" else np.empty(0))
        dtype = dtypes.get(name) if isinstance(dtypes, Mapping) else dtypes
        return tensor.to(device, dtype or (torch.get_default_dtype() if tensor.is_floating_point() else None))

    def make(batch: Mapping[str, Any]) -> dict[str, Tensor]:
        check_names(dtypes if isinstance(dtypes, Mapping) else (), batch, "column")
        return {name: convert(name, values) for name, values in batch.items()}

    return make


class ShardDataset(data.IterableDataset[Any]):
    def __init__(self, batches: Iterable[Any]) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[Any]:
        if data.get_worker_info() is not None:
            raise InputError("a shard's dataset needs a DataLoader with num_workers=0. Its rows are ready as they are.")
        return iter(self._batches)
