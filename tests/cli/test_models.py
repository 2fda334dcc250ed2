"""The built-in models, their tasks and their schedules, from the command."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from planted import write_planted
from support import TWENTY_SGD_STEPS, command, command_json, command_predictions, outcome, strategy, write

NAMES = ("lr", "fm", "fnn", "pnn", "wide-and-deep", "deepfm", "dcnv2", "dlrm")
NORMALIZED = ("--model", "dlrm", "--batch-norm", "--activation", "silu", "--dropout", 0.2, "--clip-norm", 0.5)


def predictions_after(clicks, *flags):
    command("train", clicks, *flags, "--out", "run", "--overwrite")
    return command_predictions("run", clicks)


@pytest.mark.parametrize("name", NAMES)
def test_each_model_is_the_same_on_one_and_two_workers(clicks, name):
    one, two = (
        predictions_after(clicks, "--model", name, *TWENTY_SGD_STEPS, "--workers", n, "--threads", 1) for n in (1, 2)
    )
    assert np.ptp(one) > 1e-3
    np.testing.assert_allclose(one, two, atol=1e-4)


@pytest.mark.parametrize("pair", [("allreduce", "allreduce"), ("ps-sync", "sharded")])
@pytest.mark.parametrize("batch", [3, 1200])
def test_batch_normalization_is_over_the_whole_batch(clicks, pair, batch):
    flags = (
        *NORMALIZED,
        *TWENTY_SGD_STEPS,
        "--lr",
        0.01,
        "--sparse-lr",
        0.01,
        "--batch-size",
        batch,
        "--valid-fraction",
        0,
    )
    spread = predictions_after(clicks, *flags, "--workers", 2, "--threads", 2, *strategy(*pair))
    np.testing.assert_allclose(spread, predictions_after(clicks, *flags, "--threads", 1), atol=1e-4)


def test_models_with_interactions_find_the_planted_ones():
    write_planted("train.csv", 60_000, 0)
    ceiling = write_planted("valid.csv", 10_000, 1)
    flags = ("train.csv", "--valid", "valid.csv", "--epochs", 4)
    aucs = {name: command_json("train", *flags, "--model", name)["best"]["valid_auc"] for name in NAMES}
    linear = aucs.pop("lr")
    assert min(aucs.values()) > linear + 0.05, aucs
    assert max(aucs.values()) > ceiling - 0.015


def test_a_regression_learns_labels_of_any_size_and_follows_the_weights():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": rng.choice([*"abc"], 6000), "counts": rng.choice([3, 1], 6000)})
    frame["label"] = frame["shop"].map({"a": 5e4, "b": 6e4, "c": 9e4}) + np.where(frame["counts"] == 3, 0, 8000)
    frame.to_csv("rows.csv", index=False)
    flags = ("--task", "regression", "--weight", "counts", "--epochs", 30, "--schedule", "cosine", "--model", "lr")
    output = command("train", "rows.csv", *flags, "--sparse-lr", 0.5, "--valid-fraction", 0, "--out", "run")
    assert "regression" in output.stderr
    errors = command_predictions("run", "rows.csv") - frame["label"]
    assert errors[frame["counts"] == 3].mean() == pytest.approx(2000, abs=150)
    report = command_json("evaluate", "run", "rows.csv")
    assert (report["auc"], report["logloss"]) == (None, None)
    assert report["rmse"] == pytest.approx(np.sqrt(np.average(errors**2, weights=frame["counts"])), rel=1e-4)
    assert "--task regression" in command("train", "rows.csv", status=2).stderr
    assert command_json("inspect", "rows.csv", "--task", "regression")["columns"][2]["max"] == 98_000
    assert "regression" in command("train", "rows.csv", "--warm-start", "run").stderr
    for flag, stored, other in (("--task", "regression", "binary"), ("--model", "lr", "deepfm")):
        refusal = command("train", "rows.csv", "--warm-start", "run", flag, other, status=2)
        assert f"the model has {flag} {stored}" in refusal.stderr
    assert "valid rmse" in command("train", "rows.csv", *flags).stdout


def test_an_fnn_starts_from_the_rows_of_an_fm(clicks):
    command("train", clicks, "--model", "fm", "--dim", 3, "--epochs", 1, "--keep-ids", "--out", "fm")
    command(
        "train", clicks, "--model", "fnn", "--warm-start", "fm", "--freeze", "embedding", "--epochs", 1, "--out", "fnn"
    )
    first, then = (pd.read_csv(io.StringIO(command("export", run, "--vectors", "C6").stdout)) for run in ("fm", "fnn"))
    assert list(then) == [*first, "v3"]
    pd.testing.assert_frame_equal(then[list(first)], first)

    first.to_csv("given.csv", index=False)
    flags = ("--dim", 3, "--vectors", "C6=given.csv", "--freeze", "C6", "--keep-ids", "--max-steps", 2)
    command("train", clicks, "--model", "fnn", *flags, "--out", "given")
    again = pd.read_csv(io.StringIO(command("export", "given", "--vectors", "C6").stdout))
    pd.testing.assert_frame_equal(again[list(first)], first)


def test_progressive_validation_scores_each_batch_with_the_model_before_it(clicks):
    whole = (clicks, "--batch-size", 4000, "--dropout", 0.5, "--workers", 2, "--progressive")
    report = command_json("train", *whole)
    assert (report["valid_rows"], report["progressive"]["rows"]) == (0, 12_000)

    # Every id of this file is in each batch, so that no row has yet to get its first weights.
    frame = pd.read_csv(clicks, usecols=["label", "I1", "C6", "C9"], dtype={"C6": str, "C9": str})
    frame.to_csv("few.csv", index=False)
    flags = ("--batch-size", 4000, "--dropout", 0.5, "--no-shuffle", "--valid-fraction", 0, "--lr")
    starts = [(1, 0, "--sparse-lr", 0), (1, 0.01), (2, 0.01)]
    scores = np.concatenate(
        [
            predictions_after("few.csv", "--max-steps", n, *flags, *rest)[i * 4000 :][:4000]
            for i, (n, *rest) in enumerate(starts)
        ]
    )
    early = command_json("train", "few.csv", *flags, 0.01, "--progressive", "--workers", 2)["progressive"]
    assert early["logloss"] == pytest.approx(log_loss(frame["label"], scores), abs=1e-5)
    assert early["auc"] == pytest.approx(roc_auc_score(frame["label"], scores), abs=3e-3)

    command("train", *whole, "--max-steps", 1, "--out", "cut")
    resumed = command_json("train", *whole, "--resume", "--out", "cut")
    assert resumed["progressive"] == pytest.approx(report["progressive"])


def test_the_plateau_schedule_lowers_the_rates_after_a_worse_validation_and_resumes(clicks):
    flags = (clicks, "--model", "fm", "--schedule", "plateau", "--decay", 0, "--sparse-lr", 0.5, "--epochs")
    aucs = [each["valid_auc"] for each in command_json("train", *flags, 5, "--out", "whole")["validations"]]
    worse = next(i for i in range(1, 5) if aucs[i] < aucs[i - 1])
    assert worse < 4
    assert set(aucs[worse:]) == {aucs[worse]}
    command("train", *flags, worse + 1, "--out", "cut")
    command("train", *flags, 5, "--out", "cut", "--resume")
    assert outcome("cut") == outcome("whole")


def test_predict_keeps_columns_as_text():
    rows = write("rows.csv", 'label,id,note,x\n1,007,"a,""b""",1\n0,-5,=cmd(),2\n1,9007199254740993,,3\n')
    command("train", rows, "--ignore", "id,note", "--dense", "x", "--epochs", 1, "--out", "run")
    result = command("predict", "run", rows, "--keep", "note,id")
    header, *lines = csv.reader(io.StringIO(result.stdout))
    assert header == ["note", "id", "prediction"]
    assert [line[:2] for line in lines] == [['a,"b"', "007"], ["'=cmd()", "-5"], ["", "9007199254740993"]]
    assert "--verbatim" in result.stderr
    assert "\n=cmd()," in command("predict", "run", rows, "--keep", "note", "--verbatim").stdout
    assert "lacks the column nose" in command("predict", "run", rows, "--keep", "nose", status=2).stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model lr --dim 8", "--dim does not apply to the model lr"),
        ("--model fm --hidden 4", "--hidden does not apply to the model fm"),
        ("--model fm --batch-norm", "--batch-norm does not apply to the model fm"),
        ("--product outer", "--product does not apply to the model deepfm, but only to pnn"),
        ("--model dlrm --wide-optimizer ftrl", "--wide-optimizer does not apply to the model dlrm"),
        ("--model dcnv2 --freeze wide", "--freeze wide does not apply"),
        ("--model dcn2", "Did you mean dcnv2?"),
        ("--pooling max", "--pooling applies to multi-valued columns"),
        ("--optimizer adam:momentum=0.9", 'adam has no setting "momentum"'),
        ("--optimizer rowwise-adagrad", "is for tables"),
        ("--wide-lr 1", "--wide-lr needs --wide-optimizer"),
        ("--table-cap 9 --freeze embedding", "frozen embeddings would be evicted"),
        ("--evict age", "--evict needs --table-cap"),
        ("--schedule cosine", "Set --epochs or --max-steps"),
        ("--schedule plateau --valid-fraction 0", "needs validation rows"),
        ("--decay 0.5", "--decay does not apply to the constant schedule"),
        ("--progressive --epochs 2", "--epochs must be 1 with --progressive"),
        ("--task regression --keep-negatives 0.5", "--keep-negatives"),
        ("--share C1,C99", "C99"),
        ("--vectors C1", "COL=FILE"),
    ],
)
def test_a_setting_that_makes_no_sense_is_refused_by_name(clicks, flags, message):
    assert message in command("train", clicks, *flags.split(), status=2).stderr
