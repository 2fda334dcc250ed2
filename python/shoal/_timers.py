"""Where a worker's time goes."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator


class Timers:
    """Time in a part that lies inside another counts only for the inner."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._inner = 0.0

    @contextlib.contextmanager
    def record(self, part: str) -> Iterator[None]:
        outer, self._inner, began_at = self._inner, 0.0, time.perf_counter()
        try:
            yield
        finally:
            spent = time.perf_counter() - began_at
            self.seconds[part] = self.seconds.get(part, 0.0) + spent - self._inner
            self._inner = outer + spent
