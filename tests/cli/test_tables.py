"""Admission, caps, 16-bit rows and imported vectors, under every strategy and through checkpoints."""

import json
from pathlib import Path

import numpy as np
import pytest

from ranks import train
from support import (
    PAIRS,
    SYNC_PAIRS,
    checkpoint_steps,
    command,
    command_json,
    command_predictions,
    needs_hosts,
    outcome,
    strategy,
    write,
)

CAP = 3000
VECTORS = "id,v0,v1\nnever-seen,0.25,-1.5\n{},0.5,3\n{},-0.125,0\n"


def table_rows(model):
    return sum(part["rows"] for part in json.loads(Path(model, "model.json").read_text())["table"])


@pytest.fixture
def managed(clicks):
    """Flags for all of it at once."""
    ids = sorted({line.split(",")[22] for line in clicks.read_text().splitlines()[1:200]})
    write("given.csv", VECTORS.format(*ids))
    return (
        *(clicks, "--dim", 2, "--hidden", 8, "--admit-after", 2, "--table-cap", CAP, "--table-precision", "fp16"),
        *("--vectors", "C9=given.csv", "--freeze", "C9", "--keep-ids", "--wide-optimizer", "ftrl"),
        *("--sparse-optimizer", "rowwise-adagrad", "--optimizer", "sgd:momentum=0.9", "--valid-fraction", 0),
    )


@pytest.mark.parametrize("pair", PAIRS, ids="/".join)
def test_every_strategy_keeps_the_cap_and_the_frozen_vectors_through_a_checkpoint(managed, pair):
    flags = (*managed, "--workers", 2, *strategy(*pair), "--out", "run")
    first = command_json("train", *flags, "--epochs", 1)
    assert CAP * 0.8 < table_rows("run/model") <= CAP
    report = command_json("train", *flags, "--epochs", 2, "--resume")
    assert report["evictions"] > first["evictions"] > 0
    assert table_rows("run/model") <= CAP
    exported = command("export", "run", "--vectors", "C9").stdout
    assert set(Path("given.csv").read_text().splitlines()) < set(exported.splitlines())
    if pair in SYNC_PAIRS:
        whole = command_json("train", *flags[:-1], "whole", "--epochs", 2)
        assert (outcome("run"), report["evictions"]) == (outcome("whole"), whole["evictions"])


@pytest.mark.parametrize("evict", ["age", "frequency"])
def test_workers_and_strategies_evict_the_same_rows(clicks, evict):
    def trained(*flags):
        policy = ("--table-cap", CAP, "--evict", evict, "--admit-after", 2)
        report = command_json(
            "train", clicks, "--model", "fm", *policy, "--epochs", 1, *flags, "--out", "run", "--overwrite"
        )
        return report["evictions"], command_predictions("run", clicks)

    evictions, expected = trained("--threads", 1)
    for flags in (
        ("--workers", 3),
        ("--workers", 2, "--sparse-strategy", "sharded"),
        ("--sparse-strategy", "ps-sync", "--servers", 3),
    ):
        own, predictions = trained(*flags)
        assert own == evictions
        np.testing.assert_allclose(predictions, expected, atol=1e-4)


def test_a_capped_table_moves_to_other_workers_and_says_what_it_evicted(managed):
    command("train", *managed, "--epochs", 1, "--out", "run")
    result = command(
        "train", *managed, "--epochs", 2, "--out", "run", "--resume", "--workers", 3, "--sparse-strategy", "sharded"
    )
    assert "table rows, to stay within 3,000" in result.stdout
    assert checkpoint_steps("run") == [24, 48]
    assert table_rows("run/model") <= CAP
    refusal = command("train", *managed, "--table-cap", 10_000, "--epochs", 3, "--out", "run", "--resume", status=2)
    assert "--table-cap is 10000, but was 3000" in refusal.stderr


@needs_hosts
@pytest.mark.parametrize("pair", [("allreduce", "allreduce"), ("ps-sync", "sharded")], ids="/".join)
def test_hosts_evict_normalize_and_score_as_one_worker_does(network, managed, clicks, pair):
    flags = (*managed, "--batch-norm", "--activation", "tanh", "--progressive", "--valid", clicks, "--group", "C6")
    flags = [each for each in flags if each not in ("--valid-fraction", 0)]
    expected = command_json("train", *flags, "--threads", 1, "--out", "alone")
    report = train(network, *flags, *strategy(*pair), "--out", "run")
    assert report["evictions"] == expected["evictions"]
    for key in ("progressive", "best"):
        assert report[key] == pytest.approx(expected[key], abs=1e-3)
    np.testing.assert_allclose(command_predictions("run", clicks), command_predictions("alone", clicks), atol=5e-3)
    alone, spread = (command("export", run, "--vectors", "C1").stdout.splitlines() for run in ("alone", "run"))
    assert {line.split(",")[0] for line in spread} == {line.split(",")[0] for line in alone}


def test_a_warm_start_obeys_a_smaller_cap(run, clicks):
    command("train", clicks, "--warm-start", run, "--table-cap", 500, "--max-steps", 1, "--out", "run")
    assert table_rows("run/model") <= 500 < table_rows(run / "model")


def test_sixteen_bit_rows_take_less_room_and_predict_nearly_the_same(run, clicks):
    command("train", clicks, "--model", "auto", "--epochs", 1, "--table-precision", "fp16", "--out", "run")
    half, full = (sum(path.stat().st_size for path in Path(each, "model").glob("table-*")) for each in ("run", run))
    assert half / full == pytest.approx((8 + 18) / (8 + 36), abs=0.01)
    np.testing.assert_allclose(command_predictions("run", clicks), command_predictions(run, clicks), atol=0.01)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,v0\na,1\n", "embeddings have 2 values, but these have 1"),
        ("id,v0,v1\na,1,2\na,3,4\n", 'the id "a" has two'),
        ("id,v0,v1\na,1,\n", "missing or not finite"),
        ("id,v0,v1\na,1,2\nb,x,4\n", "given.csv:3"),
        ("", "given.csv"),
    ],
)
def test_bad_vectors_are_refused(clicks, text, message):
    flags = ("--dim", 2, "--vectors", f"C1={write('given.csv', text)}")
    assert message in command("train", clicks, *flags, status=2).stderr
