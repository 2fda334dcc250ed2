"""Each built-in model's accuracy and speed, and the memory of a huge table."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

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


def best_auc(*arguments: object) -> float:
    report = json.loads(output_of((SHOAL, "train", *arguments, *THREADS, "--json")))
    return float(report["best"]["valid_auc"])


def accuracy(rounds: int) -> None:
    if not FOLDER.is_dir():
        print(f"\nThe accuracy is not measured: {FOLDER} is not there. Set SHOAL_DATA.")
        return
    isolate()
    print("\n| AUC | " + " | ".join(f"{data} | DeepCTR-Torch" for data in REAL_SETS) + " |")
    print("| --- |" + " ---: |" * 2 * len(REAL_SETS))
    for name in TWINS:
        cells = []
        for data, own in REAL_SETS.items():
            aucs = [best_auc(*own.arguments(), "--model", name, "--seed", seed) for seed in range(SEEDS)]
            peer = (sys.executable, HERE / "deepctr_baseline.py", name, data, "--seeds", SEEDS)
            peer_aucs = json.loads(output_of(peer).splitlines()[-1]) if name in IN_DEEPCTR else []
            cells += [f"{statistics.mean(each):.4f}" if each else "" for each in (aucs, peer_aucs)]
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
        auc = best_auc("planted.csv", "--valid", "new.csv", "--model", name)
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


if __name__ == "__main__":
    run_parts(__doc__, [speed, huge_table, accuracy])
