"""DeepFM and DLRM on one GPU as an expert writes them in PyTorch, with each serious way to update the table.

All ways have one table for all columns, matrices padded for the tensor cores, fused Adam, and input that a side stream
copies from pinned memory while the step before computes. On the CPU they run without Inductor and CUDA graphs, which
only shows that they run.
"""

import functools
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torch_baseline import WARM_UP_STEPS, JointTable, TunedDeepFM, make_batch
from workloads import DENSE_COLUMNS, Workload

ALIGNMENT = 8
# This is the default of Shoal's --bottom.
DLRM_BOTTOM = 64
# These are the defaults of torch.optim.Adagrad.
LEARNING_RATE, EPSILON = 0.01, 1e-10

Step = Callable[[Tensor, Tensor, Tensor], Tensor]
Compiler = Callable[[Any], Any]


def hidden_layers(width: int, sizes: Sequence[int]) -> list[nn.Module]:
    padding = -width % ALIGNMENT
    layers: list[nn.Module] = [nn.ConstantPad1d((0, padding), 0)]
    for inputs, units in itertools.pairwise([width + padding, *sizes]):
        layers += [nn.Linear(inputs, units), nn.ReLU(inplace=True)]
    return layers


def top_layers(width: int, work: Workload) -> nn.Sequential:
    return nn.Sequential(*hidden_layers(width, work.hidden), nn.Linear(work.hidden[-1], 1))


class DeepFMHead(TunedDeepFM):
    """All of DeepFM that follows the look-up."""

    def __init__(self, work: Workload) -> None:
        super().__init__(work, nn.Identity())
        self.deep = top_layers(len(work.sizes) * work.dim + DENSE_COLUMNS, work)


class DLRMHead(nn.Module):
    """All of DLRM that follows the look-up."""

    pairs: Tensor

    def __init__(self, work: Workload) -> None:
        super().__init__()
        vectors = len(work.sizes) + 1
        self.padding = -vectors % ALIGNMENT
        first, second = torch.tril_indices(vectors, vectors, -1)
        self.register_buffer("pairs", first * (vectors + self.padding) + second)
        self.bottom = nn.Sequential(*hidden_layers(DENSE_COLUMNS, [DLRM_BOTTOM, work.dim]))
        self.top = top_layers(work.dim + len(self.pairs), work)

    def forward(self, rows: Tensor, dense: Tensor) -> Tensor:
        vector = self.bottom(dense)
        vectors = torch.cat([rows.to(vector.dtype), vector.unsqueeze(1)], 1)
        vectors = nn.functional.pad(vectors, (0, 0, 0, self.padding))
        # Inductor fuses the backward pass of this selection in fp32, but not in bf16.
        dots = torch.bmm(vectors, vectors.transpose(1, 2)).float().flatten(1).index_select(1, self.pairs)
        logits: Tensor = self.top(torch.cat([vector, dots], 1))
        return logits.squeeze(1)


def unchanged(function: Any) -> Any:
    return function


class SparseTable:
    """PyTorch's sparse gradients and its Adagrad. That waits for the GPU, so no CUDA graph can hold it."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = nn.Parameter(weight)
        self._optimizer = torch.optim.Adagrad([self.weight])

    def look_up(self, ids: Tensor) -> Tensor:
        return nn.functional.embedding(ids, self.weight, sparse=True)

    def update(self, ids: Tensor, rows: Tensor) -> None:
        self._optimizer.step()
        self._optimizer.zero_grad()


class CapturableTable:
    """Adagrad on just the rows of a batch, with fixed shapes. Equal ids all write the same values to their row.

    No compiled function both reads and writes a table, so Inductor has no reason to copy one.
    """

    def __init__(self, weight: Tensor, compiler: Compiler = unchanged) -> None:
        self.weight, self._squares, self._gradients = weight, torch.zeros_like(weight), torch.zeros_like(weight)
        parts = (self._gather, self._accumulate, self._new_rows, self._scatter)
        self._parts = [compiler(part) for part in parts]

    def look_up(self, ids: Tensor) -> Tensor:
        rows: Tensor = self._parts[0](ids)
        return rows.requires_grad_()

    def update(self, ids: Tensor, rows: Tensor) -> None:
        assert rows.grad is not None
        _, accumulate, new_rows, scatter = self._parts
        ids = ids.flatten()
        accumulate(ids, rows.grad.flatten(0, 1))
        scatter(ids, *new_rows(ids))

    def _gather(self, ids: Tensor) -> Tensor:
        return nn.functional.embedding(ids, self.weight)

    def _accumulate(self, ids: Tensor, gradients: Tensor) -> None:
        self._gradients.index_add_(0, ids, gradients)

    def _new_rows(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        gradients = self._gradients[ids]
        squares = self._squares[ids].addcmul(gradients, gradients)
        return self.weight[ids].addcdiv(gradients, squares.sqrt() + EPSILON, value=-LEARNING_RATE), squares

    def _scatter(self, ids: Tensor, weights: Tensor, squares: Tensor) -> None:
        self.weight[ids] = weights
        self._squares[ids] = squares
        self._gradients.index_fill_(0, ids, 0)


def make_step(weight: Tensor, head: nn.Module, precision: str, way: str) -> Step:
    """The step takes ids, numbers and labels, and returns the loss."""
    on_gpu, device = weight.is_cuda, weight.device.type
    compiler = functools.partial(
        torch.compile, fullgraph=True, dynamic=False, backend="inductor" if on_gpu else "eager"
    )

    def loss_of(rows: Tensor, dense: Tensor, label: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False):
            logits = head(rows, dense)
        return nn.functional.binary_cross_entropy_with_logits(logits.float(), label)

    table: SparseTable | CapturableTable
    forward: Step
    if way == "sparse-eager":
        table, forward = SparseTable(weight), loss_of
    elif way == "sparse-compiled":
        table, forward = SparseTable(weight), compiler(loss_of, mode="reduce-overhead" if on_gpu else None)
    else:
        table, forward = CapturableTable(weight, compiler if way == "graph-compiled" else unchanged), compiler(loss_of)
    adam = torch.optim.Adam(head.parameters(), fused=True, capturable=on_gpu and way.startswith("graph"))

    def step(ids: Tensor, dense: Tensor, label: Tensor) -> Tensor:
        rows = table.look_up(ids)
        loss = forward(rows, dense, label)
        torch.autograd.backward(loss)
        table.update(ids, rows)
        adam.step()
        adam.zero_grad()
        return loss.detach()

    return step


class CapturedStep:
    """A step as one CUDA graph. It holds the step, because the graph has only the addresses of its tensors."""

    def __init__(self, step: Callable[[], Tensor]) -> None:
        self._step, self._graph = step, torch.cuda.CUDAGraph()
        for _ in range(WARM_UP_STEPS):
            step()
        with torch.cuda.graph(self._graph, stream=torch.cuda.current_stream()):
            self._loss = step()

    def __call__(self) -> Tensor:
        self._graph.replay()
        return self._loss


class Training:
    """One way to train one model. It is warm once it is made."""

    def __init__(self, work: Workload, model: str, precision: str, way: str, device: str) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(0)
        torch.set_float32_matmul_precision("highest" if precision == "fp32" else "high")
        self._work, self._backend, on_gpu = work, getattr(torch, device), device == "cuda"
        # The default stream cannot be captured, and autograd remembers where it first met a parameter.
        if on_gpu:
            torch.cuda.set_stream(self._backend.Stream())
        with torch.device(device):
            table = JointTable(work, work.dim + (model == "deepfm"))
        head = (DeepFMHead if model == "deepfm" else DLRMHead)(work).to(device)
        step = make_step(table.weight.detach(), head, precision, way)

        rng, offsets = np.random.default_rng(0), table.offsets.cpu()
        batches = [
            [ids + offsets, *rest] for ids, *rest in (make_batch(work, work.batch, rng) for _ in range(work.steps))
        ]
        self._batches = itertools.cycle(
            [[each.pin_memory() if on_gpu else each for each in batch] for batch in batches]
        )
        # While a step reads one set of inputs, the next batch arrives in the other.
        inputs = [[each.to(device, copy=True) for each in batches[0]] for _ in range(2)]
        steps: list[Callable[[], Tensor]] = [functools.partial(step, *each) for each in inputs]
        self._first_loss = steps[0]().item()
        if on_gpu and way.startswith("graph"):
            steps = [CapturedStep(each) for each in steps]
        self._turns = itertools.cycle(zip(steps, reversed(inputs), strict=True))
        self._copier = self._backend.Stream()
        self._epoch()

    def rows_per_second(self, seconds: float) -> float:
        rows, loss, start = 0, self._first_loss, time.perf_counter()
        while time.perf_counter() - start < seconds:
            loss = self._epoch()
            rows += self._work.rows
        rate = rows / (time.perf_counter() - start)
        if not loss < self._first_loss:
            raise RuntimeError(f"The loss went from {self._first_loss} to {loss}, so this way does not learn.")
        return rate

    def _epoch(self) -> float:
        """Returns the last loss, for which it waits."""
        main = self._backend.current_stream()
        for step, next_inputs in itertools.islice(self._turns, self._work.steps):
            main.wait_stream(self._copier)
            self._copier.wait_stream(main)
            with self._backend.stream(self._copier):
                for target, source in zip(next_inputs, next(self._batches), strict=True):
                    target.copy_(source, non_blocking=True)
            loss = step()
        return loss.item()
