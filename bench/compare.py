"""Runs Shoal and PyTorch in turns on the same two cores, and prints the medians and their ratios."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from workloads import WORKLOADS, Workload

HERE = Path(__file__).resolve().parent
SHOAL = HERE.parent / "build" / "shoal"
THREADS = ("--workers", 1, "--threads", 2)
WORKERS = ("--workers", 2, "--threads", 1)

Command = Sequence[object]


def output_of(command: Command) -> str:
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=1200)
    if result.returncode != 0:
        sys.exit(f"{command} failed:\n{result.stderr}")
    return result.stdout


def medians(commands: Mapping[str, Command], key: str, rounds: int) -> dict[str, float]:
    """Each round runs every command once, so that a slow spell of the machine falls on all alike."""
    figures: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            figures[name].append(json.loads(output_of(command))[key])
    return {name: statistics.median(values) for name, values in figures.items()}


def contenders(work: Workload, rows: Path) -> dict[str, Command]:
    shape = ("--dim", work.dim, "--hidden", ",".join(map(str, work.hidden)), "--batch-size", work.batch)
    shoal = (SHOAL, "train", rows, *shape, "--epochs", 1, "--valid-fraction", 0, "--json")
    torch = (sys.executable, HERE / "torch_baseline.py", work.name)
    return {
        "PyTorch, 2 threads": (*torch, *THREADS),
        "Shoal, 2 threads": (*shoal, *THREADS),
        "PyTorch, 2 workers": (*torch, *WORKERS),
        "Shoal, 2 workers": (*shoal, *WORKERS),
    }


def ratios(rates: Mapping[str, float]) -> dict[str, float]:
    best_torch = max(rates["PyTorch, 2 threads"], rates["PyTorch, 2 workers"])
    return {
        "Shoal on 2 threads, over the faster PyTorch": rates["Shoal, 2 threads"] / best_torch,
        "Shoal on 2 workers, over 2 threads": rates["Shoal, 2 workers"] / rates["Shoal, 2 threads"],
    }


def print_table(title: str, columns: Mapping[str, Mapping[str, float]], style: str) -> None:
    print(f"\n| {title} | " + " | ".join(f"`{name}`" for name in columns) + " |")
    print("| --- |" + " ---: |" * len(columns))
    for row in next(iter(columns.values())):
        cells = (format(column[row], style) if row in column else "" for column in columns.values())
        print(f"| {row} | " + " | ".join(cells) + " |")


def describe_machine() -> str:
    info = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    simd = "AVX-512" if "avx512f" in info["flags"] else "AVX2" if "avx2" in info["flags"] else "SSE"
    return f"{info['model name']} (family {info['cpu family']}, model {info['model']}, {simd})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    args = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("The benchmark needs two cores.")
    os.sched_setaffinity(0, cores)
    print(f"Two cores of {describe_machine()}, fp32, PyTorch {version('torch')}, medians of {args.rounds}.", flush=True)

    rates = {}
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder) / "rows.csv"
        for name in args.workloads:
            output_of((SHOAL, "synth", "--workload", name, "--rows", WORKLOADS[name].rows, "--out", rows))
            rates[name] = medians(contenders(WORKLOADS[name], rows), "rows_per_second", args.rounds)
        output_of((SHOAL, "synth", "--rows", 200, "--out", rows))
        start = medians({"": (SHOAL, "train", rows, "--workers", 2, "--json")}, "seconds_to_first_step", args.rounds)

    print_table("Rows a second", rates, ",.0f")
    print_table("Ratio", {name: ratios(column) for name, column in rates.items()}, ".2f")
    print(f"\nFrom the start of the process to the end of the first step, 200 rows on 2 workers: {start['']:.3f} s")


if __name__ == "__main__":
    main()
