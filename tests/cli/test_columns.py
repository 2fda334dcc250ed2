"""Roles, preprocessing and sampling, from the command."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support import command, command_json, command_predictions, outcome, write

ROWS = 4000
SMALL = ("--dim", 4, "--hidden", 8, "--threads", 1)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def saved(name, **columns):
    pd.DataFrame(columns).to_csv(name, index=False)
    return name


def test_roles_are_guessed_from_names_and_values(random):
    columns = {
        "label": ("label", random.integers(0, 2, ROWS)),
        "row": ("ignored", np.arange(ROWS)),
        "request": ("ignored", [f"r{i * 7919}" for i in range(ROWS)]),
        "visitor": ("sparse", [f"v{i % 2500}" for i in range(ROWS)]),
        "user": ("sparse", random.integers(0, 50, ROWS)),
        "model": ("sparse", random.choice([15704, 15706, 20362], ROWS)),
        "clicks_per_user": ("dense", random.integers(0, 50, ROWS)),
        "score": ("dense", random.random(ROWS)),
        "genres": ("multi", random.choice(["Action|Comedy", "Drama"], ROWS)),
        "seen": ("multi", random.choice(["1,20,3", "4"], ROWS)),
        "at": ("time", random.choice(["2024-01-02T03:04:05Z", "2024/1/3 4:05"], ROWS)),
        "created_at": ("time", random.integers(1.6e12, 1.7e12, ROWS)),
        "sample_weight": ("weight", random.random(ROWS)),
        "weight": ("dense", random.random(ROWS)),
    }
    saved("rows.csv", **{name: values for name, (_, values) in columns.items()}, v=[[0.5, 1]] * ROWS)
    expected = {**{name: role for name, (role, _) in columns.items()}, "v[0]": "dense", "v[1]": "dense"}
    assert {each["name"]: each["role"] for each in command_json("inspect", "rows.csv")["columns"]} == expected
    assert (
        'column "request" is unique in every row'
        in command("train", "rows.csv", *SMALL, "--epochs", 1, "--out", "run").stderr
    )
    assert {
        each["name"]: each["role"] for each in json.loads(Path("run/model/model.json").read_text())["columns"]
    } == expected


def test_a_unique_column_that_is_left_out_changes_nothing_and_can_be_kept(clicks, run):
    frame = pd.read_csv(clicks, dtype=str)
    frame.assign(id=[f"r{i}" for i in range(len(frame))])[["id", *frame]].to_csv("rows.csv", index=False)
    command("train", "rows.csv", "--max-steps", 5, "--out", "run")
    command("train", "rows.csv", "--epochs", 1, "--out", "run", "--resume")
    np.testing.assert_array_equal(command_predictions("run", clicks), command_predictions(run, clicks))
    assert "unique" not in command("train", "rows.csv", "--sparse", "id", "--max-steps", 1).stderr


def test_each_id_of_a_list_is_learnt_and_their_order_does_not_count(random):
    lists = [random.choice(40, random.integers(1, 5), replace=False) for _ in range(ROWS)]
    saved(
        "rows.csv", label=[int(min(ids) < 8) for ids in lists], tags=["|".join(f"t{i}" for i in ids) for ids in lists]
    )
    assert (
        command_json("train", "rows.csv", *SMALL, "--batch-size", 32, "--epochs", 4, "--out", "run")["best"][
            "valid_auc"
        ]
        > 0.98
    )
    scores = command_predictions(
        "run", write("new.csv", "tags\nt1|t30|t31\nt31| t30 ||t1\n\"['t30', 't1', 't31']\"\nt30|t31\n")
    )
    np.testing.assert_allclose(scores[1:3], scores[0], atol=1e-6)
    assert scores[0] > 0.5 > scores[3]
    assert (
        'over 2 ids in 3 rows, and the rest were left out. To keep more, train with --multi as "tags=4"'
        in command("inspect", "new.csv", "--multi", "tags=2").stderr
    )


def test_a_time_counts_by_its_hour_and_weekday(random):
    times = pd.to_datetime(random.integers(1.6e9, 1.7e9, ROWS), unit="s")
    saved("rows.csv", label=((times.hour < 6) | (times.day_of_week == 6)).astype(int), at=times)
    assert (
        command_json("train", "rows.csv", *SMALL, "--batch-size", 32, "--epochs", 3, "--out", "run")["best"][
            "valid_auc"
        ]
        > 0.999
    )
    same = "at\n2030-01-06 23:30:00\n2030-01-07T01:10:00+02:00\n1893972600\n1893972600000\n"
    assert len(set(command_predictions("run", write("new.csv", same)))) == 1
    assert "has no time in 1 row" in command("predict", "run", write("bad.csv", "at\n01/02/2024\n")).stderr
    assert "do not start with the year" in command("inspect", "bad.csv").stderr


def test_weights_count_as_repeated_rows_do(random):
    labels, ids, weights = random.integers(0, 2, 60), random.choice(list("abc"), 60), np.tile([0, 1, 2], 20)
    saved("weighted.csv", label=labels, id=ids, w=weights)
    saved("repeated.csv", label=labels.repeat(weights), id=ids.repeat(weights))
    flags = (*SMALL, "--valid-fraction", 0, "--epochs", 5)
    command("train", "weighted.csv", "--weight", "w", *flags, "--out", "weighted")
    command("train", "repeated.csv", *flags, "--out", "repeated")
    np.testing.assert_allclose(
        *(command_predictions(run, "repeated.csv") for run in ("weighted", "repeated")), atol=1e-5
    )
    assert (
        'bad.csv:2: the weight in column "w" is "-1"'
        in command("train", write("bad.csv", "label,x,w\n1,a,-1\n"), "--weight", "w", status=2).stderr
    )


def test_with_fewer_negatives_predictions_keep_the_true_rate(random):
    rates = {"a": 0.02, "b": 0.1, "c": 0.3}
    ids = random.choice(list(rates), 100_000)
    saved("rows.csv", label=(random.random(len(ids)) < [rates[each] for each in ids]).astype(int), id=ids)
    report = command_json("train", "rows.csv", *SMALL, "--keep-negatives", 0.1, "--epochs", 12, "--out", "run")
    assert report["train_rows"] == pytest.approx(90_000 * (0.14 + 0.86 * 0.1), rel=0.03)
    np.testing.assert_allclose(
        command_predictions("run", write("new.csv", "id\na\nb\nc\n")), list(rates.values()), rtol=0.15
    )


@pytest.mark.parametrize(("no", "yes"), [("view", "click"), ("not clicked", "clicked"), ("nein", "ja"), ("a", "b")])
def test_the_word_for_a_click_is_the_positive_label(no, yes):
    assert f'1 is "{yes}"' in command("train", saved("rows.csv", label=[no, yes] * 10, x=0.5), "--epochs", 1).stderr


def test_a_number_that_means_missing_does_so_in_every_format():
    frame = pd.DataFrame({"label": [0, 1] * 20, "x": [-999, 1.5, 2, 3] * 10, "n": [1, -999, 2, 4] * 10})
    frame.mask(frame == -999).to_csv("clean.csv", index=False)
    frame.to_csv("rows.csv", index=False)
    frame.to_parquet("rows.parquet")
    command("train", "rows.parquet", "--na=-999", "--epochs", 1, "--out", "run")
    for name in ("rows.csv", "rows.parquet"):
        np.testing.assert_array_equal(command_predictions("run", name), command_predictions("run", "clean.csv"))


def test_a_vector_keeps_its_points_among_decimal_commas():
    frame = pd.DataFrame({"label": [0, 1] * 20, "x": [0.5, 1.25] * 20, "v": ["[0.319, 2.124]", "[1.5, 0.25]"] * 20})
    frame.to_csv("commas.csv", index=False, sep=";", decimal=",")
    command("train", saved("rows.csv", **frame), "--epochs", 1, "--out", "run")
    np.testing.assert_array_equal(command_predictions("run", "commas.csv"), command_predictions("run", "rows.csv"))
    assert (
        command("predict", "run", write("bad.csv", "x,v\nword,\n1,\n"), "--on-bad-rows", "skip").stdout.split()[1]
        == "nan"
    )


STEPS = ("--impute", "I1=median", "--log", "I1,I2", "--standardize", "I2", "--min-max", "I3", "--buckets", "I1,I4=8")
STEPS += ("--vocabulary", "C3=3", "--hash", "C4=50", "--cross", "C2,I1.bucket", "--split", "stratified")


def test_a_run_with_steps_resumes_to_the_same_bits_and_refuses_other_steps(clicks):
    command("train", clicks, *STEPS, "--epochs", 2, "--out", "steady")
    command("train", clicks, *STEPS, "--max-steps", 7, "--out", "run")
    assert (
        "the preprocessing is"
        in command("train", clicks, *STEPS, "--log", "I5", "--out", "run", "--resume", status=2).stderr
    )
    command("train", clicks, *STEPS, "--epochs", 2, "--out", "run", "--resume")
    assert outcome("run")[0] == outcome("steady")[0]
    command("train", clicks, "--warm-start", "run", "--epochs", 1, "--out", "warm")
    first, second = (json.loads(Path(name, "model/model.json").read_text())["steps"] for name in ("run", "warm"))
    assert first == second
    command("train", clicks, "--warm-start", "run", *STEPS, "--max-steps", 1)
    for flag, column in (("--log", "I5"), ("--dense", "C1")):
        assert (
            f"not trained with {flag} {column}"
            in command("train", clicks, "--warm-start", "run", flag, column, status=2).stderr
        )
    assert [step["name"] for step in first] == [flag[2:] for flag in STEPS[:-2:2]]
