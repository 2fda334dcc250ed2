"""The trials of one search."""

from __future__ import annotations

import copy
import functools
import json
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

from shoal import _core
from shoal._common.checks import is_unknown_name
from shoal._common.errors import InputError, ShoalError
from shoal._common.gpus import gpu_variables
from shoal._common.json_values import as_json
from shoal._common.reporting import Reporter
from shoal._common.resources import current_cluster, limiting_cores
from shoal._common.worker_errors import flush_output
from shoal._frontends.base_trainer import BaseTrainer
from shoal._frontends.trial import Listener, Trial, TrialReporter
from shoal._runtime.start_method import FORK, SPAWN_FOR_GPUS, choose_start_method
from shoal.tune._datasets import SourceCache, data_identity, map_sources, sources_in, trial_arguments
from shoal.tune._names import check_trial
from shoal.tune._processes import TRIAL_PARTS, run_spawned, run_with_hang_detection

_TRAINED_IN_PLACE = ("module", "optimizer", "scheduler", "loss_fn")


class Trials:
    """Checks the arguments of all trials of a search, and then prepares and runs each trial when its turn comes.

    The engine's search calls `needs`, `prepare` and `run`, with the number of a trial.

    Args:
        kind, base: The trainer's class, and the arguments that all trials start from.
        configs: What each trial changes in those arguments.
        is_kept: Whether the search has a folder that outlasts it.
    """

    def __init__(
        self,
        kind: type,
        base: Mapping[str, Any],
        configs: Sequence[dict[str, Any]],
        search: _core.Search,
        is_kept: bool,
    ) -> None:
        if not issubclass(kind, BaseTrainer):
            raise InputError(
                f"a Tuner takes one of Shoal's trainers, but got a {kind.__name__}. For an estimator, use GridSearchCV."
            )
        self.kind, self._search, self._is_kept = kind, search, is_kept
        self.configs, self.arguments = configs, [trial_arguments(base, config) for config in configs]
        self._options: dict[int, _core.TrainOptions] = {}
        self._faults: dict[int, str] = {}
        for trial, (config, arguments) in enumerate(zip(configs, self.arguments, strict=True)):
            check_trial(kind, config, base, arguments)
            try:
                self._options[trial] = kind._check_trial(arguments)
            except Exception as error:
                if is_unknown_name(error) or len(self._faults) == len(configs) - 1:
                    raise
                self._faults[trial] = error_text(error)
        self.on_gpus = {trial for trial in self._options if kind._uses_gpu(self.arguments[trial])}
        """These trials need a GPU for each worker."""
        search.default_to_selected_metric(list(self._options.values()))
        self._ready: dict[int, Trial] = {}
        """The trials that `prepare` has given their data, until they run."""
        self._fork_cache: dict[str, Any] = {}
        """What the trainer has prepared for the forks of all trials that have the `_data_key`."""
        self._data_key = self._last_fault = ""
        self._method = FORK
        self.timeout: float = base.get("timeout") or _core.TrainOptions().timeout

    def needs_new_processes(self, reporter: Reporter) -> bool:
        """Decides how trials start on this machine. They are forks if it returns False."""
        # This process makes the datasets, and turns frames into tables that any process can read.
        code = [map_sources(each, lambda _: None) for each in self.arguments]
        sources = {id(each): each for trial in self.arguments for each in sources_in(trial) if not callable(each)}
        self._method = (
            SPAWN_FOR_GPUS if self.on_gpus else choose_start_method((self.kind, code), TRIAL_PARTS, sources.values())
        )
        self._method.announce(reporter)
        return not self._method.forks

    def needs(self, trial: int) -> _core.TrialNeeds:
        options = self._options.get(trial, _core.TrainOptions())
        key = data_identity(self.arguments[trial]), _core.Run.data_key(options)
        resources = options.resources
        return _core.TrialNeeds(ascii(key), resources.workers, resources.threads, trial in self.on_gpus)

    def prepare(self, trial: int) -> str:
        """Loads the trial's data in the search's process. Returns why the trial cannot start, or "" if it can."""
        if self._data_key != (key := self.needs(trial).data):
            self._data_key, self._fork_cache = key, {}
        if self._are_forks():
            self._ready.clear()
        try:
            if trial not in self._faults:
                self._ready[trial] = Trial(*self._load_data(trial), self._search.folder_of(trial), self._is_kept)
        except Exception as error:
            is_repeated = isinstance(error, ShoalError) and not self._fork_cache and self._last_fault == str(error)
            # If the data of all trials fails twice alike, the search itself is wrong.
            if is_repeated and all(self.needs(other).data == key for other in range(len(self.configs))):
                raise
            self._last_fault, self._faults[trial] = str(error), error_text(error)
        self._sources.release(self.arguments[trial])
        return self._faults.get(trial, "")

    def run(self, trial: int, cores: int, listen: Listener, gpus: Sequence[str] = ()) -> str:
        """Runs a prepared trial, and returns its outcome or its error as JSON. A new process sees only the `gpus`."""
        run = functools.partial(_run_trial, self.kind, self._ready.pop(trial), cores)
        try:
            if not self._method.forks:
                return run_spawned(run, listen, self._method, self.timeout, gpu_variables(gpus) if gpus else {})
            return run_with_hang_detection(run, listen, self.timeout) if self._are_forks() else run(listen)
        except ShoalError as error:
            return json.dumps({"error": error_text(error)})

    def forget_data(self) -> None:
        self._sources, self._ready, self._fork_cache = SourceCache([], self.timeout), {}, {}

    @functools.cached_property
    def _sources(self) -> SourceCache:
        """The cache is made on first use, because a search knows its unfinished trials only once it is open."""
        return SourceCache((self.arguments[trial] for trial in self._search.unfinished()), self.timeout)

    def _are_forks(self) -> bool:
        return not current_cluster() and self._method.forks

    def _load_data(self, trial: int) -> tuple[dict[str, Any], Any]:
        """Returns the trial's arguments with their sources loaded, and the rows that it shares with other forks."""
        arguments = map_sources(self.arguments[trial], self._sources.load)
        if current_cluster():
            # On Ray the trials are threads of this process, which must not train the same objects.
            arguments |= copy.deepcopy({name: arguments[name] for name in _TRAINED_IN_PLACE if name in arguments})
        return arguments, self.kind._prepare_forks(arguments, self._fork_cache) if self._are_forks() else None


def _run_trial(kind: type[BaseTrainer], trial: Trial, cores: int, listen: Listener) -> str:
    try:
        with limiting_cores(cores):
            outcome = kind._run_trial(trial, TrialReporter(listen))
    except (Exception, SystemExit) as error:
        outcome = {"error": error_text(error)}
    flush_output()
    return json.dumps(as_json(outcome))


def error_text(error: BaseException) -> str:
    """Returns what the record of a search says about a trial's error."""
    if isinstance(error, ShoalError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}\n\n{''.join(traceback.format_exception(error))}"
    return text.encode(errors="backslashreplace").decode()
