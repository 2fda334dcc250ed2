"""Runs one trial in a process of its own on this machine: a new process, or a fork that is watched for a hang."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future

from shoal import _core
from shoal._common.errors import WorkerError
from shoal._common.reporting import Reporter
from shoal._common.signals import deferring_signals
from shoal._frontends.trial import Listener
from shoal._runtime.agent import TaskRunner
from shoal._runtime.channel import POLL_SECONDS
from shoal._runtime.controller import Controller
from shoal._runtime.hangs import HangDetector
from shoal._runtime.launchers.choice import choose_launcher
from shoal._runtime.payload import Payload
from shoal._runtime.request_handler import RequestHandler
from shoal._runtime.start_method import StartMethod, unsafe_libraries

TrialFunction = Callable[[Listener], str]
"""Such a function runs a trial, and returns its outcome as JSON."""
TRIAL_PARTS = "the trainer's arguments"


def run_spawned(
    trial: TrialFunction, listen: Listener, method: StartMethod, timeout: float, variables: Mapping[str, str]
) -> str:
    """Runs the trial in a new process, with these environment variables. `listen` is called in this one."""
    options = _core.TrainOptions()
    options.timeout = timeout
    launcher = choose_launcher(options, None, method=method, variables=variables)
    payload = launcher.pack(trial, TRIAL_PARTS)
    controller = Controller(launcher, _TrialRequestHandler(listen), options, 1)
    with deferring_signals(controller.interruptions), contextlib.closing(controller):
        group = controller.start_workers(_TrialRunner)
        group.submit("run", lambda rank: (payload,))
        group.wait(until=lambda: group.has_failed)
    controller.raise_if_interrupted()
    if group.has_failed:
        raise group.errors[0] if group.errors else WorkerError(f"{group.lost[0]}.")
    return str(group.values[0])


def run_with_hang_detection(trial: TrialFunction, listen: Listener, timeout: float) -> str:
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
        thread.join(POLL_SECONDS)
    return outcome.result(0)


class _TrialRequestHandler(RequestHandler):
    """Passes the records that a trial's process reports on to the search."""

    def __init__(self, listen: Listener) -> None:
        super().__init__(Reporter(verbose=False))
        self.listen = listen


class _TrialRunner(TaskRunner):
    """Runs one whole trial of a search in a new process."""

    def run(self, trial: Payload) -> str:
        return str(self._load(trial)(lambda index, record: self.channel.request("listen", index, record)))
