"""`shoal tune`."""

import json
import os
import signal
from pathlib import Path

import pytest

from support import command, command_json, command_predictions, outcome, running, wait_for_log

SMALL = ("--hidden", 8, "--dim", 2, "--threads", 1)


def test_trials_equal_their_own_runs_and_the_folder_is_the_best_model(clicks):
    space = ("--grid", "hidden=8;8,4", "--loguniform", "lr=0.001,0.1", "--samples", 2)
    result = command("tune", clicks, "--epochs", 1, "--threads", 1, *space, "--out", "search", "--json")
    trials = json.loads(result.stdout)["trials"]
    assert sorted(str(each["params"]["hidden"]) for each in trials) == ["8", "8", "8,4", "8,4"]
    assert len({each["params"]["lr"] for each in trials}) == 4
    best = max(range(4), key=lambda i: trials[i]["metrics"]["valid_auc"])
    flags = [word for name, value in trials[best]["params"].items() for word in (f"--{name}", value)]
    command("train", clicks, "--epochs", 1, "--threads", 1, *flags, "--out", "alone")
    assert outcome("alone") == outcome(f"search/trial-00{best + 1}")
    assert (command_predictions("search", clicks) == command_predictions("alone", clicks)).all()


def test_the_seed_decides_what_is_drawn(clicks):
    def drawn(seed):
        report = command_json(
            "tune", clicks, *SMALL, "--max-steps", 1, "--uniform", "lr=0.1,0.2", "--samples", 3, "--seed", seed
        )
        return [each["params"]["lr"] for each in report["trials"]]

    assert drawn(1) == drawn(1) != drawn(2)
    assert all(0.1 <= each <= 0.2 for each in drawn(3))


def test_a_trial_that_diverges_fails_alone(clicks):
    result = command("tune", clicks, *SMALL, "--optimizer", "sgd", "--grid", "lr=1e30,0.01", "--epochs", 1, "--json")
    assert [each["status"] for each in json.loads(result.stdout)["trials"]] == ["failed", "finished"]
    assert "trial 1 of 2 failed" in result.stderr


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_an_interrupted_search_ends_as_a_whole_one(clicks, number, status):
    flags = (
        "tune",
        clicks,
        *SMALL,
        "--epochs",
        10,
        "--patience",
        10,
        "--grid",
        "lr=0.001,0.003,0.01,0.03",
        "--cpus",
        1,
    )
    with running(*flags, "--out", "cut") as process:
        wait_for_log("trial 1 of 4")
        process.send_signal(number)
        assert process.wait(30) == status
    assert "trial 1 of 4" not in command(*flags, "--out", "cut", "--resume").stderr
    command(*flags, "--out", "whole")
    for trial in (f"trial-00{i}" for i in range(1, 5)):
        assert outcome(Path("cut", trial)) == outcome(Path("whole", trial))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--grid", "dropuot=0,0.1"), "dropout"),
        (("--grid", "lr"), "NAME="),
        (("--grid", "lr=0.1,fast"), "fast"),
        (("--grid", "lr=0.1", "--choice", "lr=0.2"), "lr"),
        (("--uniform", "lr=0.1"), "lr"),
        (("--grid", "lr=0.1", "--halving", 1), "--halving"),
    ],
)
def test_a_bad_space_is_refused_before_any_trial(clicks, flags, message):
    assert message in command("tune", clicks, *flags, "--out", "search", status=2).stderr
    assert os.listdir() == []
