"""Finds a fork that hangs in a library whose threads stayed behind."""

from __future__ import annotations

import sys
import threading
import time
import traceback
from collections.abc import Collection
from types import FrameType

from shoal._runtime.start_method import UNSAFE_LIBRARIES, VARIABLE


class HangDetector:
    """Finds a thread of a fork that sleeps inside one of the `libraries`, waiting for threads that were not forked."""

    def __init__(self, libraries: Collection[str], timeout: float) -> None:
        self._libraries, self._timeout = libraries, timeout
        self._cpu_seconds, self._moved_at = 0.0, time.monotonic()

    def diagnose(self, thread: threading.Thread) -> str | None:
        """Returns a sentence that follows the worker's name, once the thread has stood still for the timeout."""
        if not self._libraries or thread.ident is None or not (package := self._library_called_by(thread.ident)):
            self._moved_at = time.monotonic()
            return None
        cpu_seconds = time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
        if cpu_seconds != self._cpu_seconds:
            self._cpu_seconds, self._moved_at = cpu_seconds, time.monotonic()
        if time.monotonic() < self._moved_at + self._timeout:
            return None
        return (
            f"has stood still inside {UNSAFE_LIBRARIES[package]} for {self._timeout:g} s. That library hangs in a"
            f" fork of a process that has used it. Set {VARIABLE}=spawn, which needs code that can be pickled."
        )

    def _library_called_by(self, thread: int) -> str | None:
        packages = _packages_of(sys._current_frames().get(thread))
        return next((each for each in packages if each in self._libraries), None)


def _packages_of(frame: FrameType | None) -> list[str]:
    """Returns the package of the frame's code, and that of each of its callers."""
    frames = traceback.walk_stack(frame) if frame else ()
    return [str(each.f_globals.get("__name__")).partition(".")[0] for each, _ in frames]
