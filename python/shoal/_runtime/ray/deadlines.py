"""Deadlines for calls into Ray, which itself waits for a lost head for up to ten minutes."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from shoal._common.errors import from_engine

T = TypeVar("T")


class Lifeline:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._heard_at = 0.0
        self.is_cut = False

    def beat(self) -> None:
        """A long call shows with this that Ray still answers."""
        self._heard_at = time.monotonic()

    def call(self, function: Callable[[], T], most_seconds: float = float("inf")) -> T:
        """Runs it on a thread, which is left behind if it stands still."""
        result: Future[T] = Future()

        def run() -> None:
            try:
                result.set_result(function())
            except BaseException as error:
                result.set_exception(error)

        patience = min(self._timeout, most_seconds)
        self.beat()
        threading.Thread(target=run, daemon=True).start()
        while not wait([result], 0.1).done and time.monotonic() < self._heard_at + patience:
            pass
        if result.done() and not isinstance(result.exception(), ConnectionError):
            return result.result()
        self.is_cut = True
        fault = (
            "the connection to Ray's head is lost"
            if result.done()
            else f"Ray's head has not answered for {patience:g} s"
        )
        raise from_engine("ResourceError", f"{fault}. A run with --out can go on from its checkpoint, with --resume.")
