"""One trial in a process of its own on this machine: a new process, or a fork that is watched for a hang."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future

from shoal._common.errors import WorkerError
from shoal._common.reporting import Reporter
from shoal._common.signals import deferring_signals
from shoal._frontends.trial import Listener
from shoal._runtime.agent import Role
from shoal._runtime.agent_group import Gang
from shoal._runtime.channel import NAP_SECONDS
from shoal._runtime.hangs import HangDetector
from shoal._runtime.launchers.local import LocalLauncher
from shoal._runtime.payload import Parcel
from shoal._runtime.request_handler import RequestHandler
from shoal._runtime.start_method import StartMethod, unsafe_libraries

Trial = Callable[[Listener], str]
"""Runs a trial, and returns its outcome as JSON."""
TRIAL_PARTS = "the trainer's arguments"


def run_spawned(trial: Trial, listen: Listener, method: StartMethod, timeout: float) -> str:
    """Runs the trial in a new process. `listen` is called in this one."""
    launcher, reporter = LocalLauncher(1, None, timeout, method), Reporter(verbose=False)
    parcel = launcher.pack(trial, TRIAL_PARTS)
    interruptions: list[BaseException] = []
    with deferring_signals(interruptions):
        try:
            gang = Gang(
                launcher,
                launcher.start(reporter, lambda: None),
                _TrialRequestHandler(reporter, listen),
                timeout,
                interruptions,
            )
            gang.stage(_TrialRole, [parcel])
            gang.follow(until=lambda: interruptions)
        finally:
            launcher.dismiss()
    if error := next(iter(interruptions), gang.first_error()):
        raise error
    if gang.lost:
        raise WorkerError(f"{gang.lost[0]}.")
    return str(gang.values[0])


def run_with_hang_detection(trial: Trial, listen: Listener, timeout: float) -> str:
    """Runs the trial in this process, which is a fork, and gives it up if it hangs in a library that the fork broke."""
    if not (libraries := unsafe_libraries()):
        return trial(listen)
    outcome: Future[str] = Future()
    thread = threading.Thread(target=lambda: outcome.set_result(trial(listen)), daemon=True)
    detector = HangDetector(libraries, timeout)
    thread.start()
    while thread.is_alive():
        if hang := detector.diagnose(thread):
            raise WorkerError(f"its process {hang}")
        thread.join(NAP_SECONDS)
    return outcome.result(0)


class _TrialRequestHandler(RequestHandler):
    def __init__(self, reporter: Reporter, listen: Listener) -> None:
        super().__init__(reporter)
        self.listen = listen


class _TrialRole(Role):
    def stage(self, trial: Parcel) -> str:
        """Runs the whole trial, which is this agent's only task."""
        return str(self._unpack(trial)(lambda index, record: self._line.ask("listen", index, record)))
