"""What the tests of users' own loops share."""

import os
import signal
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import shoal

TWO = {"num_workers": 2}


def rank():
    return shoal.train.get_context().get_world_rank()


def once(name):
    """True for the first caller of all processes."""
    try:
        Path(name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def die_once(name="died", number=signal.SIGKILL):
    if once(name):
        os.kill(os.getpid(), number)


def line(rows=50):
    features = torch.randn(rows, 3, generator=torch.Generator().manual_seed(0))
    return features, features @ torch.tensor([1.0, -2.0, 0.5]) + 1


def flat(module):
    return torch.cat([each.detach().reshape(-1).double() for each in module.state_dict().values()])


def fit(function, *arguments, scaling_config=TWO, **options):
    return shoal.TorchTrainer(function, *arguments, scaling_config=scaling_config, verbose=False, **options).fit()


def stepper(model=lambda config: nn.Linear(3, 1), rows=50, batch_size=8, **options):
    def loaders(config):
        dataset = TensorDataset(*line(rows))
        return DataLoader(dataset, config["batch_size"], shuffle=True), DataLoader(dataset, config["batch_size"])

    usual = {
        "data_creator": loaders,
        "optimizer_creator": lambda model, config: torch.optim.Adam(model.parameters(), 0.05),
        "loss_creator": nn.MSELoss,
        "num_workers": 2,
    }
    return shoal.StepTrainer(model, config={"batch_size": batch_size}, **{**usual, **options})
