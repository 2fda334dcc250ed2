"""The tuner, with each kind of trainer."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import shoal
from loops import flat, line, once
from modules import Net, make_frame, make_trainer
from shoal import train, tune
from shoal.model.ctr import FM, LR, DeepFM
from support import ROOT, command, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:.* will share .* cores?,:shoal.ShoalWarning")
RATES = {"optimizer_args": {"lr": tune.grid_search([1e-3, 1e-2, 3e-2, 1e-1])}}


@pytest.fixture(autouse=True)
def _two_cpus():
    shoal.environ_validate(n_cpus=2)
    yield
    shoal.environ_validate()


def builtin(model=DeepFM, **options):
    usual = {"dataset": make_frame(600), "epochs": 2, "batch_size": 32, "verbose": False}
    return shoal.NeuralNetTrainer(model, **{**usual, **options})


def search(trainer, space, out=None, resume=False, **config):
    return tune.Tuner(trainer, space, tune.TuneConfig(**config), out=out, resume=resume, verbose=False).fit()


def note(name, text):
    with open(name, "a") as file:
        file.write(f"{text}\n")


def notes(name):
    return Path(name).read_text().split()


def function_search(function, values, out=None, resume=False, **config):
    space = {"train_loop_config": {"x": tune.grid_search(values)}}
    return search(shoal.DataParallelTrainer(function), space, out, resume, **config)


def test_two_dataset_functions_and_two_samples_make_four_trials():
    def small():
        note("made", "small")
        return make_frame(100)

    def large():
        note("made", "large")
        return make_frame(300)

    space = {"datasets": {"train": tune.grid_search([small, large])}, "optimizer_args": {"lr": tune.uniform(0.01, 0.1)}}
    results = search(builtin(dataset={"train": make_frame(), "valid": make_frame(seed=1)}), space, num_samples=2)
    rows = sorted((each.config["datasets"]["train"].__name__, each.history[0]["rows"]) for each in results)
    assert rows == [("large", 300)] * 2 + [("small", 100)] * 2
    assert len({each.config["optimizer_args"]["lr"] for each in results}) == 4
    assert sorted(notes("made")) == ["large", "small"]


def test_four_trials_parse_their_rows_once_and_hold_them_once():
    """A pipe can be read only once. Its rows, once encoded, would be far more than a trial holds by itself."""
    command("synth", "--rows", 300_000, "--out", "rows.csv")
    os.mkfifo("pipe.csv")
    writer = threading.Thread(target=lambda: Path("pipe.csv").write_bytes(Path("rows.csv").read_bytes()), daemon=True)
    writer.start()

    class Weigh(shoal.Callback):
        def on_epoch_end(self, record):
            note("there", os.getpid())
            note("private", psutil.Process().memory_full_info().uss)

    options = {"dataset_options": {"min_count": 100}, "epochs": 1, "batch_size": 512, "callbacks": [Weigh()]}
    results = search(builtin(LR, dataset="pipe.csv", **options), RATES)
    assert [each.history[0]["rows"] for each in results] == [270_000] * 4
    assert len(set(notes("there"))) == 4
    assert max(map(int, notes("private"))) < 300_000 * 39 * 4 / 2


def test_a_trial_trains_as_its_trainer_would_and_the_best_model_is_ready():
    results, rows = search(builtin(num_threads=1), RATES), make_frame(seed=3)
    best = results.get_best_result()
    assert best.metrics["valid_auc"] == max(each.metrics["valid_auc"] for each in results)
    alone = builtin(num_threads=1, **best.config).run()
    np.testing.assert_array_equal(best.model.predict(rows), alone.model.predict(rows))
    frame = results.get_dataframe()
    assert list(frame["config/optimizer_args.lr"]) == [1e-3, 1e-2, 3e-2, 1e-1]
    assert frame["valid_logloss"].idxmin() - 1 == list(results).index(results.get_best_result("valid_logloss"))
    assert f"{best.metrics['valid_auc']:.4g}" in repr(results).splitlines()[1]
    folder = best.path.parent
    del results, best
    assert not folder.exists()


def test_models_their_options_and_several_workers_can_be_searched():
    space = {"module": tune.grid_search([FM, DeepFM]), "module_params": {"embedding_dim": tune.choice([2, 3])}}
    results = search(builtin(num_workers=2), space, out="search")
    assert [json.loads((each.path / "run.json").read_text())["workers"] for each in results] == [2, 2]
    models = [json.loads((each.path / "model" / "model.json").read_text())["model"] for each in results]
    dims = [each.config["module_params"]["embedding_dim"] for each in results]
    assert [(each["name"], each["dim"]) for each in models] == list(zip(["fm", "deepfm"], dims, strict=True))
    np.testing.assert_array_equal(
        *(m.predict(make_frame()) for m in (shoal.load("search"), results.get_best_result().model))
    )


def test_trials_of_a_module_start_alike_and_leave_it_as_it_was():
    torch.manual_seed(0)
    module = Net()
    before, data = flat(module), {"train": make_frame(), "valid": make_frame(seed=1)}
    results = search(
        make_trainer(module, data, epochs=5), {"optimizer_args": {"lr": tune.grid_search([1e-5, 0.05, 0.05])}}
    )
    assert results[1].metrics["valid_loss"] == results[2].metrics["valid_loss"] < results[0].metrics["valid_loss"]
    assert results.get_best_result().model.evaluate(data["valid"])["auc"] > 0.7
    assert torch.equal(flat(module), before)


def test_a_training_function_gets_its_config_and_shard_and_leaves_a_checkpoint():
    def function(config):
        rows = sum(len(batch["a"]) for batch in train.get_dataset_shard("train").iter_batches())
        train.report({"loss": (config["x"] - 2) ** 2, "rows": rows}, checkpoint=train.Checkpoint.from_dict(config))

    trainer = shoal.TorchTrainer(function, {"y": 7}, {"num_workers": 2}, {"train": pd.DataFrame({"a": range(10)})})
    best = search(trainer, {"train_loop_config": {"x": tune.grid_search([1, 2, 3])}}).get_best_result()
    assert (best.metrics["rows"], best.checkpoint.to_dict()) == (5, {"x": 2, "y": 7})


def test_a_step_trainer_is_searched_by_its_class():
    space = {
        "model_creator": lambda config: nn.Linear(3, 1),
        "data_creator": lambda config: DataLoader(TensorDataset(*line()), 8),
        "optimizer_creator": lambda model, config: torch.optim.SGD(model.parameters(), config["lr"]),
        "loss_creator": nn.MSELoss,
        "config": {"lr": tune.grid_search([1e-4, 0.2])},
        "epochs": 4,
    }
    best = search(shoal.StepTrainer, space).get_best_result()
    assert (best.config["config"], len(best.history)) == ({"lr": 0.2}, 4)
    torch.testing.assert_close(best.model.weight[0], torch.tensor([1.0, -2.0, 0.5]), atol=0.05, rtol=0)


def test_a_dummy_trainer_is_searched(clicks):
    trainer = shoal.DummyTrainer({"train": clicks}, runtime_seconds=0.05)
    results = search(trainer, {"batch_size": tune.grid_search([16, 512])}, metric="read_rows_per_second", mode="max")
    assert results.get_best_result().metrics["read_rows_per_second"] == max(
        each.metrics["read_rows_per_second"] for each in results
    )


@pytest.mark.parametrize(("limit", "most"), [(None, 2), (1, 1)])
def test_trials_run_side_by_side_within_the_limit(limit, most):
    def function(config):
        note("events", 1)
        wait_until(lambda: len(notes("events")) >= most)
        time.sleep(0.1)
        note("events", -1)
        train.report({"loss": 0})

    assert function_search(function, range(6), max_concurrent_trials=limit).errors == []
    assert max(np.cumsum(list(map(int, notes("events"))))) == most


def test_failed_trials_do_not_stop_the_rest():
    def function(config):
        if config["x"] == "dies":
            os.kill(os.getppid(), signal.SIGKILL)
        train.report({"loss": 1 / config["x"]})

    with pytest.warns(shoal.ShoalWarning, match=r"trial \d of 4 failed"):
        results = function_search(function, [0, "dies", 1, 2])
    assert [each.status for each in results] == ["failed", "failed", "finished", "finished"]
    assert "ZeroDivisionError" in results[0].error
    assert results.get_best_result() is results[3]
    with pytest.raises(shoal.ShoalError, match="trial-001 has no model, because it failed"):
        _ = results[0].model


def test_halving_stops_the_trials_that_are_behind():
    def function(config):
        for epoch in range(1, 9):
            train.report({"loss": config["x"] / epoch})

    results = function_search(function, [2, 3, 1, 4], max_concurrent_trials=1, scheduler=tune.SuccessiveHalving(2))
    assert [(each.status, len(each.history)) for each in results] == [("finished", 8), ("stopped", 1)] * 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_search_resumes_even_within_a_trial(number):
    script = f"""
import os, pathlib, sys, time, shoal
from shoal import train, tune
driver = os.getpid()
def function(config):
    checkpoint = train.get_checkpoint()
    for epoch in range(checkpoint.to_dict()["epoch"] + 1 if checkpoint else 0, 3):
        if (config["x"], epoch) == (1, 2) and sys.argv[1] == "first":
            os.kill(driver, {int(number)})
            time.sleep(60)
        print(config["x"], epoch, sep=":", file=open("done", "a"), flush=True)
        train.report({{"loss": config["x"]}}, checkpoint=train.Checkpoint.from_dict({{"epoch": epoch}}))
space, config = {{"train_loop_config": {{"x": tune.grid_search(range(3))}}}}, tune.TuneConfig(max_concurrent_trials=1)
results = tune.Tuner(shoal.DataParallelTrainer(function), space, config, out="search", resume=True).fit()
print([len(each.history) for each in results])
"""
    first, second = (
        subprocess.run([sys.executable, "-c", script, name], capture_output=True, text=True, timeout=50)
        for name in ("first", "second")
    )
    assert (first.returncode, second.stdout) == (-number, "[3, 3, 3]\n"), second.stderr
    assert notes("done") == [f"{x}:{epoch}" for x in range(3) for epoch in range(3)]


def test_a_folder_is_kept_from_another_search_and_failed_trials_are_tried_again():
    def function(config):
        note("ran", config["x"])
        train.report({"loss": 1 / (config["x"] or not once("failed"))})

    with pytest.warns(shoal.ShoalWarning, match="failed"):
        function_search(function, [0, 1], "search")
    with pytest.raises(shoal.InputError, match="already holds a search"):
        function_search(function, [0, 1], "search")
    with pytest.raises(shoal.InputError, match="search"):
        function_search(function, [0, 2], "search", resume=True)
    assert function_search(function, [0, 1], "search", resume=True).errors == []
    assert sorted(notes("ran")) == ["0", "0", "1"]


def test_a_stored_search_is_resumed_only_as_it_was_and_its_model_opens():
    shutil.copytree(ROOT / "tests" / "fixtures" / "format-4", ".", symlinks=True, dirs_exist_ok=True)
    stored = json.loads(Path("search/search.json").read_text())
    words = [*stored["invocation"].split()[1:], "--resume"]
    assert "the search had other settings" in command(*words, "--min-count", 3, status=2).stderr
    assert json.loads(command(*words, "--json").stdout)["trials"] == stored["trials"]
    assert len(shoal.load("search").predict("rows.csv")) == 60
    command("report", "search")
    assert "The bottleneck is" in Path("search/report.html").read_text()


def test_a_search_is_resumed_with_more_samples_but_not_with_other_settings():
    space = {"optimizer_args": {"lr": tune.uniform(0.01, 0.1)}}
    first = search(builtin(), space, "search")
    with pytest.raises(shoal.InputError, match="the search had other settings"):
        search(builtin(epochs=3), space, "search", resume=True)
    second = search(builtin(), space, "search", resume=True, num_samples=2)
    assert (len(second), second[0].seconds) == (2, first[0].seconds)


def with_lr(config):
    note("ran", config["learning_rate"])


@pytest.mark.parametrize(
    ("trainer", "space", "message"),
    [
        (builtin, {"batchsize": tune.choice([1])}, "batch_size"),
        (builtin, {"module_params": {"embeding_dim": tune.choice([1])}}, "embedding_dim"),
        (builtin, {"optimizer_args": {"lrr": tune.choice([1])}}, "lr"),
        (builtin, {"sparse_optimizer_args": {"lrr": tune.choice([1])}}, "lr"),
        (lambda: make_trainer(Net), {"module_params": {"output": tune.choice([1])}}, "outputs"),
        (lambda: make_trainer(Net, optimizer=torch.optim.SGD), {"optimizer_args": {"momentun": 0.9}}, "momentum"),
        (
            lambda: shoal.TorchTrainer(with_lr),
            {"train_loop_config": {"learning_rat": tune.choice([1])}},
            "learning_rate",
        ),
        (lambda: shoal.TorchTrainer(with_lr), {"scaling_config": {"num_worker": tune.choice([1])}}, "num_workers"),
    ],
)
def test_an_unknown_parameter_is_refused_before_any_trial(trainer, space, message):
    with pytest.raises(shoal.InputError, match=f"Did you mean .{message}.\\?"):
        search(trainer(), space, out="search", num_samples=3)
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("space", "config", "message"),
    [
        (lambda: {"epochs": tune.grid_search([])}, {}, "epochs"),
        (lambda: {"epochs": tune.choice("12")}, {}, "choice takes a list"),
        (lambda: {"clip_norm": tune.loguniform(0, 1)}, {}, "clip_norm"),
        (lambda: {"clip_norm": tune.uniform(2, 1)}, {}, "clip_norm"),
        (lambda: {"epochs": {"grid_search": [1]}}, {}, "is Ray Tune's"),
        (lambda: {"dataset": "nowhere.csv"}, {"num_samples": 3}, "nowhere.csv"),
        (dict, {"num_samples": 0}, "num_samples"),
        (dict, {"mode": "most"}, "mode"),
        (dict, {"metric": "valid_acu", "mode": "max"}, "Did you mean"),
    ],
)
@pytest.mark.filterwarnings("ignore:trial . of . failed")
def test_a_bad_search_is_refused(space, config, message):
    with pytest.raises(shoal.InputError, match=re.escape(message)):
        search(builtin(), space(), **config)
