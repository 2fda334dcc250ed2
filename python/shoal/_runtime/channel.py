"""An agent's end of its talk with the driver."""

from __future__ import annotations

import itertools
import pickle
import threading
from pathlib import Path
from typing import Any

from shoal._common.errors import Stopped
from shoal._storage.stores import CHUNK_BYTES, Listing, Store, wrapping_os_errors

Message = tuple[int | None, str, tuple[Any, ...]]
"""A number if it needs an answer, the name of a method of the `RequestHandler`, and its arguments."""

NAP_SECONDS = 0.2


class Line:
    """Any thread of the agent's own process may use it. No wait in it outlasts the driver, whose end is the agent's."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._outbox: list[Message] = []
        self._latest: dict[str, Message] = {}
        self._answers: dict[int, tuple[bytes | None, Any]] = {}
        self._numbers = itertools.count()
        self._is_closed = False

    def tell(self, name: str, *arguments: Any) -> None:
        self._post((None, name, arguments))

    def mention(self, name: str, *arguments: Any) -> None:
        """For what is in no hurry, and replaces the last of its name."""
        with self._changed:
            self._latest[name] = None, name, arguments

    def ask(self, name: str, *arguments: Any) -> Any:
        number = next(self._numbers)
        self._post((number, name, arguments))
        with self._changed:
            self._changed.wait_for(lambda: number in self._answers or self._is_closed)
            if self._is_closed:
                raise Stopped
            error, value = self._answers.pop(number)
        if error is not None:
            raise pickle.loads(error)
        return value

    def answer(self, number: int, error: bytes | None, value: Any) -> None:
        with self._changed:
            self._answers[number] = error, value
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def take(self, patience: float) -> list[Message]:
        with self._changed:
            self._changed.wait_for(lambda: self._outbox, patience)
            messages = [*self._latest.values(), *self._outbox]
            self._latest, self._outbox = {}, []
        return messages

    def _post(self, message: Message) -> None:
        with self._changed:
            self._outbox.append(message)
            self._changed.notify_all()


class DriversStore(Store):
    """A folder of the driver's that this machine does not see."""

    def __init__(self, line: Line, root: str, name: str | None = None) -> None:
        self._line, self._root = line, root
        self.name = name or root

    def listing(self) -> Listing:
        listing: Listing = self._call("listing")
        return listing

    def download(self, path: str, local: Path) -> None:
        with wrapping_os_errors(local.parent, "write"), local.open("wb") as file:
            while file.write(self._call("read", path, file.tell())) == CHUNK_BYTES:
                pass

    def begin(self, artifact: str) -> None:
        self._call("begin", artifact)

    def add(self, local: Path, name: str) -> None:
        with local.open("rb") as file:
            self._call("append", name, file.read(CHUNK_BYTES))
            while chunk := file.read(CHUNK_BYTES):
                self._call("append", name, chunk)

    def copy(self, path: str, name: str) -> None:
        self._call("copy", path, name)

    def commit(self) -> None:
        self._call("commit")

    def remove(self, artifact: str) -> None:
        self._call("remove", artifact)

    def _call(self, method: str, *arguments: Any) -> Any:
        return self._line.ask("use_folder", self._root, method, arguments)
