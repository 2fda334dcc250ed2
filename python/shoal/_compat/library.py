"""The tools for relying on a private part of another library."""

import contextlib
import functools
import importlib
from collections.abc import Callable
from typing import NamedTuple, ParamSpec, TypeVar

from shoal._common.errors import ResourceError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Library(NamedTuple):
    """Another package whose private names Shoal uses, with the versions on which those uses were tested."""

    package: str
    tested_versions: str

    def uses_private(self, function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        """Decorates a function, so that a name that the installed version lacks gives an error that says so."""

        @functools.wraps(function)
        def guarded(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
            try:
                return function(*arguments, **keywords)
            except (AttributeError, ImportError, TypeError) as error:
                version = importlib.import_module(self.package).__version__
                raise ResourceError(
                    f"Shoal relies on a private part of {self.package} that version {version} lacks or has changed:"
                    f" {error}. Install a version that Shoal was tested with: {self.tested_versions}."
                ) from error

        return guarded


def patch(*changes: tuple[object, str, object]) -> contextlib.ExitStack:
    """Replaces existing attributes at once, each given as (owner, name, value). Leaving the result restores them."""
    with contextlib.ExitStack() as undo:
        for owner, name, value in changes:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        return undo.pop_all()
