"""The loop that starts a worker group, and starts another after a loss or to grow."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

from shoal import _core
from shoal._common.errors import Message, ResourceError, message_of
from shoal._runtime.agent import TaskRunner
from shoal._runtime.launchers.base import Launcher
from shoal._runtime.request_handler import RequestHandler
from shoal._runtime.worker_group import WorkerGroup, WorkerLostError

T = TypeVar("T")


class RestartToGrow(Exception):
    """An attempt raises this once it has saved its state, to be run again with more workers."""


class Controller:
    """Starts the workers of a run, and restarts them as the engine's failure and scaling policy decides.

    A front end describes one attempt as a function that calls `start_workers` and gives the group its tasks, and passes
    that function to `run`. The policy is `_core.Recovery`, which the engine also follows when it forks workers itself.

    Args:
        handler: Answers the messages of all worker groups of the run.
        options: Only their recovery options and their timeout count.
        max_workers: The run wants this many worker processes.
    """

    def __init__(
        self, launcher: Launcher, handler: RequestHandler, options: _core.TrainOptions, max_workers: int
    ) -> None:
        self._launcher, self._handler, self._timeout = launcher, handler, options.timeout
        self.policy = _core.Recovery(options.recovery, max_workers)
        self.min_workers, self._max_workers = options.recovery.min_workers or max_workers, max_workers
        self.group: WorkerGroup | None = None
        """The group that is running now, if any."""
        self.interruptions: list[BaseException] = []
        """Deferred signals and the handler's exceptions collect here, so that the workers can save before they end."""
        self._last_loss = ""

    def run(self, attempt: Callable[[], T], describe_restart: Callable[[], str], max_retries: int | None = None) -> T:
        """Calls `attempt` until it returns, and raises a `WorkerError` if the policy gives up first.

        Args:
            attempt: Raises `WorkerLostError` or `RestartToGrow` to be called again, with no workers running.
            describe_restart: Returns the sentence that ends the warning about a lost worker.
            max_retries: After this many losses in this call, the next `WorkerLostError` is passed on.
        """
        losses = 0
        while True:
            try:
                return attempt()
            except RestartToGrow:
                self.grow()
                continue
            except WorkerLostError as loss:
                if losses == max_retries:
                    self.close()
                    raise
                rank, self._last_loss = loss.rank, str(loss)
            losses += 1
            self.stop_workers()
            # A cluster shrinks the group by itself, when it has room for fewer workers.
            self.policy.after_loss(rank, self._last_loss, time.monotonic(), may_shrink=not self._launcher.is_cluster)
            self._handler.reporter.log(f"{self._last_loss} {describe_restart()}", is_warning=True)
            self._launcher.release()

    @property
    def wanted_workers(self) -> int:
        """The next group asks for this many workers. A cluster may give fewer."""
        return self._max_workers if self._launcher.is_cluster else self.policy.workers

    def start_workers(self, runner: type[TaskRunner]) -> WorkerGroup:
        """Starts a group whose workers each run their tasks on an instance of `runner`."""
        try:
            locations = self._launcher.start(
                self.min_workers, self.wanted_workers, self._handler.reporter, self.raise_if_interrupted
            )
        except ResourceError as lack:
            if not self._last_loss:
                raise
            raise ResourceError(Message(f"{self._last_loss} It cannot be replaced: ", message_of(lack))) from None
        self.policy.found(len(locations), time.monotonic())
        self.group = WorkerGroup(self._launcher, locations, runner, self._handler, self._timeout, self.interruptions)
        return self.group

    def stop_workers(self) -> None:
        """Ends the workers, also those of a start that failed halfway. The cluster's resources stay reserved."""
        group, self.group = self.group, None
        if group is not None:
            group.before_stop()
        self._launcher.stop()
        self._handler.reset()

    def can_grow(self) -> bool:
        """Returns whether the group is smaller than wanted, its cool-down is over, and there is room for more."""
        return self.policy.wants_to_grow(time.monotonic()) and self._launcher.has_room_for_more()

    def grow(self) -> None:
        """Ends the workers, so that the next group is larger."""
        self.stop_workers()
        self.policy.grow(time.monotonic())

    def raise_if_interrupted(self) -> None:
        if self.interruptions:
            raise self.interruptions[0]

    def close(self) -> None:
        """Ends the workers, and releases the cluster's resources."""
        try:
            self.stop_workers()
        finally:
            self._launcher.release()


def describe_restart(has_checkpoint: bool) -> str:
    """Returns what a warning says about a run that restarts from its last checkpoint."""
    return "The run goes on." if has_checkpoint else "There is no checkpoint yet, so the run starts over."
