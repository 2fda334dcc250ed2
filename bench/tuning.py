"""Measures a search beside Ray Tune with the tuned PyTorch module, and what a profile costs."""

import json
import statistics
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from harness import SHOAL, WORKERS, isolate_for_ray, one_epoch, output_of, print_table, run_parts
from network import can_make_hosts
from workloads import DENSE_COLUMNS, WORKLOADS

SMALL = WORKLOADS["small"]
RATES, TABLE_RATES, EPOCHS = [3e-4, 1e-3, 3e-3, 1e-2], [0.003, 0.01, 0.03, 0.1], 2


def with_shoal(train: str, valid: str) -> dict[str, float]:
    import shoal
    from shoal import tune

    trainer = shoal.NeuralNetTrainer(
        shoal.model.ctr.DeepFM(embedding_dim=SMALL.dim, dnn_hidden_units=SMALL.hidden),
        dataset={"train": train, "valid": valid},
        epochs=EPOCHS,
        batch_size=SMALL.batch,
    )
    space = {
        "optimizer_args": {"lr": tune.grid_search(RATES)},
        "sparse_optimizer_args": {"lr": tune.grid_search(TABLE_RATES)},
    }
    began_at = time.time()
    results = tune.Tuner(trainer, space, verbose=False).fit()
    assert [len(each.history) for each in results] == [EPOCHS] * 16
    return {"search": time.time() - began_at, "auc": results.get_best_result().metrics["valid_auc"]}


def encoded(train: str, valid: str) -> tuple[list[Any], list[Any], tuple[int, ...]]:
    """The ids, the scaled numbers and the labels of each file, and how many ids each column has."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    options = pa.csv.ReadOptions(autogenerate_column_names=True), pa.csv.ParseOptions(delimiter="\t")
    texts = pa.csv.ConvertOptions(column_types={f"f{i}": pa.string() for i in range(1 + DENSE_COLUMNS, 40)})
    first, second = (pa.csv.read_csv(path, *options, texts) for path in (train, valid))
    label, *columns = (each.combine_chunks() for each in pa.concat_tables([first, second]).columns)
    dense = np.stack([each.fill_null(0).to_numpy() for each in columns[:DENSE_COLUMNS]], 1)
    dense = np.log1p(dense.clip(0), dtype=np.float32)
    ids = np.stack([each.dictionary_encode().indices.to_numpy() for each in columns[DENSE_COLUMNS:]], 1)
    arrays = ids.astype(np.int64), (dense - dense.mean(0)) / dense.std(0), label.to_numpy().astype(np.float32)
    return [each[: len(first)] for each in arrays], [each[len(first) :] for each in arrays], tuple(ids.max(0) + 1)


def trial(config: dict[str, Any], rows: Any) -> None:
    import ray.tune
    import torch
    from sklearn.metrics import roc_auc_score

    from torch_baseline import JointTable, TunedDeepFM

    torch.set_num_threads(1)
    train, valid = ([torch.tensor(each) for each in part] for part in rows[:2])
    work: Any = SimpleNamespace(dim=SMALL.dim, hidden=SMALL.hidden, sizes=rows[2])
    table = JointTable(work)
    model = TunedDeepFM(work, table)
    layers = [each for each in model.parameters() if each is not table.weight]
    optimizers = [
        torch.optim.Adagrad([table.weight], config["table_lr"]),
        torch.optim.Adam(layers, config["lr"], fused=True),
    ]
    for _ in range(EPOCHS):
        for batch in torch.split(torch.randperm(len(train[0])), SMALL.batch):
            ids, dense, label = (each[batch] for each in train)
            torch.autograd.backward(torch.nn.functional.binary_cross_entropy_with_logits(model(ids, dense), label))
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        with torch.inference_mode():
            ray.tune.report({"auc": roc_auc_score(valid[2], model(*valid[:2]))})


def with_ray_tune(train: str, valid: str, reuses_actors: bool = True) -> dict[str, float]:
    """The rows are encoded once, and shared through the object store. No model is saved."""
    import ray
    from ray import tune

    import shoal

    shoal.environ_validate(n_cpus=2, backend="ray", log_to_driver=False)
    began_at = time.time()
    results = tune.Tuner(
        tune.with_parameters(trial, rows=encoded(train, valid)),
        param_space={"lr": tune.grid_search(RATES), "table_lr": tune.grid_search(TABLE_RATES)},
        tune_config=tune.TuneConfig(reuse_actors=reuses_actors),
        run_config=tune.RunConfig(storage_path=str(Path.cwd()), verbose=0),
    ).fit()
    figures = {"search": time.time() - began_at, "auc": max(each.metrics_dataframe["auc"].max() for each in results)}
    ray.shutdown()
    return figures


def timed(call: str) -> dict[str, float]:
    """`call` is in a process of its own."""
    began_at = time.time()
    code = f"import tuning, json; print(json.dumps(tuning.{call}))"
    figures: dict[str, float] = json.loads(output_of([sys.executable, "-c", code]).splitlines()[-1])
    return {"script, s": time.time() - began_at, "search, s": figures["search"], "best AUC": figures["auc"]}


def search(rounds: int) -> None:
    from real_sets import FOLDER, REAL_SETS

    if not can_make_hosts() or not FOLDER.is_dir():
        sys.exit("The search needs the Criteo rows, and root for the network namespace in which Ray runs.")
    isolate_for_ray()
    files = ", ".join(repr(str(FOLDER / name)) for name in (REAL_SETS["Criteo"].train, REAL_SETS["Criteo"].valid))
    calls = {
        "Shoal": f"with_shoal({files})",
        "Ray Tune, reusing actors": f"with_ray_tune({files})",
        "Ray Tune, as it comes": f"with_ray_tune({files}, False)",
    }
    runs = [{name: timed(call) for name, call in calls.items()} for _ in range(rounds)]
    columns = {
        key: {name: statistics.median(run[name][key] for run in runs) for name in calls} for key in runs[0]["Shoal"]
    }
    columns["script over Shoal's"] = {
        name: each / columns["script, s"]["Shoal"] for name, each in columns["script, s"].items()
    }
    print_table("16 trials", columns, ".3f")


def profile(rounds: int) -> None:
    """The cost is smaller than the machine's noise, so it takes five short pairs of runs for each round."""
    import shoal
    import shoal.torch

    output_of([SHOAL, "synth", "--rows", 200_000, "--out", "rows.csv"])

    dense = [shoal.DenseFeat(f"I{i + 1}") for i in range(DENSE_COLUMNS)]
    sparse = [shoal.SparseFeat(f"C{i + 1}", SMALL.dim) for i in range(len(SMALL.sizes))]

    def engine(is_on: bool) -> float:
        command = [*one_epoch(SMALL, Path("rows.csv")), *WORKERS, *["--profile"] * is_on]
        return float(json.loads(output_of(command))["rows_per_second"])

    def module(is_on: bool) -> float:
        options: dict[str, Any] = {
            "epochs": 1,
            "batch_size": SMALL.batch,
            "num_workers": 2,
            "valid_fraction": 0,
            "verbose": False,
        }
        trainer = shoal.NeuralNetTrainer(
            shoal.torch.DeepFM(dense, sparse), dataset="rows.csv", profile=is_on, **options
        )
        return float(trainer.run().report["rows_per_second"])

    shares = {}
    for name, rate in {"The built-in DeepFM": engine, "Its twin in PyTorch": module}.items():
        pairs = [{is_on: rate(is_on) for is_on in (i % 2 == 0, i % 2 == 1)} for i in range(5 * rounds)]
        shares[name] = statistics.quantiles([pair[True] / pair[False] for pair in pairs])
    names = ("first quartile", "median", "third quartile")
    print_table(
        "Profiled rate over plain", {key: {n: q[i] for n, q in shares.items()} for i, key in enumerate(names)}, ".3f"
    )


if __name__ == "__main__":
    run_parts(__doc__, (search, profile))
