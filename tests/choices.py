"""Small logs of what users chose, and retrieval's metrics in plain Python."""

import numpy as np
import pandas as pd

import shoal
from shoal.model.ctr import TwoTower

SIDES = {"user_columns": "user", "item_columns": "item"}
FLAGS = ("--task", "retrieval", "--user", "user", "--item", "item")
USERS = pd.DataFrame({"user": [f"u{i}" for i in range(130)], "club": [f"c{i % 6}" for i in range(130)]})
USERS["age"] = 20 + 5 * (USERS.index % 6)
ITEMS = pd.DataFrame({"item": [f"i{i}" for i in range(100)], "kind": [f"k{i % 6}" for i in range(100)]})
ITEMS["price"] = 3.0 + ITEMS.index % 6
ITEMS["tags"] = [f"t{i % 6}|t{6 + i % 2}" for i in range(100)]


def make_log(rows=1200, seed=0):
    """Users choose the items whose number is theirs modulo 6. The last ten users and items are never in a log."""
    rng = np.random.default_rng(seed)
    users = rng.integers(0, 120, rows)
    items = users % 6 + 6 * np.minimum(rng.integers(0, 15, rows), rng.integers(0, 15, rows))
    return pd.DataFrame({"user": USERS["user"].to_numpy()[users], "item": ITEMS["item"].to_numpy()[items]})


def make_sequences(users=400, seed=0):
    """A user goes through the items of a ring from anywhere, in either direction. Only their order tells the next."""
    starts = np.random.default_rng(seed).integers(0, 50, users)
    rows = [
        (f"s{seed}.{user}", f"i{(start + day * (-1) ** user) * 7 % 50}", day)
        for user, start in enumerate(starts)
        for day in range(7)
    ]
    return pd.DataFrame(rows, columns=["user", "item", "day"])


def make_retriever(data=None, options=None, model=None, **arguments):
    usual = {"epochs": 6, "batch_size": 64, "verbose": False, "dataset_options": {**SIDES, **(options or {})}}
    dataset = data if isinstance(data, dict) else {"train": make_log() if data is None else data}
    module = TwoTower(**{"embedding_dim": 12, "negatives": 30, **(model or {})})
    return shoal.NeuralNetTrainer(module, dataset=dataset, **{**usual, **arguments})


def plain_top(scores, top, seen=None):
    """Takes a frame of users by items. Of equal scores, the earlier column comes first."""
    tops = {}
    for user, own in scores.iterrows():
        left_out = set() if seen is None else set(seen["item"][seen["user"] == user])
        tops[user] = [item for item in sorted(own.index, key=lambda item: -own[item]) if item not in left_out][:top]
    return tops


def plain_metrics(tops, log, top):
    figures = []
    for user, items in log.groupby("user")["item"].agg(set).items():
        hits = [place for place, item in enumerate(tops[user]) if item in items]
        best = sum(1 / np.log2(place + 2) for place in range(min(top, len(items))))
        figures.append((len(hits) / len(items), sum(1 / np.log2(place + 2) for place in hits) / best, bool(hits)))
    return dict(zip(("recall", "ndcg", "hit_rate"), np.mean(figures, 0), strict=True))


def tops_in(recommendations):
    return pd.DataFrame(recommendations).groupby("user")["item"].agg(list).to_dict()
