"""What Python costs over the command, what Shoal's table gives a PyTorch module, and the delays that a user feels."""

import argparse
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from harness import HERE, SHOAL, WORKERS, Command, medians, one_epoch, output_of, print_table, take_two_cores
from workloads import WORKLOADS, Workload


def contenders(work: Workload, rows: Path) -> dict[str, Command]:
    """The first two are here to divide by, since a ratio must come from one run."""
    python = (sys.executable, HERE / "python_face.py", work.name, rows)
    return {
        "PyTorch, 2 workers": (sys.executable, HERE / "torch_baseline.py", work.name, *WORKERS),
        "Shoal, 2 workers": (*one_epoch(work, rows), *WORKERS),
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
    first_step = {
        "Start of the command to the end of its first step": (
            SHOAL,
            "train",
            rows,
            "--model",
            "deepfm",
            "--workers",
            2,
            "--json",
        )
    }
    return {**medians(first_step, "seconds_to_first_step", rounds), **medians(commands, None, rounds)}


def ratios(rates: Mapping[str, float]) -> dict[str, float]:
    return {
        "Shoal from Python, over the command": rates["Shoal from Python, 2 workers"] / rates["Shoal, 2 workers"],
        "The module with Shoal's table, over DDP": (
            rates["The PyTorch module with Shoal's table, 2 workers"] / rates["PyTorch, 2 workers"]
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    args = parser.parse_args()
    take_two_cores(args.rounds)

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
