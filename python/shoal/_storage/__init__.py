"""Folders and object stores, and the copying of run folders to and from them."""

import importlib

from shoal import _core

# The engine reads Parquet and object stores through pyarrow, which is loaded only when it first does.
_core.register_hooks(import_arrow_files=lambda: importlib.import_module("shoal._storage.arrow_files"))
