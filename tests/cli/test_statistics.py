"""Counts and label rates as inputs. tests/cpp/prepare/statistics_test.cpp checks their values."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ranks import train
from support import (
    TWENTY_SGD_STEPS,
    checkpoint_steps,
    command,
    command_json,
    command_predictions,
    needs_hosts,
    outcome,
    snapshot,
    strategy,
    write,
)

SMALL = ("--dim", 2, "--hidden", 8, "--batch-size", 128)


def visits(name="rows.csv", rows=3000, seed=0, is_noise=False, ids=20):
    """Only the pair of user and item tells of the label."""
    rng = np.random.default_rng(seed)
    users, items = rng.integers(0, ids, (2, rows))
    likes = np.random.default_rng(0).random((ids, ids)) < 0.5
    chance = 0.5 if is_noise else np.where(likes[users, items], 0.9, 0.1)
    frame = pd.DataFrame({"label": (rng.random(rows) < chance).astype(int)})
    frame["user"], frame["item"] = [f"u{each}" for each in users], [f"i{each}" for each in items]
    frame["price"], frame["day"] = rng.random(rows).round(4), rng.integers(0, 30, rows)
    frame.to_csv(name, index=False)
    return name


def stored(run):
    return json.loads(Path(run, "model/model.json").read_text())["statistics"]


@pytest.mark.parametrize("model", ["lr", "fm", "deepfm", "dlrm"])
def test_a_cross_tells_what_its_columns_do_not_and_the_saved_model_repeats_validation(model):
    flags = ("--model", model, "--batch-size", 64, "--lr", 0.02, "--epochs", 1, "--out", "run")
    valid = visits("valid.csv", 1000, seed=1)
    best = command_json("train", visits(), "--valid", valid, "--statistics", "user+item", *flags)["best"]
    # Knowing every pair would give 0.9.
    assert best["valid_auc"] > 0.85
    assert command_json("evaluate", "run", valid)["logloss"] == pytest.approx(best["valid_logloss"], rel=1e-5)


@pytest.mark.parametrize(
    ("split", "trains_ids"), [("random", False), ("random", True), ("time:day", False), ("group:user", False)]
)
def test_pure_noise_is_not_learned_through_the_statistics(split, trains_ids):
    rows, test = visits(rows=6000, is_noise=True, ids=60), visits("test.csv", 4000, seed=1, is_noise=True, ids=60)
    flags = (*SMALL, "--lr", 0.01, "--epochs", 2, "--split", split, "--out", "run")
    frozen = () if trains_ids else ("--freeze", "embedding")
    history = command_json("train", rows, "--statistics", "all,pairs,user+item+price", *flags, *frozen)["history"]
    # Most keys of the last cross have one row, so a leak would take the loss close to 0. Ids that train remember their
    # rows from the second epoch on.
    assert history[0 if trains_ids else -1]["train_loss"] > math.log(2) - 0.02
    # The standard error is 0.009.
    assert command_json("evaluate", "run", test)["auc"] == pytest.approx(0.5, abs=0.03)


def test_triples_are_all_crosses_of_three_ids():
    command("train", visits(), *SMALL, "--sparse", "user,item,day", "--statistics", "triples,pairs", "--out", "run")
    assert [each["name"] for each in stored("run")["columns"]] == ["day+item+user", "item+user", "day+user", "day+item"]


def test_beside_a_validation_file_a_split_by_time_chooses_the_folds():
    flags = ("train", visits(), "--valid", visits("later.csv", 500, seed=1), "--max-steps", 1)
    said = command(*flags, *SMALL, "--statistics", "all", "--split", "time:day").stderr
    assert "in 10 blocks of time" in said
    assert "3,000 to train on" in said
    assert "blocks in the order of the rows" in command(*flags, *SMALL, "--statistics", "all", "--split", "time").stderr
    assert "only for the folds of --statistics" in command(*flags, *SMALL, "--split", "time:day", status=2).stderr
    command(*flags, "--model", "auto", "--split", "time:day")


def test_workers_servers_and_rows_on_disk_give_the_same_statistics():
    flags = (visits(), *SMALL, *TWENTY_SGD_STEPS, "--statistics", "all,pairs")
    command("train", *flags, "--threads", 1, "--out", "one")
    command("train", *flags, "--threads", 1, "--memory-limit", "64MB", "--out", "disk")
    assert snapshot("disk/model") == snapshot("one/model")
    command("train", *flags, "--workers", 3, *strategy("ps-sync", "sharded"), "--out", "three")
    assert stored("three") == stored("one")
    np.testing.assert_allclose(*(command_predictions(run, "rows.csv") for run in ("three", "one")), atol=1e-4)


@needs_hosts
@pytest.mark.parametrize("more", [(), ("--split", "time:day"), ("--loss", "listwise", "--group", "user")], ids=str)
def test_three_hosts_count_as_one_does(network, more):
    flags = (visits(), *SMALL, *TWENTY_SGD_STEPS, "--statistics", "all,pairs", *more)
    command("train", *flags, "--out", "alone")
    train(network, *flags, "--out", "spread")
    assert stored("spread") == stored("alone")
    np.testing.assert_allclose(*(command_predictions(run, "rows.csv") for run in ("spread", "alone")), atol=1e-4)


def test_a_warm_start_adds_new_rows_and_counts_anew_those_it_has_seen():
    common = ("--epochs", 1, "--valid-fraction", 0)
    command("train", visits(), *SMALL, *common, "--statistics", "all,pairs", "--out", "first")

    def warm(rows, *flags):
        said = command("train", rows, "--warm-start", "first", *common, *flags, "--out", "next", "--overwrite").stderr
        return said, stored("next")["counted"]

    said, rows = warm(visits("today.csv", 1000, seed=1))
    assert ("adds to the statistics of 3,000 earlier rows" in said, rows) == (True, 4000)
    said, rows = warm("rows.csv")
    assert ("has counted about 100% of these rows" in said, rows) == (True, 3000)
    said, rows = warm("today.csv", "--ignore", "price")
    assert ("cannot tell whether these rows were counted" in said, rows) == (True, 1000)


ONCE = (*SMALL, "--statistics", "all,pairs", "--epochs", 1, "--valid-fraction", 0)


def test_a_warm_start_adds_rows_that_only_look_like_counted_ones():
    flags = (*ONCE, "--ignore", "price")
    command("train", visits(), *flags, "--out", "first")
    # A fifth of these rows are like an earlier one.
    said = command("train", visits("today.csv", 1000, seed=1), *flags, "--warm-start", "first").stderr
    assert "adds to the statistics" in said


def test_a_warm_start_notices_a_repeat_of_the_rare_class_alone():
    rows = pd.read_csv(visits(rows=12_000)).assign(label=lambda each: (each.index % 200 == 0).astype(int))
    rows[:6000].to_csv("first.csv", index=False)
    rows[(rows.index >= 6000) | (rows["label"] == 1)].to_csv("next.csv", index=False)
    command("train", "first.csv", *ONCE, "--out", "first")
    said = command("train", "next.csv", *ONCE, "--warm-start", "first").stderr
    assert re.search(r"note.* has counted about \d+% of the rows without a label of 0", said)


def test_a_warm_start_that_begins_to_use_the_weekday_still_knows_its_rows():
    rows = pd.read_csv(visits(rows=7000, is_noise=True, ids=500))
    rows["at"] = (pd.Timestamp("2024-03-04") + pd.to_timedelta(rows.index / 1000, "D")).floor("s")
    rows[:6000].to_csv("six.csv", index=False)
    rows.to_csv("seven.csv", index=False)
    flags = (*ONCE, "--lr", 0.02)
    assert "its weekday is not used" in command("train", "six.csv", *flags, "--out", "first").stderr
    said = command("train", "seven.csv", *flags, "--warm-start", "first", "--out", "next").stderr
    assert "is not used" not in said
    assert "has counted about 86% of these rows" in said
    assert stored("next")["counted"] == 7000


def test_a_warm_start_can_gain_statistics_without_losing_its_predictions():
    command("train", visits(), *SMALL, "--epochs", 1, "--out", "plain")
    still = ("--optimizer", "sgd", "--sparse-optimizer", "sgd", "--lr", 1e-9, "--sparse-lr", 1e-9, "--max-steps", 1)
    command("train", "rows.csv", "--warm-start", "plain", "--statistics", "pairs", *still, "--out", "next")
    assert [each["name"] for each in stored("next")["columns"]] == ["item+user"]
    np.testing.assert_allclose(*(command_predictions(run, "rows.csv") for run in ("next", "plain")), atol=1e-5)


def test_a_resumed_run_needs_the_same_statistics_and_ends_with_the_same_bytes():
    flags = (*SMALL, "--statistics", "all,pairs", "--keep-negatives", 0.5, "--epochs", 2)
    command("train", visits("before.csv", seed=1), *flags, "--out", "first")
    cold = ("train", visits(), *flags)
    warm = (*cold, "--warm-start", "first")
    command(*warm, "--out", "whole")
    command(*warm, "--max-steps", 10, "--out", "run")
    assert (
        "statistics that the warm start gives is absent" in command(*cold, "--out", "run", "--resume", status=2).stderr
    )
    assert "--statistics is" in command(*warm, "--statistics", "price+day", "--out", "run", "--resume", status=2).stderr
    command(*warm, "--out", "run", "--resume")
    assert outcome("run") == outcome("whole")


def test_checkpoints_share_large_totals_and_can_rebuild_them():
    crosses = "all,pairs,user+price,item+price,user+item+price,user+item+day,day+price,user+day+price,item+day+price"
    flags = ("train", visits(rows=20_000), *SMALL, "--statistics", crosses, "--lr", 0.01, "--validate-every", 3)
    command(*flags, "--max-steps", 9, "--keep-checkpoints", 3, "--out", "run")
    files = [Path(f"run/checkpoints/step-{step:09}/model/statistics.safetensors") for step in checkpoint_steps("run")]
    assert len(files) == 3
    assert len({path.stat().st_ino for path in files}) == 1
    assert not list(Path("run").glob(".shoal-*"))
    files[0].write_bytes(b"cut")
    assert "has been rebuilt" in command(*flags, "--max-steps", 12, "--out", "run", "--resume").stderr
    assert command_json("evaluate", "run", "rows.csv")["auc"] > 0.7


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("usr", 'there is no sparse or dense column "usr". Did you mean'),
        ("user+label", 'there is no sparse or dense column "label"'),
        ("user+USER", "names a column twice"),
        ("user+tags", 'column "tags" is a list'),
        ("pairs", "1,000 statistics at most"),
    ],
)
def test_what_cannot_have_statistics_is_refused_by_name(entry, message):
    more = [f"c{number}" for number in range(50)]
    cells = "".join(f"{row % 2},u{row % 3},a|b,{','.join(more)}\n" for row in range(20))
    write("rows.csv", f"label,user,tags,{','.join(more)}\n{cells}")
    assert message in command("train", "rows.csv", "--multi", "tags", "--statistics", entry, status=2).stderr


def test_statistics_that_name_nothing_are_pointed_out():
    said = command("train", visits(), *SMALL, "--ignore", "item", "--statistics", "pairs", "--max-steps", 1).stderr
    assert "so --statistics has no effect" in said
