"""Records what a StepTrainer's new workers need in order to reach the state of the lost ones."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

_WORK_FOR_EACH_SNAPSHOT = 20


class Journal:
    """Holds a snapshot of a StepTrainer's state, and the calls since then, which new workers replay after a failure."""

    def __init__(self) -> None:
        self.state: dict[str, Any] | None = None
        self.calls: list[tuple[str, tuple[Any, ...]]] = []
        self._work_seconds = self._snapshot_seconds = 0.0

    def record(self, method: str, arguments: tuple[Any, ...], seconds: float) -> None:
        self.calls.append((method, arguments))
        self._work_seconds += seconds

    @property
    def needs_snapshot(self) -> bool:
        """It is true once the recorded calls have taken much longer than a snapshot does."""
        return bool(self.calls) and self._work_seconds >= _WORK_FOR_EACH_SNAPSHOT * self._snapshot_seconds

    def take_snapshot(self, get_state: Callable[[], dict[str, Any]]) -> None:
        began_at = time.monotonic()
        self.state = get_state()
        self.calls, self._work_seconds, self._snapshot_seconds = [], 0.0, time.monotonic() - began_at
