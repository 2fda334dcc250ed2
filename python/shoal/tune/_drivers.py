"""What a search needs of each kind of trainer."""

from __future__ import annotations

import abc
import copy
import json
import os
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from shoal import _core
from shoal._common.checks import as_list
from shoal._common.errors import InputError
from shoal._common.reporting import reporting
from shoal._engine.callback import Callback
from shoal._engine.metrics import as_json
from shoal._engine.options import check_options, set_workers
from shoal._engine.pickling import copied
from shoal._frontends.adapter_choice import builtin_model
from shoal._frontends.dummy_trainer import DummyTrainer
from shoal._frontends.function.trainers import DataParallelTrainer
from shoal._frontends.loading import load
from shoal._storage.checkpoint import Checkpoint
from shoal.trainer import NeuralNetTrainer

Listener = Callable[[int, str], bool]
"""Takes the place of a record in the history, and its JSON. Returns whether to stop."""
Outcome = dict[str, Any]
_USUAL_EPOCHS = 10


class _Relay(Callback):
    def __init__(self, listen: Listener) -> None:
        self._listen, self._count = listen, 0
        self._validation: dict[str, Any] = {}
        self.has_stopped = False

    def on_resume(self, step: int, history: list[dict[str, Any]]) -> None:
        self._count = len(history)

    def on_validation(self, record: dict[str, Any], is_best: bool) -> None:
        self._validation = record

    def on_epoch_end(self, record: dict[str, Any]) -> bool:
        self._count += 1
        self.has_stopped = self._listen(self._count - 1, json.dumps(as_json({**self._validation, **record})))
        return self.has_stopped


class Driver(abc.ABC):
    """Each method gets one trial's arguments for the trainer."""

    extra: ClassVar[list[str]] = []
    """What can be tuned besides those."""

    def __init__(self, kind: type) -> None:
        self._kind = kind

    @staticmethod
    def of(kind: type) -> Driver:
        for base, driver in ((NeuralNetTrainer, _Engine), (DataParallelTrainer, _Function), (DummyTrainer, _Dummy)):
            if issubclass(kind, base):
                return driver(kind)
        if any(each.__name__ == "StepTrainer" for each in kind.__mro__):
            return _Steps(kind)
        raise InputError(
            f"a Tuner takes one of Shoal's trainers, but got a {kind.__name__}. For an estimator, use GridSearchCV."
        )

    def check(self, arguments: Mapping[str, Any]) -> _core.TrainOptions:
        """Throws for what is wrong without a look at the data. Returns at least the options' resources."""
        options: _core.TrainOptions = self._kind(**arguments)._options
        return options

    def share(self, arguments: Mapping[str, Any], earlier: dict[str, Any]) -> Any:
        """In the search's process: the rows that its forks can share. `earlier` keeps those of the last call."""
        return None

    @abc.abstractmethod
    def run(self, arguments: Mapping[str, Any], shared: Any, folder: str, is_kept: bool, listen: Listener) -> Outcome:
        """Goes on from what `folder` holds, if that `is_kept`."""

    def model(self, arguments: Mapping[str, Any], folder: str) -> Any:
        raise InputError(f"a {self._kind.__name__} has no model. A training function's files are in `checkpoint`.")

    def checkpoint(self, folder: str) -> Checkpoint | None:
        return None

    def _trainer(self, arguments: Mapping[str, Any], shared: Any, relay: Callback, **own: Any) -> Any:
        callbacks = [*as_list(arguments.get("callbacks")), relay]
        trainer = self._kind(**{**arguments, "callbacks": callbacks, "verbose": False, **own})
        trainer._shared = shared
        return trainer


class _Engine(Driver):
    def check(self, arguments: Mapping[str, Any]) -> _core.TrainOptions:
        trainer = self._kind(**arguments)
        options = copied(trainer._options)
        if trainer._builtin is not None:
            trainer._job(options, trainer._sets)
        check_options(options, trainer._sets.has_validation)
        return options

    def share(self, arguments: Mapping[str, Any], earlier: dict[str, Any]) -> Any:
        trainer = self._kind(**arguments)
        if trainer._method.device:
            return None
        job = trainer._job(copied(trainer._options), trainer._sets)
        if not job.terms.in_engine:
            _preload_torch()
        key = (
            _core.Run.data_key(job.terms.options),
            job.terms.in_engine or job.terms.has_twin,
            job.sets.key_for(job.adapter),
        )
        if earlier.get("key") != key:
            earlier.clear()
            earlier.update(data=trainer._prepared()[2], key=key)
        return earlier["data"]

    def run(self, arguments: Mapping[str, Any], shared: Any, folder: str, is_kept: bool, listen: Listener) -> Outcome:
        resumes = is_kept and arguments.get("keep_checkpoints") != 0
        # Rows are shared only on this machine, where a lost worker needs no checkpoint.
        spares = {"keep_checkpoints": 0} if shared is not None and not is_kept else {}
        trainer = self._trainer(
            arguments, shared, _Relay(listen), out=folder, resume=resumes, overwrite=not resumes, **spares
        )
        trainer._options.invocation = self._kind(**arguments)._invocation()
        return dict(json.loads(_core.outcome_of(json.dumps(as_json(trainer.run().report)))))

    def model(self, arguments: Mapping[str, Any], folder: str) -> Any:
        module, params = arguments["module"], arguments.get("module_params") or {}
        own = () if builtin_model(module, params) else (copy.deepcopy(module), params)
        return load(folder, *own, preprocessor=arguments.get("preprocessor"))


class _Function(Driver):
    def share(self, arguments: Mapping[str, Any], earlier: dict[str, Any]) -> Any:
        trainer = self._kind(**arguments)
        if trainer._scaling.use_gpu:
            return None
        if trainer._backend():
            _preload_torch()
        if not earlier:
            earlier["data"] = trainer._open_sources(_in_this_process, holds=True)
        return earlier["data"]

    def run(self, arguments: Mapping[str, Any], shared: Any, folder: str, is_kept: bool, listen: Listener) -> Outcome:
        relay, resumes = _Relay(listen), self.checkpoint(folder) is not None
        result = self._trainer(arguments, shared, relay, out=folder, resume=resumes, overwrite=not resumes).fit()
        return {"history": result.history, "metrics": result.metrics, "was_cut_short": relay.has_stopped}

    def checkpoint(self, folder: str) -> Checkpoint | None:
        return _stored_in(folder) if os.path.isdir(os.path.join(folder, "checkpoints")) else None


class _Steps(Driver):
    extra: ClassVar[list[str]] = ["epochs"]

    def check(self, arguments: Mapping[str, Any]) -> _core.TrainOptions:
        options = _core.TrainOptions()
        set_workers(options, arguments.get("num_workers", 1), arguments.get("num_cpus_per_worker"), None, False)
        check_options(options, False)
        return options

    def share(self, arguments: Mapping[str, Any], earlier: dict[str, Any]) -> None:
        _preload_torch()

    def run(self, arguments: Mapping[str, Any], shared: Any, folder: str, is_kept: bool, listen: Listener) -> Outcome:
        relay, own, history = _Relay(listen), dict(arguments), []
        epochs = own.pop("epochs", _USUAL_EPOCHS)
        with self._kind(**own) as trainer:
            validates = trainer.apply_all_operators(lambda operator: operator.validation_loader is not None)[0]
            for _ in range(epochs):
                record = trainer.train()
                history.append({**(trainer.validate() if validates else {}), **record})
                if relay.on_epoch_end(history[-1]) or record["stopped"]:
                    break
            trainer.save(os.path.join(folder, "checkpoint"))
        return {"history": history, "metrics": history[-1], "was_cut_short": len(history) < epochs}

    def model(self, arguments: Mapping[str, Any], folder: str) -> Any:
        from shoal._frontends.step.trainer import models_of

        state = _stored_in(os.path.join(folder, "checkpoint")).to_dict()
        return models_of(state, arguments["model_creator"], dict(arguments.get("config") or {}))

    def checkpoint(self, folder: str) -> Checkpoint | None:
        return _stored_in(os.path.join(folder, "checkpoint"))


class _Dummy(Driver):
    def run(self, arguments: Mapping[str, Any], shared: Any, folder: str, is_kept: bool, listen: Listener) -> Outcome:
        report = self._kind(**{**arguments, "verbose": False}).fit()
        return {"history": [report], "metrics": report, "was_cut_short": False}


def _preload_torch() -> None:
    """Once, and not in each trial's fork."""
    from shoal._compat.torch import preload_optimizer_imports

    preload_optimizer_imports()


def _in_this_process(data: Any) -> Any:
    from shoal._runtime.launchers.local import LocalLauncher

    return LocalLauncher(0, None, 0).carry(data)


def _stored_in(folder: str) -> Checkpoint:
    with reporting() as (reporter, _):
        return Checkpoint._stored_at(folder, reporter)
