"""An estimator's training loop, as each worker runs it. All have all rows, and each takes its part of every batch."""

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
from shoal.sklearn._network import Network, rows_of
from shoal.sklearn._plan import Plan
from shoal.sklearn._skorch import Hooks
from shoal.torch._nn.containers import map_tensors
from shoal.torch._nn.optimizers import make_optimizer, needs_closure
from shoal.torch._nn.serialization import encode, fill_unsaved
from shoal.torch._parallel.averaging import Averager, summed
from shoal.torch._parallel.loaders import share_of
from shoal.torch._parallel.replica import sparing_single_rows

_SECONDS_BETWEEN_PASSING_CHECKPOINTS = 5


class Fitting:
    """What the workers get."""

    def __init__(
        self, network: Network, plan: Plan, step_callbacks: CallbackList, optimizer_state: Any, steps: int
    ) -> None:
        self.network, self.step_callbacks, self.optimizer_state, self.steps = (
            network,
            step_callbacks,
            optimizer_state,
            steps,
        )
        self.inputs, self.targets = network.inputs(plan.X), network.targets(plan.targets)
        self.weights = network.weights(plan)
        self.plan = dataclasses.replace(plan, X=None, callbacks=(), checkpoint=None)

    def run(self) -> bytes | None:
        """Rank 0 returns its last state."""
        return _Loop(self).run()

    def weights_of(self, rows: Tensor, device: Any) -> Tensor | None:
        return None if self.weights is None else self.weights[rows].to(device)


class _Loop:
    def __init__(self, fitting: Fitting) -> None:
        self._fitting, plan = fitting, fitting.plan
        worker = this_worker("an estimator can train")
        self._plan = plan
        self._rank, self._size, self._device = worker.context.world_rank, worker.context.world_size, worker.device
        # In the caller's own process, the next attempt must find these unchanged.
        self._network, callbacks, history = copy.deepcopy((fitting.network, plan.skorch_callbacks, plan.history))
        module, criterion = self._network.module, self._network.criterion
        self._learners = nn.ModuleList([module, *[criterion] * isinstance(criterion, nn.Module)]).to(self._device)
        self._averager, self._norms = Averager(self._learners, worker.exchange), batch_norms_of(module)
        self._optimizer = make_optimizer(
            plan.optimizer or "adam", list(self._learners.parameters()), plan.optimizer_args
        )
        if fitting.optimizer_state is not None:
            self._go_on_from(fitting.optimizer_state)
        own = dataclasses.replace(plan, skorch_callbacks=callbacks, history=history)
        self._hooks = Hooks(self._network, self._optimizer, own, fitting.inputs, fitting.targets)
        self._history = self._hooks.history
        self._steps, self._epochs, self._has_stopped = fitting.steps, 0, False
        self._saved_at = time.monotonic()

    def run(self) -> bytes | None:
        self._hooks.notify("on_train_begin")
        if self._rank == 0 and (advice := self._hooks.scheduler_advice(self._plan.epochs)):
            this_worker("an estimator can train").tell("log", " ".join(advice), True)
        if checkpoint := train.get_checkpoint():
            self._load(checkpoint)
        with contextlib.suppress(Stopped):
            while self._epochs < self._plan.epochs and not self._has_stopped:
                record = self._epoch()
                train.report({key: value for key, value in record.items() if key != "batches"}, self._checkpoint())
        self._hooks.notify("on_train_end")
        return self._state() if self._rank == 0 else None

    def _go_on_from(self, state: dict[str, Any]) -> None:
        """A rate that the user has changed since counts, unless a scheduler has had it."""
        fresh = [{**group} for group in self._optimizer.param_groups]
        self._optimizer.load_state_dict(fill_unsaved(state, self._optimizer.state_dict()))
        for group, given in zip(self._optimizer.param_groups, fresh, strict=True):
            if group.get("initial_lr") != given.get("lr") or "lr" not in given:
                group.update(given, **({"initial_lr": given["lr"]} if "initial_lr" in group else {}))

    def _epoch(self) -> dict[str, Any]:
        plan, began_at, number = self._plan, time.monotonic(), len(self._history) + 1
        record: dict[str, Any] = {"epoch": number, "batches": []}
        self._history.append(record)
        reseed(plan.seed, self._rank, number)
        self._hooks.notify("on_epoch_begin")
        order = (
            np.random.default_rng([plan.seed, number]).permutation(plan.train_rows) if plan.shuffle else plan.train_rows
        )
        total = count = 0.0
        for rows in torch.split(torch.tensor(order), plan.batch_size):
            total, count = total + self._step(rows, record) * len(rows), count + len(rows)
            if self._has_stopped:
                break
        record.update(train_batch_count=len(record["batches"]), train_loss=total / count, step=self._steps)
        if len(plan.valid_rows):
            self._validate(record)
        record["dur"] = time.monotonic() - began_at
        mark_best(self._history)
        self._hooks.notify("on_epoch_end")
        self._epochs += 1
        self._agree(False, bool(self._hooks))
        return record

    def _step(self, rows: Tensor, record: dict[str, Any]) -> float:
        hooks, share = self._hooks, share_of(len(rows), self._rank, self._size)
        first: list[tuple[float, Tensor | None]] = []

        def compute_gradients() -> float:
            self._optimizer.zero_grad()
            loss, output = self._backward(rows[share.start : share.stop], len(rows))
            with InPhase(Phase.EXCHANGE):
                loss = self._averager.average(len(share), loss)
            first.append((loss, output))
            hooks.notify("on_grad_computed", rows, training=True)
            return loss

        record["batches"].append(entry := dict[str, Any]())
        self._learners.train()
        hooks.notify("on_batch_begin", rows, training=True)
        with InPhase(Phase.UPDATE):
            if needs_closure(self._optimizer):
                self._optimizer.step(compute_gradients)
            else:
                compute_gradients()
                self._optimizer.step()
        (loss, output), self._steps = first[0], self._steps + 1
        if not math.isfinite(loss):
            raise DivergedError(f"the loss is {loss} at step {self._steps}. Lower lr, or look for NaN in X.")
        entry.update(train_loss=loss, train_batch_size=len(rows))
        if hooks.wants_outputs:
            whole = self._joined(output, share, len(rows))
            hooks.notify("on_batch_end", rows, training=True, loss=torch.tensor(loss), y_pred=whole)
        step = Step(self._rank, record["epoch"], self._steps, loss, self._network.module, self._optimizer)
        step_callbacks = self._fitting.step_callbacks
        self._agree(step_callbacks.fire("on_step_end", step), bool(step_callbacks) or hooks.follows_batches)
        return loss

    def _backward(self, rows: Tensor, all_rows: int) -> tuple[float, Tensor | None]:
        network, fitting = self._network, self._fitting
        if len(rows) == 0:
            return 0, None
        with InPhase(Phase.DATA):
            inputs, targets = rows_of(fitting.inputs, rows, self._device), fitting.targets[rows].to(self._device)
        with InPhase(Phase.FORWARD), sparing_single_rows(self._norms):
            output = network.forward(inputs)
            loss = network.loss(output, targets, fitting.weights_of(rows, self._device))
        if getattr(network.criterion, "reduction", None) == "sum":
            loss = loss * (all_rows / len(rows))
        penalty = getattr(network.module, "get_regularization_loss", None)
        total = loss if penalty is None else loss + torch.as_tensor(penalty()).sum()
        if total.requires_grad:
            with InPhase(Phase.BACKWARD):
                torch.autograd.backward(total)
        return loss.item(), output.detach()

    @torch.no_grad()
    def _validate(self, record: dict[str, Any]) -> None:
        network, fitting, size = self._network, self._fitting, self._plan.batch_size
        rows = torch.tensor(self._plan.valid_rows)
        share = share_of(len(rows), self._rank, self._size)
        own = network.outputs(fitting.inputs, rows[share.start : share.stop], size, self._device)
        outputs, targets = self._joined(own, share, len(rows)), fitting.targets[rows].to(self._device)
        self._learners.eval()
        total, before = 0.0, len(record["batches"])
        for part, output, target in zip(*(torch.split(each, size) for each in (rows, outputs, targets)), strict=True):
            record["batches"].append(entry := dict[str, Any]())
            self._hooks.notify("on_batch_begin", part, training=False)
            loss = network.loss(output, target, fitting.weights_of(part, self._device))
            entry.update(valid_loss=loss.item(), valid_batch_size=len(part))
            self._hooks.notify("on_batch_end", part, training=False, loss=loss, y_pred=output)
            total += loss.item() * len(part)
        record.update(valid_batch_count=len(record["batches"]) - before, valid_loss=total / len(rows))
        if not targets.is_floating_point():
            are_right = network.predictions(outputs).argmax(1) == targets.cpu().numpy()
            weights = fitting.weights_of(rows, "cpu")
            record["valid_acc"] = float(np.mean(are_right if weights is None else are_right * weights.double().numpy()))

    def _joined(self, output: Tensor | None, share: range, rows: int) -> Tensor:
        """All workers' outputs, so that each computes the same figures from all rows."""
        whole = torch.zeros(rows, *self._network.output_shape, dtype=self._network.dtype, device=self._device)
        if output is not None:
            whole[share.start : share.stop] = output
        if self._size > 1:
            dist.all_reduce(whole)
        return whole

    def _agree(self, wants_to_stop: bool, may_be_asked: bool) -> None:
        if may_be_asked:
            self._has_stopped |= bool(summed([wants_to_stop or self._hooks.wants_to_stop])[0])

    def _checkpoint(self) -> Checkpoint | None:
        """Without a run folder it only guards against a lost worker, and quick epochs need not all pay for one."""
        is_due = self._plan.options["out"] or time.monotonic() > self._saved_at + _SECONDS_BETWEEN_PASSING_CHECKPOINTS
        if self._rank != 0 or not is_due:
            return None
        self._saved_at = time.monotonic()
        return Checkpoint._of_state(self._state())

    def _state(self) -> bytes:
        criterion = self._network.criterion
        state = {
            "module": self._network.module.state_dict(),
            "criterion": criterion.state_dict() if isinstance(criterion, nn.Module) else {},
            "optimizer": self._optimizer.state_dict(),
            "callbacks": self._hooks.state(),
            "history": list(self._history),
            "steps": self._steps,
            "epochs": self._epochs,
            "has_stopped": self._has_stopped,
        }
        return encode(map_tensors(state, lambda each: each.detach()))

    def _load(self, checkpoint: Checkpoint) -> None:
        state = checkpoint.to_dict()
        if "has_stopped" not in state:
            raise InputError(f"{checkpoint.path}: is not the checkpoint of an estimator.")
        self._network.module.load_state_dict(state["module"])
        if isinstance(self._network.criterion, nn.Module):
            self._network.criterion.load_state_dict(state["criterion"])
        self._optimizer.load_state_dict(fill_unsaved(state["optimizer"], self._optimizer.state_dict()))
        self._hooks.load(state["callbacks"])
        self._history[:] = state["history"]
        self._steps, self._epochs, self._has_stopped = state["steps"], state["epochs"], state["has_stopped"]
