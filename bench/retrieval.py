"""Measures retrieval on two cores: its accuracy on Gowalla and Beauty, and its speed beside its peers.

All settings, the peers' too, were chosen on rows that were held out of the training rows.
"""

import functools
import gzip
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import shoal
from harness import HERE, SHOAL, THREADS, output_of, run_parts
from real_sets import FOLDER
from retrieval_peers import PEER_SETTINGS

SIDES = ("--task", "retrieval", "--user", "user", "--item", "item")
GOWALLA = {"defaults": (), "best": ("--dim", 256, "--negatives", 256, "--epochs", 12, "--valid-fraction", 0)}
HISTORY = ("--history", "item:user", "--time", "place", "--valid", "valid.csv", "--top", 10)
BEAUTY = {"defaults": HISTORY, "without the user's id": (*HISTORY, "--ignore", "user")}


def sequences_in(name: str) -> pd.DataFrame:
    """Reads a file in which each line has a user and then items."""
    with gzip.open(FOLDER / name, "rt") as file:
        lines = [line.split() for line in file]
    rows = [(user, item, place, len(items) - place) for user, *items in lines for place, item in enumerate(items)]
    return pd.DataFrame(rows, columns=["user", "item", "place", "from_end"])


@functools.cache
def write_gowalla() -> None:
    for name in ("train", "test"):
        sequences_in(f"gowalla/{name}.txt.gz")[["user", "item"]].to_csv(f"gowalla-{name}.csv", index=False)


def train(data: str, *flags: object) -> dict[str, Any]:
    return dict(
        json.loads(output_of((SHOAL, "train", data, *SIDES, *THREADS, *flags, "--out", "run", "--overwrite", "--json")))
    )


def evaluate(data: str, top: int, *seen: str) -> dict[str, Any]:
    return dict(json.loads(output_of((SHOAL, "evaluate", "run", data, "--top", top, "--exclude", *seen, "--json"))))


def peer(*arguments: object) -> Any:
    return json.loads(output_of((sys.executable, HERE / "retrieval_peers.py", *arguments)))


def accuracy(rounds: int) -> None:
    """Each round has another seed."""
    write_gowalla()
    beauty = sequences_in("s3rec/Beauty.txt.gz")
    for name, rows in {
        "train": beauty["from_end"] > 2,
        "valid": beauty["from_end"] == 2,
        "test": beauty["from_end"] == 1,
    }.items():
        beauty[rows].drop(columns="from_end").to_csv(f"{name}.csv", index=False)
    print(
        "\n| Set | Flags | Recall | NDCG | Recall by popularity | Seconds |\n| --- | --- | ---: | ---: | ---: | ---: |"
    )
    cases: list[tuple[str, Any, str, Any]] = [
        ("Gowalla, top 20", GOWALLA, "gowalla-train.csv", ("gowalla-test.csv", 20, "gowalla-train.csv"))
    ]
    cases += [("Beauty, top 10", BEAUTY, "train.csv", ("test.csv", 10, "train.csv", "valid.csv"))]
    for title, settings, data, test in cases:
        for name, flags in settings.items():
            runs = pd.DataFrame({**train(data, *flags, "--seed", seed), **evaluate(*test)} for seed in range(rounds))
            recall, ndcg, popularity, seconds = runs[["recall", "ndcg", "popularity_recall", "seconds"]].median()
            print(f"| {title} | {name} | {recall:.4f} | {ndcg:.4f} | {popularity:.4f} | {seconds:.0f} |", flush=True)


def time_to_recall(rounds: int) -> None:
    """Shoal's time is that of the whole command, with reading and saving. A peer's is that of `fit` alone."""
    write_gowalla()
    print("\n| On Gowalla | Best recall | Seconds to it | Shoal's flags | Its recall | Seconds | Share of the time |")
    print("| --- | ---: | ---: | --- | ---: | ---: | ---: |")
    for name, settings in PEER_SETTINGS.items():
        curve = peer("implicit", name)
        seconds, target = max(curve, key=lambda point: point[1])
        flags = ("--dim", min(settings["factors"], 128), "--valid-fraction", 0, "--keep-checkpoints", 0, "--max-steps")
        for steps in (round(1600 * 1.4**power) for power in range(9)):
            train("gowalla-train.csv", *flags, steps)
            if (recall := evaluate("gowalla-test.csv", 20, "gowalla-train.csv")["recall"]) >= target:
                break
        own = statistics.median(train("gowalla-train.csv", *flags, steps)["seconds"] for _ in range(rounds))
        line = f"`--dim {flags[1]} --max-steps {steps}` | {recall:.4f} | {own:.1f} | "
        line += f"{own / seconds:.2f}" if recall >= target else "Not reached"
        print(f"| {name} | {target:.4f} | {seconds:.1f} | {line} |", flush=True)


def beside_pytorch(rounds: int) -> None:
    write_gowalla()
    speeds: dict[str, list[float]] = {}
    for _ in range(rounds):
        own = train("gowalla-train.csv", "--epochs", 2, "--valid-fraction", 0, "--keep-checkpoints", 0)
        speeds.setdefault("Shoal", []).append(own["rows_per_second"])
        for name, speed in peer("pytorch").items():
            speeds.setdefault(name, []).append(speed)
    print("\n| The default towers on Gowalla | Rows/s | Shoal's ratio |\n| --- | ---: | ---: |")
    medians = {name: statistics.median(each) for name, each in speeds.items()}
    for name, median in medians.items():
        print(f"| {name} | {median:,.0f} | {medians['Shoal'] / median:.1f} |")


def beside_faiss(rounds: int) -> None:
    """Shoal's time includes computing the vectors of the items and the users. FAISS's is that of `search` alone."""
    items, users = 1_000_000, 10_000
    pd.DataFrame({"user": np.arange(items) % users, "item": np.arange(items)}).to_csv("million.csv", index=False)
    train("million.csv", "--epochs", 1, "--valid-fraction", 0, "--keep-checkpoints", 0)
    Path("users.csv").write_text("user\n" + "\n".join(map(str, range(users))))
    with subprocess.Popen((SHOAL, "recommend", "run", "users.csv", "--out", "top.csv")) as process:
        peak = os.wait4(process.pid, 0)[2].ru_maxrss * 1024
    model = shoal.load("run")
    for side in ("user", "item"):
        np.save(f"{side}.npy", model.export_vectors(side)[1])
    own, theirs = [], []
    for _ in range(rounds):
        began_at = time.perf_counter()
        scores = model.recommend(range(users), 20)["score"]
        own.append(time.perf_counter() - began_at)
        seconds, total = peer("faiss")
        theirs.append(seconds)
        assert abs(scores.sum(dtype=float) / total - 1) < 1e-5
    print(
        f"\nThe top 20 of {items:,} items for {users:,} users take {statistics.median(own):.1f} s, and in FAISS's"
        f" IndexFlatIP {statistics.median(theirs):.1f} s. The command peaks at {peak / 1e6:,.0f} MB."
    )


if __name__ == "__main__":
    run_parts(__doc__, [accuracy, time_to_recall, beside_pytorch, beside_faiss])
