"""A run that follows a stream uses each row once, and publishes what a server needs."""

import gzip
import io
import json
import os
import random
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import shoal
from servers import records, serving
from support import (
    REAL_DATA,
    ROOT,
    SHOAL,
    checkpoint_steps,
    command,
    command_json,
    command_predictions,
    needs_real_data,
    running,
    strategy,
    wait_for_log,
    wait_until,
)

FOLLOW = ("--follow", "--out", "run", "--hidden", 16, "--batch-size", 100, "--publish-seconds", 0.02)


def make_rows(count=1000, seed=0):
    rng = np.random.default_rng(seed)
    item = rng.integers(0, 20, count)
    click = rng.random(count) < np.where(item % 2, 0.9, 0.1)
    return pd.DataFrame({"click": click.astype(int), "item": [f"i{n}" for n in item], "price": rng.random(count)})


def deliver(name, rows, folder="stream"):
    Path(folder).mkdir(exist_ok=True)
    rows.to_csv(f"{folder}/{name}.tmp", index=False)
    Path(folder, f"{name}.tmp").rename(f"{folder}/{name}")


def wait_for_rows(count):
    wait_for_log(f"rows     {count:,} ")


def stop(process):
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 143
    return json.loads(Path("run/run.json").read_text())


def piped(text, *flags, status=0):
    words = [str(word) for word in (SHOAL, "train", "-", *flags)]
    result = subprocess.run(words, input=text, capture_output=True, text=True, timeout=120)
    assert result.returncode == status, result.stderr
    return result


@pytest.mark.parametrize(
    "flags",
    [
        (),
        ("--workers", 2),
        ("--workers", 2, *strategy("allreduce", "allreduce")),
        ("--workers", 2, *strategy("ps-sync", "ps-sync")),
        ("--table-precision", "fp16", "--batch-norm"),
    ],
    ids=str,
)
def test_a_server_that_applies_the_updates_scores_as_the_last_whole_model(flags):
    deliver("0.csv", make_rows())
    new = pd.DataFrame({"click": [1] * 50, "item": "new", "price": 0.5})
    asked = pd.concat([make_rows(30, 9), new[:1]])
    with running("train", "stream", *FOLLOW, *flags) as process:
        wait_for_rows(1000)
        with serving("run") as server:
            before = server.predict(records(asked))
            deliver("1.csv", make_rows(seed=1))
            wait_for_rows(2000)
            deliver("2.csv", new)
            wait_for_rows(2050)
            assert re.search(r"rows     2,050 .* an update with [12] ids?,", Path("log").read_text())
            updated = shoal.load("run").predict(asked)
            wait_until(lambda: np.allclose(server.predict(records(asked)), updated, 2e-5))
            assert "shoal_model_swaps_total 0\n" in server.send("/metrics")
        assert stop(process)["train_rows"] == 2050
    # A run that ends saves all its weights, which here are those of the checkpoint.
    command("train", "stream", *FOLLOW, *flags, "--resume", "--max-steps", 21)
    assert not list(Path("run/model").glob("update-*"))
    np.testing.assert_allclose(shoal.load("run").predict(asked), updated, 2e-5)
    assert updated[-1] != before[-1]


def test_files_of_any_format_are_taken_as_they_grow_and_once_if_they_are_renamed():
    deliver("a.csv", make_rows())
    with running("train", "stream", *FOLLOW) as process, open("stream/a.csv", "ab", buffering=0) as growing:
        wait_for_rows(1000)
        growing.write(b"1,i1,0.5\n0,i2,0.")
        wait_for_rows(1001)
        Path("stream/a.csv").rename("stream/a.csv.1")
        growing.write(b"25\n")
        wait_for_rows(1002)
        make_rows(10).to_json("stream/b.jsonl", orient="records", lines=True)
        wait_for_rows(1012)
        make_rows(100).to_parquet("whole.parquet")
        packed = gzip.compress(make_rows(200)[["price", "click", "item"]].to_csv(index=False).encode())
        for name, data, rows in (("c.parquet", Path("whole.parquet").read_bytes(), 1112), ("d.csv.gz", packed, 1312)):
            with open(f"stream/{name}", "wb", buffering=0) as file:
                file.write(data[:500])
                time.sleep(0.2)
                file.write(data[500:])
            wait_for_rows(rows)
        assert stop(process)["train_rows"] == 1312
    assert "warning" not in Path("log").read_text()


def test_a_writer_may_pause_within_a_line_or_a_packed_file():
    def write_and_pause(name, data, seconds):
        with open(f"stream/{name}", "ab") as file:
            file.write(data)
        os.utime(f"stream/{name}", (time.time() - seconds,) * 2)

    deliver("a.csv", make_rows())
    packed = gzip.compress(make_rows(200).to_csv(index=False).encode())
    write_and_pause("a.csv", b"1,i", 600)
    write_and_pause("b.csv.gz", packed[:500], 600)
    with running("train", "stream", *FOLLOW) as process:
        wait_for_log("The run waits for the rest of the file.")
        wait_for_rows(1000)
        write_and_pause("b.csv.gz", packed[500:], 0)
        wait_for_rows(1200)
        # A file that is out of sight for a moment keeps its place.
        Path("stream/a.csv").rename("stream/a.csv.tmp")
        deliver("c.csv", make_rows(10))
        wait_for_rows(1210)
        Path("stream/a.csv.tmp").rename("stream/d.csv")
        write_and_pause("d.csv", b"1,0.5", 4000)
        wait_for_rows(1211)
        assert stop(process)["train_rows"] == 1211


def test_resuming_never_replaces_a_model_that_had_no_checkpoints():
    deliver("0.csv", make_rows())
    with running("train", "stream", *FOLLOW, "--keep-checkpoints", 0) as process:
        wait_for_rows(1000)
        stop(process)
    assert "without checkpoints" in command("train", "stream", *FOLLOW, "--resume", status=2).stderr


@pytest.mark.parametrize("workers", [1, 2])
def test_a_run_that_is_killed_twenty_times_uses_each_row_once(workers):
    """Each row has an id of its own, whose weight tells how often it was trained on."""
    files, size = 21, 2000
    ids = pd.DataFrame({"label": np.arange(files * size) % 2, "id": [f"r{n}" for n in range(files * size)]})
    flags = ("--model", "lr", "--sparse", "id", "--batch-size", 50, "--workers", workers, "--checkpoint-every", 7)
    flags += ("--optimizer", "sgd", "--lr", 1e-9, "--sparse-optimizer", "sgd", "--sparse-lr", 50)
    rng = random.Random(0)
    for kill in range(files):
        deliver(f"{kill:02}.csv", ids[kill * size : (kill + 1) * size])
        with running("train", "stream", "--follow", "--out", "run", "--resume", "--publish-seconds", 0, *flags) as run:
            if kill == files - 1:
                wait_for_rows(len(ids))
                assert stop(run)["train_rows"] == len(ids)
            elif kill % 4 == 0:
                time.sleep(rng.random() * 0.1)
            else:
                wait_until(lambda: max(checkpoint_steps("run"), default=0) > kill * size / 50)  # noqa: B023
                time.sleep(rng.random() * 0.01)
    scores = shoal.load("run").predict(ids).astype(float)
    logits = np.log(scores / (1 - scores))
    # One step moves a weight by 0.5, and a second would move it by 0.38 more.
    np.testing.assert_allclose(logits - logits.mean(), ids["label"] - 0.5, atol=0.05)


def test_a_pipe_gives_the_model_of_a_progressive_run_and_ends_with_its_writer():
    make_rows(3000).to_csv("rows.csv", index=False)
    expected = command_json("train", "rows.csv", "--progressive", *FOLLOW[3:7], "--out", "whole")
    report = json.loads(piped(Path("rows.csv").read_text(), *FOLLOW, "--json").stdout)
    assert (report["train_rows"], report["stop_reason"]) == (3000, "finished")
    assert report["progressive"]["auc"] == pytest.approx(expected["progressive"]["auc"], abs=0.01)
    np.testing.assert_allclose(*(command_predictions(name, "rows.csv") for name in ("run", "whole")), atol=0.03)


def test_a_run_whose_pipe_has_ended_goes_on_from_another():
    for seed in range(3):
        report = json.loads(piped(make_rows(seed=seed).to_csv(index=False), *FOLLOW, "--resume", "--json").stdout)
        assert (report["train_rows"], report["steps"]) == (1000 * (seed + 1), 10 * (seed + 1))


def test_new_ids_are_admitted_and_old_ones_expire():
    rows = pd.DataFrame({"label": 1, "id": [f"r{n // 200}.{n % 20}" for n in range(20_000)]})
    rows.loc[::3, "label"] = 0
    piped(rows.to_csv(index=False), *FOLLOW, "--table-cap", 500, "--admit-after", 2)
    model = shoal.load("run")
    first, last, unseen = model.predict({"id": ["r0.1", "r99.1", "unseen"]})
    assert (model.table_rows <= 500, first == unseen, last != unseen) == (True,) * 3


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (lambda rows: rows, None),
        (lambda rows: rows.assign(price=rows["price"] + 3), "values has changed in column price"),
        (lambda rows: rows.assign(item=[f"n{n}" for n in range(len(rows))]), "ids are new in column item"),
        (lambda rows: rows.assign(click=0), 'calibration of "click" is off'),
    ],
)
def test_drift_is_warned_of(change, warning):
    rows = pd.concat([make_rows(100_000), change(make_rows(15_000, 1))])
    log = piped(rows.to_csv(index=False), *FOLLOW, "--window", 5000).stderr
    found = re.findall(r"drift by row ([\d,]+): (.*)", log)
    assert all(int(row.replace(",", "")) > 100_000 for row, _ in found)
    assert any(warning in text for _, text in found) if warning else not found


def test_python_follows_until_a_callback_ends_the_run():
    class Feeding(shoal.Callback):
        def on_publication(self, record):
            published.append(record)
            if record["rows"] == 1000:
                deliver("1.csv", make_rows(4000, 1))
            return record["rows"] == 5000

    published = []
    deliver("0.csv", make_rows())
    arguments = {"follow": True, "out": "run", "publish_seconds": 0.02, "window": 1000, "batch_size": 50}
    trainer = shoal.NeuralNetTrainer(
        shoal.model.ctr.FM, dataset={"train": "stream"}, callbacks=[Feeding()], **arguments
    )
    results = trainer.run()
    assert (published[0]["is_whole"], published[-1]["is_whole"]) == (True, False)
    assert 1000 <= published[-1]["window_rows"] < 1200
    assert published[-1]["window_auc"] > 0.85
    np.testing.assert_array_equal(results.model.predict(make_rows()), shoal.load("run").predict(make_rows()))
    with pytest.raises(shoal.InputError, match="path of a folder"):
        shoal.NeuralNetTrainer(shoal.model.ctr.FM, dataset={"train": make_rows()}, follow=True, out="other").run()


def test_a_bad_row_is_named_and_the_run_goes_on_once_it_is_mended():
    deliver("0.csv", make_rows())
    with running("train", "stream", *FOLLOW) as process:
        wait_for_rows(1000)
        deliver("1.csv", make_rows(10).assign(price=[1] * 9 + ["low"]))
        assert process.wait(30) == 2
    assert re.search(r'1\.csv:11: column "price"', Path("log").read_text())
    assert checkpoint_steps("run") == [10]
    deliver("1.csv", make_rows(10))
    with running("train", "stream", *FOLLOW, "--resume") as process:
        wait_for_rows(1010)
        assert stop(process)["train_rows"] == 1010


def test_options_that_do_not_suit_a_stream_are_refused():
    deliver("0.csv", make_rows())
    for flags, message in (
        (("stream", "--follow"), "needs --out"),
        (("stream", "--follow", "--out", "stream/run"), "lies in the folder"),
        (("absent", *FOLLOW), "no such folder"),
        (("stream", "--window", 5), "--window needs --follow"),
        (("stream", *FOLLOW, "--epochs", 2), "has no epochs"),
        (("stream", *FOLLOW, "--valid", "stream"), "holds none out"),
        (("stream", *FOLLOW, "--model", "auto"), "the model auto"),
    ):
        assert message in command("train", *flags, status=2).stderr
    assert "with line feeds" in piped("click,item\r1,a\r0,b\r", *FOLLOW, status=2).stderr


def test_a_stored_run_with_an_update_opens_resumes_and_is_checked():
    shutil.copytree(ROOT / "tests" / "fixtures" / "followed-run", ".", dirs_exist_ok=True)
    expected = pd.read_csv("predictions.csv")
    for folder in ("run", "int8"):
        np.testing.assert_allclose(command_predictions(folder, "stream/1.csv"), expected[folder], 1e-4)
    shutil.copytree("run/model", "model")
    update = Path("model/update-000001.safetensors")
    update.write_bytes(update.read_bytes().replace(b"table.0.keys", b"table.1.keys"))
    assert f"{update}: the file is damaged" in command("predict", "model", "stream", status=2).stderr
    deliver("2.csv", make_rows(7))
    with running("train", "stream", "--follow", "--model", "fm", "--dim", 2, "--out", "run", "--resume") as process:
        wait_for_rows(47)
        assert stop(process)["train_rows"] == 47


@needs_real_data
def test_on_elec2_following_beats_a_frozen_model():
    rows = pd.read_csv(REAL_DATA / "elec2" / "elec.csv.gz")
    first, later = rows[: len(rows) // 10], rows[len(rows) // 10 :]
    first.to_csv("first.csv", index=False)
    later.to_csv("later.csv", index=False)
    command("train", "first.csv", "--label", "class", "--model", "deepfm", "--out", "frozen")
    frozen = pd.read_csv(io.StringIO(command("predict", "frozen", "later.csv").stdout))["prediction"]
    flags = ("--follow", "--warm-start", "frozen", "--batch-size", 48, "--out", "run", "--json")
    followed = json.loads(piped(Path("later.csv").read_text(), *flags).stdout)["progressive"]
    assert followed["auc"] > roc_auc_score(later["class"], frozen) + 0.05
