"""TorchRec's tables, sharded among the workers by `DistributedModelParallel`.

The module keeps its own collections, whose weights a worker never touches. There, each one's `forward` calls its
sharded copy instead.
"""

from __future__ import annotations

import functools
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

from shoal import _core
from shoal._common.errors import InputError
from shoal._compat.torchrec import has_own_optimizer, make_topology
from shoal._engine.optimizers import NotInEngineError, TrainingConfig, engine_optimizer
from shoal.torch._nn.optimizers import group_of
from shoal.torch._nn.server_optimizer import ServerOptimizer
from shoal.torch._torchrec.modules import collected_weights, collections_of

Pieces = dict[str, list[tuple[list[int], Tensor]]]
"""For a table's weight or an optimizer's state of it: parts, each with its offsets in the whole."""

_FOR_LAYERS = 0.25
"""The share of a worker's memory that the planner leaves alone."""
_RULES = {"sgd": EmbOptimType.EXACT_SGD, "adagrad": EmbOptimType.EXACT_ADAGRAD, "adam": EmbOptimType.ADAM}


class _Sharder(EmbeddingBagCollectionSharder):  # type: ignore[misc]
    def sharding_types(self, compute_device_type: str) -> list[str]:
        """A replicated table would need a second optimizer."""
        return [each for each in super().sharding_types(compute_device_type) if each != "data_parallel"]


class Sharding:
    """The plan, which every host makes alike before its workers start."""

    def __init__(self, module: nn.Module, optimizer: Any, method: TrainingConfig, run: _core.Run) -> None:
        self.weights = collected_weights(module)
        self.collections = collections_of(module)
        self.holder = nn.ModuleList(self.collections.values())
        if run.dense_strategy == _core.Strategy.PS_ASYNC:
            raise InputError("TorchRec's shards are synchronous, so the layers cannot be asynchronous beside them.")
        if frozen := [name for name, each in self.weights.items() if not each.requires_grad]:
            raise InputError(f"{frozen[0]} is frozen, which a shard cannot be. Use sparse_arch=Arch.RingAllreduce.")
        self._rule, self._options = _choose_rule(optimizer, list(self.weights.values()), method)
        self.sharder = _Sharder(fused_params=_fused(self._options))

        kind = method.device or "cpu"
        local = len(run.ranks) if kind == "cuda" else run.all_workers
        if local * run.hosts != run.all_workers and kind == "cuda":
            raise InputError("on GPUs, TorchRec needs the same number of workers on each host.")
        topology = make_topology(run.all_workers, kind, local)
        rows, reserved = max(run.batch_size // run.all_workers, 1), FixedPercentageStorageReservation(_FOR_LAYERS)
        self.plan = EmbeddingShardingPlanner(topology, rows, storage_reservation=reserved).plan(
            self.holder, [self.sharder]
        )

    def rate(self) -> float | None:
        """If it follows the trainer's optimizer."""
        return self._rule.learning_rate() if self._rule else None

    def describe(self, workers: int) -> str:
        shards = [rank for tables in self.plan.plan.values() for each in tables.values() for rank in each.ranks]
        counts = ", ".join(str(shards.count(worker)) for worker in range(workers))
        is_own = all(map(has_own_optimizer, self.weights.values()))
        rule = "their own optimizers" if is_own else f"{self._options.name} at {self.rate() or self._options.lr:g}"
        return f"{len(self.weights)} tables under {rule}; the workers hold {counts} shards"


def _choose_rule(
    optimizer: Any, weights: list[Tensor], method: TrainingConfig
) -> tuple[ServerOptimizer | None, _core.OptimizerOptions]:
    """FBGEMM updates the rows in its backward pass. On CPUs it has no Adam."""
    is_plain = type(optimizer) in (torch.optim.SGD, torch.optim.Adagrad)
    follows = is_plain and all(group_of(optimizer, each) and not has_own_optimizer(each) for each in weights)
    if follows and method.sparse_optimizer is None and not method.sparse_optimizer_args:
        rule = ServerOptimizer(optimizer, weights, "TorchRec's tables", "sparse_optimizer to give them their own")
        options = rule.options
    else:
        try:
            rule = None
            chosen = engine_optimizer(method.sparse_optimizer or "adagrad", method.sparse_optimizer_args)
            options = chosen.for_tables()
        except NotInEngineError as lack:
            raise InputError(f"TorchRec's tables cannot be updated with {lack}.") from None
    is_known = options.name in _RULES and (options.name != "adam" or method.device == "cuda")
    if options.weight_decay or options.momentum or not is_known:
        raise InputError(
            "TorchRec's tables take SGD, Adagrad or, on GPUs, Adam, without momentum or weight_decay."
            " Set sparse_optimizer."
        )
    return rule, options


def _fused(options: _core.OptimizerOptions) -> dict[str, Any]:
    settings = {
        "learning_rate": options.lr,
        "eps": options.epsilon or 1e-10,
        "beta1": options.beta1,
        "beta2": options.beta2,
    }
    return {"optimizer": _RULES[options.name], **settings}


class Shards:
    """One worker's. All workers make them together, once they are a process group."""

    def __init__(self, sharding: Sharding, device: torch.device, seed: int) -> None:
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
        self.fill([{name: [([0, 0], each)] for name, each in sharding.weights.items() if not each.is_meta}])
        self._has_stepped = False

    def follow(self, steps_taken: int, rate_factor: float) -> None:
        """Gives FBGEMM the schedule's rate and, at first, the count of steps, which is not in its optimizer's state."""
        if not self._has_stepped:
            self._model.fused_optimizer.set_optimizer_step(steps_taken)
            self._has_stepped = True
            self._own_rates = [group["lr"] for group in self._model.fused_optimizer.param_groups]
        rate = self._sharding.rate()
        rates = [rate_factor * (own if rate is None else rate) for own in self._own_rates]
        if rates != [group["lr"] for group in self._model.fused_optimizer.param_groups]:
            for group, own in zip(self._model.fused_optimizer.param_groups, rates, strict=True):
                group["lr"] = own
            # That is how it hands the rate on.
            self._model.fused_optimizer.step()

    def pieces(self) -> Pieces:
        """This worker's own."""
        return {name: pieces for name, each in self._tensors.items() if (pieces := _pieces_of(each))}

    @torch.no_grad()
    def fill(self, sources: Iterable[Mapping[str, Any]]) -> None:
        """From pieces that were cut for any number of workers."""
        own = self.pieces()
        for source in sources:
            for name in own.keys() & source.keys():
                for target in own[name]:
                    for piece in source[name]:
                        _copy_overlap(*target, *piece)

    @torch.no_grad()
    def gather(self) -> dict[str, Tensor]:
        """The whole weights, for the first worker. All call it together."""
        rank, wholes = dist.get_rank(), {}
        for name, like in self._sharding.weights.items():
            own = {tuple(offsets): tensor for offsets, tensor in _pieces_of(self._tensors[name])}
            if rank == 0:
                wholes[name] = torch.empty(like.shape, dtype=like.dtype)
            for shard in self._tensors[name].metadata().shards_metadata:
                owner, tensor = shard.placement.rank(), own.get(tuple(shard.shard_offsets))
                if rank == owner != 0 and tensor is not None:
                    dist.send(tensor.to(self._device, like.dtype).contiguous(), 0)
                elif rank == 0:
                    if tensor is None:
                        tensor = torch.empty(shard.shard_sizes, dtype=like.dtype, device=self._device)
                        dist.recv(tensor, owner)
                    _copy_overlap([0, 0], wholes[name], shard.shard_offsets, tensor)
        return wholes


def _look_up(sharded: nn.Module, features: Any) -> Any:
    return sharded(features).wait()


def _pieces_of(tensor: Any) -> list[tuple[list[int], Tensor]]:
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
