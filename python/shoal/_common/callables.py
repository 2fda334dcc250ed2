"""Looks at the functions, classes and objects that users pass as callables."""

import functools
from typing import Any


def unwrap(function: Any) -> Any:
    """Returns the function inside a `functools.partial`, and any other value as it is."""
    return function.func if isinstance(function, functools.partial) else function


def callable_name(function: Any) -> str:
    """Returns the name of a function or a class, also inside a `functools.partial`, or that of an object's class."""
    function = unwrap(function)
    name: str = getattr(function, "__name__", type(function).__name__)
    return name
