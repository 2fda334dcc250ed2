"""Does in the driver's process what agents tell it or ask of it."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from typing import Any

from shoal._common.reporting import Reporter, print_log
from shoal._engine.callback_list import CallbackList
from shoal._engine.job import Past
from shoal._engine.metrics import MetricFns
from shoal._storage.stores import FolderStore


class RequestHandler:
    """Its public methods are the names of messages. It lasts for all gangs of a run."""

    def __init__(
        self, reporter: Reporter, callbacks: CallbackList | None = None, metric_fns: MetricFns | None = None
    ) -> None:
        self.metric_fns = metric_fns or MetricFns(None)
        self._reporter, self._callbacks = reporter, callbacks or CallbackList()
        self._folders: dict[str, FolderStore] = {}
        self.is_muted = False
        self.past: Past | None = None
        self.resumed_at: int | None = None
        self.trains_since: float | None = None
        self.is_training = False
        """Whether the present gang has come as far as starting its workers."""
        self.has_checkpoint = False
        self.was_told_to_stop = False

    def log(self, message: str, is_warning: bool) -> None:
        if not self.is_muted:
            self._reporter.log(message, is_warning)

    def progress(self, *figures: Any) -> None:
        self._reporter.progress(*figures)

    def print(self, rank: int, stream: str, lines: Sequence[str]) -> None:
        self._reporter.close_bar()
        print_log("\n".join(f"[rank {rank}] {line}" for line in lines), getattr(sys, stream))

    def attempt(self, past: Past, resumed_at: int | None) -> None:
        if self.trains_since is None:
            self.trains_since, self.resumed_at = time.monotonic(), resumed_at
        self.past, self.is_training = past, True

    def call_back(self, hook: str, arguments: tuple[Any, ...]) -> bool:
        self.was_told_to_stop = self._callbacks.fire(hook, *arguments)
        return self.was_told_to_stop

    def compute_metrics(self, *arrays: Any) -> dict[str, Any]:
        return self.metric_fns.compute(*arrays)

    def use_folder(self, root: str, method: str, arguments: tuple[Any, ...]) -> Any:
        return getattr(self._folders.setdefault(root, FolderStore(root)), method)(*arguments)

    def confirm(self) -> None:
        """An agent that has been replaced gets no answer, and so writes nothing."""

    def stored(self, checkpoints: Sequence[str]) -> None:
        self.has_checkpoint |= bool(checkpoints)

    def clear(self) -> None:
        """When a gang has ended."""
        for folder in self._folders.values():
            folder.abandon()
        self.is_muted = self.is_training = False
