"""The accuracy of `shoal train` with no tuning, beside CatBoost and LightGBM, and what each of its ideas adds.

Every side gets the same training, validation and test rows, and is told the label and which columns are categories. The
validation rows stop the training and pick the model. Shoal's figures are means over its seeds.
"""

import argparse
import contextlib
import itertools
import json
import shlex
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from accuracy_chart import draw
from accuracy_sets import SETS, Splits, split
from boosted_trees import PEERS, THREADS, cpu_seconds, measure, result_of
from harness import SHOAL, describe_machine, folder_for_cpu, output_of, pin_to_two_cores, print_table
from network import can_make_hosts, isolate
from real_sets import FOLDER

IDEAS = ("--knots", "--statistics", "--average", "--rare-decay", "--calibrate")


@dataclass(frozen=True)
class Settings:
    sets: list[str]
    seeds: range
    rows: str
    """The rows that are scored: "test", or "valid" while rules are being chosen."""

    def caption(self) -> str:
        return f"Two cores of {describe_machine()}, on the {self.rows} rows, with means of {len(self.seeds)} seeds."


def shoal_json(*words: object) -> dict[str, Any]:
    result: dict[str, Any] = json.loads(output_of((SHOAL, *words, "--threads", THREADS, "--json")))
    return result


def predictions(rows: str) -> np.ndarray:
    output_of((SHOAL, "predict", "run", rows, "--threads", THREADS, "--out", "scores.csv"))
    return np.asarray(pd.read_csv("scores.csv")["prediction"])


def write(name: str, data: Splits) -> Splits:
    Path(name).mkdir()
    for part in ("train", "valid", "test"):
        getattr(data, part).to_csv(f"{name}/{part}.csv", index=False)
    return data


@cache
def real_set(name: str) -> Splits:
    return write(name, SETS[name]())


def run_shoal(name: str, data: Splits, *flags: object) -> dict[str, Any]:
    """The result also has the `report` of the training."""
    roles = [f"--{role}={','.join(of)}" for role, of in (("sparse", data.categories), ("dense", data.numbers)) if of]
    train = ("train", f"{name}/train.csv", "--valid", f"{name}/valid.csv", *roles, "--out", "run", "--overwrite")
    report: dict[str, Any] = {}
    result = measure(
        data, lambda: report.update(shoal_json(*train, *flags)), lambda part: predictions(f"{name}/{part}.csv")
    )
    return {**result, "report": report}


@cache
def auto(name: str, seed: int) -> dict[str, Any]:
    return run_shoal(name, real_set(name), "--seed", seed)


def means(results: Sequence[dict[str, Any]], rows: str) -> dict[str, float]:
    figures = [{**result[rows], "seconds": result["cpu_seconds"]} for result in results]
    return {key: statistics.mean(each[key] for each in figures) for key in figures[0]}


def trees(settings: Settings) -> None:
    sides = {
        peer: {name: means([result_of(peer, name, real_set(name))], settings.rows) for name in settings.sets}
        for peer in PEERS
    }
    own = {name: means([auto(name, seed) for seed in settings.seeds], settings.rows) for name in settings.sets}

    def table(title: str, key: str, style: str, last: str, compare: Callable[[float, list[float]], float]) -> None:
        columns = {side: {name: of[name][key] for name in own} for side, of in {"Shoal": own, **sides}.items()}
        columns[last] = {name: compare(own[name][key], [sides[peer][name][key] for peer in PEERS]) for name in own}
        print_table(title, columns, style)

    table("Log loss", "logloss", ".4f", "Over the better", lambda shoal, peers: shoal / min(peers))
    table("AUC", "auc", ".4f", "Less the better", lambda shoal, peers: shoal - max(peers))
    table("CPU seconds", "seconds", ".2f", "Over CatBoost", lambda shoal, peers: shoal / peers[0])
    by_set = {name: {"Shoal": own[name], **{PEERS[peer]: sides[peer][name] for peer in PEERS}} for name in own}
    chart = folder_for_cpu(SHOAL.with_name("bench")) / "accuracy.svg"
    chart.write_text(draw(by_set, f"No tuning on any side. {settings.caption()}"))
    print(f"\nThe chart is {chart}.")


def without(flags: str, idea: str) -> list[str]:
    """Leaves a flag out, with its value."""
    kept, is_left_out = [], False
    for word in shlex.split(flags):
        is_left_out = word == idea if word.startswith("--") else is_left_out
        kept += [] if is_left_out else [word]
    return kept


def ideas(settings: Settings) -> None:
    def change(name: str, flags_for: Callable[[str], list[str]]) -> float:
        chosen, changed = [auto(name, seed) for seed in settings.seeds], []
        for seed, result in zip(settings.seeds, chosen, strict=True):
            own = result["report"]["auto"]["flags"]
            flags = flags_for(own)
            is_same = flags == shlex.split(own)
            changed.append(result if is_same else run_shoal(name, real_set(name), "--seed", seed, *flags))
        return 100 * (means(changed, settings.rows)["logloss"] / means(chosen, settings.rows)["logloss"] - 1)

    columns = {
        f"Without `{idea}`": {name: change(name, partial(without, idea=idea)) for name in settings.sets}
        for idea in IDEAS
    }
    columns["Plain DeepFM"] = {name: change(name, lambda _: ["--model", "deepfm"]) for name in settings.sets}
    print_table("% more log loss than `auto`", columns, ".1f")


def precision(settings: Settings) -> None:
    """Trains `auto` in fp32 and in bf16, and lets the first of them predict in bf16 and in int8."""
    changes: dict[str, dict[str, float]] = {}
    for name in settings.sets:
        losses, seconds = defaultdict(list), defaultdict(list)
        for seed, trained in itertools.product(settings.seeds, ("bf16", "fp32")):
            result = run_shoal(name, real_set(name), "--seed", seed, "--precision", trained)
            seconds[trained].append(result["cpu_seconds"])
            for scored in ("fp32", "bf16", "int8") if trained == "fp32" else ("fp32",):
                metrics = shoal_json("evaluate", "run", f"{name}/{settings.rows}.csv", "--precision", scored)
                losses[trained, scored].append(metrics["logloss"])
        exact = losses.pop(("fp32", "fp32"))
        figures = {f"Training in {a}, predicting in {b}": sum(own) / sum(exact) for (a, b), own in losses.items()}
        figures["CPU time of training in bf16"] = sum(seconds["bf16"]) / sum(seconds["fp32"])
        for title, ratio in figures.items():
            changes.setdefault(title, {})[name] = 100 * (ratio - 1)
    print_table("% more log loss, or time, than in fp32", changes, ".3f")


def large(_: Settings) -> None:
    output_of((SHOAL, "synth", "--rows", 5_000_000, "--out", "large.csv"))
    output_of((SHOAL, "synth", "--rows", 500_000, "--seed", 1, "--out", "new.csv"))
    columns = {}
    for model in ("deepfm", "auto"):
        start = cpu_seconds()
        report = shoal_json("train", "large.csv", "--model", model, "--out", "run", "--overwrite")
        columns[model] = {
            "Seconds": report["seconds"],
            "CPU seconds": cpu_seconds() - start,
            "Epochs": sum(epoch["rows"] for epoch in report["history"]) / report["train_rows"],
            "Log loss on new rows": shoal_json("evaluate", "run", "new.csv")["logloss"],
        }
    print_table("5 million generated rows", columns, ".4g")


def next_day(settings: Settings) -> None:
    """Trains on each whole day of TalkingData's clicks that another follows."""
    clicks = pd.read_csv(FOLDER / "talkingdata/train_sample.csv.gz").drop(columns="attributed_time")
    days = dict(list(clicks.groupby(clicks["click_time"].str[:10])))
    for day, rows in days.items():
        rows.to_csv(f"{day}.csv", index=False)
    roles = ("--label", "is_attributed", "--sparse", "ip,app,device,os,channel", "--time", "click_time")
    columns: dict[str, dict[str, float]] = {f"Seed {seed}": {} for seed in settings.seeds}
    for day, following in itertools.pairwise(list(days)[1:]):
        for seed in settings.seeds:
            shoal_json("train", f"{day}.csv", *roles, "--seed", seed, "--out", "run", "--overwrite")
            columns[f"Seed {seed}"][following] = shoal_json("evaluate", "run", f"{following}.csv")["calibration"]
    print_table("Mean prediction over mean label", columns, ".2f")


def noise(settings: Settings) -> None:
    """Trains on the ids of amazon-employee, with labels that a fair coin gives."""
    real = real_set("amazon-employee")
    rows = pd.concat([real.train, real.valid, real.test])
    rows["label"] = np.random.default_rng(0).integers(2, size=len(rows))
    data = write("noise", split(rows, None, real.categories))
    # The embeddings would learn the labels by heart, so the second run leaves the statistics as the only way.
    statistics_alone = ("--model", "fnn", "--statistics", "all,pairs", "--freeze", "embedding", "--epochs", 1)
    columns = {}
    for title, flags in {"`auto`": (), "Statistics alone": statistics_alone}.items():
        results = [run_shoal("noise", data, "--seed", seed, *flags) for seed in settings.seeds]
        losses = [result["report"]["history"][0]["train_loss"] for result in results]
        columns[title] = {"AUC": means(results, settings.rows)["auc"], "First training loss": statistics.mean(losses)}
    print_table("Labels of pure noise", columns, ".4f")


def main() -> None:
    parts = {part.__name__: part for part in (trees, ideas, precision, large, next_day, noise)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", choices=("test", "valid"), default="test", help="choose rules on valid alone")
    args = parser.parse_args()
    if not FOLDER.is_dir():
        parser.error(f"{FOLDER} is missing. Name the folder of the real data sets in SHOAL_DATA.")
    if can_make_hosts():
        isolate()
    pin_to_two_cores()
    settings = Settings(args.sets, range(args.seeds), args.rows)
    print(settings.caption(), flush=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in args.parts:
            parts[name](settings)


if __name__ == "__main__":
    main()
