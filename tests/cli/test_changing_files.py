"""A file that changes while it is read gives an error, never part of its rows."""

import gzip
import os
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import SHOAL, command, write

ROWS = 60_000
PADDING = "x" * 60
CSV = "label,a,note\n" + f"1,0.5,{PADDING}\n" * ROWS


@pytest.fixture
def model():
    command("train", write("small.csv", "label,a\n" + "1,0.5\n0,1.5\n" * 9), "--model", "lr", "--out", "run")
    return "run"


def predict_while(model, name, change):
    """Changes the file once predictions come. The rest of them do not fit the pipe, so the command has to wait."""
    words = [SHOAL, "predict", model, name, "--threads", "1"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
        first = process.stdout.read(100)
        change()
        rest, errors = process.communicate(timeout=120)
    return process.returncode, (first + rest).count(b"\n") - 1, errors.decode()


def save(kind):
    if kind == "parquet":
        table = pa.table({"a": [i + 0.5 for i in range(ROWS)]})
        pq.write_table(table, "rows", row_group_size=5000)
    elif kind == "gzip":
        Path("rows").write_bytes(gzip.compress(CSV.encode(), 0))
    else:
        write("rows", CSV if kind == "csv" else f'{{"a": 0.5, "note": "{PADDING}"}}\n' * ROWS)


@pytest.mark.parametrize("kind", ["csv", "jsonl", "gzip", "parquet"])
def test_a_file_that_shrinks_is_an_error(model, kind):
    save(kind)
    size = os.path.getsize("rows") - 1000 * (len(PADDING) + 7)
    status, _, said = predict_while(model, "rows", lambda: os.truncate("rows", size))
    assert status == 2
    assert "rows: the file shrank from" in said


@pytest.mark.parametrize("more", ["", "0,1.5,y\n"])
def test_a_file_that_is_rewritten_is_an_error(model, more):
    def rewrite():
        with open("rows", "r+") as file:
            file.write(CSV.replace("0.5", "1.5") + more)

    status, _, said = predict_while(model, write("rows", CSV), rewrite)
    assert status == 2
    assert "rows: the file was rewritten while it was being read" in said


def test_a_file_that_changes_before_its_turn_is_an_error(model):
    write("a.csv", CSV)
    write("b.csv", "label,a\n1,0.5\n0,1.5\n")
    status, _, said = predict_while(model, "[ab].csv", lambda: write("b.csv", "label,a\n1,0.5\n"))
    assert status == 2
    assert "b.csv: the file shrank" in said


def test_an_object_that_is_rewritten_longer_is_an_error(model):
    def rewrite():
        with open("rows", "r+") as file:
            file.write(CSV.replace("0.5", "1.5") + "0,1.5,y\n")

    status, _, said = predict_while(model, Path(write("rows", CSV)).resolve().as_uri(), rewrite)
    assert status == 2
    assert "rows: the file was rewritten" in said


def test_a_log_may_grow_and_an_open_file_may_be_replaced(model):
    def append():
        with open("rows", "a") as file:
            file.write("0,1.5,y\n")

    assert predict_while(model, write("rows", CSV), append)[:2] == (0, ROWS + 1)
    assert predict_while(model, write("rows", CSV), lambda: os.replace("small.csv", "rows"))[:2] == (0, ROWS)


def test_a_file_may_be_touched(model):
    assert predict_while(model, write("rows", CSV), lambda: os.utime("rows", (1, 1)))[:2] == (0, ROWS)


def test_a_file_that_keeps_its_size_and_its_end_may_still_be_rewritten(model):
    def rewrite():
        with open("rows", "r+") as file:
            file.write(CSV[: len(CSV) // 2].replace("0.5", "1.5"))

    status, _, said = predict_while(model, write("rows", CSV), rewrite)
    assert status == 2
    assert "rows: the file was rewritten" in said
