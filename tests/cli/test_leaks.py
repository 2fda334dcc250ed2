"""Training warns of a column that gives the label away, and of no other."""

import re

import numpy as np
import pandas as pd
import pytest

from support import REAL_DATA, command, needs_real_data

QUICK = ("--model", "lr", "--max-steps", 1, "--threads", 1)


def named(*arguments):
    """The columns and labels that the warnings name."""
    return re.findall(r'column "(.*)" gives the label "(.*)" away', command("train", *arguments, *QUICK).stderr)


def honest_rows(rows=3000, rate=0.3):
    rng = np.random.default_rng(0)
    label = (rng.random(rows) < rate).astype(int)
    # The price alone has an AUC of 0.96, and most visits come once.
    price, visit = rng.normal(2.5 * label), rng.integers(0, 10 * rows, rows)
    return pd.DataFrame({"label": label, "price": price.round(3), "visit_id": visit})


def saved(rows):
    rows.to_csv("rows.csv", index=False)
    return "rows.csv"


LEAKS = {
    "a number": lambda rows, rng: 3 * rows["label"] + rng.random(len(rows)),
    "a number in the middle": lambda rows, rng: np.where(rows["label"], 0, rng.choice([-2, 2], len(rows))) + 0.5,
    "a word with a few errors": lambda rows, rng: np.where(rows["label"] ^ (rng.random(len(rows)) < 0.01), "a", "b"),
    "a number for positives": lambda rows, rng: rows["price"].where(rows["label"] == 1),
    "a unique id for positives": lambda rows, rng: np.where(rows["label"], [f"o{i}" for i in rows.index], ""),
    "a list for positives": lambda rows, rng: np.where(rows["label"], [f"a{i}|b" for i in rows.index], ""),
    "a time for positives": lambda rows, rng: np.where(rows["label"], "2024-03-05 10:00:00", ""),
}


@pytest.mark.parametrize("kind", LEAKS)
def test_a_column_that_gives_the_label_away_is_named_once(kind):
    rows = honest_rows()
    assert named(saved(rows.assign(after=LEAKS[kind](rows, np.random.default_rng(1))))) == [("after", "label")]


def test_the_warning_says_what_to_do_and_that_ends_it():
    rows = honest_rows()
    saved(rows.assign(after=rows["label"] + 0.5))
    assert "leave it out with --ignore" in command("train", "rows.csv", *QUICK).stderr
    assert named("rows.csv", "--ignore", "after") == []


@pytest.mark.parametrize("flags", [(), ("--memory-limit", "64MB"), ("--keep-negatives", 0.1)])
def test_a_rare_class_is_searched_for(flags):
    rows = honest_rows(40_000, rate=0.001)
    assert named(saved(rows.assign(after=rows["price"].where(rows["label"] == 1))), *flags) == [("after", "label")]


def test_each_label_is_judged_by_its_task_on_the_rows_that_have_it():
    rng, rows = np.random.default_rng(1), honest_rows(6000)
    spend, kind = rng.lognormal(0, 3, len(rows)), rng.integers(0, 12, len(rows))
    rows = rows.assign(spend=np.where(rows["label"], spend, np.nan), kind=kind, tax=spend / 5, shelf_id=kind * 5 % 12)
    # An estimate with a correlation of 0.96 is good, but no leak.
    rows["estimate"] = np.log(spend) + rng.normal(0, 0.9, len(rows))
    flags = ("--label", "label,spend,kind", "--task", "binary,regression,multiclass")
    assert named(saved(rows), *flags) == [("tax", "spend"), ("shelf_id", "kind")]


def test_ids_that_are_unique_are_not_named():
    assert named(saved(honest_rows().assign(row_id=range(3000))), "--sparse", "row_id") == []


def test_copies_of_rows_do_not_predict_one_another():
    rows = honest_rows(1000, rate=0.05)
    oversampled = pd.concat([rows, *[rows[rows["label"] == 1]] * 20])
    assert named(saved(oversampled)) == []
    assert named(saved(oversampled.assign(after=oversampled["label"] + 0.5))) == [("after", "label")]


def test_too_few_rows_or_positives_prove_nothing():
    few = honest_rows(20)
    for rows in (few, pd.concat([few] * 100), honest_rows(rate=0.002)):
        assert named(saved(rows.assign(after=rows["label"] + 0.5))) == []


def test_generated_rows_have_no_leak(clicks):
    assert named(clicks) == []


@needs_real_data
@pytest.mark.parametrize(
    ("file", "label", "leaks"),
    [
        ("talkingdata/train_sample.csv.gz", "is_attributed", ["attributed_time"]),
        ("movielens/train.csv.gz", "liked", ["rating"]),
        ("amazon-employee/train.csv.gz", "ACTION", []),
        ("avazu/train.csv.gz", "click", []),
        ("book-crossing/ratings.csv.gz", "label", []),
        ("adult/adult.data.gz", "col15", []),
        ("elec2/elec.csv.gz", "class", []),
    ],
)
def test_real_data_has_only_its_known_leaks(file, label, leaks):
    assert named(REAL_DATA / file, "--label", label) == [(leak, label) for leak in leaks]
