"""The options that say how a source is read."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from shoal import _core
from shoal._common.checks import as_list, as_path, assign, check_names
from shoal._common.errors import InputError
from shoal._data.roles import Roles

READING = ("separator", "header", "names", "format", "encoding", "decimal", "skip_lines", "on_bad_rows", "cache")
RAW_READING = (*READING, "na", "label_column")
"""For raw rows that go to a user's code, whose columns have no roles."""


def text_options(reading: Mapping[str, Any]) -> _core.TextOptions:
    """It passes over other keys than `READING` and "timeout"."""
    options, get = _core.TextOptions(), reading.get
    for name in ("separator", "decimal"):
        if get(name) is not None and not (isinstance(get(name), str) and len(reading[name].encode()) == 1):
            raise InputError(f"{name} must be one character, but is {get(name)!r}.")
    for name in ("separator", "header", "format", "encoding", "decimal", "skip_lines"):
        assign(options, name, get(name))
    if isinstance(get("names"), str):
        raise InputError(f"names must be a list with a name for each column, but is {get('names')!r}.")
    options.names = [str(name) for name in as_list(get("names"))]
    assign(options, "pipe_timeout", get("timeout"), "timeout")
    check_names([get("on_bad_rows") or "error"], ("error", "skip"), "on_bad_rows")
    options.skip_bad_rows = get("on_bad_rows") == "skip"
    options.cache = "" if get("cache") is None else as_path(reading["cache"])
    return options


def reading_of(options: _core.TextOptions) -> dict[str, Any]:
    plain = {name: getattr(options, name, None) for name in READING}
    return {**plain, "cache": options.cache or None, "on_bad_rows": "skip" if options.skip_bad_rows else "error"}


def size_in_bytes(size: int | str | None) -> int | None:
    return None if size is None else _core.parse_bytes("memory_limit", str(size))


@dataclass(frozen=True)
class ReadOptions:
    """Says how to read a source: how its files are parsed, and what the user has said about its columns."""

    file_options: Mapping[str, Any] = field(default_factory=dict)
    """The user's arguments that are named in `READING`."""
    roles: Roles = field(default_factory=Roles)
    revision: int | None = None
    """The revision of a trained model's schema, by whose rules the values must be read. None is the latest."""

    @classmethod
    def of(
        cls, arguments: Mapping[str, Any], allowed: Collection[str], what: str = "argument", revision: int | None = None
    ) -> ReadOptions:
        """Checks a user's keywords or `dataset_options`. `what` is the error's word for one that is not `allowed`."""
        check_names(arguments, allowed, what)
        text_options(arguments)
        return cls({name: arguments[name] for name in READING if name in arguments}, Roles.of(arguments), revision)

    @property
    def text(self) -> _core.TextOptions:
        return text_options(self.file_options)
