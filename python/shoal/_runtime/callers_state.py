"""Gives a new process the caller's globals and settings, so that the user's code behaves as it would in a fork."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Collection
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

from shoal._common.errors import InputError
from shoal._runtime.payload import PickledPayload, check_picklable
from shoal._runtime.references import is_users_module, modules_used_by

# These pairs of functions of `torch` read and set what changes a run's results.
_TORCH_SETTINGS = (
    ("get_default_dtype", "set_default_dtype"),
    ("get_float32_matmul_precision", "set_float32_matmul_precision"),
    ("are_deterministic_algorithms_enabled", "use_deterministic_algorithms"),
)


def check_picklable_with_state(value: object, what: str) -> None:
    """Raises what `payload_with_state` would."""
    check_picklable(value, what, _modules_of(value)[1])


def payload_with_state(value: object, what: str) -> PickledPayload:
    """Loading the payload also sets PyTorch's settings, and the globals of the user's modules that `value` uses."""
    importable, others = _modules_of(value)
    variables = {name: _globals_of(sys.modules[name], others) for name in importable}
    uses_torch = any(name.partition(".")[0] == "torch" for name in modules_used_by(value))
    settings = _torch_settings() if uses_torch else {}
    return PickledPayload(_WithState(value, variables, settings), what, by_value=others)


def _torch_settings() -> dict[str, Any]:
    """Returns the argument for each function that sets one of PyTorch's settings."""
    torch, settings = importlib.import_module("torch"), {}
    # The getter of the precision refuses to answer once this newer way has set it.
    if getattr(torch.backends.cuda.matmul, "fp32_precision", None) == "tf32":
        settings["set_float32_matmul_precision"] = "high"
    for getter, setter in _TORCH_SETTINGS:
        with contextlib.suppress(RuntimeError):
            settings[setter] = getattr(torch, getter)()
    return settings


class _WithState:
    """Wraps a value for pickling. Unpickling restores the caller's state, and gives the value alone."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, self._arguments


def _restore(value: object, variables: dict[str, dict[str, Any]], settings: dict[str, Any]) -> object:
    for name, values in variables.items():
        vars(importlib.import_module(name)).update(values)
    present = _torch_settings() if settings else {}
    for setter, argument in settings.items():
        if present.get(setter) != argument:
            getattr(sys.modules["torch"], setter)(argument)
    return value


def _modules_of(value: object) -> tuple[list[str], list[str]]:
    """Returns the user's modules that a new process can import, and those whose code must be pickled for it."""
    names = sorted(filter(is_users_module, modules_used_by(value) - {"__main__"}))
    importable = [name for name in names if _can_be_imported(name)]
    return importable, [name for name in names if name not in importable]


def _can_be_imported(name: str) -> bool:
    top, *parts = name.split(".")
    spec = next(filter(None, (finder.find_spec(top, None) for finder in sys.meta_path)), None)
    for part in parts:
        spec = spec and PathFinder.find_spec(f"{spec.name}.{part}", spec.submodule_search_locations or [])
    return spec is not None and spec.origin == sys.modules[name].__file__


def _globals_of(module: ModuleType, by_value: Collection[str]) -> dict[str, Any]:
    """Returns the globals that can be pickled. The others keep the values that importing the module gives them."""

    def can_be_sent(name: str, value: object) -> bool:
        # A bare `object()` counts only by its identity, which the module's functions may hold as a default.
        if name.startswith("__") or isinstance(value, ModuleType) or type(value) is object:
            return False
        try:
            check_picklable(value, name, by_value)
        except InputError:
            return False
        return True

    return {name: value for name, value in list(vars(module).items()) if can_be_sent(name, value)}
