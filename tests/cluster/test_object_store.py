"""Data and run folders at URLs, on a real S3 server."""

import gzip
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.fs
import pytest
import ray

import shoal
from ray_support import after_epochs, assert_predicts, tolerant, twenty_steps
from shoal._storage.arrow_files import ObjectStore
from support import ROOT, TWENTY_SGD_STEPS, command, command_json, command_predictions, wait_until

WEED = ROOT / ".venv" / "seaweedfs" / "bin" / "weed"
QUERY = "?endpoint_override=127.0.0.1:8333&scheme=http&region=us-east-1"

pytestmark = [tolerant, pytest.mark.skipif(not WEED.exists(), reason="SeaweedFS needs micromamba to be installed")]


def url(path):
    return f"s3://key:hidden-word@runs/{path}{QUERY}"


def listens():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", 8333)) == 0


@pytest.fixture(scope="module")
def files(_private, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    flags = ("-s3", f"-dir={folder}", "-ip=127.0.0.1", "-master.volumeSizeLimitMB=64", "-master.telemetry=false")
    flags += ("-master.raftHashicorp", "-volume.minFreeSpace=0.001")
    variables = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "hidden-word"}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen([WEED, "server", *flags], env=variables, stderr=log, cwd=folder) as server,
    ):
        try:
            wait_until(listens, 60)
            system, bucket = pyarrow.fs.FileSystem.from_uri(url("") + "&allow_bucket_creation=true")
            system.create_dir(bucket)
            yield system
        finally:
            server.kill()


def checkpoints(files, run):
    return [int(each.base_name[5:]) for each in files.get_file_info(pyarrow.fs.FileSelector(f"runs/{run}/checkpoints"))]


def test_a_local_run_is_stored_resumed_and_loaded(files, clicks, alone, capsys):
    twenty_steps(clicks, max_steps=10, checkpoint_every=2, out=url("local"))
    assert checkpoints(files, "local") == [8, 10]
    with pytest.raises(shoal.InputError, match=r"^s3://runs/local: already holds a run"):
        twenty_steps(clicks, out=url("local"))

    results = twenty_steps(clicks, out=url("local"), resume=True, verbose=True)
    assert "from s3://runs/local/checkpoints/step-000000010" in capsys.readouterr().err
    assert_predicts(results, clicks, alone)
    assert (shoal.load(url("local")).predict(clicks) == results.model.predict(clicks)).all()

    twenty_steps(clicks, max_steps=3, out=url("local"), overwrite=True)
    assert checkpoints(files, "local") == [3]


def test_a_checkpoint_whose_upload_was_cut_short_is_passed_over(files, clicks):
    twenty_steps(clicks, max_steps=10, checkpoint_every=5, out=url("torn"))
    files.delete_file("runs/torn/checkpoints/step-000000010/checkpoint.json")
    assert twenty_steps(clicks, out=url("torn"), resume=True).report["resumed_at"] == 5
    assert checkpoints(files, "torn") == [5, 20]


def test_a_file_that_is_too_large_for_one_request_to_copy_is_uploaded_again(files, clicks, monkeypatch):
    """The limit of 5 GiB is lowered to lie between the sizes of a model's manifest and of a table's page."""
    sizes, copy = [], ObjectStore.copy

    def note_and_copy(store, path, name):
        sizes.append(files.get_file_info(f"runs/large/{path}").size)
        copy(store, path, name)

    monkeypatch.setattr(ObjectStore, "max_copy_bytes", 100_000)
    monkeypatch.setattr(ObjectStore, "copy", note_and_copy)
    twenty_steps(clicks, max_steps=10, validate_every=8, checkpoint_every=1, out=url("large"))
    assert 0 < max(sizes) <= 100_000
    assert twenty_steps(clicks, validate_every=8, out=url("large"), resume=True).report["resumed_at"] == 10


def test_a_checkpoint_that_is_deleted_from_the_store_is_not_needed_for_the_next(files, clicks):
    delete = after_epochs(e2=lambda: files.delete_dir("runs/cleared/checkpoints"))
    twenty_steps(clicks, max_steps=44, out=url("cleared"), callbacks=[delete])
    assert twenty_steps(clicks, max_steps=45, out=url("cleared"), resume=True).report["resumed_at"] == 44


def test_the_command_takes_urls(files, clicks, monkeypatch):
    monkeypatch.setenv("SHOAL_PYTHON", sys.executable)
    command("train", clicks, "--epochs", 1, "--out", url("command"))
    assert "warm     from s3://runs/command" in command("train", clicks, "--warm-start", url("command")).stderr
    refusal = command("train", clicks, "--resume-from", url("absent"), status=2).stderr
    assert refusal == "error: s3://runs/absent: there is nothing at this URL.\n"


def test_a_store_that_refuses_is_named_before_training_and_without_the_secret(files, clicks):
    with pytest.raises(shoal.ResourceError, match=r"^s3://runs/x: cannot") as caught:
        twenty_steps(
            clicks, out=url("x").replace("hidden-word", "wrong-word"), callbacks=[after_epochs(e1=pytest.fail)]
        )
    assert "-word" not in str(caught.value)


def test_rows_are_read_from_folders_and_globs_in_any_format(files, clicks, alone):
    frame = pd.read_csv(clicks, dtype={f"C{i}": str for i in range(1, 27)})
    parts = {
        "day=1/a.parquet": frame[:5000].to_parquet(),
        "day=2/b.gz": gzip.compress(frame[5000:].to_csv(index=False).encode(), 1),
    }
    for name, content in {**parts, "_SUCCESS": b"done"}.items():
        with files.open_output_stream(f"runs/logs/{name}", compression=None) as file:
            file.write(content)
    command("train", url("logs"), "--ignore", "day", *TWENTY_SGD_STEPS, "--out", "run")
    assert "hidden-word" not in Path("run/run.json").read_text()
    np.testing.assert_allclose(command_predictions("run", url("logs/day=*/")), alone, atol=1e-4)
    assert_predicts(twenty_steps(url("logs"), dataset_options={"ignore_columns": "day"}), url("logs/*/*"), alone)
    report = command_json("inspect", url("logs"))
    assert (report["rows"], report["columns"][-1]["name"]) == (12_000, "day")
    assert command_json("evaluate", "run", url("logs/day=1/a.parquet"))["rows"] == 5000


@pytest.mark.parametrize(
    ("place", "message"),
    [
        (url("absent"), "s3://runs/absent: there is nothing at this URL"),
        (url("x").replace("hidden-word", "wrong-word"), "s3://runs/x: cannot be read"),
        (
            "gs://anonymous@runs/x?endpoint_override=127.0.0.1:9&scheme=http&retry_limit_seconds=0.1",
            "gs://runs/x: cannot be read: .*onnect",
        ),
    ],
)
def test_data_that_cannot_be_fetched_is_named_without_the_secret(files, place, message):
    with pytest.raises(shoal.InputError, match=message) as caught:
        twenty_steps(place)
    said = command("train", place, status=2).stderr
    assert re.search(message, said)
    assert "-word" not in said + str(caught.value)


def test_rank_0_on_ray_writes_to_the_store(files, clicks, alone):
    shoal.environ_validate(n_cpus=2, backend="ray")
    try:
        twenty_steps(clicks, max_steps=10, out=url("ray"))
        results = twenty_steps(clicks, out=url("ray"), resume=True)
    finally:
        ray.shutdown()
    assert (results.report["resumed_at"], checkpoints(files, "ray")) == (10, [10, 20])
    assert_predicts(results, clicks, alone)


def test_a_functions_checkpoints_are_stored_and_resumed(files):
    def function(config):
        checkpoint = shoal.train.get_checkpoint()
        count = int(Path(checkpoint.path, ".count").read_text()) + 1 if checkpoint else 1
        Path("own").mkdir(exist_ok=True)
        Path("own/.count").write_text(str(count))
        shoal.train.report({"count": count}, shoal.train.Checkpoint("own"))

    shoal.environ_validate()
    trainer = shoal.DataParallelTrainer(function, out=url("function"), resume=True, verbose=False)
    assert [trainer.fit().metrics["count"] for _ in range(3)] == [1, 2, 3]
    assert len(shoal.DataParallelTrainer(function, verbose=False).fit(url("function")).history) == 4
