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


def medians(commands: Mapping[str, Command], key: str | None, rounds: int) -> dict[str, float]:
    """Each round runs every command once, so that a slow spell of the machine falls on all alike."""
    figures: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            result = json.loads(output_of(command))
            figures[name].append(result[key] if key else result)
    return {name: statistics.median(values) for name, values in figures.items()}


def contenders(work: Workload, rows: Path) -> dict[str, Command]:
    shape = ("--dim", work.dim, "--hidden", ",".join(map(str, work.hidden)), "--batch-size", work.batch)
    shoal = (SHOAL, "train", rows, *shape, "--epochs", 1, "--valid-fraction", 0, "--json")
    torch = (sys.executable, HERE / "torch_baseline.py", work.name)
    python = (sys.executable, HERE / "python_face.py", work.name, rows)
    return {
        "PyTorch, 2 threads": (*torch, *THREADS),
        "Shoal, 2 threads": (*shoal, *THREADS),
        "PyTorch, 2 workers": (*torch, *WORKERS),
        "Shoal, 2 workers": (*shoal, *WORKERS),
        "Shoal from Python, 2 workers": (*python, "builtin"),
        "The PyTorch module with Shoal's table, 2 workers": (*python, "module"),
    }


def delays(rows: Path, rounds: int) -> dict[str, float]:
    timed_import = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"
    commands: dict[str, Command] = {
        f"`import {name}`": (sys.executable, "-c", timed_import.format(name)) for name in ("shoal", "torch")
    }
    for kind, name in (("builtin", "built-in"), ("module", "PyTorch module")):
        commands[f"Ctrl-C to KeyboardInterrupt, {name}"] = (
            sys.executable,
            HERE / "python_face.py",
            "small",
            rows,
            kind,
            "--interrupt",
        )
    first_step = {"Start of the command to the end of its first step": (SHOAL, "train", rows, "--workers", 2, "--json")}
    return {**medians(first_step, "seconds_to_first_step", rounds), **medians(commands, None, rounds)}


def ratios(rates: Mapping[str, float]) -> dict[str, float]:
    best_torch = max(rates["PyTorch, 2 threads"], rates["PyTorch, 2 workers"])
    return {
        "Shoal on 2 threads, over the faster PyTorch": rates["Shoal, 2 threads"] / best_torch,
        "Shoal on 2 workers, over 2 threads": rates["Shoal, 2 workers"] / rates["Shoal, 2 threads"],
        "Shoal from Python, over the command": rates["Shoal from Python, 2 workers"] / rates["Shoal, 2 workers"],
        "The module with Shoal's table, over DDP": (
            rates["The PyTorch module with Shoal's table, 2 workers"] / rates["PyTorch, 2 workers"]
        ),
    }


def print_table(title: str, columns: Mapping[str, Mapping[str, float]], style: str) -> None:
    print(f"\n| {title} | " + " | ".join(columns) + " |")
    print("| --- |" + " ---: |" * len(columns))
    for row in next(iter(columns.values())):
        cells = (format(column[row], style) for column in columns.values())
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
        seconds = delays(rows, args.rounds)

    print_table("Rows a second", rates, ",.0f")
    print_table("Ratio", {name: ratios(column) for name, column in rates.items()}, ".2f")
    print_table("Delay, with 200 rows on 2 workers", {"seconds": seconds}, ".3f")


if __name__ == "__main__":
    main()
