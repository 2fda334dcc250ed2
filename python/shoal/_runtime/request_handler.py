"""The driver's side of the messages that every kind of worker sends."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from shoal._common.reporting import Reporter, print_log
from shoal._storage.stores import FolderStore


class RequestHandler:
    """Answers the workers' messages in the driver's process, with one method for each kind of message.

    One handler serves all worker groups of a run. A method that returns a `Future` replies when that is done.
    """

    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter
        self._folders: dict[str, FolderStore] = {}

    def log(self, message: str, is_warning: bool) -> None:
        self.reporter.log(message, is_warning)

    def progress(self, *figures: Any) -> None:
        self.reporter.progress(*figures)

    def print(self, rank: int, stream: str, lines: Sequence[str]) -> None:
        self.reporter.close_bar()
        print_log("\n".join(f"[rank {rank}] {line}" for line in lines), getattr(sys, stream))

    def access_folder(self, root: str, method: str, arguments: tuple[Any, ...]) -> Any:
        """Does a file operation for a worker's `DriverStore`."""
        return getattr(self._folders.setdefault(root, FolderStore(root)), method)(*arguments)

    def reset(self) -> None:
        """Forgets a worker group that has ended, and discards the files that it had not finished writing."""
        for folder in self._folders.values():
            folder.abandon()
