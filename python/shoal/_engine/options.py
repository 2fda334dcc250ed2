"""Gives trainers their keyword arguments from the option table, and turns those into the engine's options."""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from shoal import _core
from shoal._common.errors import InputError
from shoal._common.options import OPTIONS, annotation_of, default_of, documented, options_from

_Trainer = TypeVar("_Trainer", bound=type[Any])

_DEBUGGING_SECONDS = 86_400


def takes_options(*names: str) -> Callable[[_Trainer], _Trainer]:
    """Returns a class decorator that makes `**options` of `__init__` stand for these arguments, and for no others.

    They appear as keyword-only arguments in the signature and in the docstring. A name that `__init__` has already
    stays as it is.
    """

    def decorate(trainer: _Trainer) -> _Trainer:
        init = trainer.__init__
        signature = inspect.signature(init)
        *own, _ = signature.parameters.values()
        added = [name for name in names if name not in signature.parameters]
        signature = signature.replace(parameters=[*own, *map(_keyword_parameter, added)])

        @functools.wraps(init)
        def checked_init(*arguments: Any, **keywords: Any) -> None:
            signature.bind(*arguments, **keywords)
            init(*arguments, **keywords)

        vars(checked_init)["__signature__"] = signature
        trainer.__init__, trainer.__doc__ = checked_init, documented(trainer.__doc__, added)
        return trainer

    return decorate


def _keyword_parameter(name: str) -> inspect.Parameter:
    """None stands for the engine's default, so that a warm start can tell what the user gave."""
    is_switch = OPTIONS[name].kind == "switch"
    default, annotation = (default_of(name), "bool") if is_switch else (None, f"{annotation_of(name)} | None")
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def train_options(arguments: Mapping[str, Any], may_debug: bool = False) -> _core.TrainOptions:
    """Returns the options for a trainer's arguments. A worker that `may_debug` gets a day as its default timeout."""
    options = options_from(arguments)
    if may_debug and arguments.get("timeout") is None:
        options.timeout = _DEBUGGING_SECONDS
    # A warm start may take the cap from its model.
    if arguments.get("evict") is not None and options.tables.cap is None and not options.warm_start:
        raise InputError("evict needs table_cap.")
    return options


def table_options(admit_after: int | None, cap: int | None, evict: str | None, precision: str) -> _core.TableOptions:
    """Returns the checked options of a table that belongs to a module."""
    options = train_options(
        {"admit_after": admit_after, "table_cap": cap, "evict": evict, "table_precision": precision}
    )
    options.check_values()
    return options.tables


def check_options(options: _core.TrainOptions, has_validation: bool) -> None:
    """Raises what the engine would for these options, before any worker is reserved. URLs pass."""
    options = copy.copy(options)
    options.out, options.resume_from = (place.replace("://", "/") for place in (options.out, options.resume_from))
    options.resolved(has_validation)
