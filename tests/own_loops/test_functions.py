"""TorchTrainer and DataParallelTrainer."""

import gc
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.distributed as dist
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.data import DataLoader, WeightedRandomSampler

import shoal
from loops import TWO, die_once, fit, flat, line, once, rank
from processes import children, is_running
from shoal import train
from shoal.preprocessing import StandardScaler
from support import ROOT, checkpoint_steps, command, snapshot, wait_until


def counting(config):
    """Reports each of its steps with a checkpoint."""
    checkpoint = train.get_checkpoint()
    for step in range(checkpoint.to_dict()["step"] + 1 if checkpoint else 0, config["steps"]):
        if (step, rank()) == (config.get("dies_at"), 1):
            die_once(number=config.get("signal", signal.SIGKILL))
        train.report({"step": step, "workers": train.get_context().get_world_size()}, {"step": step})
        time.sleep(config.get("pause", 0))


def steps_of(result):
    return [record["step"] for record in result.history]


def test_each_worker_has_its_place_its_config_and_a_process_group():
    def function(config):
        context, total = train.get_context(), torch.tensor(rank() + config["offset"])
        dist.all_reduce(total)
        train.report({"total": total, "name": "first" if rank() == 0 else "other", "undefined": float("nan")})
        places = context.get_local_rank(), context.get_local_world_size(), context.get_node_rank()
        return *places, os.environ["RANK"], str(train.get_device()), torch.get_num_threads()

    scaling = shoal.ScalingConfig(3, resources_per_worker={"CPU": 2})
    result = fit(function, {"offset": 10}, scaling_config=scaling)
    assert result.history == [result.metrics] == [{"total": 33, "name": "first", "undefined": None}]
    assert result.values == [(each, 3, 0, str(each), "cpu", 2) for each in range(3)]
    assert (result.checkpoint, "RANK" in os.environ) == (None, False)


def test_the_base_trainer_loads_no_pytorch():
    script = """
import sys, shoal
def function():
    shoal.train.report({"rows": shoal.train.get_dataset_shard().count(), "torch": "torch" in sys.modules})
print(shoal.DataParallelTrainer(function, None, {"num_workers": 2}, {"train": {"a": range(9)}}).fit().metrics)
"""
    output = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert output == "{'rows': 5, 'torch': False}\n"


@pytest.mark.parametrize(("rows", "size"), [(9, 4), (10, 4), (13, 4), (2, 4), (7, 1), (49_153, 4096)])
def test_uneven_shards_and_loaders_give_equally_many_batches_and_each_row_once(rows, size):
    def function():
        shard = train.get_dataset_shard()
        loader = train.prepare_data_loader(DataLoader(range(rows), size, shuffle=True))
        assert len(loader) == len(list(loader))
        sources = shard.iter_torch_batches(size), DataLoader(shard.to_torch(size), None), loader
        epochs = [[(each["a"] if type(each) is dict else each).tolist() for each in batches] for batches in sources]
        return epochs, [len(each["a"]) for each in shard.iter_batches(size, drop_last=True)]

    values = fit(function, scaling_config={"num_workers": 3}, datasets={"train": {"a": np.arange(rows)}}).values
    for by_rank in zip(*(epochs for epochs, _ in values), strict=True):
        assert len({len(batches) for batches in by_rank}) == 1
        assert sorted(row for batches in by_rank for batch in batches for row in batch) == list(range(rows))
    assert [sizes for _, sizes in values] == [[size] * (rows // 3 // size)] * 3


def test_a_loader_keeps_its_sampler_and_has_a_new_order_in_each_epoch():
    def function():
        loader = train.prepare_data_loader(DataLoader(range(40), 4, shuffle=True))
        first, second = (torch.cat(list(loader)).tolist() for _ in range(2))
        loader.sampler.set_epoch(0)
        assert torch.cat(list(loader)).tolist() == first != second
        weighted = DataLoader(range(4), 2, sampler=WeightedRandomSampler([0, 1, 0, 1], 20))
        return torch.cat(list(train.prepare_data_loader(weighted))).tolist()

    assert [(len(each), set(each)) for each in fit(function).values] == [(10, {1, 3})] * 2


def test_datasets_are_preprocessed_and_split_as_their_rules_say():
    def function():
        return {name: next(train.get_dataset_shard(name).iter_batches(9))["a"].tolist() for name in ("train", "side")}

    frames = {"train": pd.DataFrame({"a": [1.0, 3.0, 1.0, 3.0]}), "side": pd.DataFrame({"a": [2.0, 4.0]})}
    result = fit(function, datasets=frames, preprocessor=StandardScaler(["a"]))
    assert result.values == [{"train": [-1, -1], "side": [0, 2]}, {"train": [1, 1], "side": [0, 2]}]
    assert result.preprocessor.transform({"a": [5.0]})["a"].to_pylist() == [3]


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.sparse, self.growing = nn.Embedding(9, 2, sparse=True), shoal.torch.Embedding(2, optimizer="sgd", lr=0.1)
        self.head = nn.Linear(7, 1)

    def forward(self, dense, ids):
        return self.head(torch.cat([dense, self.sparse(ids), self.growing(ids)], 1))[:, 0]


def test_two_workers_end_as_a_plain_loop_does_with_tables_and_accumulation():
    (features, targets), ids = line(48), torch.arange(48) % 9

    def loop(model, parts, own):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for batch in torch.arange(48).split(12):
            optimizer.zero_grad()
            first, second = batch.chunk(parts)[own].chunk(2)
            with getattr(model, "no_sync", torch.enable_grad)():
                losses = [nn.functional.mse_loss(model(features[i], ids[i]), targets[i]) for i in (first, second)]
                losses[0].backward()
            losses[1].backward()
            optimizer.step()
        return flat(model)

    def build(seed):
        torch.manual_seed(seed)
        return Mixed()

    values = fit(lambda: loop(train.prepare_model(build(rank())), 2, rank())).values
    assert torch.equal(*values)
    torch.testing.assert_close(values[0], loop(build(0), 1, 0), atol=1e-5, rtol=0)


def test_pytorchs_own_wrapper_can_be_asked_for():
    assert fit(lambda: type(train.prepare_model(nn.Linear(1, 1), parallel_strategy="ddp"))).values[0] is (
        nn.parallel.DistributedDataParallel
    )


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_worker_is_replaced_and_the_history_has_each_report_once(number):
    with pytest.warns(shoal.ShoalWarning, match="rank 1 is lost: .* The run goes on"):
        result = fit(counting, {"steps": 5, "dies_at": 3, "signal": number}, timeout=2)
    assert (steps_of(result), result.restarts, result.checkpoint.to_dict()) == ([0, 1, 2, 3, 4], 1, {"step": 4})


def test_a_worker_that_dies_in_a_step_is_blamed_and_not_the_one_that_waited():
    def function():
        if rank() == 1:
            die_once()
        dist.barrier()

    with pytest.raises(shoal.WorkerError, match=r"rank 1 is lost: its process \(pid \d+\) was killed by SIGKILL"):
        fit(function, max_restarts=0)


def test_a_resumed_function_gets_the_batches_that_it_would_have_had():
    def function(config):
        checkpoint = train.get_checkpoint()
        for epoch in range(checkpoint.to_dict()["epoch"] + 1 if checkpoint else 0, 3):
            if config["dies"] and (epoch, rank()) == (2, 1):
                die_once()
            rows = np.concatenate([each["a"] for each in train.get_dataset_shard().iter_batches(4)])
            train.report({"rows": rows}, {"epoch": epoch})

    datasets = {"train": {"a": np.arange(20)}}
    with pytest.warns(shoal.ShoalWarning):
        history = fit(function, {"dies": True}, datasets=datasets).history
    assert history == fit(function, {"dies": False}, datasets=datasets).history
    assert history[1] != history[2]


def test_an_elastic_run_shrinks_and_grows_back():
    def function(config):
        if rank() == 1 and (once("first") or once("second")):
            os.kill(os.getpid(), signal.SIGKILL)
        counting(config)

    with pytest.warns(shoal.ShoalWarning):
        result = fit(function, {"steps": 25, "pause": 0.1}, scaling_config={"num_workers": (1, 2)}, cool_down=1.5)
    assert steps_of(result) == list(range(25))
    assert (result.history[0]["workers"], result.metrics["workers"]) == (1, 2)


def test_a_run_folder_is_resumed_and_never_overwritten_unasked():
    fit(counting, {"steps": 3}, out="run")
    before = snapshot("run")
    with pytest.raises(shoal.InputError, match="run: already holds a run"):
        fit(counting, {"steps": 5}, out="run")
    assert snapshot("run") == before
    assert steps_of(fit(counting, {"steps": 5}, out="run", resume=True)) == list(range(5))
    record = json.loads(Path("run/run.json").read_text())
    assert (checkpoint_steps("run"), record["complete"], len(record["history"])) == ([4, 5], True, 5)
    assert steps_of(fit(counting, {"steps": 1}, out="run", overwrite=True)) == [0]
    assert checkpoint_steps("run") == [1]


def test_a_checkpoint_has_the_files_of_all_ranks_as_they_were_and_starts_another_run():
    def saving():
        folder = Path(f"own-{rank()}")
        (folder / "deep").mkdir(parents=True)
        for name in ("same", f"deep/.part..{rank()}"):
            (folder / name).write_text(str(rank()))
        train.report({}, train.Checkpoint.from_directory(folder))
        (folder / "same").write_text("changed")

    checkpoint = fit(saving).checkpoint
    expected = {Path("same"): b"0", Path("deep/.part..0"): b"0", Path("deep/.part..1"): b"1"}
    assert snapshot(checkpoint.to_directory("copy")) == expected
    reader = shoal.TorchTrainer(lambda: snapshot(train.get_checkpoint().path), verbose=False)
    assert reader.fit(checkpoint).values == reader.fit(train.Checkpoint("copy")).values == [expected]
    path = checkpoint.path
    del checkpoint
    gc.collect()
    assert not os.path.exists(path)


def test_no_temporary_checkpoint_waits_for_the_garbage_collector(monkeypatch):
    def saving():
        for step in range(3):
            train.report({}, {"step": step})

    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", os.path.abspath("tmp"))
    gc.disable()
    try:
        assert fit(saving).checkpoint.to_dict() == {"step": 2}
        assert list(Path("tmp").glob(".shoal-*")) == []
    finally:
        gc.enable()


def test_a_damaged_checkpoint_is_passed_over_and_the_engines_is_refused(run, clicks):
    fit(counting, {"steps": 3}, out="run")
    Path("run/checkpoints/step-000000003/user/state.safetensors").write_bytes(b"cut")
    with pytest.warns(shoal.ShoalWarning, match="state.safetensors: the file is damaged"):
        assert steps_of(fit(counting, {"steps": 4}, out="run", resume=True)) == list(range(4))
    with pytest.raises(shoal.InputError, match="is a checkpoint of NeuralNetTrainer"):
        shoal.TorchTrainer(counting, {"steps": 1}).fit(run)
    assert "your own training loop" in command("train", clicks, "--resume-from", "run", status=2).stderr
    assert "your own training loop" in command("predict", "run", clicks, status=2).stderr


def test_the_stored_run_of_a_function_opens():
    result = shoal.TorchTrainer(counting, {"steps": 3}, verbose=False).fit(ROOT / "tests/fixtures/format-4/function")
    assert [record["workers"] for record in result.history] == [2, 2, 1]


def test_a_function_that_ignores_its_checkpoint_starts_its_history_over():
    def function():
        for step in range(3):
            if (step, rank()) == (2, 1):
                die_once()
            train.report({"step": step}, {"step": step})

    with pytest.warns(shoal.ShoalWarning) as caught:
        assert steps_of(fit(function)) == [0, 1, 2]
    assert "did not call get_checkpoint" in str(caught[-1].message)


def test_the_drivers_callbacks_hear_each_report_and_can_stop_the_run():
    class Stop(shoal.Callback):
        def on_epoch_end(self, record):
            return record["step"] == 2

    result = fit(counting, {"steps": 9}, callbacks=[Stop(), "json", "tbx"], out="run")
    assert (steps_of(result), result.checkpoint.to_dict()) == ([0, 1, 2], {"step": 2})
    assert list(map(json.loads, Path("run/history.jsonl").read_text().splitlines())) == result.history
    assert [each.value for each in EventAccumulator("run/tensorboard").Reload().Scalars("step")] == [0, 1, 2]


def reports_alone():
    if rank() == 0:
        train.report({})


def reports_alone_while_the_other_steps():
    model = train.prepare_model(nn.Linear(1, 1))
    for _ in range(2):
        model(torch.ones(1)).sum().backward()
        reports_alone()


def steps_more_often():
    model = train.prepare_model(nn.Linear(1, 1))
    for _ in range(1 + rank()):
        model(torch.ones(1)).sum().backward()


@pytest.mark.parametrize(
    ("function", "timeout", "message"),
    [
        (reports_alone, 300, r"rank 0 waits in its report number 1, at .*py:\d+, but rank 1 has finished without it"),
        (reports_alone_while_the_other_steps, 300, "rank 0 waits in its report .* rank 1 waits for it in a collective"),
        (steps_more_often, 300, r"rank 0 has finished, but rank 1 waits for it .* at .*test_functions.py:\d+"),
        (lambda: time.sleep(99 * rank()) or train.report({}), 1, "rank 1 has not come for 1 s, at .*test_functions"),
        (lambda: time.sleep(99 * rank()) or dist.barrier(), 1, "rank 0 has waited 1 s for rank 1, at .*test_functions"),
    ],
)
def test_ranks_that_would_wait_for_ever_get_an_error_that_says_why(function, timeout, message):
    with pytest.raises(shoal.WorkerError, match=message):
        fit(function, timeout=timeout)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: train.report(0.5), "metrics must be a dict"),
        (lambda: train.report({"model": nn.ReLU()}), "the metric 'model' is a ReLU"),
        (lambda: train.report({}, "folder"), "checkpoint must be a dict or"),
        (lambda: train.report({}, {"model": nn.ReLU()}), "model is a ReLU, but only tensors"),
        (lambda: train.report({}, train.Checkpoint("absent")), "absent: there is no such folder"),
        (lambda: train.report({}, train.Checkpoint(".")), "has no files"),
        (lambda: train.get_dataset_shard("trian"), "Did you mean 'train'"),
        (lambda: list(train.get_dataset_shard().iter_torch_batches()), "column 'a' of the dataset 'train' holds '"),
        (lambda: train.prepare_model(nn.Linear(1, 1 + rank())), "differs from rank 0's in weight"),
        (lambda first, second: None, "must take a config or no argument"),
    ],
)
def test_misuse_is_named(function, message):
    with pytest.raises(shoal.InputError, match=message):
        fit(function, datasets={"train": {"a": ["x", "y"]}})


def test_wrong_arguments_are_refused_before_any_worker_starts():
    for arguments, message in [
        ({"scaling_config": {"num_worker": 2}}, "Did you mean 'num_workers'"),
        ({"scaling_config": {"num_workers": 0}}, "num_workers must be"),
        ({"scaling_config": 2}, "scaling_config must be"),
        ({"datasets": "clicks.csv"}, "datasets must be a dict"),
        ({"resume": True}, "needs out"),
    ]:
        with pytest.raises(shoal.InputError, match=message):
            shoal.TorchTrainer(counting, **arguments)
    with pytest.raises(shoal.InputError, match="report can be called only in a worker"):
        train.report({})


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_to_the_driver_leaves_no_worker_and_a_run_that_can_be_resumed(number):
    script = f"""
import pathlib, time, shoal
def function():
    pathlib.Path("own").mkdir(exist_ok=True), pathlib.Path("own/file").touch()
    shoal.train.report({{"step": 0}}, shoal.train.Checkpoint("own"))
    time.sleep(99)
shoal.DataParallelTrainer(function, None, {TWO}, out="run").fit()
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: checkpoint_steps("run"))
        workers = children(process.pid)
        process.send_signal(number)
    assert (process.returncode, len(workers)) == (-number, 2)
    wait_until(lambda: not any(map(is_running, workers)), 5)
    assert fit(train.get_checkpoint, out="run", resume=True).history == [{"step": 0}]


def test_twenty_fits_leave_no_files_or_threads_open():
    def counts():
        return [len(os.listdir(f"/proc/self/{each}")) for each in ("fd", "task")]

    def run_some(count):
        for index in range(count):
            fit(lambda: dist.barrier(), rank_0_in_caller=index % 2 == 0)

    run_some(2)
    before = counts()
    run_some(18)
    wait_until(lambda: all(now <= then for now, then in zip(counts(), before, strict=True)), 5)
