"""Profiles, their traces, and the tables of a history. Each slowed part takes many times as long as all the rest."""

import itertools
import json
import os
import re
import signal
import threading
import time
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import ranks
import shoal
from loops import fit, line, rank, stepper
from modules import Net, make_frame, make_trainer
from network import finish
from shoal import _core
from shoal._common.reporting import Reporter
from shoal.callbacks import HistoryPrinter
from shoal.model import ctr
from support import SYNC_PAIRS, command, command_json, needs_hosts, outcome, strategy

pytestmark = pytest.mark.filterwarnings("ignore:.* will share .* cores?,:shoal.ShoalWarning")
PHASES = ["data", "lookup", "forward", "backward", "exchange", "update"]


class SlowOnRankOne(nn.Linear):
    def forward(self, features):
        time.sleep(0.1 * rank())
        return super().forward(features)


class SlowNet(Net):
    def forward(self, dense, user, item_id):
        time.sleep(0.1 * rank())
        return super().forward(dense, user, item_id)


class SlowRows(TensorDataset):
    def __getitem__(self, index):
        time.sleep(0.02)
        return super().__getitem__(index)


def loop(config):
    model = shoal.train.prepare_model(config["model"](3, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for features, targets in shoal.train.prepare_data_loader(DataLoader(config["rows"](*line(96)), 4)):
        nn.functional.mse_loss(model(features)[:, 0], targets).backward()
        optimizer.step()
    shoal.train.report({"rank": rank()})


def verdict(profile):
    return profile["bottleneck"], profile["straggler"]


@pytest.mark.parametrize("pair", [SYNC_PAIRS[0], SYNC_PAIRS[-1], ("ps-async", "ps-async")], ids="+".join)
def test_a_profile_has_each_phase_of_each_worker_and_a_trace_without_overlaps(clicks, pair):
    flags = ("train", clicks, "--epochs", 1, "--workers", 2, "--threads", 1, *strategy(*pair))
    report = command_json(*flags, "--profile", "--out", "run")
    workers = report["profile"]["workers"]
    assert sum(each["rows"] for each in workers) == report["train_rows"]
    assert [phase for phase in PHASES[:5] for each in workers if each["seconds"][phase] <= 0] == []
    events = json.loads(Path("run/profile/trace.json").read_text())["traceEvents"]
    assert {each["args"]["name"] for each in events if each["name"] == "process_name"} == {"worker 0", "worker 1"}
    for pid in (1, 2):
        spans = [each for each in events if each["ph"] == "X" and each["pid"] == pid]
        assert {"forward", "backward", "exchange"} <= {each["name"] for each in spans}
        assert all(one["ts"] + one["dur"] <= other["ts"] for one, other in itertools.pairwise(spans))


def test_profiling_changes_no_result(clicks):
    said = command("train", clicks, "--epochs", 2, "--profile", "--out", "profiled").stdout
    assert "The bottleneck is" in said
    assert "bottleneck" not in command("train", clicks, "--epochs", 2, "--out", "plain").stdout
    assert outcome("profiled") == outcome("plain")


def test_a_slowed_reader_is_named(clicks):
    def drip():
        with open("pipe.csv", "w") as pipe:
            for text in clicks.read_text().splitlines(keepends=True)[:200]:
                pipe.write(text)
                time.sleep(0.01)

    os.mkfifo("pipe.csv")
    threading.Thread(target=drip, daemon=True).start()
    said = command("train", "pipe.csv", "--epochs", 1, "--profile").stdout
    assert re.search(r"The bottleneck is waiting for data, with \d+% of the time: reading took", said)


def test_the_trials_of_auto_do_not_count_as_reading(monkeypatch):
    """Both lie before the first step. If no moment counts for both, their sum does too, however fast the machine is."""
    seconds_in = {}
    monkeypatch.setattr(Reporter, "progress", lambda _, epoch, *figures: seconds_in.update({epoch: figures[-1]}))
    model = ctr.Auto(dnn_hidden_units=(1024, 1024))
    dataset = {"train": make_frame(4000), "validation": make_frame(1000, seed=1)}
    report = shoal.NeuralNetTrainer(model, dataset=dataset, epochs=1, profile=True).run().report
    assert report["profile"]["reading_seconds"] + seconds_in[_core.TRIALS_EPOCH] <= report["seconds_to_first_step"]


@needs_hosts
def test_a_slowed_host_of_the_engine_is_named(network, clicks):
    """It is stopped for four fifths of the time."""
    flags = (clicks, "--epochs", 1, "--hidden", "1024,1024", "--threads", 1, "--profile", "--json")
    processes = ranks.start(network, *flags, hosts=(0, 1))
    while processes[1].poll() is None:
        for number, seconds in ((signal.SIGSTOP, 0.02), (signal.SIGCONT, 0.005)):
            processes[1].send_signal(number)
            time.sleep(seconds)
    assert json.loads(finish(processes)[0].stdout)["profile"]["straggler"] == 1


def test_a_slowed_worker_is_named_for_a_module(capfd):
    result = make_trainer(SlowNet(), num_workers=2, profile=True, verbose=True, out="run").run()
    assert verdict(result.profile) == ("forward", 1)
    said = capfd.readouterr().err
    assert "the forward pass on worker 1, a straggler" in said
    assert "ERROR" not in said
    assert len(re.findall(r"^ *1! ", said, re.MULTILINE)) == 2
    for number in (0, 1):
        trace = json.loads(Path(f"run/profile/rank-{number}.0.pt.trace.json").read_text())
        names = {each.get("name") for each in trace["traceEvents"]}
        assert {"aten::addmm", "ProfilerStep#1"} <= names


@pytest.mark.parametrize(
    ("model", "rows", "expected"),
    [(SlowOnRankOne, TensorDataset, ("forward", 1)), (nn.Linear, SlowRows, ("data", None))],
)
def test_a_slowed_worker_or_loader_is_named_in_a_users_loop(model, rows, expected):
    result = fit(loop, {"model": model, "rows": rows}, profile=True)
    assert verdict(result.profile) == expected
    assert len(list(Path(result.log_dir).rglob("rank-*.pt.trace.json"))) == 2
    with stepper(lambda config: model(3, 1), data_creator=lambda config: DataLoader(rows(*line(96)), 4)) as trainer:
        assert verdict(trainer.train(profile=True)["profile"]) == expected


def test_tensorboard_reads_the_events_beside_the_traces():
    data = {"train": make_frame(), "valid": make_frame(seed=1)}
    result = make_trainer(Net(), data, callbacks=["tbx"], profile=True, out="run").run()
    [events] = Path("run").rglob("events.out.tfevents.*")
    reader = EventAccumulator(str(events.parent)).Reload()
    [tag] = [each for each in reader.Tags()["scalars"] if re.fullmatch("train.loss", each)]
    assert [each.value for each in reader.Scalars(tag)] == pytest.approx(
        [each["train_loss"] for each in result.history]
    )
    assert list(Path("run").rglob("rank-0.0.pt.trace.json"))


def test_the_history_is_an_aligned_table_with_the_best_marked():
    lines = []
    printer = HistoryPrinter(hide="sec*", sink=lines.append)
    for epoch, (loss, auc) in enumerate([(0.5, 0.7), (0.4, 0.6), (0.45, 0.8)], 1):
        printer.on_epoch_end({"epoch": epoch, "step": 9, "train_loss": loss, "valid_auc": auc, "seconds": 1.0})
    assert lines == [
        "epoch  train_loss  valid_auc",
        "    1      0.5000*    0.7000*",
        "    2      0.4000*    0.6000",
        "    3      0.4500     0.8000*",
    ]


def test_a_profiled_history_has_each_worker_beside_the_aggregate():
    lines = []
    printer = HistoryPrinter(show=["rows", "back*"], sink=lines.append)
    options = {"epochs": 1, "num_workers": 2, "profile": True, "callbacks": [printer], "verbose": False}
    shoal.NeuralNetTrainer(shoal.model.ctr.FM, dataset={"train": make_frame()}, **options).run()
    cells = [each.replace("!", "").split()[:2] for each in lines]
    assert cells == [["worker", "rows"], ["all", "200"], ["0", "100"], ["1", "100"]]
    assert lines[0].split()[2:] == ["backward"]
