"""An hour or a weekday is used only if the training rows cover it."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ranks import train
from support import REAL_DATA, command, command_predictions, needs_hosts, needs_real_data, outcome, write

QUICK = ("--dim", 2, "--hidden", 4, "--epochs", 1, "--threads", 1)
MONDAY = pd.Timestamp("2024-03-04")


def log(name, *stretches, shuffled=False):
    """Saves rows that are spread evenly over stretches of (first hour, hours, rows), from the start of a Monday."""
    rng = np.random.default_rng(0)
    hours = np.concatenate([first + np.arange(rows) * length / rows for first, length, rows in stretches])
    hours = rng.permutation(hours) if shuffled else hours
    rows = pd.DataFrame({"label": rng.integers(0, 2, len(hours)), "shop": rng.choice([*"abc"], len(hours))})
    rows.assign(at=(MONDAY + pd.to_timedelta(hours, "h")).floor("s")).to_csv(name, index=False)
    return name


def unused(run):
    return json.loads(Path(run, "model", "model.json").read_text())["columns"][2].get("unused", [])


def ignored(run):
    """The parts that make no difference to a prediction."""
    times = "shop,at\na,2024-03-04 10:00\na,2024-03-04 15:00\na,2024-03-05 10:00\n"
    first, *others = command_predictions(run, write("times.csv", times))
    return [
        part for part, other in zip(("hour", "weekday"), others, strict=True) if other == pytest.approx(first, 1e-6)
    ]


@pytest.mark.parametrize(
    ("stretches", "expected"),
    [
        ([(0, 24, 2400)], ["weekday"]),
        ([(9, 4, 2400)], ["hour", "weekday"]),
        ([(0, 144, 3000), (144, 0.1, 10)], ["weekday"]),
        ([(0, 168, 3000)], []),
        ([(24 * day + 9, 8, 800) for day in range(3)], ["weekday"]),
        ([(-5000, 5000, 20), (0, 24, 3000)], ["weekday"]),
        ([(0, 48, 96)], []),
    ],
    ids=[
        "a day",
        "a morning",
        "six days and a spill",
        "a week",
        "three working days",
        "a day and wrong clocks",
        "few rows",
    ],
)
def test_a_part_that_is_hardly_covered_is_not_used(stretches, expected):
    said = command("train", log("rows.csv", *stretches), *QUICK, "--out", "run").stderr
    assert re.findall(r'note .* in column "at", so its (\w+) is not used', said) == expected
    assert unused("run") == ignored("run") == expected


def test_weeks_without_weekends_keep_their_weekdays():
    log("rows.csv", *[(168 * week, 120, 1000) for week in range(3)], shuffled=True)
    command("train", "rows.csv", *QUICK, "--out", "run")
    assert unused("run") == ignored("run") == []


def test_only_the_training_rows_count():
    command(
        "train", log("rows.csv", (0, 168, 3000)), *QUICK, "--split", "time", "--valid-fraction", 0.3, "--out", "run"
    )
    assert unused("run") == ["weekday"]


def test_steps_do_not_see_an_unused_part_and_a_missing_time_still_counts():
    steps = ("--vocabulary", "at.weekday", "--cross", "at.weekday,shop")
    command("train", log("rows.csv", (0, 48, 2400)), *steps, *QUICK, "--out", "run")
    assert ignored("run") == ["weekday"]
    write("morning.csv", Path(log("morning.csv", (9, 4, 2400))).read_text() + "1,a,\n" * 100)
    command("train", "morning.csv", *QUICK, "--out", "morning")
    assert len({*command_predictions("morning", write("new.csv", "shop,at\na,2024-03-09 01:00\na,\n"))}) == 2


def test_statistics_do_not_see_an_unused_part():
    flags = ("--statistics", "all,pairs", *QUICK, "--out", "run")
    command("train", log("rows.csv", (0, 48, 2400)), *flags)
    assert ignored("run") == ["weekday"]


def test_a_warm_start_may_begin_to_use_a_part_but_never_stops():
    days = [(0, 24, 2400), (24, 24, 2400), (48, 168, 3000), (216, 3, 500)]
    for number, (stretch, expected) in enumerate(zip(days, (["weekday"], ["weekday"], [], []), strict=True)):
        warm = ("--warm-start", number - 1) if number else ()
        command("train", log(f"{number}.csv", stretch), *QUICK, *warm, "--out", number)
        assert unused(str(number)) == ignored(number) == expected


def test_a_resumed_run_keeps_the_choice_of_its_checkpoint():
    command("train", log("week.csv", (0, 168, 3000)), *QUICK, "--out", "week")
    log("day.csv", (0, 24, 2400))
    for name, start, expected in (("new", (), ["weekday"]), ("warm", ("--warm-start", "week"), [])):
        flags = ("train", "day.csv", *QUICK, "--batch-size", 100)
        command(*flags, *start, "--out", f"{name}-steady")
        command(*flags, *start, "--checkpoint-every", 5, "--max-steps", 10, "--out", name)
        # Without its warm start, the run could not make the same choice again.
        command(*flags, "--resume", "--out", name)
        assert unused(name) == expected
        assert outcome(name)[0] == outcome(f"{name}-steady")[0]


@needs_hosts
def test_hosts_that_each_read_a_few_days_agree(network):
    for run, hours, expected in (("week", 168, []), ("days", 72, ["weekday"])):
        train(network, log("rows.csv", (0, hours, 3000)), *QUICK, "--out", run)
        assert unused(run) == expected


@needs_real_data
def test_one_day_of_talkingdata_predicts_the_rate_of_the_next():
    rows = pd.read_csv(REAL_DATA / "talkingdata/train_sample.csv.gz").drop(columns="attributed_time")
    today, tomorrow = (rows[rows["click_time"].str.startswith(f"2017-11-0{day}")] for day in (7, 8))
    today.to_csv("today.csv", index=False)
    tomorrow.to_csv("tomorrow.csv", index=False)
    command("train", "today.csv", "--label", "is_attributed", "--out", "run")
    mean = command_predictions("run", "tomorrow.csv").mean()
    assert mean == pytest.approx(tomorrow["is_attributed"].mean(), rel=0.25)
