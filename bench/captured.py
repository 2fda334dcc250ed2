"""Captures the models of DeepCTR-Torch, Torch-RecHub and FuxiCTR, and prints the table of docs/guides/capture.md.

Each model trains with Adam on two cores, on rows of Criteo's shape: in the engine, and in a plain loop of PyTorch with
its fused Adam and with batches that are ready in memory. The part `deepfm` sets DeepCTR-Torch's DeepFM beside the
built-in one.
"""

import argparse
import itertools
import json
import re
import statistics
import sys
import time
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import nn

import shoal
from harness import output_of, take_two_cores
from library_models import CRITEO, MODELS, LibraryModel, deepctr_inputs, deepctr_models, make_rows
from network import can_make_hosts, isolate
from shoal.torch._engine.libraries import output_for_labels
from workloads import WORKLOADS

BATCH = 512
SECONDS = 1.0
"""Each side is timed for about so long in a round."""


def plain_steps(module: nn.Module, optimizer: torch.optim.Optimizer, batches: Iterable[Any]) -> None:
    """Trains as a trainer does by default: on the sum of the labels' binary cross-entropies, and on any penalty."""
    for inputs, labels in batches:
        labels = labels.reshape(len(labels), -1)
        output = module(**inputs)
        output = output_for_labels(type(module), output, labels.shape[1]).reshape(labels.shape)
        loss = nn.functional.binary_cross_entropy(output, labels) * labels.shape[1]
        if penalty := getattr(module, "get_regularization_loss", None):
            loss = loss + penalty()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def arguments_for(model: LibraryModel, steps: int) -> dict[str, Any]:
    data = {"dataset": {"train": make_rows(CRITEO, steps * BATCH, 0)}, "dataset_options": model.dataset_options(CRITEO)}
    return {**data, "batch_size": BATCH, "verbose": False}


class Stopwatch(shoal.Callback):
    """Times all epochs but the first, which like PyTorch's first steps still takes memory into use."""

    def __init__(self) -> None:
        self.ends: list[float] = []
        self.rows = 0

    def on_epoch_end(self, record: dict[str, Any]) -> None:
        self.rows += record["rows"] if self.ends else 0
        self.ends.append(time.perf_counter())


def speed_of(module: Any, **arguments: Any) -> float:
    watch = Stopwatch()
    shoal.NeuralNetTrainer(module, callbacks=[watch], epochs=4, **arguments).run()
    return watch.rows / (watch.ends[-1] - watch.ends[0])


def measure(model: LibraryModel, rounds: int) -> dict[str, Any]:
    """Returns the seconds until a captured run's first step and both speeds, or why the model cannot be captured."""
    try:
        first = shoal.NeuralNetTrainer(model.build(CRITEO), compile=True, epochs=2, **arguments_for(model, 4)).run()
    except shoal.InputError as error:
        return {"reason": re.sub(r".*?because (.*?), at .*", r"\1", str(error), flags=re.DOTALL)}
    steps = min(max(4, round(first.report["rows_per_second"] * SECONDS / BATCH / 3)), 200)
    module = model.build(CRITEO)
    batches = list(shoal.NeuralNetTrainer(module, **arguments_for(model, 20)).batches())
    optimizer = torch.optim.Adam(module.parameters(), fused=True)
    plain_steps(module, optimizer, batches[:2])
    engine, eager = [], []
    for _ in range(rounds):
        engine.append(speed_of(model.build(CRITEO), compile=True, **arguments_for(model, steps)))
        began_at, done = time.perf_counter(), 0
        for batch in itertools.cycle(batches):
            plain_steps(module, optimizer, [batch])
            done += 1
            if (seconds := time.perf_counter() - began_at) > SECONDS:
                break
        eager.append(done * BATCH / seconds)
    seconds = first.report["seconds_to_first_step"]
    return {"seconds": seconds, "engine": statistics.median(engine), "eager": statistics.median(eager)}


def print_models(rounds: int, wanted: list[str]) -> None:
    print("\n| Library | Model | Seconds to start | Engine, rows/s | PyTorch, rows/s | Ratio |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    ratios, refused = [], []
    for number, model in enumerate(MODELS):
        if wanted and not any(each in f"{model.library}.{model.name}" for each in wanted):
            continue
        # Each has a process of its own, so that the time to start includes all that is done only once.
        own = json.loads(output_of([sys.executable, __file__, "--rounds", rounds, "--number", number]))
        if "reason" in own:
            refused.append(f"| {model.library} | {model.name} | {own['reason'][0].upper() + own['reason'][1:]} |")
            continue
        ratios.append(own["engine"] / own["eager"])
        figures = f"{own['seconds']:.1f} | {own['engine']:,.0f} | {own['eager']:,.0f} | {ratios[-1]:.1f}"
        print(f"| {model.library} | {model.name} | {figures} |", flush=True)
    median, least = statistics.median(ratios), min(ratios)
    print(f"\n{len(ratios)} are captured. The median ratio is {median:.1f}, and the least {least:.2f}.")
    print("\n| Library | Model | Why it is not captured |\n| --- | --- | --- |", *refused, sep="\n")


def print_deepfm(rounds: int) -> None:
    """Both have the sizes and the optimizers of the benchmark's workloads, and the same rows."""
    print("\n| DeepFM | Built-in, rows/s | DeepCTR-Torch's, captured | Ratio |\n| --- | ---: | ---: | ---: |")
    for work in WORKLOADS.values():
        shape = replace(CRITEO, vocabularies=tuple(max(size, 4) for size in work.sizes))
        rows = make_rows(shape, work.rows, 0)[[*shape.sparse_columns, *shape.dense_columns, "click"]]
        columns = [
            deepctr_inputs.SparseFeat(*each, work.dim)
            for each in zip(shape.sparse_columns, shape.vocabularies, strict=True)
        ]
        columns += map(deepctr_inputs.DenseFeat, shape.dense_columns)
        common = {"dataset": {"train": rows}, "dataset_options": {"label_column": "click"}, "batch_size": work.batch}
        common |= {"sparse_optimizer": "adagrad", "sparse_optimizer_args": {"lr": 0.02}, "verbose": False}
        speeds: list[list[float]] = [[], []]
        for _ in range(rounds):
            builtin = shoal.model.ctr.DeepFM(
                columns[len(shape.vocabularies) :], columns[: len(shape.vocabularies)], dnn_hidden_units=work.hidden
            )
            speeds[0].append(speed_of(builtin, **common))
            module = deepctr_models.DeepFM(columns, columns, dnn_hidden_units=work.hidden)
            speeds[1].append(speed_of(module, compile=True, **common))
        own, captured = map(statistics.median, speeds)
        print(f"| `{work.name}` | {own:,.0f} | {captured:,.0f} | {captured / own:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--parts", nargs="+", choices=("models", "deepfm"), default=["models", "deepfm"])
    parser.add_argument("--models", nargs="+", default=[], help="only those whose LIBRARY.NAME contains one of these")
    parser.add_argument("--number", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    warnings.simplefilter("ignore", shoal.ShoalWarning)
    if args.number is not None:
        torch.set_num_threads(2)
        print(json.dumps(measure(MODELS[args.number], args.rounds)))
        return
    if can_make_hosts():
        isolate()
    take_two_cores(args.rounds)
    if "models" in args.parts:
        print_models(args.rounds, args.models)
    if "deepfm" in args.parts:
        print_deepfm(args.rounds)


if __name__ == "__main__":
    main()
