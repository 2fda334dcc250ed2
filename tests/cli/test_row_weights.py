import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from support import ROOT, command, command_json, command_predictions

RELEASED = ROOT / "tests" / "fixtures" / "weights-and-warm-starts"
SMALL = ("--dim", 3, "--hidden", 8, "--batch-size", 100, "--epochs", 2, "--threads", 1)


def weighted_rows(seed, rows=1200):
    """The heavy rows follow the shop, and the light ones go against it."""
    rng = np.random.default_rng(seed)
    shop, weight = rng.integers(0, 6, rows), rng.choice([0, 1, 7], rows)
    label = (rng.random(rows) < np.where((shop < 3) == (weight == 7), 0.8, 0.2)).astype(int)
    return pd.DataFrame({"label": label, "shop": shop, "city": rng.choice([*"abc"], rows), "sample_weight": weight})


def saved(name, frame):
    frame.to_csv(name, index=False)
    return name


@pytest.mark.parametrize("flags", [(), ("--workers", 2), ("--keep-negatives", 0.5), ("--memory-limit", "64MB")])
def test_validation_and_evaluate_give_scikit_learns_weighted_metrics(flags):
    valid = weighted_rows(1)
    sets = saved("train.csv", weighted_rows(0)), "--valid", saved("valid.csv", valid)
    best = command_json("train", *sets, *SMALL, *flags, "--out", "run")["best"]
    evaluated = command_json("evaluate", "run", "valid.csv")
    predictions, weights = command_predictions("run", "valid.csv"), valid["sample_weight"]
    expected = {
        "auc": metrics.roc_auc_score(valid["label"], predictions, sample_weight=weights),
        "logloss": metrics.log_loss(valid["label"], predictions, sample_weight=weights),
        "accuracy": metrics.accuracy_score(valid["label"], predictions > 0.5, sample_weight=weights),
        "calibration": (predictions @ weights) / (valid["label"] @ weights),
    }
    assert expected["auc"] > 0.65
    assert {key: best[f"valid_{key}"] for key in expected} == pytest.approx(expected, rel=1e-5)
    assert {key: evaluated[key] for key in expected} == pytest.approx(expected, rel=1e-5)


def test_every_figure_of_evaluate_is_that_of_the_repeated_rows():
    rows = weighted_rows(0)
    command("train", saved("rows.csv", rows), *SMALL, "--out", "run")
    saved("repeated.csv", rows.loc[rows.index.repeat(rows["sample_weight"])].drop(columns="sample_weight"))
    results = [
        command("evaluate", "run", name, "--group", "city", "--by", "city", "--importance", "--json")
        for name in ("rows.csv", "repeated.csv")
    ]
    assert ["lacks the weight column" in each.stderr for each in results] == [False, True]
    weighted, repeated = (json.loads(each.stdout) for each in results)
    assert weighted["importance"][0]["auc_drop"] == pytest.approx(repeated["importance"][0]["auc_drop"], abs=0.05)
    parts = ([each, *sorted(each["by"], key=lambda part: part["value"])] for each in (weighted, repeated))
    for ours, theirs in zip(*parts, strict=True):
        for key in ("auc", "logloss", "grouped_auc", "calibration", "normalized_entropy", "accuracy", "rmse"):
            assert ours[key] == pytest.approx(theirs[key], rel=1e-5)
    assert weighted["rows"] == len(rows)


def test_rows_that_are_held_out_and_progressive_validation_are_weighted():
    saved("rows.csv", weighted_rows(0, 4000))
    # Counted alike, two rows in three go against what the weights teach, and AUC is below a half.
    assert command_json("train", "rows.csv", *SMALL)["best"]["valid_auc"] > 0.65
    flags = ("train", "rows.csv", "--model", "lr", "--batch-size", 100, "--progressive")
    whole = command_json(*flags)["progressive"]
    assert whole["auc"] > 0.65
    command(*flags, "--max-steps", 20, "--workers", 2, "--out", "run")
    resumed = command_json(*flags, "--out", "run", "--resume")["progressive"]
    assert [resumed["auc"], resumed["logloss"]] == pytest.approx([whole["auc"], whole["logloss"]], rel=1e-3)


def test_validation_rows_without_weights_count_alike_and_with_only_zeros_are_refused():
    rows = weighted_rows(0)
    flags = ("train", saved("rows.csv", rows), *SMALL, "--valid")
    best = command_json(*flags, saved("plain.csv", rows.drop(columns="sample_weight")), "--out", "run")["best"]
    assert best["valid_auc"] == pytest.approx(metrics.roc_auc_score(rows.label, command_predictions("run", "rows.csv")))
    saved("zeros.csv", rows.assign(sample_weight=0))
    assert "zeros.csv: all validation rows have a weight of 0" in command(*flags, "zeros.csv", status=2).stderr
    assert "zeros.csv: all rows have a weight of 0" in command("evaluate", "run", "zeros.csv", status=2).stderr


@pytest.mark.parametrize("flags", [(), ("--keep-negatives", 0.5, "--workers", 2), ("--task", "regression")])
def test_the_scale_of_the_weights_changes_neither_the_model_nor_its_losses(flags):
    rows, results = weighted_rows(0), []
    for scale in (1, 1e-30, 0.01, 1e30):
        saved("rows.csv", rows.assign(sample_weight=rows["sample_weight"] * scale))
        report = command_json("train", "rows.csv", *SMALL, *flags, "--out", scale)
        results.append([*command_predictions(scale, "rows.csv"), report["history"][-1]["train_loss"]])
    for result in results[1:]:
        np.testing.assert_allclose(result, results[0], atol=1e-4)


def test_equal_weights_give_the_model_that_none_give():
    rows = weighted_rows(0)
    command("train", saved("equal.csv", rows.assign(sample_weight=1 / len(rows))), *SMALL, "--out", "equal")
    command("train", "equal.csv", *SMALL, "--ignore", "sample_weight", "--out", "none")
    np.testing.assert_array_equal(*(command_predictions(run, "equal.csv") for run in ("equal", "none")))


def test_a_released_checkpoint_goes_on_with_its_raw_weights_and_unweighted_validation():
    rows = RELEASED / "rows.csv"
    flags = (
        "train",
        rows,
        "--batch-size",
        20,
        "--threads",
        1,
        "--model",
        "lr",
        "--dense",
        "opened",
        "--ignore",
        "city",
    )
    report = command_json(*flags, "--epochs", 2, "--resume-from", RELEASED / "checkpoint", "--out", "run")
    expected = pd.read_csv(RELEASED / "resumed-predictions.csv")["prediction"]
    np.testing.assert_allclose(command_predictions("run", rows), expected, atol=1e-5)
    assert json.loads(Path("run/model/model.json").read_text())["columns"][1]["factor"] == 0
    # These are the figures that the release gave.
    assert report["history"][1]["valid_logloss"] == pytest.approx(0.6958286)
    progressive = command_json(*flags, "--progressive", "--resume-from", RELEASED / "progressive-checkpoint")
    assert progressive["progressive"]["logloss"] == pytest.approx(0.6961821)


def test_a_model_of_the_first_revision_is_evaluated_without_weights():
    model, rows = RELEASED / "checkpoint" / "model", pd.read_csv(RELEASED / "rows.csv")
    weighted = command_json("evaluate", model, RELEASED / "rows.csv")
    plain = command_json("evaluate", model, saved("plain.csv", rows.drop(columns="sample_weight")))
    assert rows["sample_weight"].nunique() > 1
    assert weighted == plain
