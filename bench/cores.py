"""Measures how the speed grows with the cores, from one to all that this process may use."""

import argparse
import os
import statistics
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from harness import HERE, SHOAL, describe_machine, one_epoch, output_of, print_table
from turns import Contender, Words, take_turns
from workloads import WORKLOADS

ROWS = 1_000_000


def contenders(rows: Path, model: Path, cores: list[int]) -> list[Contender]:
    count = len(cores)
    heading, pinned = str(count), ("taskset", "--cpu-list", ",".join(map(str, cores)))

    def rate(name: str, command: Words) -> Contender:
        return Contender(heading, name, (*pinned, *command), "rows_per_second")

    def whole(name: str, command: Words) -> Contender:
        return Contender(heading, name, (*pinned, *command, "--threads", count), "wall_seconds", rows=ROWS)

    found = []
    for name, work in WORKLOADS.items():
        train = (*one_epoch(work, rows.with_stem(name)), "--precision", "fp32")
        found += [
            rate(f"`{name}`, threads", (*train, "--workers", 1, "--threads", count)),
            rate(f"`{name}`, workers", (*train, "--workers", count, "--threads", 1)),
            rate(f"`{name}`, PyTorch", (sys.executable, HERE / "torch_baseline.py", name, "--threads", count)),
        ]
    small = rows.with_stem("small")
    return [
        *found,
        whole("Reading and preparing", (*one_epoch(WORKLOADS["small"], small), "--max-steps", 1)),
        whole("Predicting `small`", (SHOAL, "predict", model, small, "--out", rows.with_stem("scores"))),
    ]


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cores", type=int, nargs="+", default=[2**power for power in range(len(cores).bit_length())])
    parser.add_argument("--without-pytorch", action="store_true")
    args = parser.parse_args()
    if not all(1 <= count <= len(cores) for count in args.cores):
        parser.error(f"--cores must be from 1 to {len(cores)}")
    print(f"{describe_machine()}, fp32, PyTorch {version('torch')}, medians of {args.rounds}.", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        rows, model = Path(folder, "rows.csv"), Path(folder, "model")
        for name in WORKLOADS:
            output_of((SHOAL, "synth", "--workload", name, "--rows", ROWS, "--out", rows.with_stem(name)))
        output_of((*one_epoch(WORKLOADS["small"], rows.with_stem("small")), "--out", model))
        everyone = [each for count in args.cores for each in contenders(rows, model, cores[:count])]
        runs = take_turns(
            [each for each in everyone if not args.without_pytorch or "PyTorch" not in each.name], args.rounds
        )
    columns = {
        count: {name: statistics.median(rates) / 1000 for name, rates in named.items()} for count, named in runs.items()
    }
    print_table("Thousand rows a second, on this many cores", columns, ",.0f")


if __name__ == "__main__":
    main()
