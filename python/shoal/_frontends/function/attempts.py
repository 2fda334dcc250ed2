"""Runs a training function under the controller, so that each attempt goes on from the last checkpoint."""

from __future__ import annotations

import itertools
from typing import Any

from shoal._engine.callback_list import DriverCallbacks
from shoal._frontends.function.report_handler import ReportHandler
from shoal._frontends.function.run_folder import RunFolder
from shoal._frontends.function.session import AttemptStart
from shoal._runtime.controller import RestartToGrow, describe_restart
from shoal._runtime.files import DriverFiles
from shoal._runtime.payload import Payload
from shoal._runtime.user_loop.driver import LoopDriver


def run_attempts(
    program: Payload, driver: LoopDriver, handler: ReportHandler, folder: RunFolder, callbacks: DriverCallbacks
) -> list[Any]:
    """Returns what the function returned on each rank, in the attempt that finished."""
    numbers = itertools.count()

    def attempt() -> list[Any]:
        folder.rewind()
        checkpoint, is_first = folder.checkpoint, next(numbers) == 0
        if checkpoint or not is_first:
            callbacks.fire("on_resume", len(folder.history), folder.history)
        if checkpoint and is_first:
            callbacks.reporter.log(f"resumed  after {len(folder.history)} reports")
        files = DriverFiles.of_folder(checkpoint.path) if checkpoint else None
        driver.start(program)
        handler.begin(driver.size)
        values = driver.call("run", AttemptStart(folder.staging, files, len(folder.history), folder.passes))
        for phase_times in filter(None, (phase_times for _, phase_times in values)):
            handler.profile.add(phase_times)
        if handler.grows:
            raise RestartToGrow
        return [value for value, _ in values]

    handler.can_grow = driver.controller.can_grow
    try:
        return driver.controller.run(attempt, lambda: describe_restart(folder.checkpoint is not None))
    finally:
        # If the handler and the controller still held each other, a temporary run folder would outlast the result.
        handler.can_grow = lambda: False
