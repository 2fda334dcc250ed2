"""Measures how the speed grows with the cores, from one to all that this process may use."""

import argparse
import os
import statistics
import sys
import tempfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from harness import HERE, SHOAL, describe_machine, one_epoch, output_of, print_table
from turns import Contender, Words, take_turns
from workloads import WORKLOADS

SMALL = WORKLOADS["small"]


def shoal_on(cores: list[int], folder: Path) -> list[Contender]:
    count, small = len(cores), folder / "small.csv"
    pinned = ("taskset", "--cpu-list", ",".join(map(str, cores)))
    threads, workers = ("--workers", 1, "--threads", count), ("--workers", count, "--threads", 1)
    trainings: dict[str, Words] = {}
    for name, work in WORKLOADS.items():
        train = one_epoch(work, folder / f"{name}.csv")
        trainings |= {f"`{name}`, threads": (*train, *threads), f"`{name}`, workers": (*train, *workers)}
    trainings["`small`, 256 rows a thread"] = (*one_epoch(replace(SMALL, batch=256 * count), small), *threads)
    predict = (SHOAL, "predict", folder / "model", small, "--threads", count, "--out", folder / "scores.csv")
    return [
        *(Contender(str(count), name, (*pinned, *words), "rows_per_second") for name, words in trainings.items()),
        Contender(str(count), "Predicting `small`", (*pinned, *predict), "wall_seconds", rows=SMALL.rows),
    ]


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print(f"{describe_machine()}, fp32, PyTorch {version('torch')}, medians of {rounds}.", flush=True)
    with tempfile.TemporaryDirectory() as path:
        folder = Path(path)
        for name, work in WORKLOADS.items():
            output_of((SHOAL, "synth", "--workload", name, "--rows", work.rows, "--out", folder / f"{name}.csv"))
        output_of((*one_epoch(SMALL, folder / "small.csv"), "--out", folder / "model"))
        everyone = [each for power in range(len(cores).bit_length()) for each in shoal_on(cores[: 2**power], folder)]
        for name in WORKLOADS:
            peer = (sys.executable, HERE / "torch_baseline.py", name, "--threads", len(cores))
            everyone.append(Contender("PyTorch", f"`{name}`", peer, "rows_per_second"))
        runs = take_turns(everyone, rounds)
    columns = {
        count: {name: statistics.median(rates) / 1000 for name, rates in named.items()} for count, named in runs.items()
    }
    peers = {f"PyTorch, {len(cores)} threads": columns.pop("PyTorch")}
    print_table("Thousand rows a second, on this many cores", columns, ",.0f")
    print_table("Thousand rows a second", peers, ",.0f")


if __name__ == "__main__":
    main()
