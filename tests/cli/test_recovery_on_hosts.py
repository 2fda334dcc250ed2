import os
import signal
from pathlib import Path

import numpy as np
import pytest

from network import finish, rank_variables
from processes import children
from ranks import start, train
from support import (
    SHOAL,
    TWENTY_SGD_STEPS,
    checkpoint_steps,
    command,
    command_predictions,
    needs_hosts,
    outcome,
    report_of,
    strategy,
    wait_for_log,
)

pytestmark = needs_hosts

QUICK = ("--hidden", 16, "--batch-size", 128, "--threads", 1, "--timeout", 2, "--join-timeout", 20, "--epochs", 3)
REPLICAS, SERVED = strategy("allreduce", "allreduce"), strategy("ps-sync", "sharded")


def start_logging(network, *flags, hosts=(0, 1, 2)):
    with open("log", "w") as log:
        processes = start(network, *flags, "--json", hosts=hosts, stderr=log)
    wait_for_log("epoch 1 ")
    return processes


def start_again(network, rank, *flags):
    return network.start(rank, [SHOAL, "train", *flags], rank_variables(rank, 3))


def assert_like_a_steady_run(network, processes, *flags, hosts=(0, 1, 2)):
    report = report_of(processes[0])
    assert [each.returncode for each in finish(processes[1:])] == [0] * (len(processes) - 1)
    train(network, *flags, "--out", "steady", hosts=hosts)
    assert outcome("run") == outcome("steady")
    return report


def test_a_worker_on_another_host_is_replaced(network, clicks):
    flags, hosts = (clicks, *QUICK, *SERVED), (0, 1, 1, 0)
    processes = start_logging(network, *flags, "--out", "run", hosts=hosts)
    os.kill(children(processes[1].pid)[-1], signal.SIGKILL)
    assert assert_like_a_steady_run(network, processes, *flags, hosts=hosts)["restarts"] == 1


@pytest.mark.parametrize("pair", [REPLICAS, SERVED], ids=str)
def test_the_run_goes_on_when_a_cut_link_is_mended(network, clicks, pair):
    processes = start_logging(network, clicks, *QUICK, *pair, "--out", "run")
    network.cut(2)
    wait_for_log("The run goes on")
    network.mend(2)
    assert assert_like_a_steady_run(network, processes, clicks, *QUICK, *pair)["restarts"] >= 1


@pytest.mark.parametrize(("pair", "source"), [(REPLICAS, "memory"), (SERVED, "run/checkpoints")], ids=str)
def test_a_rank_that_is_started_again_gets_the_state_from_a_peer_or_a_checkpoint(network, clicks, pair, source):
    processes = start_logging(network, clicks, *QUICK, *pair, "--out", "run")
    wait_for_log("epoch 2 ")
    processes[2].kill()
    processes[2] = start_again(network, 2, clicks, *QUICK, *pair)
    assert_like_a_steady_run(network, processes, clicks, *QUICK, *pair)
    assert f", from {source}" in Path("log").read_text()


def test_rank_0_is_started_again_with_resume(network, clicks):
    flags = (clicks, *QUICK, *SERVED)
    processes = start_logging(network, *flags, "--out", "run")
    wait_for_log("epoch 2 ")
    processes[0].kill()
    processes[0] = start_again(network, 0, *flags, "--out", "run", "--resume", "--json")
    assert assert_like_a_steady_run(network, processes, *flags)["resumed_at"] >= 85


def test_a_new_rank_0_may_listen_before_the_others_notice_the_loss(network, clicks):
    flags = (clicks, *QUICK, "--timeout", 20, "--join-timeout", 8)
    processes = start_logging(network, *flags, "--out", "run")
    for each in processes[1:]:
        each.send_signal(signal.SIGSTOP)
    processes[0].kill()
    with open("log", "w") as log:
        words = [SHOAL, "train", *flags, "--out", "run", "--resume", "--json"]
        processes[0] = network.start(0, words, rank_variables(0, 3), stderr=log)
    wait_for_log("waiting  for 2 more ranks")
    for each in processes[1:]:
        each.send_signal(signal.SIGCONT)
    assert_like_a_steady_run(network, processes, *flags)


@pytest.mark.parametrize("pair", [REPLICAS, SERVED], ids=str)
def test_the_run_goes_on_without_a_host_and_takes_it_back(network, clicks, pair):
    flags = (clicks, *QUICK, *pair, "--join-timeout", 2, "--workers", "2:3", "--cool-down", 0.1, "--epochs", 12)
    processes = start_logging(network, *flags, "--out", "run")
    processes[1].kill()
    wait_for_log("workers  2 on 2 hosts")
    processes[1] = start_again(network, 1, *flags)
    report = report_of(processes[0])
    assert [each.returncode for each in finish(processes[1:])] == [0, 0]
    assert [each["workers"] for each in report["resizes"]] == [2, 3]
    assert [epoch["rows"] for epoch in report["history"]] == [10_800] * 12
    assert report["best"]["valid_auc"] == pytest.approx(
        train(network, *flags, "--epochs", 2)["best"]["valid_auc"], abs=0.002
    )


@pytest.mark.parametrize("signalled", [[0], [2], [3], [0, 1, 2, 3]], ids=str)
def test_a_signal_to_any_rank_saves_a_checkpoint_and_stops_all(network, clicks, signalled):
    processes = start_logging(network, clicks, *QUICK, *SERVED, "--epochs", 1000, "--out", "run", hosts=(0, 1, 2, 1))
    for rank in signalled:
        processes[rank].terminate()
    assert [each.returncode for each in finish(processes, seconds=30)] == [143] * 4
    assert f"the last checkpoint is of step {checkpoint_steps('run')[-1]}" in Path("log").read_text()


def test_a_checkpoint_moves_between_one_machine_and_several(network, clicks, alone):
    flags = (clicks, *TWENTY_SGD_STEPS, "--out", "run", "--resume")
    command("train", *flags, "--max-steps", 6)
    assert train(network, *flags, *SERVED, "--max-steps", 13)["resumed_at"] == 6
    command("train", *flags, "--workers", 2)
    np.testing.assert_allclose(command_predictions("run", clicks), alone, atol=1e-4, rtol=0)
