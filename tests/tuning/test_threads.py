"""The threads that drive a search's trials on Ray or in new processes."""

import json
from types import SimpleNamespace

import pytest

from shoal.tune._threads import run_in_threads


@pytest.mark.timeout(20)
@pytest.mark.parametrize("kind", [TypeError, SystemExit, KeyboardInterrupt])
def test_a_trial_whose_thread_raises_fails_and_the_search_goes_on(kind):
    def run(trial, *others):
        if trial == 0:
            raise kind("it cannot start")
        return "{}"

    outcomes = {}
    search = SimpleNamespace(
        unfinished=lambda: [0, 1],
        concurrency_for=lambda cpus: 1,
        begin=lambda trial: None,
        add_record=print,
        end=lambda trial, outcome, context: outcomes.update({trial: json.loads(outcome)}),
    )
    trials = SimpleNamespace(on_gpus=set(), needs=lambda trial: ("", 1, None), prepare=lambda trial: "", run=run)
    run_in_threads(search, trials, lambda: 1, list, None)
    assert outcomes[0]["error"].startswith(f"{kind.__name__}: it cannot start")
    assert outcomes[1] == {}
