"""A PyTorch module in the engine's training loop.

The workers are forked from the caller, so each starts with the same module, optimizer and code, and nothing is pickled.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import random
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from shoal import _core
from shoal._errors import InputError
from shoal._observer import Observer
from shoal._optimizers import Method
from shoal.torch._embedding import tables_of
from shoal.torch._feed import Feed
from shoal.torch._gradients import GradientSum, Layout
from shoal.torch._objective import Floats, Objective, judge, output_rows, to_predictions
from shoal.torch._updates import Updates


class ModuleTrainee:
    """The caller's side. The bindings call `make_learner`, `measure`, `keep` and `save`."""

    def __init__(self, module: nn.Module, feed: Feed, method: Method, save: Callable[[str, bool], None]) -> None:
        self.module = module
        self.feed = feed
        self.objective = Objective(method.loss_fn)
        self.updates = Updates(module, method)
        self.tables = tables_of(module)
        self.save = save
        self.has_kept = False
        self.weights = _core.Channel(1)
        self.validation = _core.Channel(1)

    def fit(self, run: _core.Run, data: _core.TrainingData, observer: Observer) -> str:
        """Afterwards the module has the weights that were kept. Returns the report as JSON."""
        if self.updates.needs_validation and data.valid_rows == 0:
            raise InputError("ReduceLROnPlateau needs validation rows.")
        observer.to_predictions = lambda outputs: to_predictions(outputs[:, :-1], self.objective.kind)
        observer.replica = self.module, self.updates.optimizer
        self.run, self.failures = run, observer.failures
        self.layout = Layout(self.module, run.workers)
        try:
            self.exchange = run.make_exchange(sum(self.layout.sizes), self.tables)
            return run.fit_module(data, self.feed.inputs, self.exchange, self, observer)
        finally:
            for table in self.tables:
                table.leave()
            if self.has_kept:
                self.module.eval()

    def make_learner(self, rank: int) -> _Learner:
        with self.failures.watching(rank):
            return _Learner(self, rank)

    def measure(self, outputs: Floats, labels: Floats) -> tuple[float | None, float | None, float]:
        """The AUC, the log loss and the user's loss, which is the last column of `outputs`."""
        auc, logloss = judge(outputs[:, :-1], labels, self.objective.kind)
        loss = float(outputs[:, -1].mean(dtype=np.float64))
        self.validation.send(0, json.dumps({"min": loss, "max": auc}).encode())
        return auc, logloss, loss

    def keep(self) -> None:
        _assign(_tensors_of(self.module), self.weights.receive(0))
        for table in self.tables:
            table.keep()
        self.has_kept = True


class _Learner:
    """A worker's side. The bindings call `step`, `rest` and `score`."""

    def __init__(self, trainee: ModuleTrainee, rank: int) -> None:
        self._trainee = trainee
        self._module = trainee.module
        self._rank = rank
        self._sum_gradients = GradientSum(trainee.layout, trainee.exchange, rank)
        self._norms = [each for each in self._module.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]
        self._penalty = getattr(self._module, "get_regularization_loss", None)
        # A layer that the user put in eval mode inside a training module stays so.
        if not self._module.training:
            self._module.train()
        torch.set_num_threads(trainee.run.threads)
        torch.set_flush_denormal(True)
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(trainee.run.workers))
        if rank > 0:
            # Otherwise all workers would drop the same units.
            seed = int(torch.randint(2**31, ())) + rank
            for reseed in (torch.default_generator.manual_seed, np.random.seed, random.seed):
                reseed(seed)

    def step(self, batch: _core.Batch, epoch: int, batch_rows: int) -> float:
        trainee = self._trainee
        losses = []

        def compute_gradients() -> float:
            self._module.zero_grad()
            for table in trainee.tables:
                table.drop_gradients()
            loss, objective = self._backward(batch, batch_rows)
            losses.append(loss)
            return self._sum_gradients(objective)

        with trainee.failures.watching(self._rank):
            trainee.updates.enter_epoch(epoch, lambda: json.loads(trainee.validation.receive(0)))
            trainee.updates.step(compute_gradients)
            trainee.exchange.update_tables(self._rank)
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
            if trainee.run.workers > 1:
                buffers = dict(self._module.named_buffers())
                _assign(buffers, trainee.exchange.all_gather(self._rank, b"" if self._rank else _pack(buffers))[0])
            if self._rank == 0:
                trainee.weights.send(0, _pack(_tensors_of(self._module)))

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


def _tensors_of(module: nn.Module) -> dict[str, Tensor]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def _pack(tensors: Mapping[str, Tensor]) -> bytes:
    stream = io.BytesIO()
    torch.save({name: tensor.detach() for name, tensor in tensors.items()}, stream)
    return stream.getvalue()


def _assign(tensors: Mapping[str, Tensor], packed: bytes) -> None:
    for name, values in torch.load(io.BytesIO(packed), weights_only=True).items():
        if name not in tensors:
            raise InputError(f"the module gained the tensor {name!r} during training. Create it in __init__.")
        tensors[name].data = values
