"""Data and run folders at URLs, on a real S3 server."""

import contextlib
import gzip
import json
import os
import re
import select
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.fs
import pytest
import ray

import shoal
from network import finish
from ray_support import after_epochs, assert_predicts, tolerant, twenty_steps
from shoal._storage.object_store import ObjectStore
from support import (
    ROOT,
    SHOAL,
    TWENTY_SGD_STEPS,
    command,
    command_json,
    command_predictions,
    needs_linux_calls,
    wait_until,
)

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


class CountingProxy(socketserver.ThreadingTCPServer):
    """Passes connections on to a server, and notes each GET."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), None)
        self.requests, self._target = [], target
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, address):
        with socket.create_connection(self._target) as server, contextlib.suppress(OSError):
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                self.requests += [data] if source is client and data.startswith(b"GET ") else []
                (server if source is client else client).sendall(data)

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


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


def train_on_two_hosts(*flags, second=()):
    """Each rank has an IPC namespace of its own, and so is a host. `second` has more flags for rank 1."""
    variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29511", "WORLD_SIZE": "2", "SHOAL_SECRET": "a secret"}
    ranks = [
        subprocess.Popen(
            ["unshare", "--ipc", SHOAL, "train", *map(str, (*flags, *(second if rank else ())))],
            env={**os.environ, **variables, "RANK": str(rank), "SHOAL_PYTHON": sys.executable},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    results = finish(ranks)
    assert [each.returncode for each in results] == [0, 0], [each.stderr for each in results]
    return results


@needs_linux_calls
def test_each_host_keeps_its_own_pages_in_the_store(files, clicks, alone, monkeypatch):
    def pages():
        found = files.get_file_info(pyarrow.fs.FileSelector("runs/hosts/checkpoints", recursive=True))
        return sorted(each.path for each in found if "-host1-" in each.base_name and each.size > 0)

    flags = (clicks, *TWENTY_SGD_STEPS[:4], "--sparse-strategy", "sharded", "--resume", "--json", "--out", url("hosts"))
    train_on_two_hosts(*flags, "--max-steps", 8, "--checkpoint-every", 4)
    # Only a page that its own host has uploaded has its checksum in its name.
    assert [bool(re.search(r"\.[0-9a-f]{16}\.safetensors$", page)) for page in pages()] == [True, True]

    files.delete_file(pages()[-1])
    first, _ = train_on_two_hosts(*flags, "--max-steps", 12)
    assert "The checkpoint before it is tried" in first.stderr
    assert json.loads(first.stdout)["resumed_at"] == 4

    refused = ("--out", url("hosts").replace("hidden-word", "wrong"))
    first, second = train_on_two_hosts(*flags, "--max-steps", 16, second=refused)
    assert json.loads(first.stdout)["resumed_at"] == 12
    assert "rows will pass through rank 0" in second.stderr

    train_on_two_hosts(*flags, "--max-steps", 18)
    monkeypatch.setenv("SHOAL_PYTHON", sys.executable)
    assert json.loads(command("train", *flags, "--max-steps", 20).stdout)["resumed_at"] == 18
    np.testing.assert_allclose(shoal.load(url("hosts")).predict(clicks), alone, atol=1e-4, rtol=0)


def test_parquet_is_fetched_in_a_few_large_requests(files, run, clicks):
    rows = pd.read_csv(clicks, dtype=str)
    rows.to_parquet("runs/many-groups.parquet", filesystem=files, row_group_size=1000)
    with CountingProxy(("127.0.0.1", 8333)) as proxy:
        place = url("many-groups.parquet").replace("8333", str(proxy.server_address[1]))
        for predict in (command_predictions, lambda *words: shoal.load(words[0]).predict(words[1])):
            proxy.requests.clear()
            np.testing.assert_allclose(predict(run, place), command_predictions(run, clicks), atol=1e-6, rtol=0)
            # Reading each of the 40 columns of the 12 groups by itself would take 480.
            assert 0 < len(proxy.requests) < 150
