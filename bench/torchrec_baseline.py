"""The tuned DeepFM on FBGEMM's tables, which run Adagrad inside the backward pass.

One process calls FBGEMM's module directly, which spares it TorchRec's wrappers. Workers shard the tables with TorchRec.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
import torchrec
from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm
from torch import nn
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward

from torch_baseline import TunedDeepFM, make_batches, steps_per_second
from workloads import SPARSE_NAMES, Workload

TABLE_RATE = 0.01
# FBGEMM takes only widths that are multiples of 4. Padding spares the linear weights a look-up of their own.
PADDING = 3


class PaddedDeepFM(TunedDeepFM):
    def weights_and_vectors(self, rows: torch.Tensor) -> Sequence[torch.Tensor]:
        return torch.split(rows, [1, rows.shape[2] - 1 - PADDING, PADDING], dim=2)[:2]


class FusedTables(nn.Module):
    def __init__(self, work: Workload) -> None:
        super().__init__()
        place = (fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)
        self.bags = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
            [(size, work.dim + 1 + PADDING, *place) for size in work.sizes],
            optimizer=fbgemm.OptimType.EXACT_ADAGRAD,
            learning_rate=TABLE_RATE,
            bounds_check_mode=fbgemm.BoundsCheckMode.NONE,
        )
        self.bags.init_embedding_weights_uniform(-0.01, 0.01)

    def forward(self, ids: Any) -> Any:
        return self.bags(ids.values(), ids.offsets()).unflatten(1, (len(SPARSE_NAMES), -1))


class ShardedTables(nn.Module):
    def __init__(self, work: Workload) -> None:
        super().__init__()
        tables = [
            torchrec.EmbeddingBagConfig(
                size, work.dim + 1 + PADDING, name, feature_names=[name], weight_init_min=-0.01, weight_init_max=0.01
            )
            for name, size in zip(SPARSE_NAMES, work.sizes, strict=True)
        ]
        self.bags = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
        apply_optimizer_in_backward(torch.optim.Adagrad, self.bags.parameters(), {"lr": TABLE_RATE})

    def forward(self, ids: Any) -> Any:
        return self.bags(ids).values().unflatten(1, (len(SPARSE_NAMES), -1))


def sharded(model: nn.Module) -> Any:
    sharders = [EmbeddingBagCollectionSharder()]
    whole_tables = ParameterConstraints(sharding_types=["table_wise"], compute_kernels=["fused"])
    planner = EmbeddingShardingPlanner(
        Topology(dist.get_world_size(), "cpu"), constraints=dict.fromkeys(SPARSE_NAMES, whole_tables)
    )
    plan = planner.collective_plan(model, sharders, dist.group.WORLD)
    return torchrec.distributed.DistributedModelParallel(
        model, device=torch.device("cpu"), plan=plan, sharders=sharders
    )


def jagged(ids: torch.Tensor) -> Any:
    lengths, offsets = torch.ones(ids.numel(), dtype=torch.int64), torch.arange(ids.numel() + 1)
    return torchrec.KeyedJaggedTensor(SPARSE_NAMES, ids.T.flatten(), lengths=lengths, offsets=offsets).sync()


def training_rate(work: Workload, precision: str, compiled: bool) -> float:
    """In rows a second."""
    model = PaddedDeepFM(work, ShardedTables(work) if dist.is_initialized() else FusedTables(work))
    if compiled:
        model.compile_head()
    module = sharded(model) if dist.is_initialized() else model
    optimizer = torch.optim.Adam([*model.deep.parameters(), *model.wide.parameters()], fused=True)
    batches = [(jagged(ids), dense, label) for ids, dense, label in make_batches(work)]
    return work.batch * steps_per_second(module, [optimizer], batches, precision)
