"""What all trainers have in common."""

from __future__ import annotations

import contextlib
import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from shoal import _core
from shoal._common.checks import as_list, suggest_name
from shoal._common.errors import InputError
from shoal._common.reporting import reporting
from shoal._common.signals import sigterm_as_exit
from shoal._engine.callback import Callback
from shoal._engine.callback_list import DriverCallbacks
from shoal._frontends.checkpoint import Checkpoint
from shoal._frontends.invocation import format_call
from shoal._frontends.trial import Trial, TrialOutcome, TrialReporter

_Self = TypeVar("_Self", bound="BaseTrainer")


class BaseTrainer:
    """The base of all trainers, which remembers their arguments, sets up their runs, and lets a search tune them.

    A search uses only the class methods, because making a trainer may start its workers.
    """

    _argument_hints: ClassVar[Mapping[str, str]] = {}
    """For each name that users may mistake for an argument of this trainer: how to pass that setting."""
    _extra_tunables: ClassVar[Sequence[str]] = ()
    """The names that a search can tune besides the arguments of `__init__`."""

    _options: _core.TrainOptions
    _given_callbacks: Sequence[str | Callback] = ()
    _verbose: bool
    _shared_work: Any = None
    """What a search has prepared, such as the rows, which this trainer uses instead of making its own."""
    _call: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        parameters = inspect.signature(cls.__init__).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            for name in (name for name in keywords if name not in parameters):
                hint = cls._argument_hints.get(name)
                advice = f"Pass it as {hint}." if hint else suggest_name(name, list(parameters)[1:])
                raise TypeError(f"{cls.__name__} has no argument {name!r}. {advice}")
        self = super().__new__(cls)
        self._call = arguments, keywords
        return self

    def _arguments(self) -> dict[str, Any]:
        """Returns the arguments with which the user made this trainer, by name."""
        arguments, keywords = self._call
        names = list(inspect.signature(type(self).__init__).parameters)[1:]
        return {**dict(zip(names, arguments, strict=False)), **keywords}

    def _invocation(self) -> str:
        return format_call(type(self).__name__, self._arguments())

    @contextlib.contextmanager
    def _new_run(self) -> Iterator[tuple[_core.TrainOptions, DriverCallbacks]]:
        """Gives one run its own copy of the options and its callbacks, and lets it save its work after SIGTERM."""
        options = copy.copy(self._options)
        with reporting(self._verbose) as (reporter, _), sigterm_as_exit(bool(options.out)):
            callbacks = DriverCallbacks(reporter, self._given_callbacks, options.out)
            yield options, callbacks.with_printer(options.loop.profile)

    @classmethod
    def _check_trial(cls, arguments: Mapping[str, Any]) -> _core.TrainOptions:
        """Raises for each fault that shows without the data. The options returned have at least the resources."""
        trainer: BaseTrainer = cls(**arguments)
        return trainer._options

    @classmethod
    def _uses_gpu(cls, arguments: Mapping[str, Any]) -> bool:
        """Returns whether each worker of a trial needs a GPU."""
        return bool(arguments.get("use_gpu"))

    @classmethod
    def _prepare_forks(cls, arguments: Mapping[str, Any], cache: dict[str, Any]) -> Any:
        """Loads into the search's process what forked trials can share, and returns the `shared_work`, if any.

        The `cache` lasts from one call to the next, as long as the trials have the same datasets.
        """
        return None

    @classmethod
    def _run_trial(cls, trial: Trial, reporter: TrialReporter) -> TrialOutcome:
        """Trains one trial. It goes on from what the trial's folder holds, if this kind of trainer can."""
        raise NotImplementedError

    @classmethod
    def _trial_model(cls, arguments: Mapping[str, Any], folder: str) -> Any:
        """Loads the model of a finished trial from its folder."""
        raise InputError(f"a {cls.__name__} has no model. A training function's files are in `checkpoint`.")

    @classmethod
    def _trial_checkpoint(cls, folder: str) -> Checkpoint | None:
        """Returns the last checkpoint in a trial's folder, if this kind of trainer gives users its checkpoints."""
        return None

    @classmethod
    def _for_trial(cls: type[_Self], trial: Trial, reporter: TrialReporter, resume: bool, **changes: Any) -> _Self:
        """Makes a silent trainer that writes to the trial's folder, and whose last callback is the `reporter`."""
        changes.update(out=trial.folder, resume=resume, overwrite=not resume, verbose=False)
        changes.update(callbacks=[*as_list(trial.arguments.get("callbacks")), reporter])
        trainer = cls(**{**trial.arguments, **changes})
        trainer._shared_work = trial.shared_work
        return trainer
