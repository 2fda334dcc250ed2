"""Ctrl-C, the SIGTERM of a scheduler or a spot machine, and the SIGHUP of a terminal that closes."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

_deferred: dict[threading.Thread, list[BaseException]] = {}
"""The list of each thread that is within `deferring_signals`."""


def _exit(number: int, _: object) -> None:
    # When a terminal closes, both the shell and the kernel may send SIGHUP. A second one must not cut the saving short.
    if signal.getsignal(signal.SIGHUP) is _exit or number == signal.SIGHUP:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    raise SystemExit(128 + number)


@contextlib.contextmanager
def sigterm_as_exit(has_work_to_save: bool) -> Iterator[None]:
    """Lets the engine save its work after SIGTERM or SIGHUP. A handler of the user's own stays, as does `nohup`."""
    is_main = threading.current_thread() is threading.main_thread()
    wanted = (signal.SIGTERM, signal.SIGHUP) if has_work_to_save and is_main else ()
    numbers = [number for number in wanted if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, _exit)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def deferring_signals(raised: list[BaseException]) -> Iterator[None]:
    """Appends the exceptions of signal handlers to the list. The first is held back, and any later one is raised."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers: dict[int, Any] = {number: signal.getsignal(number) for number in numbers}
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
            if signal.getsignal(number) is defer:
                signal.signal(number, handler)


def forward_interrupt(thread: threading.Thread) -> None:
    """Acts as a first Ctrl-C for the thread, if it is deferring signals now. Real signals reach only the main one."""
    if (raised := _deferred.get(thread)) == []:
        raised.append(KeyboardInterrupt())
