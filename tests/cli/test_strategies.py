import itertools
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from processes import children, is_running
from support import (
    ASYNC_PAIRS,
    REAL_DATA,
    SHOAL,
    SYNC_PAIRS,
    TWENTY_SGD_STEPS,
    command,
    command_json,
    command_predictions,
    needs_real_data,
    strategy,
    wait_until,
)


@pytest.mark.parametrize(("pair", "workers", "servers"), list(itertools.product(SYNC_PAIRS, (2, 3), (1, 2))), ids=str)
def test_a_synchronous_pair_gives_one_workers_predictions(clicks, alone, pair, workers, servers):
    flags = (*strategy(*pair), "--workers", workers, "--servers", servers)
    report = command_json("train", clicks, *TWENTY_SGD_STEPS, *flags, "--out", "run")
    assert (report["dense_strategy"], report["sparse_strategy"], report["staleness"]) == (*pair, None)
    assert report["servers"] == (servers if "ps-sync" in pair else 0)
    np.testing.assert_allclose(command_predictions("run", clicks), alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("pair", [("ps-sync", "ps-sync"), ("allreduce", "sharded")], ids=str)
def test_adam_and_adagrad_with_threads_and_validation_follow_one_worker(clicks, pair):
    flags = ("train", clicks, "--max-steps", 10, "--validate-every", 4, "--dropout", 0.2)
    expected = command_json(*flags, "--threads", 1)
    report = command_json(*flags, *strategy(*pair), "--workers", 2, "--threads", 2)
    losses = [[each["valid_logloss"] for each in run["validations"]] for run in (report, expected)]
    np.testing.assert_allclose(*losses, atol=1e-3)


@pytest.mark.parametrize("pair", ASYNC_PAIRS, ids=str)
def test_an_asynchronous_pair_trains_on_every_row_once_an_epoch(clicks, pair):
    report = command_json("train", clicks, *strategy(*pair), "--workers", 3, "--servers", 2, "--epochs", 2)
    assert [epoch["rows"] for epoch in report["history"]] == [10_800, 10_800]
    assert report["steps"] == 44
    assert report["history"][1]["train_loss"] < report["history"][0]["train_loss"]
    assert report["staleness"]["mean"] <= report["staleness"]["max"] <= report["staleness"]["limit"]


@needs_real_data
def test_asynchronous_pairs_come_close_to_synchronous_training_on_criteo():
    files = (REAL_DATA / "criteo" / "train.tsv.gz", "--valid", REAL_DATA / "criteo" / "valid.tsv.gz")
    auc = {
        pair: command_json("train", *files, "--workers", 2, *strategy(*pair))["best"]["valid_auc"]
        for pair in [SYNC_PAIRS[0], *ASYNC_PAIRS]
    }
    assert min(auc.values()) > auc[SYNC_PAIRS[0]] - 0.005, auc


def train_with_a_slowed_worker(clicks, *flags):
    arguments = [SHOAL, "train", clicks, "--batch-size", 64, "--epochs", 8, "--valid-fraction", 0, "--json", *flags]
    with subprocess.Popen(map(str, arguments), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: len(children(process.pid)) == 3)
        slowed = os.pidfd_open(children(process.pid)[-1])
        try:
            while process.poll() is None:
                for number, seconds in ((signal.SIGSTOP, 0.05), (signal.SIGCONT, 0.02)):
                    signal.pidfd_send_signal(slowed, number)
                    time.sleep(seconds)
        except ProcessLookupError:
            pass
        os.close(slowed)
        return json.loads(process.communicate(timeout=60)[0])


def test_a_slowed_worker_stays_within_the_staleness_bound(clicks):
    flags = (*strategy("ps-async", "ps-async"), "--workers", 2, "--max-staleness")
    loose, tight = (train_with_a_slowed_worker(clicks, *flags, bound) for bound in (100_000, 5))
    assert loose["staleness"]["max"] > 5, "the worker was not slowed enough to test the bound"
    assert tight["staleness"]["max"] <= 5
    assert tight["staleness"]["repeated_batches"] > 0
    assert [epoch["rows"] for epoch in tight["history"]] == [12_000] * 8


@pytest.mark.parametrize("sparse", ["ps-sync", "ps-async", "sharded"])
def test_bytes_follow_the_distinct_ids_of_a_batch_and_not_the_table(sparse):
    def traffic(ids, run_of_equal_ids):
        rows = (f"{row % 2},u{row // run_of_equal_ids % ids}\n" for row in range(51_200))
        Path("rows.csv").write_text("label,user\n" + "".join(rows))
        flags = ("--sparse", "user", "--epochs", 1, "--valid-fraction", 0, "--no-shuffle", "--hidden", 8)
        report = command_json("train", "rows.csv", *flags, "--workers", 2, "--sparse-strategy", sparse)
        return report["ids_per_step"], report["sparse_bytes_per_step"]

    small_table, large_table, few_ids = traffic(1024, 1), traffic(51_200, 1), traffic(1024, 8)
    assert small_table[0] == large_table[0] == pytest.approx(8 * few_ids[0], rel=0.05)
    assert large_table[1] == pytest.approx(small_table[1], rel=0.05)
    assert few_ids[1] < small_table[1] / 5


def test_the_default_pair_is_printed_and_servers_alone_move_the_tables(clicks):
    flags = ("train", clicks, "--max-steps", 1)
    assert "strategy allreduce for layers, allreduce for tables\n" in command(*flags).stderr
    assert "strategy allreduce for layers, ps-sync for tables, on 2 servers\n" in command(*flags, "--servers", 2).stderr
    assert "--max-staleness has no effect" in command(*flags, "--max-staleness", 2).stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--dense-strategy", "sharded"), "only tables can be sharded"),
        (("--sparse-strategy", "ring"), "--sparse-strategy"),
        (("--sparse-strategy", "ps-sync", "--servers", 0), "--servers must be"),
        (("--max-staleness", -1), "--max-staleness must be"),
    ],
)
def test_an_impossible_strategy_is_refused_before_the_data_is_read(flags, message):
    assert message in command("train", "absent.csv", *flags, status=2).stderr


@pytest.mark.parametrize(("number", "cause"), [(signal.SIGKILL, "was killed"), (signal.SIGSTOP, "made no progress")])
def test_a_lost_server_is_named_and_the_best_model_is_saved(clicks, number, cause):
    flags = ("--workers", 2, "--servers", 1, "--epochs", 100_000, "--timeout", 2, "--max-restarts", 0, "--out", "run")
    with open("log", "w") as log, subprocess.Popen(map(str, [SHOAL, "train", clicks, *flags]), stderr=log) as process:
        try:
            wait_until(lambda: "epoch 1 " in Path("log").read_text())
            server, *workers = children(process.pid)
            os.kill(server, number)
            assert process.wait(30) == 1
        finally:
            process.kill()
    assert f"server 0 (pid {server}) {cause}" in Path("log").read_text()
    assert not any(map(is_running, [server, *workers]))
    assert len(command_predictions("run", clicks)) == 12_000
