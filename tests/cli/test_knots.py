"""`--knots`, through the command."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from ranks import train
from support import (
    TWENTY_SGD_STEPS,
    command,
    command_json,
    command_predictions,
    needs_hosts,
    outcome,
    strategy,
    write,
)

SMALL = ("--hidden", 16, "--dim", 2)
FAST = ("--batch-size", 100, "--threads", 1, "--lr", 0.01)
STILL = ("--optimizer", "sgd", "--lr", 1e-12, "--sparse-optimizer", "sgd", "--sparse-lr", 1e-12, "--max-steps", 1)


def stripes(name, seed=0, rows=3000, **changes):
    """The label changes with every fifth year of age, and is 1 where the age is missing. A change of None drops."""
    rng = np.random.default_rng(seed)
    age = np.where(rng.random(rows) < 0.1, np.nan, rng.uniform(20, 60, rows).round(2))
    columns = {
        "label": (np.isnan(age) | (age // 5 % 2 == 1)).astype(int),
        "price": rng.gamma(2, 10, rows).round(2),
        "age": age,
        "shop": rng.choice(list("abc"), rows),
        "tags": rng.choice(["x", "x|y", "y|z|w"], rows),
        **changes,
    }
    pd.DataFrame({key: values for key, values in columns.items() if values is not None}).to_csv(name, index=False)
    return name


def knots_of(run):
    columns = json.loads(Path(run, "model", "model.json").read_text())["columns"]
    return {column["name"]: column["knots"] for column in columns if "knots" in column}


def slopes_of(run):
    return load_file(Path(run, "model", "layers.safetensors"))["knots.slopes"]


@pytest.mark.parametrize("model", [("--model", "lr"), SMALL], ids=["lr", "deepfm"])
def test_knots_learn_what_the_scaled_value_does_not_tell(model):
    flags = ("train", stripes("rows.csv"), *model, *FAST, "--epochs", 8)
    assert command_json(*flags)["best"]["valid_auc"] < 0.8
    assert command_json(*flags, "--knots", 32, "--out", "run")["best"]["valid_auc"] > 0.97
    predictions = command_predictions("run", stripes("new.csv", 1))
    missing = pd.read_csv("new.csv")["age"].isna()
    assert predictions[missing].mean() > 0.6
    analysis = command_json("evaluate", "run", "new.csv", "--importance")
    assert analysis["auc"] > 0.97
    assert analysis["importance"][0]["column"] == "age"


def test_knots_lie_at_quantiles_of_rows_and_of_distinct_values_after_the_steps():
    values = [0] * 92 + [1, 2, 3, 4, 5, 6, 7, 8]
    write("rows.csv", "label,x,y\n" + "".join(f"{i % 2},{x},{x}\n" for i, x in enumerate(values)))
    flags = ("--dense", "x,y", "--min-max", "y", "--valid-fraction", 0, "--model", "lr")
    command("train", "rows.csv", *flags, "--knots", 3, "--out", "few")
    assert knots_of("few") == {"x": [0, 4, 8], "y": [0, 0.5, 1]}
    write("rows.csv", "label,x,y\n" + "".join(f"{i % 2},{x},{-x}\n" for i, x in enumerate(values + [1] * 101)))
    command("train", "rows.csv", *flags, "--knots", 3, "--out", "more")
    assert knots_of("more") == {"x": [0, 1, 4, 8], "y": [0, 0.5, 0.875, 1]}


def test_workers_servers_and_rows_on_disk_give_the_same_model():
    flags = ("train", stripes("rows.csv"), *SMALL, "--knots", 8, "--min-count", 2, *TWENTY_SGD_STEPS, "--threads", 1)
    command(*flags, "--out", "alone")
    assert "on disk" in command(*flags, "--memory-limit", "64MB", "--out", "disk").stderr
    assert outcome("disk") == outcome("alone")
    for run, others in {"three": (), "servers": strategy("ps-sync", "ps-sync")}.items():
        command(*flags, "--workers", 3, *others, "--out", run)
        assert knots_of(run) == knots_of("alone")
        np.testing.assert_allclose(slopes_of(run), slopes_of("alone"), atol=1e-6)


@needs_hosts
def test_three_hosts_fit_the_same_knots_on_a_sample_of_many_rows(network):
    flags = (stripes("rows.csv", rows=70_000, tags=None), "--model", "lr", "--knots", 8, "--valid-fraction", 0.01)
    command("train", *flags, *TWENTY_SGD_STEPS, "--out", "alone")
    train(network, *flags, *TWENTY_SGD_STEPS, "--out", "spread")
    assert knots_of("spread") == knots_of("alone")
    np.testing.assert_allclose(slopes_of("spread"), slopes_of("alone"), atol=1e-6)


def test_a_resumed_run_ends_as_an_unbroken_one_and_must_have_its_knots():
    flags = ("train", stripes("rows.csv"), *SMALL, *FAST, "--knots", 8)
    command(*flags, "--epochs", 2, "--out", "whole")
    command(*flags, "--epochs", 1, "--out", "parts")
    again = ("--epochs", 2, "--out", "parts", "--resume")
    assert "--knots is 9, but was 8" in command(*flags[:-1], 9, *again, status=2).stderr
    command(*flags, *again)
    assert outcome("parts") == outcome("whole")


@pytest.mark.parametrize("model", [("--model", "lr"), SMALL, ("--model", "dcnv2", *SMALL)], ids=lambda flags: flags[1])
def test_in_a_warm_start_knots_stay_with_their_columns(model):
    first = stripes("0.csv", price=None, size=7.5)
    command("train", first, *model, *FAST, "--knots", 16, "--epochs", 3, "--out", "0")
    assert knots_of("0")["size"] == [7.5]
    second = stripes("1.csv", 1, size=7.5)
    before = command_predictions("0", second)
    assert before.std() > 0.1

    # The new column comes before the others.
    flags = ("train", second, "--warm-start", "0", "--dense", "price")
    command(*flags, *STILL, "--out", "added")
    assert knots_of("added") == {**knots_of("0"), "price": knots_of("added")["price"]}
    np.testing.assert_allclose(command_predictions("added", second), before, atol=1e-5)
    assert "with its optimizers' state" in command(*flags, *FAST, "--epochs", 1, "--out", "1").stderr

    third = stripes("2.csv", 2, size=np.arange(3000) / 4)
    command("train", third, "--warm-start", "1", "--ignore", "price", *STILL, "--out", "2")
    assert len(knots_of("2")["size"]) >= 16
    assert knots_of("2")["age"] == knots_of("0")["age"]
    names = list(knots_of("1")), list(knots_of("2"))
    np.testing.assert_allclose(slopes_of("2")[names[1].index("age")], slopes_of("1")[names[0].index("age")], atol=1e-9)
    assert "cannot change that to 8" in command(*flags, "--knots", 8, status=2).stderr


def test_an_fnn_that_starts_from_an_fm_has_its_own_number_of_knots():
    flags = ("train", stripes("rows.csv", rows=500), "--max-steps", 1)
    command(*flags, "--model", "fm", "--knots", 16, "--out", "fm")
    command(*flags, "--model", "fnn", "--hidden", 4, "--knots", 2, "--warm-start", "fm", "--out", "fnn")
    assert len(knots_of("fnn")["age"]) == 2


def test_frozen_parts_keep_their_slopes():
    flags = ("train", stripes("rows.csv"), *FAST, "--knots", 4, "--max-steps", 3)
    command(*flags, "--model", "fm", "--freeze", "wide", "--out", "fm")
    assert not slopes_of("fm").any()
    command(*flags, *SMALL, "--out", "0")
    command("train", "rows.csv", "--warm-start", "0", "--freeze", "deep", "--max-steps", 3, "--out", "1")
    np.testing.assert_array_equal(slopes_of("1"), slopes_of("0"))


def test_knots_that_make_no_sense_are_refused_or_warned_of():
    for count in (-1, 1, 1025):
        error = command("train", stripes("rows.csv", rows=50), "--knots", count, status=2).stderr
        assert "--knots must be 0, or from 2 to 1024" in error
    log = command("train", "rows.csv", "--ignore", "age,price", "--knots", 4, "--epochs", 1).stderr
    assert "--knots has no effect" in log
