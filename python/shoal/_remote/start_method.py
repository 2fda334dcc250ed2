"""Decides whether workers on this machine are forks of the caller, or new processes.

A fork starts at once and needs nothing pickled. But it has only the thread that made it, so a library that keeps
threads or a device of its own does not work in it. Workers are new processes where they could run into that.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import time
import traceback
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from types import FrameType

from shoal import _core
from shoal._checks import check_names
from shoal._errors import InputError
from shoal._remote.payload import check_picklable
from shoal._remote.references import is_users_module, modules_used_by
from shoal._reporting import warn

VARIABLE = "SHOAL_START_METHOD"

# The packages whose thread pools do not survive a fork, with the names that messages give them.
_LIBRARIES = {"polars": "Polars", "duckdb": "DuckDB", "jax": "JAX", "tensorflow": "TensorFlow", "grpc": "gRPC"}
# A thread that computes for longer would hold up each fork.
_BUSY_SECONDS = 0.5
_BUSY = "another thread is computing"


@dataclass(frozen=True)
class Spawn:
    """The decision to start new processes."""

    reason: str = ""
    """Why forks would not do, if that is worth telling the user."""
    by_value: Collection[str] = ()
    """The user's modules that are pickled with their code and globals, and so arrive as the caller has them now."""


def choose_spawn(work: object, what: str, skipped: Iterable[object] = (), runs_python: bool = True) -> Spawn | None:
    """Returns None if the workers are to be forks.

    Args:
        work: All that new processes would need. If it cannot be pickled, they are forks after all, with a warning.
        what: Names `work` in messages.
        skipped: Parts of `work` that forks do not touch.
        runs_python: False if the workers run only the engine.
    """
    wanted = os.environ.get(VARIABLE) or "auto"
    check_names([wanted], ("auto", "fork", "spawn"), VARIABLE)
    if wanted == "fork":
        return None
    if wanted == "spawn":
        reason = f"{VARIABLE} is spawn"
    elif runs_python and (hazard := _library_hazard(work, skipped)):
        reason = hazard
    elif not _core.wait_until_asleep(other_threads(), _BUSY_SECONDS):
        reason = _BUSY
    else:
        return None

    own_modules = sorted(filter(is_users_module, modules_used_by(work) - {"__main__"}))
    for by_value in (own_modules, []):
        try:
            check_picklable(work, what, by_value)
            return Spawn(reason, by_value)
        except InputError as error:
            if wanted == "spawn" and not by_value:
                raise
            cause = error.__cause__
    # Each fork waits for a thread that computes, which is slow but safe.
    if reason != _BUSY:
        warn(
            f"{reason}, so forks may hang or fail. The workers are forks even so, since one of {what} cannot be"
            f" pickled: {cause}"
        )
    return None


def warn_of_fork(work: object, case: str, skipped: Iterable[object] = ()) -> None:
    """Warns if a fork is unsafe, for a `case` in which the workers cannot be new processes."""
    if reason := _library_hazard(work, skipped):
        warn(f"{reason}, so forks may hang or fail. {case}, the workers are forks even so.")


def _library_hazard(work: object, skipped: Iterable[object]) -> str | None:
    """Says which library keeps `work` from running in a fork, if one does."""
    if _has_started_cuda():
        return "this process has started CUDA"
    imported = unsafe_libraries()
    used = {name.partition(".")[0] for name in modules_used_by(work, skipped)} if imported else set()
    names = [_LIBRARIES[package] for package in imported if package in used]
    return f"both this process and the workers' code use {names[0]}" if names else None


def unsafe_libraries() -> list[str]:
    """Returns the imported packages that may hang in a fork."""
    return [package for package in _LIBRARIES if package in sys.modules]


def is_from_unsafe_library(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in _LIBRARIES


def other_threads() -> list[int]:
    """Returns the kernel's ids of the Python threads besides this one. The bindings call it before each fork."""
    own = threading.get_native_id()
    return [each.native_id for each in threading.enumerate() if each.native_id and each.native_id != own]


def _has_started_cuda() -> bool:
    """Even `torch.cuda.is_available()` starts the driver, after which autograd fails in a fork, also on the CPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    # This call fails until the driver is started, and does not start it.
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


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
            f"has stood still inside {_LIBRARIES[package]} for {self._timeout:g} s. That library hangs in a fork of a"
            f" process that has used it. Set {VARIABLE}=spawn, which needs code that can be pickled."
        )

    def _library_called_by(self, thread: int) -> str | None:
        packages = _packages_of(sys._current_frames().get(thread))
        return next((each for each in packages if each in self._libraries), None)


def _packages_of(frame: FrameType | None) -> list[str]:
    """Returns the package of the frame's code, and that of each of its callers."""
    frames = traceback.walk_stack(frame) if frame else ()
    return [str(each.f_globals.get("__name__")).partition(".")[0] for each, _ in frames]
