"""The intervals of `shoal evaluate` and its comparison of two models, checked against a bootstrap."""

import io
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from support import SHOAL, command, command_json, write

LABELS = ("--label", "click,buy,watch,kind", "--task", "binary,binary,regression,multiclass")
LINEAR = ("--model", "lr", "--threads", 1, "--epochs", 2, "--batch-size", 100, "--valid-fraction", 0)
CLICK = ("--label", "click", "--ignore", "buy,watch,kind,weight,request")
RANKING = ("--group", "request", "--top", 3)


def saved_rows(name, rows, seed):
    rng = np.random.default_rng(seed)
    item, price = rng.integers(0, 8, rows), rng.normal(size=rows)
    click = rng.random(rows) < expit(item / 3 + price - 2)
    columns = {
        "request": np.arange(rows) // 6,
        "item": [f"i{each}" for each in item],
        "price": price.round(3),
        "weight": rng.integers(1, 6, rows),
        "click": click.astype(int),
        "buy": np.where(click, rng.random(rows) < expit(price), np.nan),
        "watch": (10 * (item + price + rng.normal(size=rows))).round(2),
        "kind": np.array(["a", "b", "c"])[(item + (rng.random(rows) < 0.4)) % 3],
    }
    frame = pd.DataFrame(columns)
    frame.to_csv(name, index=False)
    return frame


def trained(name, *flags):
    """Trains a model, and returns its predictions for the test rows."""
    command("train", "train.csv", *LINEAR, *flags, "--out", name)
    return pd.read_csv(io.StringIO(command("predict", name, "test.csv").stdout))


@pytest.fixture
def rows():
    saved_rows("train.csv", 2000, 0)
    return saved_rows("test.csv", 1500, 1)


def resampled(units, times=2000):
    """Returns how often each unit is drawn, in each sample of a bootstrap."""
    return np.random.default_rng(0).multinomial(units, np.full(units, 1 / units), times).astype(float)


def mean_of(terms, weights):
    known = ~np.isnan(np.asarray(terms))
    return weights[:, known] @ np.asarray(terms)[known] / weights[:, known].sum(1)


def auc_of(labels, scores, weights):
    positive, negative, scores = (labels == 1).to_numpy(), (labels == 0).to_numpy(), scores.to_numpy()
    wins = (np.sign(scores[positive, None] - scores[negative]) + 1) / 2
    ours, theirs = weights[:, positive], weights[:, negative]
    return (ours @ wins * theirs).sum(1) / ours.sum(1) / theirs.sum(1)


def figures_of(rows, predictions, weights, watch_variance):
    """Returns the main metrics by their label and name, for each line of the weights."""
    figures = {}
    for label in ("click", "buy"):
        truth, own = rows[label], predictions[f"prediction_{label}"]
        figures[label, "auc"] = auc_of(truth, own, weights)
        figures[label, "logloss"] = mean_of(-truth * np.log(own) - (1 - truth) * np.log(1 - own), weights)
    figures["watch", "rmse"] = np.sqrt(mean_of((rows.watch - predictions.prediction_watch) ** 2, weights))
    chances = sum(predictions[f"probability_kind_{kind}"] * (rows.kind == kind) for kind in "abc")
    figures["kind", "logloss"] = mean_of(-np.log(chances), weights)
    figures["kind", "accuracy"] = mean_of((predictions.prediction_kind == rows.kind) * 1.0, weights)
    loglosses = sum(figures[label, "logloss"] for label in ("click", "buy", "kind"))
    return {**figures, (None, "loss"): loglosses + figures["watch", "rmse"] ** 2 / watch_variance}


def assert_like_bootstrap(interval, samples):
    # The ends of 2,000 samples vary by 1.5% of the interval's width, and a little skew adds to that.
    expected = np.quantile(samples, [0.025, 0.975])
    assert interval == pytest.approx(expected, abs=0.07 * np.ptp(expected))


def test_intervals_and_paired_differences_are_those_of_a_bootstrap(rows):
    own = trained("run", *LABELS, "--weight", "weight", "--ignore", "request", "--lr", 0.05)
    # This model has no weights, other columns, and predictions that tie.
    other = trained("other", *LABELS, "--ignore", "request,weight,price")
    report = command_json("evaluate", "run", "test.csv", "--compare", "other")
    variance = pd.read_csv("train.csv").watch.var(ddof=0)
    weights = np.vstack([np.ones(len(rows)), resampled(len(rows))]) * rows.weight.to_numpy()
    ours, theirs = (figures_of(rows, each, weights, variance) for each in (own, other))
    for (label, metric), samples in ours.items():
        place = report["tasks"][label] if label else report
        assert set(place["intervals"]) == set(place["comparison"]) == {name for its, name in ours if its == label}
        compared, differences = place["comparison"][metric], samples - theirs[label, metric]
        assert compared["other"] == pytest.approx(theirs[label, metric][0], rel=1e-5)
        assert compared["difference"] == pytest.approx(place[metric] - compared["other"])
        assert_like_bootstrap(place["intervals"][metric], samples[1:])
        assert_like_bootstrap(compared["interval"], differences[1:])


def test_the_metrics_of_groups_have_the_intervals_of_a_bootstrap_over_groups(rows):
    models = [trained("run", *CLICK, "--lr", 0.05), trained("other", *CLICK, "--ignore", "item")]
    report = command_json("evaluate", "run", "test.csv", *RANKING, "--compare", "other")
    assert set(report["comparison"]) == {"auc", "logloss", "grouped_auc", "ndcg", "mrr", "hit_rate"}
    labels, discounts, samples = rows.click.to_numpy().reshape(-1, 6), 1 / np.log2([2, 3, 4]), []
    ideal = -np.sort(-labels)[:, :3] @ discounts
    for predictions in models:
        ranked = np.take_along_axis(labels, (-predictions.prediction.to_numpy()).reshape(-1, 6).argsort(), 1)
        samples.append(mean_of(ranked[:, :3] @ discounts / np.where(ideal > 0, ideal, np.nan), resampled(len(labels))))
    assert_like_bootstrap(report["intervals"]["ndcg"], samples[0])
    assert_like_bootstrap(report["comparison"]["ndcg"]["interval"], samples[0] - samples[1])


def test_the_verdict_is_in_words_and_the_json_grows_only_on_request(rows):
    trained("run", *CLICK, "--lr", 0.05)
    trained("weak", *CLICK, "--ignore", "price")
    for own, other, verdict, words in (
        ("run", "weak", "better", "better, beyond noise"),
        ("weak", "run", "worse", "worse, beyond noise"),
        ("run", "run", "within_noise", "no more than noise"),
    ):
        flags = ("evaluate", own, "test.csv", "--compare", other)
        assert [each["verdict"] for each in command_json(*flags)["comparison"].values()] == [verdict] * 2
        assert command(*flags).stdout.count(words) == 2
    report = command_json("evaluate", "run", "test.csv", "--intervals")
    low, high = report.pop("intervals")["auc"]
    assert report == command_json("evaluate", "run", "test.csv")
    plain, asked = command("evaluate", "run", "test.csv"), command("evaluate", "run", "test.csv", "--intervals")
    assert f"95% interval for auc      {low:.4f} to {high:.4f}\n" in plain.stderr
    assert plain.stdout.count("auc") == 1
    assert (asked.stdout, asked.stderr) == (plain.stdout + plain.stderr, "")

    rows[:30].to_csv("few.csv", index=False)
    few = command_json("evaluate", "run", "few.csv", "--compare", "weak")
    assert few["intervals"]["auc"] is few["comparison"]["auc"]["interval"] is None
    assert few["comparison"]["auc"]["verdict"] == "too_few_rows"


def test_threads_and_a_memory_limit_change_nothing(rows):
    trained("run", *CLICK)
    trained("other", *CLICK, "--ignore", "price")
    # So many scores outgrow the memory that they have under a limit.
    saved_rows("many.csv", 70_000, 2)
    flags = ("evaluate", "run", "many.csv", *RANKING, "--compare", "other")
    report = command_json(*flags, "--threads", 1)
    assert command_json(*flags, "--threads", 3) == report
    limited = command_json(*flags, "--memory-limit", "64MB")
    assert (limited["intervals"], limited["comparison"]) == (report["intervals"], report["comparison"])


def test_what_cannot_be_compared_is_refused(rows):
    trained("run", *CLICK)
    trained("narrow", *CLICK, "--ignore", "price")
    trained("kinds", "--label", "kind", "--task", "multiclass")
    write("bad.csv", "click,item,price\n1,i1,0.5\n1,i2,cheap\n1,i3,1\n")
    rows.drop(columns="price").to_csv("lacking.csv", index=False)
    for arguments, message in (
        (("run", "test.csv", "--compare", "kinds"), '--compare needs a model of the same labels, but that predicts "k'),
        (("run", "test.csv", "--compare", "absent"), "absent"),
        (("narrow", "lacking.csv", "--compare", "run"), "with the model of --compare: lacking.csv"),
        (("run", "bad.csv", "--compare", "narrow", "--on-bad-rows", "skip"), "do not read the same rows"),
        (("narrow", "bad.csv", "--compare", "run", "--on-bad-rows", "skip"), "do not read the same rows"),
    ):
        assert message in command("evaluate", *arguments, status=2).stderr
    piped = subprocess.run(
        [SHOAL, "evaluate", "run", "-", "--compare", "run"], input=rows.to_csv(), capture_output=True, text=True
    )
    assert (piped.returncode, "which a pipe does not allow" in piped.stderr) == (2, True)
