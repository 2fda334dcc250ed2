"""Times the wait for batches in a user's own loop."""

from collections.abc import Iterable, Iterator
from typing import Any

from shoal._core import InPhase, Phase


def timed(batches: Iterable[Any]) -> Iterator[Any]:
    """Yields the batches. A profile counts the wait for each one as time spent on data."""
    source = iter(batches)
    while True:
        with InPhase(Phase.DATA):
            batch = next(source, source)
        if batch is source:
            return
        yield batch
