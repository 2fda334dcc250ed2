"""The threads that drive a search's trials on Ray or in new processes."""

import json
from types import SimpleNamespace

import pytest

from shoal import _core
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
    needs = _core.TrialNeeds("", 1, None, False)
    trials = SimpleNamespace(on_gpus=set(), needs=lambda trial: needs, prepare=lambda trial: "", run=run)
    run_in_threads(search, trials, lambda: 1, list, None)
    assert outcomes[0]["error"].startswith(f"{kind.__name__}: it cannot start")
    assert outcomes[1] == {}


def test_trials_start_in_the_order_of_their_data_and_share_no_gpu():
    needs = [("one", 1, None, True), ("other", 1, 3, False), ("one", 2, None, True)]
    waiting = _core.TrialQueue({trial: _core.TrialNeeds(*own) for trial, own in enumerate(needs)})

    def admit(cpus, gpus, most_trials=3):
        share = waiting.admit(cpus, gpus, most_trials)
        return share and (share.trial, share.cpus, share.gpus)

    assert admit(4, 3) == (0, 1, (0, 1))
    assert [admit(4, 2), admit(2, 3), admit(4, 3, most_trials=1)] == [None] * 3
    assert admit(4, 3) == (2, 2, (1, 3))
    waiting.release(0)
    assert admit(4, 3) is None
    waiting.release(2)
    assert admit(1, 0) == (1, 3, (0, 0)), "a trial that can never fit runs alone"
    assert not waiting.is_done
    waiting.release(1)
    assert waiting.is_done
