"""What a search and a trainer give each other in one trial."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from shoal._common.json_values import as_json
from shoal._engine.callback import Callback

Listener = Callable[[int, str], bool]
"""Gives the search a trial's record, as its index in the history and its JSON. Returns whether the trial must stop."""
TrialOutcome = dict[str, Any]
"""What a search stores of a trial that has ended: its "history", its "metrics", and whether it "was_cut_short"."""


@dataclass(frozen=True)
class Trial:
    """The settings with which a search has a trainer run one trial."""

    arguments: Mapping[str, Any]
    """The trainer's arguments."""
    shared_work: Any
    """What the search has prepared for several trials, such as their rows, or None."""
    folder: str
    """The trial's run folder."""
    is_kept: bool
    """Whether the folder outlasts the search, so that the trial may have to be resumed from it."""


class TrialReporter(Callback):
    """Reports each epoch of a trial to the search, and stops the trial when the search's scheduler says so."""

    def __init__(self, listen: Listener) -> None:
        self._listen, self._count = listen, 0
        self._validation: dict[str, Any] = {}
        self.has_stopped = False

    def on_resume(self, step: int, history: list[dict[str, Any]]) -> None:
        self._count = len(history)

    def on_validation(self, record: dict[str, Any], is_best: bool) -> None:
        self._validation = record

    def on_epoch_end(self, record: dict[str, Any]) -> bool:
        self._count += 1
        self.has_stopped = self._listen(self._count - 1, json.dumps(as_json({**self._validation, **record})))
        return self.has_stopped


def outcome_of(history: list[dict[str, Any]], was_cut_short: bool) -> TrialOutcome:
    """Returns the outcome of a trial whose metrics are its last record."""
    return {"history": history, "metrics": history[-1] if history else {}, "was_cut_short": was_cut_short}
