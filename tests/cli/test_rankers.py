"""The models for several labels and for histories learn what they are for."""

import gzip
import json
from pathlib import Path

import numpy as np

from histories import DIN_FLAGS, HistoryRows
from support import REAL_DATA, command, command_json, needs_real_data


def write_rows_with_a_match(name, count, seed):
    """A click is likely if one of the 20 items of the history has the candidate's topic."""
    items, topics = 400, 40
    rng = np.random.default_rng(seed)
    item, history = rng.integers(1, items, count), rng.integers(1, items, (count, 20))
    matches = (history % topics == item[:, None] % topics).any(1)
    label = rng.random(count) < np.where(matches, 0.9, 0.1)
    HistoryRows(label.astype(int), np.zeros(count, int), item, history).write(name)


def test_attention_finds_the_one_item_that_matches_where_mean_pooling_cannot():
    write_rows_with_a_match("train.csv", 60_000, 0)
    write_rows_with_a_match("test.csv", 10_000, 1)
    auc = {}
    for model in ("din", "fnn", "deepfm"):
        command("train", "train.csv", *DIN_FLAGS[2:], "--model", model, "--out", model)
        auc[model] = command_json("evaluate", model, "test.csv")["auc"]
    assert auc["din"] > max(auc["fnn"], auc["deepfm"]) + 0.05, auc


@needs_real_data
def test_mmoe_with_defaults_passes_the_published_aucs_on_the_census():
    """The published figures do not weigh the rows."""
    folder = REAL_DATA / "census-kdd"
    rows = gzip.decompress((folder / "census-income.test.gz").read_bytes()).splitlines(keepends=True)
    Path("valid.csv").write_bytes(b"".join(rows[::2]))
    Path("test.csv").write_bytes(b"".join(rows[1::2]))
    command(
        *("train", folder / "census-income.data.gz", "--valid", "valid.csv", "--model", "mmoe", "--out", "run"),
        *("--names", ",".join((folder / "columns.csv").read_text().split()), "--ignore", "education,instance_weight"),
        *("--label", "income_50k,marital_stat", "--classes", "marital_stat=*,Never married"),
    )
    tasks = command_json("evaluate", "run", "test.csv")["tasks"]
    assert tasks["income_50k"]["auc"] >= 0.945, json.dumps(tasks)
    assert tasks["marital_stat"]["auc"] >= 0.994, json.dumps(tasks)
