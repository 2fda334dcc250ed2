"""Several labels in a row, labels of many classes, and soft labels, from the command."""

import io
import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from ranks import train
from support import (
    SHOAL,
    TWENTY_SGD_STEPS,
    command,
    command_json,
    command_predictions,
    needs_hosts,
    outcome,
    strategy,
    write,
)

LABELS = ("--label", "click,buy,watch,plan", "--task", "binary,binary,regression,multiclass")
OUTCOMES = ("click", "buy", "watch", "plan")
PLANS = ["free", "plus", "pro"]
SMALL = ("--dim", 3, "--hidden", 8, "--batch-size", 100, "--threads", 1)
STILL = ("--optimizer", "sgd", "--sparse-optimizer", "sgd", "--lr", 1e-9, "--sparse-lr", 1e-9, "--max-steps", 1)


def shop_rows(seed, rows=1500):
    """Each label follows the features in its own way, and two of them have gaps."""
    rng = np.random.default_rng(seed)
    shop, price = rng.integers(0, 6, rows), rng.normal(size=rows).round(3)
    click = rng.random(rows) < np.where(shop < 3, 0.8, 0.2)
    frame = pd.DataFrame(
        {
            "plan": np.array(PLANS)[np.where(rng.random(rows) < 0.8, shop % 3, 0)],
            "shop": shop,
            "buy": (click & (rng.random(rows) < np.where(price > 0, 0.7, 0.1))).astype(int),
            "price": price,
            "click": click.astype(int),
            "watch": (5000 + 900 * price + 100 * rng.normal(size=rows)).round(),
        }
    )
    return frame.assign(**{name: frame[name].mask(rng.random(rows) < 0.2) for name in ("watch", "plan")})


def saved(name, frame):
    frame.to_csv(name, index=False)
    return name


def only(*labels):
    return "--label", ",".join(labels), "--ignore", ",".join(name for name in OUTCOMES if name not in labels)


def predictions(*arguments):
    table = pd.read_csv(io.StringIO(command("predict", *arguments).stdout))
    return table.astype(dict.fromkeys(table.select_dtypes("float"), np.float32))


def assert_same_predictions(first, second, data):
    numbers = (predictions(run, data).select_dtypes("number") for run in (first, second))
    np.testing.assert_allclose(*numbers, atol=1e-4, rtol=1e-5)


@pytest.fixture
def shop():
    return saved("shop.csv", shop_rows(0))


@pytest.mark.parametrize("is_weighted", [False, True])
def test_each_label_has_scikit_learns_metrics_over_the_rows_that_have_it(is_weighted):
    rows, valid = (shop_rows(seed).assign(sample_weight=1 + np.arange(1500) % 3 * is_weighted) for seed in (0, 1))
    sets = saved("train.csv", rows), "--valid", saved("valid.csv", valid)
    flags = (*LABELS, *SMALL, "--label-weight", "1,2,0.5,3", "--epochs", 3, "--lr", 0.02)
    best = command_json("train", *sets, *flags, *("--ignore", "sample_weight") * (not is_weighted), "--out", "run")[
        "best"
    ]
    scores = predictions("run", saved("new.csv", valid[["price", "shop"]]))
    probabilities = [f"probability_plan_{plan}" for plan in PLANS]
    assert list(scores) == [*(f"prediction_{label}" for label in OUTCOMES), *probabilities]

    def measured(function, label, columns=None):
        has = valid[label].notna()
        given = scores[columns or f"prediction_{label}"][has]
        return function(valid[label][has], given, sample_weight=valid.sample_weight[has])

    expected = {
        ("click", "auc"): measured(metrics.roc_auc_score, "click"),
        ("click", "logloss"): measured(metrics.log_loss, "click"),
        ("buy", "auc"): measured(metrics.roc_auc_score, "buy"),
        ("buy", "logloss"): measured(metrics.log_loss, "buy"),
        ("watch", "rmse"): measured(metrics.mean_squared_error, "watch") ** 0.5,
        ("watch", "rows"): valid.watch.count(),
        ("plan", "logloss"): measured(metrics.log_loss, "plan", probabilities),
        ("plan", "accuracy"): measured(metrics.accuracy_score, "plan"),
    }
    evaluated = command_json("evaluate", "run", "valid.csv")
    assert {(name, key): evaluated["tasks"][name][key] for name, key in expected} == pytest.approx(expected, rel=1e-4)
    assert {(name, key): best[f"valid_{key}_{name}"] for name, key in expected} == pytest.approx(expected, rel=1e-4)
    loss = expected["click", "logloss"] + 2 * expected["buy", "logloss"] + 3 * expected["plan", "logloss"]
    loss += 0.5 * expected["watch", "rmse"] ** 2 / rows.watch.var(ddof=0)
    assert [evaluated["loss"], best["valid_loss"]] == pytest.approx([loss, loss], rel=1e-4)
    assert min(expected["click", "auc"], expected["buy", "auc"], expected["plan", "accuracy"]) > 0.75
    assert expected["watch", "rmse"] < valid.watch.std() / 2


@pytest.mark.parametrize("model", ["lr", "fm", "fnn", "pnn", "dcnv2", "dlrm", "shared-bottom", "mmoe", "ple"])
def test_every_model_learns_all_labels(model):
    # All that a DLRM learns of the ids passes through their products, so there must be several.
    shop = saved("shop.csv", shop_rows(0).assign(store=lambda rows: rows.shop, city=lambda rows: rows.shop % 3))
    best = command_json("train", shop, *LABELS, "--model", model, "--batch-size", 50, "--epochs", 3, "--lr", 0.02)[
        "best"
    ]
    assert min(best["valid_auc_click"], best["valid_auc_buy"], best["valid_accuracy_plan"]) > 0.7
    assert best["valid_rmse_watch"] < 450


def test_a_label_without_shared_weights_learns_as_if_it_were_alone_and_its_weight_scales_its_steps(shop):
    def flags(lr):
        # The first weights of a dense column depend on the number of outputs, and an id's on their order.
        rates = ("--lr", lr, "--sparse-lr", lr, "--batch-size", 100, "--valid-fraction", 0)
        return "train", shop, "--model", "lr", "--ignore", "price", *TWENTY_SGD_STEPS, *rates

    command(
        *flags(0.05), *only("click", "watch"), "--task", "binary,regression", "--label-weight", "2,1", "--out", "two"
    )
    command(*flags(0.1), *only("click"), "--out", "one")
    np.testing.assert_allclose(predictions("two", shop).prediction_click, command_predictions("one", shop), atol=1e-5)


def test_a_model_starts_at_the_base_rates(shop):
    rows = shop_rows(0)
    flags = ("train", saved("flat.csv", rows.assign(shop=0, price=0)), *STILL, "--valid-fraction", 0)
    command(*flags, *LABELS, "--model", "lr", "--out", "run")
    first = predictions("run", "flat.csv").iloc[0]
    assert first[["prediction_click", "prediction_buy", "prediction_watch"]].tolist() == pytest.approx(
        rows[["click", "buy", "watch"]].mean().tolist(), rel=0.01
    )
    assert first.iloc[-3:].tolist() == pytest.approx(rows.plan.value_counts(normalize=True)[PLANS].tolist(), rel=0.01)
    command(*flags, *only("click", "buy"), "--model", "esmm", "--out", "esmm")
    assert predictions("esmm", "flat.csv").iloc[0].tolist() == pytest.approx(
        rows[["click", "buy"]].mean().tolist(), abs=0.02
    )


def test_esmm_reports_purchases_that_follow_no_click():
    rows = shop_rows(0)
    flags = (*only("click", "buy"), "--model", "esmm", *SMALL, "--max-steps", 1, "--valid-fraction", 0)
    assert "warning" not in command("train", saved("good.csv", rows), *flags).stderr
    unclicked = rows.index[rows.click == 0]
    rows.loc[unclicked[:2], "buy"], rows.loc[unclicked[2:5], "buy"] = 1, np.nan
    log = command("train", saved("bad.csv", rows), *flags).stderr
    assert '"buy" is positive without "click" in 2 training rows' in log
    assert '"buy" is missing in 3 training rows where "click" is 0' in log


@pytest.mark.parametrize(
    "flags",
    [
        ("--workers", 2),
        ("--workers", 2, *strategy("ps-sync", "sharded")),
        ("--memory-limit", "64MB", "--cache", "cache"),
    ],
)
def test_workers_strategies_and_the_cache_do_not_change_the_model(shop, flags):
    common = ("train", shop, *LABELS, *SMALL, *TWENTY_SGD_STEPS)
    command(*common, "--out", "alone")
    for _ in range(1 + ("--cache" in flags)):
        log = command(*common, *flags, "--out", "run", "--overwrite").stderr
        assert_same_predictions("alone", "run", shop)
    assert ("cached" in log) == ("--cache" in flags)


def test_asynchronous_workers_learn_all_labels(shop):
    flags = ("--workers", 2, *strategy("ps-async", "ps-async"), "--epochs", 4, "--lr", 0.02)
    best = command_json("train", shop, *LABELS, *SMALL, *flags)["best"]
    assert min(best["valid_auc_click"], best["valid_auc_buy"], best["valid_accuracy_plan"]) > 0.7


@needs_hosts
def test_hosts_agree_on_classes_that_only_one_of_them_reads(network):
    rows = saved("sorted.csv", shop_rows(0).sort_values("plan"))
    flags = (rows, *LABELS, *SMALL, *TWENTY_SGD_STEPS, "--progressive", "--split", "time", "--valid-fraction", 0.2)
    alone, spread = command_json("train", *flags, "--out", "alone"), train(network, *flags, "--out", "run")
    assert_same_predictions("alone", "run", rows)
    for key in ("valid_loss", "valid_auc_buy", "valid_rows_watch"):
        assert spread["best"][key] == pytest.approx(alone["best"][key], rel=1e-3)
    assert spread["progressive"]["loss"] == pytest.approx(alone["progressive"]["loss"], rel=1e-3)


def test_parquet_and_json_lines_give_the_model_of_their_csv(shop):
    shop_rows(0).to_parquet("shop.parquet")
    shop_rows(0).to_json("shop.jsonl", orient="records", lines=True)
    for name in (shop, "shop.parquet", "shop.jsonl"):
        command("train", name, *LABELS, *SMALL, *TWENTY_SGD_STEPS, "--out", f"{name}.run")
        assert_same_predictions(f"{shop}.run", f"{name}.run", shop)


@pytest.mark.parametrize("flags", [("--epochs", 3, "--select", "valid_auc_buy"), ("--progressive",)])
def test_a_resumed_run_ends_as_one_that_never_stopped(shop, flags):
    common = ("train", shop, *LABELS, *SMALL, *flags, *("--validate-every", 4) * ("--select" in flags))
    whole = command_json(*common, "--out", "whole")
    command(*common, "--max-steps", 8, "--out", "run")
    resumed = command_json(*common, "--out", "run", "--resume")
    assert outcome("run") == outcome("whole")
    if whole["progressive"]:
        assert resumed["progressive"]["loss"] == pytest.approx(whole["progressive"]["loss"])
        assert resumed["progressive"]["tasks"]["watch"]["rows"] == shop_rows(0).watch.count()
    curves = json.loads(Path("run/activity.json").read_text())["curves"]
    assert list(curves["tasks"]) == ["click", "buy"]
    for change in (("--label", "buy,click,watch,plan"), ("--label-weight", "1,1,1,2")):
        assert f"{change[0]} is" in command(*common, *change, "--out", "run", "--resume", status=2).stderr


@pytest.mark.parametrize(("key", "pick"), [(None, min), ("valid_auc_buy", max), ("valid_rmse_watch", min)])
def test_the_loss_or_the_selected_metric_picks_the_model(shop, key, pick):
    flags = (*LABELS, *SMALL, "--epochs", 4, "--lr", 0.1, "--validate-every", 2, *("--select", key) * bool(key))
    report, key = command_json("train", shop, *flags), key or "valid_loss"
    assert report["best"][key] == pick(each[key] for each in report["validations"])


def test_a_warm_start_keeps_the_labels_their_classes_and_their_scale(shop):
    command("train", shop, *LABELS, *SMALL, "--label-weight", "1,2,3,4", "--epochs", 1, "--out", "first")
    later = shop_rows(1).query("plan != 'plus'").assign(watch=lambda rows: 2 * rows.watch)
    log = command("train", saved("later.csv", later), "--warm-start", "first", *STILL, "--out", "second").stderr
    assert "plan: multiclass; weight 4; 3 classes: free, plus, pro" in log
    assert_same_predictions("first", "second", shop)
    refused = command("train", shop, "--warm-start", "first", "--label", "click,buy", status=2).stderr
    assert "not trained with --label click, buy" in refused


@pytest.mark.parametrize(("first", "then"), [("binary", "binary,binary"), ("binary,binary", "binary")])
def test_one_task_for_all_labels_is_the_same_as_that_task_for_each(shop, first, then):
    flags = ("train", shop, "--label", "click,buy", "--ignore", "watch,plan", *SMALL, "--max-steps")
    command(*flags, 1, "--task", first, "--out", "run")
    assert command_json(*flags, 1, "--task", then, "--warm-start", "run")["steps"] == 1
    assert command_json(*flags, 2, "--task", then, "--out", "run", "--resume")["resumed_at"] == 1
    refused = command(*flags, 1, "--task", "binary,regression", "--warm-start", "run", status=2)
    assert "a warm start cannot change that" in refused.stderr


def test_one_label_of_many_classes():
    rows = pd.DataFrame({"label": [10, 2, -1] * 1000 + [7], "shop": [*"abc"] * 1000 + ["d"]})
    flags = ("--task", "multiclass", "--model", "lr", "--epochs", 2, "--batch-size", 100)
    log = command("train", saved("rows.csv", rows), *flags, "--out", "run").stderr
    assert "valid accuracy" in log
    scores = predictions("run", "rows.csv", "--keep", "label")
    assert list(scores) == ["label", "prediction", *(f"probability_{name}" for name in (-1, 2, 7, 10))]
    assert (scores.prediction == scores.label)[:-1].all()
    np.testing.assert_allclose(scores.iloc[:, 2:].sum(axis=1), 1, atol=1e-5)
    assert command_json("inspect", "rows.csv", "--task", "multiclass")["columns"][0]["distinct"] == 4
    assert "new column's name" in command("predict", "run", "rows.csv", "--keep", "probability_2", status=2).stderr

    write("other.csv", "label,shop\n2.0,b\n3,b\n")
    for arguments in (("evaluate", "run", "other.csv"), ("train", "rows.csv", *flags, "--valid", "other.csv")):
        assert 'other.csv:3: the label in column "label" is "3", which is not' in command(*arguments, status=2).stderr
    evaluated = command_json("evaluate", "run", "other.csv", "--on-bad-rows", "skip")
    assert (evaluated["rows"], evaluated["accuracy"], evaluated["auc"]) == (1, 1, None)


def test_classes_that_are_listed_keep_their_order_and_a_pipe_needs_them_for_a_late_one():
    text = "label,shop\n" + "None,a\nLow,b\nHigh,c\n" * 2000 + "Top,d\n"
    flags = [SHOAL, "train", "-", "--task", "multiclass", "--max-steps", "1", "--out", "run"]
    late = subprocess.run([*flags, "--na", ""], input=text, text=True, capture_output=True)
    assert (late.returncode, '"Top", which is not among' in late.stderr) == (2, True)
    subprocess.run([*flags, "--classes", "None,Low,High,Top"], input=text, text=True, check=True)
    assert list(predictions("run", write("rows.csv", text)))[1:3] == ["probability_None", "probability_Low"]


def test_each_binary_label_has_its_own_words_and_one_may_stand_against_all_others():
    rows = shop_rows(0).drop(columns="watch")
    numbers = rows.assign(plan=(rows.plan == "pro").where(rows.plan.notna()))
    words = rows.assign(
        click=rows.click.map(["skipped", "clicked"].__getitem__), buy=rows.buy.map(["b", "a"].__getitem__)
    )
    flags = ("--label", "click,buy,plan", *SMALL, "--epochs", 1)
    command("train", saved("numbers.csv", numbers), *flags, "--out", "numbers")
    command(
        "train", saved("words.csv", words), *flags, "--classes", "buy=b,a", "--classes", "plan=*,Pro", "--out", "words"
    )
    assert command_json("evaluate", "words", "words.csv") == command_json("evaluate", "numbers", "numbers.csv")


def test_a_soft_label_counts_as_a_positive_and_a_negative_row():
    shops = np.arange(2000) % 5
    rows = pd.DataFrame({"label": 0.1 + 0.2 * shops, "shop": shops})
    assert "--task soft-binary" in command("train", saved("soft.csv", rows), status=2).stderr
    command(
        "train", "soft.csv", "--task", "soft-binary", "--model", "lr", "--batch-size", 20, "--epochs", 5, "--out", "run"
    )
    scores = command_predictions("run", "soft.csv")
    np.testing.assert_allclose(scores, rows.label, atol=0.02)
    both = {"y_true": np.repeat([1, 0], len(rows)), "sample_weight": np.r_[rows.label, 1 - rows.label]}
    evaluated = command_json("evaluate", "run", "soft.csv")
    assert evaluated["auc"] == pytest.approx(metrics.roc_auc_score(y_score=np.tile(scores, 2), **both))
    assert evaluated["accuracy"] == pytest.approx(metrics.accuracy_score(y_pred=np.tile(scores > 0.5, 2), **both))
    assert evaluated["rows"] == len(rows)


def test_labels_are_no_features_and_a_name_with_a_comma_is_one_label():
    rows = shop_rows(0).rename(columns={"buy": "A", "price": "A,B"}).assign(B=lambda rows: rows.A)
    saved("rows.csv", rows)

    def roles(*flags):
        return {each["name"]: each["role"] for each in command_json("inspect", "rows.csv", *flags)["columns"]}

    assert [name for name, role in roles("--label", "A,B", "--task", "regression").items() if role == "label"] == [
        "A,B"
    ]
    assert [roles("--label", "B,A")[name] for name in ("A", "B", "click")] == ["label", "label", "ignored"]
    assert roles("--label", "B,A", "--dense", "click")["click"] == "dense"


def test_a_stratified_split_holds_out_its_share_of_each_combination():
    rows = pd.DataFrame({"a": [1] * 20 + [0] * 980, "b": [1] * 10 + [None] * 100 + [0] * 890, "shop": [*"xy"] * 500})
    flags = ("--label", "a,b", "--split", "stratified", "--max-steps", 1)
    result = command("train", saved("rows.csv", rows), *flags, "--json")
    assert "a: 2.0% positive" in result.stderr
    assert "b: 1.1% positive, missing in 90 rows" in result.stderr
    assert json.loads(result.stdout)["best"]["valid_rows_b"] == 90


def test_evaluate_breaks_each_label_down(shop):
    command("train", shop, *LABELS, *SMALL, "--epochs", 3, "--lr", 0.02, "--out", "run")
    flags = ("evaluate", "run", shop, "--by", "shop", "--group", "shop", "--importance")
    report = command_json(*flags)
    assert sum(each["tasks"]["watch"]["rows"] for each in report["by"]) == report["tasks"]["watch"]["rows"]
    assert [each["grouped_auc"] is not None for each in report["tasks"].values()] == [True, True, False, False]
    assert all(each["loss_rise"] > 0.3 for each in report["importance"])
    assert "watch by shop" in command(*flags).stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--label a,b", "rows.csv:4: the labels a, b are all missing"),
        ("--label a,a", 'column "a" is named twice'),
        ("--label a,d", 'has no column "d"'),
        ("--label a,b --task binary,binary,binary", "--task has 3 values, but there are 2 labels"),
        ("--label a,b --task binary,regresion", "Did you mean regression?"),
        ("--label a,b --label-weight 1", "--label-weight has 1 value, but there are 2 labels"),
        ("--label a,b --label-weight 1,-1", "--label-weight must be at least 0"),
        ("--label a,b --label-weight 0,0", "cannot be 0 for all"),
        ("--label a --label-weight 2", "but there is one"),
        ("--label a,b --classes no,yes", "--classes must say whose they are"),
        ("--label a,b --task binary,regression --classes b=no,yes", '--classes does not apply to the label "b"'),
        ("--label a --classes x,y,z", "--classes must be two labels"),
        ("--label a,b --keep-negatives 0.5", "--keep-negatives needs a single label"),
        ("--label a,c --on-bad-rows skip", 'the label "c" is missing in all training rows'),
        ("--label a,c --task binary,multiclass", 'the label "c" has no class'),
        ("--label x --task multiclass", "has over 1,000 classes"),
        ("--label x --task soft-binary", "must be from 0 to 1"),
        ("--label a,b --on-bad-rows skip --select valid_auc", "--select must be one of"),
        ("--label a,b --on-bad-rows skip --select valid_loss --valid-fraction 0", "--select needs validation rows"),
    ],
)
def test_what_cannot_be_trained_is_refused_by_name(flags, message):
    write("rows.csv", "a,b,c,x,shop\n1,0,,0,p\n0,,,1,q\n,,,2,p\n" + "".join(f"0,1,,{x},q\n" for x in range(1100)))
    assert message in command("train", "rows.csv", *flags.split(), status=2).stderr
