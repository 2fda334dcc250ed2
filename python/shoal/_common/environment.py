"""The caller's environment, while a worker runs in its process."""

import contextlib
import os
from collections.abc import Iterator


@contextlib.contextmanager
def lending_environment() -> Iterator[None]:
    """It touches only the variables that have changed, because other threads may be reading the rest."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update({name: value for name, value in before.items() if os.environ.get(name) != value})
