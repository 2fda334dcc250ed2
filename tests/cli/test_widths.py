"""A width for each column: one embedding table for each distinct width."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xxhash
from safetensors.numpy import load_file

from ranks import train
from support import (
    ASYNC_PAIRS,
    SYNC_PAIRS,
    command,
    command_json,
    command_predictions,
    needs_hosts,
    outcome,
    strategy,
    write,
)

WIDTHS = {"user": 6, "item": 5, "seen": 5, "city": 2, "shop": 3}
SHAPE = ("--dim", 3, "--column-dim", "user=6,item=5", "--column-dim", "city=2", "--share", "item,seen")
SMALL = ("rows.csv", *SHAPE, "--batch-size", 100, "--lr", 0.01)
SGD = ("--hidden", 8, "--optimizer", "sgd", "--sparse-optimizer", "sgd", "--max-steps", 12)
STILL = ("--optimizer", "sgd", "--lr", 1e-12, "--sparse-optimizer", "sgd", "--sparse-lr", 1e-12, "--max-steps", 1)


@pytest.fixture(autouse=True)
def rows():
    """Each column but `seen` tells something of the label."""
    rng = np.random.default_rng(0)
    label = rng.integers(0, 2, 1000)

    def ids(prefix, count):
        hints = np.where(rng.random(len(label)) < 0.75, label, 1 - label)
        return [f"{prefix}{each}" for each in 2 * rng.integers(0, count // 2, len(label)) + hints]

    seen = ["|".join(f"i{each}" for each in rng.integers(0, 20, rng.integers(1, 4))) for _ in label]
    columns = {"user": ids("u", 40), "city": ids("c", 4), "seen": seen, "item": ids("i", 20), "shop": ids("s", 6)}
    frame = pd.DataFrame({"label": label, **columns, "price": rng.random(len(label))})
    frame.to_csv("rows.csv", index=False)
    return frame


def manifest(run):
    return json.loads(Path(run, "model", "model.json").read_text())


def tables(run):
    """Returns each table's rows by their keys."""
    found = {}
    for index, entry in enumerate(manifest(run)["table"]):
        part = load_file(Path(run, "model", f"table-{index:05}.safetensors"))
        found.setdefault(entry.get("table", 0), {}).update(zip(part["keys"].tolist(), part["weights"], strict=True))
    return list(found.values())


def exported(run, column):
    lines = command("export", run, "--vectors", column, "rows.csv").stdout.splitlines()[1:]
    return {name: [float(each) for each in values] for name, *values in (line.split(",") for line in lines)}


def test_each_id_has_a_row_of_its_columns_width_and_a_reader_of_the_files_predicts_the_same(rows):
    log = command("train", *SMALL, "--hidden", 8, "--epochs", 2, "--workers", 2, "--out", "run").stderr
    assert "embeddings of 3 (city=2, item=5, seen=5, user=6)" in log
    shapes = [np.shape(list(table.values())) for table in tables("run")]
    assert shapes == [(4, 2 + 1), (6, 3 + 1), (20, 5 + 1), (40, 6 + 1)]
    table = {key: row for each in tables("run") for key, row in each.items()}
    layers = load_file("run/model/layers.safetensors")
    price = manifest("run")["columns"][-1]

    def pooled(column, cell):
        seed = xxhash.xxh3_64_intdigest(("item" if column == "seen" else column).encode())
        return np.mean([table[xxhash.xxh3_64_intdigest(each.encode(), seed)] for each in cell.split("|")], 0)

    def predict(row):
        found = [pooled(column, row[column]) for column in ("user", "city", "seen", "item", "shop")]
        vectors = np.array(
            [layers.get(f"field_{i}.projection.weight", np.eye(3)) @ each[:-1] for i, each in enumerate(found)]
        )
        value = row["price"] if price.get("linear") else np.log1p(row["price"])
        dense = np.array([(value - price["mean"]) * price["factor"]])
        hidden = np.maximum(layers["deep.0.weight"] @ np.append(vectors, dense) + layers["deep.0.bias"], 0)
        logit = (layers["bias"] + layers["head.weight"] @ hidden + layers["wide.weight"] @ dense)[0]
        return 1 / (1 + np.exp(-(logit + sum(each[-1] for each in found) + np.triu(vectors @ vectors.T, 1).sum())))

    expected = [predict(row) for row in rows[:100].to_dict("records")]
    np.testing.assert_allclose(command_predictions("run", "rows.csv")[:100], expected, atol=1e-5)


@pytest.mark.parametrize("model", ["fm", "fnn", "pnn", "wide-and-deep", "dcnv2", "dlrm", "mmoe", "din"])
def test_a_model_learns_from_columns_of_every_width(model):
    hidden = () if model == "fm" else ("--hidden", 8)
    command("train", *SMALL, "--model", model, *hidden, "--epochs", 5, "--threads", 1, "--out", "run")
    importance = command_json("evaluate", "run", "rows.csv", "--importance")["importance"]
    assert min(each["auc_drop"] for each in importance if each["column"] not in ("seen", "price")) > 0.005
    for column in ("user", "city"):
        assert {len(each) for each in exported("run", column).values()} == {WIDTHS[column] + (model == "fnn")}


def test_one_width_gives_the_same_bytes_however_it_is_spelled():
    flags = ("train", "rows.csv", "--dim", 3, *SGD)
    command(*flags, "--out", "plain")
    command(*flags, "--column-dim", "user=3", "--out", "named")
    assert outcome("named") == outcome("plain")


def test_a_column_is_named_as_in_other_options(rows):
    rows.assign(at="2024-01-02 03:00:00").to_csv("rows.csv", index=False)
    flags = ("--buckets", "price", "--cross", "city,shop", "--column-dim", "USER=2,3=4,at=5,price.bucket=6,city+shop=7")
    command("train", "rows.csv", *flags, *SGD, "--out", "run")
    expected = {"user": 2, "city": 4, "at.hour": 5, "at.weekday": 5, "price.bucket": 6, "city+shop": 7}
    assert manifest("run")["model"]["column_dims"] == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("usr=4", 'no sparse column "usr". Did you mean user?'),
        ("price=4", 'column "price" is dense, so it has no embeddings. Name it with --sparse.'),
        ("label=4", 'column "label" is the label'),
        ("user", 'must be COL=N, but is "user"'),
        ("user=wide", 'must be a whole number, but is "wide"'),
        ("user=0", '--column-dim for "user" must be at least 1'),
        ("item=4,seen=5 --share item,seen", '"item" and "seen" share their embeddings, so they need one width'),
        ("user=4 --model lr", "--column-dim does not apply to the model lr"),
        ("user=4 --table-cap 1", "--table-cap must be at least 2"),
    ],
)
def test_bad_widths_are_refused(flags, message):
    assert message in command("train", "rows.csv", "--column-dim", *flags.split(), status=2).stderr


def test_neither_workers_nor_a_synchronous_strategy_change_the_model():
    command("train", *SMALL, *SGD, "--threads", 1, "--out", "alone")
    expected = command_predictions("alone", "rows.csv")
    for pair in SYNC_PAIRS:
        command("train", *SMALL, *SGD, *strategy(*pair), "--workers", 2, "--threads", 2, "--out", "run", "--overwrite")
        np.testing.assert_allclose(command_predictions("run", "rows.csv"), expected, atol=1e-5)


@pytest.mark.parametrize("pair", [ASYNC_PAIRS[0], ASYNC_PAIRS[-1]], ids="/".join)
def test_asynchronous_workers_learn(pair):
    report = command_json("train", *SMALL, "--hidden", 8, *strategy(*pair), "--workers", 2, "--epochs", 4)
    assert report["best"]["valid_auc"] > 0.8


@pytest.mark.parametrize("sparse", ["sharded", "ps-sync", "ps-async"])
def test_servers_hold_more_tables_than_their_queues_hold_requests(clicks, sparse):
    widths = ",".join(f"C{number}={number}" for number in range(1, 27))
    flags = ("--column-dim", widths, "--model", "fnn", "--batch-size", 32, "--valid-fraction", 0.01, "--timeout", 20)
    command("train", clicks, *flags, *SGD, "--workers", 2, "--sparse-strategy", sparse, "--out", "run")
    assert len(tables("run")) == 26


@needs_hosts
@pytest.mark.parametrize("pair", [("allreduce", "allreduce"), ("ps-sync", "sharded")], ids="/".join)
def test_hosts_train_as_one_worker_does(network, pair):
    command("train", *SMALL, *SGD, "--threads", 1, "--out", "alone")
    train(network, *SMALL, *SGD, *strategy(*pair), "--out", "run")
    np.testing.assert_allclose(*(command_predictions(run, "rows.csv") for run in ("run", "alone")), atol=1e-5)


@pytest.mark.parametrize("sparse", ["allreduce", "sharded"])
def test_the_cap_and_frozen_vectors_hold_for_all_tables_through_a_checkpoint(sparse):
    policy = ("--table-cap", 40, "--admit-after", 2, "--table-precision", "fp16", "--freeze", "city", "--keep-ids")
    vectors = ("--vectors", "city=" + write("city.csv", "id,a,b\nc0,0.5,-1\n"))
    flags = ("train", *SMALL, "--hidden", 8, *policy, *vectors, "--workers", 2, "--sparse-strategy", sparse)
    assert command_json(*flags, "--epochs", 2, "--out", "whole")["evictions"] > 0
    command(*flags, "--max-steps", 5, "--out", "run")
    command(*flags, "--epochs", 2, "--out", "run", "--resume")
    assert outcome("run")[0] == outcome("whole")[0]
    # Each table may have 10 rows, and a full one evicts a tenth.
    assert [len(table) for table in tables("run")] == pytest.approx([4, 6, 9.5, 9.5], abs=0.5)
    assert exported("run", "city")["c0"] == [0.5, -1]
    refusal = command(*flags, "--column-dim", "shop=2", "--epochs", 3, "--out", "run", "--resume", status=2)
    assert "cannot go on from this checkpoint: --column-dim is" in refusal.stderr


def test_each_tables_share_of_the_cap_is_printed():
    log = command("train", *SMALL, *SGD, "--table-cap", 40).stderr
    assert "cap      10 table rows of width 5, for seen, item" in log
    assert log.count("cap      10 table rows") == 4


def test_vectors_must_have_their_columns_width():
    given = write("given.csv", "id,a,b,c\nu0,1,2,3\n")
    refusal = command("train", *SMALL, "--vectors", f"user={given}", status=2)
    assert "have 6 values, but these have 3. Set --column-dim." in refusal.stderr


@pytest.mark.parametrize("model", ["deepfm", "dlrm", "din"])
def test_a_warm_start_keeps_the_widths_while_columns_and_tables_come_and_go(rows, model):
    shape = ("--dim", 3, "--column-dim", "city=2,item=5", "--share", "item,seen", "--ignore", "user")
    fast = ("--batch-size", 100, "--lr", 0.01, "--epochs", 3)
    command("train", "rows.csv", *shape, "--model", model, "--hidden", 8, *fast, "--out", "0")
    before = command_predictions("0", "rows.csv")
    assert before.std() > 0.05

    # The new column comes first among the fields, and so does its table among the tables.
    added = ("train", "rows.csv", "--warm-start", "0", "--sparse", "user", "--column-dim", "user=1")
    command(*added, *STILL, "--out", "1")
    assert manifest("1")["model"]["column_dims"] == {"user": 1, "city": 2, "item": 5, "seen": 5}
    np.testing.assert_allclose(command_predictions("1", "rows.csv"), before, atol=0.02)
    assert "with its optimizers' state" in command(*added, *fast, "--out", "learned").stderr
    assert command_json("evaluate", "learned", "rows.csv")["auc"] > command_json("evaluate", "0", "rows.csv")["auc"]

    command("train", "rows.csv", "--warm-start", "0", "--ignore", "city", *STILL, "--out", "2")
    assert len(tables("2")) == 2
    rows.assign(city="unseen").to_csv("blank.csv", index=False)
    np.testing.assert_allclose(command_predictions("2", "rows.csv"), command_predictions("0", "blank.csv"), atol=1e-5)

    for change in ("seen=4", "shop=4"):
        refusal = command("train", "rows.csv", "--warm-start", "0", "--column-dim", change, status=2)
        assert "a warm start cannot change that to 4" in refusal.stderr


def test_an_fnn_starts_from_the_rows_of_an_fm():
    command("train", *SMALL, "--model", "fm", "--epochs", 1, "--out", "fm")
    command("train", "rows.csv", "--model", "fnn", "--hidden", 8, "--warm-start", "fm", *STILL, "--out", "fnn")
    for before, after in zip(tables("fm"), tables("fnn"), strict=True):
        np.testing.assert_allclose([after[key] for key in before], list(before.values()), atol=1e-6)


def test_a_history_has_its_items_width_and_a_joined_column_its_own(rows):
    rows[["user", "item", "label"]].assign(day=rows.index).to_csv("log.csv", index=False)
    rows[["item", "shop"]].drop_duplicates("item").to_csv("items.csv", index=False)
    columns = ("--join", "items.csv:item", "--history", "item:user=3", "--time", "day")
    command("train", "log.csv", *columns, "--model", "din", "--column-dim", "item=5,shop=2", *SGD, "--out", "run")
    assert manifest("run")["model"]["column_dims"] == {"item": 5, "item.history": 5, "shop": 2}


def test_a_search_varies_a_columns_width():
    command("tune", "rows.csv", "--dim", 3, *SGD, "--grid", "column-dim=user=2,user=4", "--out", "search")
    widths = [manifest(f"search/trial-00{trial}")["model"]["column_dims"] for trial in (1, 2)]
    assert widths == [{"user": 2}, {"user": 4}]
