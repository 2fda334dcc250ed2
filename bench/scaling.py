"""Measures on two cores what would hold Shoal back on many: serial sections, and work that grows with the threads."""

import statistics
from pathlib import Path

from harness import SHOAL, one_epoch, output_of, print_table, run_parts
from turns import Words, measure
from workloads import WORKLOADS

ROWS = 1_000_000
SMALL = WORKLOADS["small"]


def _rows() -> Path:
    path = Path("rows.csv")
    if not path.exists():
        output_of((SHOAL, "synth", "--rows", ROWS, "--out", path))
    return path


def _medians(commands: dict[str, Words], rounds: int) -> dict[str, dict[str, float]]:
    runs = [{name: measure(command) for name, command in commands.items()} for _ in range(rounds)]
    keys = ("cpu_seconds", "wall_seconds")
    return {name: {key: statistics.median(run[name][key] for run in runs) for key in keys} for name in commands}


def serial(rounds: int) -> None:
    """With more threads than cores none spins, and a core is idle only while a single thread has work."""
    train = (SHOAL, "train", _rows(), "--epochs", 1, "--batch-size", 2048, "--threads", 8)
    output_of((*train, "--max-steps", 300, "--out", "model"))
    commands: dict[str, Words] = {
        "Reading and preparing": (*train, "--valid-fraction", 0, "--max-steps", 1),
        "That and an epoch": (*train, "--valid-fraction", 0),
        "With validation, a checkpoint and saving": (*train, "--out", "run", "--overwrite"),
        "Predicting": (SHOAL, "predict", "model", _rows(), "--threads", 8, "--out", "scores.csv"),
    }
    runs = _medians(commands, rounds)
    work = {name: run["cpu_seconds"] for name, run in runs.items()}
    idle = {name: 2 * run["wall_seconds"] - work[name] for name, run in runs.items()}
    shares = {name: 100 * idle[name] / work[name] for name in runs}
    print_table(f"{ROWS:,} rows", {"CPU seconds": work, "Seconds with a core idle": idle, "In %": shares}, ".2f")


def threads(rounds: int) -> None:
    """The CPU time of an epoch, less that of reading."""
    shape = ("--dim", SMALL.dim, "--hidden", ",".join(map(str, SMALL.hidden)))
    train = (SHOAL, "train", _rows(), *shape, "--epochs", 1, "--valid-fraction", 0)
    commands: dict[str, Words] = {"reading": (*one_epoch(SMALL, _rows()), "--max-steps", 1)}
    counts, shares = (4, 16, 64), (256, 32)
    for count in counts:
        for share in shares:
            commands[f"{count},{share}"] = (*train, "--threads", count, "--batch-size", count * share)
    seconds = {name: run["cpu_seconds"] for name, run in _medians(commands, rounds).items()}
    columns = {
        f"{count} threads": {
            f"{share} rows for each thread": (seconds[f"{count},{share}"] - seconds["reading"]) / ROWS * 1e6
            for share in shares
        }
        for count in counts
    }
    print_table("CPU µs for a row", columns, ".1f")


if __name__ == "__main__":
    run_parts(__doc__, [serial, threads])
