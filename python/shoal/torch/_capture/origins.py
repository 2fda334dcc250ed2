"""Finds the line of the user's code that a message of capturing is about."""

from __future__ import annotations

import contextlib
import linecache
import os
import sys
from collections.abc import Iterable, Iterator
from types import FrameType

_OWN_CODE = tuple(os.path.dirname(str(sys.modules[name].__file__)) + os.sep for name in ("torch", "shoal"))


def frames_within(outermost: FrameType | None) -> Iterator[FrameType]:
    """Yields the frames of the calls that are running, from the innermost on, up to one that is left out."""
    frame = sys._getframe().f_back
    while frame is not None and frame is not outermost:
        yield frame
        frame = frame.f_back


def users_line(lines: Iterable[tuple[FrameType, int]]) -> str:
    """Returns the first line that is neither PyTorch's nor Shoal's, as the end of a message, or else nothing."""
    for frame, line in lines:
        if not (file := frame.f_code.co_filename).startswith(_OWN_CODE) and file != contextlib.__file__:
            return f", at {file}:{line}: {linecache.getline(file, line).strip()}".removesuffix(": ")
    return ""
