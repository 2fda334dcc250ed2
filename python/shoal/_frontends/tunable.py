"""Trainers remember how they were made, for a search to make more and for a report to show."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Mapping
from typing import Any

from shoal import _core
from shoal._common.checks import advice_on

_MOST_ITEMS = 40


class Tunable:
    _shared: Any = None
    """Rows that a search has prepared, in place of its own."""
    _call: tuple[tuple[Any, ...], dict[str, Any]]
    _homes: Mapping[str, str] = {}
    """For names that users may take for arguments: where each goes."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        parameters = inspect.signature(cls.__init__).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            for name in (name for name in keywords if name not in parameters):
                home = cls._homes.get(name)
                advice = f"Pass it as {home}." if home else advice_on(name, list(parameters)[1:])
                raise TypeError(f"{cls.__name__} has no argument {name!r}. {advice}")
        self = super().__new__(cls)
        self._call = arguments, keywords
        return self

    def _arguments(self) -> dict[str, Any]:
        arguments, keywords = self._call
        names = list(inspect.signature(type(self).__init__).parameters)[1:]
        return {**dict(zip(names, arguments, strict=False)), **keywords}

    def _invocation(self) -> str:
        return call_text(type(self).__name__, self._arguments())


def call_text(name: str, arguments: Mapping[str, Any]) -> str:
    return f"shoal.{name}(\n" + "".join(f"    {key}={brief(value)},\n" for key, value in arguments.items()) + ")"


def brief(value: Any) -> str:
    """As code where that is short. It is the same in every process, and has neither rows nor the secrets of URLs."""
    if isinstance(value, str | os.PathLike):
        return ascii(_core.without_secrets(os.fsdecode(value).encode(errors="backslashreplace").decode()))
    if isinstance(value, Mapping | list | tuple) and len(value) <= _MOST_ITEMS:
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{brief(key)}: {brief(item)}" for key, item in value.items()) + "}"
        items = ", ".join(map(brief, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if inspect.isclass(value) or inspect.isroutine(value):
        return str(value.__name__)
    if isinstance(value, Mapping | list | tuple) or getattr(value, "ndim", None) or hasattr(value, "schema"):
        return f"<{type(value).__name__}>"
    text = repr(value)
    is_plain = len(text) <= 300 and text.isprintable() and not re.search(" at 0x", text)
    return text if is_plain else f"<{type(value).__name__}>"
