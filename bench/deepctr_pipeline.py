"""From a CSV in Criteo's shape to a saved DeepFM, with pandas and DeepCTR-Torch at its fastest."""

import argparse
import contextlib
import sys
import time
from typing import Any

import numpy as np
import pandas as pd
import torch

from deepctr_baseline import import_deepctr
from torch_baseline import WARM_UP_STEPS, make_batch
from workloads import DENSE_COLUMNS, DENSE_NAMES, SPARSE_NAMES, WORKLOADS, Workload

# Up to here, updating a whole table with the fused rule takes less time than a sparse update.
MOST_DENSE_ROWS = 20_000


class Optimizers:
    """Several as one, since `compile` takes no more."""

    def __init__(self, *optimizers: torch.optim.Optimizer) -> None:
        self.optimizers = optimizers

    def step(self) -> None:
        for optimizer in self.optimizers:
            optimizer.step()

    def zero_grad(self) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad()


def make_model(work: Workload, sizes: list[int]) -> Any:
    """Unlike its defaults, this has no penalties, which read all weights in each step."""
    inputs, models = import_deepctr()
    columns = [inputs.SparseFeat(name, size, work.dim) for name, size in zip(SPARSE_NAMES, sizes, strict=True)]
    columns += [inputs.DenseFeat("dense", DENSE_COLUMNS)]
    model = models.DeepFM(columns, columns, dnn_hidden_units=work.hidden, l2_reg_linear=0, l2_reg_embedding=0)
    compile_for_speed(model, "binary_crossentropy")
    return model


def compile_for_speed(model: Any, loss: str | list[str], most_dense_rows: int = MOST_DENSE_ROWS) -> None:
    """Gives the model fused optimizers, and sparse gradients for its large tables."""
    tables = [each for each in model.modules() if isinstance(each, torch.nn.Embedding)]
    for table in tables:
        table.sparse = table.num_embeddings > most_dense_rows
    groups = [
        {"params": [each.weight for each in tables if each.sparse == sparse], "fused": not sparse}
        for sparse in {each.sparse for each in tables}
    ]
    layers = [each for name, each in model.named_parameters() if "embedding_dict" not in name]
    model.compile(Optimizers(torch.optim.Adagrad(groups), torch.optim.Adam(layers, fused=True)), loss)


def fit(model: Any, work: Workload, ids: Any, dense: Any, label: Any) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        model.fit([ids.astype(np.float32), dense], label, batch_size=work.batch, verbose=0)


def training_rate(work: Workload) -> float:
    """In rows a second, on ready arrays."""
    model, rng = make_model(work, work.sizes), np.random.default_rng(0)
    for rows in (WARM_UP_STEPS * work.batch, work.rows):
        arrays = [each.numpy() for each in make_batch(work, rows, rng)]
        start = time.perf_counter()
        fit(model, work, *arrays)
    return work.rows / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("rows")
    parser.add_argument("model")
    args = parser.parse_args()
    torch.set_num_threads(2)
    work = WORKLOADS[args.workload]
    types = {**dict.fromkeys(["label", *DENSE_NAMES], "float32"), **dict.fromkeys(SPARSE_NAMES, "string[pyarrow]")}
    frame = pd.read_csv(args.rows, engine="pyarrow", dtype=types)
    codes, known = zip(*(pd.factorize(frame[name], use_na_sentinel=False) for name in SPARSE_NAMES), strict=True)
    dense = np.log1p(frame[DENSE_NAMES].fillna(0).to_numpy(np.float32))
    model = make_model(work, [len(each) for each in known])
    fit(model, work, np.stack(codes, 1), dense / dense.max(0), frame["label"].to_numpy())
    torch.save({"weights": model.state_dict(), "ids": known, "scales": dense.max(0)}, args.model)


if __name__ == "__main__":
    main()
