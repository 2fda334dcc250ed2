import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from joined_data import JOINS, histories, make_tables, merged
from network import finish, rank_variables
from ranks import train
from support import (
    ROOT,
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


def test_a_tables_own_key_does_not_hide_a_column_of_that_name_in_another_table(tables):
    log, users, items = tables
    save(users.rename(columns={"user": "kind"}), "renamed.csv")
    common = (*SMALL, "--max-steps", 5)
    command("train", "log.csv", "--join", "renamed.csv:user=kind", *JOINS[2:], *HISTORY, *common, "--out", "run")
    command("train", save(by_hand(log, log, users, items), "whole.csv"), *BY_HAND, *common, "--out", "reference")
    assert weights_of("run") == weights_of("reference")


def roles_of(run):
    return {each["name"]: each["role"] for each in json.loads(Path(run, "model/model.json").read_text())["columns"]}


def test_a_condition_is_no_feature_unless_it_is_named_and_a_random_split_gets_a_note(tables):
    save(tables[0].assign(seen=tables[0].click), "seen.csv")
    flags = ("train", "seen.csv", *HISTORY, "--history-if", "seen", *SMALL, "--max-steps", 1)
    notes = command(*flags, "--out", "run").stderr
    assert roles_of("run")["seen"] == "ignored"
    assert ('column "seen" is an outcome' in notes, "--split time:day" in notes) == (True, True)
    notes = command(*flags, "--dense", "seen", "--split", "time:day", "--out", "named").stderr
    assert (roles_of("named")["seen"], "note" in notes) == ("dense", False)


@pytest.mark.usefixtures("models")
def test_dates_are_compared_as_dates_in_any_spelling_and_never_with_plain_numbers(tables):
    log = tables[0]
    dates = pd.Timestamp("2024-01-20") + pd.to_timedelta(log.day, "D")
    dated = save(log.assign(day=dates), "dated.csv")
    command("train", dated, *HISTORY, *SMALL, "--max-steps", 10, "--out", "dated")
    counted = save(log.assign(day=(dates - pd.Timestamp(0)) // pd.Timedelta("1ms")), "counted.csv")
    np.testing.assert_array_equal(command_predictions("dated", counted), command_predictions("dated", dated))
    assert "It needs a date" in command("evaluate", "dated", "log.csv", status=2).stderr
    assert "It needs a plain number" in command("evaluate", "run", dated, status=2).stderr


@pytest.mark.usefixtures("models")
def test_rows_without_a_time_or_a_whole_history_are_counted(tables):
    log = tables[0]
    timeless = save(log.drop(columns="day"), "timeless.csv")
    assert "the time is missing in 1,500 of 1,500 rows" in command("evaluate", "run", timeless).stderr
    assert "time" not in command("predict", "run", timeless).stderr.replace("timeless", "")
    kept = log.sort_values("day", kind="stable").groupby("user").tail(10)
    short = sum(each.count("|") < 4 for each in histories(log, kept, 5))
    assert f"may be too short in {short:,} of 1,500 rows" in command("predict", "run", "log.csv").stderr
    assert "too short" not in command("predict", "run", "log.csv", "--history-from", "log.csv").stderr


@pytest.mark.usefixtures("models")
@pytest.mark.parametrize(("flags", "out"), [(JOINS[2:], "items.csv"), (("--history-from", "log.csv"), "log.csv")])
def test_predictions_do_not_overwrite_a_table_or_a_log(flags, out):
    assert (
        "is one of the files to read" in command("predict", "run", "whole.csv", *flags, "--out", out, status=2).stderr
    )


@pytest.mark.parametrize(
    ("flags", "candidate"),
    [
        (("--share", "before,item", *HISTORY), 2),
        (("--share", "item,before,seen"), 2),
        (("--share", "seen,item,before"), 0),
    ],
)
def test_the_candidate_is_the_historys_item_or_the_first_that_is_shared(tables, flags, candidate):
    log = tables[0].assign(seen="i1|i2").drop(columns="seen" if HISTORY[0] in flags else "day")
    log.insert(0, "before", "i1")
    command("train", save(log, "rows.csv"), "--sparse", "user", *flags, *SMALL, "--max-steps", 1, "--out", "run")
    nodes = json.loads(Path("run/model/model.json").read_text())["graph"]["nodes"]
    assert [node["fields"] for node in nodes if node["op"] == "lookup" and len(node["fields"]) == 1] == [[candidate]]


@pytest.mark.parametrize("flags", [("--min-count", 3), ("--vocabulary", "item=3")])
def test_an_item_does_not_become_frequent_through_histories(flags):
    write("log.csv", "user,item,day,click\nu,rare,0,1\n" + "".join(f"u,usual,{n},{n % 2}\n" for n in range(1, 9)))
    command("train", "log.csv", *HISTORY, *SMALL, *flags, "--valid-fraction", 0, "--max-steps", 5, "--out", "run")
    rows = write(
        "rows.csv", "user,item,item.history\nu,usual,rare\nu,usual,unseen\nu,usual,usual\nnew,usual,\nnew,usual,rare\n"
    )
    rare, unseen, usual, empty, other = command_predictions("run", rows)
    assert (rare == unseen, rare != usual, empty != other) == (True, True, True)


@pytest.mark.usefixtures("tables")
@pytest.mark.parametrize("step", [("--hash", "item=7"), ("--vocabulary", "item=45")])
def test_a_history_that_a_warm_start_adds_gets_the_stored_step_of_its_item(step):
    common = ("--max-steps", 1, "--threads", 1)
    command("train", "log.csv", *step, "--ignore", "day", *common, "--out", "first")
    [stored] = json.loads(Path("first/model/model.json").read_text())["steps"]
    for repeated in ((), step):
        flags = ("--warm-start", "first", *HISTORY, *repeated, "--valid-fraction", 0.5, *common)
        command("train", "log.csv", *flags, "--out", "next", "--overwrite")
        [kept] = json.loads(Path("next/model/model.json").read_text())["steps"]
        assert kept["columns"] == ["item", "item.history"]
        assert [each.get("ids") for each in kept["fitted"]] == [stored["fitted"][0].get("ids")] * 2


def test_a_log_of_newer_rows_needs_only_the_label_of_the_condition(tables):
    save(tables[0].assign(buy=tables[0].index % 2), "two.csv")
    flags = ("--label", "click,buy", *HISTORY, "--history-if", "click", *SMALL, "--max-steps", 3)
    command("train", "two.csv", *flags, "--out", "run")
    today = write("today.csv", "user,item,day,click\nnew,i1,30,1\nnew,i2,31,\nnew,i3,32,0\n")
    looked_up = command("predict", "run", write("ids.csv", "user,item\nnew,i4\n"), "--history-from", today)
    assert looked_up.stdout == command("predict", "run", write("own.csv", "user,item,item.history\nnew,i4,i1\n")).stdout


def test_a_history_keeps_its_last_ids_in_a_model_whose_lists_keep_their_first():
    earlier = ROOT / "tests" / "fixtures" / "second-revision-lists"
    log = pd.read_csv(earlier / "rows.csv").assign(user="u", day=lambda rows: rows.index)
    flags = ("--warm-start", earlier / "model", "--history", "item:user=2", "--time", "day", "--max-steps", 2)
    command("train", save(log, "log.csv"), *flags, "--out", "run")
    rows = log.iloc[[0, 0, 0]].assign(**{"item.history": ["i1|i2|i4", "i2|i4", "i1|i2"]})
    long, last, first = command_predictions("run", save(rows, "rows.csv"))
    assert long == last != first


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
        (("--history", "item:user=3", "--time", "day", "--multi", "item.history=4"), "a length of 3, but --multi"),
        (("--history", "item:user", "--time", "day", "--hash", "item.history=4"), 'has the ids of column "item"'),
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


@needs_hosts
@pytest.mark.parametrize(
    ("flags", "flag"),
    [
        (("--label", "buy,click", *HISTORY), "--label"),
        (("--label", "click,buy", *HISTORY, *JOINS), "--join"),
        (("--label", "click,buy", "--history", "item:user=6", "--time", "day"), "--history"),
        (("--label", "click,buy", *HISTORY, "--history-if", "buy"), "--history-if"),
    ],
)
def test_a_rank_with_other_labels_joins_or_histories_is_named(network, tables, flags, flag):
    words = [SHOAL, "train", save(tables[0].assign(buy=tables[0].index % 2), "two.csv")]
    processes = [
        network.start(rank, [*words, *own], rank_variables(rank, 2))
        for rank, own in enumerate((("--label", "click,buy", *HISTORY), flags))
    ]
    for result in finish(processes, seconds=30):
        assert (result.returncode, f"{flag} gives" in result.stderr) == (2, True), result.stderr
