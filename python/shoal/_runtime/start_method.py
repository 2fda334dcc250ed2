"""Decides whether workers on this machine are forks of the caller, or new processes.

A fork starts at once and needs nothing pickled. But it has only the thread that made it, so a library that keeps
threads or a device of its own does not work in it. Workers are new processes where they could run into that.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shoal import _core
from shoal._common.checks import check_names
from shoal._common.errors import InputError
from shoal._common.reporting import Reporter, warn
from shoal._data.sources import paths_of
from shoal._runtime.callers_state import check_picklable_with_state
from shoal._runtime.references import modules_used_by

VARIABLE = "SHOAL_START_METHOD"

# The packages whose thread pools do not survive a fork, with the names that messages give them.
UNSAFE_LIBRARIES = {"polars": "Polars", "duckdb": "DuckDB", "jax": "JAX", "tensorflow": "TensorFlow", "grpc": "gRPC"}
# A thread that computes for longer would hold up each fork.
_BUSY_SECONDS = 2
_BUSY = "another thread is computing"


@dataclass(frozen=True)
class StartMethod:
    """Says whether the workers on this machine start as forks of the caller, or as new processes."""

    forks: bool
    reason: str = ""
    """The reason says why new processes stand in for forks, if they do. They then also get the caller's state."""

    def announce(self, reporter: Reporter) -> None:
        if self.reason:
            reporter.log(f"start    new processes and not forks, because {self.reason}")


FORK, SPAWN = StartMethod(forks=True), StartMethod(forks=False)
SPAWN_FOR_GPUS = StartMethod(forks=False, reason="the workers use GPUs")


def choose_start_method(
    work: object, what: str, sources: Collection[object] = (), skipped: Iterable[object] = (), runs_python: bool = True
) -> StartMethod:
    """Chooses forks where they are safe, and also, with a warning, if new processes cannot get the work or the data.

    Args:
        work: The user's objects that the workers get.
        what: Names `work` in messages.
        sources: The data that new processes would read.
        skipped: Parts of `work` that forks do not touch.
        runs_python: False if the workers run only the engine.
    """
    wanted = _wanted()
    if wanted == "fork":
        return FORK
    if wanted == "spawn":
        reason = f"{VARIABLE} is spawn"
    elif runs_python and (hazard := _library_hazard(work, skipped)):
        reason = hazard
    elif not _core.wait_for_other_threads(_BUSY_SECONDS):
        reason = _BUSY
    else:
        return FORK

    try:
        check_picklable_with_state((work, list(sources)), what)
        for path in (path for source in sources for path in paths_of(source) or ()):
            if path == "-" or path.startswith(("/dev/stdin", "/dev/fd/")) or Path(path).is_fifo():
                raise InputError(f"{path}: a pipe cannot reach workers that are new processes.")
    except InputError as error:
        if wanted == "spawn":
            raise
        # Each fork waits for a thread that computes, which is slow but safe.
        if reason != _BUSY:
            warn(f"{reason}, so forks may hang or fail. The workers are forks even so, for this reason: {error}")
        return FORK
    return StartMethod(forks=False, reason=reason)


def check_forced_fork(work: object, case: str, skipped: Iterable[object] = ()) -> None:
    """Warns if a fork is unsafe, for a `case` in which the workers cannot be new processes."""
    if _wanted() == "spawn":
        warn(f"{VARIABLE} is spawn. {case}, the workers are forks even so.")
    elif _wanted() == "auto" and (reason := _library_hazard(work, skipped)):
        warn(f"{reason}, so forks may hang or fail. {case}, the workers are forks even so.")


def _wanted() -> str:
    wanted = os.environ.get(VARIABLE) or "auto"
    check_names([wanted], ("auto", "fork", "spawn"), VARIABLE)
    return wanted


def _library_hazard(work: object, skipped: Iterable[object]) -> str | None:
    """Says which library keeps `work` from running in a fork, if one does."""
    if has_started_cuda():
        return "this process has started CUDA"
    imported = unsafe_libraries()
    used = {name.partition(".")[0] for name in modules_used_by(work, skipped)} if imported else set()
    names = [UNSAFE_LIBRARIES[package] for package in imported if package in used]
    return f"both this process and the workers' code use {names[0]}" if names else None


def unsafe_libraries() -> list[str]:
    """Returns the imported packages that may hang in a fork."""
    return [package for package in UNSAFE_LIBRARIES if package in sys.modules]


def forkable_rows(data: Any) -> Any:
    """Returns a Polars frame or its like as an Arrow table, which a fork can read. Other data stays as it is."""
    if type(data).__module__.partition(".")[0] not in UNSAFE_LIBRARIES:
        return data
    from shoal._data.arrow import to_table

    return to_table(data)


def has_started_cuda() -> bool:
    """Asks CUDA, which even `torch.cuda.is_available()` starts. Autograd then fails in a fork, also on the CPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    # This call fails until the driver is started, and does not start it.
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)
