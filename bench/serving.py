"""Measures serving and following on two cores, which the load generator and the trainer share with the server."""

import contextlib
import functools
import json
import re
import statistics
import subprocess
import sys
import time
import timeit
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import shoal
from accuracy import real_set, shoal_json
from accuracy_sets import SETS
from harness import HERE, SHOAL, Command, output_of, run_parts
from network import isolate
from workloads import DENSE_NAMES, SPARSE_NAMES

URL = "http://127.0.0.1:8080/predict"
SERVE = (SHOAL, "serve", "run")
UVICORN = (sys.executable, "-m", "uvicorn", "--app-dir", HERE, "serving_peer:app", "--port", 8080, "--no-access-log")
ITEM_COLUMNS = SPARSE_NAMES[13:]
USER_COLUMNS = DENSE_NAMES + SPARSE_NAMES[:13]


@contextlib.contextmanager
def started(command: Command, log: str, stdin: int | None = None) -> Iterator[subprocess.Popen[bytes]]:
    words = [str(word) for word in command]
    with open(log, "w") as file, subprocess.Popen(words, stdin=stdin, stdout=file, stderr=file) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_for(get: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if found := get():
                return found
        time.sleep(0.005)
    sys.exit("A process did not get there in time.")


def scores_of(body: object) -> list[float]:
    with urllib.request.urlopen(URL, json.dumps(body).encode(), timeout=60) as response:
        return list(json.load(response)["predictions"])


@functools.cache
def trained_rows() -> list[dict[str, Any]]:
    """Leaves the DeepFM of the workload `small` in `run` and in model.onnx, and returns some of its rows."""
    output_of((SHOAL, "synth", "--rows", 200_000, "--out", "clicks.csv"))
    output_of((SHOAL, "train", "clicks.csv", "--model", "deepfm", "--epochs", 1, "--keep-ids", "--out", "run"))
    shoal.load("run").export_onnx("model.onnx")
    rows = pd.read_csv("clicks.csv", nrows=10_000, dtype=dict.fromkeys(SPARSE_NAMES, str)).drop(columns="label")
    return list(json.loads(rows.to_json(orient="records")))


def under_load(sides: dict[str, tuple[Command, list[Any]]], rounds: int) -> None:
    """Each side is a server and its bodies. All must give the same scores for their first."""
    runs, scores = [], []
    for _ in range(rounds):
        for name, (server, bodies) in sides.items():
            Path("bodies.jsonl").write_text("\n".join(map(json.dumps, bodies)))
            with started(server, "server.log"):
                scores.append(wait_for(functools.partial(scores_of, bodies[0])))
                for seconds in (2, 5):
                    text = output_of(("wrk", "-t1", "-c16", f"-d{seconds}s", "-s", HERE / "post.lua", URL))
            runs.append({"name": name, **json.loads(text.splitlines()[-1])})
            assert runs[-1]["errors"] == 0
            np.testing.assert_allclose(scores[-1], scores[0], 1e-4)
    for name, own in pd.DataFrame(runs).groupby("name", sort=False).median().iterrows():
        print(f"| {name} | {own['rate']:,.0f} | {own['p99']:.2f} |", flush=True)


def requests(rounds: int) -> None:
    rows = trained_rows()
    print("\n| Request and server | Requests/s | 99th percentile, ms |\n| --- | ---: | ---: |")
    peers = {f"FastAPI, {count} of 2 cores": (*UVICORN, "--workers", count) for count in (1, 2)}
    for size, title in ((1, "1 row"), (50, "50 rows")):
        bodies = [{"rows": rows[first : first + size]} for first in range(0, min(len(rows), 1000 * size), size)]
        servers = {"Shoal": SERVE, **peers}
        under_load({f"{title}, {name}": (server, bodies) for name, server in servers.items()}, rounds)


def sharing(rounds: int) -> None:
    """The second model's user also has a history of 50 ids."""
    rows, rng = trained_rows(), np.random.default_rng(0)
    rows = [{**row, "seen": rng.integers(0, 100_000, 50).tolist(), "label": int(rng.integers(2))} for row in rows]
    Path("seen.jsonl").write_text("\n".join(map(json.dumps, rows)))
    output_of((SHOAL, "train", "seen.jsonl", "--multi", "seen", "--model", "deepfm", "--epochs", 1, "--out", "seen"))
    print("\n| One user and 500 items | Requests/s | 99th percentile, ms |\n| --- | ---: | ---: |")
    for title, folder, more in (("Without a history", "run", []), ("With a history", "seen", ["seen"])):
        shared: list[Any] = [
            {
                "shared": {name: rows[first][name] for name in USER_COLUMNS + more},
                "rows": [{name: row[name] for name in ITEM_COLUMNS} for row in rows[first : first + 500]],
            }
            for first in range(0, len(rows), 500)
        ]
        whole = [{"rows": [{**body["shared"], **row} for row in body["rows"]]} for body in shared]
        server = (SHOAL, "serve", folder)
        under_load({f"{title}, whole rows": (server, whole), f"{title}, shared": (server, shared)}, rounds)


def calls(rounds: int) -> None:
    rows, model = trained_rows(), shoal.load("run")
    user = {name: rows[0][name] for name in USER_COLUMNS}
    items = {name: [row[name] for row in rows[:500]] for name in ITEM_COLUMNS}
    frame, whole = pd.DataFrame(rows[:1]), {**items, **{name: [value] * 500 for name, value in user.items()}}
    print("\n| Call in Python | Microseconds |\n| --- | ---: |")
    for name, call in {
        "`predict_row`": lambda: model.predict_row(rows[0]),
        "`predict`, a list of one dict": lambda: model.predict(rows[:1]),
        "`predict`, a frame of one row": lambda: model.predict(frame),
        "`predict`, 500 whole rows": lambda: model.predict(whole),
        "`predict`, one user and 500 items": lambda: model.predict(items, shared=user),
    }.items():
        print(f"| {name} | {min(timeit.repeat(call, number=100, repeat=rounds + 2)) * 1e4:,.0f} |")


def rows_of_ids(first: int, count: int) -> bytes:
    return "".join([f"{number % 2},{number}\n" for number in range(first, first + count)]).encode()


def freshness(rounds: int) -> None:
    """Times how long rows that are appended to a file take to change the score of their last id."""
    size = 10_000_000
    Path("stream").mkdir()
    Path("stream/log.csv").write_bytes(b"label,id\n" + rows_of_ids(0, size))
    flags = ("--sparse", "id", "--model", "deepfm", "--table-cap", 2 * size, "--out", "followed")

    def publication_at(rows: int) -> str:
        pattern = rf"rows +{rows:,} .*published (.*)"
        return str(wait_for(lambda: re.search(pattern, Path("train.log").read_text()))[1])

    with started((SHOAL, "train", "stream", "--follow", *flags), "train.log"):
        publication_at(size)
        began_at = time.perf_counter()
        with started((SHOAL, "serve", "followed"), "server.log"), open("stream/log.csv", "ab", buffering=0) as log:
            wait_for(lambda: scores_of({"rows": [{"id": 0}]}))
            print(f"\nWith {size:,} table rows, the server answers after {time.perf_counter() - began_at:.2f} s.")
            print("\n| Rows that arrive | Median seconds | Most seconds | Published |\n| ---: | ---: | ---: | --- |")
            rng = np.random.default_rng(0)
            for count in (1, 1000, 100_000):
                seconds = []
                for _ in range(5 * rounds):
                    # Any step changes the layers, so this asks for the difference from an id that is never seen.
                    text, body = rows_of_ids(size, count), {"rows": [{"id": size + count - 1}, {"id": -1}]}
                    time.sleep(rng.random())
                    began_at = time.perf_counter()
                    log.write(text)
                    wait_for(lambda: len(set(scores_of(body))) == 2)  # noqa: B023
                    seconds.append(time.perf_counter() - began_at)
                    published = publication_at(size := size + count)
                print(
                    f"| {count:,} | {statistics.median(seconds):.2f} | {max(seconds):.2f} | {published} |", flush=True
                )


def memory(_rounds: int) -> None:
    """Pipes in rows that each have a new id, with the default cap on the table."""
    train = (SHOAL, "train", "-", "--follow", "--sparse", "id", "--model", "deepfm", "--hidden", 32, "--out", "endless")
    print("\n| Millions of rows | Most memory in the last 10, MB | Run folder, MB |\n| ---: | ---: | ---: |")
    with started(train, "train.log", subprocess.PIPE) as process:
        assert process.stdin is not None
        process.stdin.write(b"label,id\n")
        for millions in range(1, 51):
            process.stdin.write(rows_of_ids(millions * 1_000_000, 1_000_000))
            if millions % 10 == 0:
                peak = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0])
                Path(f"/proc/{process.pid}/clear_refs").write_text("5")
                disk = subprocess.run(("du", "-sb", "endless"), capture_output=True, check=False).stdout.split()[0]
                print(f"| {millions} | {peak * 1024 / 1e6:,.0f} | {int(disk) / 1e6:,.0f} |", flush=True)


def int8(_rounds: int) -> None:
    print("\n| DeepFM with `--dim 32` | Share of the room | Test AUC | Change in int8 |\n| --- | ---: | ---: | ---: |")
    for name in SETS:
        data = real_set(name)
        if not data.categories:
            continue
        flags = ("--valid", f"{name}/valid.csv", "--sparse", ",".join(data.categories), "--dim", 32)
        shoal_json("train", f"{name}/train.csv", *flags, "--out", f"{name}/run")
        export = (SHOAL, "export", f"{name}/run", f"{name}/test.csv", "--int8", "--out", f"{name}/small", "--json")
        report = json.loads(output_of(export))
        share, auc = report["table_bytes"] / report["original_table_bytes"], report["comparison"]["auc"]
        print(f"| {name} | {share:.3f} | {auc['other']:.4f} | {auc['difference']:+.6f} |", flush=True)


if __name__ == "__main__":
    isolate()
    run_parts(__doc__, [requests, sharing, calls, freshness, memory, int8])
