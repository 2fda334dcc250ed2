"""An estimator's training loop. Every worker holds all rows, and computes its part of each batch."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import math
import time
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from shoal import train
from shoal._common.errors import DivergedError, InputError, Stopped
from shoal._common.seeds import reseed
from shoal._common.worker import this_worker
from shoal._compat.torch import batch_norms_of
from shoal._core import InPhase, Phase
from shoal._engine.callback import Step
from shoal._engine.callback_list import CallbackList
from shoal._frontends.checkpoint import Checkpoint
from shoal.sklearn._history import mark_best
from shoal.sklearn._network import Network
from shoal.sklearn._plan import Plan
from shoal.sklearn._skorch import SkorchCallbacks
from shoal.torch._engine.libraries import own_loss
from shoal.torch._nn.containers import map_tensors, select_rows, to_device
from shoal.torch._nn.modules import allowing_single_rows, call_module, move_module
from shoal.torch._nn.optimizers import make_optimizer, needs_closure, take_step
from shoal.torch._nn.serialization import encode, load_state_into
from shoal.torch._parallel.averaging import GradientAverager
from shoal.torch._parallel.collectives import any_worker
from shoal.torch._parallel.feed import LocalBatch, TensorFeed, local_part

_SECONDS_BETWEEN_RECOVERY_CHECKPOINTS = 5


class FitJob:
    """Holds all that the workers need for one call of an estimator's `fit`. Its `run` is their training function."""

    def __init__(self, network: Network, plan: Plan, callbacks: CallbackList, optimizer_state: Any, steps: int) -> None:
        self.network, self.callbacks, self.optimizer_state, self.steps = network, callbacks, optimizer_state, steps
        self.inputs, self.targets = network.inputs(plan.X), network.targets(plan.targets)
        self.weights = network.weights(plan)
        self.plan = dataclasses.replace(plan, X=None, callbacks=(), checkpoint=None)

    def run(self) -> bytes | None:
        """Trains, and returns the encoded last state on rank 0."""
        return _TrainingLoop(self).run()


class _TrainingLoop:
    """Runs the epochs of a `FitJob` in one worker, with validation, callbacks and checkpoints."""

    def __init__(self, job: FitJob) -> None:
        self._job, self._plan = job, (plan := job.plan)
        self._worker = worker = this_worker("an estimator can train")
        self._rank = worker.context.world_rank
        # In the caller's own process, the next attempt must find these unchanged.
        self._network, callbacks, history = copy.deepcopy((job.network, plan.skorch_callbacks, plan.history))
        module, criterion = self._network.module, self._network.criterion
        self._modules = nn.ModuleList([module, *[criterion] * isinstance(criterion, nn.Module)])
        move_module(self._modules, worker.device)
        self._averager, self._batch_norms = GradientAverager(self._modules, worker.exchange), batch_norms_of(module)
        self._optimizer = make_optimizer(plan.optimizer or "adam", [*self._modules.parameters()], plan.optimizer_args)
        if job.optimizer_state is not None:
            self._continue_optimizer(job.optimizer_state)
        own = dataclasses.replace(plan, skorch_callbacks=callbacks, history=history)
        self._skorch = SkorchCallbacks(self._network, self._optimizer, own, job.inputs, job.targets)
        self._history = self._skorch.history
        self._steps, self._epochs, self._has_stopped = job.steps, 0, False
        self._saved_at = time.monotonic()

    def run(self) -> bytes | None:
        self._skorch.notify("on_train_begin")
        if self._rank == 0 and (warnings := self._skorch.scheduler_advice(self._plan.epochs)):
            self._worker.send_status("log", " ".join(warnings), True)
        if checkpoint := train.get_checkpoint():
            self._restore(checkpoint)
        with contextlib.suppress(Stopped):
            while self._epochs < self._plan.epochs and not self._has_stopped:
                record = self._run_epoch()
                train.report({key: value for key, value in record.items() if key != "batches"}, self._checkpoint())
        self._skorch.notify("on_train_end")
        return self._state() if self._rank == 0 else None

    def _continue_optimizer(self, state: dict[str, Any]) -> None:
        """Loads an earlier call's state. New settings count, unless a scheduler has started from the same rate."""
        fresh = [{**group} for group in self._optimizer.param_groups]
        load_state_into(self._optimizer, state)
        for group, given in zip(self._optimizer.param_groups, fresh, strict=True):
            if group.get("initial_lr") != given.get("lr") or "lr" not in given:
                group.update(given, **({"initial_lr": given["lr"]} if "initial_lr" in group else {}))

    def _run_epoch(self) -> dict[str, Any]:
        job, plan, began_at, epoch = self._job, self._plan, time.monotonic(), len(self._history) + 1
        record: dict[str, Any] = {"epoch": epoch, "batches": []}
        self._history.append(record)
        reseed(plan.seed, self._rank, epoch)
        self._skorch.notify("on_epoch_begin")
        order = (
            np.random.default_rng([plan.seed, epoch]).permutation(plan.train_rows) if plan.shuffle else plan.train_rows
        )
        indices = torch.split(torch.tensor(order), plan.batch_size)
        feed = TensorFeed((job.inputs, job.targets, job.weights), self._worker, indices)
        total = count = 0.0
        for rows, batch in zip(indices, feed.batches(), strict=True):
            total, count = total + self._step(rows, batch, record) * len(rows), count + len(rows)
            if self._has_stopped:
                break
        record.update(train_batch_count=len(record["batches"]), train_loss=total / count, step=self._steps)
        if len(plan.valid_rows):
            self._validate(record)
        record["dur"] = time.monotonic() - began_at
        mark_best(self._history)
        self._skorch.notify("on_epoch_end")
        self._epochs += 1
        if self._skorch:
            self._has_stopped |= any_worker(self._skorch.wants_to_stop)
        return record

    def _step(self, rows: Tensor, batch: LocalBatch, record: dict[str, Any]) -> float:
        """Takes one step on the global batch with these `rows`, and returns its loss."""
        skorch, callbacks = self._skorch, self._job.callbacks
        results: list[tuple[float, Tensor | None]] = []

        def compute_gradients() -> float:
            self._optimizer.zero_grad()
            loss, output = self._backward(batch, len(rows)) if batch.rows else (0, None)
            with InPhase(Phase.EXCHANGE):
                loss = self._averager.average(batch.rows, loss)
            results.append((loss, output))
            skorch.notify("on_grad_computed", rows, training=True)
            return loss

        record["batches"].append(entry := dict[str, Any]())
        self._modules.train()
        skorch.notify("on_batch_begin", rows, training=True)
        with InPhase(Phase.UPDATE):
            take_step(self._optimizer, compute_gradients)
        (loss, output), self._steps = results[0], self._steps + 1
        if not math.isfinite(loss):
            raise DivergedError(f"the loss is {loss} at step {self._steps}. Lower lr, or look for NaN in X.")
        entry.update(train_loss=loss, train_batch_size=len(rows))
        if skorch.wants_outputs:
            outputs = self._all_outputs(output, len(rows))
            skorch.notify("on_batch_end", rows, training=True, loss=torch.tensor(loss), y_pred=outputs)
        if callbacks or skorch.follows_batches:
            step = Step(self._rank, record["epoch"], self._steps, loss, self._network.module, self._optimizer)
            self._has_stopped |= any_worker(callbacks.fire("on_step_end", step) or skorch.wants_to_stop)
        return loss

    def _backward(self, batch: LocalBatch, global_rows: int) -> tuple[float, Tensor]:
        """Computes this worker's gradients, and returns its loss and its output."""
        network, (inputs, targets, weights) = self._network, batch.data
        if needs_closure(self._optimizer):
            # The batch is used several times, and a module may change its inputs in place.
            inputs = map_tensors(inputs, Tensor.clone)
        with InPhase(Phase.FORWARD), allowing_single_rows(self._batch_norms):
            outputs = call_module(network.module, inputs)
            output = network.prediction_in(outputs, batch.rows)
            loss = network.loss(output, targets, weights)
        if getattr(network.criterion, "reduction", None) == "sum":
            loss = loss * (global_rows / batch.rows)
        penalty = own_loss(network.module, outputs)
        total = loss if penalty is None else loss + torch.as_tensor(penalty).sum()
        if total.requires_grad:
            with InPhase(Phase.BACKWARD):
                torch.autograd.backward(total)
        return loss.item(), output.detach()

    @torch.no_grad()
    def _validate(self, record: dict[str, Any]) -> None:
        network, job, size, device = self._network, self._job, self._plan.batch_size, self._worker.device
        rows = torch.tensor(self._plan.valid_rows)
        outputs = self._all_outputs(
            network.outputs(job.inputs, local_part(rows, self._worker), size, device), len(rows)
        )
        self._modules.eval()
        total, before = 0.0, len(record["batches"])
        for part, output in zip(torch.split(rows, size), torch.split(outputs, size), strict=True):
            record["batches"].append(entry := dict[str, Any]())
            self._skorch.notify("on_batch_begin", part, training=False)
            loss = network.loss(output, *to_device(select_rows((job.targets, job.weights), part), device))
            entry.update(valid_loss=loss.item(), valid_batch_size=len(part))
            self._skorch.notify("on_batch_end", part, training=False, loss=loss, y_pred=output)
            total += loss.item() * len(part)
        record.update(valid_batch_count=len(record["batches"]) - before, valid_loss=total / len(rows))
        targets, weights = select_rows((job.targets, job.weights), rows)
        if not targets.is_floating_point():
            are_right = network.predictions(outputs).argmax(1) == targets.numpy()
            record["valid_acc"] = float(np.mean(are_right if weights is None else are_right * weights.double().numpy()))

    def _all_outputs(self, output: Tensor | None, rows: int) -> Tensor:
        """Joins all workers' outputs, so that each computes the same metrics from all rows."""
        outputs = torch.zeros(rows, *self._network.output_shape, dtype=self._network.dtype, device=self._worker.device)
        if output is not None:
            local_part(outputs, self._worker)[:] = output
        if self._worker.context.world_size > 1:
            dist.all_reduce(outputs)
        return outputs

    def _checkpoint(self) -> Checkpoint | None:
        """Returns a checkpoint if one is due. Without a run folder it only serves recovery, so quick epochs skip it."""
        is_due = self._plan.options["out"] or time.monotonic() > self._saved_at + _SECONDS_BETWEEN_RECOVERY_CHECKPOINTS
        if self._rank != 0 or not is_due:
            return None
        self._saved_at = time.monotonic()
        return Checkpoint._of_state(self._state())

    def _state(self) -> bytes:
        state = {
            **self._network.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "callbacks": self._skorch.state(),
            "history": list(self._history),
            "steps": self._steps,
            "epochs": self._epochs,
            "has_stopped": self._has_stopped,
        }
        return encode(state)

    def _restore(self, checkpoint: Checkpoint) -> None:
        state = checkpoint.to_dict()
        if "has_stopped" not in state:
            raise InputError(f"{checkpoint.path}: is not the checkpoint of an estimator.")
        self._network.load_state_dict(state)
        load_state_into(self._optimizer, state["optimizer"])
        self._skorch.load(state["callbacks"])
        self._history[:] = state["history"]
        self._steps, self._epochs, self._has_stopped = state["steps"], state["epochs"], state["has_stopped"]
