"""The engine's messages and progress, as warnings, lines on standard error and tqdm bars."""

import contextlib
import errno
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any, TextIO

from shoal import _core
from shoal._common.errors import Message, Option, ShoalError, ShoalWarning


class Reporter:
    """Shows the user the messages and progress of a call into the engine, which calls `log`, `progress` and `poll`."""

    def __init__(self, verbose: bool, shows_progress: bool = True) -> None:
        self.verbose = verbose
        self._shows_progress = shows_progress
        self.names: dict[str, str] = {}
        """Maps each temporary folder that stands in for a URL to the name that messages give instead."""
        self._bar: Any = None
        self._epoch = 0

    def log(self, message: str, is_warning: bool = False) -> None:
        self.close_bar()
        if is_warning or self.verbose:
            self.show(self._renamed(message), is_warning)

    def show(self, message: Message, is_warning: bool) -> None:
        if is_warning:
            warn(str(message))
        else:
            print_log(message, sys.stderr)

    def poll(self) -> None:
        """Runs many times a second. A subclass can raise an exception here to end the engine's call."""

    @contextlib.contextmanager
    def renaming_errors(self) -> Iterator[None]:
        """Puts the user's names in place of the temporary folders in any of Shoal's errors."""
        try:
            yield
        except ShoalError as error:
            error.args = tuple(self._renamed(each) if isinstance(each, str) else each for each in error.args)
            raise

    def _renamed(self, message: str) -> Message:
        parts = Message(message).parts
        for folder, name in self.names.items():
            parts = [each if isinstance(each, Option) else each.replace(folder, name) for each in parts]
        return Message(*parts)

    def progress(self, epoch: int, fraction: float, rows: int, loss: float | None, seconds: float) -> None:
        if not (self.verbose and self._shows_progress) or fraction <= 0:
            return
        if self._bar is None or epoch != self._epoch or rows < self._bar.n:
            self.close_bar()
            title = {0: "reading", _core.TRIALS_EPOCH: "trials"}.get(epoch, f"epoch {epoch}")
            self._bar = _open_bar(title, round(rows / fraction), rows)
            self._epoch = epoch
        self._bar.total = round(rows / fraction)
        if loss is not None:
            self._bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
        self._bar.update(rows - self._bar.n)

    def close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


def print_log(text: str, stream: TextIO) -> None:
    """Prints a line of a run's log. A stream that cannot take it must not end the run."""
    try:
        print(text, file=stream, flush=True)
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) in (errno.EPIPE, errno.EIO):
            _discard_output_to(stream)


def _discard_output_to(stream: TextIO) -> None:
    """Points the standard streams that share this one's pipe or terminal, whose reader has left, at the null device.

    Otherwise the user's next `print` would fail, and Python's last flush would change the exit status.
    """
    with contextlib.suppress(OSError, ValueError), open(os.devnull, "wb") as null:
        for number in [each for each in (1, 2) if os.path.sameopenfile(each, stream.fileno())]:
            os.dup2(null.fileno(), number)


def _open_bar(title: str, total: int, done: int) -> Any:
    with warnings.catch_warnings():
        # In a notebook without widgets, tqdm warns and then draws a text bar, which is all that is needed.
        warnings.simplefilter("ignore")
        from tqdm.auto import tqdm

    # A log file gets no bar. A notebook does, though it is no terminal.
    hidden = False if "ipykernel" in sys.modules else None
    return tqdm(desc=title, total=total, initial=done, unit=" rows", unit_scale=True, leave=False, disable=hidden)


def warn(message: str) -> None:
    """Issues a `ShoalWarning` that points at the user's line."""
    frame, depth = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "shoal":
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, ShoalWarning, depth)


@contextlib.contextmanager
def reporting(verbose: bool = False, shows_progress: bool = True) -> Iterator[tuple[Reporter, _core.Context]]:
    """Gives a reporter, and the context through which the engine reaches it. Closes the progress bar afterwards."""
    reporter = Reporter(verbose, shows_progress)
    try:
        yield reporter, _core.Context(reporter)
    finally:
        reporter.close_bar()


def printable(text: str) -> str:
    """Returns a user's text with escapes if it has characters that a terminal would act on."""
    return text if text.isprintable() else ascii(text)


def format_figure(value: object) -> str:
    return "-" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)


def as_iframe(page: str) -> str:
    """Wraps an HTML page for a notebook, so that the styles of the two stay apart."""
    import html  # Its table of entities would slow down `import shoal`.

    return f'<iframe sandbox srcdoc="{html.escape(page)}" style="width: 100%; height: 780px; border: 0"></iframe>'
