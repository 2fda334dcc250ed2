"""`--calibrate` fits the logit to the validation rows, as far as they prove the need."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import ranks
from support import command, command_json, command_predictions, needs_hosts, outcome, strategy

LINEAR = ("--model", "lr", "--optimizer", "sgd", "--lr", 0.1, "--sparse-optimizer", "sgd", "--sparse-lr", 4)
TRAIN = ("train.csv", "--valid", "valid.csv", *LINEAR, "--threads", 1, "--epochs", 3, "--batch-size", 200)


def saved_rows(name, rows, slope=1, shift=0, seed=1, **more):
    """Writes rows whose true logit is `slope` times their item's, plus `shift`."""
    rng = np.random.default_rng(seed)
    item = rng.integers(0, 9, rows)
    label = rng.random(rows) < expit(slope * (item - 5) / 2 + shift)
    frame = pd.DataFrame({"item": [f"i{each}" for each in item], "label": label.astype(int), **more})
    frame.to_csv(name, index=False)
    return frame


def platt_scaling_of(run):
    stored = json.loads(Path(run, "model", "model.json").read_text()).get("platt_scaling", [{"slope": 1, "shift": 0}])
    return stored[0]["slope"], stored[0]["shift"]


@pytest.fixture(autouse=True)
def training_rows():
    saved_rows("train.csv", 6000, seed=0)


def test_the_fit_is_a_logistic_regression_on_the_logit_and_evaluate_repeats_its_figures():
    valid = saved_rows("valid.csv", 4000, slope=0.5, shift=-0.5)
    plain = command_json("train", *TRAIN, "--epochs", 1, "--out", "plain")
    result = command("train", *TRAIN, "--epochs", 1, "--calibrate", "--out", "run", "--json")
    report, logits = json.loads(result.stdout), logit(command_predictions("plain", "valid.csv"))
    expected = LogisticRegression(C=1e9).fit(logits[:, None], valid.label)
    # The fit takes logits from bins that are 0.012 wide.
    slope, shift = platt_scaling_of("run")
    assert (slope, shift) == pytest.approx((expected.coef_[0, 0], expected.intercept_[0]), abs=0.01)
    assert f'of "label" is calibrated: times {slope:.3f}, minus {-shift:.3f}' in result.stderr
    assert command_predictions("run", "valid.csv") == pytest.approx(expit(slope * logits + shift), abs=1e-5)
    assert report["history"][0]["train_loss"] == plain["history"][0]["train_loss"]
    assert report["best"]["valid_auc"] == plain["best"]["valid_auc"]
    evaluated = command_json("evaluate", "run", "valid.csv")
    for key in ("auc", "logloss", "calibration", "accuracy"):
        assert evaluated[key] == pytest.approx(report["best"][f"valid_{key}"], abs=1e-6)


@pytest.mark.parametrize(
    ("rows", "shift", "fitted"),
    [(500, 0, (False, False)), (1000, -1, (False, True)), (2000, -5, (False, False))],
    ids=["as in training", "shifted", "a few positives"],
)
def test_only_what_the_rows_prove_is_fitted(rows, shift, fitted):
    saved_rows("valid.csv", rows, shift=shift)
    command("train", *TRAIN, "--calibrate", "--select", "logloss", "--out", "run")
    slope, shift = platt_scaling_of("run")
    assert (slope != 1, shift != 0) == fitted


def test_a_few_heavy_rows_prove_nothing_and_the_scale_of_weights_does_not_matter():
    saved_rows("train.csv", 6000, seed=0, weight=1)
    fits = []
    for weight in (1, 1000, np.where(np.arange(1000) < 10, 1000, 1)):
        saved_rows("valid.csv", 1000, shift=-1, weight=weight)
        command("train", *TRAIN, "--weight", "weight", "--calibrate", "--select", "loss", "--out", "run", "--overwrite")
        fits.append(platt_scaling_of("run"))
    assert fits[1] == pytest.approx(fits[0])
    assert fits[0] != fits[2] == (1, 0)


def test_separable_rows_do_not_give_certainty():
    saved_rows("valid.csv", 2000, slope=1000, shift=250)
    command("train", *TRAIN, "--calibrate", "--out", "run")
    assert platt_scaling_of("run")[0] == 4


@pytest.mark.parametrize("flags", [(), ("--calibrate",)])
def test_predictions_are_calibrated_after_negatives_are_dropped(flags):
    saved_rows("train.csv", 30_000, shift=-2, seed=0)
    saved_rows("valid.csv", 5000, shift=-2)
    saved_rows("test.csv", 20_000, shift=-2, seed=2)
    command("train", *TRAIN, "--keep-negatives", 0.2, *flags, "--select", "logloss", "--out", "run")
    # The 2,500 positives of the test rows vary by 2%, and the 600 of the validation rows by 4%.
    assert command_json("evaluate", "run", "test.csv")["calibration"] == pytest.approx(1, abs=0.1)


def test_resuming_and_a_memory_limit_change_nothing():
    # So many scores outgrow the memory that validation has under a limit.
    saved_rows("valid.csv", 40_000, slope=0.5)
    flags = ("train", *TRAIN, "--calibrate", "--select", "logloss")
    command(*flags, "--out", "whole")
    command(*flags, "--max-steps", 30, "--out", "run")
    assert "--calibrate" in command("train", *TRAIN, *flags[-2:], "--out", "run", "--resume", status=2).stderr
    command(*flags, "--select", "valid_logloss", "--out", "run", "--resume", "--memory-limit", "64MB")
    assert platt_scaling_of("run")[0] < 0.7
    assert outcome("run") == outcome("whole")


def test_a_warm_start_fits_anew_from_the_plain_logit_or_trains_through_the_scaling():
    saved_rows("valid.csv", 2000, slope=0.5)
    for name, flags in (("plain", ()), ("calibrated", ("--calibrate",))):
        command("train", *TRAIN, "--epochs", 1, *flags, "--out", name)
        command("train", *TRAIN, "--epochs", 1, "--calibrate", "--warm-start", name, "--out", f"after-{name}")
    assert platt_scaling_of("calibrated") != (1, 0)
    assert outcome("after-calibrated") == outcome("after-plain")
    command("train", *TRAIN, "--epochs", 1, "--warm-start", "calibrated", "--out", "through")
    assert platt_scaling_of("through") == platt_scaling_of("calibrated")
    # The training loss is that of the scaled logit, so it is the scaled logit that comes to fit the training rows.
    report = command_json("train", "train.csv", *LINEAR, "--epochs", 30, "--warm-start", "calibrated")
    plain = command_json("train", "train.csv", *LINEAR, "--epochs", 30, "--warm-start", "plain")
    assert report["best"]["valid_logloss"] == pytest.approx(plain["best"]["valid_logloss"], abs=0.003)


@needs_hosts
def test_hosts_and_servers_fit_the_same(network):
    saved_rows("valid.csv", 2000, slope=0.5)
    flags = (*TRAIN, "--epochs", 1, "--calibrate")
    command("train", *flags, "--out", "alone")
    ranks.train(network, *flags, *strategy("ps-sync", "sharded"), "--out", "run", hosts=(0, 1))
    assert platt_scaling_of("run") == pytest.approx(platt_scaling_of("alone"), abs=0.01)
    assert platt_scaling_of("run") != (1, 0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [(("--valid-fraction", 0), "needs validation rows"), (("--task", "regression"), "needs a binary label")],
)
def test_a_run_with_nothing_to_calibrate_is_refused(flags, message):
    assert f"--calibrate {message}" in command("train", "train.csv", *LINEAR, "--calibrate", *flags, status=2).stderr


@pytest.mark.parametrize(("task", "key"), [("binary", "valid_logloss"), ("regression", "valid_loss")])
@pytest.mark.parametrize("name", ["logloss", "loss"])
def test_either_name_selects_the_loss_of_any_task(task, key, name):
    saved_rows("valid.csv", 1000, slope=0.3)
    result = command("train", *TRAIN, "--task", task, "--select", name, "--validate-every", 3, "--json")
    report = json.loads(result.stdout)
    assert report["best"][key] == min(each[key] for each in report["validations"])
    assert "undefined" not in result.stderr
