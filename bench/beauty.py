"""The AUC of Shoal's DIN and of DeepCTR-Torch's on Amazon's Beauty reviews.

A user's last item tests, the one before validates, and the others train, but for the first, which has no history. Each
has one negative, drawn from the items that the user never had. Both models have their own defaults, with Shoal's sizes
of embeddings and hidden layers, and are judged at the epoch that validates best.
"""

import argparse
import contextlib
import gzip
import json
import shlex
import statistics
import sys
import tempfile
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from deepctr_baseline import MOST_EPOCHS, PATIENCE
from harness import SHOAL, THREADS, output_of, print_table
from histories import DIN_FLAGS, MOST_ITEMS, HistoryRows, deepctr_din
from network import isolate
from real_sets import FOLDER
from shoal import _core

Splits = dict[str, HistoryRows]


def read_splits(most_users: int | None) -> Splits:
    with gzip.open(FOLDER / "s3rec" / "Beauty.txt.gz", "rt") as file:
        sequences = [[int(word) for word in line.split()[1:]] for line in file][:most_users]
    rng, last_item = np.random.default_rng(0), max(map(max, sequences))
    rows: dict[str, list[tuple[Any, ...]]] = {"train": [], "validation": [], "test": []}
    for user, items in enumerate(sequences):
        for place in range(1, len(items)):
            while (negative := int(rng.integers(1, last_item + 1))) in items:
                pass
            history = (items[max(place - MOST_ITEMS, 0) : place] + [0] * MOST_ITEMS)[:MOST_ITEMS]
            split = {1: "test", 2: "validation"}.get(len(items) - place, "train")
            rows[split] += [(1, user, items[place], history), (0, user, negative, history)]
    return {name: HistoryRows(*map(np.array, zip(*own, strict=True))) for name, own in rows.items()}


def shoal_aucs(splits: Splits, seed: int, flags: list[str]) -> dict[str, float]:
    for name, rows in splits.items():
        rows.write(f"{name}.csv")
    run = ("--valid", "validation.csv", "--seed", seed, *THREADS, "--out", "run", "--overwrite")
    output_of((SHOAL, "train", "train.csv", *DIN_FLAGS, *run, *flags))
    scored = [name for name in splits if name != "train"]
    return {name: json.loads(output_of((SHOAL, "evaluate", "run", f"{name}.csv", "--json")))["auc"] for name in scored}


def deepctr_aucs(splits: Splits, seed: int) -> dict[str, float]:
    train, scored = splits["train"], {name: rows for name, rows in splits.items() if name != "train"}
    items = 1 + max(max(rows.item.max(), rows.history.max()) for rows in splits.values())
    sizes = _core.ModelOptions()
    model = deepctr_din(int(train.user.max()) + 1, int(items), sizes.dim, dnn_hidden_units=sizes.hidden, seed=seed)
    model.compile("adam", "binary_crossentropy")
    epochs: list[dict[str, float]] = []
    best = 0
    while len(epochs) < MOST_EPOCHS and len(epochs) - best <= PATIENCE:
        with contextlib.redirect_stdout(sys.stderr):
            model.fit(train.for_deepctr(), train.label, verbose=0)
        epochs.append(
            {name: roc_auc_score(rows.label, model.predict(rows.for_deepctr(), 4096)) for name, rows in scored.items()}
        )
        print(f"DeepCTR-Torch, epoch {len(epochs)}: validation AUC {epochs[-1]['validation']:.4f}", file=sys.stderr)
        best = int(np.argmax([each["validation"] for each in epochs]))
    return epochs[best]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["shoal", "deepctr"], help="train just this side")
    parser.add_argument("--no-test", action="store_true", help="score only the validation rows, as when tuning")
    parser.add_argument("--seeds", type=int, default=3, help="the figures are medians over so many")
    parser.add_argument("--users", type=int, help="take only the first so many")
    parser.add_argument("--flags", type=shlex.split, default=[], help="for `shoal train`, as in --flags='--dim 16'")
    args = parser.parse_args()
    if not FOLDER.is_dir():
        sys.exit(f"{FOLDER} is not there. Set SHOAL_DATA.")
    if args.only != "shoal":
        isolate()
    torch.set_num_threads(2)
    splits = {name: rows for name, rows in read_splits(args.users).items() if not (args.no_test and name == "test")}
    runs = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if args.only != "deepctr":
            runs["Shoal"] = [shoal_aucs(splits, seed, args.flags) for seed in range(args.seeds)]
        if args.only != "shoal":
            runs["DeepCTR-Torch"] = [deepctr_aucs(splits, seed) for seed in range(args.seeds)]
    medians = {
        side: {name: statistics.median(run[name] for run in own) for name in own[0]} for side, own in runs.items()
    }
    print_table("Median AUC of DIN on Beauty", medians, ".4f")
    print_table(
        "For each seed", {f"{side}, {seed}": run for side in runs for seed, run in enumerate(runs[side])}, ".4f"
    )


if __name__ == "__main__":
    main()
