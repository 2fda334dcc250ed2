"""Rows a second in training MMoE and DIN: Shoal, DeepCTR-Torch and tuned PyTorch, in turns on the same two cores.

Shoal runs a whole epoch. Its rate leaves out reading the file, but counts shuffling and growing the table. Its peers
take the first of the same rows, after a warm-up that is not timed, nor is compiling. PyTorch gets ready batches.
DeepCTR-Torch runs its own `fit` on encoded arrays, and only its attention is tried with `torch.compile`.
"""

import argparse
import contextlib
import itertools
import statistics
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from figures import Runs, library
from harness import HERE, SHOAL, THREADS, WORKERS, output_of, print_table, take_two_cores
from histories import DIN_FLAGS, generated
from network import can_make_hosts, isolate
from torch_baseline import WARM_UP_STEPS
from turns import Contender, take_turns
from workloads import DENSE_NAMES, SPARSE_NAMES, WORKLOADS

BATCH = WORKLOADS["small"].batch
PEERS_SHARE = 0.15
FLAGS = {"mmoe": ("--model", "mmoe", "--label", "label,bought"), "din": DIN_FLAGS}
LAYOUTS = {"2 threads": THREADS, "2 workers": WORKERS}
PEERS = {"PyTorch": "torch", "DeepCTR-Torch": "deepctr"}
GRADIENTS, MODES = ("sparse", "dense"), ("eager", "compiled")
# A setting is the model, the gradients of its table, and the mode. MMoE's table is too large for dense gradients.
SETTINGS: dict[tuple[str, str], list[tuple[str, ...]]] = {
    ("PyTorch", "2 threads"): [
        *itertools.product(["mmoe"], ["sparse"], MODES),
        *itertools.product(["din", "packed din"], GRADIENTS, MODES),
    ],
    ("PyTorch", "2 workers"): [
        *itertools.product(["mmoe"], ["sparse"], MODES),
        *itertools.product(["packed din"], GRADIENTS, MODES),
    ],
    ("DeepCTR-Torch", "2 threads"): [("mmoe", "sparse", "eager"), *itertools.product(["din"], GRADIENTS, MODES)],
}


def save_for_peers(model: str, sizes: list[int], rows: dict[str, Any]) -> None:
    """`sizes` are the numbers of ids in the columns."""
    count = (WARM_UP_STEPS + max(round(PEERS_SHARE * len(rows["label"]) / BATCH), 1)) * BATCH
    np.savez(f"{model}.npz", sizes=sizes, **{name: values[:count] for name, values in rows.items()})


def write_mmoe_rows(count: int) -> None:
    """Writes rows in Criteo's shape, with a second label that follows some of the clicks."""
    output_of((SHOAL, "synth", "--rows", count, "--out", "clicks.csv"))
    types = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(SPARSE_NAMES, pa.string()))
    table = pyarrow.csv.read_csv("clicks.csv", convert_options=types)
    ids = np.stack([table[name].combine_chunks().dictionary_encode().indices for name in SPARSE_NAMES], 1)
    dense = np.log1p(np.stack([table[name].fill_null(0) for name in DENSE_NAMES], 1).clip(0), dtype=np.float32)
    clicked = table["label"].to_numpy()
    bought = clicked * (np.random.default_rng(0).random(count) < np.where(ids[:, 0] % 2, 0.4, 0.1))
    pyarrow.csv.write_csv(table.append_column("bought", pa.array(bought)), "mmoe.csv")
    rows = {"ids": ids, "dense": (dense - dense.mean(0)) / dense.std(0), "label": np.stack([clicked, bought], 1)}
    save_for_peers("mmoe", ids.max(0) + 1, rows)


def write_din_rows(count: int) -> None:
    rows = generated(count)
    rows.write("din.csv")
    save_for_peers("din", [rows.user.max() + 1, max(rows.item.max(), rows.history.max()) + 1], rows._asdict())


def contenders(models: list[str], compiles: bool) -> Iterator[Contender]:
    one_epoch = ("--batch-size", BATCH, "--epochs", 1, "--valid-fraction", 0, "--json")
    for model, (layout, flags) in itertools.product(models, LAYOUTS.items()):
        command = (SHOAL, "train", f"{model}.csv", *FLAGS[model], *one_epoch, *flags)
        yield Contender(model, f"Shoal, {layout}", command, "rows_per_second")
    for (peer, layout), settings in SETTINGS.items():
        command = (sys.executable, HERE / "ranker_peers.py", PEERS[peer], *LAYOUTS[layout])
        for setting in settings:
            model, key = setting[0].split()[-1], ", ".join(setting)
            if model in models and (compiles or setting[2] == "eager"):
                yield Contender(model, f"{peer}, {layout}, {key}", command, key, is_setting=True)


def print_figures(runs: Runs) -> None:
    ratios = {}
    for model, own in runs.items():
        medians = {name: statistics.median(figures) for name, figures in own.items()}
        print_table(model, {"Rows a second": medians, "Rounds": {name: len(own[name]) for name in own}}, ",.0f")
        best = {side: max(medians[name] for name in own if library(name) == side) for side in ("Shoal", *PEERS)}
        ratios[model] = {peer: best["Shoal"] / best[peer] for peer in PEERS}
    print_table("Shoal's best over the best of", ratios, ".2f")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=FLAGS, default=list(FLAGS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--smoke", action="store_true", help="one round of few rows, uncompiled, to see that it runs")
    args = parser.parse_args()
    rounds, count = (1, 5 * BATCH) if args.smoke else (args.rounds, WORKLOADS["small"].rows)
    take_two_cores(rounds)
    if can_make_hosts():
        isolate()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for model in args.models:
            {"mmoe": write_mmoe_rows, "din": write_din_rows}[model](count)
        print_figures(take_turns(list(contenders(args.models, not args.smoke)), rounds))


if __name__ == "__main__":
    main()
