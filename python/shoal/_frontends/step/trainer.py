"""The trainer whose workers stay alive between the calls that make them train."""

from __future__ import annotations

import contextlib
import copy
import json
import os
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch

from shoal import _core
from shoal._common.checks import as_dict, as_path, check_count, check_names
from shoal._common.errors import InputError, ShoalError, worker_error
from shoal._common.reporting import Reporter
from shoal._compat.torch import preload_optimizer_imports
from shoal._engine.callback import Callback
from shoal._engine.callback_list import DriverCallbacks, checked_callbacks
from shoal._engine.options import check_options, takes_options, train_options
from shoal._frontends.base_trainer import BaseTrainer
from shoal._frontends.checkpoint import Checkpoint, files_in
from shoal._frontends.step.averages import weighted_means
from shoal._frontends.step.journal import Journal
from shoal._frontends.step.operator import TrainingOperator
from shoal._frontends.step.worker import BATCH_SIZE, Outcome, StepWorker, WorkerSpec, several
from shoal._frontends.torch_loop import TorchLoopDriver
from shoal._frontends.trial import Trial, TrialOutcome, TrialReporter, outcome_of
from shoal._runtime.user_loop.request_handler import LoopRequestHandler
from shoal._runtime.worker_group import WorkerLostError
from shoal.torch._nn.modules import AUTOCAST_DTYPES
from shoal.torch._nn.random_state import preserving_process_state
from shoal.torch._nn.serialization import encode

T = TypeVar("T")
Metrics = dict[str, Any]

_USUAL_RETRIES = 3
_DEFAULT_TRIAL_EPOCHS = 10
_STATE_KEYS = ("models", "optimizers", "schedulers", "losses", "scalers", "operator", "global_step")


@takes_options("cool_down", "join_timeout")
class StepTrainer(BaseTrainer):
    """A live group of workers, which trains when it is told to. End it with `shutdown`, or use it in a `with`.

    Each creator runs in every worker, and may return several objects.

    Attributes:
        history: What each call of `train` has returned.

    Args:
        model_creator: It takes `config`, and returns the model.
        data_creator: It takes `config`, and returns the training `DataLoader`, or that and one for validation.
        optimizer_creator: It takes what `model_creator` returned, and `config`.
        loss_creator: It takes `config`, or is a loss's class.
        scheduler_creator: It takes what `optimizer_creator` returned, and `config`.
        training_operator_cls: A subclass of `TrainingOperator`, which says what a step does.
        config: Its "batch_size" is that of all workers together, and each one's copy has its own share.
        initialization_hook: Runs first in each worker.
        num_workers: All must start. After a failure, one is enough, or the least of a pair.
        num_cpus_per_worker: By default the workers share this machine's cores.
        backend: "gloo" or "nccl". By default, the one for the device.
        timeout: The seconds for which a worker may keep the others waiting. By default, 300.
        use_tqdm: Shows a progress bar.
        precision: "bf16" or "fp16" mix that into the models' forward passes.
        scheduler_step_freq: "batch", "epoch" or, for `update_scheduler`, "manual". By default it is each epoch, with a
            warning for a scheduler that is made for batches, such as `OneCycleLR`.
        add_dist_sampler: Whether the rows of the data loaders are divided among the workers.
        use_gpu, callbacks, seed, rank_0_in_caller: As for `NeuralNetTrainer`.
    """

    _extra_tunables = ("epochs",)

    def __init__(
        self,
        model_creator: Callable[..., Any],
        data_creator: Callable[..., Any] | None,
        optimizer_creator: Callable[..., Any],
        loss_creator: Any = None,
        scheduler_creator: Callable[..., Any] | None = None,
        *,
        training_operator_cls: type[TrainingOperator] = TrainingOperator,
        config: Mapping[str, Any] | None = None,
        initialization_hook: Callable[[], object] | None = None,
        num_workers: int | tuple[int, int] = 1,
        num_cpus_per_worker: int | None = None,
        use_gpu: bool = False,
        backend: str = "auto",
        timeout: float | None = None,
        use_tqdm: bool = False,
        precision: str = "fp32",
        scheduler_step_freq: str | None = None,
        add_dist_sampler: bool = True,
        callbacks: Sequence[str | Callback] | None = None,
        seed: int = 0,
        rank_0_in_caller: bool = False,
        **keywords: Any,
    ) -> None:
        functions = {"model_creator": model_creator, "optimizer_creator": optimizer_creator}
        optional = {"data_creator": data_creator, "loss_creator": loss_creator, "scheduler_creator": scheduler_creator}
        for name, function in {**functions, **optional, "initialization_hook": initialization_hook}.items():
            is_instance = isinstance(function, torch.nn.Module)
            if is_instance or not (callable(function) or (function is None and name not in functions)):
                raise InputError(f"{name} must be a function, but is {function!r:.80}.")
        if not (isinstance(training_operator_cls, type) and issubclass(training_operator_cls, TrainingOperator)):
            raise InputError(
                f"training_operator_cls must be a subclass of TrainingOperator: {training_operator_cls!r}."
            )
        check_names([precision], AUTOCAST_DTYPES, "precision")
        if scheduler_step_freq is not None:
            check_names([scheduler_step_freq], ("batch", "epoch", "manual"), "scheduler_step_freq")
        check_names([backend], ("auto", "gloo", "nccl"), "backend")
        if backend == "nccl" and not use_gpu:
            raise InputError('backend="nccl" needs use_gpu=True.')
        keywords.update(num_workers=num_workers, num_threads=num_cpus_per_worker, timeout=timeout, seed=seed)
        options = train_options(keywords, may_debug=rank_0_in_caller)
        check_options(options, False)
        config, most = as_dict("config", config), options.resources.workers
        check_count(BATCH_SIZE, config.get(BATCH_SIZE, most), optional=False)
        if config.get(BATCH_SIZE, most) < most:
            raise InputError(f"the batch_size, {config[BATCH_SIZE]}, is divided among the {most} workers. Raise it.")
        # Each call has its own limit.
        options.recovery.max_restarts = 2**31 - 1
        needed = options.recovery.min_workers or most
        options.recovery.min_workers = options.recovery.min_workers or 1

        self._reporter = Reporter(use_tqdm)
        self._callbacks = DriverCallbacks(self._reporter, checked_callbacks(callbacks))
        self._spec = WorkerSpec(
            *(model_creator, data_creator, optimizer_creator, loss_creator, scheduler_creator, training_operator_cls),
            *(initialization_hook, config, precision, scheduler_step_freq, add_dist_sampler),
            self._callbacks.for_workers(),
        )
        handler = LoopRequestHandler(self._reporter, options.timeout)
        self._driver = TorchLoopDriver(options, handler, use_gpu, rank_0_in_caller, backend)
        controller = self._driver.controller
        self._journal = Journal()
        self.history: list[Metrics] = []
        self._cleanup = contextlib.ExitStack()
        self._end = weakref.finalize(self, _end, self._cleanup, os.getpid())
        try:
            self._cleanup.enter_context(self._callbacks.running())
            self._cleanup.callback(controller.close)
            what = "the creators, the operator, config and any callback with on_step_end"
            self._program = self._driver.launcher.pack(StepWorker(self._spec), what)
            controller.min_workers = needed
            self._retrying(lambda: None, 0)
            controller.min_workers = options.recovery.min_workers
        except BaseException:
            self._end()
            raise

    @property
    def num_workers(self) -> int:
        """The number of workers that are running now."""
        return self._driver.size

    @property
    def log_dir(self) -> Path | None:
        """The folder to which the callbacks "json" and "tbx" write, and which has the traces of the last profile."""
        return self._callbacks.log_dir

    def train(
        self,
        num_steps: int | None = None,
        profile: bool = False,
        reduce_results: bool = True,
        max_retries: int = _USUAL_RETRIES,
        info: Mapping[str, Any] | None = None,
        dataset: Any = None,
    ) -> Any:
        """Trains to the end of the epoch, or for `num_steps` batches of it. The next call goes on from there.

        Args:
            profile: Adds "profile", with the seconds of each phase, and writes traces to `log_dir`.
            reduce_results: True averages the workers' metrics by their rows, and False gives a list of them.
            max_retries: How often the call begins anew after a worker is lost.
            info: Is passed on to the operator.
            dataset: For one pass, in place of the training loader: PyTorch's, or any of Shoal's sources.

        Returns:
            The operator's metrics, with `epoch`, `batch_count` and `num_samples`. `stopped` is True if a callback
            has asked to stop.
        """
        check_count("num_steps", num_steps)
        check_count("max_retries", max_retries, 0, optional=False)
        if self._driver.size and self._driver.controller.can_grow():
            self.state_dict()
            self._driver.controller.grow()
        if dataset is not None and not isinstance(dataset, torch.utils.data.Dataset | torch.utils.data.DataLoader):
            dataset = self._driver.launcher.share_data(dataset)
        arguments = num_steps, bool(profile), dict(info or {}), dataset
        record, results = self._reduced(
            self._call_and_record("train", arguments, max_retries, is_repeatable=dataset is None)
        )
        if profile:
            self._callbacks.fire("on_profile", record["profile"])
        self.history.append(record)
        wants_to_stop = self._callbacks.fire("on_report", record)
        for each in (record, *results):
            each["stopped"] |= wants_to_stop
        return record if reduce_results else results

    def validate(
        self,
        num_steps: int | None = None,
        profile: bool = False,
        reduce_results: bool = True,
        info: Mapping[str, Any] | None = None,
    ) -> Any:
        """Evaluates the validation loader from its start. The arguments and the result are as for `train`."""
        check_count("num_steps", num_steps)
        arguments = num_steps, bool(profile), dict(info or {})
        record, results = self._reduced(self._retrying(lambda: self._driver.call("validate", *arguments)))
        if self._callbacks.fire("on_validation", record, False):
            for each in (record, *results):
                each["stopped"] = True
        return record if reduce_results else results

    def update_scheduler(self, metric: float | None = None) -> None:
        """Steps the schedulers. `metric` is for `ReduceLROnPlateau`."""
        self._call_and_record("update_scheduler", (metric,))

    def apply_all_workers(self, fn: Callable[[], T]) -> list[T]:
        """Calls `fn` in each worker, and returns the results. A lost worker undoes effects outside the state."""
        return self._call_and_record("apply", (fn, False), is_repeatable=False)

    def apply_all_operators(self, fn: Callable[[Any], T]) -> list[T]:
        """Calls `fn` with each worker's operator, and returns the results, as `apply_all_workers` does."""
        return self._call_and_record("apply", (fn, True), is_repeatable=False)

    def get_model(self) -> Any:
        """Calls `model_creator` in this process, and returns its result with the trained weights."""
        return models_of(self.state_dict(), self._spec.model_creator, self._spec.config_for(0, self._driver.size or 1))

    def state_dict(self) -> dict[str, Any]:
        """Returns the position, the "operator"'s state, and lists for "models", "optimizers" and "schedulers"."""
        if self._journal.state is None or self._journal.calls:
            self._retrying(self._take_snapshot)
        return copy.deepcopy(self._journal.state or {})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Gives all workers the state that `state_dict` returned."""
        if not isinstance(state_dict, Mapping) or not all(key in state_dict for key in _STATE_KEYS):
            raise InputError("the state is not one that a StepTrainer's state_dict or save gave.")
        self._call_and_record("load_state", (state_dict,), is_repeatable=False)

    def save(self, checkpoint: str | os.PathLike[str]) -> str:
        """Writes the state as a checkpoint's folder, all or nothing. It replaces only another checkpoint."""
        path, state = os.path.abspath(as_path(checkpoint)), self.state_dict()
        if os.path.exists(path) and not (
            os.path.isdir(path) and (_core.Checkpoint.is_in(path) or not os.listdir(path))
        ):
            raise InputError(f"{checkpoint}: is there already, and is no checkpoint. Choose another name.")
        encode(state["operator"], strictly=True)
        files = Checkpoint._of_state(encode(state))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        _core.Checkpoint.write(path, state["global_step"], files_in(files.path), "{}")
        return path

    def restore(self, checkpoint: str | os.PathLike[str]) -> None:
        """Loads the state that `save` wrote, with any number of workers."""
        self.load_state_dict(Checkpoint._stored_at(checkpoint, self._reporter).to_dict())

    def shutdown(self, force: bool = False) -> None:
        """Ends the workers. Unless by `force`, `get_model`, `state_dict` and `save` still work afterwards."""
        try:
            if not force and self._end.alive and self._driver.size:
                self.state_dict()
        finally:
            self._end()

    def __enter__(self) -> StepTrainer:
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        self.shutdown(force=kind is not None)

    def _reduced(self, outcomes: list[Outcome]) -> tuple[Metrics, list[Metrics]]:
        """Returns the mean of the workers' metrics, and each worker's own."""
        self._reporter.close_bar()
        results = [metrics for metrics, _ in outcomes]
        # A worker without rows has its counts all the same.
        record, profile = {**results[0], **weighted_means(results)}, _core.Profile()
        for phase_times in filter(None, (phase_times for _, phase_times in outcomes)):
            profile.add(phase_times)
        if not profile.is_empty():
            record["profile"] = json.loads(profile.to_json())
            self._callbacks.show_profile(record["profile"], profile.files())
            for metrics, worker in zip(results, record["profile"]["workers"], strict=True):
                worker.update({**metrics, **worker})
                metrics["profile"] = {"seconds": worker["seconds"]}
        return record, results

    def _call_and_record(
        self, method: str, arguments: tuple[Any, ...], retries: int = _USUAL_RETRIES, is_repeatable: bool = True
    ) -> list[Any]:
        """Makes a call that changes the state. A failed one has no effect, as new workers start from before it."""

        def attempt() -> list[Any]:
            began_at = time.monotonic()
            results = self._driver.call(method, *arguments)
            if is_repeatable:
                self._journal.record(method, arguments, time.monotonic() - began_at)
            else:
                self._take_snapshot()
            return results

        results = self._retrying(attempt, retries)
        if self._journal.needs_snapshot:
            self._retrying(self._take_snapshot)
        return results

    def _take_snapshot(self) -> None:
        self._journal.take_snapshot(lambda: self._driver.call("state")[0])

    def _retrying(self, action: Callable[[], T], retries: int = _USUAL_RETRIES) -> T:
        """Runs an action under the controller, after starting workers if there are none."""
        if not self._end.alive:
            raise ShoalError("the trainer has been shut down.")

        def attempt() -> T:
            if not self._driver.size:
                self._start_workers()
            return action()

        try:
            return self._driver.controller.run(attempt, lambda: "The call begins anew.", retries)
        except WorkerLostError as loss:
            raise worker_error(loss.rank, f"{loss} The call has no retries left: see max_retries.") from None

    def _start_workers(self) -> None:
        """Brings new workers to the present state, by replaying the journal."""
        self._driver.start(self._program)
        for method, arguments in [("set_up", (self._journal.state,)), *self._journal.calls]:
            self._driver.call(method, *arguments)
        if self.history:
            self._callbacks.fire("on_resume", len(self.history), self.history)

    @classmethod
    def _check_trial(cls, arguments: Mapping[str, Any]) -> _core.TrainOptions:
        workers, threads = arguments.get("num_workers"), arguments.get("num_cpus_per_worker")
        options = train_options({"num_workers": workers, "num_threads": threads})
        check_options(options, False)
        return options

    @classmethod
    def _prepare_forks(cls, arguments: Mapping[str, Any], cache: dict[str, Any]) -> None:
        preload_optimizer_imports()

    @classmethod
    def _run_trial(cls, trial: Trial, reporter: TrialReporter) -> TrialOutcome:
        arguments, history = dict(trial.arguments), []
        epochs = arguments.pop("epochs", _DEFAULT_TRIAL_EPOCHS)
        with cls(**arguments) as trainer:
            validates = trainer.apply_all_operators(lambda operator: operator.validation_loader is not None)[0]
            for _ in range(epochs):
                record = trainer.train()
                history.append({**(trainer.validate() if validates else {}), **record})
                if reporter.on_epoch_end(history[-1]) or record["stopped"]:
                    break
            trainer.save(os.path.join(trial.folder, "checkpoint"))
        return outcome_of(history, len(history) < epochs)

    @classmethod
    def _trial_model(cls, arguments: Mapping[str, Any], folder: str) -> Any:
        state = cls._trial_checkpoint(folder).to_dict()
        return models_of(state, arguments["model_creator"], dict(arguments.get("config") or {}))

    @classmethod
    def _trial_checkpoint(cls, folder: str) -> Checkpoint:
        return Checkpoint._stored_at(os.path.join(folder, "checkpoint"), Reporter(verbose=False))


def models_of(state: Mapping[str, Any], model_creator: Callable[..., Any], config: dict[str, Any]) -> Any:
    with preserving_process_state():
        created = model_creator(config)
    for model, own in zip(several(created), state["models"], strict=True):
        model.load_state_dict(own)
    return created


def _end(cleanup: contextlib.ExitStack, pid: int) -> None:
    if os.getpid() == pid:
        cleanup.close()
