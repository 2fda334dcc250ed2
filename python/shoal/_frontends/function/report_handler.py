"""The driver's side of `report`."""

from __future__ import annotations

import json
import os
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from shoal import _core
from shoal._common.errors import InputError, worker_error
from shoal._engine.callback_list import DriverCallbacks
from shoal._frontends.checkpoint import files_in
from shoal._frontends.function.run_folder import RunFolder
from shoal._frontends.function.session import STAGED_FILES, Report
from shoal._runtime.user_loop.request_handler import LoopRequestHandler
from shoal._runtime.user_loop.runner import GRACE_SECONDS

_RULE = "All ranks must call report equally often. Only the checkpoint may be left to one."


class ReportHandler(LoopRequestHandler):
    """Collects each report of a training function from all ranks, stores it, and fires it on the callbacks."""

    def __init__(self, callbacks: DriverCallbacks, folder: RunFolder, timeout: float) -> None:
        super().__init__(callbacks.reporter, timeout)
        self._callbacks, self._folder = callbacks, folder
        self.profile = _core.Profile()
        self.can_grow: Callable[[], bool] = lambda: False
        self._reports: dict[int, Report] = {}

    def begin(self, size: int) -> None:
        """Gets ready for an attempt with this many workers."""
        self._size, self._count = size, 0
        self.grows = False
        """Whether the workers were told to stop so that more can join."""
        self._clear_staging()

    def reset(self) -> None:
        super().reset()
        self._reports = {}

    def report(self, rank: int, report: Report) -> Future[bool]:
        """Takes one rank's report. The answer comes once all ranks have reported, and says whether to stop."""
        if not self._reports:
            self._answer: Future[bool] = Future()
            self._since = time.monotonic()
        self._reports[rank] = report
        if len(self._reports) == self._size:
            reports, self._reports = self._reports, {}
            self._answer.set_result(self._process([reports[each] for each in range(self._size)]))
        return self._answer

    def check_for_stalls(self, size: int, finished: set[int]) -> None:
        super().check_for_stalls(size, finished)
        if not self._reports:
            return
        rank, waiting = min(self._reports), set(self._reports)
        start = f"rank {rank} waits in its report number {self._count + 1}{self.source_line(rank)}, but"
        if finished:
            raise worker_error(min(finished), f"{start} rank {min(finished)} has finished without it. {_RULE}")
        if stuck := self._waiting_for(rank, waiting):
            raise worker_error(rank, f"{start} {stuck}. {_RULE} They must also take equally many steps.")
        if time.monotonic() > self._since + self._timeout + GRACE_SECONDS:
            late = min(set(range(size)) - waiting)
            raise worker_error(
                late,
                f"{start} rank {late} has not come for {self._timeout:g} s{self.source_line(late)}. {_RULE}"
                " If it is only slow, raise timeout.",
            )

    def _process(self, reports: Sequence[Report]) -> bool:
        """Handles the reports of all ranks, and returns whether the function must stop."""
        folder, first = self._folder, reports[0]
        if self._count == 0 and folder.checkpoint is not None and not any(each.has_resumed for each in reports):
            self.log("the function did not call get_checkpoint before its first report, so it has started over.", True)
            folder.start_over()
            self._callbacks.fire("on_resume", 0, folder.history)
        self._count += 1
        folder.history.append(first.metrics)
        has_checkpoint = any(each.has_checkpoint for each in reports)
        if has_checkpoint:
            self._store(first)
        if first.phase_times:
            self._fire_profile(reports)
        if self._callbacks.fire("on_report", first.metrics) or any(each.wants_to_stop for each in reports):
            return True
        self.grows = has_checkpoint and self.can_grow()
        return self.grows

    def _fire_profile(self, reports: Sequence[Report]) -> None:
        for report in reports:
            self.profile.add(report.phase_times)
        interval = json.loads(self.profile.take_interval())
        for worker, report in zip(interval["workers"], reports, strict=False):
            worker.update({**report.metrics, **worker})
        self._callbacks.fire("on_profile", interval)

    def _store(self, first: Report) -> None:
        """Stores the staged files of all ranks as one checkpoint. Of files with one name, the lowest rank's counts."""
        files: dict[str, str] = {}
        for rank in reversed(range(self._size)):
            files.update(files_in(os.path.join(self._folder.staging, str(rank), STAGED_FILES)))
        if not files:
            raise InputError(f"the checkpoint of report number {self._count} has no files.")
        self._folder.store(files, first.passes)
        self._clear_staging()

    def _clear_staging(self) -> None:
        for entry in os.scandir(self._folder.staging):
            shutil.rmtree(entry.path)
