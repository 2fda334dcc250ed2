"""A trainer's seed decides all that is random in a module's run, and leaves the caller's generators alone."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn

from modules import Net, make_trainer


class Drawing(Net):
    """It draws from each global generator when it is built and in each step, and has a lazy layer."""

    def __init__(self):
        super().__init__(middle=lambda size: nn.Sequential(nn.LazyLinear(size), nn.Dropout(0.3)))
        self.offset = nn.Parameter(torch.tensor(np.random.rand() + random.random()))

    def forward(self, dense, user, item_id):
        return super().forward(dense, user, item_id) + self.offset * (np.random.rand() + random.random())


def seed_caller(seed):
    for reseed in (torch.manual_seed, np.random.seed, random.seed):
        reseed(seed)


def callers_next_numbers():
    return torch.rand(()).item(), np.random.rand(), random.random()


@pytest.mark.parametrize("arguments", [{}, {"num_workers": 2}, {"rank_0_in_caller": True}])
def test_the_default_seed_is_zero_whatever_the_caller_has_drawn(arguments):
    def history(callers_seed, **seed):
        seed_caller(callers_seed)
        return make_trainer(Drawing, shuffle=False, **arguments, **seed).run().history

    assert history(1) == history(2) == history(3, seed=0) != history(1, seed=1)


def test_the_first_weights_are_those_that_pytorch_gives_for_the_seed():
    torch.manual_seed(7)
    built = Net()
    assert make_trainer(Net, seed=7).run().history == make_trainer(built, seed=7).run().history


def test_the_dropout_of_an_instance_follows_the_default_seed():
    module = Net(middle=lambda size: nn.Dropout(0.5))
    first, second = (seed_caller(seed) or make_trainer(copy.deepcopy(module)).run().history for seed in (1, 2))
    assert first == second


def test_a_run_leaves_the_callers_generators_as_they_were():
    seed_caller(5)
    expected = callers_next_numbers()
    seed_caller(5)
    make_trainer(Drawing).run()
    assert callers_next_numbers() == expected
