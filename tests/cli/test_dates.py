"""Dates in the usual spellings give the hours and weekdays that ISO dates give."""

import datetime
import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support import SHOAL, command, command_json, command_predictions, write

QUICK = ("--model", "lr", "--epochs", 1, "--batch-size", 32, "--threads", 1)
RANDOM = np.random.default_rng(0)
TIMES = [datetime.datetime(2024, 2, 20) + datetime.timedelta(minutes=int(n)) for n in RANDOM.integers(0, 40_000, 300)]
LABELS = RANDOM.integers(0, 2, len(TIMES))

SPELLINGS = [
    *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%-m/%-d/%y %-H:%M", "%-m/%-d/%Y, %-I:%M:%S\u202f%p", "%d/%m/%y %H:%M"),
    *("%d.%m.%Y %H:%M:%S", "%d.%m.%y %H.%M", "%-d. %-m. %Y %H:%M", "%d-%m-%Y %H:%M:%S,123", "%Y.%m.%d %H:%M"),
    *("%d %b %Y %H:%M", "%d-%^b-%y %I.%M.%S.000000 %p", "%B %-dth, %Y at %-I:%M %P", "%A, %B %-d, %Y %I:%M %p"),
    *("%d%^b%Y:%H:%M:%S", "[%d/%b/%Y:%H:%M:%S +0000]", "%a, %d %b %Y %H:%M:%S GMT", "%a %b %e %H:%M:%S %Y"),
    *("%a %b %d %H:%M:%S +0000 %Y", "%Y-%m-%d %I:%M %p", "%Y-%m-%d %H", "%Y-%m-%d %H:%M:%S +0000 UTC"),
    *("%Y年%-m月%-d日 %H:%M", "%Y%m%d%H", "%Y%m%d%H.0", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%SZ", "%y%m%d%H"),
]
ZONES = {
    "%a, %d %b %Y %H:%M:%S -0330": -3.5,
    "%a, %d %b %Y %H:%M:%S PST": -8,
    "%d/%b/%Y:%H:%M:%S +0200": 2,
    "%a %b %d %Y %H:%M:%S GMT+0100 (Central European Time)": 1,
    "%d.%m.%Y %H:%M CEST": 2,
    "%a %b %d %H:%M:%S PDT %Y": -7,
    "%a %b %d %H:%M:%S +0100 %Y": 1,
    "%Y-%m-%dT%H:%M:%S+01:00[Europe/Paris]": 1,
}


def spelled(name, spelling, times=TIMES, column="timestamp"):
    labels = np.resize(LABELS, len(times))
    pd.DataFrame({"label": labels, column: [time.strftime(spelling) for time in times]}).to_csv(name, index=False)
    return name


def stored(run):
    return json.loads(Path(run, "model", "model.json").read_text())["columns"][1]


def role(name, *flags):
    return command_json("inspect", name, *flags)["columns"][1]["role"]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("iso")
    command("train", spelled(folder / "iso.csv", "%Y-%m-%d %H:%M"), *QUICK, "--out", folder / "run")
    assert "time_format" not in stored(folder / "run")
    return command_predictions(folder / "run", folder / "iso.csv")


@pytest.mark.parametrize("spelling", [*SPELLINGS, *ZONES])
def test_a_spelling_gives_the_model_of_iso_dates_and_that_model_reads_both(spelling, expected):
    local = [time + datetime.timedelta(hours=ZONES.get(spelling, 0)) for time in TIMES]
    assert "warning" not in command("train", spelled("rows.csv", spelling, local), *QUICK, "--out", "run").stderr
    for name in ("rows.csv", spelled("iso.csv", "%Y-%m-%dT%H:%M:%S")):
        np.testing.assert_array_equal(command_predictions("run", name), expected)


def test_a_model_keeps_its_format_for_dates_that_could_be_read_either_way():
    command("train", spelled("rows.csv", "%d/%m/%Y %H:%M"), *QUICK, "--out", "run")
    assert stored("run")["time_format"] == "%d/%m/%Y"
    pd.DataFrame({"timestamp": pd.to_datetime(["2024-03-02"])}).to_parquet("typed.parquet")
    same = write("new.csv", "timestamp\n02/03/2024\n2/3/2024 0:30\n2024-03-02\n1709337600\n")
    assert len({*command_predictions("run", same), *command_predictions("run", "typed.parquet")}) == 1
    said = command("predict", "run", write("other.csv", "timestamp\n03/25/2024\n30/02/2024\n")).stderr
    assert "has no time in 2 rows" in said
    assert "%d/%m/%Y" in said


def test_dates_that_do_not_tell_the_day_from_the_month_draw_a_message_that_can_be_followed():
    early = [time for time in TIMES if time.day <= 12]
    spelled("rows.csv", "%d/%m/%Y %H:%M", early)
    advice = '--time as "timestamp=%d/%m/%Y" or "timestamp=%m/%d/%Y"'
    for result in (command("inspect", "rows.csv"), command("train", "rows.csv", "--time", "timestamp", status=2)):
        assert "cannot be told apart" in result.stderr
        assert advice in result.stderr
    assert role("rows.csv") == "sparse"
    command("train", "rows.csv", "--time", "timestamp=%d/%m/%Y", *QUICK, "--out", "named")
    command("train", spelled("iso.csv", "%F %T", early), *QUICK, "--out", "iso")
    np.testing.assert_array_equal(command_predictions("named", "rows.csv"), command_predictions("iso", "iso.csv"))
    assert "the format for --time" in command("inspect", "rows.csv", "--time", "timestamp=%d/%m", status=2).stderr


@pytest.mark.parametrize(
    "cells",
    ["13/01/2024\n1,14/01/2024\n1,01/13/2024" + "\n1,01/02/2024" * 40, "24/03/05\n1,24/03/06"],
    ids=["mixed", "year first"],
)
def test_other_unclear_dates_are_not_read_in_silence(cells):
    assert "cannot be told apart" in command("inspect", write("rows.csv", f"label,day\n0,{cells}\n")).stderr


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%y"])
def test_a_sorted_log_is_read_on_until_a_date_tells_its_format(spelling):
    times = [datetime.datetime(2024, 3, 1) + datetime.timedelta(minutes=3 * i) for i in range(7000)]
    command("train", spelled("rows.csv", f"{spelling} %H:%M", times), *QUICK, "--max-steps", 1, "--out", "run")
    assert stored("run")["time_format"] == spelling
    piped = subprocess.run(
        [SHOAL, "inspect", "-"], input=Path("rows.csv").read_text(), capture_output=True, text=True, timeout=120
    )
    assert "7,000 rows" in piped.stdout
    assert "cannot be told apart" in piped.stderr


@pytest.mark.parametrize(
    ("spelling", "given"), [("%H:%M %d/%m/%Y", "%H:%M %d/%m/%Y"), ("%F %T Asia/Kolkata", "%Y-%m-%d %T %Z")]
)
def test_an_unusual_spelling_draws_a_warning_and_can_be_given(spelling, given, expected):
    assert "in no one format that Shoal knows" in command("inspect", spelled("rows.csv", spelling)).stderr
    command("train", "rows.csv", "--time", f"timestamp={given}", *QUICK, "--out", "run")
    np.testing.assert_array_equal(command_predictions("run", "rows.csv"), expected)


def test_rows_are_split_by_dates_in_any_spelling():
    reports = [
        command_json("train", spelled("rows.csv", spelling), *QUICK, "--split", "time:timestamp")["best"]
        for spelling in ("%F %T", "%d %b %Y %H:%M")
    ]
    assert reports[0] == reports[1]


def test_a_few_cells_that_are_no_dates_are_counted():
    write("rows.csv", Path(spelled("rows.csv", "%d.%m.%Y")).read_text() + "1,unknown\n")
    assert role("rows.csv") == "time"
    assert "has no time in 1 row" in command("inspect", "rows.csv").stderr


def test_numbers_are_dates_only_with_a_name_or_with_many_hours():
    assert role(spelled("rows.csv", "%Y%m%d", column="date")) == "time"
    assert role(spelled("rows.csv", "%Y%m%d%H", column="shown")) == "time"
    assert role(spelled("rows.csv", "%Y%m%d", column="batch")) == "sparse"
    assert role("rows.csv", "--time", "batch") == "time"
    assert role(spelled("rows.csv", "%Y%m%d%H", column="order_id")) == "sparse"
    assert role(spelled("rows.csv", "%-m.%-d.%y", column="release")) == "sparse"


def test_a_wrong_compact_date_is_not_taken_for_a_count_of_seconds():
    command("train", spelled("rows.csv", "%Y%m%d%H"), *QUICK, "--out", "run")
    assert "has no time in 1 row" in command("predict", "run", write("new.csv", "timestamp\n2024023117\n")).stderr


def test_later_dates_tell_the_format_of_an_ignored_column_that_splits_the_rows():
    rows = "1,a,01/02/2024\n0,b,01/02/2024\n" * 1500 + "1,a,13/02/2024\n0,b,13/02/2024\n" * 200
    write("rows.csv", "label,shop,day\n" + rows)
    command("train", "rows.csv", *QUICK, "--ignore", "day", "--split", "time:day", "--out", "run")
    assert json.loads(Path("run/model/model.json").read_text())["columns"][2]["time_format"] == "%d/%m/%Y"
