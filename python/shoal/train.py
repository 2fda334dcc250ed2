"""What a user's code can ask for while it runs in a worker. The names follow Ray Train's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from shoal._common.checks import check_names
from shoal._common.errors import InputError
from shoal._common.worker import TrainContext, this_worker
from shoal._frontends.checkpoint import Checkpoint
from shoal._frontends.dataset_shard import DatasetShard

__all__ = [
    "Checkpoint",
    "DatasetShard",
    "TrainContext",
    "get_checkpoint",
    "get_context",
    "get_dataset_shard",
    "get_device",
    "prepare_data_loader",
    "prepare_model",
    "report",
]


def get_context() -> TrainContext:
    """Returns this worker's `TrainContext`, with its rank and its place among the other workers."""
    return this_worker("get_context can be called").context


def get_dataset_shard(name: str = "train") -> DatasetShard:
    """Returns this worker's part of one of the trainer's `datasets`, as a `DatasetShard`."""
    shards = this_worker("a dataset's shard can be read").shards
    if not shards:
        raise InputError(f"there is no dataset named {name!r}, because the trainer got no datasets.")
    check_names([name], shards, "dataset named")
    return DatasetShard(shards[name])


def get_device() -> Any:
    """Returns this worker's `torch.device`."""
    import torch

    return torch.device(this_worker("get_device can be called").device)


def prepare_model(
    model: Any,
    move_to_device: bool = True,
    parallel_strategy: str | None = "allreduce",
    parallel_strategy_kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Gives a module rank 0's weights, and wraps it so that each backward pass ends with the workers' mean gradients.

    Args:
        parallel_strategy: "allreduce" is Shoal's wrapper, whose state dict has the module's own keys. "ddp" is
            PyTorch's `DistributedDataParallel`, which any `parallel_strategy_kwargs` also choose. None wraps nothing.
    """
    from shoal.torch._parallel.replica import wrap_module

    worker = this_worker("prepare_model can be called")
    return wrap_module(model, worker, move_to_device, parallel_strategy, parallel_strategy_kwargs)


def prepare_data_loader(data_loader: Any, add_dist_sampler: bool = True, move_to_device: bool = True) -> Any:
    """Divides a `DataLoader`'s rows among the workers, who get equally many batches and each row once an epoch.

    Its `batch_size` is that of one worker. Each epoch has a new order if it shuffles, with no need for `set_epoch`. It
    moves tensors in any mapping, sequence or dataclass, which keeps its type.
    """
    from shoal.torch._parallel.loaders import PreparedLoader

    worker = this_worker("prepare_data_loader can be called")
    return PreparedLoader(data_loader, worker, add_dist_sampler, move_to_device)


def report(metrics: Mapping[str, Any], checkpoint: Checkpoint | Mapping[str, Any] | None = None) -> None:
    """Adds rank 0's `metrics` to the history, and stores the files of all ranks that give a `checkpoint`.

    All ranks must call it equally often, and it returns when all have. A dict stands for `Checkpoint.from_dict` of it.
    Only a training function can call it.
    """
    _session("report").report(metrics, checkpoint)


def get_checkpoint() -> Checkpoint | None:
    """Returns the checkpoint to go on from: the last one before a worker was lost, or the one that `fit` resumes.

    It returns None if there is neither. Only a training function can call it.
    """
    checkpoint: Checkpoint | None = _session("get_checkpoint").get_checkpoint()
    return checkpoint


def _session(name: str) -> Any:
    session = this_worker(f"{name} can be called").session
    if session is None:
        raise InputError(f"{name} is for the function of a TorchTrainer or a DataParallelTrainer.")
    return session
