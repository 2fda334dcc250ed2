"""Converts metrics and other values to those that JSON can hold."""

import json
import math
from typing import Any


def plain(value: Any) -> Any:
    """Converts an array, a tensor or a scalar to Python's own types. NaN and infinity become None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_json(value: Any) -> Any:
    """Returns a copy of `value` that JSON can hold, with None for NaN and infinity, and a `repr` for other objects."""
    return json.loads(json.dumps(value, default=repr), parse_constant=lambda _: None)
