"""Runs the trials of a search on a Ray cluster or in new processes, with a thread of this process to drive each."""

from __future__ import annotations

import contextlib
import functools
import json
import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from shoal import _core
from shoal._common.signals import forward_interrupt
from shoal._frontends.trial import Listener
from shoal.tune._trials import error_text

_POLL_SECONDS = 0.1
_SAVING_SECONDS = 60


class RunnableTrials(Protocol):
    """What a search calls to run its trials. `Trials` describes the methods."""

    on_gpus: set[int]

    def needs(self, trial: int) -> _core.TrialNeeds: ...
    def prepare(self, trial: int) -> str: ...
    def run(self, trial: int, cores: int, listen: Listener, gpus: Sequence[str] = ()) -> str: ...


def run_in_threads(
    search: _core.Search,
    trials: RunnableTrials,
    count_cpus: Callable[[], int],
    list_gpus: Callable[[], list[str]],
    context: _core.Context,
) -> None:
    """Starts trials for as long as all that run have room. Each worker has one CPU, unless it asks for more.

    No two trials get the same GPU.
    """
    waiting = _core.TrialQueue({trial: trials.needs(trial) for trial in search.unfinished()})
    running: dict[int, threading.Thread] = {}
    ended: queue.SimpleQueue[tuple[int, str]] = queue.SimpleQueue()

    def run_trial(trial: int, cpus: int, gpus: list[str]) -> None:
        try:
            outcome = trials.run(trial, cpus, functools.partial(search.add_record, trial), gpus)
        except BaseException as error:
            # The search waits for an outcome of each trial, however that ends.
            outcome = json.dumps({"error": error_text(error)})
        ended.put((trial, outcome))

    try:
        while not waiting.is_done:
            cpus, gpus = count_cpus(), list_gpus() if trials.on_gpus else []
            if share := waiting.admit(cpus, len(gpus), search.concurrency_for(cpus)):
                trial, own = share.trial, (share.cpus, gpus[slice(*share.gpus)])
                fault = trials.prepare(trial)
                search.begin(trial)
                running[trial] = threading.Thread(target=run_trial, args=(trial, *own), daemon=True)
                ended.put((trial, json.dumps({"error": fault}))) if fault else running[trial].start()
                continue
            with contextlib.suppress(queue.Empty):
                trial, outcome = ended.get(timeout=_POLL_SECONDS)
                del running[trial]
                waiting.release(trial)
                search.end(trial, outcome, context)
    finally:
        deadline = time.monotonic() + _SAVING_SECONDS
        while (alive := [each for each in running.values() if each.is_alive()]) and time.monotonic() < deadline:
            for thread in alive:
                forward_interrupt(thread)
            alive[0].join(_POLL_SECONDS)
