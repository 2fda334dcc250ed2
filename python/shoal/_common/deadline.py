"""Deadlines for calls into a client that may wait for minutes and cannot be interrupted, such as an object store's."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


class DeadlineExceededError(TimeoutError):
    """A call that a `Deadline` watched made no progress in time."""


class Deadline:
    """Gives up on a blocking call `seconds` after that call began, or after it last called `extend`."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.extend()

    def extend(self) -> None:
        self._end = time.monotonic() + self.seconds

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Calls `function` on a thread of its own, which is left behind when the deadline passes or after Ctrl-C."""
        result: Future[T] = Future()

        def run() -> None:
            try:
                result.set_result(function(*arguments))
            except BaseException as error:
                result.set_exception(error)

        self.extend()
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        while thread.is_alive():
            if (left := self._end - time.monotonic()) <= 0:
                raise DeadlineExceededError(
                    f"nothing came for {self.seconds:g} s. If the store is only slow, raise the timeout."
                )
            thread.join(min(left, threading.TIMEOUT_MAX))
        return result.result()
