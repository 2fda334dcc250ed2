"""The options that say how a source is read."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from shoal import _core
from shoal._common.checks import check_names
from shoal._common.errors import InputError
from shoal._common.options import Owner, argument_names, changed_arguments, options_from
from shoal._data.roles import Roles

READING = argument_names(Owner.DATASET_OPTIONS, within="text.")
RAW_READING = (*READING, "na", "label_column")
"""For raw rows that go to a user's code, whose columns have no roles."""


def text_options(reading: Mapping[str, Any]) -> _core.TextOptions:
    """Returns the engine's options for the keys that are in `READING`, and passes over the others."""
    if isinstance(reading.get("names"), str):
        raise InputError(f"names must be a list with a name for each column, but is {reading['names']!r}.")
    return options_from({name: reading.get(name) for name in READING}).text


def reading_of(text: _core.TextOptions) -> dict[str, Any]:
    options = _core.TrainOptions()
    options.text = text
    return changed_arguments(options, READING)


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
