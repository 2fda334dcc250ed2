"""Writes the arguments of a trainer or a search as code, for reports to show and for a resumed search to compare."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Mapping
from typing import Any

from shoal import _core

_MOST_ITEMS = 40


def format_call(name: str, arguments: Mapping[str, Any]) -> str:
    """Returns the call of `shoal.<name>` with these arguments, one on each line."""
    return f"shoal.{name}(\n" + "".join(f"    {key}={short_repr(value)},\n" for key, value in arguments.items()) + ")"


def short_repr(value: Any) -> str:
    """Returns `value` as code where that is short, and otherwise the name of its type.

    The text is the same in every process, and holds neither rows nor the secrets of URLs.
    """
    if isinstance(value, str | os.PathLike):
        return ascii(_core.without_secrets(os.fsdecode(value).encode(errors="backslashreplace").decode()))
    if isinstance(value, Mapping | list | tuple) and len(value) <= _MOST_ITEMS:
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{short_repr(key)}: {short_repr(item)}" for key, item in value.items()) + "}"
        items = ", ".join(map(short_repr, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if inspect.isclass(value) or inspect.isroutine(value):
        return str(value.__name__)
    if isinstance(value, Mapping | list | tuple) or getattr(value, "ndim", None) or hasattr(value, "schema"):
        return f"<{type(value).__name__}>"
    text = repr(value)
    is_plain = len(text) <= 300 and text.isprintable() and not re.search(" at 0x", text)
    return text if is_plain else f"<{type(value).__name__}>"
