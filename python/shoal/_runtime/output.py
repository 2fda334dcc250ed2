"""Brings what an agent and its workers print to the driver, with their ranks."""

from __future__ import annotations

import io
import json
import os
import sys
import threading
from typing import BinaryIO, TextIO

from shoal._common.worker import current_rank
from shoal._runtime.channel import Line

# A record of so many characters is written to a pipe in one piece, however they are escaped.
_MOST_CHARACTERS = 300


class _Stream(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, name: str, original: TextIO, pipe: int, rank: int) -> None:
        self._name, self._original, self._pipe, self._rank = name, original, pipe, rank

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._original.fileno()

    def write(self, text: str) -> int:
        rank = self._rank if current_rank() is None else current_rank()
        for at in range(0, len(text), _MOST_CHARACTERS):
            os.write(self._pipe, f"{json.dumps([rank, self._name, text[at : at + _MOST_CHARACTERS]])}\n".encode())
        return len(text)


class Output:
    """It takes over `sys.stdout` and `sys.stderr`, which forked workers inherit."""

    def __init__(self, line: Line, rank: int) -> None:
        self._line = line
        self._drained = threading.Semaphore(0)
        reading, self._pipe = os.pipe()
        for name in ("stdout", "stderr"):
            setattr(sys, name, _Stream(name, getattr(sys, name), self._pipe, rank))
        threading.Thread(target=self._relay, args=(os.fdopen(reading, "rb"),), daemon=True).start()

    def drain(self) -> None:
        """Returns when all that has been printed is on the line."""
        os.write(self._pipe, b"null\n")
        self._drained.acquire()

    def _relay(self, pipe: BinaryIO) -> None:
        unfinished: dict[tuple[int, str], str] = {}
        for record in map(json.loads, pipe):
            if record is None:
                for source in [*unfinished]:
                    self._line.tell("print", *source, [unfinished.pop(source)])
                self._drained.release()
                continue
            rank, name, text = record
            *lines, rest = (unfinished.pop((rank, name), "") + text).split("\n")
            # Of a progress bar, only the last state is worth a line.
            lines = [line.rstrip("\r").rpartition("\r")[2] for line in lines]
            if rest:
                unfinished[rank, name] = rest[rest.rstrip("\r").rfind("\r") + 1 :]
            if lines:
                self._line.tell("print", rank, name, lines)
