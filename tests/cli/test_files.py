"""Files as people have them."""

import csv
import gzip
import io
import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import SHOAL, command, command_json, command_predictions, running, snapshot, wait_for_log, write

_random = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "label": _random.integers(0, 2, 60),
        "price": np.where(_random.random(60) < 0.1, np.nan, _random.integers(100, 300_000, 60) / 100),
        "city": _random.choice(["Köln", "São Paulo", "Rome, Italy", "two\nlines", None], 60),
        "user_id": _random.choice([2**53, 2**53 + 1, 7], 60),
    }
)
SMALL = ("--dim", 2, "--hidden", 4, "--epochs", 1, "--batch-size", 8, "--threads", 1)


def text(frame=FRAME, **options):
    return frame.to_csv(index=False, **options)


def with_labels(no, yes):
    return text(FRAME.assign(label=np.where(FRAME["label"], yes, no)))


def with_prices(form):
    return FRAME.assign(price=FRAME["price"].map(form, na_action="ignore"))


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


CLEAN = text()
HEADER, BODY = CLEAN.split("\n", 1)
VARIANTS = {
    "tabs": text(sep="\t"),
    "bars": text(sep="|"),
    "spaces": text(sep=" "),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR alone": text(lineterminator="\r", quoting=csv.QUOTE_NONNUMERIC),
    **{name: CLEAN.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "latin-1")},
    "spaces round cells": text(sep=";").replace(";", " ; "),
    "a title": "Clicks, exported 2024-01-02\n\n" + CLEAN,
    "a spreadsheet's title": "Clicks;;;\n;;;\n" + text(sep=";"),
    "comments": "# made by a job, on a Monday\n# 60 rows\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + text(sep=";"),
    "empty rows": f"\n{HEADER}\n,,,\n\n{BODY},,,\n , , ,\n\n",
    "the header again": text(FRAME[:20]) + text(FRAME[20:]),
    "a separator at the end of each line": text(FRAME.assign(**{"": None})),
    "a separator at the end of each row": HEADER + "\n" + text(FRAME.assign(x=None), header=False),
    "decimal commas": text(sep=";", decimal=","),
    "decimal commas in quotes": text(decimal=","),
    "thousands with commas": text(with_prices("{:,}".format)),
    "thousands with points": text(
        with_prices(lambda price: f"{price:,}".translate(str.maketrans(",.", ".,"))), sep=";"
    ),
    "spellings of missing": text(na_rep="N/A"),
    "pandas' row numbers": FRAME.to_csv(),
    "yes and no": with_labels("No", "YES"),
    "true and false": with_labels(False, True),
    "-1 and 1": with_labels("-1", "+1"),
    "two words": with_labels("Ham", "spam."),
    "a word and its negation": with_labels("not clicked", "clicked"),
    "gzip": gzip.compress(CLEAN.encode()),
    "zstd in two frames": zstd(CLEAN[:99].encode()) + zstd(CLEAN[99:].encode()),
    "JSON Lines": FRAME.to_json(orient="records", lines=True),
    "JSON Lines under a comment": "# by a job\n" + FRAME.to_json(orient="records", lines=True),
    "JSON Lines without nulls": "".join(
        json.dumps(dict(row.dropna())) + "\n" for _, row in FRAME.astype(object).iterrows()
    ),
    "Parquet": FRAME.to_parquet(row_group_size=7),
}


def save(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """A run, and what it predicts."""
    folder = tmp_path_factory.mktemp("clean")
    command("train", save(folder / "rows.csv", CLEAN), *SMALL, "--out", folder / "run")
    return folder / "run", command_predictions(folder / "run", folder / "rows.csv")


def head(name, *flags):
    return command_json("inspect", name, "--head", 100, *flags)["head"]


def roles(*arguments):
    return {column["name"]: column["role"] for column in command_json("inspect", *arguments)["columns"]}


@pytest.mark.parametrize("name", VARIANTS)
def test_it_trains_and_predicts_as_the_clean_file_does(name, clean):
    command("train", save("rows", VARIANTS[name]), *SMALL, "--out", "run")
    np.testing.assert_array_equal(command_predictions("run", "rows"), clean[1])
    np.testing.assert_array_equal(command_predictions(clean[0], "rows"), clean[1])


def test_columns_may_come_in_another_order_and_case(clean):
    other = FRAME[["user_id", "city", "price"]].rename(columns=str.upper)
    for content in (text(other), other.to_parquet(), other.to_json(orient="records", lines=True)):
        np.testing.assert_array_equal(command_predictions(clean[0], save("rows", content)), clean[1])


@pytest.mark.parametrize(
    ("content", "message", "flags", "first"),
    [
        (
            'label,x\n1,"1,234"\n0,7\n',
            'rows:2: column "x" is dense, but holds "1,234", whose comma',
            ("--decimal", ","),
            {"label": "1", "x": "1.234"},
        ),
        ("label,x\n1,a\n2,b\n", "the two that --classes names", ("--classes", "1,2"), {"label": "1", "x": "a"}),
        ("1,2,3\nlabel,x\n1,a\n", "see --separator and --skip-lines", ("--skip-lines", 1), {"label": "1", "x": "a"}),
        (
            "1 1:1\n" * 2001 + "0 1:1 2:1\n",
            "rows:2002: the row's number of entries",
            ("--format", "libsvm-bag"),
            {"label": "1", "features": '["1"]'},
        ),
    ],
    ids=["decimal", "classes", "skip-lines", "format"],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(content, message, flags, first):
    said = command("inspect", save("rows", content), status=2).stderr
    assert message in said
    assert flags[0] in said
    assert head("rows", *flags)[0] == first


def test_points_that_may_mark_thousands_draw_a_warning():
    counts = "label;views\n1;4.324\n0;17\n"
    said = command("inspect", save("rows", counts)).stderr
    assert 'the points in column "views" are read as decimal points' in said
    assert head("rows", "--decimal", ",")[0]["views"] == "4324"
    assert "points" not in command("inspect", "rows", "--decimal", ".").stderr
    for clear in (counts + "1;0.5\n", counts.replace(";", ",")):
        assert "points" not in command("inspect", save("rows", clear)).stderr


def test_another_encoding_can_be_named():
    assert head(save("rows", "label,市\n1,東京\n".encode("shift_jis")), "--encoding", "Shift_JIS") == [
        {"label": "1", "市": "東京"}
    ]


def test_bad_rows_are_skipped_counted_and_named(clean):
    lines = [text(FRAME[:10]), "1,2\n", "7,1.5,a,1\n", text(FRAME[10:], header=False), "1,lots,a,1\n", "1,1,a,1,1\n"]
    save("rows.csv", "".join(lines))
    result = command("train", "rows.csv", *SMALL, "--dense", "price", "--on-bad-rows", "skip", "--out", "run", "--json")
    assert json.loads(result.stdout)["skipped_rows"] == 4
    assert (
        f"skipped 4 bad rows, such as:\n  rows.csv:{lines[0].count(chr(10)) + 1}: the row has 2 cells" in result.stderr
    )
    assert snapshot("run/model") == snapshot(clean[0] / "model")
    scores = command_predictions("run", "rows.csv", "--on-bad-rows", "skip")
    assert np.flatnonzero(np.isnan(scores)).tolist() == [10, 62, 63]
    np.testing.assert_array_equal(scores[12:62], clean[1][10:])
    assert command_json("evaluate", "run", "rows.csv", "--on-bad-rows", "skip")["rows"] == 60


def test_a_type_that_changes_between_files_has_one_reading():
    write("numbers.csv", "label,x\n" + "1,5\n0,6.5\n" * 10)
    write("words.csv", "label,x\n" + "1,a\n0,b\n" * 10)
    assert roles("numbers.csv", "words.csv") == roles("words.csv", "numbers.csv") == {"label": "label", "x": "sparse"}
    write("late.csv", "label,x\n" + "1,5\n" * 3000 + "0,b\n")
    assert 'late.csv:3002: column "x" is dense, but holds "b"' in command("train", "late.csv", status=2).stderr


def test_libsvm_rows_of_one_length_have_a_field_for_each_position(clean):
    pairs = list(zip(FRAME["label"], FRAME["user_id"] % 5, FRAME["price"].fillna(0), strict=True))
    write("rows.libfm", "".join(f"{2 * y - 1} qid:1 {user}:1 9:{price} # note\n" for y, user, price in pairs))
    write("rows.csv", "label,field1,field2,value2\n" + "".join(f"{y},{user},9,{price}\n" for y, user, price in pairs))
    assert roles("rows.libfm") == {
        "label": "label",
        "field1": "sparse",
        "value1": "ignored",
        "field2": "sparse",
        "value2": "dense",
    }
    command("train", "rows.libfm", *SMALL, "--out", "one")
    command("train", "rows.csv", "--sparse", "field1,field2", *SMALL, "--out", "two")
    np.testing.assert_array_equal(command_predictions("one", "rows.libfm"), command_predictions("two", "rows.csv"))


def test_libsvm_rows_of_any_length_are_a_bag():
    write("rows.svm", "1 3:1 8:5 9:0\n0 4:-0.3\n")
    assert [row["features"] for row in head("rows.svm")] == ['["3", "8:4"]', '["4:-0.25"]']
    command("train", "rows.svm", "--out", "run")
    assert len(command_predictions("run", write("one.svm", "0 3:1\n"))) == 1


def test_json_is_flattened_and_a_bad_line_is_named():
    write(
        "rows.jsonl",
        '{"label": true, "user": {"id": 18446744073709551615, "tags": ["a", "b"]}, "v": [1, 2.5]}\n\n{"label": 0}\n',
    )
    assert roles("rows.jsonl") == {
        "label": "label",
        "user.id": "sparse",
        "user.tags": "multi",
        "v[0]": "dense",
        "v[1]": "dense",
    }
    assert head("rows.jsonl")[0]["user.id"] == "18446744073709551615"
    for line in ('{"label": 1', '{"label": one}', '{"label": 1} {"label": 0}', '{"label": 1, "v": [1]}'):
        write("bad.jsonl", '{"label": 1, "v": [1, 2]}\n' * 2001 + line)
        assert "bad.jsonl:2002: " in command("inspect", "bad.jsonl", status=2).stderr


def test_hive_partitions_are_columns_unless_they_never_change():
    frame = FRAME.assign(country=np.repeat(["de", "new%zealand", None], 20))
    pq.write_to_dataset(pa.table(frame), "lr=0.1/logs", partition_cols=["country"])
    assert roles("lr=0.1/logs") == {**roles(save("whole.csv", text(frame))), "lr": "ignored"}
    command("train", "lr=0.1/logs", *SMALL, "--out", "run")
    in_order = pd.concat([frame[40:], frame[:40]])
    np.testing.assert_array_equal(
        command_predictions("run", "lr=0.1/logs/*"), command_predictions("run", save("a.csv", text(in_order)))
    )
    assert "found no column country" in command("predict", "run", save("b.csv", CLEAN)).stderr


def piped(content, *arguments):
    return subprocess.run([SHOAL, *map(str, arguments)], input=content, capture_output=True, timeout=60)


def test_standard_input_is_read_as_a_file_is(clicks, run):
    assert piped(gzip.compress(clicks.read_bytes(), 1), "train", "-", "--epochs", 1, "--out", "run").returncode == 0
    assert snapshot("run/model") == snapshot(run / "model")
    assert piped(clicks.read_bytes(), "predict", run, "-").stdout.decode() == command("predict", run, clicks).stdout
    assert b"standard input:12002: the row has" in piped(clicks.read_bytes() + b"1,2\n", "inspect", "-").stderr
    assert b"only once" in piped(b"", "train", "-", "--valid", "-").stderr
    assert b"in a pipe" in piped(FRAME.to_parquet(), "train", "-").stderr


def test_a_pipe_that_stalls_ends_at_the_deadline_or_at_a_signal(clicks):
    os.mkfifo("pipe")
    assert "pipe: nothing came for 0.2 s. See --timeout" in command("train", "pipe", "--timeout", 0.2, status=1).stderr
    with running("train", "pipe") as process, open("pipe", "wb") as pipe:
        pipe.write(clicks.read_bytes())
        wait_for_log("sparse")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: zstd(CLEAN.encode())[:-9], "the zstd file is cut off"),
        (lambda: zstd(CLEAN.encode()) + b"junk", "the zstd file is damaged"),
        (lambda: FRAME.to_parquet()[:-9], "cannot be read: Parquet magic bytes"),
        (lambda: "label,x\n1," + "a" * (18 << 20), ":2: the row is longer than 16 MiB"),
        (lambda: "label" + ",x" * 100_000 + "\n", "there are over 100,000 columns"),
        (lambda: json.dumps({"label": 1, "v": [0.5] * 100_000}), "there are over 100,000 columns"),
        (lambda: '{"a":' * 99 + "1" + "}" * 99, "nested more than 32 deep"),
        (lambda: json.dumps([{"label": 1}], indent=1), "one object on each line"),
    ],
)
def test_a_file_that_is_damaged_or_past_a_limit_is_refused(content, message):
    said = command("train", save("rows", content()), status=2).stderr
    assert said.splitlines()[-1].startswith("error: rows")
    assert message in said


def test_a_file_just_within_the_limits_is_read():
    rows = io.StringIO()
    csv.writer(rows).writerows([["label", *(f"x{i}" for i in range(99_999))], [1, "a" * (15 << 20), *[0.5] * 99_998]])
    report = command_json("inspect", save("wide.csv", rows.getvalue().replace("a" * (15 << 20), "a" * (14 << 20))))
    assert (report["rows"], len(report["columns"])) == (1, 100_000)
