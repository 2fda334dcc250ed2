"""The list through which every front end fires the events of a run on its callbacks."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from shoal import _core
from shoal._common.checks import as_list, check_names
from shoal._common.errors import InputError
from shoal._common.reporting import Reporter
from shoal._engine.callback import Callback
from shoal._engine.loggers import EpochPrinter, HistoryPrinter, JsonLogger, TensorBoardLogger

_NAMED_LOGGERS: dict[str, tuple[Callable[[Path], Callback], str]] = {
    "json": (JsonLogger, "history.jsonl"),
    "tbx": (TensorBoardLogger, "tensorboard"),
}
"""For each name that users can pass as a callback: the logger's class, and its path within the log folder."""


def checked_callbacks(callbacks: Any) -> list[str | Callback]:
    """Returns a trainer's `callbacks` argument as a list of instances and names of loggers."""
    listed = as_list(callbacks)
    if kind := next((each for each in listed if isinstance(each, type) and issubclass(each, Callback)), None):
        raise InputError(f"callbacks holds the class {kind.__name__}. Pass an instance: {kind.__name__}().")
    check_names((each for each in listed if not isinstance(each, Callback)), _NAMED_LOGGERS, "callback")
    return listed


class CallbackList:
    """Fires each event of a run on several callbacks, in their order. It can be pickled if they can."""

    def __init__(self, callbacks: Iterable[Any] = ()) -> None:
        self._callbacks = list(callbacks)

    def __bool__(self) -> bool:
        return bool(self._callbacks)

    def fire(self, event: str, *arguments: Any) -> bool:
        """Calls the method named `event` on every callback, and returns whether any has asked to stop.

        The later callbacks get the event even if an earlier one has asked to stop.
        """
        answers = [self._call(callback, event, *arguments) for callback in self._instances]
        return any(answers)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Fires `on_train_begin`, and `on_train_end` on each callback that has begun, however the block ends."""
        with contextlib.ExitStack() as stack:
            for callback in self._instances:
                callback.on_train_begin()
                stack.callback(callback.on_train_end)
            yield

    def for_workers(self) -> CallbackList:
        """Returns the callbacks that override `on_step_end`, of which each worker needs its own copy."""
        instances = (each for each in self._callbacks if isinstance(each, Callback))
        return CallbackList(each for each in instances if type(each).on_step_end is not Callback.on_step_end)

    @property
    def _instances(self) -> Sequence[Any]:
        """The objects that get the events."""
        return self._callbacks

    def _call(self, callback: Any, event: str, *arguments: Any) -> Any:
        """Gives one callback one event. An adapter for another library's callbacks overrides this."""
        return getattr(callback, event)(*arguments)


class DriverCallbacks(CallbackList):
    """The callbacks of a run in the driver, which is the user's own process, and the log folder that they write to.

    Args:
        reporter: Shows the run's messages.
        callbacks: Instances, and the names of loggers. Those loggers are made at the first event, so a rank that fires
            none makes no log folder.
        out: The run folder, which is also the log folder unless it is empty or a URL.
    """

    def __init__(self, reporter: Reporter, callbacks: Iterable[str | Callback] = (), out: str = "") -> None:
        super().__init__(callbacks)
        self.reporter = reporter
        self.log_dir: Path | None = None
        """The log folder, once anything has needed it."""
        self._out = out
        self._has_run = False

    def running(self) -> contextlib.AbstractContextManager[None]:  # type: ignore[override]
        self._has_run = True
        return super().running()

    def finish(self, results: Any) -> None:
        """Fires `on_results`, unless this is a rank whose callbacks have had no part in the run."""
        if self._has_run:
            self.fire("on_results", results)

    def with_printer(self, is_profiled: bool = False) -> DriverCallbacks:
        """Puts the default printer first if the run is verbose, unless the user has passed a `HistoryPrinter`."""
        if self.reporter.verbose and not any(isinstance(each, HistoryPrinter) for each in self._callbacks):
            self._callbacks.insert(0, (HistoryPrinter if is_profiled else EpochPrinter)(sink=self.reporter.log))
        return self

    def show_profile(self, profile: dict[str, Any] | None, traces: dict[str, str]) -> None:
        """Logs a profile's table, and writes its traces to the log folder unless a run folder has them already."""
        if profile is None:
            return
        self.reporter.log(_core.describe_profile(json.dumps(profile)).rstrip())
        if traces and not self._out:
            _core.save_activity(str(self._log_folder()), json.dumps({"profile": profile}), traces)
        if traces and not _core.is_url(self._out):
            self.reporter.log(f"traces   {self._log_folder() / 'profile'}")

    @functools.cached_property
    def _instances(self) -> Sequence[Callback]:
        return [self._make_logger(each) if isinstance(each, str) else each for each in self._callbacks]

    def _make_logger(self, name: str) -> Callback:
        kind, path = _NAMED_LOGGERS[name]
        return kind(self._log_folder() / path)

    def _log_folder(self) -> Path:
        if self.log_dir is None:
            is_local = self._out and not _core.is_url(self._out)
            self.log_dir = Path(self._out if is_local else _new_folder("shoal_results"))
            self.reporter.log(f"logs     {self.log_dir}")
        return self.log_dir


class RemoteCallbacks(CallbackList):
    """The callbacks of a run in a process that a driver has started, whose own copies get only `on_step_end`.

    Args:
        step_callbacks: This process's copies of the driver's `for_workers()`.
        fire_in_driver: Has the driver fire any other event, given its name and arguments. Only rank 0 has one.
    """

    def __init__(
        self, step_callbacks: CallbackList, fire_in_driver: Callable[[str, tuple[Any, ...]], bool] | None
    ) -> None:
        super().__init__(step_callbacks._callbacks)
        self._fire_in_driver = fire_in_driver

    def fire(self, event: str, *arguments: Any) -> bool:
        if event == "on_step_end":
            return super().fire(event, *arguments)
        return self._fire_in_driver is not None and self._fire_in_driver(event, arguments)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Fires nothing, because the driver begins and ends the run on its own callbacks."""
        yield


def _new_folder(parent: str) -> str:
    os.makedirs(parent, exist_ok=True)
    return os.path.relpath(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent))
