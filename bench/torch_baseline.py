"""DeepFM in PyTorch as an expert writes it: one table for all columns, sparse gradients and fused Adam.

Batches are made before the clock starts, and the first steps are not timed. Prints rows a second as JSON.
"""

import argparse
import functools
import json
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

from workloads import DENSE_COLUMNS, WORKLOADS, Workload

WARM_UP_STEPS = 3
PREDICTING_BATCHES = (256, 1024, 4096)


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
        return self.head(self.table(ids), dense)

    def head(self, rows: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
        """All that follows the look-up, which `torch.compile` cannot take with sparse gradients."""
        linear, vectors = self.weights_and_vectors(rows)
        pairs = 0.5 * (vectors.sum(1).square() - vectors.square().sum(1)).sum(1, keepdim=True)
        deep = self.deep(torch.cat([vectors.flatten(1), dense], 1))
        logits: torch.Tensor = linear.sum(1) + self.wide(dense) + pairs + deep
        return logits.squeeze(1)

    def weights_and_vectors(self, rows: torch.Tensor) -> Sequence[torch.Tensor]:
        return torch.split(rows, [1, rows.shape[2] - 1], dim=2)

    def compile_head(self) -> None:
        self.head = torch.compile(self.head)  # type: ignore[method-assign]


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


def rank_and_workers() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def make_batches(work: Workload) -> list[list[torch.Tensor]]:
    """This worker's share of each."""
    rank, workers = rank_and_workers()
    rng = np.random.default_rng(rank)
    return [make_batch(work, work.batch // workers, rng) for _ in range(WARM_UP_STEPS + work.steps)]


def make_optimizers(model: nn.Module, table: nn.Embedding) -> list[torch.optim.Optimizer]:
    layers = [each for each in model.parameters() if each is not table.weight]
    return [torch.optim.Adagrad([table.weight], fused=not table.sparse), torch.optim.Adam(layers, fused=True)]


def steps_per_second(
    module: nn.Module, optimizers: Sequence[torch.optim.Optimizer], batches: Sequence[Any], precision: str = "fp32"
) -> float:
    start = 0.0
    for step, (sparse, dense, label) in enumerate(batches):
        if step == WARM_UP_STEPS:
            start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            logits = module(sparse, dense)
        torch.autograd.backward(nn.functional.binary_cross_entropy_with_logits(logits, label))
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return (len(batches) - WARM_UP_STEPS) / (time.perf_counter() - start)


def training_rate(work: Workload, model: nn.Module, table: JointTable, precision: str = "fp32") -> float:
    """In rows a second. If this process is in a group, they all train together, under DistributedDataParallel."""
    module = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False) if dist.is_initialized() else model
    return work.batch * steps_per_second(module, make_optimizers(model, table), make_batches(work), precision)


def predicting_rate(work: Workload, precision: str, compiled: bool) -> float:
    """In rows a second, with the batch size that a short trial finds best. Workers each score a share of the rows."""
    rank, workers = rank_and_workers()
    ids, dense, _ = make_batch(work, max(work.rows // workers, max(PREDICTING_BATCHES)), np.random.default_rng(rank))
    model = TunedDeepFM(work, JointTable(work)).eval()
    if precision == "bf16":
        model, dense = model.bfloat16(), dense.bfloat16()
    elif precision == "int8":
        model.deep = torch.ao.quantization.quantize_dynamic(model.deep, {nn.Linear})  # type: ignore[no-untyped-call]

    def rate(module: Callable[..., torch.Tensor], batch: int, rows: int) -> float:
        rows = min(rows, len(ids)) // batch * batch
        batches = list(zip(torch.split(ids[:rows], batch), torch.split(dense[:rows], batch), strict=True))
        for _ in range(WARM_UP_STEPS):
            module(*batches[0])
        wait_for_all()
        start = time.perf_counter()
        for each in batches:
            module(*each).sigmoid_()
        wait_for_all()
        return workers * rows / (time.perf_counter() - start)

    with torch.inference_mode():
        best = max(PREDICTING_BATCHES, key=lambda batch: rate(model, batch, 4 * max(PREDICTING_BATCHES)))
        return rate(torch.compile(model) if compiled else model, best, len(ids))


def wait_for_all() -> None:
    if dist.is_initialized():
        dist.barrier()


def _as_worker(rank: int, workers: int, folder: str, function: Callable[[], object]) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=workers)
    result = function()
    if rank == 0:
        print(json.dumps(result))
    dist.destroy_process_group()


def print_from_workers(workers: int, function: Callable[[], object]) -> None:
    """Calls it in each process of a new group, or in this one alone, and prints the first one's result as JSON."""
    if workers == 1:
        print(json.dumps(function()))
        return
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_as_worker, (workers, folder, function), nprocs=workers)  # type: ignore[attr-defined, no-untyped-call]


def measure(args: argparse.Namespace) -> dict[str, float]:
    torch.set_num_threads(args.threads)
    work = WORKLOADS[args.workload]
    table = JointTable(work)
    model: nn.Module = TunedDeepFM(work, table)
    if args.twin:
        table, model = tuned_twin(args.twin, work)
    return {"rows_per_second": training_rate(work, model, table)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--workers", type=int, default=1, help="processes under DistributedDataParallel")
    parser.add_argument("--threads", type=int, default=1, help="for each worker")
    parser.add_argument("--twin", help="a class of shoal.torch to train instead")
    args = parser.parse_args()
    print_from_workers(args.workers, functools.partial(measure, args))


if __name__ == "__main__":
    main()
