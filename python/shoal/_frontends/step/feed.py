"""A `StepTrainer`'s batches, of which all workers get equally many."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from shoal._common.errors import InputError
from shoal._common.profiling import timed
from shoal._common.worker import Worker
from shoal.torch._parallel.averaging import summed
from shoal.torch._parallel.loaders import Shares, can_divide, count_rows, to_device

Counted = tuple[Any, int]
"""A batch and its rows. With 0, it only stands in for one, so that the worker takes part in the step."""


class Passes:
    """One pass over a loader after another. All workers make it together.

    Args:
        divides: Whether a `DataLoader`'s rows are divided. Any other source is taken to be this worker's own.
    """

    def __init__(self, loader: Any, worker: Worker, divides: bool) -> None:
        self._worker, self._shares = worker, None
        self.loader: Any = loader
        if divides and can_divide(loader):
            size = int(summed([self.loader.batch_size or 0])[0])
            self._shares = Shares(loader, worker, size or None, folds=False)
            self.loader = self._shares.loader()
        self.ended = 0
        self.taken = 0
        """Batches of the present pass."""
        self._batches: Iterator[Counted] | None = None

    def go_to(self, ended: int, taken: int) -> None:
        self.ended, self.taken, self._batches = ended, taken, None

    def length(self) -> int | None:
        return None if self._shares is None else len(self._shares)

    def take(self, most: int | None) -> Iterator[Counted]:
        """Of the present pass, which may end with them."""
        batches = self._batches = self._batches or self._open()
        for _ in itertools.count() if most is None else range(most):
            if (batch := next(batches, None)) is None:
                self.end()
                return
            self.taken += 1
            yield to_device(batch[0], self._worker.device), batch[1]

    def end(self) -> None:
        self.go_to(self.ended + 1, 0)

    def _open(self) -> Iterator[Counted]:
        for sampler in (self._shares, getattr(self.loader, "sampler", None)):
            getattr(sampler, "set_epoch", lambda epoch: None)(self.ended)
        if (shares := self._shares) is None:
            return itertools.islice(self._in_step(), self.taken, None)
        shares.skipped = self.taken
        return ((batch, shares.rows[i]) for i, batch in enumerate(timed(self.loader)))

    def _in_step(self) -> Iterator[Counted]:
        source, last = timed(self.loader), None
        while True:
            batch = next(source, None)
            if not summed([batch is not None])[0]:
                return
            if batch is None and last is None:
                raise InputError("this worker's data loader gives no batch, though another's does. Use fewer workers.")
            yield (last, 0) if batch is None else (batch, count_rows(batch))
            last = last if batch is None else batch
