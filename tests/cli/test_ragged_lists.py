"""Lists take room for the ids that they have, and a cap keeps the last of them."""

import json
from pathlib import Path

import numpy as np
import pytest

from network import Network
from ranks import train as train_on_hosts
from support import (
    ROOT,
    TWENTY_SGD_STEPS,
    command,
    command_json,
    command_predictions,
    needs_hosts,
    outcome,
    strategy,
    write,
)

RELEASED = ROOT / "tests" / "fixtures" / "second-revision-lists"
FLAGS = (*TWENTY_SGD_STEPS, "--dim", 2, "--hidden", 4, "--batch-size", 600, "--min-count", 2, "--share", "item,seen")
QUICK = ("--model", "lr", "--epochs", 1, "--batch-size", 8, "--valid-fraction", 0, "--threads", 1)
RANDOM = np.random.default_rng(0)
# The one long list comes after the rows from which roles are guessed.
LENGTHS = [*RANDOM.integers(0, 6, 11_999), 3000]


def ids(*numbers):
    return "|".join(f"i{number}" for number in numbers)


def lists_file(name, *cells):
    return write(name, "label,seen\n" + "".join(f'{row % 2},"{cell}"\n' for row, cell in enumerate(cells)))


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    lines = (
        f"{row % 3 % 2},{ids(*RANDOM.integers(0, 9000, length))},i{row % 50},{ids(*range(row % 2 + 1))}\n"
        for row, length in enumerate(LENGTHS)
    )
    return write(tmp_path_factory.mktemp("lists") / "rows.csv", "label,seen,item,tags\n" + "".join(lines))


@pytest.fixture(scope="module")
def alone(rows):
    command("train", rows, *FLAGS, "--workers", 1, "--threads", 1, "--out", rows.with_name("run"))
    return rows.with_name("run")


@pytest.mark.parametrize("flags", [(), ("--multi", "seen=4096", "--memory-limit", "64MB")], ids=str)
def test_batches_have_bytes_only_for_the_ids_that_are_there(rows, flags):
    report = command_json("ingest", rows, "--workers", 1, *flags)
    # An empty list has the missing id. A row has a label, an item and the places of two lists.
    listed = sum(max(length, 1) for length in LENGTHS) + len(LENGTHS) * 3 // 2
    assert report["workers"][0]["bytes"] == len(LENGTHS) * (4 + 8 + 2 * 8) + listed * 8
    assert report["on_disk"] == bool(flags)


def test_the_model_is_the_same_on_disk_and_from_the_cache(rows, alone):
    for name, word in (("first", "on disk"), ("second", "cached")):
        flags = ("--workers", 1, "--threads", 1, "--memory-limit", "64MB", "--cache", "cache", "--out", name)
        said = command("train", rows, *FLAGS, *flags).stderr
        assert word in said
        assert "left out" not in said
        assert outcome(name) == outcome(alone)
    assert json.loads(Path(alone, "model/model.json").read_text())["columns"][1]["slots"] == 3000


@pytest.mark.parametrize(
    "pair", [("allreduce", "allreduce"), ("allreduce", "sharded"), ("ps-sync", "ps-sync")], ids=str
)
def test_two_workers_give_the_model_of_one(rows, alone, pair):
    command("train", rows, *FLAGS, "--workers", 2, *strategy(*pair), "--out", "run")
    np.testing.assert_allclose(command_predictions("run", rows), command_predictions(alone, rows), atol=1e-5)


@needs_hosts
def test_hosts_with_lists_of_other_lengths_give_the_model_of_one():
    """The second host's rows are so long that it would work on fewer at once."""
    cells = [ids(row % 7) for row in range(3000)] + [ids(*range(row % 9, 300)) for row in range(24)]
    flags = (lists_file("rows.csv", *cells), *TWENTY_SGD_STEPS, "--multi", "seen", "--model", "fm", "--batch-size", 150)
    command("train", *flags, "--out", "alone")
    with Network(3) as network:
        train_on_hosts(network, *flags, "--memory-limit", "64MB", "--out", "run")
    np.testing.assert_allclose(*(command_predictions(run, "rows.csv") for run in ("run", "alone")), atol=1e-5)


def test_every_id_of_a_list_counts_though_training_saw_only_short_ones():
    command("train", lists_file("rows.csv", *[ids(0, 2), ids(1)] * 8), *QUICK, "--pooling", "sum", "--out", "run")
    new = lists_file("new.csv", ids(9), ids(1), ids(1, *[9] * 500), ids(*[9] * 500, 1))
    unseen, *others = command_predictions("run", new)
    assert others == pytest.approx([others[0]] * 3)
    assert others[0] > unseen + 0.05


@pytest.mark.parametrize("form", ["|".join, lambda items: f"[{' '.join(items)}]"], ids=["bars", "NumPy"])
def test_a_cap_keeps_the_last_ids_however_many_come_before(form):
    known = lists_file("rows.csv", *["0|1", "2|3|4", "5"] * 8)
    command("train", known, *QUICK, "--multi", "seen=2", "--out", "run")
    new = lists_file("new.csv", "0|1", "3|4", "3|4||NA", form([*"0134"]), form([*"01" * 60_000, *"34"]))
    first, *last = command_predictions("run", new)
    assert last == [last[0]] * 4
    assert last[0] != first
    assert "A list keeps its last ids." in command("predict", "run", new).stderr


def test_importance_shuffles_each_list_by_itself():
    hits = RANDOM.integers(0, 2, 400)
    lines = (
        f"{hit},{ids(*RANDOM.integers(0, 5, row % 3 + 1))},{ids(hit, *[7] * (row % 4))}\n"
        for row, hit in enumerate(hits)
    )
    command("train", write("rows.csv", "label,noise,seen\n" + "".join(lines)), *QUICK, "--out", "run")
    importance = command_json("evaluate", "run", "rows.csv", "--importance")["importance"]
    drops = {each["column"]: each["auc_drop"] for each in importance}
    assert drops["seen"] > 0.3
    assert abs(drops["noise"]) < 0.02


def test_a_bad_row_keeps_its_place_among_predictions():
    command("train", write("rows.csv", "label,seen,x\n" + "0,a|b,1.5\n1,c,2.5\n" * 4), *QUICK, "--out", "run")
    new = write("new.csv", "x,seen\n1.5,a|b\noops,c|a\n2.5,c\n")
    lines = command("predict", "run", new, "--on-bad-rows", "skip", "--keep", "seen").stdout.splitlines()
    good = command("predict", "run", "rows.csv", "--keep", "seen").stdout.splitlines()
    assert lines[1::2] == good[1:3]


def test_a_model_and_a_checkpoint_of_the_second_revision_keep_their_first_ids():
    rows = RELEASED / "rows.csv"
    flags = "--multi tags=3 --model fm --dim 2 --batch-size 8 --valid-fraction 0 --epochs 4"
    command("train", rows, *flags.split(), "--resume-from", RELEASED / "checkpoint", "--out", "run")
    for model, name in ((RELEASED / "model", "predictions.csv"), ("run", "resumed-predictions.csv")):
        np.testing.assert_allclose(command_predictions(model, rows), np.loadtxt(RELEASED / name, skiprows=1), atol=1e-5)
