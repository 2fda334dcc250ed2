"""Measures what a killed worker costs Shoal and Ray Train, and what checkpoints cost Shoal."""

import random
import statistics
import sys
from pathlib import Path

from harness import (
    HERE,
    SHOAL,
    WORKERS,
    Command,
    isolate_for_ray,
    medians,
    one_epoch,
    output_of,
    print_table,
    run_parts,
)
from network import can_make_hosts
from workloads import WORKLOADS


def seconds_lost(kind: str, fatal_step: int) -> float:
    return float(output_of((sys.executable, HERE / "killed_worker.py", kind, "rows.csv", fatal_step)).splitlines()[-1])


def kills(rounds: int) -> None:
    if not can_make_hosts():
        print("\nOnly root can make the network namespace in which Ray runs.")
        return
    isolate_for_ray()
    output_of((SHOAL, "synth", "--rows", WORKLOADS["small"].rows, "--out", "rows.csv"))
    names = {
        "ray": "Ray Train, the PyTorch module",
        "module": "Shoal, the module with its table",
        "builtin": "Shoal, built-in",
    }
    steps = random.Random(0).sample(range(300, 900), rounds)
    lost = [{kind: seconds_lost(kind, step) for kind in names} for step in steps]
    seconds = {name: statistics.median(each[kind] for each in lost) for kind, name in names.items()}
    ratios = {name: each / seconds[names["ray"]] for name, each in seconds.items()}
    print_table("From a kill to the end of the next new step", {"seconds": seconds, "over Ray's": ratios}, ".3f")


def checkpoints(rounds: int) -> None:
    work = WORKLOADS["standard"]
    output_of((SHOAL, "synth", "--workload", work.name, "--rows", 6 * work.rows, "--out", "rows.csv"))
    command = (*one_epoch(work, Path("rows.csv")), *WORKERS)
    commands: dict[str, Command] = {
        "No snapshots and no checkpoints": (*command, "--max-restarts", 0),
        "Snapshots, as by default": command,
        "And a checkpoint every 10 s": (*command, "--checkpoint-seconds", 10, "--out", "run", "--overwrite"),
    }
    rates = medians(commands, "rows_per_second", rounds)
    shares = {name: 100 * rate / next(iter(rates.values())) for name, rate in rates.items()}
    print_table("`standard`, six times as long", {"rows a second": rates, "per cent": shares}, ",.1f")


if __name__ == "__main__":
    run_parts(__doc__, (kills, checkpoints))
