"""Keeps a `StepTrainer`'s position in its data from one call to the next."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from shoal.torch._parallel.feed import Feed, LocalBatch


class Cursor:
    """Reads a feed a few steps at a time, and counts its epochs and steps. All workers move theirs together."""

    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self.seek(0)

    def seek(self, epoch: int, step: int = 0) -> None:
        """Moves to a step of an epoch. Both are counted from 0."""
        self.epoch, self.step = epoch, step
        self._batches: Iterator[LocalBatch] | None = None

    def take(self, steps: int | None) -> Iterator[LocalBatch]:
        """Yields up to `steps` batches of the present epoch, and moves to the next epoch on finding the end."""
        batches = self._batches = self._batches or self.feed.batches(self.epoch, self.step)
        for _ in itertools.count() if steps is None else range(steps):
            if (batch := next(batches, None)) is None:
                self.seek(self.epoch + 1)
                return
            self.step += 1
            yield batch
