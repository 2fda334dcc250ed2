"""SIGTERM, which schedulers and spot machines send before they take a process away."""

import contextlib
import signal
import threading
from collections.abc import Iterator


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
