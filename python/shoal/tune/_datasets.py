"""Finds the datasets among a trial's arguments, and loads each only once for all trials of a search."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from shoal._common.resources import current_cluster
from shoal._data.blocks import BlockSource
from shoal._data.joins import map_tables
from shoal._data.sources import Dataset, paths_of
from shoal._runtime.scaling import ScalingConfig
from shoal._runtime.start_method import forkable_rows
from shoal.tune._space import merged

_SOURCES = ("dataset", "datasets", "shared_validation_dataset")
_READING = ("dataset_options", "dataset_config", "preprocessor")


class SourceCache:
    """Loads each source of rows when the first trial needs it, and frees it after the last trial has taken it.

    Args:
        trials: The trainer's arguments in each trial that has yet to run.
        timeout: The seconds for which a trial waits for a block of rows from Ray's object store.
    """

    def __init__(self, trials: Iterable[Mapping[str, Any]], timeout: float) -> None:
        self._timeout = timeout
        self._users = collections.Counter(id(each) for arguments in trials for each in sources_in(arguments))
        self._loaded: dict[int, Any] = {}

    def load(self, source: Any) -> Any:
        """Returns the source in a form that trials can share. A source that is a function is called first."""
        if id(source) not in self._loaded:
            rows = source() if callable(source) else source
            share = functools.partial(_on_cluster, timeout=self._timeout) if current_cluster() else forkable_rows
            self._loaded[id(source)] = _map_within("", rows, share)
        return self._loaded[id(source)]

    def release(self, arguments: Mapping[str, Any]) -> None:
        """Notes that the trial with these arguments needs its sources no longer."""
        self._users.subtract(map(id, sources_in(arguments)))
        self._loaded = {key: each for key, each in self._loaded.items() if self._users[key] > 0}


def trial_arguments(base: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the trainer's `base` arguments, merged with one trial's `config`."""
    base, config = dict(base), dict(config)
    for each in (base, config):
        if isinstance(each.get("scaling_config"), ScalingConfig):
            each["scaling_config"] = dataclasses.asdict(each["scaling_config"])
    if "datasets" in config and "dataset" in base:
        train, valid = base.pop("dataset"), base.pop("shared_validation_dataset", None)
        named = train if _is_named(train) else {"train": train}
        base["datasets"] = {**named, **({} if valid is None else {"valid": valid})}
    arguments: dict[str, Any] = merged(base, config)
    # A source may be a dict of columns, which must not be merged with another.
    for name in config.keys() & _SOURCES:
        given = config[name]
        are_named = _is_named(base.get(name)) and _holds_several(name, given)
        arguments[name] = {**base[name], **given} if are_named else given
    joins = _join_in(base), _join_in(config)
    if all(isinstance(each, Mapping) for each in joins):
        arguments["dataset_options"]["join"] = {**joins[0], **joins[1]}
    return arguments


def map_sources(arguments: Mapping[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """Returns a trainer's arguments with what `change` gives in place of each source of rows."""
    result = {name: _map_within(name, each, change) if name in _SOURCES else each for name, each in arguments.items()}
    if (join := _join_in(arguments)) is not None:
        result["dataset_options"] = {**arguments["dataset_options"], "join": map_tables(join, change)}
    return result


def sources_in(arguments: Mapping[str, Any]) -> list[Any]:
    found: list[Any] = []
    map_sources(arguments, found.append)
    return found


def data_identity(arguments: Mapping[str, Any]) -> list[Any]:
    """Returns a value that is equal for trials that read the same objects in the same way."""
    return [_identity_of(arguments.get(name)) for name in (*_SOURCES, *_READING)]


def _join_in(arguments: Mapping[str, Any]) -> Any:
    options = arguments.get("dataset_options")
    return options.get("join") if isinstance(options, Mapping) else None


def _is_named(value: Any) -> bool:
    """Returns whether the value is a dict of datasets by their names, as opposed to one dataset."""
    return isinstance(value, Mapping) and "train" in value


def _holds_several(argument: str, value: Any) -> bool:
    return _is_named(value) or (argument == "datasets" and isinstance(value, Mapping))


# As a closure of `map_sources`, this would refer to itself, and keep a search's files until garbage is next collected.
def _map_within(argument: str, value: Any, change: Callable[[Any], Any]) -> Any:
    if _holds_several(argument, value):
        return {key: _map_within("", each, change) for key, each in value.items()}
    if isinstance(value, tuple) and argument == "dataset" and value and _is_named(value[0]):
        return tuple(_map_within("", each, change) for each in value)
    return None if value is None else change(value)


def _on_cluster(data: Any, timeout: float) -> Any:
    """Puts rows in Ray's object store, before any trial holds the CPUs that a Ray Dataset would need for that."""
    from shoal._data.ray_blocks import RayBlocks

    is_shared = paths_of(data) is not None or isinstance(data, Dataset | BlockSource | tuple)
    return data if is_shared else RayBlocks.of(data, timeout)


def _identity_of(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _identity_of(each) for key, each in value.items()}
    if isinstance(value, list | tuple) and len(value) < 1000:
        return [_identity_of(each) for each in value]
    return value if isinstance(value, str | int | float | None) else id(value)
