"""Rows on disk, the cache, and `shoal ingest`."""

import os
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

from support import SHOAL, command, command_json, outcome, snapshot, strategy

LIMIT = ("--memory-limit", "64MB")
TINY = ("--dim", 1, "--hidden", 2)


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """More rows than two windows of the shuffle, with few columns and few ids."""
    path = tmp_path_factory.mktemp("many") / "many.csv"
    path.write_text("label,x,id\n" + "".join(f"{i * i % 7 < 2:d},{i % 1000}.5,u{i * i % 91}\n" for i in range(600_000)))
    return path


@pytest.mark.parametrize(
    "flags",
    [
        ("--workers", 2),
        ("--no-shuffle", "--min-count", 9000, "--split", "group:id"),
        ("--workers", 2, *strategy("ps-sync", "sharded")),
    ],
)
def test_rows_on_disk_give_the_same_bits(many, flags):
    flags = ("train", many, *TINY, "--batch-size", 4096, "--epochs", 2, *flags)
    assert "on disk" not in command(*flags, "--out", "memory").stderr
    assert "on disk  9.6 MB" in command(*flags, *LIMIT, "--out", "disk").stderr
    assert outcome("disk") == outcome("memory")


def test_free_workers_use_each_row_on_disk_once(many):
    report = command_json(
        "train",
        many,
        *TINY,
        *LIMIT,
        "--workers",
        2,
        *strategy("ps-async", "ps-async"),
        "--batch-size",
        4096,
        "--epochs",
        1,
    )
    assert report["history"][0]["rows"] == 540_000


def peak_memory(*arguments):
    # A child of this process would start with this one's peak.
    process = subprocess.run(
        ["time", "-f", "%M", SHOAL, *map(str, arguments)], capture_output=True, text=True, check=True
    )
    return int(process.stderr.split()[-1])


def test_ten_times_the_rows_take_little_more_memory(clicks):
    header, body = clicks.read_text().split("\n", 1)
    peaks = []
    for times in (4, 40):
        Path("rows.csv").write_text(f"{header}\n{body * times}")
        train = ("train", "rows.csv", "--hidden", 16, "--epochs", 1, "--out", "run", "--overwrite")
        others = [(name, "run", "rows.csv") for name in ("evaluate", "predict")]
        peaks.append([peak_memory(*each, *LIMIT) for each in (train, *others)])
    assert [large < 1.2 * small for small, large in zip(*peaks, strict=True)] == [True] * 3, peaks


def test_the_outputs_for_many_classes_take_bounded_memory():
    """All outputs for the larger file are 48 MB."""
    peaks = []
    for rows in (3000, 12_000):
        Path("rows.csv").write_text("label,x\n" + "".join(f"{row % 1000},{row % 7}\n" for row in range(rows)))
        train = ("train", "rows.csv", "--valid", "rows.csv", "--task", "multiclass", "--model", "lr", "--max-steps", 1)
        runs = [(*train, "--out", "run", "--overwrite"), ("evaluate", "run", "rows.csv")]
        peaks.append([peak_memory(*each, "--threads", 1) for each in runs])
    assert [large < small + 10_000 for small, large in zip(*peaks, strict=True)] == [True] * 2, peaks


def test_a_full_disk_is_named_and_nothing_is_left(clicks):
    os.mkdir("spool")
    result = subprocess.run(
        [SHOAL, "train", clicks, *LIMIT],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        env={"TMPDIR": "spool"},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, os.listdir("spool")) == (1, [])
    assert "error: a temporary file in spool: cannot write" in result.stderr


def test_the_cache_is_used_until_any_byte_changes(clicks, run):
    def train(*flags):
        said = command(
            "train", "rows.csv", "--epochs", 1, "--cache", "cache", "--out", "run", "--overwrite", *flags
        ).stderr
        return "cached   rows.csv" in said, snapshot("run/model") == snapshot(run / "model")

    shutil.copy(clicks, "rows.csv")
    assert [train(), train()] == [(False, True), (True, True)]
    [entry] = Path("cache").iterdir()
    content = bytearray(entry.read_bytes())
    content[len(content) // 2] ^= 1
    entry.write_bytes(content)
    assert [train(), train()] == [(False, True), (True, True)]

    before, lines = os.stat("rows.csv"), clicks.read_text().splitlines(True)
    Path("rows.csv").write_text("".join([*lines[:-2], str(1 - int(lines[-2][0])) + lines[-2][1:], lines[-1]]))
    os.utime("rows.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [train(), train()] == [(False, False), (True, False)]
    assert list(Path("cache").iterdir()) == [entry]
    assert train("--sparse", "I1") == (False, False)


def test_the_cache_repeats_what_reading_found():
    Path("rows.csv").write_text("label,x\n1,a\n5,b\n0,c\n")
    first, second = (
        command("train", "rows.csv", "--on-bad-rows", "skip", "--cache", "cache", "--json") for _ in range(2)
    )
    assert "cached" in second.stderr
    assert all(
        "rows.csv:3: the label" in each.stderr and '"skipped_rows": 1' in each.stdout for each in (first, second)
    )
    assert "rows.csv:3" in command("train", "rows.csv", "--cache", "cache", status=2).stderr


def test_ingest_reports_each_workers_share_and_needs_no_label(clicks):
    report = command_json(
        "ingest", clicks, "--ignore", "label", "--workers", 2, "--epochs", 3, "--batch-size", 1000, *LIMIT
    )
    assert (report["rows"], report["on_disk"]) == (12_000, True)
    for rank, worker in enumerate(report["workers"]):
        assert [worker[key] for key in ("rank", "epochs", "batches", "rows", "bytes")] == [
            rank,
            3,
            36,
            18_000,
            18_000 * 264,
        ]
        assert 0 < worker["wait_median"] <= worker["wait_p95"] <= worker["wait_max"] <= worker["seconds"]
    [worker] = command_json("ingest", clicks, "--seconds", 0.1)["workers"]
    assert worker["seconds"] >= 0.1
    assert "median wait" in command("ingest", clicks).stdout
