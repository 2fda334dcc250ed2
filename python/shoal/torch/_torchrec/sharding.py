"""Shards TorchRec's tables among the workers with `DistributedModelParallel`.

The module keeps its own collections, whose weights a worker never touches. In a worker, the `forward` of each
collection calls its sharded copy instead.
"""

from __future__ import annotations

import functools
import json
import os
import time
from collections.abc import Iterable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torch import Tensor, nn
from torchrec.distributed import DistributedModelParallel, ShardingEnv
from torchrec.distributed.comm_ops import set_gradient_division
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner
from torchrec.distributed.planner.storage_reservations import FixedPercentageStorageReservation
from torchrec.distributed.planner.types import PlannerError

from shoal import _core
from shoal._common.errors import InputError, ResourceError
from shoal._common.gpus import mig_instances, select_gpu
from shoal._compat.torchrec import assuming_optimizer, has_own_optimizer, make_topology
from shoal._engine.optimizers import TORCH_NAMES, NotInEngineError, engine_optimizer
from shoal._engine.training_config import TrainingConfig
from shoal.torch._nn.optimizers import group_of
from shoal.torch._nn.server_optimizer import ServerOptimizer
from shoal.torch._torchrec.modules import collection_weights, collections_of

Shards = dict[str, list[tuple[list[int], Tensor]]]
"""The shards of each table's weight and optimizer state by name, each with its offsets in the whole tensor."""

_RESERVED_MEMORY = 0.25
"""The share of a worker's memory that the planner leaves alone."""
_FUSED_OPTIMIZERS = {"sgd": EmbOptimType.EXACT_SGD, "adagrad": EmbOptimType.EXACT_ADAGRAD, "adam": EmbOptimType.ADAM}
_POLL_SECONDS = 0.01


class _Sharder(EmbeddingBagCollectionSharder):  # type: ignore[misc]
    """A TorchRec sharder that never replicates a table, because a replicated table would need a second optimizer."""

    def sharding_types(self, compute_device_type: str) -> list[str]:
        return [each for each in super().sharding_types(compute_device_type) if each != "data_parallel"]


class ShardingPlan:
    """Plans which worker holds which shard of TorchRec's tables. All hosts make the same plan before workers start."""

    def __init__(self, module: nn.Module, optimizer: Any, config: TrainingConfig, run: _core.Run) -> None:
        self.weights = collection_weights(module)
        self.collections = collections_of(module)
        self.holder = nn.ModuleList(self.collections.values())
        if run.dense_strategy == _core.Strategy.PS_ASYNC:
            raise InputError("TorchRec's shards are synchronous, so the layers cannot be asynchronous beside them.")
        if frozen := [name for name, each in self.weights.items() if not each.requires_grad]:
            raise InputError(f"{frozen[0]} is frozen, which a shard cannot be. Use sparse_arch=Arch.RingAllreduce.")
        self._followed, self._options = _choose_optimizer(optimizer, list(self.weights.values()), config)
        self.sharder = _Sharder(fused_params=_fused_params(self._options))

        kind = config.device or "cpu"
        local = len(run.ranks) if kind == "cuda" else run.all_workers
        if local * run.hosts != run.all_workers and kind == "cuda":
            raise InputError("on GPUs, TorchRec needs the same number of workers on each host.")
        if kind == "cuda" and run.all_workers > 1 and mig_instances():
            raise InputError("TorchRec's shards need NCCL, which does not connect MIG instances. Use one worker.")
        # All hosts must plan with the same figures.
        memory = json.loads(run.broadcast(json.dumps(_worker_memory(run, kind) if run.rank == 0 else 0).encode()))
        topology = make_topology(run.all_workers, kind, local, *memory)
        rows, reserved = max(run.batch_size // run.all_workers, 1), FixedPercentageStorageReservation(_RESERVED_MEMORY)
        planner = EmbeddingShardingPlanner(topology, rows, storage_reservation=reserved)
        try:
            with assuming_optimizer(self.weights.values(), getattr(torch.optim, TORCH_NAMES[self._options.name])):
                self.plan = planner.plan(self.holder, [self.sharder])
        except PlannerError as error:
            raise ResourceError(
                f"TorchRec finds no plan for tables of {sum(each.nbytes for each in self.weights.values()):,} bytes and"
                f" their state under {self._options.name}, on workers that each have {memory[0]:,} bytes on a GPU and"
                f' {memory[1]:,} on the host. Use more hosts or GPUs, smaller tables, or sparse_optimizer="sgd".'
            ) from error

    def shard(self, device: torch.device, seed: int) -> ShardedTables:
        return ShardedTables(self, device, seed)

    def learning_rate(self) -> float | None:
        """Returns the present rate of the trainer's optimizer, if the tables follow that."""
        return self._followed.learning_rate() if self._followed else None

    def describe(self, workers: int) -> str:
        shards = [rank for tables in self.plan.plan.values() for each in tables.values() for rank in each.ranks]
        counts = ", ".join(str(shards.count(worker)) for worker in range(workers))
        is_own = all(map(has_own_optimizer, self.weights.values()))
        optimizer = (
            "their own optimizers"
            if is_own
            else f"{self._options.name} at {self.learning_rate() or self._options.lr:g}"
        )
        return f"{len(self.weights)} tables under {optimizer}; the workers hold {counts} shards"


def _worker_memory(run: _core.Run, kind: str) -> tuple[int, int]:
    """Returns the bytes that each worker of this host has: those free on the fullest GPU, and its part of the RAM."""
    workers = len(run.ranks)
    of_host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // workers
    if kind != "cuda":
        return 0, of_host
    channel = _core.Channel(workers)

    def measure(worker: int) -> None:
        channel.send(worker, str(torch.cuda.mem_get_info(select_gpu(worker))[0]).encode())

    # Forks ask, because this process must not start CUDA before it forks the workers.
    timeout, began_at = run.options.timeout, time.monotonic()
    forks = [_core.ChildProcess.fork(functools.partial(measure, worker), timeout) for worker in range(workers)]
    while not all(each.ending() for each in forks) and time.monotonic() < began_at + timeout:
        time.sleep(_POLL_SECONDS)
    if not all(free := [channel.receive(worker) for worker in range(workers)]):
        raise ResourceError("a GPU does not tell how much of its memory is free. Check nvidia-smi.")
    return min(map(int, free)), of_host


def _choose_optimizer(
    optimizer: Any, weights: list[Tensor], config: TrainingConfig
) -> tuple[ServerOptimizer | None, _core.OptimizerOptions]:
    """Chooses the optimizer with which FBGEMM updates the rows in its backward pass. On CPUs it has no Adam."""
    is_plain = type(optimizer) in (torch.optim.SGD, torch.optim.Adagrad)
    follows = is_plain and all(group_of(optimizer, each) and not has_own_optimizer(each) for each in weights)
    if follows and not config.has_sparse_optimizer:
        followed = ServerOptimizer(optimizer, weights, "TorchRec's tables", "sparse_optimizer to give them their own")
        options = followed.options
    else:
        try:
            followed = None
            options = engine_optimizer(*config.optimizer_of_moved_tables()).for_tables()
        except NotInEngineError as lack:
            raise InputError(f"TorchRec's tables cannot be updated with {lack}.") from None
    if not _can_fuse(options, config.device):
        raise InputError(
            "TorchRec's tables take SGD, Adagrad or, on GPUs, Adam, without momentum or weight_decay."
            " Set sparse_optimizer."
        )
    return followed, options


def _can_fuse(options: _core.OptimizerOptions, device: str | None) -> bool:
    is_known = options.name in _FUSED_OPTIMIZERS and (options.name != "adam" or device == "cuda")
    return is_known and not options.weight_decay and not options.momentum


def _fused_params(options: _core.OptimizerOptions) -> dict[str, Any]:
    settings = {
        "learning_rate": options.lr,
        "eps": options.epsilon or 1e-10,
        "beta1": options.beta1,
        "beta2": options.beta2,
    }
    return {"optimizer": _FUSED_OPTIMIZERS[options.name], **settings}


class ShardedTables:
    """Holds one worker's shards of TorchRec's tables. All workers construct theirs together, in a process group."""

    def __init__(self, sharding: ShardingPlan, device: torch.device, seed: int) -> None:
        self._sharding, self._device = sharding, device
        # Each worker's loss is already weighted by its share of the batch.
        set_gradient_division(False)
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(seed)
            self._model = DistributedModelParallel(
                sharding.holder,
                ShardingEnv.from_process_group(dist.group.WORLD),
                device,
                sharding.plan,
                [sharding.sharder],
                init_data_parallel=False,
            )
        self._tensors: dict[str, Any] = {}
        for (prefix, whole), sharded in zip(sharding.collections.items(), self._model.module, strict=True):
            whole.forward = functools.partial(_look_up, sharded)
            states = sharded.fused_optimizer.state_dict()["state"]
            for name, weight in sharded.state_dict().items():
                own = {f"{name}/{key}": value for key, value in states.get(name, {}).items()}
                self._tensors.update({f"{prefix}.{key}": each for key, each in {name: weight, **own}.items()})
        self.load([{name: [([0, 0], each)] for name, each in sharding.weights.items() if not each.is_meta}])
        self._has_stepped = False

    def set_learning_rate(self, steps_taken: int, rate_factor: float) -> None:
        """Gives FBGEMM the schedule's rate and, at first, the count of steps, which is not in its optimizer's state."""
        if not self._has_stepped:
            self._model.fused_optimizer.set_optimizer_step(steps_taken)
            self._has_stepped = True
            self._own_rates = [group["lr"] for group in self._model.fused_optimizer.param_groups]
        rate = self._sharding.learning_rate()
        rates = [rate_factor * (own if rate is None else rate) for own in self._own_rates]
        if rates != [group["lr"] for group in self._model.fused_optimizer.param_groups]:
            for group, own in zip(self._model.fused_optimizer.param_groups, rates, strict=True):
                group["lr"] = own
            # A step of the fused optimizer only passes the rates on to FBGEMM.
            self._model.fused_optimizer.step()

    def _flush(self) -> None:
        """Writes the rows in a GPU's cache back to the tables that lie in the host's memory."""
        for sharded in self._model.module:
            # This is TorchRec's public way to flush. The tensors are those that `_tensors` has already.
            sharded.state_dict()
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)

    def local_shards(self) -> Shards:
        self._flush()
        return {name: shards for name, each in self._tensors.items() if (shards := _shards_of(each))}

    @torch.no_grad()
    def load(self, sources: Iterable[Mapping[str, Any]]) -> None:
        """Copies in the parts of saved shards that this worker holds. Any number of workers may have saved them."""
        own = self.local_shards()
        for source in sources:
            for name in own.keys() & source.keys():
                for target in own[name]:
                    for shard in source[name]:
                        _copy_overlap(*target, *shard)

    @torch.no_grad()
    def gather(self) -> dict[str, Tensor]:
        """Returns the whole weights on the first worker, and nothing on the others. All call it together."""
        self._flush()
        rank, weights = dist.get_rank(), {}
        for name, like in self._sharding.weights.items():
            own = {tuple(offsets): tensor for offsets, tensor in _shards_of(self._tensors[name])}
            if rank == 0:
                weights[name] = torch.empty(like.shape, dtype=like.dtype)
            for shard in self._tensors[name].metadata().shards_metadata:
                owner, tensor = shard.placement.rank(), own.get(tuple(shard.shard_offsets))
                if rank == owner != 0 and tensor is not None:
                    dist.send(tensor.to(self._device, like.dtype).contiguous(), 0)
                elif rank == 0:
                    if tensor is None:
                        tensor = torch.empty(shard.shard_sizes, dtype=like.dtype, device=self._device)
                        dist.recv(tensor, owner)
                    _copy_overlap([0, 0], weights[name], shard.shard_offsets, tensor)
        return weights


def _look_up(sharded: nn.Module, features: Any) -> Any:
    return sharded(features).wait()


def _shards_of(tensor: Any) -> list[tuple[list[int], Tensor]]:
    if hasattr(tensor, "local_shards"):
        return [(list(shard.metadata.shard_offsets), shard.tensor) for shard in tensor.local_shards()]
    return [([0] * tensor.dim(), tensor)] if isinstance(tensor, Tensor) else []


def _copy_overlap(at: list[int], target: Tensor, offsets: list[int], source: Tensor) -> None:
    for axis, (ours, theirs) in enumerate(zip(at, offsets, strict=True)):
        first = max(ours, theirs)
        size = min(ours + target.shape[axis], theirs + source.shape[axis]) - first
        if size <= 0:
            return
        target, source = target.narrow(axis, first - ours, size), source.narrow(axis, first - theirs, size)
    target.copy_(source)
