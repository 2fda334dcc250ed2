"""A worker's messages and requests to the driver."""

from __future__ import annotations

import itertools
import pickle
import threading
from typing import Any

from shoal._common.errors import Stopped

ChannelMessage = tuple[int | None, str, tuple[Any, ...]]
"""A message has a number if it needs a reply, the name of a `RequestHandler`'s method, and that method's arguments."""

POLL_SECONDS = 0.2
"""An agent that has no message holds the driver's poll for this long."""


class Channel:
    """Queues a worker's messages until the driver polls for them, and hands the driver's replies to those who wait.

    Any thread of the worker's own process may use it. No wait outlasts the driver, because the worker ends with it.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._outbox: list[ChannelMessage] = []
        self._latest: dict[str, ChannelMessage] = {}
        self._replies: dict[int, tuple[bytes | None, Any]] = {}
        self._numbers = itertools.count()
        self._is_closed = False

    def send(self, name: str, *arguments: Any) -> None:
        self._post((None, name, arguments))

    def send_latest(self, name: str, *arguments: Any) -> None:
        """Sends a status that can wait for the end of the poll, and replaces any unsent message of the same name."""
        with self._changed:
            self._latest[name] = None, name, arguments

    def request(self, name: str, *arguments: Any) -> Any:
        """Calls a method of the driver's `RequestHandler`, and waits for its result."""
        number = next(self._numbers)
        self._post((number, name, arguments))
        with self._changed:
            self._changed.wait_for(lambda: number in self._replies or self._is_closed)
            if self._is_closed:
                raise Stopped
            error, value = self._replies.pop(number)
        if error is not None:
            raise pickle.loads(error)
        return value

    def deliver_reply(self, number: int, error: bytes | None, value: Any) -> None:
        with self._changed:
            self._replies[number] = error, value
            self._changed.notify_all()

    def take_messages(self, seconds: float) -> list[ChannelMessage]:
        with self._changed:
            self._changed.wait_for(lambda: self._outbox, seconds)
            messages = [*self._latest.values(), *self._outbox]
            self._latest, self._outbox = {}, []
        return messages

    def close(self) -> None:
        """Makes every waiting and later request raise `Stopped`."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _post(self, message: ChannelMessage) -> None:
        with self._changed:
            self._outbox.append(message)
            self._changed.notify_all()
