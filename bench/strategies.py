"""Measures the strategies against each other and against PyTorch's DistributedDataParallel."""

import contextlib
import itertools
import json
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

from cost_model import Run
from harness import HERE, SHOAL, WORKERS, Command, medians, one_epoch, output_of, print_table, run_parts
from network import Network, can_make_hosts, finish, rank_variables
from processes import children
from workloads import WORKLOADS

SMALL = WORKLOADS["small"]
LAYERS = ("allreduce", "ps-sync", "ps-async")
TABLES = ("allreduce", "sharded", "ps-sync", "ps-async")


def flags(dense: str, sparse: str) -> Command:
    return ("--dense-strategy", dense, "--sparse-strategy", sparse)


def generate(rows: int) -> Path:
    output_of((SHOAL, "synth", "--rows", rows, "--out", "rows.csv"))
    return Path("rows.csv")


def start(command: Command) -> subprocess.Popen[str]:
    return subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def print_pairs(title: str, figures: dict[str, float], style: str) -> None:
    columns = {sparse: {dense: figures[f"{dense} {sparse}"] for dense in LAYERS} for sparse in TABLES}
    print_table(f"{title}: layers ↓, tables →", columns, style)


def all_pairs(command: Command) -> dict[str, Command]:
    return {" ".join(pair): (*command, *flags(*pair)) for pair in itertools.product(LAYERS, TABLES)}


def speed(rounds: int) -> None:
    commands = all_pairs((*one_epoch(SMALL, generate(SMALL.rows)), *WORKERS))
    ddp = (sys.executable, HERE / "torch_baseline.py", SMALL.name, *WORKERS)
    rates = medians({**commands, "DDP": ddp}, "rows_per_second", rounds)
    print_pairs(
        f"Times DDP's {rates['DDP']:,.0f} rows a second", {name: rates[name] / rates["DDP"] for name in commands}, ".2f"
    )


def rate_with_pauses(command: Command, seed: int) -> float:
    """The last worker is stopped half of the time, for 20 to 200 ms at once."""
    chance = random.Random(seed)
    with start(command) as process:
        while len(started := children(process.pid)) < 3 and process.poll() is None:
            time.sleep(0.01)
        worker = os.pidfd_open(started[-1])
        with contextlib.suppress(ProcessLookupError):
            while process.poll() is None:
                for number in (signal.SIGSTOP, signal.SIGCONT):
                    signal.pidfd_send_signal(worker, number)
                    time.sleep(chance.uniform(0.02, 0.2))
        os.close(worker)
        return float(json.loads(process.communicate()[0])["rows_per_second"])


def pauses(rounds: int) -> None:
    command = (*one_epoch(SMALL, generate(SMALL.rows)), *WORKERS)
    rates: dict[str, list[float]] = {"ps-sync": [], "ps-async": []}
    for seed, name in itertools.product(range(rounds), rates):
        rates[name].append(rate_with_pauses((*command, *flags(name, name)), seed))
    column = {f"{name} for both parts": statistics.median(each) for name, each in rates.items()}
    print_table("With one worker paused at random", {"rows a second": column}, ",.0f")


def accuracy(_rounds: int) -> None:
    command = (SHOAL, "train", generate(1_000_000), "--model", "deepfm", "--epochs", 1, "--threads", 1, "--json")
    for workers in (2, 4):
        commands = all_pairs((*command, "--workers", workers))
        figures = {name: json.loads(output_of(each))["best"]["valid_auc"] for name, each in commands.items()}
        print_pairs(f"AUC on {workers} workers", figures, ".4f")


def peak_memory(command: Command) -> float:
    """The most bytes that any process of the run had resident."""
    peak = 0
    with start(command) as process:
        while process.poll() is None:
            for pid in (process.pid, *children(process.pid)):
                with contextlib.suppress(OSError):
                    found = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
                    peak = max([peak, *map(int, found)])
            time.sleep(0.02)
    if process.returncode != 0:
        sys.exit(f"{command} failed.")
    return peak * 1024


def memory(_rounds: int) -> None:
    rows, columns, dim = 1_000_000, 20, 16
    with open("unique.csv", "w") as file:
        file.write("label," + ",".join(f"c{column}" for column in range(columns)) + "\n")
        file.writelines(f"{row % 2}" + f",u{row}" * columns + "\n" for row in range(rows))
    shape = ("--dim", dim, "--hidden", 16, "--batch-size", 4096, "--valid-fraction", 0)
    command = (SHOAL, "train", "unique.csv", *shape, *WORKERS, "--out", "run", "--overwrite")
    places: dict[str, tuple[int, Command]] = {
        "1 server": (1, ("--servers", 1)),
        "2 servers": (2, ("--servers", 2)),
        "2 shards": (2, ("--sparse-strategy", "sharded")),
    }
    peaks = {name: peak_memory((*command, *more)) for name, (_, more) in places.items()}
    table = {
        name: {
            "Largest process, MB": peaks[name] / 1e6,
            "Per cent of that with 1 server": 100 * peaks[name] / peaks["1 server"],
            "Cost model, MB": Run(parts, 0, dim + 1, 0).table_memory("sharded", rows * columns) / 1e6,
        }
        for name, (parts, _) in places.items()
    }
    print_table("Training and saving 20 million table rows", table, ",.0f")


def on_hosts(count: int, delay_ms: float, command: Command, steps: int) -> tuple[dict[str, float], float]:
    """The report, and the bytes that a host sent on average."""
    with Network(count, delay_ms) as network:
        job = (
            *command,
            "--threads",
            1,
            "--batch-size",
            count * SMALL.batch,
            "--max-steps",
            steps,
            "--valid-fraction",
            0,
        )
        first, *_ = finish([network.start(host, job, rank_variables(host, count)) for host in range(count)], 600)
        if first.returncode != 0:
            sys.exit(first.stderr)
        return json.loads(first.stdout), statistics.mean(map(network.bytes_sent, range(count)))


def hosts(rounds: int) -> None:
    if not can_make_hosts():
        print("\nOnly root can make the network namespaces that stand for hosts.")
        return
    steps = 60
    weights = (13 + 26 * SMALL.dim + 1) * 256 + 257 * 128 + 128 + 14
    command = (SHOAL, "train", generate(6 * SMALL.batch * steps), "--model", "deepfm", "--json")
    for count in (2, 3, 6):
        columns = {}
        for sparse in TABLES:
            job = (*command, *flags("allreduce", sparse))
            runs = [on_hosts(count, 0, job, steps) for _ in range(rounds)]
            run = Run(count, weights, SMALL.dim + 1, runs[0][0]["ids_per_step"] / count)
            # The difference of two runs leaves out what the start and the end send.
            sent = (runs[0][1] - on_hosts(count, 0, job, steps // 2)[1]) / (steps // 2)
            columns[sparse] = {
                "Rows a second": statistics.median(report["rows_per_second"] for report, _ in runs),
                "The same with 1 ms of delay": on_hosts(count, 1, job, steps)[0]["rows_per_second"],
                "kB that a host sends in a step": sent / 1e3,
                "The same by the cost model": (run.layer_bytes() + run.table_bytes(sparse)) / 1e3,
            }
        print_table(f"{count} hosts, by the tables' strategy", columns, ",.0f")


if __name__ == "__main__":
    run_parts(__doc__, (speed, pauses, accuracy, memory, hosts))
