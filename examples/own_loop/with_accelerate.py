"""Hugging Face Accelerate on two workers. It needs no adapter."""

import json
import tempfile
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import shoal

features = torch.randn(1000, 2, generator=torch.Generator().manual_seed(0))
rows = TensorDataset(features, (features.prod(1, keepdim=True) > 0).float())


def train_func():
    accelerator = Accelerator()
    model = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 1))
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(rows, 32, shuffle=True))
    first = 0
    if checkpoint := shoal.train.get_checkpoint():
        accelerator.load_state(checkpoint.path)
        first = json.loads(Path(checkpoint.path, "epoch.json").read_text()) + 1

    for epoch in range(first, 4):
        for inputs, labels in loader:
            loss = nn.functional.binary_cross_entropy_with_logits(model(inputs), labels)
            optimizer.zero_grad()
            accelerator.backward(loss)
            optimizer.step()
        with tempfile.TemporaryDirectory() as folder:
            accelerator.save_state(folder)
            Path(folder, "epoch.json").write_text(json.dumps(epoch))
            shoal.train.report({"epoch": epoch, "loss": loss}, shoal.train.Checkpoint.from_directory(folder))


result = shoal.TorchTrainer(train_func, scaling_config={"num_workers": 2}).fit()
print(result.metrics)
