"""Each built-in model's accuracy and speed, the memory of a huge table, and the time to score one row."""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import shoal
from deepctr_baseline import MODELS as IN_DEEPCTR
from harness import HERE, SHOAL, THREADS, Command, medians, output_of, print_table, run_parts
from network import isolate
from planted import write_planted
from real_sets import FOLDER, REAL_SETS
from shoal import _core
from workloads import WORKLOADS

# These need several labels, a history or a log of choices. rankers.py and retrieval.py measure some of them.
OF_OTHER_DATA = ("shared-bottom", "mmoe", "ple", "esmm", "din", "two-tower")
TWINS = {entry.name: entry.class_name for entry in _core.catalog() if entry.name not in OF_OTHER_DATA}
SEEDS = 5


def train(*arguments: object) -> dict[str, Any]:
    report = json.loads(output_of((SHOAL, "train", *arguments, *THREADS, "--json")))
    return {"auc": report["best"]["valid_auc"], "rows_per_second": report["rows_per_second"]}


def summary(runs: list[dict[str, Any]]) -> str:
    auc, speed = (statistics.mean(run[key] for run in runs) for key in ("auc", "rows_per_second"))
    return f"{auc:.4f}, {speed / 1000:,.0f}"


def accuracy(rounds: int) -> None:
    if not FOLDER.is_dir():
        print(f"\nThe accuracy is not measured: {FOLDER} is not there. Set SHOAL_DATA.")
        return
    isolate()
    print("\n| AUC, and thousand rows a second | " + " | ".join(f"{data} | DeepCTR-Torch" for data in REAL_SETS) + " |")
    print("| --- |" + " ---: |" * 2 * len(REAL_SETS))
    for name in TWINS:
        cells = []
        for data, own in REAL_SETS.items():
            cells.append(summary([train(*own.arguments(), "--model", name, "--seed", seed) for seed in range(SEEDS)]))
            peer = (sys.executable, HERE / "deepctr_baseline.py", name, data, "--seeds", SEEDS)
            cells.append(summary(json.loads(output_of(peer).splitlines()[-1])) if name in IN_DEEPCTR else "")
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)


def speed(rounds: int) -> None:
    """Also the AUC on rows with planted interactions."""
    work = WORKLOADS["small"]
    output_of((SHOAL, "synth", "--rows", work.rows, "--out", "rows.csv"))
    write_planted("planted.csv", 200_000, 0)
    ceiling = write_planted("new.csv", 50_000, 1)
    print(f"\n| Model | Rows a second | Its twin's | Ratio | AUC on planted pairs, of {ceiling:.4f} |")
    print("| --- |" + " ---: |" * 4)
    for name, twin in TWINS.items():
        baseline = (sys.executable, HERE / "torch_baseline.py", work.name, "--twin", twin, "--threads")
        commands: dict[str, Command] = {
            "engine": (
                SHOAL,
                "train",
                "rows.csv",
                "--model",
                name,
                "--epochs",
                1,
                "--valid-fraction",
                0,
                *THREADS,
                "--json",
            ),
            **{f"{threads} threads": (*baseline, threads) for threads in (1, 2)},
        }
        own, *others = medians(commands, "rows_per_second", rounds).values()
        auc = train("planted.csv", "--valid", "new.csv", "--model", name)["auc"]
        print(f"| {name} | {own:,.0f} | {max(others):,.0f} | {own / max(others):.2f} | {auc:.4f} |", flush=True)


def huge_table(rounds: int) -> None:
    """DeepFM with Adagrad, on rows in which every id is new. The peak is that of the whole process, saving included."""
    rows, columns, step = 5_000_000, 10, 250_000
    with open("ids.csv", "w") as file:
        print("label", *(f"C{i}" for i in range(columns)), sep=",", file=file)
        for first in range(0, rows, step):
            file.writelines(f"{row % 2}{f',{row:x}z' * columns}\n" for row in range(first, first + step))
    flags = (
        "--sparse",
        ",".join(f"C{i}" for i in range(columns)),
        "--model",
        "deepfm",
        "--epochs",
        1,
        "--valid-fraction",
        0,
    )
    words = (SHOAL, "train", "ids.csv", *flags, *THREADS, "--memory-limit", "256MB", "--out", "huge", "--json")
    with subprocess.Popen([str(word) for word in words], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout is not None
        report = json.loads(process.stdout.read())
        peak = os.wait4(process.pid, 0)[2].ru_maxrss * 1024
    ids = sum(part["rows"] for part in json.loads(Path("huge/model/model.json").read_text())["table"])
    needed = ids * (8 + 2 * 9 * 4)
    figures = {"Million ids": ids / 1e6, "GB of keys, weights and state": needed / 1e9, "Peak GB": peak / 1e9}
    print_table("A huge table", {"": {**figures, "Ratio": peak / needed, "Seconds": report["seconds"]}}, ",.2f")


def one_row(rounds: int) -> None:
    output_of((SHOAL, "synth", "--rows", 100_000, "--out", "few.csv"))
    output_of((SHOAL, "train", "few.csv", "--model", "deepfm", "--epochs", 1, "--out", "few"))
    header, *lines = (line.split(",") for line in Path("few.csv").read_text().splitlines()[:5001])
    model, seconds = shoal.load("few"), []
    for row in (dict(zip(header, line, strict=True)) for line in lines):
        start = time.perf_counter()
        model.predict_row(row)
        seconds.append(time.perf_counter() - start)
    median, slow = np.percentile(seconds, [50, 99]) * 1e6
    print_table("predict_row from Python", {"microseconds": {"Median": median, "99th percentile": slow}}, ".0f")


if __name__ == "__main__":
    run_parts(__doc__, [speed, huge_table, one_row, accuracy])
