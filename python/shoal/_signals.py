"""Ctrl-C, and SIGTERM, which schedulers and spot machines send before they take a process away."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

_deferred: dict[threading.Thread, list[BaseException]] = {}


def _exit(number: int, _: object) -> None:
    raise SystemExit(128 + number)


@contextlib.contextmanager
def sigterm_as_exit(has_work_to_save: bool) -> Iterator[None]:
    """Lets the engine save its work on the way out. A handler of the user's own stays."""
    is_main = threading.current_thread() is threading.main_thread()
    if not has_work_to_save or not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _exit)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextlib.contextmanager
def deferring_signals(raised: list[BaseException]) -> Iterator[None]:
    """The first exception that a signal's handler raises goes to the list instead. A later one is also raised."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers: dict[int, Any] = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    handlers = {number: handler for number, handler in handlers.items() if is_main and callable(handler)}

    def defer(number: int, frame: FrameType | None) -> None:
        try:
            handlers[number](number, frame)
        except BaseException as error:
            raised.append(error)
            if len(raised) > 1:
                raise

    for number in handlers:
        signal.signal(number, defer)
    _deferred[threading.current_thread()] = raised
    try:
        yield
    finally:
        _deferred.pop(threading.current_thread(), None)
        for number, handler in handlers.items():
            signal.signal(number, handler)


def pass_on_interrupt(thread: threading.Thread) -> None:
    """Acts as a first Ctrl-C for that thread, if it is deferring signals now."""
    if (raised := _deferred.get(thread)) == []:
        raised.append(KeyboardInterrupt())
