"""Rows, and a trainer that gives the engine any graph for them."""

import numpy as np
import pandas as pd

import shoal
from random_graphs import RandomGraph
from shoal.model import ctr

TASKS = {"click": "binary", "buy": "binary", "spend": "regression", "kind": "multiclass"}
MIXED = ["click", "spend", "kind"]
IDS = {"user": "abcdef", "tags": "ghijk", "item": "lmnopqr", "history": "lmnopqr"}
LISTS = ["tags", "history"]
BATCH, RATE = 50, 0.05
DENSE = [shoal.DenseFeat("price"), shoal.DenseFeat("age")]
SPARSE = [shoal.SparseFeat("user", 3), shoal.SparseFeat("item", 5)]
SPARSE += [shoal.SparseFeat("tags", 3, max_ids=3), shoal.SparseFeat("history", 5, max_ids=3, embedding_name="item")]


def make_rows(seed=0, count=4 * BATCH):
    """Some lists are empty, and some labels are missing. Another seed has a user of its own."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"price": rng.gamma(2, 10, count), "age": rng.normal(size=count)})
    for name, ids in IDS.items():
        lengths = rng.integers(0, 4, count) if name in LISTS else [1] * count
        rows[name] = ["|".join(rng.choice(list(ids), length)) for length in lengths]
    rows.loc[::7, "user"] = f"s{seed}"
    rows["click"] = (rng.random(count) < np.where(rows["item"] < "o", 0.8, 0.3)).astype(float)
    rows["buy"] = rows["click"] * (rng.random(count) < 0.5)
    rows["spend"] = 100 + rows["price"] * rows["click"]
    rows["kind"] = rng.choice(["new", "old", "used"], count)
    rows.loc[rows.index[rows["click"] == 1][::4], "buy"] = rows.loc[1::6, "spend"] = np.nan
    return rows


class GraphTrainer(shoal.NeuralNetTrainer):
    graph, device = None, "cpu"

    def _job(self, options, sets):
        job = super()._job(options, sets)
        job.spec.graph, job.spec.options.device = self.graph, self.device
        return job


def make_trainer(kind, labels, sparse=SPARSE, graph=None, model_arguments=(), **arguments):
    """Plain SGD, from embeddings that are large enough to show in the outputs."""
    model = kind(DENSE, sparse, task=[TASKS[name] for name in labels], **dict(model_arguments))
    rng = np.random.default_rng(0)
    vectors = {
        each.name: (list(IDS[each.name]), rng.normal(0, 0.5, (len(IDS[each.name]), each.embedding_dim)))
        for each in sparse
        if each.embedding_name is None and hasattr(kind, "embedding_dim")
    }
    defaults = {"epochs": 1, "optimizer": "sgd", "optimizer_args": {"lr": RATE}, "vectors": vectors, "keep_ids": True}
    data = {"dataset": {"train": make_rows()}, "dataset_options": {"label_column": labels}, "batch_size": BATCH}
    trainer = GraphTrainer(model, **data, **{**defaults, **arguments}, verbose=False)
    trainer.graph = graph and str(graph)
    return trainer


def as_matrix(predictions):
    return np.column_stack(list(predictions.values()) if isinstance(predictions, dict) else [predictions])


def random_problem(seed, dropout):
    """By turns, it has one label or three, and lists in two tables, lists in one, or no lists."""
    labels = MIXED if seed % 2 else ["click"]
    widths = {"user": 3, "tags": 3, "item": 5, "history": 5} if seed % 3 == 0 else dict.fromkeys(IDS, 4)
    names = [name for name in IDS if seed % 3 < 2 or name not in LISTS]
    sparse = [shoal.SparseFeat(name, widths[name], max_ids=3 if name in LISTS else 1) for name in names]
    tables = sorted(set(widths.values()))
    fields = [(tables.index(widths[name]), name in LISTS) for name in names]
    return ctr.DeepFM, labels, sparse, RandomGraph(seed, len(DENSE), tables, fields, 5 if seed % 2 else 1, dropout)
