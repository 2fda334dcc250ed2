"""The moving average of the weights, and the decay of rare ids."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from processes import children
from ranks import train
from support import (
    ASYNC_PAIRS,
    ROOT,
    SYNC_PAIRS,
    checkpoint_steps,
    command,
    command_json,
    command_predictions,
    needs_hosts,
    outcome,
    report_of,
    running,
    strategy,
    wait_for_log,
    write,
)

SMALL = ("--sparse", "user,item", "--dim", 2, "--hidden", 8, "--batch-size", 50, "--lr", 0.02, "--threads", 1)
BOTH = ("--average", 0.5, "--rare-decay", 1)
FIXTURE = ROOT / "tests" / "fixtures" / "checkpoint-format-5"


def write_rows(path, count, seed):
    """A label follows the price and the item. The users are rare, and tell nothing."""
    random = np.random.default_rng(seed)
    price, user, item = random.normal(size=count), random.integers(count, size=count), random.integers(8, size=count)
    label = random.random(count) < 1 / (1 + np.exp(2 - price - item / 2))
    lines = (f"{a:d},{b:.3f},u{c},i{d}\n" for a, b, c, d in zip(label.tolist(), price, user, item, strict=True))
    return write(path, "label,price,user,item\n" + "".join(lines))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The arguments for 12 steps an epoch, with the validation rows last."""
    folder = tmp_path_factory.mktemp("rows")
    return write_rows(folder / "train.csv", 600, 1), *SMALL, "--valid", write_rows(folder / "valid.csv", 600, 2)


def weights_of_model(run):
    table = load_file(Path(run, "model", "table-00000.safetensors"))
    rows = zip(table["keys"].tolist(), table["weights"], strict=True)
    return {**load_file(Path(run, "model", "layers.safetensors")), **dict(rows)}


def weights_of_checkpoint(run, step):
    folder = Path(run, "checkpoints", f"step-{step:09}")
    weights = {name: vectors[0] for name, vectors in load_file(folder / "layers.safetensors").items()}
    (table,) = json.loads((folder / "checkpoint.json").read_text())["tables"]
    for page in table["pages"]:
        tensors = load_file(folder / page["file"])
        rows = tensors["values"].reshape(page["rows"], -1)[:, : table["width"]]
        weights.update(zip(tensors["keys"].tolist(), rows, strict=True))
    return weights


def assert_validates_what_it_saves(report, run, rows):
    assert command_json("evaluate", run, rows)["logloss"] == pytest.approx(report["best"]["valid_logloss"], abs=1e-6)


@pytest.mark.parametrize("model", [(), ("--batch-norm", "--rare-decay", 1)], ids=str)
def test_the_saved_model_is_the_average_of_the_weights_that_a_plain_run_goes_through(data, model):
    flags = ("train", *data[:-2], *model, "--valid-fraction", 0, "--epochs", 2)
    command(*flags, "--average", 0.3, "--out", "averaged")
    command(*flags, "--checkpoint-every", 1, "--keep-checkpoints", 24, "--out", "plain")
    command(*flags, "--sparse-lr", 0, "--out", "first")
    assert checkpoint_steps("plain") == list(range(1, 25))

    # The first step has a share of 1, so only the rows that come later need their first weights.
    expected = weights_of_model("first")
    for step in range(1, 25):
        share = max(1 / (0.3 * 12), 4 / (step + 3))
        for name, weights in weights_of_checkpoint("plain", step).items():
            expected[name] = expected[name] + share * (weights - expected[name])
    averaged = weights_of_model("averaged")
    assert averaged.keys() == expected.keys()
    for name, weights in averaged.items():
        np.testing.assert_allclose(weights, expected[name], atol=1e-5, err_msg=str(name))


def test_decay_keeps_rare_ids_from_learning_their_labels(data):
    flags = ("train", *data, "--epochs", 8)
    plain, decayed = (command_json(*flags, *more)["history"][-1] for more in ((), ("--rare-decay", 1)))
    assert decayed["train_loss"] > plain["train_loss"] + 0.05
    assert decayed["valid_logloss"] < plain["valid_logloss"] - 0.05


@pytest.mark.parametrize("pair", SYNC_PAIRS, ids="/".join)
def test_a_synchronous_pair_gives_one_workers_model_and_resumes_bit_for_bit(data, pair):
    flags = ("train", *data, *BOTH, "--validate-every", 5)
    spread = (*flags, *strategy(*pair), "--workers", 3, "--servers", 2)
    command(*flags, "--epochs", 3, "--out", "alone")
    report = command_json(*spread, "--epochs", 3, "--out", "whole")
    np.testing.assert_allclose(*(command_predictions(run, data[-1]) for run in ("whole", "alone")), atol=1e-4)
    assert_validates_what_it_saves(report, "whole", data[-1])
    command(*spread, "--max-steps", 7, "--out", "run")
    command(*spread, "--epochs", 3, "--out", "run", "--resume")
    assert outcome("run") == outcome("whole")


@pytest.mark.parametrize("pair", ASYNC_PAIRS, ids="/".join)
def test_an_asynchronous_pair_saves_the_average_that_it_validates(data, pair):
    flags = ("train", *data, *BOTH, *strategy(*pair), "--workers", 2, "--servers", 2, "--epochs", 2, "--out", "run")
    report = command_json(*flags)
    assert_validates_what_it_saves(report, "run", data[-1])
    last = weights_of_checkpoint("run", report["best"]["step"])
    assert not np.allclose(weights_of_model("run")["head.weight"], last["head.weight"], atol=1e-4)


@pytest.mark.parametrize("sparse", ["allreduce", "sharded"])
def test_a_capped_table_of_sixteen_bits_keeps_its_frozen_vectors_and_resumes(data, sparse):
    vectors = write("given.csv", "id,v0,v1\nu1,0.25,-1.5\nu2,0.5,3\nu3,-0.125,0\n")
    flags = (
        *("train", *data, *BOTH, "--workers", 2, "--sparse-strategy", sparse, "--table-precision", "fp16"),
        *("--table-cap", 100, "--admit-after", 2, "--vectors", f"user={vectors}", "--freeze", "user", "--keep-ids"),
    )
    report = command_json(*flags, "--epochs", 4, "--out", "whole")
    assert report["evictions"] > 0
    assert_validates_what_it_saves(report, "whole", data[-1])
    exported = command("export", "whole", "--vectors", "user").stdout
    assert set(Path(vectors).read_text().splitlines()) < set(exported.splitlines())
    command(*flags, "--max-steps", 17, "--out", "run")
    command(*flags, "--epochs", 4, "--out", "run", "--resume")
    assert outcome("run") == outcome("whole")


def test_a_run_that_loses_a_worker_ends_bit_for_bit_like_a_steady_one(clicks):
    flags = ("train", clicks, *BOTH, "--dim", 2, "--hidden", 8, "--workers", 2, "--threads", 1, "--batch-size", 32)
    flags += ("--epochs", 3, "--keep-checkpoints", 0)
    with running(*flags, "--out", "run", "--json") as process:
        wait_for_log("epoch 1 ")
        os.kill(children(process.pid)[-1], signal.SIGKILL)
        assert report_of(process)["restarts"] == 1
    command(*flags, "--out", "steady")
    assert outcome("run") == outcome("steady")


@needs_hosts
@pytest.mark.parametrize("pair", [("allreduce", "allreduce"), ("ps-sync", "sharded")], ids="/".join)
def test_hosts_go_on_from_one_workers_checkpoint_to_its_model(network, data, pair):
    flags = (*data, *BOTH)
    expected = command_json("train", *flags, "--epochs", 2, "--out", "alone")
    command("train", *flags, "--max-steps", 7, "--out", "run")
    report = train(network, *flags, *strategy(*pair), "--epochs", 2, "--out", "run", "--resume")
    assert report["best"] == pytest.approx(expected["best"], abs=1e-4)
    np.testing.assert_allclose(*(command_predictions(run, data[-1]) for run in ("run", "alone")), atol=1e-4)


@pytest.mark.parametrize("pair", [SYNC_PAIRS[0], SYNC_PAIRS[-1]], ids="/".join)
def test_progressive_validation_scores_each_batch_with_the_average(data, pair):
    flags = ("train", *data[:-2], *BOTH, "--progressive", "--workers", 2, *strategy(*pair), "--max-steps")
    eight = command_json(*flags, 8, "--out", "run")["progressive"]["logloss"]
    nine = command_json(*flags, 9)["progressive"]["logloss"]
    header, *lines = data[0].read_text().splitlines(keepends=True)
    ninth = command_json("evaluate", "run", write("ninth.csv", "".join([header, *lines[400:450]])))["logloss"]
    assert 9 * nine - 8 * eight == pytest.approx(ninth, abs=1e-4)


@pytest.mark.parametrize(
    ("earlier", "later", "kept"),
    [
        (BOTH, (), {"average": 0.5, "rare_decay": 1}),
        (BOTH, ("--average", 0, "--rare-decay", 0), {}),
        (("--rare-decay", 2), ("--average", 1), {"average": 1, "rare_decay": 2}),
        ((), BOTH, {"average": 0.5, "rare_decay": 1}),
    ],
    ids=str,
)
def test_a_warm_start_begins_from_the_saved_model_with_the_optimizers_state(data, earlier, later, kept):
    command("train", *data, *earlier, "--sparse-lr", 0.1, "--epochs", 1, "--out", "earlier")
    still = ("--lr", 0, "--sparse-lr", 0, "--max-steps", 3)
    result = command("train", *data, *later, *still, "--warm-start", "earlier", "--out", "run")
    assert "with its optimizers' state" in result.stderr
    np.testing.assert_array_equal(*(command_predictions(run, data[-1]) for run in ("run", "earlier")))
    assert json.loads(Path("run/model/model.json").read_text()).get("table_rules", {}) == kept


def test_a_stored_checkpoint_with_an_average_resumes():
    flags = ("train", FIXTURE / "rows.csv", *SMALL, *BOTH, "--batch-size", 5, "--valid-fraction", 0, "--epochs", 3)
    shutil.copytree(FIXTURE / "step-000000006", "stored")
    assert json.loads(Path("stored/checkpoint.json").read_text())["version"] == 5
    assert command_json(*flags, "--resume-from", "stored", "--out", "run")["resumed_at"] == 6
    expected = np.loadtxt(FIXTURE / "predictions.csv", skiprows=1)
    np.testing.assert_allclose(command_predictions("run", FIXTURE / "rows.csv"), expected, atol=1e-4)


@pytest.mark.parametrize("flag", ["--average", "--rare-decay"])
def test_a_bad_value_and_a_change_on_resuming_are_refused(data, flag):
    for value in (-1, "nan", "inf"):
        assert flag in command("train", *data, f"{flag}={value}", status=2).stderr
    command("train", *data, flag, 1, "--max-steps", 1, "--out", "run")
    refusal = command("train", *data, flag, 2, "--out", "run", "--resume", status=2)
    assert f"{flag} is 2.0, but was 1.0" in refusal.stderr
