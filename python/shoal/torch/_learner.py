"""A worker's side of a PyTorch module in the engine's training loop."""

from __future__ import annotations

import contextlib
import os
import random
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from shoal import _core
from shoal._failures import Failures
from shoal._optimizers import Method
from shoal.torch._feed import Feed
from shoal.torch._layers import Layers, Layout, ServedLayers, SummedLayers
from shoal.torch._moved import MovedTable
from shoal.torch._objective import Floats, Objective, output_rows
from shoal.torch._replicas import assign, pack, tensors_of, unpack
from shoal.torch._state import recall, remember
from shoal.torch._updates import Updates


class Inheritance:
    """What the caller has made ready by the time that it forks the workers."""

    run: _core.Run
    module: nn.Module
    feed: Feed
    method: Method
    objective: Objective
    updates: Updates
    exchange: _core.Exchange
    layout: Layout
    own_tables: dict[str, _core.Table]
    moved: list[MovedTable]
    tables: dict[str, _core.Table]
    """Both of those, in the exchange's order."""
    memories: list[bytes]
    """What each worker remembered of the state that the attempt starts from."""
    failures: Failures
    weights: _core.Channel
    """From rank 0's worker to the caller."""


class Learner:
    """The bindings call all its public methods."""

    def __init__(self, trainee: Inheritance, lane: int) -> None:
        run, layout = trainee.run, trainee.layout
        self._trainee = trainee
        self._module = trainee.module
        self._exchange = trainee.exchange
        self._rank = rank = run.ranks[lane]
        self._exchange.enter(lane)
        # A layer that the user put in eval mode inside a training module stays so.
        if not self._module.training:
            self._module.train()
        number, memories = run.first_worker + lane, trainee.memories
        if memories:
            own = memories[number] if number < len(memories) else None
            recall(self._module, trainee.method.loss_fn, trainee.updates, memories[0], own)
        self._layers: Layers = (
            ServedLayers(layout, self._exchange) if layout.rule else SummedLayers(layout, self._exchange, run.hosts > 1)
        )
        for each in trainee.moved:
            each.take_over()
        self._norms = [each for each in self._module.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]
        self._penalty = getattr(self._module, "get_regularization_loss", None)
        torch.set_num_threads(run.threads)
        torch.set_flush_denormal(True)
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(lane), WORLD_SIZE=str(run.all_workers))
        if rank > 0 and number >= len(memories):
            # Otherwise all workers would drop the same units.
            seed = int(torch.randint(2**31, ())) + rank
            for reseed in (torch.default_generator.manual_seed, np.random.seed, random.seed):
                reseed(seed)

    def step(self, batch: _core.Batch, info: _core.StepInfo) -> float:
        trainee, rule = self._trainee, self._trainee.layout.rule
        losses = []

        def compute_gradients() -> float:
            self._module.zero_grad()
            for table in trainee.tables.values():
                table.drop_gradients()
            self._layers.begin()
            loss, objective = self._backward(batch, info.batch_rows)
            losses.append(loss)
            return self._layers.finish(objective)

        with trainee.failures.watching(self._rank):
            trainee.updates.reach(info)
            rates = [
                rule.rate() if rule else 1,
                *(1 for _ in trainee.own_tables),
                *(each.rate() for each in trainee.moved),
            ]
            accepted = False
            while not accepted:
                self._exchange.begin_turn(info, bool(losses), rates)
                trainee.updates.step(compute_gradients)
                accepted = self._exchange.end_turn()
            trainee.updates.count_steps(info.steps_taken + 1)
        return losses[0]

    def _backward(self, batch: _core.Batch, batch_rows: int) -> tuple[float, float]:
        """Returns the sum of the rows' losses, and this worker's part of what the optimizer minimizes."""
        labels = torch.from_numpy(batch.labels)
        rows, objective = len(labels), self._trainee.objective
        if rows == 0:
            return 0, 0
        # One row has no variance to normalize by.
        with evaluating(*self._norms) if rows == 1 else contextlib.nullcontext():
            loss = objective.mean_loss(self._module(**self._trainee.feed.arguments(batch)), labels)
        total = loss * (rows if objective.sums_rows else rows / batch_rows)
        if self._penalty is not None:
            penalty = torch.as_tensor(self._penalty() + getattr(self._module, "aux_loss", 0))
            total = total + penalty.sum() * (rows / batch_rows)
        if total.requires_grad:
            torch.autograd.backward(total)
        return loss.item() * rows, total.item()

    def rest(self) -> None:
        with self._trainee.failures.watching(self._rank):
            self._layers.check()
            self._exchange.rest()
            self._layers.refresh()

    def remember(self) -> bytes:
        trainee = self._trainee
        in_engine = {*trainee.layout.served, *(each.name for each in trainee.moved)}
        with trainee.failures.watching(self._rank):
            return remember(self._module, trainee.method.loss_fn, trainee.updates, in_engine, self._rank == 0)

    def align(self) -> None:
        """Gives all workers rank 0's buffers, such as batch-norm statistics, and offers the caller its weights."""
        trainee = self._trainee
        self.rest()
        with trainee.failures.watching(self._rank):
            if trainee.run.all_workers > 1:
                buffers = dict(self._module.named_buffers())
                assign(buffers, unpack(self._exchange.all_gather(b"" if self._rank else pack(buffers))[0]))
            if self._rank == 0:
                gone = {id(each.weight) for each in trainee.moved}
                own = {name: each for name, each in tensors_of(self._module).items() if id(each) not in gone}
                trainee.weights.send(0, pack(own))

    def score(self, batch: _core.Batch) -> Floats:
        """The outputs, with the mean loss as a last column."""
        trainee = self._trainee
        labels = torch.from_numpy(batch.labels)
        with trainee.failures.watching(self._rank), evaluating(self._module), torch.no_grad():
            output = self._module(**trainee.feed.arguments(batch))
            losses = np.full((len(labels), 1), trainee.objective.mean_loss(output, labels).item(), np.float32)
            return np.concatenate([output_rows(output, len(labels)), losses], 1)


@contextlib.contextmanager
def evaluating(*modules: nn.Module) -> Iterator[None]:
    """Eval mode, after which each layer has the mode that it had."""
    modes = [(layer, layer.training) for module in modules for layer in module.modules()]
    for module in modules:
        module.eval()
    try:
        yield
    finally:
        for layer, training in modes:
            layer.training = training
