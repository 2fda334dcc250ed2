"""DeepFM in PyTorch as an expert writes it: one table for all columns, sparse gradients and fused Adam.

Batches are made before the clock starts, and the first steps are not timed. Prints rows a second as JSON.
"""

import argparse
import json
import os
import tempfile
import time
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

from workloads import DENSE_COLUMNS, WORKLOADS, Workload

WARM_UP_STEPS = 3


class JointTable(nn.Embedding):
    offsets: torch.Tensor

    def __init__(self, work: Workload, width: int | None = None) -> None:
        super().__init__(sum(work.sizes), width or work.dim + 1, sparse=True)
        self.register_buffer("offsets", torch.tensor([0, *np.cumsum(work.sizes)[:-1]]))
        nn.init.normal_(self.weight, std=0.01)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input + self.offsets)


class TunedDeepFM(nn.Module):
    def __init__(self, work: Workload, table: nn.Module) -> None:
        super().__init__()
        self.table = table
        width = len(work.sizes) * work.dim + DENSE_COLUMNS
        layers: list[nn.Module] = []
        for units in work.hidden:
            layers += [nn.Linear(width, units), nn.ReLU(inplace=True)]
            width = units
        self.deep = nn.Sequential(*layers, nn.Linear(width, 1))
        self.wide = nn.Linear(DENSE_COLUMNS, 1, bias=False)

    def forward(self, ids: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
        rows = self.table(ids)
        linear, vectors = rows.split([1, rows.shape[2] - 1], dim=2)
        pairs = 0.5 * (vectors.sum(1).square() - vectors.square().sum(1)).sum(1, keepdim=True)
        deep = self.deep(torch.cat([vectors.flatten(1), dense], 1))
        logits: torch.Tensor = linear.sum(1) + self.wide(dense) + pairs + deep
        return logits.squeeze(1)


class TwinOnIds(nn.Module):
    def __init__(self, twin: Any) -> None:
        super().__init__()
        self.twin = twin

    def forward(self, ids: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.twin.logits(dense, ids)
        return logits.squeeze(1)


def tuned_twin(name: str, work: Workload) -> tuple[JointTable, nn.Module]:
    """One of `shoal.torch`'s models, with PyTorch's own table in place of Shoal's."""
    import shoal.torch

    dense = [shoal.DenseFeat("dense", DENSE_COLUMNS)]
    sparse = [shoal.SparseFeat(f"C{i}", work.dim) for i in range(len(work.sizes))]
    twin = getattr(shoal.torch, name)(dense, sparse, *([] if name in ("LR", "FM") else [work.hidden]))
    table = twin.table = JointTable(work, twin.table.embedding_dim)
    return table, TwinOnIds(twin)


def make_batch(work: Workload, rows: int, rng: np.random.Generator) -> list[torch.Tensor]:
    """Ids follow Zipf's law, scattered over each column's range."""
    sizes = np.array(work.sizes)
    ranks = np.floor((sizes + 1.0) ** rng.random((rows, len(sizes)))).astype(np.int64) - 1
    dense = rng.random((rows, DENSE_COLUMNS), dtype=np.float32)
    label = (rng.random(rows) < 0.25).astype(np.float32)
    return [torch.from_numpy(array) for array in (ranks * 2654435761 % sizes, dense, label)]


def measure(rank: int, args: argparse.Namespace, meeting_place: str) -> None:
    torch.set_num_threads(args.threads)
    work = WORKLOADS[args.workload]
    table = JointTable(work)
    model: nn.Module = TunedDeepFM(work, table)
    if args.twin:
        table, model = tuned_twin(args.twin, work)
    layers = [each for each in model.parameters() if each is not table.weight]
    optimizers = [torch.optim.Adagrad([table.weight]), torch.optim.Adam(layers, fused=True)]
    module: nn.Module = model
    if args.workers > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", f"file://{meeting_place}/store", rank=rank, world_size=args.workers)
        module = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)

    rng = np.random.default_rng(rank)
    batches = [make_batch(work, work.batch // args.workers, rng) for _ in range(WARM_UP_STEPS + work.steps)]
    start = 0.0
    for step, (sparse, dense, label) in enumerate(batches):
        if step == WARM_UP_STEPS:
            start = time.perf_counter()
        torch.autograd.backward(nn.functional.binary_cross_entropy_with_logits(module(sparse, dense), label))
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    if rank == 0:
        print(json.dumps({"rows_per_second": work.rows / (time.perf_counter() - start)}))
    if args.workers > 1:
        dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--workers", type=int, default=1, help="processes under DistributedDataParallel")
    parser.add_argument("--threads", type=int, default=1, help="for each worker")
    parser.add_argument("--twin", help="a class of shoal.torch to train instead")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.workers == 1:
            measure(0, args, folder)
        else:
            torch.multiprocessing.spawn(measure, (args, folder), nprocs=args.workers)  # type: ignore[attr-defined, no-untyped-call]


if __name__ == "__main__":
    main()
