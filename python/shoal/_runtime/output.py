"""Forwards what a worker process and its forks print to the driver, with their ranks."""

from __future__ import annotations

import io
import json
import os
import sys
import threading
from typing import BinaryIO, TextIO

from shoal._common.worker import current_rank
from shoal._runtime.channel import Channel

# A record of so many characters is written to a pipe in one piece, however they are escaped.
_MOST_CHARACTERS = 300


class _PipedStream(io.TextIOBase):
    """Stands in for `sys.stdout` or `sys.stderr`, and writes the text to a pipe as records with the writer's rank."""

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


class OutputForwarder:
    """Takes over `sys.stdout` and `sys.stderr`, which forked workers inherit, and sends whole lines to the driver."""

    def __init__(self, channel: Channel, rank: int) -> None:
        self._channel = channel
        self._flushed = threading.Semaphore(0)
        reading, self._pipe = os.pipe()
        for name in ("stdout", "stderr"):
            setattr(sys, name, _PipedStream(name, getattr(sys, name), self._pipe, rank))
        threading.Thread(target=self._forward, args=(os.fdopen(reading, "rb"),), daemon=True).start()

    def flush(self) -> None:
        """Returns when all that has been printed is in the channel."""
        os.write(self._pipe, b"null\n")
        self._flushed.acquire()

    def _forward(self, pipe: BinaryIO) -> None:
        unfinished: dict[tuple[int, str], str] = {}
        for record in map(json.loads, pipe):
            if record is None:
                for source in [*unfinished]:
                    self._channel.send("print", *source, [unfinished.pop(source)])
                self._flushed.release()
                continue
            rank, name, text = record
            *lines, rest = (unfinished.pop((rank, name), "") + text).split("\n")
            # Of a progress bar, only the last state is worth a line.
            lines = [line.rstrip("\r").rpartition("\r")[2] for line in lines]
            if rest:
                unfinished[rank, name] = rest[rest.rstrip("\r").rfind("\r") + 1 :]
            if lines:
                self._channel.send("print", rank, name, lines)
