"""Pickles the user's objects for another process."""

import importlib
import pickle
import sys
from typing import Any


def pickler() -> Any:
    """Returns Ray's own cloudpickle if Ray is in use, because only one copy can know a class that comes back."""
    return sys.modules.get("ray.cloudpickle") or importlib.import_module("cloudpickle")


def pickled(value: object) -> bytes:
    """Pickles classes by name where that works, so that they are the same ones for the caller."""
    try:
        return pickle.dumps(value)
    except Exception:
        return bytes(pickler().dumps(value))
