"""Shoal inside the function of Ray Train's `TorchTrainer`, whose workers become its ranks."""

from __future__ import annotations

import dataclasses
import secrets
import socket
import sys
from typing import Any

import ray

from shoal import _core
from shoal._data.pieces import is_from_ray
from shoal._data.training_sets import TrainingSets
from shoal._engine.job import Seat


def take_seat(seat: Seat, sets: TrainingSets) -> tuple[Seat, TrainingSets]:
    """Elsewhere it changes nothing. All ranks call it together."""
    if (context := _train_context()) is None:
        return seat, sets
    rank, size = context.get_world_rank(), context.get_world_size()
    with socket.socket() as probe:
        probe.bind(("", 0))
        own = ray.util.get_node_ip_address(), probe.getsockname()[1], secrets.token_hex(32)
    address, port, secret = _gather(own)[0]
    launch = _core.Launch(rank, size, "127.0.0.1" if context.get_local_world_size() == size else address, port, secret)
    cores = seat.cores and seat.cores * context.get_local_world_size()
    return dataclasses.replace(seat, launch=launch, cores=cores), sets.mapped(lambda data: _shared(data, rank))


def _train_context() -> Any:
    distributed = sys.modules.get("torch.distributed")
    if "ray.train" not in sys.modules or distributed is None or not distributed.is_initialized():
        return None
    try:
        context = ray.train.get_context()
        return context if context.get_world_size() == distributed.get_world_size() and ray.is_initialized() else None
    except RuntimeError:
        return None


def _gather(own: object) -> list[Any]:
    import torch.distributed

    gathered: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(gathered, ray.cloudpickle.dumps(own))
    return [ray.cloudpickle.loads(each) for each in gathered]


def _shared(data: Any, rank: int) -> Any:
    """All ranks' shards of a Ray Dataset, of whatever sizes, as one source. One that is not split is read once."""
    if not is_from_ray(data):
        return data

    from shoal._data.ray_blocks import Blocks

    is_shard = type(data).__name__ == "StreamSplitDataIterator"
    parts = [part for part in _gather(Blocks.of(data) if is_shard or rank == 0 else None) if part is not None]
    references = [reference for part in parts for reference in part.references]
    return Blocks(parts[0].name, references, [size for part in parts for size in part.sizes])
