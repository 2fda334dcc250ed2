"""What new workers need in order to become what the lost ones were."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

_WORK_FOR_EACH_COPY = 20


class Journal:
    """A copy of the state, and the calls since. A new copy is made when those have taken much longer than one does."""

    def __init__(self) -> None:
        self.state: dict[str, Any] | None = None
        self.calls: list[tuple[str, tuple[Any, ...]]] = []
        self._work = self._copying = 0.0

    def note(self, method: str, arguments: tuple[Any, ...], seconds: float) -> None:
        self.calls.append((method, arguments))
        self._work += seconds

    @property
    def is_due(self) -> bool:
        return bool(self.calls) and self._work >= _WORK_FOR_EACH_COPY * self._copying

    def renew(self, copy: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        began_at = time.monotonic()
        self.state = copy()
        self.calls, self._work, self._copying = [], 0.0, time.monotonic() - began_at
        return self.state
