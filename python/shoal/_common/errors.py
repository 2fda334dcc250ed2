"""Shoal's exceptions and their messages. Each exception is also the built-in one that a caller would expect."""

from __future__ import annotations

import functools
from typing import Any

from shoal._core import ErrorKind, python_spelling, register_hooks

WRONG_INPUT_STATUS = 2
"""The command exits with this after an `InputError`."""


class Option(str):
    """A reference to an option within a `Message`, given as the command's flag, such as "--batch-size"."""

    def spelled(self) -> str:
        return python_spelling(self)


class Message(str):
    """The text of an error or a warning, joined from plain strings, `Option`s and other messages.

    As a string, it spells the options as Python's arguments. `for_command` spells them as flags.
    """

    parts: list[str]

    def __new__(cls, *parts: str) -> Message:
        flat = [each for part in parts for each in (part.parts if isinstance(part, Message) else [part])]
        message = super().__new__(cls, "".join(each.spelled() if isinstance(each, Option) else each for each in flat))
        message.parts = flat
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return Message, tuple(self.parts)

    def for_command(self) -> str:
        return "".join(self.parts)


class ShoalError(Exception):
    """The base of all of Shoal's errors.

    Attributes:
        kind: It tells the error's class.
        rank: The rank of the worker on which the error arose, if the message names it, or None.
    """

    kind = ErrorKind.SYSTEM
    rank: int | None = None

    @functools.cached_property
    def option(self) -> str | None:
        """The first option that the error names, as Python spells it, such as "batch_size", or None."""
        parts = [part for each in self.args if isinstance(each, Message) for part in each.parts]
        return next((each.spelled() for each in parts if isinstance(each, Option)), None)


class InputError(ShoalError, ValueError):
    """An argument, the data or a model's file is wrong. It is also a `ValueError`. Rows of a frame count from 0."""

    kind = ErrorKind.INPUT
    _is_unknown_name = False


class NotFoundError(InputError, FileNotFoundError):
    """A file or folder does not exist. It is also a `FileNotFoundError`."""

    kind = ErrorKind.NOT_FOUND


class DivergedError(ShoalError, FloatingPointError):
    """The loss or a weight is no longer finite. It is also a `FloatingPointError`."""

    kind = ErrorKind.DIVERGED


class ResourceError(ShoalError, OSError):
    """The system failed, as with a full disk. It is also an `OSError`."""


class WorkerError(ShoalError, RuntimeError):
    """A worker failed, died or froze. It is also a `RuntimeError`, and of the type that the user's code raised.

    It has that worker's `rank` and traceback.
    """

    kind = ErrorKind.WORKER
    rank: int


class Stopped(BaseException):
    """Unwinds a worker whose run has ended because of an error or an interruption in another process."""


class ShoalWarning(UserWarning):
    """The category of Shoal's warnings."""


_CLASSES = {each.kind: each for each in (InputError, NotFoundError, DivergedError, ResourceError, WorkerError)}
for _class in (ShoalError, ShoalWarning, *_CLASSES.values()):
    _class.__module__ = "shoal"


def make_error(kind: ErrorKind, message: str, rank: int | None) -> ShoalError:
    """Returns an error of the class for that kind. The bindings call this for each error of the engine."""
    error = _CLASSES[kind](message)
    error.rank = rank
    return error


def worker_error(rank: int, message: str) -> ShoalError:
    return make_error(ErrorKind.WORKER, message, rank)


def error_on_rank(rank: int, error: ShoalError) -> ShoalError:
    """Returns an error of the same kind, whose message begins by naming the rank."""
    return make_error(error.kind, Message(f"rank {rank}: ", message_of(error)), rank)


def message_of(error: BaseException) -> Message:
    """Returns the text of any exception, with the references to options that it has."""
    first = error.args[0] if error.args else None
    return first if isinstance(first, Message) and first == str(error) else Message(str(error))


register_hooks(make_error=make_error, Message=Message, Option=Option, Stopped=Stopped)
