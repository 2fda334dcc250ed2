"""A plain PyTorch loop on two workers, fed by a shard of a DataFrame."""

import numpy as np
import pandas as pd
import torch
from torch import nn

import shoal


def train_func(config):
    model = shoal.train.prepare_model(nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 1)))
    optimizer = torch.optim.Adam(model.parameters(), config["lr"])
    first = 0
    if checkpoint := shoal.train.get_checkpoint():
        state = checkpoint.to_dict()
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        first = state["epoch"] + 1

    for epoch in range(first, config["epochs"]):
        for batch in shoal.train.get_dataset_shard("train").iter_torch_batches(batch_size=32):
            output = model(torch.stack([batch["a"], batch["b"]], 1))[:, 0]
            loss = nn.functional.binary_cross_entropy_with_logits(output, batch["label"].float())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
        shoal.train.report({"epoch": epoch, "loss": loss}, checkpoint=state)


frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 2)), columns=["a", "b"])
frame["label"] = frame["a"] * frame["b"] > 0
trainer = shoal.TorchTrainer(train_func, {"lr": 0.03, "epochs": 4}, {"num_workers": 2}, datasets={"train": frame})
result = trainer.fit()
print(result.metrics)
