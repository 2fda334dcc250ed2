"""Checks of arguments that the engine cannot make, because they are about Python's types and names."""

import difflib
import os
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
    """`what` completes "there is no"."""
    for name in given:
        if name not in known:
            raise InputError(f"there is no {what} {name!r}. {advice_on(name, known)}")


def advice_on(name: object, known: Collection[str]) -> str:
    """For a name that is not among the `known`: one that is spelled much like it, or one of few with that word."""
    longer = sorted((each for each in known if name in each.split("_")), key=len)
    near = difflib.get_close_matches(str(name), known, n=1) or (longer if len(longer) <= 2 else [])
    return f"Did you mean {near[0]!r}?" if near else f"The choices are {', '.join(known)}."


def check_count(name: str, value: object, least: int = 1, optional: bool = True) -> None:
    """If it is `optional`, None passes."""
    if not ((value is None and optional) or (isinstance(value, int) and value >= least)):
        bound = f"at least {least}" if least else "0 or more"
        raise InputError(f"{name} must be a whole number, {bound}, but is {value!r}.")


def is_unknown_name(error: BaseException) -> bool:
    """Whether `check_names` raised it."""
    return isinstance(error, InputError) and str(error).startswith("there is no ") and not isinstance(error, OSError)


def as_list(value: Any) -> list[Any]:
    """None is no item, and anything but a collection is one."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def as_dict(name: str, value: Any) -> dict[str, Any]:
    """A copy. None is an empty one."""
    try:
        return {} if value is None else dict(value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a dict, but is {value!r:.80}.") from None


def as_path(path: str | os.PathLike[str], name: str = "the path") -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise InputError(f"{name} must be a string or a Path, but is {path!r:.80}.")
    return os.path.expanduser(os.fspath(path))
