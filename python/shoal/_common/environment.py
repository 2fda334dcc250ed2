"""Protects the caller's environment variables while a worker runs in the caller's process."""

import contextlib
import os
from collections.abc import Collection, Iterator


@contextlib.contextmanager
def restoring_environment(names: Collection[str] | None = None) -> Iterator[None]:
    """Gives the named variables, or all of them, their present values back afterwards.

    Only those that have changed are touched, because other threads may be reading the rest.
    """
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in before.keys() | os.environ.keys() if names is None else names:
            if name not in before:
                os.environ.pop(name, None)
            elif os.environ.get(name) != before[name]:
                os.environ[name] = before[name]
