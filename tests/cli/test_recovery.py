import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from processes import children
from support import (
    ASYNC_PAIRS,
    SHOAL,
    SYNC_PAIRS,
    command,
    command_json,
    outcome,
    report_of,
    running,
    strategy,
    wait_for_log,
    wait_until,
)

QUICK = ("--hidden", 32, "--batch-size", 32, "--threads", 1, "--timeout", 2, "--json")


def strike(process, count, which=-1, number=signal.SIGKILL, spared=()):
    """Waits until the run has `count` processes that are not `spared`, and signals one. Returns them all."""
    wait_until(lambda: len(set(children(process.pid)) - set(spared)) == count)
    members = children(process.pid)
    os.kill(members[which], number)
    return members


@pytest.mark.parametrize(
    ("pair", "which", "number"),
    [
        *((pair, -1, signal.SIGKILL) for pair in SYNC_PAIRS),
        (("ps-sync", "ps-sync"), 0, signal.SIGKILL),
        (("allreduce", "ps-sync"), 0, signal.SIGSTOP),
        (("allreduce", "allreduce"), 0, signal.SIGSTOP),
    ],
    ids=str,
)
def test_a_run_that_loses_a_worker_or_a_server_ends_bit_for_bit_like_a_steady_one(clicks, pair, which, number):
    flags = ("train", clicks, *QUICK, *strategy(*pair), "--workers", 2, "--dropout", 0.2, "--epochs", 3)
    with running(*flags, "--out", "run", "--keep-checkpoints", 0) as process:
        wait_for_log("epoch 1 ")
        strike(process, 2 + ("ps-sync" in pair), which, number)
        assert report_of(process)["restarts"] == 1
    assert "from memory" in Path("log").read_text()
    command(*flags, "--out", "steady")
    assert outcome("run") == outcome("steady")


@pytest.mark.parametrize("pair", [ASYNC_PAIRS[0], ASYNC_PAIRS[-1]], ids=str)
def test_an_asynchronous_run_without_a_folder_goes_on_too(clicks, pair):
    with running("train", clicks, *QUICK, *strategy(*pair), "--workers", 2, "--epochs", 3) as process:
        wait_for_log("epoch 1 ")
        strike(process, 3, which=0)
        report = report_of(process)
    assert (report["restarts"], [epoch["rows"] for epoch in report["history"]]) == (1, [10_800] * 3)
    assert report["staleness"]["max"] <= report["staleness"]["limit"]


def test_max_restarts_ends_the_run_with_a_checkpoint(clicks):
    with running(
        "train", clicks, *QUICK, "--workers", 2, "--epochs", 100_000, "--max-restarts", 1, "--out", "run"
    ) as process:
        wait_for_log("epoch 1 ")
        strike(process, 2, spared=strike(process, 2))
        assert process.wait(30) == 1
    assert "The run ends after 1 restart: see --max-restarts." in Path("log").read_text()
    assert command_json("train", clicks, *QUICK[:4], "--epochs", 1, "--out", "run", "--resume")["resumed_at"] >= 338


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can take the id of a user who has no processes")
def test_a_run_shrinks_until_it_fits_a_limit_on_processes(clicks):
    # The user may be unable to reach the paths, but gets the open files.
    with open(SHOAL, "rb") as program, open(clicks, "rb") as rows:
        limited = ["setpriv", "--reuid=54321", "--regid=54321", "--clear-groups", "prlimit", "--nproc=5"]
        job = [f"/proc/self/fd/{program.fileno()}", "train", "/dev/stdin", *QUICK, "--workers", "1:4", "--epochs", 1]
        output = subprocess.check_output(
            map(str, [*limited, *job]), stdin=rows, pass_fds=[program.fileno()], timeout=60
        )
    report = json.loads(output)
    assert report["workers"] <= 2
    assert [epoch["rows"] for epoch in report["history"]] == [10_800]


def test_three_workers_become_two_and_three_again(clicks):
    command("synth", "--rows", 300_000, "--out", "rows.csv")
    flags = ("train", "rows.csv", "--threads", 1, "--epochs", 2, "--checkpoint-every", 200, "--json")
    with running(*flags, "--workers", "2:3", "--cool-down", 0.7, "--out", "run") as process:
        wait_until(Path("run/checkpoints").exists)
        strike(process, 3, spared=strike(process, 3))
        report = report_of(process)
    assert [each["workers"] for each in report["resizes"]] == [2, 3]
    assert 0 < report["resizes"][0]["step"] < report["resizes"][1]["step"] < report["steps"]
    assert [epoch["rows"] for epoch in report["history"]] == [270_000] * 2
    steady = command_json(*flags, "--workers", 3, "--out", "steady")
    assert report["steps"] == steady["steps"]
    assert report["best"]["valid_auc"] == pytest.approx(steady["best"]["valid_auc"], abs=0.002)
