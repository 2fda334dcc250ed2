import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from joined_data import JOINS, histories, make_tables, merged
from ranks import train
from support import (
    SHOAL,
    TWENTY_SGD_STEPS,
    command,
    command_json,
    command_predictions,
    needs_hosts,
    outcome,
    snapshot,
    write,
)

SMALL = ("--model", "din", "--dim", 4, "--hidden", 8, "--attention", 4, "--batch-size", 64, "--threads", 1)
HISTORY = ("--history", "item:user=5", "--time", "day")
BY_HAND = ("--sparse", "user", "--ignore", "day", "--multi", "item.history=5", "--share", "item,item.history")


def weights_of(run):
    files = snapshot(Path(run, "model"))
    return {path: content for path, content in files.items() if path.name.startswith(("layers", "table"))}


def save(frame, name):
    frame.to_csv(name, index=False)
    return name


def by_hand(rows, log, users, items):
    return merged(rows, users, items).assign(**{"item.history": histories(rows, log, 5)})


@pytest.fixture
def tables():
    return make_tables()


@pytest.fixture
def models(tables):
    """Trains `run` with joins, and `reference` on what pandas has joined."""
    command("train", "log.csv", *JOINS, *HISTORY, *SMALL, "--max-steps", 10, "--out", "run")
    whole = save(by_hand(tables[0], *tables), "whole.csv")
    command("train", whole, *BY_HAND, *SMALL, "--max-steps", 10, "--out", "reference")


def assert_predicts_as(rows, expected, *flags):
    np.testing.assert_allclose(
        command_predictions("run", save(rows, "rows.csv"), *flags),
        command_predictions("reference", save(expected, "expected.csv")),
        atol=1e-6,
    )


@pytest.mark.parametrize("flags", [("--workers", 1), ("--workers", 2), ("--workers", 3, "--memory-limit", "64MB")])
def test_joins_and_histories_give_the_model_that_pandas_does(tables, flags):
    common = (*SMALL, *flags, "--epochs", 1, "--cross", "user,kind", "--buckets", "price=3")
    result = command("train", "log.csv", *JOINS, *HISTORY, *common, "--out", "run")
    command("train", save(by_hand(tables[0], *tables), "whole.csv"), *BY_HAND, *common, "--out", "reference")
    assert weights_of("run") == weights_of("reference")
    lacking = (tables[0].user >= 38).sum()
    assert f'log.csv: the key in column "user" is missing from users.csv in {lacking} of 1,500 rows' in result.stderr


def test_validation_rows_see_earlier_positives_of_both_files_and_training_rows_only_their_own(tables):
    log, users, items = tables
    whole = merged(log, users, items)
    for name, rows, seen in (("train", whole[:1000], whole[:1000]), ("valid", whole[1000:], whole)):
        clicked = seen[seen.click == 1]
        if name == "valid":
            # A row that both files have counts once.
            copies = clicked.groupby([clicked.index >= 1000, "user", "day", "item"]).cumcount()
            clicked = clicked[~clicked.assign(copy=copies).duplicated(["user", "day", "item", "copy"])]
        save(rows[log.columns], f"{name}.csv")
        save(rows.assign(**{"item.history": histories(rows, clicked, 5)}), f"whole-{name}.csv")
    common = (*SMALL, "--epochs", 1)
    ours = command_json(
        "train", "train.csv", "--valid", "valid.csv", *JOINS, *HISTORY, "--history-if", "click", *common
    )
    theirs = command_json("train", "whole-train.csv", "--valid", "whole-valid.csv", *BY_HAND, *common)
    assert ours["history"] == theirs["history"]


def test_a_joined_column_has_a_named_history_that_follows_dates_and_a_condition(tables):
    log, users, items = tables
    dates = (pd.Timestamp("2024-01-20") + pd.to_timedelta(log.day, "D")).dt.strftime("%d/%m/%Y")
    save(log.assign(day=dates, seen=np.where(log.index % 3, "yes", "no")), "dated.csv")
    whole = merged(log, users, items)
    save(whole.assign(kinds=histories(whole, whole[whole.index % 3 > 0], 3, "kind"), day=dates), "whole.csv")
    common = (*SMALL, "--max-steps", 10, "--time", "day")
    history = ("--history", "kinds=kind:user=3", "--history-if", "seen", "--ignore", "seen", "--hash", "kind=2")
    command("train", "dated.csv", *JOINS, *history, *common, "--out", "run")
    lists = ("--multi", "kinds=3", "--share", "kind,kinds", "--hash", "kind,kinds=2")
    command("train", "whole.csv", *lists, *common, "--out", "reference")
    assert weights_of("run") == weights_of("reference")
    assert "found no column day" in command("predict", "run", write("ids.csv", "user,item\n1,i1\n")).stderr


@pytest.mark.usefixtures("models")
def test_a_model_predicts_from_ids_alone_with_the_latest_items_or_those_of_the_row(tables):
    log, users, items = tables
    Path("users.csv").unlink()
    ids = pd.DataFrame({"item": ["i1", "i2", "i3", "new", "i4"], "user": [0, 1, 39, 2, 99]})
    expected = by_hand(ids, log, users, items)
    assert_predicts_as(ids, expected)

    own = pd.DataFrame({"item.history": ["i7|i8", None, "i9", None, "i1"], "age": [None, 20, None, None, 70]})
    assert_predicts_as(ids.join(own), own.combine_first(expected))


@pytest.mark.usefixtures("models")
def test_a_scored_row_with_a_time_sees_only_earlier_items(tables):
    log, users, items = tables
    kept = log.sort_values("day", kind="stable").groupby("user").tail(10).sort_index()
    assert_predicts_as(log, by_hand(log, kept, users, items))
    assert command_json("evaluate", "run", "log.csv") == command_json("evaluate", "reference", "expected.csv")


@pytest.mark.usefixtures("models")
def test_newer_tables_and_logs_can_be_given_at_prediction(tables):
    log, users, items = tables
    newer = pd.concat([items, items[:1].assign(item="i29")]).assign(price=lambda rows: rows.price * 3, colour="red")
    newer.to_parquet("newer.parquet")
    today = log[:200].assign(day=log.day[:200] + 19)
    flags = ("--join", "newer.parquet:item", "--history-from", save(today, "today.csv"))
    assert_predicts_as(today, by_hand(today, pd.concat([log, today]), users, newer), *flags)

    # The rows that the model already has do not count twice.
    ids = log[["user", "item"]][:100]
    assert_predicts_as(ids, by_hand(ids, log, users, items), "--history-from", "log.csv")

    save(items.drop(columns="price"), "less.csv")
    for entry, message in (("less.csv:item", "less.csv: lacks the column price"), ("items.csv:kind", "no table with")):
        assert message in command("predict", "run", "log.csv", "--join", entry, status=2).stderr


@pytest.mark.usefixtures("models")
def test_a_warm_start_keeps_the_tables_and_goes_on_with_the_histories(tables):
    log, users, items = tables
    today, newer = log[:300].assign(day=log.day[:300] + 19), items.assign(price=1 - items.price)
    whole = save(by_hand(today, pd.concat([log, today]), users, newer), "whole.csv")
    common = ("--max-steps", 5, "--threads", 1)
    command("train", whole, "--warm-start", "reference", *common, "--out", "expected")
    for repeated in ((), HISTORY):
        flags = ("--warm-start", "run", "--join", save(newer, "newer.csv") + ":item", *repeated, *common)
        command("train", save(today, "today.csv"), *flags, "--out", "next", "--overwrite")
        assert weights_of("next") == weights_of("expected")

    dropped = ("--warm-start", "run", "--ignore", "age", *common)
    command("train", "today.csv", *dropped, "--out", "less")
    joins = json.loads(Path("less/model/model.json").read_text())["joins"]
    assert [table["key"] for table in joins["tables"]] == ["item"]


def test_a_run_resumes_only_with_the_same_tables(tables):
    flags = ("train", "log.csv", *JOINS, *HISTORY, *SMALL, "--cache", "cache")
    command(*flags, "--epochs", 2, "--out", "whole")
    command(*flags, "--epochs", 1, "--out", "run")
    command(*flags, "--epochs", 2, "--out", "run", "--resume")
    assert outcome("run") == outcome("whole")
    save(tables[2].assign(price=1 - tables[2].price), "items.csv")
    result = command(*flags, "--epochs", 3, "--out", "run", "--resume", status=2)
    assert 'column "price" has other values' in result.stderr


def test_a_log_from_a_pipe_a_search_and_inspect_all_have_the_joins(tables):
    flags = (*JOINS, *HISTORY, *SMALL, "--max-steps", 3)
    command("train", "log.csv", *flags, "--out", "run")
    words = [str(word) for word in (SHOAL, "train", "-", *flags, "--out", "piped")]
    subprocess.run(words, input=Path("log.csv").read_bytes(), check=True, capture_output=True)
    assert outcome("piped") == outcome("run")

    command("tune", "log.csv", *flags, "--grid", "seed=0", "--out", "search")
    assert weights_of("search") == weights_of("run")

    columns = {each["name"]: each for each in command_json("inspect", "log.csv", *JOINS, *HISTORY)["columns"]}
    whole = by_hand(tables[0], *tables)
    assert columns["age"]["missing"] == whole.age.isna().sum()
    assert columns["item.history"]["missing"] == (whole["item.history"] == "").sum()


def test_a_log_and_a_table_that_are_sorted_on_disk_give_the_same_model():
    # Under the limit, each of two histories sorts 125,000 rows in memory.
    rng, rows = np.random.default_rng(0), 130_000
    log = pd.DataFrame({name: rng.integers(0, most, rows) for name, most in (("user", 20_000), ("item", 50))})
    save(log.assign(shop=log.item % 7, day=rng.integers(0, 5, rows), click=log.item % 2), "log.csv")
    save(pd.DataFrame({"user": range(20_000), "age": rng.random(20_000), "tags": "a|b"}), "users.csv")
    flags = ("log.csv", *JOINS[:2], "--history", "item:user=2,shop:user=2", "--time", "day", "--max-steps", 2)
    command("train", *flags, "--model", "lr", "--threads", 2, "--out", "memory")
    command("train", *flags, "--model", "lr", "--threads", 2, "--memory-limit", "64MB", "--out", "disk")
    assert outcome("disk") == outcome("memory")


def test_keys_match_as_ids_do_and_a_tables_columns_are_never_the_label_or_the_weight():
    write("log.csv", "user,y\n7,1\n8.0,0\n007,1\n")
    write("users.jsonl", '{"id": "7", "label": "a", "sample_weight": 2.5}\n{"id": 8, "label": "b"}\n{"label": "c"}\n')
    result = command("inspect", "log.csv", "--join", "users.jsonl:user=id", "--json")
    roles = {each["name"]: (each["role"], each["missing"]) for each in json.loads(result.stdout)["columns"]}
    assert roles == {"user": ("sparse", 0), "y": ("label", 0), "label": ("sparse", 1), "sample_weight": ("dense", 2)}
    assert 'users.jsonl: left out 1 row whose key in column "id" is missing' in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--join", "twice.csv:item"), 'twice.csv:5: the key "b" in column "item" is doubled'),
        (("--join", "clash.csv:item"), 'log.csv and clash.csv both have a column "day"'),
        (
            ("--join", "items.csv:item", "--join", "twice.csv:item"),
            'items.csv and twice.csv both have a column "price"',
        ),
        (("--join", "items.csv"), "--join must be a table and its key"),
        (("--join", "items.csv:user"), 'items.csv has no column "user"'),
        (("--join", "items.csv:iten"), 'log.csv has no column "iten". Did you mean item?'),
        (("--join", "items.csv:item", "--label", "price"), 'column "price" is joined'),
        (("--join", "items.csv:item", "--split", "group:price"), 'column "price" is joined'),
        (("--history", "item"), "--history must be ITEM:USER"),
        (("--history", "item:user=1", "--time", "day"), "from 2 to 4096"),
        (("--history", "item:user"), "--history needs --time"),
        (("--history", "item:user", "--time", "day"), 'log.csv:4: histories are ordered by column "day"'),
        (("--history", "day=item:user", "--time", "day"), 'there is a column "day" already'),
        (("--history", "item:user", "--time", "click", "--label", "day", "--ignore", "item"), "cannot be ignored"),
        (("--history", "item:user", "--time", "day", "--history-if", "user"), 'log.csv:2: column "user" holds "u"'),
        (("--history-if", "click"), "--history-if needs --history"),
    ],
)
def test_faults_are_named(flags, message):
    write("log.csv", "user,item,day,click\nu,a,1,1\nv,b,2,0\nu,b,,1\n")
    write("items.csv", "item,price\na,1.5\nb,2\n")
    write("twice.csv", "item,price\na,1.5\nb,2\nc,3\nb,4\na,5\n")
    write("clash.csv", "item,day\na,1\n")
    assert message in command("train", "log.csv", *flags, status=2).stderr


@needs_hosts
@pytest.mark.usefixtures("tables")
def test_three_hosts_join_as_one_does(network):
    flags = ("log.csv", *JOINS, *HISTORY, *SMALL, *TWENTY_SGD_STEPS)
    command("train", *flags, "--out", "alone")
    train(network, *flags, "--out", "spread")
    assert len({Path(run, "model/joins.safetensors").read_bytes() for run in ("alone", "spread")}) == 1
    np.testing.assert_allclose(*(command_predictions(run, "log.csv") for run in ("spread", "alone")), atol=1e-4)
