"""Measures Shoal beside Ray Train: on one Ray, with Ray Datasets of `small`, and two workers of one thread."""

import json
import logging
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from harness import SHOAL, isolate_for_ray, output_of, print_table, run_parts
from network import can_make_hosts
from workloads import DENSE_NAMES, SPARSE_NAMES, WORKLOADS

SMALL = WORKLOADS["small"]
Timing = tuple[float, float]
"""The seconds from the call to the end of the first step, and the rows a second from there to the last."""


def make_datasets() -> tuple[Any, Any]:
    """The same generated rows twice: in columns of vectors, which suits Ray Train best, and with a column for each
    feature. Shoal would pool a vector of ids as one feature, and so train a smaller model.
    """
    import pandas as pd
    import ray.data

    output_of((SHOAL, "synth", "--rows", SMALL.rows, "--out", "rows.csv"))
    frame = pd.read_csv("rows.csv", dtype=dict.fromkeys(SPARSE_NAMES, str))
    ids = np.stack([frame[name].factorize()[0] for name in SPARSE_NAMES], axis=1) % np.array(SMALL.sizes)
    dense = np.log1p(frame[DENSE_NAMES].fillna(0).clip(lower=0).to_numpy(np.float32))
    label = frame["label"].to_numpy(np.float32)

    def dataset_of(columns: dict[str, Any]) -> Any:
        rows = ray.data.range(SMALL.rows, override_num_blocks=16)
        return rows.map_batches(lambda batch: {name: each[batch["id"]] for name, each in columns.items()}).materialize()

    features = dict(zip([*DENSE_NAMES, *SPARSE_NAMES], [*dense.T, *ids.T], strict=True))
    return dataset_of({"ids": ids, "dense": dense, "label": label}), dataset_of({**features, "label": label})


def ray_worker(config: dict[str, Any]) -> None:
    import ray.train.torch
    import torch

    from torch_baseline import JointTable, TunedDeepFM

    torch.set_num_threads(1)
    table = JointTable(SMALL)
    model = TunedDeepFM(SMALL, table)
    layers = [*model.deep.parameters(), *model.wide.parameters()]
    optimizers = [torch.optim.Adagrad([table.weight]), torch.optim.Adam(layers, fused=True)]
    module = ray.train.torch.prepare_model(model, parallel_strategy_kwargs={"broadcast_buffers": False})
    ends = []
    shard = ray.train.get_dataset_shard("train")
    for batch in shard.iter_torch_batches(batch_size=SMALL.batch // 2, prefetch_batches=config["prefetch"]):
        logits = module(batch["ids"], batch["dense"])
        torch.autograd.backward(torch.nn.functional.binary_cross_entropy_with_logits(logits, batch["label"]))
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        ends.append(time.time())
    if ray.train.get_context().get_world_rank() == 0:
        Path(config["record"]).write_text(json.dumps(ends))


def with_ray_train(dataset: Any, prefetch: int) -> Timing:
    import ray.train.torch

    record, called_at = Path("ends.json").resolve(), time.time()
    ray.train.torch.TorchTrainer(
        ray_worker,
        train_loop_config={"record": record, "prefetch": prefetch},
        datasets={"train": dataset},
        scaling_config=ray.train.ScalingConfig(num_workers=2),
        run_config=ray.train.RunConfig(storage_path=str(Path.cwd())),
    ).fit()
    ends = json.loads(record.read_text())
    assert len(ends) == SMALL.steps
    return ends[0] - called_at, (SMALL.rows - SMALL.batch) / (ends[-1] - ends[0])


def with_shoal(dataset: Any, kind: str) -> Timing:
    import python_face
    import shoal

    model = (python_face.builtin if kind == "builtin" else python_face.module)(SMALL)
    options = {"sparse_columns": SPARSE_NAMES, "dense_columns": DENSE_NAMES, **model.pop("dataset_options", {})}
    common: dict[str, Any] = {"epochs": 1, "batch_size": SMALL.batch, "num_workers": 2, "verbose": False, **model}
    report = shoal.NeuralNetTrainer(dataset={"train": dataset}, dataset_options=options, **common).run().report
    assert (report["steps"], report["threads"]) == (SMALL.steps, 1)
    return report["seconds_to_first_step"], report["rows_per_second"]


def training(rounds: int) -> None:
    if not can_make_hosts():
        sys.exit("Only root can make the network namespace in which Ray runs.")
    isolate_for_ray()
    import ray.data
    import ray.train.torch

    import shoal

    shoal.environ_validate(n_cpus=2, backend="ray", log_to_driver=False)
    for name in ("ray.data", "ray.train"):
        logging.getLogger(name).setLevel(logging.ERROR)
    vectors, features = make_datasets()
    trials: dict[str, Any] = {
        "Ray Train, prefetching 1 batch": lambda: with_ray_train(vectors, 1),
        "Ray Train, prefetching 8": lambda: with_ray_train(vectors, 8),
        "Shoal, the module with its table": lambda: with_shoal(features, "module"),
        "Shoal, built-in": lambda: with_shoal(features, "builtin"),
    }
    figures: dict[str, list[tuple[float, ...]]] = {name: [] for name in trials}
    for _ in range(rounds):
        for name, trial in trials.items():
            called_at = time.time()
            figures[name].append((*trial(), time.time() - called_at))
    ray.shutdown()

    titles = ("seconds to the first step", "rows a second", "seconds for the whole call")
    columns = {
        title: {name: statistics.median(each[i] for each in runs) for name, runs in figures.items()}
        for i, title in enumerate(titles)
    }
    print_table(f"Ray {ray.__version__}", columns, ",.2f")
    for title, best in zip(titles, (min, max, min), strict=True):
        peer = best(figure for name, figure in columns[title].items() if name.startswith("Ray"))
        columns[title] = {name: figure / peer for name, figure in columns[title].items()}
    print_table("Over Ray Train's best", columns, ".2f")


if __name__ == "__main__":
    run_parts(__doc__, (training,))
