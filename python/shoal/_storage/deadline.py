"""Puts a deadline on calls to an object store, whose client may wait for minutes and cannot be interrupted."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


class Deadline:
    """It passes `seconds` after a call begins, or after that call last extended it."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.extend()

    def extend(self) -> None:
        self._end = time.monotonic() + self._seconds

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Calls `function` on a thread of its own, which is left behind after a `TimeoutError` or Ctrl-C."""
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
                raise TimeoutError(
                    f"nothing came for {self._seconds:g} s. If the store is only slow, raise the timeout."
                )
            thread.join(min(left, threading.TIMEOUT_MAX))
        return result.result()
