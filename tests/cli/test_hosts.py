"""Runs on several hosts, each of which is a network namespace."""

import gzip
import json
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from network import PORT, Network, address, finish, rank_variables
from ranks import assert_all_fail, start, train
from support import (
    ASYNC_PAIRS,
    SHOAL,
    SYNC_PAIRS,
    TORCHRUN,
    TWENTY_SGD_STEPS,
    command,
    command_json,
    command_predictions,
    needs_hosts,
    strategy,
    wait_until,
    write,
)

pytestmark = needs_hosts


@pytest.mark.parametrize("pair", SYNC_PAIRS, ids=str)
def test_three_hosts_give_one_workers_predictions(network, clicks, alone, pair):
    report = train(network, clicks, *TWENTY_SGD_STEPS, *strategy(*pair), "--out", "run", hosts=(0, 1, 2, 1))
    assert (report["workers"], report["hosts"]) == (4, 3)
    np.testing.assert_allclose(command_predictions("run", clicks), alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("pair", [("allreduce", "allreduce"), ("ps-sync", "sharded")], ids=str)
def test_delay_changes_nothing(clicks, alone, pair):
    with Network(3, delay_ms=2) as network:
        train(network, clicks, *TWENTY_SGD_STEPS, *strategy(*pair), "--out", "run")
    np.testing.assert_allclose(command_predictions("run", clicks), alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("pair", "delay_ms"), [*((pair, 0) for pair in ASYNC_PAIRS), (ASYNC_PAIRS[-1], 2)], ids=str)
def test_asynchronous_pairs_train_on_every_row(clicks, pair, delay_ms):
    with Network(3, delay_ms) as network:
        report = train(network, clicks, *strategy(*pair), "--epochs", 2, "--hidden", 16)
    assert [epoch["rows"] for epoch in report["history"]] == [10_800, 10_800]
    assert report["history"][1]["train_loss"] < report["history"][0]["train_loss"]
    assert report["staleness"]["max"] <= report["staleness"]["limit"]


def test_shares_of_awkward_files_add_up_to_the_whole(network):
    def rows(first, last):
        notes = ('"a\n1,2,""b""\n"', "plain", '"0,3,c\n1,4,d"', "")
        return "label,x,note,user\n" + "".join(
            f"{i % 3 % 2},{i % 17},{notes[i % 4]},u{i * i % 501}\n" for i in range(first, last)
        )

    files = (write("a.csv", rows(0, 30_000)), "b.csv.gz", write("c.csv", rows(31_000, 31_001)))
    Path("b.csv.gz").write_bytes(gzip.compress(rows(30_000, 31_000).encode()))
    flags = (*files, *TWENTY_SGD_STEPS, "--valid-fraction", 0.2, "--min-count", 200)
    expected, report = command_json("train", *flags, "--out", "alone"), train(network, *flags, "--out", "run")
    assert (report["train_rows"], report["valid_rows"]) == (expected["train_rows"], expected["valid_rows"])
    assert report["best"] == pytest.approx(expected["best"], abs=1e-4)
    np.testing.assert_allclose(*(command_predictions(run, "b.csv.gz") for run in ("run", "alone")), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("rows.parquet", ("--split", "stratified", "--buckets", "I1=8", "--cross", "C2,I1.bucket", "--log", "I2")),
        ("rows.jsonl", ("--split", "group:C3", "--vocabulary", "C4=3", "--memory-limit", "64MB")),
        ("rows.parquet", ("--split", "time:I3", "--impute", "I1=median", "--keep-negatives", 0.5)),
    ],
)
def test_splits_and_steps_do_not_depend_on_the_hosts(network, clicks, name, flags):
    frame = pd.read_csv(clicks).fillna({"I3": 0})
    frame.to_parquet("rows.parquet", row_group_size=2500)
    frame.to_json("rows.jsonl", orient="records", lines=True)
    flags = (name, *TWENTY_SGD_STEPS, *flags)
    expected, report = command_json("train", *flags, "--out", "alone"), train(network, *flags, "--out", "run")
    assert (report["train_rows"], report["valid_rows"]) == (expected["train_rows"], expected["valid_rows"])
    np.testing.assert_allclose(*(command_predictions(run, name) for run in ("run", "alone")), atol=1e-4, rtol=0)


def test_a_host_may_have_no_rows(network):
    flags = (write("two.csv", "label,user\n0,a\n1,b\n"), "--epochs", 3, "--valid-fraction", 0)
    for pair in (SYNC_PAIRS[0], ASYNC_PAIRS[-1]):
        assert [epoch["rows"] for epoch in train(network, *flags, *strategy(*pair))["history"]] == [2, 2, 2]


def test_each_host_reads_only_its_share(network):
    command("synth", "--rows", 150_000, "--out", "rows.csv")
    counting = ["sh", "-c", '"$@" && grep rchar /proc/$$/io', "sh", SHOAL, "train", "rows.csv", "--max-steps", 1]
    results = finish([network.start(rank, counting, rank_variables(rank, 3)) for rank in range(3)])
    assert max(int(each.stdout.split()[-1]) for each in results) < 0.6 * Path("rows.csv").stat().st_size


def test_the_hosts_need_no_common_folder(network, clicks, alone):
    Path("private").mkdir()
    flags = (clicks, *TWENTY_SGD_STEPS, "--servers", 3, "--out", "private/run")
    hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none private && exec "$@"', "sh"]
    processes = [
        network.start(rank, [*(hiding if rank else ()), SHOAL, "train", *flags], rank_variables(rank, 3))
        for rank in range(3)
    ]
    assert [each.returncode for each in finish(processes)] == [0, 0, 0]
    np.testing.assert_allclose(command_predictions("private/run", clicks), alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("own_entry", ["127.0.1.1 first", ""])
def test_rank_0s_name_may_lead_elsewhere_or_nowhere_on_its_own_host(network, clicks, own_entry):
    naming = ["unshare", "--mount", "--uts", "sh", "-c", 'hostname first && mount --bind "$0" /etc/hosts && exec "$@"']
    job = [SHOAL, "train", clicks, "--max-steps", 2, "--servers", 2]
    files = [write(f"hosts{rank}", f"{entry}\n") for rank, entry in enumerate((own_entry, f"{address(0)} first"))]
    processes = [
        network.start(rank, [*naming, files[rank], *job], rank_variables(rank, 2, MASTER_ADDR="first"))
        for rank in (0, 1)
    ]
    processes.append(network.start(2, [*naming, files[0], *job]))
    assert [each.returncode for each in finish(processes)] == [0, 0, 0]


def test_torchrun_starts_the_command(network, clicks, alone):
    job = (
        "--no-python",
        SHOAL,
        "train",
        clicks,
        *TWENTY_SGD_STEPS,
        "--sparse-strategy",
        "sharded",
        "--out",
        "run",
        "--json",
    )
    launcher = (*TORCHRUN, "--nnodes", 3, "--nproc-per-node", 2, "--master-addr", address(0), "--node-rank")
    results = finish([network.start(host, [*launcher, host, *job], {"SHOAL_SECRET": "s"}) for host in range(3)])
    assert [each.returncode for each in results] == [0, 0, 0], results[0].stderr
    assert {"workers": 6, "hosts": 3}.items() <= json.loads(results[0].stdout).items()
    np.testing.assert_allclose(command_predictions("run", clicks), alone, atol=1e-4, rtol=0)


def test_slurms_variables_do_too(network, clicks):
    common = {"MASTER_ADDR": address(0), "MASTER_PORT": PORT, "SHOAL_SECRET": "s", "SLURM_STEP_NUM_TASKS": 2}
    job = [SHOAL, "train", clicks, "--max-steps", 2, "--json"]
    first, _ = finish([network.start(rank, job, {**common, "SLURM_PROCID": rank}) for rank in range(2)])
    assert json.loads(first.stdout)["hosts"] == 2


STRAY = """
import random, socket, sys
greeting = b"\\xff" + bytes(8) + b"\\x7f\\x03\\x01"
openings = [b"", b"GET / HTTP/1.1\\r\\n\\r\\n", *(greeting + name.ljust(52, b"\\0") for name in (b"NULL", b"CURVE"))]
random.seed(0)
for opening in openings * 5:
    with socket.create_connection((sys.argv[1], int(sys.argv[2])), timeout=10) as stray:
        try:
            stray.sendall(opening + random.randbytes(random.choice([0, 3, 300, 100_000])))
        except ConnectionError:
            pass
"""


def test_strays_and_strangers_harm_nothing(network, clicks):
    flags = (clicks, "--max-steps", 300, "--valid-fraction", 0, *strategy("ps-sync", "ps-sync"), "--hidden", 16)
    train(network, *flags, "--out", "calm", hosts=(0, 1))
    processes = start(network, *flags, "--out", "run", hosts=(0, 1))
    assert any("epoch 1 " in line for line in processes[0].stderr)
    # The run cannot end while one of its ranks is stopped.
    for visited, stopped in ((0, 1), (1, 0)):
        processes[stopped].send_signal(signal.SIGSTOP)
        ports = network.tcp_ports(visited)
        assert len(ports) == (2 if visited == 0 else 1)
        strays = finish([network.start(2, [sys.executable, "-c", STRAY, *port]) for port in ports])
        assert [each.returncode for each in strays] == [0] * len(ports), strays[0].stderr
        if visited == 0:
            stranger = network.start(2, [SHOAL, "train", *flags], rank_variables(1, 2, SHOAL_SECRET="a guess"))
            assert_all_fail([stranger], "rank 1 was turned away", status=2)
        processes[stopped].send_signal(signal.SIGCONT)
    assert [each.returncode for each in finish(processes)] == [0, 0]
    np.testing.assert_array_equal(command_predictions("run", clicks), command_predictions("calm", clicks))


@pytest.mark.parametrize(
    ("variables", "message", "status"),
    [
        ({"MASTER_ADDR": address(9)}, "rank 2 could not reach rank 0 within 2 s: no run of Shoal answered at 10.77", 1),
        ({"MASTER_ADDR": "192.0.2.1"}, "rank 2 could not reach rank 0 within 2 s: there is no route", 1),
        ({"MASTER_ADDR": "absent.invalid"}, "rank 2 could not reach rank 0 within 2 s: there is no host", 1),
        ({"MASTER_PORT": PORT + 7}, "rank 2 could not reach rank 0 within 2 s", 1),
        ({"SHOAL_SECRET": "another"}, "rank 2 was turned away", 2),
        ({"SHOAL_SECRET": ""}, "this is rank 2 of 3, but SHOAL_SECRET is not set", 2),
    ],
)
def test_a_rank_that_cannot_join_is_named_at_both_ends(network, clicks, variables, message, status):
    job = [SHOAL, "train", clicks, "--join-timeout", 2]
    *others, last = (
        network.start(rank, job, rank_variables(rank, 3, **(variables if rank == 2 else {}))) for rank in range(3)
    )
    assert_all_fail(others, "rank 2 did not join within 2 s")
    assert_all_fail([last], message, status)


@pytest.mark.parametrize("first_ends", [True, False])
def test_a_rank_may_start_again_while_the_others_gather_but_not_twice_at_once(network, clicks, first_ends):
    def launch(rank):
        return network.start(rank, [SHOAL, "train", clicks, "--max-steps", 1], rank_variables(rank, 3))

    leader, first = launch(0), launch(1)
    assert "for 1 more rank" in leader.stderr.readline()
    if not first_ends:
        return assert_all_fail([leader, first, launch(1)], "two processes have rank 1", 2)
    first.kill()
    first.wait()
    again = launch(1)
    # Otherwise rank 2 could complete the meeting, with the rank 1 that is gone.
    time.sleep(1)
    assert [each.returncode for each in finish([leader, again, launch(2)])] == [0, 0, 0]


def test_another_version_is_named(network, clicks):
    version = command("--version").stdout.split()[-1].encode()
    other = Path(shutil.copy(SHOAL, "other")).resolve()
    other.write_bytes(other.read_bytes().replace(version, b"9" + version[1:]))
    processes = [
        network.start(rank, [program, "train", clicks], rank_variables(rank, 2))
        for rank, program in enumerate((SHOAL, other))
    ]
    assert_all_fail(processes, f"rank 1 has Shoal 9{version[1:].decode()}, but rank 0 has {version.decode()}", status=2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("rows.csv", "--batch-size", 64), "rank 1 has 64 as its batch_size, but rank 0 has 512"),
        (("fewer.csv",), "this is not the data that rank 0 has"),
        (("absent.csv",), "rank 1: absent.csv: cannot read"),
    ],
)
def test_a_rank_with_other_settings_or_data_is_named(network, flags, message):
    write("rows.csv", "label,user\n" + "0,a\n1,b\n" * 50)
    write("fewer.csv", "label,user\n" + "0,a\n1,b\n" * 49)
    processes = [
        network.start(rank, [SHOAL, "train", *own], rank_variables(rank, 2))
        for rank, own in enumerate((["rows.csv"], flags))
    ]
    first, second = finish(processes, seconds=30)
    assert message in first.stderr
    assert (first.returncode, second.returncode) == (2, 2)


def test_a_bad_row_in_another_hosts_share_is_reported_with_its_line(network):
    write("rows.csv", "label,x\n" + "0,1.5\n1,2.5\n" * 20_000 + "1,oops\n")
    assert_all_fail(start(network, "rows.csv"), "rows.csv:40002:", status=2)


@pytest.mark.parametrize("pair", [SYNC_PAIRS[0], ASYNC_PAIRS[-1]], ids=str)
@pytest.mark.parametrize("fate", ["killed", "cut off"])
def test_a_lost_host_is_named_and_the_best_model_is_saved(network, clicks, pair, fate):
    with open("log", "w") as log:
        processes = start(
            network, clicks, *strategy(*pair), "--epochs", 100_000, "--timeout", 2, "--out", "run", stderr=log
        )
    wait_until(lambda: "epoch 1 " in Path("log").read_text())
    processes[2].kill() if fate == "killed" else network.cut(2)
    assert [each.returncode for each in finish(processes[:2], seconds=30)] == [1, 1]
    assert Path("log").read_text().count("rank 2") >= 2
    assert len(command_predictions("run", clicks)) == 12_000
