"""Connects to Ray, and starts workers as its actors."""

import importlib.util

from shoal._common.errors import InputError

if importlib.util.find_spec("ray") is None:
    raise InputError("a cluster needs Ray. Install it, or Shoal's extra named ray.")
