"""The profile of a user's own loop, in one worker."""

from __future__ import annotations

import contextlib
from typing import Any

from shoal import _core
from shoal._common.worker import Worker


class WorkerProfiler(contextlib.ExitStack):
    """Times the phases of a user's own loop in one worker, while it is entered. Unless it `is_on`, it does nothing."""

    def __init__(self, worker: Worker, is_on: bool) -> None:
        super().__init__()
        self._worker, self._stopwatch = worker, _core.Stopwatch() if is_on else None
        self._trace: Any = None

    def __enter__(self) -> WorkerProfiler:
        if self._stopwatch is not None and self._worker.exchange is not None:
            from shoal.torch._parallel.profiling import profiling_any_loop

            self._trace = self.enter_context(profiling_any_loop())
        if self._stopwatch is not None:
            self.enter_context(self._stopwatch)
        return self

    def take(self) -> bytes:
        """Returns what has been recorded since the last call, for the driver's `Profile`."""
        if self._stopwatch is None:
            return b""
        return self._stopwatch.take(self._worker.context.world_rank, self._trace.take() if self._trace else "")
