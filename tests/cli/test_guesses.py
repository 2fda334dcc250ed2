"""A guess that the data contradicts stops neither `inspect` nor, for good, `train`. Old runs keep their guesses."""

import numpy as np
import pandas as pd
import pytest

from support import REAL_DATA, ROOT, command, command_json, command_predictions, needs_real_data, write

QUICK = ("--model", "lr", "--max-steps", 1, "--threads", 1)


@pytest.mark.parametrize(
    ("header", "usual", "late", "flags"),
    [
        ("label,x", "1,5", "0,many", ("--sparse", "x")),
        ("label,x", "1,5", "0,unknown", ("--na", "unknown")),
        ("label,x,sample_weight", "1,a,2", "0,b,-1", ("--dense", "sample_weight")),
        ("label,x", '1,"[1, 2]"', '0,"[1, 2, 3]"', ("--multi", "x")),
        ("class,paid", "1,0", "third,1", ("--label", "paid", "--sparse", "class")),
        ("y,x", "1,a", ",b", ("--on-bad-rows", "skip")),
    ],
)
def test_inspect_reports_a_late_cell_that_does_not_fit_and_train_names_a_way_on(header, usual, late, flags):
    write("rows.csv", f"{header}\n" + f"{usual}\n" * 2500 + f"{late}\n" * 2)
    result = command("inspect", "rows.csv")
    assert "2,502 rows" in result.stdout
    assert "a guessed role does not fit, in 2 rows" in result.stderr
    said = command("train", "rows.csv", *QUICK, status=2).stderr
    assert "rows.csv:2502: " in said
    assert flags[0] in said
    command("train", "rows.csv", *QUICK, *flags)


def test_inspect_goes_on_past_guessed_labels_of_both_kinds():
    assert "both 0 and -1" in command("inspect", write("rows.csv", "y,x\n0,a\n-1,b\n")).stderr


def test_inspect_still_refuses_what_contradicts_a_flag():
    write("rows.csv", "label,x\n1,5\n0,many\n")
    assert "rows.csv:3: " in command("inspect", "rows.csv", "--dense", "x", status=2).stderr


def test_a_few_words_with_digits_are_categories():
    write("rows.csv", "label,income\n" + "1,- 50000.\n" * 190 + "0,50000+.\n" * 10)
    assert command_json("inspect", "rows.csv")["columns"][1]["role"] == "sparse"


@needs_real_data
def test_the_census_is_inspected_with_no_flags():
    result = command("inspect", REAL_DATA / "census-kdd" / "census-income.test.gz")
    assert "99,762 rows" in result.stdout
    assert "warning" not in result.stderr


def test_a_model_and_a_checkpoint_of_the_first_revision_read_dates_and_lists_as_they_did():
    fixture = ROOT / "tests" / "fixtures" / "first-revision-cells"
    rows = fixture / "rows.tsv"
    flags = "--multi category_ids,tags --time noon --model fm --dim 2 --batch-size 8 --valid-fraction 0 --epochs 3"
    command("train", rows, *flags.split(), "--resume-from", fixture / "checkpoint", "--out", "run")
    for model, name in ((fixture / "model", "predictions.csv"), ("run", "resumed-predictions.csv")):
        np.testing.assert_allclose(command_predictions(model, rows), np.loadtxt(fixture / name, skiprows=1), atol=1e-5)


def test_lists_that_are_too_long_for_a_vector_are_ids_or_can_be_ignored():
    write("rows.csv", f'label,x\n1,"{[7] * 100_001}"\n')
    assert command_json("inspect", "rows.csv")["columns"][1]["role"] == "multi"
    write("rows.csv", f'label,x\n1,"{[0.5] * 100_001}"\n')
    assert "--ignore" in command("inspect", "rows.csv", status=2).stderr
    assert command_json("inspect", "rows.csv", "--ignore", "x")["columns"][1]["role"] == "ignored"


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_model_of_the_first_revision_splits_vectors_as_it_did(kind):
    getattr(pd.DataFrame({"label": [1], "v": ["[0.5|1.5]"]}), f"to_{kind}")(f"rows.{kind}", index=False)
    model = ROOT / "tests" / "fixtures" / "first-revision-vectors" / "model"
    assert "is a vector of 2 numbers, but has 1 here" in command("predict", model, f"rows.{kind}", status=2).stderr
