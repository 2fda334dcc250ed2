"""A PyTorch module in the engine's training loop.

The workers are forked from the caller, so each starts with the same module, optimizer and code, and nothing is pickled.
"""

from __future__ import annotations

import contextlib
import os
import random
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import nn

from shoal import _core
from shoal._errors import InputError
from shoal._observer import Observer
from shoal._optimizers import Method
from shoal.torch._embedding import tables_of
from shoal.torch._feed import Feed
from shoal.torch._layers import Layers, Layout, ServedLayers, SummedLayers
from shoal.torch._moved import move_tables
from shoal.torch._objective import Floats, Objective, judge, output_rows, to_predictions
from shoal.torch._replicas import assign, pack, start_as_rank_0, tensors_of, unpack
from shoal.torch._updates import Updates


class ModuleTrainee:
    """The caller's side. The bindings call `make_learner`, `measure`, `keep` and `save`."""

    def __init__(
        self, run: _core.Run, module: nn.Module, feed: Feed, method: Method, save: Callable[[str, bool], None]
    ) -> None:
        if run.hosts > 1:
            start_as_rank_0(module, run)
        self.run = run
        self.module = module
        self.feed = feed
        self.objective = Objective(method.loss_fn)
        self.updates = Updates(module, method)
        moves = run.sparse_strategy != _core.Strategy.ALL_REDUCE
        self.moved = move_tables(module, self.updates.optimizer, method) if moves else []
        if not self.moved and (method.sparse_optimizer is not None or method.sparse_optimizer_args):
            raise InputError(
                "sparse_optimizer applies only to a built-in model's table, or to nn.Embedding weights that a strategy"
                " moves to shards or servers."
            )
        self.own_tables = tables_of(module)
        self.tables = [*self.own_tables, *(each.table for each in self.moved)]
        self.save = save
        self.has_kept = False
        self.weights = _core.Channel(1)

    def fit(self, data: _core.TrainingData, observer: Observer) -> str:
        """Afterwards rank 0's module has the weights that were kept. Returns the report as JSON."""
        if self.updates.needs_validation and data.valid_rows == 0:
            raise InputError("ReduceLROnPlateau needs validation rows.")
        observer.to_predictions = lambda outputs: to_predictions(outputs[:, :-1], self.objective.kind)
        observer.replica = self.module, self.updates.optimizer
        self.failures = observer.failures
        try:
            self.exchange = self.run.make_exchange(self.tables)
            moved = [each.weight for each in self.moved]
            self.layout = Layout(self.module, self.updates.optimizer, moved, self.run, self.exchange)
            return self.run.fit_module(data, self.feed.inputs, self.exchange, self, observer)
        finally:
            vars(self).pop("exchange", None)
            for table in self.tables:
                table.leave()
            if self.has_kept:
                self.module.eval()

    def make_learner(self, lane: int) -> _Learner:
        with self.failures.watching(self.run.ranks[lane]):
            return _Learner(self, lane)

    def measure(self, outputs: Floats, labels: Floats) -> tuple[float | None, float | None, float]:
        """The AUC, the log loss and the user's loss, which is the last column of `outputs`."""
        return *judge(outputs[:, :-1], labels, self.objective.kind), float(outputs[:, -1].mean(dtype=np.float64))

    def keep(self) -> None:
        for table in self.tables:
            table.keep()
        assign(tensors_of(self.module), unpack(self.weights.receive(0)))
        for each in self.moved:
            each.give_back()
        self.has_kept = True


class _Learner:
    """A worker's side. The bindings call `step`, `rest` and `score`."""

    def __init__(self, trainee: ModuleTrainee, lane: int) -> None:
        run, layout = trainee.run, trainee.layout
        self._trainee = trainee
        self._module = trainee.module
        self._exchange = trainee.exchange
        self._rank = rank = run.ranks[lane]
        self._exchange.enter(lane)
        self._layers: Layers = (
            ServedLayers(layout, self._exchange) if layout.rule else SummedLayers(layout, self._exchange, run.hosts > 1)
        )
        for each in trainee.moved:
            each.take_over()
        self._norms = [each for each in self._module.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]
        self._penalty = getattr(self._module, "get_regularization_loss", None)
        # A layer that the user put in eval mode inside a training module stays so.
        if not self._module.training:
            self._module.train()
        torch.set_num_threads(run.threads)
        torch.set_flush_denormal(True)
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(lane), WORLD_SIZE=str(run.all_workers))
        if rank > 0:
            # Otherwise all workers would drop the same units.
            seed = int(torch.randint(2**31, ())) + rank
            for reseed in (torch.default_generator.manual_seed, np.random.seed, random.seed):
                reseed(seed)

    def step(self, batch: _core.Batch, info: _core.StepInfo) -> float:
        trainee, rule = self._trainee, self._trainee.layout.rule
        losses = []

        def compute_gradients() -> float:
            self._module.zero_grad()
            for table in trainee.tables:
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
        """Gives all workers rank 0's buffers, such as batch-norm statistics, and offers the caller its weights."""
        trainee = self._trainee
        with trainee.failures.watching(self._rank):
            self._exchange.rest()
            self._layers.refresh()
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
