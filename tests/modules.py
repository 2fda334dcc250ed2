"""Small data and plain PyTorch code that the tests of the package share."""

import numpy as np
import pandas as pd
import torch
from torch import nn

import shoal
from shoal.heterogeneous import Arch, HeterogeneousStrategy, UpdateStrategy
from shoal.model import ctr

_SMALL = {"dnn_hidden_units": (12, 6), "embedding_dim": 3}
MODELS = {
    "lr": ctr.LR(l2_reg_linear=0.01),
    "fm": ctr.FM(pooling="sum", l2_reg_embedding=0.02, l2_reg_linear=0.01),
    "fm for regression": ctr.FM(task="regression"),
    "fnn": ctr.FNN(**_SMALL, dnn_activation="tanh", pooling="max"),
    "inner pnn": ctr.PNN(**_SMALL, dnn_activation="leaky-relu"),
    "outer pnn": ctr.PNN(**_SMALL, product="outer", l2_reg_dnn=0.0005, dnn_activation="tanh"),
    "pnn with both": ctr.PNN(**_SMALL, product="both", dnn_use_bn=True),
    "wide and deep": ctr.WideAndDeep(**_SMALL, dnn_activation="sigmoid"),
    "fm and deep": ctr.WideAndDeep(**_SMALL, wide="fm", dnn_activation="silu"),
    "deepfm": ctr.DeepFM(**_SMALL),
    "dcnv2": ctr.DCNv2(**_SMALL, cross_layers=3, l2_reg_dnn=0.001),
    "dlrm": ctr.DLRM(**_SMALL, bottom_hidden_units=(7,), dnn_activation="tanh"),
}
"""Each model, and among them each option."""

PARTS = {
    "allreduce": (Arch.RingAllreduce, UpdateStrategy.Sync),
    "sharded": (Arch.Sharded, UpdateStrategy.Sync),
    "ps-sync": (Arch.PS, UpdateStrategy.Sync),
    "ps-async": (Arch.PS, UpdateStrategy.Async),
}


def named(dense, sparse, **options):
    return HeterogeneousStrategy(*PARTS[dense], *PARTS[sparse], **options)


def make_frame(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"price": rng.gamma(2, 10, rows), "age": rng.integers(18, 70, rows)})
    frame["user"] = [f"u{i}" for i in rng.integers(0, 12, rows)]
    frame["item_id"] = rng.integers(0, 8, rows)
    frame["label"] = (rng.random(rows) < np.where(frame["item_id"] % 2 == 0, 0.85, 0.15)).astype(int)
    return frame


def make_rich_frame(rows=200, seed=0):
    """Also lists of ids, and missing values. Another seed has some ids of its own."""
    frame, rng = make_frame(rows, seed), np.random.default_rng(seed + 100)
    frame["tags"] = [
        "|".join(rng.choice([*"abcde", f"s{seed}"], rng.integers(0, 4), replace=False)) for _ in range(rows)
    ]
    frame.loc[::9, "price"] = np.nan if seed else frame["price"][::9]
    frame.loc[::11, "user"] = None
    frame.loc[5::11, "user"] = f"s{seed}"
    return frame


def make_history_frame(rows=1500, seed=0):
    """Each row has an item and up to four earlier ones. `click` is likely if the item is among those."""
    rng = np.random.default_rng(seed)
    items, histories = rng.integers(0, 6, rows), [rng.integers(0, 6, length) for length in rng.integers(0, 5, rows)]
    frame = pd.DataFrame({"user": rng.choice(list("abc"), rows), "price": rng.normal(size=rows)})
    frame["item"] = [f"i{item}" for item in items]
    frame["hist_item"] = [[f"i{item}" for item in history] for history in histories]
    is_known = np.array([item in history for item, history in zip(items, histories, strict=True)])
    frame["click"] = (rng.random(rows) < np.where(is_known, 0.95, 0.05)).astype(int)
    return frame


class Net(nn.Module):
    """Ordinary single-machine code for `make_frame`."""

    def __init__(self, outputs=1, sparse=False, middle=nn.Identity):
        super().__init__()
        self.user = nn.Embedding(13, 3, sparse=sparse)
        self.item = nn.Embedding(9, 3, sparse=sparse)
        self.layers = nn.Sequential(nn.Linear(8, 6), middle(6), nn.Tanh(), nn.Linear(6, outputs))

    def forward(self, dense, user, item_id):
        return self.layers(torch.cat([dense, self.user(user), self.item(item_id)], 1))


def make_trainer(module, data=None, **arguments):
    """Trains on all of `data`, with logits, unless told otherwise."""
    defaults = {"epochs": 2, "batch_size": 32, "loss_fn": nn.BCEWithLogitsLoss(), "verbose": False}
    dataset = data if isinstance(data, dict) else {"train": make_frame() if data is None else data}
    return shoal.NeuralNetTrainer(module, dataset=dataset, **{**defaults, **arguments})


def plain_loop(module, trainer, optimizers, epochs=2, loss_fn=None, after_epoch=lambda: None):
    """One process, over the trainer's batches. Returns the loss of each step."""
    loss_fn = loss_fn or (lambda output, labels: nn.BCEWithLogitsLoss()(output[:, 0], labels))
    losses = []
    module.train()
    for epoch in range(1, epochs + 1):
        for inputs, labels in trainer.batches(epoch):
            module.zero_grad()
            loss = loss_fn(module(**inputs), labels)
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
            losses.append(loss.item())
        after_epoch()
    return losses


def assert_same_weights(actual, expected, tolerance=1e-5):
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=tolerance, rtol=0)


class LogSteps(shoal.Callback):
    """Appends `describe(step)` to a file for each rank."""

    def __init__(self, describe):
        self.describe = describe

    def on_step_end(self, step):
        with open(f"rank{step.rank}.log", "a") as file:
            print(self.describe(step), file=file)

    @staticmethod
    def read(rank):
        return np.loadtxt(f"rank{rank}.log", ndmin=1).tolist()
