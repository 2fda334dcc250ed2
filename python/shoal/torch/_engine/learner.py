"""A worker's side of a PyTorch module in the engine's training loop."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from shoal import _core
from shoal._compat.torch import batch_norms_of
from shoal._core import InPhase, Phase, enter_phase
from shoal.torch._engine.attempt import Attempt
from shoal.torch._engine.clipping import clip_gradients
from shoal.torch._engine.dense_parameters import make_sync
from shoal.torch._engine.devices import Device, GpuDevice
from shoal.torch._engine.libraries import own_loss, with_single_rows
from shoal.torch._engine.outputs import Floats
from shoal.torch._nn.embedding import Embedding
from shoal.torch._nn.modules import AUTOCAST_DTYPES, evaluating, named_layers, named_tensors, with_autocast
from shoal.torch._nn.optimizers import needs_closure
from shoal.torch._nn.random_state import set_random_state
from shoal.torch._nn.serialization import decode
from shoal.torch._parallel.broadcast import assign, pack, unpack
from shoal.torch._parallel.process_group import delaying_connection_errors, join_group
from shoal.torch._parallel.profiling import TorchTrace


class Learner:
    """Takes the training steps of one worker's replica of a module, and scores its validation rows.

    The bindings present it as the C++ `Learner`, whose header describes the public methods. They also read
    `looks_ahead` and `scores`. On a GPU, `step` returns the loss of the step before, and both where no batch follows.
    So the device always has a step to work on.

    Args:
        is_watched: Whether a callback needs each step's own loss.
    """

    def __init__(self, attempt: Attempt, replica: int, worker_states: list[bytes], is_watched: bool) -> None:
        run, state, config = attempt.run, attempt.state, attempt.state.config
        self._attempt, self._state, self._module, self._exchange = attempt, state, state.module, attempt.exchange
        self._rank, self._logit_offset = run.ranks[replica], run.logit_offset
        self._clip, self._wants_scores = run.options.clip, run.options.loop.progressive
        self._trace = TorchTrace() if run.options.loop.profile else None
        self._exchange.enter(replica)
        torch.set_num_threads(run.threads)
        torch.set_flush_denormal(True)
        # A layer that the user put in eval mode inside a training module stays so.
        if not self._module.training:
            self._module.train()

        set_random_state(state.random_state.state)
        seed = (torch.initial_seed() + self._rank) % 2**63
        self._device = (
            GpuDevice(state.builder, config.device, replica, seed) if config.device else Device(state.builder)
        )
        self.looks_ahead = bool(config.device)
        self._reports_late = not is_watched and attempt.layout.server_optimizer is None
        self._read_loss: Callable[[], float] = lambda: 0.0
        if config.precision == "tf32":
            torch.set_float32_matmul_precision("high")
        precision = config.precision
        if precision == "auto" and torch.cuda.is_bf16_supported(including_emulation=False):
            precision = "bf16"
        dtype = AUTOCAST_DTYPES.get(precision) if config.device else None
        self._forward = with_single_rows(self._module, with_autocast(self._module, self._device.device, dtype))
        with delaying_connection_errors():
            if attempt.sharding or attempt.layout.sums_in_group:
                join_group(run, self._exchange, replica, "nccl" if config.device == "cuda" else "gloo")
            self._shards = attempt.sharding and attempt.sharding.shard(self._device.device, seed)
            if self._shards:
                self._shards.load(decode(each)["shards"] for each in worker_states)
        self._restore(worker_states, run.first_worker + replica)
        self._sync = make_sync(attempt.layout, self._exchange, run.hosts > 1, self._device.device)
        for table in attempt.offloaded.values():
            table.redirect_lookups()
        self._batch_norms = batch_norms_of(self._module)

    def _restore(self, worker_states: list[bytes], worker: int) -> None:
        if worker_states:
            self._state.restore(worker_states, worker)
        if self._rank > 0 and worker >= len(worker_states):
            # Otherwise all workers would drop the same units.
            seed = int(torch.randint(2**31, ())) + self._rank
            for reseed in (torch.default_generator.manual_seed, torch.cuda.manual_seed, np.random.seed, random.seed):
                reseed(seed)
        anchors = [each._anchor for each in named_layers(self._module, Embedding).values()]
        self._device.move(self._state, on_host={*self._attempt.remote_weights.values(), *anchors})

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        with self._attempt.failures.capturing(self._rank), delaying_connection_errors():
            yield

    def step(self, batch: _core.Batch, info: _core.StepInfo, next_batch: _core.Batch | None) -> float:
        attempt, schedule = self._attempt, self._state.schedule
        losses: list[Callable[[], float]] = []

        def compute_gradients() -> float:
            self._module.zero_grad()
            for table in attempt.tables.values():
                table.drop_gradients()
            with InPhase(Phase.EXCHANGE):
                self._sync.begin()
                with InPhase(Phase.DATA):
                    loss, objective = self._backward(batch, info.batch_rows, next_batch, is_repeated=bool(losses))
                losses.append(loss)
                objective = self._sync.finish(objective)
            if attempt.clips:
                clip_gradients(self._module, self._clip)
            return objective

        with self._reporting_errors(), InPhase(Phase.UPDATE):
            schedule.advance_to(info)
            if self._shards:
                self._shards.set_learning_rate(info.steps_taken, info.rate_factor)
            rates, is_accepted = attempt.learning_rates(), False
            while not is_accepted:
                self._exchange.begin_step(info, bool(losses), rates)
                schedule.step_optimizer(compute_gradients, info.rate_factor)
                is_accepted = self._exchange.end_step()
            schedule.count_steps(info.steps_taken + 1)
            if self._trace:
                self._trace.after_step()
            self._collect_loss()
            self._read_loss = losses[0]
            if next_batch is None or not self._reports_late:
                self._collect_loss()
        loss, self._state.unreported_loss = self._state.unreported_loss, 0.0
        return loss

    def _collect_loss(self) -> None:
        self._state.unreported_loss += self._read_loss()
        self._read_loss = lambda: 0.0

    def _backward(
        self, batch: _core.Batch, batch_rows: int, next_batch: _core.Batch | None, is_repeated: bool
    ) -> tuple[Callable[[], float], float]:
        """Returns a reader of the sum of the rows' losses, and this worker's part of what a closure must return."""
        rows, objective, outputs = len(batch.labels), self._state.objective, self._state.outputs
        if is_repeated:
            self._device.prefetch(None)
        if rows == 0:
            if self._shards:
                torch.autograd.backward(objective.training_loss(*self._forward_placeholder(), None, 0) * 0)
            return lambda: 0.0, 0
        arguments = self._device.inputs(batch)
        enter_phase(Phase.FORWARD)
        # One row has no variance to normalize by. `allowing_single_rows` would not see that where `with_single_rows`
        # has doubled the row.
        with evaluating(*self._batch_norms) if rows == 1 else contextlib.nullcontext():
            output = self._forward(**arguments)
            loss = objective.training_loss(output, batch.labels, batch.weights, self._logit_offset)
        if self._wants_scores:
            self.scores = outputs.to_scores(outputs.as_array(output, rows))
        total = loss * (objective.gradient_factor * (rows if objective.sums_rows else rows / batch_rows))
        if (penalty := own_loss(self._module, output)) is not None:
            total = total + torch.as_tensor(penalty).sum() * (rows / batch_rows)
        read = self._device.start_reading(loss)
        enter_phase(Phase.BACKWARD)
        if total.requires_grad:
            torch.autograd.backward(total)
        self._device.prefetch(next_batch)
        return lambda: read() * rows, total.item() if needs_closure(self._state.optimizer) else 0

    def _forward_placeholder(self) -> tuple[Any, Floats]:
        """Returns the output and label of a row of zeros. A worker without rows must still serve its shards."""
        batch = self._state.builder.zero_batch(1)
        with evaluating(self._module):
            return self._forward(**self._device.inputs(batch)), batch.labels

    def flush(self) -> None:
        with self._reporting_errors():
            self._device.prefetch(None)
            self._collect_loss()
            self._sync.check_unchanged()
            self._exchange.flush()
            self._sync.pull_weights()

    def take_trace(self) -> str:
        assert self._trace is not None
        with self._reporting_errors():
            self._trace.pause()
        return self._trace.take()

    def worker_state(self) -> bytes:
        held_by_others = {*self._attempt.layout.served, *self._attempt.remote_weights}
        with self._reporting_errors():
            return self._state.save(held_by_others, self._rank == 0, self._shards and self._shards.local_shards())

    def synchronize(self) -> None:
        """Gives all workers rank 0's buffers, such as batch-norm statistics, and sends the caller its weights."""
        attempt = self._attempt
        self.flush()
        with self._reporting_errors():
            if attempt.run.all_workers > 1:
                buffers = dict(self._module.named_buffers())
                assign(buffers, unpack(self._exchange.all_gather(b"" if self._rank else pack(buffers))[0]))
            gathered = self._shards.gather() if self._shards else {}
            if self._rank == 0:
                tensors = named_tensors(self._module)
                local = {name: each for name, each in tensors.items() if name not in attempt.remote_weights}
                attempt.weights_channel.send(0, pack({**local, **gathered}))

    def score(self, batch: _core.Batch) -> Floats:
        """Returns the outputs, followed by a column for each of the objective's terms, which are means over rows."""
        with self._reporting_errors(), evaluating(self._module), torch.no_grad():
            if self._shards:
                self._exchange.all_gather(b"more")
            output, labels = self._forward(**self._device.inputs(batch)), batch.labels
            terms = self._state.objective.terms(output, labels, batch.weights)
            losses = np.full((len(labels), len(terms)), [each.item() for each in terms], np.float32)
            return np.concatenate([self._state.outputs.as_array(output, len(labels)), losses], 1)

    def end_scoring(self) -> None:
        with self._reporting_errors(), torch.no_grad():
            while self._shards and any(self._exchange.all_gather(b"")):
                self._forward_placeholder()
