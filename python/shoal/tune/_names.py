"""Finds a mistyped name in a trial's arguments before any trial runs."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any

from shoal._common.checks import check_names
from shoal._frontends.base_trainer import BaseTrainer

_ARGUMENTS_OF = {"module": "module_params", "optimizer": "optimizer_args", "scheduler": "scheduler_args"}
_CONFIGS = ("train_loop_config", "config")
RESERVED_ARGUMENTS = ("out", "resume", "overwrite", "rank_0_in_caller")
"""The trainers' arguments that a search sets itself."""


def check_trial(
    kind: type[BaseTrainer], config: Mapping[str, Any], base: Mapping[str, Any], arguments: Mapping[str, Any]
) -> None:
    """Raises for a name in the trial's `config` that the trainer cannot check itself.

    `arguments` are the `base` arguments, merged with the `config`.
    """
    if (known := _parameters_of(kind)) is not None:
        tunable = [name for name in [*known, *kind._extra_tunables] if name not in RESERVED_ARGUMENTS]
        check_names(config, tunable, f"parameter of {kind.__name__} to tune named")
    for maker, name in _ARGUMENTS_OF.items():
        function = arguments.get(maker)
        is_maker = inspect.isclass(function) or inspect.isfunction(function)
        if is_maker and isinstance(config.get(name), Mapping) and (known := _parameters_of(function)) is not None:
            check_names(config[name], known, f"{function.__name__} argument")  # type: ignore[union-attr]
    for name in (name for name in _CONFIGS if isinstance(config.get(name), Mapping)):
        strings = (string for each in arguments.values() for string in _strings_in(each))
        _check_config(name, config[name], {*base.get(name, ()), *strings})


def _parameters_of(function: Any) -> list[str] | None:
    """Returns the names of the parameters, or None if the function may take any."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return None if any(each.kind is each.VAR_KEYWORD for each in parameters) else [each.name for each in parameters]


def _check_config(name: str, config: Mapping[Any, Any], known: set[str]) -> None:
    """Raises for a key that the user's code never names, although it names a similar one. Any other key is fine."""
    others = [each for each in known if isinstance(each, str) and each not in config]
    for key in (key for key in config if key not in known):
        if near := difflib.get_close_matches(str(key), others, n=1, cutoff=0.75):
            check_names([key], near, f"key in {name} named")


def _strings_in(value: Any) -> Iterator[str]:
    """Yields the string constants in the code of a function, or of a class's methods."""
    if isinstance(value, type):
        for member in vars(value).values():
            yield from _strings_in(member) if inspect.isfunction(member) else ()
    code = value if isinstance(value, CodeType) else getattr(value, "__code__", None)
    for constant in code.co_consts if isinstance(code, CodeType) else ():
        yield from [constant] if isinstance(constant, str) else _strings_in(constant)
