"""Folders as Spark and the table formats leave them give their current rows, or a refusal with the cause."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import command, command_json


def put(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def put_rows(path, rows):
    put(path)
    pq.write_table(pa.table({"label": [i % 2 for i in range(rows)], "x": [0.5] * rows}), path)


def commit(version, *actions):
    put(f"lake/table/_delta_log/{version:020}.json", "".join(f"{json.dumps(action)}\n" for action in actions))


def count(*names):
    return command_json("inspect", *names)["rows"]


def here(name, is_url):
    return f"file://{Path.cwd()}/{name}" if is_url else name


@pytest.mark.parametrize("is_url", [False, True])
def test_sparks_bookkeeping_is_skipped_under_a_glob_as_in_a_folder(is_url):
    put_rows("out/_day=1/part-0.parquet", 2)
    put_rows("out/_day=2/part-0.parquet", 4)
    put_rows("out/_temporary/0/part-0.parquet", 8)
    for name in ("_SUCCESS", "_day=1/_committed_7", "_day=1/_started_7", "_day=1/.part-0.parquet.crc"):
        put(f"out/{name}", '{"added": ["part-0.parquet"]}')
    for name in ("out", "out/*", "out/*/*", "out/_day=*/*.parquet"):
        report = command_json("inspect", here(name, is_url), "--head", 9)
        assert [row["_day"] for row in report["head"]] == ["1"] * 2 + ["2"] * 4
    assert count(here("out/_temp*", is_url)) == 8


def test_bookkeeping_is_skipped_in_a_glob_that_the_shell_expanded():
    put_rows("out/part-0.parquet", 2)
    put_rows("out/_temporary/0/part-1.parquet", 8)
    put_rows("out/_extra.parquet", 4)
    put("out/_committed_7", "{}")
    assert count(*Path("out").iterdir()) == 6
    assert count("out/_temporary") == 8


@pytest.fixture
def delta():
    """The table's files have 2, 4, 8 and 16 rows. The first was removed, and the last was never committed."""
    for name, rows in (("day=1/old", 2), ("day=1/new", 4), ("day=a%3Ab c/new", 8), ("day=1/failed", 16)):
        put_rows(f"lake/table/{name}.parquet", rows)
    other = {"path": "day=a%253Ab%20c/new.parquet", "partitionValues": {"day": "a:b c"}, "deletionVector": None}
    commit(0, {"metaData": {"configuration": {}}}, {"add": {"path": "day=1/old.parquet"}}, {"add": other})
    commit(1, {"add": {"path": "day=1/new.parquet"}}, {"remove": {"path": "day=1/old.parquet"}})


@pytest.mark.usefixtures("delta")
@pytest.mark.parametrize("is_url", [False, True])
def test_a_delta_table_gives_its_current_files_however_it_is_reached(is_url):
    whole = ("lake/table", "lake/table/", "lake", "lake/*", "lake/table/*/*.parquet")
    assert [count(here(name, is_url)) for name in whole] == [12] * 5
    assert [count(here(name, is_url)) for name in ("lake/table/day=1", "lake/table/day=1/*.parquet")] == [4, 4]


@pytest.mark.usefixtures("delta")
def test_a_stale_file_that_is_named_is_read_with_a_warning():
    assert "not current in the Delta table" in command("inspect", "lake/table/day=1/old.parquet").stderr
    assert command("inspect", "lake/table/day=1/new.parquet").stderr == ""


@pytest.mark.usefixtures("delta")
@pytest.mark.parametrize(
    ("version", "action", "message"),
    [
        (3, {"commitInfo": {}}, "file_uris() lists them"),
        (2, {"add": {"path": "day=1/new.parquet", "deletionVector": {"cardinality": 1}}}, "with deletion vectors"),
        (2, {"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "with column mapping"),
        (2, {"add": {"path": "s3://elsewhere/part.parquet"}}, "with files outside its folder"),
        (2, {"add": {"path": "ab/part.parquet", "partitionValues": {"day": "1"}}}, "that only its log names"),
        (2, {"add": {"path": "day=1/lost.parquet"}}, "lost.parquet: is in the Delta log, but missing"),
        (2, "half a line", "2.json:1: the Delta log is damaged"),
    ],
)
def test_a_delta_table_that_cannot_be_read_rightly_is_refused(version, action, message):
    commit(version, action)
    assert message in command("inspect", "lake", status=2).stderr


@pytest.mark.parametrize(
    ("marker", "kind"),
    [("metadata/v2.metadata.json", "an Iceberg table"), (".hoodie/hoodie.properties", "a Hudi table")],
)
def test_other_tables_are_refused_unless_their_files_are_named(marker, kind):
    put_rows("table/data/part-0.parquet", 2)
    put(f"table/{marker}", "{}")
    for name in (".", "table", "table/data", "table/*/*.parquet", here("table", True)):
        assert f"table: is {kind}" in command("inspect", name, status=2).stderr
    assert kind in command("inspect", "table/data/part-0.parquet").stderr


def test_a_local_glob_reads_data_whose_name_starts_with_an_underscore():
    for name in ("a.csv", "_b.csv", "_started_users.csv"):
        put(f"out/{name}", "label,x\n1,0.5\n0,1.5\n")
    put("out/_started_7", "{}")
    assert count("out/*.csv") == count("out/*") == count(*Path("out").iterdir()) == 6
