"""Public files, read as they are."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import shoal
from support import REAL_DATA, command, command_json, needs_real_data

pytestmark = needs_real_data


def cells(path, *flags):
    return command_json("inspect", path, "--head", 2000, *flags)["head"]


def test_csv_spectrum_gives_its_expected_values():
    paths = sorted((REAL_DATA / "csv-spectrum" / "csvs").iterdir())
    assert len(paths) == 11
    for path in paths:
        expected = (REAL_DATA / "csv-spectrum" / "json" / path.name).with_suffix(".json").read_text()
        # A line break in a cell is the same id from any system.
        assert cells(path) == json.loads(expected.replace("\\r\\n", "\\n")), path.name


def agrees(cell, value):
    if isinstance(value, list):
        return [None if item == "" else item for item in json.loads(cell)] == value
    if isinstance(value, bytes):
        return cell == value.decode(errors="replace").strip(" \t\r") or not value.isascii()
    if isinstance(value, pd.Timestamp):
        return pd.Timestamp(cell) == value
    if value is None or isinstance(value, str | int):
        return cell == ("" if value is None else value.strip() if isinstance(value, str) else str(value).lower())
    return np.isclose(float(cell), float(value), rtol=1e-7)


def test_parquet_files_give_their_expected_values_and_arrows():
    paths = sorted((REAL_DATA / "parquet-testing").glob("*.parquet"))
    assert len(paths) == 15
    for path in paths:
        table, read = pq.read_table(path), cells(path)
        assert command_json("inspect", path)["rows"] == len(table)
        for ours, theirs in zip(read, table[:2000].to_pylist(), strict=True):
            assert [name for name in theirs if not agrees(ours[name.strip()], theirs[name])] == [], path.name
        if (expected := path.with_name(f"{path.stem}_expect.csv")).exists():
            assert [list(row.values()) for row in read] == [list(row.values()) for row in cells(expected)]
        assert shoal.DummyTrainer({"train": path}, runtime_seconds=0.001, verbose=False).fit()["rows"] == len(table)


def test_adult_trains_from_its_two_files_as_they_are():
    folder = REAL_DATA / "adult"
    report = command_json("train", folder / "adult.data.gz", "--valid", folder / "adult.test.gz", "--label", 15)
    assert (report["train_rows"], report["valid_rows"]) == (32_561, 16_281)
    assert report["best"]["valid_auc"] >= 0.903


def test_avazu_trains_with_no_flags():
    result = command("train", REAL_DATA / "avazu" / "train.csv.gz", "--out", "run", "--json")
    assert "dense" not in result.stderr
    assert 'column "id" is unique' in result.stderr
    assert json.loads(result.stdout)["best"]["valid_auc"] > 0.7
    scores = command("predict", "run", REAL_DATA / "avazu" / "unlabelled.csv.gz").stdout.split()
    assert len(scores) - 1 == len(pd.read_csv(REAL_DATA / "avazu" / "unlabelled.csv.gz"))


@pytest.mark.parametrize("name", ["train.csv.gz", "valid.csv.gz"])
def test_movielens_has_its_genres_as_lists(name):
    frame = pd.read_csv(REAL_DATA / "movielens" / name)
    [genres] = [
        each for each in command_json("inspect", REAL_DATA / "movielens" / name)["columns"] if each["name"] == "genres"
    ]
    assert (genres["role"], genres["distinct"]) == ("multi", frame["genres"].str.split("|").explode().nunique())
