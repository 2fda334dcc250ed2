"""The model `auto`: what it chooses, and that the choice can be repeated, resumed and trained on."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ranks
from network import finish, rank_variables
from support import (
    SHOAL,
    command,
    command_json,
    command_predictions,
    needs_hosts,
    outcome,
    report_of,
    snapshot,
    strategy,
    wait_for_log,
)

AUTO = ("--model", "auto")
SHORT = ("--epochs", 2, "--valid-fraction", 0.2)


def made_rows(kind, rows=4000):
    """In `rates` each pair of a user and an item has a rate of its own. In `tastes` their product gives it."""
    random = np.random.default_rng(0)
    ids = 30 if kind == "rates" else 60
    user, item = random.integers(ids, size=rows), random.integers(ids, size=rows)
    is_likely = random.random((ids, ids))[user, item] < 0.5 if kind == "rates" else user % 2 == item % 2
    label = random.random(rows) < np.where(is_likely, 0.9, 0.1)
    names = {"user": [f"u{each}" for each in user], "item": [f"i{each}" for each in item]}
    return pd.DataFrame({"label": label.astype(int), "price": random.random(rows).round(3), **names})


def saved(frame, name="rows.csv"):
    frame.to_csv(name, index=False)
    return name


@pytest.fixture(scope="module", params=["rates", "tastes"])
def trained(request, tmp_path_factory):
    """The data, the run folder and the report of a run of `auto`. Each kind of data has another winner."""
    folder = tmp_path_factory.mktemp(request.param)
    data = saved(made_rows(request.param), folder / f"{request.param}.csv")
    return data, folder / "run", command_json("train", data, *AUTO, *SHORT, "--threads", 1, "--out", folder / "run")


def test_the_trial_with_the_least_loss_is_chosen(trained):
    data, run, report = trained
    choice = report["auto"]
    assert len(choice["trials"]) >= 2
    assert choice["trial_rows"] == report["train_rows"]
    best = min(choice["trials"], key=lambda trial: trial["loss"])
    assert (choice["flags"], report["best"]["valid_logloss"]) == (best["flags"], best["loss"])
    assert ("--statistics all,pairs" in choice["flags"]) == (data.stem == "rates")
    for name in ("run.json", "activity.json"):
        assert json.loads((run / name).read_text())["auto"] == choice
    assert json.loads((run / "model" / "model.json").read_text())["model"]["name"] == "deepfm"
    assert "What auto chose" in command("report", run, "--out", "-").stdout


def test_the_printed_flags_repeat_the_run(trained):
    data, run, report = trained
    repeated = command_json("train", data, *report["auto"]["flags"].split(), *SHORT, "--threads", 1, "--out", "again")
    assert "auto" not in repeated
    assert outcome("again") == outcome(run)


@pytest.mark.parametrize(
    "flags", [("--workers", 3), ("--memory-limit", "64MB"), ("--workers", 2, *strategy("ps-sync", "sharded"))], ids=str
)
def test_the_choice_does_not_depend_on_the_resources(trained, flags):
    data, run, report = trained
    assert command_json("train", data, *AUTO, *SHORT, *flags, "--out", "other")["auto"] == report["auto"]
    np.testing.assert_allclose(command_predictions("other", data), command_predictions(run, data), atol=1e-3, rtol=0)


@needs_hosts
def test_hosts_share_the_choice_and_resume_with_it(trained, network):
    data, run, report = trained
    flags = (data, *AUTO, *SHORT, "--out", "run")
    assert ranks.train(network, *flags)["auto"] == report["auto"]
    np.testing.assert_allclose(command_predictions("run", data), command_predictions(run, data), atol=1e-3, rtol=0)
    resumed = ranks.train(network, *flags, "--resume", "--epochs", 3, hosts=(0, 1))
    assert (resumed["auto"], len(resumed["history"])) == (report["auto"], 3)


@needs_hosts
def test_a_host_gives_up_its_choice_for_a_new_rank_0_without_a_checkpoint(network):
    """The new rank 0 has yet to choose, while the other host has chosen already."""
    data = saved(made_rows("tastes"))
    flags = (data, *AUTO, "--valid-fraction", 0.2, "--epochs", 8, "--batch-size", 64, "--threads", 1)
    with open("log", "w") as log:
        first, second = ranks.start(network, *flags, hosts=(0, 1), stderr=log)
    wait_for_log("epoch 1 ")
    first.kill()
    wait_for_log("The run goes on")
    report = report_of(network.start(0, [SHOAL, "train", *flags, "--json"], rank_variables(0, 2)))
    assert finish([second])[0].returncode == 0
    steady = ranks.train(network, *flags, hosts=(0, 1))
    assert (report["auto"], report["best"]) == (steady["auto"], steady["best"])


@needs_hosts
def test_a_sample_is_the_same_on_any_hosts(network):
    """A list counts as many cells as its cap, so these few rows are too many for a trial."""
    rows = made_rows("rates", 12_000).assign(tags="a|b")
    flags = (saved(rows), *AUTO, "--multi", "tags=4000", "--split", "time:price", "--max-steps", 2)
    alone = command_json("train", *flags)
    assert alone["auto"]["trial_rows"] == pytest.approx(40e6 / 4012, rel=0.03)
    assert ranks.train(network, *flags)["auto"] == alone["auto"]


def test_a_sample_counts_the_cells_of_statistics_under_any_memory_limit():
    """With 16 classes, each statistic has 17 cells. The 8 ids and their 28 pairs add 612 to the 4,008 of a row."""
    ids = np.random.default_rng(0).integers(16, size=(11_000, 9))
    rows = pd.DataFrame(ids, columns=["label", *"abcdefgh"]).assign(tags="a|b")
    flags = (saved(rows), *AUTO, "--task", "multiclass", "--sparse", ",".join("abcdefgh"), "--multi", "tags=4000")
    choice = command_json("train", *flags, "--max-steps", 1)["auto"]
    assert 0 < choice["trial_rows"] < 1.02 * 40e6 / (4008 + 612)
    assert command_json("train", *flags, "--max-steps", 1, "--memory-limit", "128MB")["auto"] == choice


def test_a_pipe_is_read_once(trained):
    data, run, report = trained
    words = [str(word) for word in (SHOAL, "train", "-", *AUTO, *SHORT, "--threads", 1, "--out", "piped")]
    result = subprocess.run(words, input=data.read_text(), capture_output=True, text=True, check=True)
    assert f"auto     {report['auto']['flags']}\n" in result.stderr
    assert result.stderr.count("trial    on 3,200 rows: valid loss") == len(report["auto"]["trials"])
    assert snapshot("piped/model") == snapshot(run / "model")


@pytest.mark.parametrize("model", ["auto", "deepfm"])
def test_a_resumed_run_takes_the_choice_from_its_checkpoint(trained, model):
    data, run, report = trained
    shutil.copytree(run, "run")
    flags = (*SHORT, "--epochs", 3, "--threads", 1)
    resumed = command("train", data, "--model", model, *flags, "--resume", "--out", "run")
    assert "trial " not in resumed.stderr
    assert "auto     resumed with --model deepfm" in resumed.stderr
    assert json.loads(Path("run/run.json").read_text())["auto"] == report["auto"]
    command("train", data, *report["auto"]["flags"].split(), *flags, "--out", "whole")
    assert outcome("run") == outcome("whole")


def test_a_warm_start_gets_the_training_settings_again(trained):
    data, run, _ = trained
    result = command("train", data, *AUTO, *SHORT, "--warm-start", run, "--out", "warm")
    choice = json.loads(Path("warm/run.json").read_text())["auto"]
    assert choice["trials"] == []
    settings = [json.loads(Path(each, "run.json").read_text())["settings"] for each in (run, "warm")]
    assert settings[1] == {**settings[0], "warm_start": str(run)}
    assert "with its optimizers' state" in result.stderr
    command("train", data, *choice["flags"].split(), *SHORT, "--warm-start", run, "--out", "again")
    assert outcome("again") == outcome("warm")


def test_a_warm_start_that_names_the_sizes_of_a_plain_deepfm_keeps_its_own(trained):
    data, run, _ = trained
    flags = ("train", data, "--max-steps", 2, "--warm-start")
    plain = command(*flags, run, "--model", "deepfm", "--dim", 8, "--out", "plain")
    named = command(*flags, run, "--hidden", "256,128", "--out", "named")
    assert ["keeps its own --hidden" in each.stderr for each in (plain, named)] == [False, True]
    assert snapshot("named/model") == snapshot("plain/model")
    assert "keeps its own --hidden" in command(*flags, "named", "--hidden", "256,128").stderr
    assert "cannot change that to [256, 64]" in command(*flags, run, "--hidden", "256,64", status=2).stderr
    command("train", data, "--hidden", 16, "--max-steps", 1, "--out", "small")
    assert "cannot change that to [256, 128]" in command(*flags, "small", "--hidden", "256,128", status=2).stderr


def test_a_plain_deepfm_resumes_and_warm_starts_as_what_it_was():
    data = saved(made_rows("rates", 1000))
    command("train", data, "--model", "deepfm", "--epochs", 1, "--out", "first")
    for start in ("--warm-start", "--resume-from"):
        for model in ("auto", "deepfm"):
            flags = ("--model", model, start, "first", "--epochs", 2, "--out", model, "--overwrite")
            assert "auto" not in command_json("train", data, *flags)
        assert outcome("auto") == outcome("deepfm")


def test_flags_that_are_given_are_kept():
    given = ("--hidden", "256,128", "--knots", 0, "--optimizer", "adagrad", "--sparse-lr", 0.02, "--select", "auc")
    report = command_json("train", saved(made_rows("rates")), *AUTO, *SHORT, *given, "--patience", 3, "--out", "run")
    assert len(report["auto"]["trials"]) >= 2
    for flags in (trial["flags"].split() for trial in report["auto"]["trials"]):
        assert {*given[::2], "--lr", "--patience", "--validate-every", "--wide-lr"}.isdisjoint(flags)
    settings = json.loads(Path("run/run.json").read_text())["settings"]
    assert (settings["optimizer"]["lr"], settings["sparse_optimizer"]["lr"]) == (0.01, 0.02)
    assert (settings["select"], settings["patience"], settings["average"]) == ("auc", 3, 1)
    model = json.loads(Path("run/model/model.json").read_text())["model"]
    assert model["hidden"] == [256, 128]
    assert "knots" not in model


@pytest.mark.parametrize(
    "flags",
    [("--valid-fraction", 0), ("--valid-fraction", 0.01), ("--progressive",), ("--ignore", "user,item")],
    ids=str,
)
def test_there_are_no_trials_where_they_could_not_tell(flags):
    choice = command_json("train", saved(made_rows("rates", 6000)), *AUTO, "--epochs", 1, *flags)["auto"]
    assert choice["trials"] == []
    assert ("--statistics" in choice["flags"]) == (flags[0] != "--ignore")


@pytest.mark.parametrize(
    "flags",
    [
        ("--label", "price", "--task", "regression"),
        ("--label", "item", "--task", "multiclass"),
        ("--label", "label,price", "--task", "binary,regression"),
        ("--group", "user", "--loss", "listwise"),
        ("--split", "time:price"),
        ("--split", "group:user", "--keep-negatives", 0.5),
    ],
    ids=str,
)
def test_trials_suit_every_task_and_split(flags):
    data, common = saved(made_rows("rates")), ("--epochs", 1, "--valid-fraction", 0.2, *flags)
    choice = command_json("train", data, *AUTO, *common, "--out", "run")["auto"]
    assert len(choice["trials"]) >= 2
    assert all(trial["loss"] > 0 for trial in choice["trials"])
    assert ("--select" in choice["flags"]) == ("listwise" not in flags)
    command("train", data, *choice["flags"].split(), *common, "--out", "again")
    assert outcome("again") == outcome("run")


def test_an_error_in_the_options_is_the_runs_own():
    result = command("train", saved(made_rows("rates")), *AUTO, *SHORT, "--select", "acu", status=2)
    assert result.stderr.startswith("error: --select must be one of")
    assert "does not apply to the model auto" in command("train", "rows.csv", *AUTO, "--experts", 2, status=2).stderr


def test_trials_show_their_progress_and_can_be_interrupted(clicks, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = os.openpty()
    words = [SHOAL, "train", clicks, *AUTO, "--hidden", "1024,1024,1024", "--out", "run"]
    with subprocess.Popen(words, stderr=terminal) as process, open(screen, "rb", buffering=0) as output:
        os.close(terminal)
        shown = b""
        while b"\rtrials " not in shown:
            shown += output.read(100)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == 130
    assert not Path("run").exists()


def test_a_search_may_name_auto():
    flags = (saved(made_rows("tastes")), *SHORT, "--threads", 1)
    search = command_json("tune", *flags, *AUTO, "--grid", "dim=4,8", "--out", "search")
    assert search["metric"] == "valid_logloss"
    command("train", *flags, *AUTO, "--dim", 8, "--out", "run")
    assert outcome("search/trial-002") == outcome("run")


@pytest.mark.parametrize(
    ("flags", "is_auto"),
    [
        ((), True),
        (("--task", "binary", "--seed", 1, "--select", "auc", "--log", "price", "--workers", 2), True),
        (("--keep-ids",), True),
        (("--model", "deepfm"), False),
        (("--dim", 8), False),
        (("--min-count", 1), False),
        (("--warmup", 2), False),
        (("--average", 0), False),
        (("--loss", "pointwise"), False),
        (("--batch-size", 512), False),
    ],
    ids=str,
)
def test_auto_is_the_default_unless_a_flag_is_about_the_model(flags, is_auto):
    result = command("train", saved(made_rows("rates", 100)), "--epochs", 1, *flags, "--json")
    assert ("auto" in json.loads(result.stdout)) == is_auto
    notes = [line for line in result.stderr.splitlines() if "--model auto would" in line]
    assert [line.split(",")[0] for line in notes] == (
        [] if is_auto or "--model" in flags else [f"note     with {flags[0]}"]
    )


def test_a_search_trains_deepfm_by_default():
    command("tune", saved(made_rows("rates", 100)), "--grid", "seed=1", "--epochs", 1, "--out", "search")
    assert "auto" not in json.loads(Path("search/trial-001/run.json").read_text())
