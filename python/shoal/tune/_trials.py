"""The trials of one search."""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import json
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from shoal import _core
from shoal._common.checks import is_unknown_name
from shoal._common.errors import InputError, ShoalError
from shoal._common.reporting import Reporter
from shoal._common.resources import current_cluster, limiting_cores
from shoal._common.worker_errors import flush_output
from shoal._data.blocks import BlockSource
from shoal._data.sources import Dataset, paths_of
from shoal._engine.metrics import as_json
from shoal._frontends.base_trainer import BaseTrainer
from shoal._frontends.trial import Listener, Trial, TrialReporter
from shoal._runtime.scaling import ScalingConfig
from shoal._runtime.start_method import FORK, choose_start_method, forkable_rows
from shoal.tune._names import check_trial
from shoal.tune._processes import TRIAL_PARTS, run_spawned, run_with_hang_detection
from shoal.tune._space import merged

_SOURCES = ("dataset", "datasets", "shared_validation_dataset")
_READING = ("dataset_options", "dataset_config", "preprocessor")
_TRAINED_IN_PLACE = ("module", "optimizer", "scheduler", "loss_fn")


class Trials:
    """It checks all when it is made. The bindings call `needs`, `prepare` and `run`."""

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
        self.configs, self.arguments = configs, [_arguments_for(base, config) for config in configs]
        self._options: dict[int, _core.TrainOptions] = {}
        self._faults: dict[int, str] = {}
        for trial, (config, arguments) in enumerate(zip(configs, self.arguments, strict=True)):
            check_trial(kind, config, base, arguments)
            try:
                self._options[trial] = kind._check_trial(arguments)
            except Exception as error:
                if is_unknown_name(error) or len(self._faults) == len(configs) - 1:
                    raise
                self._faults[trial] = _text_of(error)
        self._made: dict[int, Any] = {}
        """What has become of each source, by its identity, for as long as trials need it."""
        self._users: collections.Counter[int] | None = None
        self._ready: dict[int, tuple[dict[str, Any], Any]] = {}
        self._data_key = self._last_fault = ""
        self._last: dict[str, Any] = {}
        self._method = FORK
        self.timeout: float = base.get("timeout") or _core.TrainOptions().timeout

    def needs_new_processes(self, reporter: Reporter) -> bool:
        """Decides how trials start on this machine. They are forks if it returns False."""
        # This process makes the datasets, and turns frames into tables that any process can read.
        code = [_with_sources(each, lambda _: None) for each in self.arguments]
        sources = {id(each): each for trial in range(len(code)) for each in self._sources(trial) if not callable(each)}
        self._method = choose_start_method((self.kind, code), TRIAL_PARTS, sources.values())
        self._method.announce(reporter)
        return not self._method.forks

    def needs(self, trial: int) -> tuple[str, int, int | None]:
        """What tells its data from others', its workers, and the threads that each must have."""
        arguments, options = self.arguments[trial], self._options.get(trial, _core.TrainOptions())
        key = [_identity_of(arguments.get(name)) for name in (*_SOURCES, *_READING)], _core.Run.data_key(options)
        return ascii(key), max(options.resources.workers, 1), options.resources.threads

    def prepare(self, trial: int) -> str:
        """Returns why it cannot start, or nothing."""
        if self._users is None:
            self._users = collections.Counter(
                id(each) for other in self._search.unfinished() for each in self._sources(other)
            )
        if self._data_key != self.needs(trial)[0]:
            self._data_key, self._last = self.needs(trial)[0], {}
        if self._are_forks():
            self._ready.clear()
        try:
            if trial not in self._faults:
                self._ready[trial] = self._with_data(trial)
        except Exception as error:
            keys = {self.needs(other)[0] for other in range(len(self.configs))}
            # If the data of all trials fails twice alike, the search itself is wrong.
            if len(keys) == 1 and isinstance(error, ShoalError) and not self._last and self._last_fault == str(error):
                raise
            self._last_fault = str(error)
            self._faults[trial] = _text_of(error)
        self._users.subtract(map(id, self._sources(trial)))
        self._made = {key: each for key, each in self._made.items() if self._users[key] > 0}
        return self._faults.get(trial, "")

    def run(self, trial: int, cores: int, listen: Listener) -> str:
        settings = Trial(*self._ready.pop(trial), self._search.folder_of(trial), self._is_kept)
        run = functools.partial(_run_trial, self.kind, settings, cores)
        try:
            if not self._method.forks:
                return run_spawned(run, listen, self._method, self.timeout)
            return run_with_hang_detection(run, listen, self.timeout) if self._are_forks() else run(listen)
        except ShoalError as error:
            return json.dumps({"error": _text_of(error)})

    def forget_data(self) -> None:
        self._made, self._ready, self._last = {}, {}, {}

    def _are_forks(self) -> bool:
        return not current_cluster() and self._method.forks

    def _sources(self, trial: int) -> Iterator[Any]:
        found: list[Any] = []
        _with_sources(self.arguments[trial], found.append)
        return iter(found)

    def _with_data(self, trial: int) -> tuple[dict[str, Any], Any]:
        arguments = _with_sources(self.arguments[trial], self._make)
        if not current_cluster():
            return arguments, self.kind._prepare_forks(arguments, self._last) if self._method.forks else None
        # On Ray the trials are threads of this process.
        return {
            **arguments,
            **copy.deepcopy({name: arguments[name] for name in _TRAINED_IN_PLACE if name in arguments}),
        }, None

    def _make(self, source: Any) -> Any:
        if id(source) not in self._made:
            made = source() if callable(source) else source
            self._made[id(source)] = _on_cluster(made) if current_cluster() else _on_this_machine(made)
        return self._made[id(source)]


def _run_trial(kind: type[BaseTrainer], trial: Trial, cores: int, listen: Listener) -> str:
    try:
        with limiting_cores(cores):
            outcome = kind._run_trial(trial, TrialReporter(listen))
    except (Exception, SystemExit) as error:
        outcome = {"error": _text_of(error)}
    flush_output()
    return json.dumps(as_json(outcome))


def _arguments_for(base: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    base, config = dict(base), dict(config)
    for each in (base, config):
        if isinstance(each.get("scaling_config"), ScalingConfig):
            each["scaling_config"] = dataclasses.asdict(each["scaling_config"])
    if "datasets" in config and "dataset" in base:
        earlier, valid = base.pop("dataset"), base.pop("shared_validation_dataset", None)
        base["datasets"] = {
            **(earlier if _is_named(earlier) else {"train": earlier}),
            **({} if valid is None else {"valid": valid}),
        }
    # A source may be a dict of columns, which must not be merged with another.
    sources = {name: config[name] for name in _SOURCES if name in config}
    sources = {
        name: {**base[name], **each}
        if _is_named(base.get(name)) and isinstance(each, Mapping) and (name == "datasets" or _is_named(each))
        else each
        for name, each in sources.items()
    }
    return {**merged(base, config), **sources}


def _is_named(value: Any) -> bool:
    return isinstance(value, Mapping) and "train" in value


def _with_sources(arguments: Mapping[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    return {name: _changed(name, value, change) if name in _SOURCES else value for name, value in arguments.items()}


def _changed(name: str, value: Any, change: Callable[[Any], Any]) -> Any:
    """As a closure it would refer to itself, and keep the search and its files until the next collection of garbage."""
    if isinstance(value, Mapping) and (name == "datasets" or _is_named(value)):
        return {key: _changed("", each, change) for key, each in value.items()}
    if isinstance(value, tuple) and name == "dataset" and _is_named(value[0] if value else None):
        return tuple(_changed("", each, change) for each in value)
    return None if value is None else change(value)


def _on_this_machine(data: Any) -> Any:
    return {name: forkable_rows(each) for name, each in data.items()} if _is_named(data) else forkable_rows(data)


def _on_cluster(data: Any) -> Any:
    """Rows are put in Ray's object store once, before any trial holds CPUs that a Ray Dataset would need."""
    from shoal._data.ray_blocks import RayBlocks

    if _is_named(data):
        return {name: _on_cluster(each) for name, each in data.items()}
    return data if paths_of(data) is not None or isinstance(data, Dataset | BlockSource | tuple) else RayBlocks.of(data)


def _identity_of(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _identity_of(each) for key, each in value.items()}
    if isinstance(value, list | tuple) and len(value) < 1000:
        return [_identity_of(each) for each in value]
    return value if isinstance(value, str | int | float | None) else id(value)


def _text_of(error: BaseException) -> str:
    if isinstance(error, ShoalError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}\n\n{''.join(traceback.format_exception(error))}"
    return text.encode(errors="backslashreplace").decode()
