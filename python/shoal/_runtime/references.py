"""Finds the modules that a user's objects and code refer to."""

from __future__ import annotations

import collections
import dis
import functools
import gc
import glob
import io
import itertools
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from shoal._common import PACKAGE_FOLDER

# The search must be quick beside large data, which refers to no code.
_MOST_OBJECTS = 50_000
_MOST_ITEMS = 1000
_PLAIN = (str, bytes, int, float, bool, type(None))
# Each of these leads to most of the process.
_NOT_FOLLOWED = (FrameType, logging.Logger, io.IOBase)


def is_library_file(path: str) -> bool:
    """Returns whether the file belongs to Python, to an installed package or to Shoal, and so is not the user's own."""
    if "-packages/" in path or path.startswith((os.path.dirname(os.__file__), PACKAGE_FOLDER)):
        return True
    return any(path.startswith(f"{folder}/") and _has_installed_packages(str(folder)) for folder in sys.path)


@functools.cache
def _has_installed_packages(folder: str) -> bool:
    """Looks for packages' metadata, because `pip install --target` can install them in any folder."""
    return bool(glob.glob("*.dist-info", root_dir=folder))


def is_users_module(name: str) -> bool:
    module = sys.modules.get(name)
    path = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    return name == "__main__" or (isinstance(path, str) and not is_library_file(path))


def modules_used_by(root: object, skipped: Iterable[object] = ()) -> set[str]:
    """Returns the names of the modules whose functions, classes or instances can be reached from `root`.

    The search follows the user's own code into the globals and imports that it names. It does not follow the code of
    libraries, nor the objects that are `skipped`.
    """
    seen = {id(each): each for each in skipped}
    waiting = collections.deque([root])
    names = set()
    while waiting and len(seen) < _MOST_OBJECTS:
        item = waiting.popleft()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        name = _module_of(item)
        names.add(name)
        waiting.extend(each for each in _referents(item, name) if type(each) not in _PLAIN)
    return names


def _module_of(item: Any) -> str:
    """Returns the name of the item's module. Only types are asked, because any attribute of a proxy may run code."""
    kind = type(item)
    if issubclass(kind, ModuleType):
        return str(vars(item).get("__name__"))
    if kind is FunctionType:
        return str(item.__globals__.get("__name__"))
    return str((item if issubclass(kind, type | BuiltinFunctionType) else kind).__module__)


def _referents(item: Any, module: str) -> Iterable[object]:
    kind = type(item)
    if kind is FunctionType:
        # A library's decorator holds the user's function in its closure.
        held = [item.__closure__, item.__defaults__, item.__kwdefaults__, vars(item)]
        return held if is_library_file(item.__code__.co_filename) else [*held, *_named_by(item.__code__, item)]
    if issubclass(kind, ModuleType):
        return list(vars(item).values()) if is_users_module(module) else []
    if issubclass(kind, _NOT_FOLLOWED) or (issubclass(kind, type) and not is_users_module(module)):
        return []
    if kind in (list, tuple):
        return item[:_MOST_ITEMS]  # type: ignore[no-any-return]
    return [kind, *itertools.islice(gc.get_referents(item), _MOST_ITEMS)]


def _named_by(code: CodeType, function: FunctionType) -> Iterator[object]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield function.__globals__.get(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            yield sys.modules.get(instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _named_by(constant, function)
