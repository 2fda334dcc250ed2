"""Rows with a history and a label of each task, and a trainer for them."""

import numpy as np
import pandas as pd

import shoal
from shoal.model import ctr

LABELS = ["click", "buy", "watch", "kind", "chance"]
KINDS = ["book", "film", "song"]
SMALL = {"dnn_hidden_units": (24,), "embedding_dim": 4}


def make_visits(rows=600, seed=0):
    """`buy` is missing where there was no click, and `chance` is the probability of a click."""
    rng = np.random.default_rng(seed)
    item, user, price = rng.integers(0, 12, rows), rng.integers(0, 9, rows), rng.gamma(2, 10, rows)
    chance = np.where(item % 2 == 0, 0.9, 0.1)
    click = rng.random(rows) < chance
    return pd.DataFrame(
        {
            "user": [f"u{each}" for each in user],
            "item": [f"i{each}" for each in item],
            "seen": ["|".join(f"i{each}" for each in rng.integers(0, 12, rng.integers(0, 6))) for _ in range(rows)],
            "price": price,
            "click": click.astype(int),
            "buy": np.where(click, rng.random(rows) < np.where(user % 3 == 0, 0.95, 0.05), np.nan),
            "watch": 100 + 20 * (user % 4) + rng.normal(size=rows),
            "kind": np.array(KINDS)[item % 3],
            "chance": chance,
        }
    )


def roles_for(labels):
    others = [name for name in LABELS if name not in labels]
    return {
        "label_column": labels,
        "ignore_columns": others,
        "multi_columns": "seen",
        "shared_columns": ["item", "seen"],
    }


def trainer_for(labels, task="binary", model=ctr.MMoE, **arguments):
    usual = {
        "dataset": {"train": make_visits(), "validation": make_visits(200, 1)},
        "dataset_options": roles_for(labels),
        "optimizer_args": {"lr": 0.02},
        "epochs": 4,
        "batch_size": 50,
        "num_threads": 1,
        "verbose": False,
    }
    return shoal.NeuralNetTrainer(model, {**SMALL, "task": task}, **{**usual, **arguments})
