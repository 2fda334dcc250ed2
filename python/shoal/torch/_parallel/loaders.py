"""The data loaders and datasets that a user's training function gets from `shoal.train`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from shoal._common.checks import check_names
from shoal._common.errors import InputError
from shoal._common.worker import Worker, this_worker
from shoal.torch._nn.containers import select_rows
from shoal.torch._parallel.feed import Feed, LoaderFeed


class PreparedLoader:
    """Wraps a `DataLoader` so that it yields one worker's part of each batch, on that worker's device.

    It has the attributes of the wrapped loader, but its own `sampler` and `batch_sampler` if it divides the rows.
    """

    def __init__(self, loader: Any, worker: Worker, divides: bool, moves: bool) -> None:
        if not isinstance(loader, DataLoader):
            raise InputError(f"prepare_data_loader needs a torch DataLoader, but got a {type(loader).__name__}.")
        self._loader, self._worker, self._name = loader, worker, f"loader {worker.loaders}"
        worker.loaders += 1
        self._feed, self._sampler = Feed(loader, worker), None
        if divides and LoaderFeed.can_divide(loader):
            batch_size = loader.batch_size and loader.batch_size * worker.context.world_size
            self._feed = LoaderFeed(loader, worker, batch_size, merges_last=True)
            self._sampler = self.sampler = self.batch_sampler = self._feed.sampler
        if not moves:
            self._feed.device = "cpu"

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name) if not name.startswith("_") else object.__getattribute__(self, name)

    def __len__(self) -> int:
        return len(self._feed.source)

    def __iter__(self) -> Iterator[Any]:
        sampler, epoch = self._sampler, self._worker.begin_pass(self._name) - 1
        try:
            # The user's call of `set_epoch` counts for one epoch.
            for data, rows in self._feed.batches(epoch if sampler is None or sampler.epoch is None else sampler.epoch):
                yield data if rows else select_rows(data, slice(0))
        finally:
            if sampler is not None:
                sampler.epoch = None


def default_collate(dataset: str, dtypes: Any, device: Any) -> Callable[[Mapping[str, Any]], dict[str, Tensor]]:
    """Returns the function that turns a shard's dict of NumPy arrays into a dict of tensors."""
    device = this_worker("a dataset's shard can be read").device if device == "auto" else device or "cpu"

    def to_tensor(name: str, values: Any) -> Tensor:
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

    def collate(batch: Mapping[str, Any]) -> dict[str, Tensor]:
        check_names(dtypes if isinstance(dtypes, Mapping) else (), batch, "column")
        return {name: to_tensor(name, values) for name, values in batch.items()}

    return collate


class ShardDataset(IterableDataset[Any]):
    """Presents the batches of a `DatasetShard` as a PyTorch dataset."""

    def __init__(self, batches: Iterable[Any]) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[Any]:
        if get_worker_info() is not None:
            raise InputError("a shard's dataset needs a DataLoader with num_workers=0. Its rows are ready as they are.")
        return iter(self._batches)
