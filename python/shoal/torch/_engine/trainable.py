"""The caller's side of a PyTorch module in the engine's training loop.

The workers are forked from the caller, so each starts with the same module, optimizer and code, and nothing is pickled.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import numpy as np

from shoal import _core
from shoal._common.errors import InputError
from shoal._engine.observer import Observer
from shoal.torch._engine.attempt import Attempt
from shoal.torch._engine.description import describe
from shoal.torch._engine.devices import check_can_fork
from shoal.torch._engine.learner import Learner
from shoal.torch._engine.outputs import Floats
from shoal.torch._engine.state import TrainingState
from shoal.torch._nn.modules import named_tensors
from shoal.torch._nn.random_state import preserving_process_state
from shoal.torch._nn.schedulers import scheduler_warning
from shoal.torch._parallel.broadcast import assign, broadcast_between_hosts, unpack


class ModuleTrainable:
    """Lets the engine's loop train a PyTorch module, through all attempts at a run.

    The bindings present it as the C++ `Trainable`, whose header describes the methods other than `fit`.

    Args:
        save, load: Write the module's weights to a model folder, and read them from one.
        is_sharded: Whether TorchRec shards the module's collections.
    """

    def __init__(
        self,
        state: TrainingState,
        save: Callable[[str, bool], None],
        load: Callable[[str], object],
        is_sharded: bool = False,
    ) -> None:
        self.state, self.save, self._load, self._is_sharded = state, save, load, is_sharded
        self.heads = state.outputs.heads(state.builder.inputs.schema)
        self.description = describe(state, is_sharded)
        self.has_kept = False
        """Whether the caller's module has received trained weights."""
        self.worker_states: list[bytes] = []
        """What each worker saved in the snapshot that the attempt starts from. The bindings set it."""

    def fit(self, run: _core.Run, data: _core.TrainingData, observer: Observer) -> str | None:
        """Trains for one attempt, as `ModelAdapter.fit` does. After the last, rank 0's module has the kept weights."""
        state, heads, self._observer = self.state, self.heads, observer
        reader, losses = state.outputs, len(state.objective.loss_fns)
        self._check(run, data)
        # With `self` in this function, a cycle would hold the run's shared memory until the next collection.
        observer.to_predictions = lambda outputs: reader.to_predictions(outputs[:, :-losses], heads)
        if run.hosts > 1:
            broadcast_between_hosts(state.module, run)
        attempt = self._attempt = Attempt(state, run, observer.failures, self._is_sharded)
        if attempt.sharding and run.rank == 0:
            observer.log(f"torchrec {attempt.sharding.describe(run.all_workers)}")
        is_last = True
        try:
            attempt.connect()
            with preserving_process_state() if observer.keeps_first_worker else contextlib.nullcontext():
                report = run.fit_module(data, state.builder.inputs, attempt.exchange, self, observer)
            is_last = report is not None
            return report
        finally:
            vars(self).pop("_learner", None)
            observer.replica, self.worker_states = (None, None), []
            attempt.disconnect()
            if self.has_kept and is_last:
                state.module.eval()

    def _check(self, run: _core.Run, data: _core.TrainingData) -> None:
        schedule, config, observer = self.state.schedule, self.state.config, self._observer
        if schedule.needs_validation and data.valid_rows == 0:
            raise InputError("ReduceLROnPlateau needs validation rows.")
        warning = scheduler_warning(schedule.scheduler, 'scheduler_interval="step"', run.options.loop.epochs)
        if warning and run.rank == 0 and not observer.has_begun and config.scheduler_interval is None:
            observer.log(warning, True)
        if observer.keeps_first_worker and {run.dense_strategy, run.sparse_strategy} != {_core.Strategy.ALL_REDUCE}:
            raise InputError("rank_0_in_caller needs all-reduce for both the layers and the tables.")
        if config.device == "cuda":
            check_can_fork(len(run.ranks))

    def adapt(self, snapshot: _core.Snapshot) -> None:
        self.state.adapt(snapshot, self._attempt.layout.served, self._attempt.offloaded)

    def make_learner(self, replica: int) -> Learner:
        attempt = self._attempt
        with attempt.failures.capturing(attempt.run.ranks[replica]):
            if replica == 0 and self._observer.keeps_first_worker:
                attempt = attempt.copy_as_if_forked()
            self._observer.replica = attempt.state.module, attempt.state.optimizer
            # The bindings only borrow the learner.
            self._learner = Learner(attempt, replica, self.worker_states, self._observer.watches_steps)
            return self._learner

    def measure(self, outputs: Floats) -> tuple[Floats, list[float]]:
        """Returns the scores, and the sum of each of the user's losses, which are the last columns of `outputs`."""
        losses = len(self.state.objective.loss_fns)
        sums = [float(each.sum(dtype=np.float64)) for each in outputs[:, -losses:].T]
        return self.state.outputs.to_scores(outputs[:, :-losses]), sums

    def keep(self) -> None:
        for table in self._attempt.tables.values():
            table.keep()
        assign(named_tensors(self.state.module), unpack(self._attempt.weights_channel.receive(0)))
        for each in self._attempt.offloaded.values():
            each.copy_back()
        self.has_kept = True

    def adopt(self, folder: str) -> None:
        self._attempt.release_tables()
        self._load(folder)
        self.has_kept = True
