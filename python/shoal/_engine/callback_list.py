"""Who follows a run in the caller's process."""

from __future__ import annotations

import json
import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shoal import _core
from shoal._common.checks import as_list, check_names
from shoal._common.errors import InputError
from shoal._common.reporting import Reporter, format_figure
from shoal._engine.callback import Callback
from shoal._engine.loggers import HistoryPrinter, JsonLogger, TensorBoardLogger
from shoal._engine.observer import watches_steps


class EpochPrinter(Callback):
    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def on_epoch_end(self, record: dict[str, Any]) -> None:
        figures = (
            f"{key.replace('_', ' ', 1)} {format_figure(value)}"
            for key, value in record.items()
            if isinstance(value, float)
        )
        self._reporter.log(f"epoch {record['epoch']:<2} " + "  ".join(figures))

    def on_report(self, record: dict[str, Any]) -> None:
        figures = (f"{key} {format_figure(value)}" for key, value in record.items() if isinstance(value, int | float))
        self._reporter.log("report   " + "  ".join(figures))


def with_printer(reporter: Reporter, callbacks: Sequence[str | Callback], is_profiled: bool) -> list[str | Callback]:
    """The usual one comes first, unless the user has brought one."""
    if any(isinstance(each, HistoryPrinter) for each in callbacks) or not reporter.verbose:
        return list(callbacks)
    return [HistoryPrinter(sink=reporter.log) if is_profiled else EpochPrinter(reporter), *callbacks]


def checked_callbacks(callbacks: Any) -> list[str | Callback]:
    listed = as_list(callbacks)
    if kind := next((each for each in listed if isinstance(each, type) and issubclass(each, Callback)), None):
        raise InputError(f"callbacks holds the class {kind.__name__}. Pass an instance: {kind.__name__}().")
    check_names((each for each in listed if not isinstance(each, Callback)), ("json", "tbx"), "callback")
    return listed


class CallbackList:
    def __init__(
        self, reporter: Reporter, callbacks: Sequence[str | Callback], out: str, keeps_first_worker: bool = False
    ) -> None:
        self.reporter = reporter
        self.keeps_first_worker = keeps_first_worker
        """Whether rank 0's worker is in this process too."""
        self.step_watchers = [each for each in callbacks if isinstance(each, Callback) and watches_steps(each)]
        self.log_dir: Path | None = None
        self._callbacks = callbacks
        self._out = "" if _core.is_url(out) else out

    def open(self) -> list[Callback]:
        """All callbacks. Call it once, for rank 0, because it may make a folder for logs."""
        return [self._logger(each) if isinstance(each, str) else each for each in self._callbacks]

    def conclude(self, profile: dict[str, Any] | None, traces: dict[str, str], are_stored: bool) -> None:
        """Shows a profile. Its traces go among the logs, unless they `are_stored` in the run folder."""
        if profile is None:
            return
        self.reporter.log(_core.describe_profile(json.dumps(profile)).rstrip())
        if traces and not are_stored:
            _core.save_activity(str(self._folder()), json.dumps({"profile": profile}), traces)
        if traces and (self._out or not are_stored):
            self.reporter.log(f"traces   {self._folder() / 'profile'}")

    def _folder(self) -> Path:
        if self.log_dir is None:
            self.log_dir = Path(self._out or _new_folder("shoal_results"))
            self.reporter.log(f"logs     {self.log_dir}")
        return self.log_dir

    def _logger(self, name: str) -> Callback:
        if name == "json":
            return JsonLogger(self._folder() / "history.jsonl")
        return TensorBoardLogger(self._folder() / "tensorboard")


def _new_folder(parent: str) -> str:
    os.makedirs(parent, exist_ok=True)
    return os.path.relpath(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent))
