"""A worker's side of a PyTorch module in the engine's training loop."""

from __future__ import annotations

import contextlib
import random
import types
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from shoal import _core
from shoal._common.worker_errors import ExceptionChannel
from shoal._compat.torch import batch_norms_of
from shoal._core import InPhase, Phase, enter_phase
from shoal._engine.optimizers import TrainingConfig
from shoal.torch._engine.arguments import ArgumentBuilder
from shoal.torch._engine.clipping import clip_gradients
from shoal.torch._engine.dense_parameters import Layout, make_layers
from shoal.torch._engine.devices import Accelerator, Cores, Inputs
from shoal.torch._engine.objective import Floats, Objective, output_rows, to_scores
from shoal.torch._engine.offloaded_tables import MovedTable
from shoal.torch._engine.scheduled_optimizer import Updates
from shoal.torch._engine.state import recall, remember, shards_in
from shoal.torch._nn.embedding import Embedding
from shoal.torch._nn.random_state import RandomState, set_random_state
from shoal.torch._parallel.broadcast import assign, named_tensors, pack, unpack
from shoal.torch._parallel.process_group import delaying_connection_errors, join_group
from shoal.torch._parallel.profiling import TorchTrace

if TYPE_CHECKING:
    from shoal.torch._torchrec.sharding import Sharding, Shards


class Inheritance:
    """What the caller has made ready by the time that it forks the workers."""

    run: _core.Run
    module: nn.Module
    feed: ArgumentBuilder
    method: TrainingConfig
    objective: Objective
    updates: Updates
    generators: RandomState
    exchange: _core.Exchange
    layout: Layout
    own_tables: dict[str, _core.Table]
    moved: list[MovedTable]
    tables: dict[str, _core.Table]
    """Both of those, in the exchange's order."""
    sharding: Sharding | None
    """Of TorchRec's tables."""
    elsewhere: dict[str, Tensor]
    """The weights that are moved or sharded, of which a worker's replica has no use."""
    memories: list[bytes]
    """What each worker remembered of the state that the attempt starts from."""
    failures: ExceptionChannel
    weights: _core.Channel
    """From rank 0's worker to the caller."""


class Learner:
    """The bindings call all its public methods, and read `looks_ahead` and `scores`."""

    def __init__(self, trainee: Inheritance, lane: int) -> None:
        run, method = trainee.run, trainee.method
        self._trainee = trainee
        self._module = trainee.module
        self._exchange = trainee.exchange
        self._rank = rank = run.ranks[lane]
        self._logit_offset = run.logit_offset
        clip = run.options.clip
        self._clip = None if clip.norm is None and clip.value is None else clip
        self._wants_scores = run.options.loop.progressive
        self._trace = TorchTrace() if run.options.loop.profile else None
        self._exchange.enter(lane)
        torch.set_num_threads(run.threads)
        torch.set_flush_denormal(True)
        # A layer that the user put in eval mode inside a training module stays so.
        if not self._module.training:
            self._module.train()

        set_random_state(trainee.generators.state)
        seed = (torch.initial_seed() + rank) % 2**63
        self._device = (
            Accelerator(trainee.feed, method.device, lane, seed, method.precision)
            if method.device
            else Cores(trainee.feed)
        )
        self.looks_ahead = self._device.looks_ahead
        with delaying_connection_errors():
            if trainee.sharding or trainee.layout.sums_in_group:
                join_group(run, self._exchange, lane, "nccl" if method.device == "cuda" else "gloo")
            self._shards = self._make_shards(seed)
        self._take_up_state(run.first_worker + lane)
        self._layers = make_layers(trainee.layout, self._exchange, run.hosts > 1)
        for each in trainee.moved:
            each.take_over()
        self._norms = batch_norms_of(self._module)
        self._penalty = getattr(self._module, "get_regularization_loss", None)

    def _make_shards(self, seed: int) -> Shards | None:
        if self._trainee.sharding is None:
            return None
        from shoal.torch._torchrec.sharding import Shards

        shards = Shards(self._trainee.sharding, self._device.device, seed)
        shards.fill(map(shards_in, self._trainee.memories))
        return shards

    def _take_up_state(self, number: int) -> None:
        trainee = self._trainee
        memories, loss_fn = trainee.memories, trainee.method.loss_fn
        if memories:
            own = memories[number] if number < len(memories) else None
            recall(self._module, loss_fn, trainee.updates, memories[0], own)
        if self._rank > 0 and number >= len(memories):
            # Otherwise all workers would drop the same units.
            seed = int(torch.randint(2**31, ())) + self._rank
            for reseed in (torch.default_generator.manual_seed, np.random.seed, random.seed):
                reseed(seed)
        anchors = [each._anchor for each in self._module.modules() if isinstance(each, Embedding)]
        modules = [each for each in (self._module, loss_fn) if isinstance(each, nn.Module)]
        self._device.adopt(modules, trainee.updates.optimizer, [*trainee.elsewhere.values(), *anchors])

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        with self._trainee.failures.capturing(self._rank), delaying_connection_errors():
            yield

    def step(self, batch: _core.Batch, info: _core.StepInfo, next_batch: _core.Batch | None) -> float:
        trainee, rule = self._trainee, self._trainee.layout.rule
        losses: list[float] = []

        def compute_gradients() -> float:
            self._module.zero_grad()
            for table in trainee.tables.values():
                table.drop_gradients()
            with InPhase(Phase.EXCHANGE):
                self._layers.begin()
                with InPhase(Phase.DATA):
                    loss, objective = self._backward(batch, info.batch_rows, next_batch, is_again=bool(losses))
                losses.append(loss)
                objective = self._layers.finish(objective)
            if self._clip:
                clip_gradients(self._module, self._clip)
            return objective

        with self._watching(), InPhase(Phase.UPDATE):
            trainee.updates.reach(info)
            if self._shards:
                self._shards.follow(info.steps_taken, info.rate_factor)
            rates = [
                rule.learning_rate() if rule else 1,
                *(1 for _ in trainee.own_tables),
                *(each.rate() for each in trainee.moved),
            ]
            accepted = False
            while not accepted:
                self._exchange.begin_turn(info, bool(losses), rates)
                trainee.updates.step(compute_gradients, info.rate_factor)
                accepted = self._exchange.end_turn()
            trainee.updates.count_steps(info.steps_taken + 1)
            if self._trace:
                self._trace.after_step()
        return losses[0]

    def _backward(
        self, batch: _core.Batch, batch_rows: int, next_batch: _core.Batch | None, is_again: bool
    ) -> tuple[float, float]:
        """Returns the sum of the rows' losses, and this worker's part of what the optimizer minimizes."""
        rows, objective = len(batch.labels), self._trainee.objective
        if is_again:
            self._device.prefetch(None)
        if rows == 0:
            if self._shards:
                torch.autograd.backward(objective.mean_loss(*self._stand_in()) * 0)
            return 0, 0
        arguments, labels = self._device.inputs(batch)
        enter_phase(Phase.FORWARD)
        # One row has no variance to normalize by.
        with evaluating(*self._norms) if rows == 1 else contextlib.nullcontext():
            output = self._device.forward(self._module, arguments)
            loss = objective.training_loss(output, labels, batch.weights, self._logit_offset)
        if self._wants_scores:
            self.scores = to_scores(output_rows(output, rows), objective.kind)
        total = loss * (self._trainee.method.loss_factor * (rows if objective.sums_rows else rows / batch_rows))
        if self._penalty is not None:
            penalty = torch.as_tensor(self._penalty() + getattr(self._module, "aux_loss", 0), device=total.device)
            total = total + penalty.sum() * (rows / batch_rows)
        enter_phase(Phase.BACKWARD)
        if total.requires_grad:
            torch.autograd.backward(total)
        # The device is still at work, until the loss is read.
        self._device.prefetch(next_batch)
        return loss.item() * rows, total.item()

    def _stand_in(self) -> tuple[Any, Tensor]:
        """The output and the label of a row of zeros. A worker without rows must still answer for its shards."""
        schema = self._trainee.feed.inputs.schema
        ids = np.zeros((1, sum(schema.slots)), np.int64)
        dense, labels = np.zeros((1, len(schema.dense)), np.float32), np.zeros(1, np.float32)
        row: Any = types.SimpleNamespace(labels=labels, dense=dense, keys=ids, indices=ids)
        inputs: Inputs = self._device.inputs(row)
        with evaluating(self._module):
            return self._device.forward(self._module, inputs[0]), inputs[1]

    def rest(self) -> None:
        with self._watching():
            self._device.prefetch(None)
            self._layers.check()
            self._exchange.rest()
            self._layers.refresh()

    def take_trace(self) -> str:
        assert self._trace is not None
        with self._watching():
            self._trace.pause()
        return self._trace.take()

    def remember(self) -> bytes:
        trainee = self._trainee
        not_its_own = {*trainee.layout.served, *trainee.elsewhere}
        with self._watching():
            shards = self._shards.pieces() if self._shards else None
            return remember(self._module, trainee.method.loss_fn, trainee.updates, not_its_own, self._rank == 0, shards)

    def align(self) -> None:
        """Gives all workers rank 0's buffers, such as batch-norm statistics, and offers the caller its weights."""
        trainee = self._trainee
        self.rest()
        with self._watching():
            if trainee.run.all_workers > 1:
                buffers = dict(self._module.named_buffers())
                assign(buffers, unpack(self._exchange.all_gather(b"" if self._rank else pack(buffers))[0]))
            gathered = self._shards.gather() if self._shards else {}
            if self._rank == 0:
                own = {
                    name: each for name, each in named_tensors(self._module).items() if name not in trainee.elsewhere
                }
                trainee.weights.send(0, pack({**own, **gathered}))

    def score(self, batch: _core.Batch) -> Floats:
        """The outputs, with the mean of the rows' losses times their weights as a last column."""
        with self._watching(), evaluating(self._module), torch.no_grad():
            if self._shards:
                self._exchange.all_gather(b"more")
            arguments, labels = self._device.inputs(batch)
            output = self._device.forward(self._module, arguments)
            loss = self._trainee.objective.training_loss(output, labels, batch.weights, 0)
            losses = np.full((len(labels), 1), loss.item(), np.float32)
            return np.concatenate([output_rows(output, len(labels)), losses], 1)

    def end_scoring(self) -> None:
        with self._watching(), torch.no_grad():
            while self._shards and any(self._exchange.all_gather(b"")):
                self._stand_in()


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
