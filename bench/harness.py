"""What the benchmarks share."""

import argparse
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from network import isolate
from workloads import Workload

HERE = Path(__file__).resolve().parent
SHOAL = HERE.parent / "build" / "shoal"
THREADS = ("--workers", 1, "--threads", 2)
WORKERS = ("--workers", 2, "--threads", 1)

Command = Sequence[object]


def one_epoch(work: Workload, rows: Path) -> Command:
    shape = ("--dim", work.dim, "--hidden", ",".join(map(str, work.hidden)), "--batch-size", work.batch)
    return (SHOAL, "train", rows, *shape, "--epochs", 1, "--valid-fraction", 0, "--json")


def isolate_for_ray() -> None:
    """Ray's workers must find the benchmarks' modules, and each other on loopback."""
    isolate()
    os.environ.update(PYTHONPATH=str(HERE), GLOO_SOCKET_IFNAME="lo")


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


def print_table(title: str, columns: Mapping[str, Mapping[str, float]], style: str) -> None:
    print(f"\n| {title} | " + " | ".join(columns) + " |")
    print("| --- |" + " ---: |" * len(columns))
    for row in next(iter(columns.values())):
        cells = (format(column[row], style) for column in columns.values())
        print(f"| {row} | " + " | ".join(cells) + " |")


def cpu_info() -> dict[str, str]:
    return dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))


def cpu_precisions() -> list[str]:
    """Returns those that this CPU has instructions for."""
    flags = cpu_info()["flags"].split()
    return ["fp32", *(name for name, flag in (("bf16", "avx512_bf16"), ("int8", "avx512_vnni")) if flag in flags)]


def describe_machine() -> str:
    info = cpu_info()
    sets = {"amx_bf16": "AMX", "avx512f": "AVX-512", "avx2": "AVX2"}
    simd = next((name for flag, name in sets.items() if flag in info["flags"].split()), "SSE")
    return f"{info['model name']} (family {info['cpu family']}, model {info['model']}, {simd})"


def folder_for_cpu(parent: Path) -> Path:
    """Makes the folder that gets this CPU's figures."""
    folder = parent.resolve() / re.sub(r"\W+", "-", describe_machine().lower()).strip("-")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def pin_to_two_cores() -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("The benchmark needs two cores.")
    os.sched_setaffinity(0, cores)


def take_two_cores(rounds: int) -> None:
    pin_to_two_cores()
    print(f"Two cores of {describe_machine()}, fp32, PyTorch {version('torch')}, medians of {rounds}.", flush=True)


def run_parts(description: str, functions: Sequence[Callable[[int], None]]) -> None:
    """Calls those that the command line names, in a temporary folder, with the number of rounds."""
    parts = {part.__name__: part for part in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    take_two_cores(args.rounds)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in args.parts:
            parts[name](args.rounds)
