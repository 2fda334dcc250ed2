"""MMoE and DIN in tuned PyTorch and in DeepCTR-Torch. Prints the rows a second of each setting as JSON.

The PyTorch modules are written by hand, and compute what Shoal's graphs do. All have Shoal's default sizes, and train
on the first of the rows that rankers.py has put in the working folder.
"""

import argparse
import contextlib
import functools
import itertools
import os
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from deepctr_baseline import import_deepctr
from deepctr_pipeline import MOST_DENSE_ROWS, compile_for_speed
from histories import HistoryRows, deepctr_din
from shoal import _core
from torch_baseline import WARM_UP_STEPS, make_optimizers, print_from_workers, rank_and_workers, steps_per_second
from workloads import DENSE_COLUMNS, SPARSE_NAMES

SIZES = _core.ModelOptions()
BATCH = 512
LABELS = 2


def mlp(sizes: Sequence[int]) -> list[nn.Module]:
    return [each for pair in itertools.pairwise(sizes) for each in (nn.Linear(*pair), nn.ReLU(inplace=True))]


class TunedModel(nn.Module):
    """`head` is all that follows the look-up, which `torch.compile` cannot take with sparse gradients."""

    head: Any

    def __init__(self, ids: int, is_sparse: bool) -> None:
        super().__init__()
        self.table = nn.Embedding(ids, SIZES.dim, sparse=is_sparse)
        nn.init.normal_(self.table.weight, std=0.01)

    def forward(self, ids: Tensor, others: Tensor) -> Tensor:
        logits: Tensor = self.head(self.table(ids), others)
        return logits


class TunedMMoE(TunedModel):
    def __init__(self, ids: int, is_sparse: bool) -> None:
        super().__init__(ids, is_sparse)
        width = len(SPARSE_NAMES) * SIZES.dim + DENSE_COLUMNS
        self.gates = nn.Linear(width, LABELS * SIZES.experts, bias=False)
        self.first = nn.Sequential(*mlp([width, SIZES.experts * SIZES.hidden[0]]))
        self.experts = nn.ModuleList(nn.Sequential(*mlp(SIZES.hidden)) for _ in range(SIZES.experts))
        tower = [SIZES.hidden[-1], *SIZES.tower]
        self.towers = nn.ModuleList(nn.Sequential(*mlp(tower), nn.Linear(tower[-1], 1)) for _ in range(LABELS))

    def head(self, rows: Tensor, dense: Tensor) -> Tensor:
        x = torch.cat([rows.flatten(1), dense], 1)
        gates = self.gates(x).view(-1, LABELS, SIZES.experts).softmax(2)
        inputs = self.first(x).chunk(SIZES.experts, 1)
        experts = torch.stack([expert(own) for expert, own in zip(self.experts, inputs, strict=True)], 1)
        mixtures = torch.bmm(gates, experts).unbind(1)
        return torch.cat([tower(own) for tower, own in zip(self.towers, mixtures, strict=True)], 1)


class TunedDIN(TunedModel):
    """Its ids are those of the user, the item and the padded history."""

    def __init__(self, ids: int, is_sparse: bool) -> None:
        super().__init__(ids, is_sparse)
        self.query = nn.Linear(SIZES.dim, SIZES.attention[0])
        self.keys = nn.Linear(2 * SIZES.dim, SIZES.attention[0], bias=False)
        self.attention = nn.Sequential(nn.ReLU(inplace=True), *mlp(SIZES.attention), nn.Linear(SIZES.attention[-1], 1))
        self.deep = nn.Sequential(*mlp([4 * SIZES.dim, *SIZES.hidden]), nn.Linear(SIZES.hidden[-1], 1))

    def head(self, rows: Tensor, is_item: Tensor) -> Tensor:
        user, item, keys = torch.split(rows, [1, 1, is_item.shape[1]], 1)
        weights = self.attention(self.keys(torch.cat([keys, keys * item], 2)) + self.query(item))
        return self.top(user.squeeze(1), item.squeeze(1), (keys * (weights * is_item.unsqueeze(2))).sum(1))

    def top(self, user: Tensor, item: Tensor, interest: Tensor) -> Tensor:
        logits: Tensor = self.deep(torch.cat([user, item, interest, interest * item], 1))
        return logits.squeeze(1)


class PackedDIN(TunedDIN):
    """It does no work for padding. Its ids are all users, all items, and then all histories, whose rows it is told."""

    def head(self, rows: Tensor, owners: Tensor) -> Tensor:
        count = (len(rows) - len(owners)) // 2
        user, item, keys = torch.split(rows, [count, count, len(owners)])
        of_keys = self.keys(torch.cat([keys, keys * item.index_select(0, owners)], 1))
        weights = self.attention(of_keys + self.query(item).index_select(0, owners))
        return self.top(user, item, torch.zeros_like(item).index_add_(0, owners, keys * weights))


def torch_batch(model: str, rows: dict[str, Any], sizes: Any) -> list[Tensor]:
    if model == "mmoe":
        arrays = [rows["ids"] + sizes.cumsum() - sizes, rows["dense"]]
    elif model == "din":
        arrays = [np.column_stack([rows["user"] + sizes[1], rows["item"], rows["history"]]), rows["history"] > 0]
    else:
        owners, places = rows["history"].nonzero()
        arrays = [np.concatenate([rows["user"] + sizes[1], rows["item"], rows["history"][owners, places]]), owners]
    return [torch.from_numpy(np.ascontiguousarray(each)) for each in (*arrays, rows["label"].astype(np.float32))]


def torch_rate(model: str, rows: dict[str, Any], sizes: Any, is_sparse: bool, is_compiled: bool) -> float:
    tuned = {"mmoe": TunedMMoE, "din": TunedDIN, "packed din": PackedDIN}[model](sizes.sum(), is_sparse)
    if is_compiled:
        tuned.head = torch.compile(tuned.head, dynamic=None if model == "packed din" else False)
    rank, workers = rank_and_workers()
    size = BATCH // workers
    starts = range(rank * size, len(rows["label"]), BATCH)
    batches = [torch_batch(model, {key: own[at : at + size] for key, own in rows.items()}, sizes) for at in starts]
    module = nn.parallel.DistributedDataParallel(tuned, broadcast_buffers=False) if dist.is_initialized() else tuned
    return BATCH * steps_per_second(module, make_optimizers(tuned, tuned.table), batches)


def deepctr_rate(model: str, rows: dict[str, Any], sizes: Any, is_sparse: bool, is_compiled: bool) -> float:
    """It has no penalties, and ReLU in DIN's attention, both of which are faster than its defaults."""
    (inputs, models), sizes = import_deepctr(), sizes.tolist()
    if model == "mmoe":
        columns = [inputs.SparseFeat(name, size, SIZES.dim) for name, size in zip(SPARSE_NAMES, sizes, strict=True)]
        layers = {"expert_dnn_hidden_units": SIZES.hidden, "gate_dnn_hidden_units": (), "num_experts": SIZES.experts}
        columns.append(inputs.DenseFeat("dense", DENSE_COLUMNS))
        peer = models.MMOE(columns, **layers, tower_dnn_hidden_units=SIZES.tower, l2_reg_linear=0, l2_reg_embedding=0)
        arrays, loss = [rows["ids"], rows["dense"]], ["binary_crossentropy"] * LABELS
    else:
        layers = {"dnn_hidden_units": SIZES.hidden, "att_hidden_size": SIZES.attention, "att_activation": "relu"}
        peer = deepctr_din(sizes[0], sizes[1], SIZES.dim, **layers, l2_reg_embedding=0)
        arrays, loss = list(HistoryRows(**rows).for_deepctr().values()), ["binary_crossentropy"]
    compile_for_speed(peer, loss if len(loss) > 1 else loss[0], MOST_DENSE_ROWS if is_sparse else sys.maxsize)
    if is_compiled:
        peer.attention.forward = torch.compile(peer.attention.forward, dynamic=False)
    arrays = [each.astype(np.float32) for each in (*arrays, rows["label"])]
    for part in (slice(WARM_UP_STEPS * BATCH), slice(WARM_UP_STEPS * BATCH, None)):
        *x, y = (each[part] for each in arrays)
        start = time.perf_counter()
        with contextlib.redirect_stdout(sys.stderr):
            peer.fit(x, y, batch_size=BATCH, verbose=0)
    return len(y) / (time.perf_counter() - start)


def rates(args: argparse.Namespace) -> dict[str, float]:
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    figures = {}
    for setting in args.settings:
        model, gradients, mode = setting.split(", ")
        rows = dict(np.load(f"{model.split()[-1]}.npz"))
        sizes = rows.pop("sizes")
        torch.compiler.reset()
        rate = torch_rate if args.peer == "torch" else deepctr_rate
        figures[setting] = rate(model, rows, sizes, gradients == "sparse", mode == "compiled")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["torch", "deepctr"])
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1, help="for each worker")
    parser.add_argument("settings", nargs="+", help="such as 'mmoe, sparse, eager' or 'packed din, dense, compiled'")
    args = parser.parse_args()
    # Spares the compiler a trial build and a new process for each instruction set that the CPU reports.
    os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
    print_from_workers(args.workers, functools.partial(rates, args))


if __name__ == "__main__":
    main()
