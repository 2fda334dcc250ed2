"""Lists of ids are read alike, whatever parts them."""

import re

import numpy as np
import pandas as pd
import pytest

from support import command, command_json, command_predictions, write

QUICK = ("--model", "lr", "--epochs", 1, "--batch-size", 32, "--threads", 1)
RANDOM = np.random.default_rng(0)
LISTS = [RANDOM.integers(100, 160, RANDOM.integers(1, 5)).tolist() for _ in range(300)]
LABELS = RANDOM.integers(0, 2, len(LISTS))


def joined(mark, around="{}", item="{}"):
    return lambda ids: around.format(mark.join(map(item.format, ids)))


GUESSED = {
    **{repr(mark): joined(mark) for mark in (",", ", ", " ", ";", "^", "\t", "\n", "\x02", "||")},
    "tuple": lambda ids: str(tuple(ids)),
    "PostgreSQL": joined(",", "{{{}}}"),
    "NumPy": lambda ids: str(np.array(ids)),
    "NumPy's repr": lambda ids: repr(np.array(ids, dtype=np.int32)),
    "NumPy's scalars": joined(", ", "[{}]", "np.int64({})"),
    "semicolons in brackets": joined(";", "[{}]"),
    "Spark": joined(", ", "WrappedArray({})"),
}
NAMED = {repr(mark): joined(mark) for mark in (":", "/", "#", "-", "_")}


def saved(name, cells, column="seen", **others):
    labels = np.resize(LABELS, len(cells))
    pd.DataFrame({"label": labels, column: cells, **others}).to_csv(name, index=False, sep="\t")
    return name


def report(name, *flags):
    return command_json("inspect", name, *flags)["columns"][1]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipes")
    command("train", saved(folder / "rows.tsv", [*map(joined("|"), LISTS)]), *QUICK, "--out", folder / "run")
    return command_predictions(folder / "run", folder / "rows.tsv")


@pytest.mark.parametrize("form", [*GUESSED, *NAMED])
def test_a_form_gives_the_model_that_pipes_give_and_that_model_reads_typed_lists(form, expected):
    saved("rows.tsv", [*map((GUESSED | NAMED)[form], LISTS)])
    command("train", "rows.tsv", *QUICK, *(("--multi", "seen") if form in NAMED else ()), "--out", "run")
    pd.DataFrame({"seen": LISTS}).to_json("typed.jsonl", orient="records", lines=True)
    for name in ("rows.tsv", "typed.jsonl"):
        np.testing.assert_array_equal(command_predictions("run", name), expected)


@pytest.mark.parametrize("form", [joined(",", item="i{}"), joined(" ", item="i{}"), joined(" ", "[{}]", "i{}")])
def test_lists_of_words_are_guessed_too(form):
    column = report(saved("rows.tsv", [*map(form, LISTS)]))
    assert (column["role"], column["distinct"]) == ("multi", 60)


def test_few_lists_that_look_like_numbers_need_a_name_or_the_flag():
    cells = ["101,152", "152", "101,152,133"]
    assert report(saved("rows.tsv", cells))["role"] == "dense"
    assert report("rows.tsv", "--multi", "seen")["distinct"] == 3
    assert command_json("inspect", "rows.tsv", "--multi", "seen", "--head", 1)["head"][0]["seen"] == "101,152"
    assert report(saved("rows.tsv", cells, "item_ids"))["distinct"] == 3


def test_a_delimiter_that_few_rows_have_is_found():
    assert report(saved("rows.tsv", ["a"] * 99 + ["b,a"]), "--multi", "seen")["distinct"] == 2


def test_commas_in_lists_do_not_decide_the_decimal_mark():
    saved("rows.tsv", ["12,5", "7", "3,12"], price=["1.125", "2.250", "3.375"])
    assert command_json("inspect", "rows.tsv", "--multi", "seen")["columns"][2]["max"] == 3.375


@pytest.mark.parametrize(
    ("role", "cells"),
    [
        ("dense", [f"{n:,}" for n in RANDOM.integers(1, 5_000_000, 300)]),
        ("dense", [f"{n:,}".replace(",", " ") for n in RANDOM.integers(100_000, 999_999, 300)]),
        ("dense", [f"{n:.2f}".replace(".", ",") for n in RANDOM.random(300) * 50]),
        ("dense", ["950", *(f"{n},500,999" for n in range(100, 400))]),
        ("sparse", ["Paris, France", "New York, NY", "Rome"] * 100),
        ("sparse", ["(direct)", "(not set)"] * 100),
        ("sparse", ["(40.7, -74.0)", "(48.9, 2.4)"] * 100),
        ("sparse", ["Windows 10", "Mac OS X 10", "Linux"] * 100),
    ],
)
def test_numbers_and_names_with_such_marks_are_no_lists(role, cells):
    assert report(saved("rows.tsv", cells))["role"] == role


def test_lists_that_numpy_has_shortened_draw_a_warning():
    assert "NumPy has shortened" in command("inspect", saved("rows.tsv", ["[1 2]", str(np.arange(2000))])).stderr


def test_a_list_is_cut_at_its_cap_or_at_the_limit_and_the_advice_can_be_followed():
    saved("rows.tsv", ["|".join(map(str, range(5000 if row == 5 else 3))) for row in range(100)])
    assert "over 4096 ids in 1 row" in command("train", "rows.tsv", *QUICK).stderr
    assert report("rows.tsv")["distinct"] == 3 + 4096
    said = command("train", "rows.tsv", *QUICK, "--multi", "seen=8").stderr
    assert "over 8 ids in 1 row" in said
    assert report("rows.tsv", "--multi", re.search(r'--multi as "(.+)"', said)[1])["distinct"] == 3 + 16
    assert '"seen=4096"' in command("inspect", "rows.tsv", "--multi", "seen=3000").stderr
    assert "No row can have more" in command("inspect", "rows.tsv", "--multi", "seen=4096").stderr


def test_lists_that_are_all_long_are_kept_whole():
    write("rows.csv", "label,seen\n" + "".join(f"{n % 2},{'|'.join(map(str, range(n)))}\n" for n in range(2, 300)))
    assert "left out" not in command("inspect", "rows.csv").stderr
