"""Checks of arguments that the engine cannot make, because they are about Python's types and names."""

import difflib
import importlib.util
import os
import sys
from collections.abc import Collection, Iterable
from typing import Any

from shoal._common.errors import InputError


def assign(options: object, field: str, value: object, argument: str | None = None) -> None:
    """Sets one of the engine's options, unless `value` is None. The engine checks its range later."""
    if value is None:
        return
    try:
        setattr(options, field, value)
    except TypeError:
        raise InputError(f"{argument or field} cannot be {value!r}.") from None


def check_names(given: Iterable[object], known: Collection[str], what: str) -> None:
    """Raises an error for the first name that is not known. `what` completes "there is no"."""
    for name in given:
        if name not in known:
            error = InputError(f"there is no {what} {name!r}. {suggest_name(name, known)}")
            error._is_unknown_name = True
            raise error


def suggest_name(name: object, known: Collection[str]) -> str:
    """Returns a sentence that suggests a known name with a similar spelling or the same word, or else lists all."""
    longer = sorted((each for each in known if name in each.split("_")), key=len)
    near = difflib.get_close_matches(str(name), known, n=1) or (longer if len(longer) <= 2 else [])
    return f"Did you mean {near[0]!r}?" if near else f"The choices are {', '.join(known)}."


class _NotImported:
    """Stands for a member of a package that has not been imported. No value is this class or an instance of it."""


def if_imported(package: str, name: str) -> Any:
    """Returns a member of an optional package to compare values with, and never imports that package."""
    return getattr(sys.modules.get(package), name, _NotImported)


def check_count(name: str, value: object, least: int = 1, optional: bool = True) -> None:
    """Raises unless the value is a whole number of at least `least`, or is None and `optional`."""
    if not ((value is None and optional) or (isinstance(value, int) and value >= least)):
        bound = f"at least {least}" if least else "0 or more"
        raise _bad_argument(name, f"must be a whole number, {bound}, but is {value!r}.")


def require_package(name: str, title: str) -> None:
    """Raises if an optional package is not installed, and names Shoal's extra that has it."""
    if importlib.util.find_spec(name) is None:
        raise ModuleNotFoundError(f"This needs {title}. Install it, or Shoal's extra named {name}.", name=name)


def is_unknown_name(error: BaseException) -> bool:
    """Returns whether `check_names` raised the error."""
    return isinstance(error, InputError) and error._is_unknown_name


def as_list(value: Any) -> list[Any]:
    """Returns the items of a collection. None has no items, and any other value, such as a string, is one item."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def as_dict(name: str, value: Any) -> dict[str, Any]:
    """Returns a copy of the argument of that name, in which None stands for an empty dict."""
    try:
        return {} if value is None else dict(value)
    except (TypeError, ValueError):
        raise _bad_argument(name, f"must be a dict, but is {value!r:.80}.") from None


def as_path(path: str | os.PathLike[str], name: str = "the path") -> str:
    """Returns the argument of that name as a string, with "~" expanded."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise InputError(f"{name} must be a string or a Path, but is {path!r:.80}.")
    return os.path.expanduser(os.fspath(path))


def _bad_argument(name: str, fault: str) -> InputError:
    error = InputError(f"{name} {fault}")
    error.option = name
    return error
