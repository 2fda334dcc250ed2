"""Lets Shoal run inside the function of Ray Train's `TorchTrainer`, whose workers become its ranks."""

from __future__ import annotations

import secrets
import sys
from typing import Any

import ray

from shoal._common.errors import InputError
from shoal._common.gpus import visible_gpus
from shoal._compat.ray import is_shard
from shoal._data.blocks import is_from_ray
from shoal._runtime.launchers.base import LOOPBACK, free_port


def current_context() -> Any:
    """Returns Ray Train's context if this process is a worker of a `TorchTrainer`, and otherwise None."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_initialized():
        return None
    try:
        context = ray.train.get_context()
        return context if context.get_world_size() == distributed.get_world_size() and ray.is_initialized() else None
    except RuntimeError:
        return None


def agree_on_rendezvous(context: Any) -> tuple[int, str, int, str]:
    """Gives all ranks their number, and the address, port and secret that rank 0 has chosen for their meeting."""
    address, port, secret = _all_gather((ray.util.get_node_ip_address(), free_port(), secrets.token_hex(32)))[0]
    size = context.get_world_size()
    is_one_host = context.get_local_world_size() == size
    return size, LOOPBACK if is_one_host else address, port, secret


def local_gpu() -> int:
    """Returns the place of this worker's GPU among those of all workers on its node, which Ray Train shows it."""
    if not (own := ray.get_gpu_ids()):
        raise InputError("use_gpu needs a GPU for each of Ray Train's workers. Set use_gpu in its ScalingConfig too.")
    return visible_gpus().index(str(own[0]))


def gather_shards(data: Any, timeout: float) -> Any:
    """Joins all ranks' shards of a Ray Dataset, of whatever sizes, as one source. An unsplit Dataset is read once."""
    if not is_from_ray(data):
        return data

    from shoal._data.ray_blocks import RayBlocks

    reads = is_shard(data) or ray.train.get_context().get_world_rank() == 0
    parts = [part for part in _all_gather(RayBlocks.of(data, timeout) if reads else None) if part is not None]
    references = [reference for part in parts for reference in part.references]
    return RayBlocks(parts[0].name, references, [size for part in parts for size in part.block_sizes], timeout)


def _all_gather(own: object) -> list[Any]:
    import torch.distributed

    gathered: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(gathered, ray.cloudpickle.dumps(own))
    return [ray.cloudpickle.loads(each) for each in gathered]
