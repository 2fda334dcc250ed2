"""No front end silently advances a scheduler once an epoch that is made for steps. Other warnings are errors here."""

import functools

import numpy as np
import pytest
import torch
from skorch.callbacks import LRScheduler
from torch import nn
from torch.optim import lr_scheduler

import shoal
from modules import LogSteps, Net, make_trainer
from shoal.sklearn import NeuralNetRegressor

ONE_CYCLE = functools.partial(lr_scheduler.OneCycleLR, max_lr=0.1, epochs=2, steps_per_epoch=7)
CYCLIC = functools.partial(lr_scheduler.CyclicLR, base_lr=0.001, max_lr=0.1, step_size_up=4, cycle_momentum=False)


def after_warm_up(optimizer):
    return lr_scheduler.SequentialLR(optimizer, [lr_scheduler.LinearLR(optimizer), CYCLIC(optimizer)], [3])


def chained(optimizer):
    return lr_scheduler.ChainedScheduler([lr_scheduler.ExponentialLR(optimizer, 0.9), after_warm_up(optimizer)])


def as_transformers_makes_it(optimizer):
    def factor(step, *, num_warmup_steps):
        return min(1, (step + 1) / num_warmup_steps)

    return lr_scheduler.LambdaLR(optimizer, functools.partial(factor, num_warmup_steps=10))


@pytest.mark.parametrize(
    ("scheduler", "name"),
    [
        (ONE_CYCLE, "OneCycleLR"),
        (CYCLIC, "CyclicLR"),
        (after_warm_up, "CyclicLR in SequentialLR"),
        (chained, "CyclicLR in SequentialLR in ChainedScheduler"),
        (as_transformers_makes_it, "LambdaLR"),
    ],
)
def test_a_trainer_warns_once_and_says_what_to_pass(scheduler, name):
    with pytest.warns(shoal.ShoalWarning, match=f'^{name} is made to .* Pass scheduler_interval="step"') as warned:
        make_trainer(Net, scheduler=scheduler, num_workers=2).run()
    assert len(warned) == 1


@pytest.mark.filterwarnings("ignore:the engine lacks")
def test_a_built_in_model_warns_too():
    with pytest.warns(shoal.ShoalWarning, match="OneCycleLR is made to advance after each step"):
        make_trainer(shoal.model.ctr.LR, scheduler=ONE_CYCLE).run()


def test_the_advice_makes_the_rate_reach_its_peak():
    rates = LogSteps(lambda step: step.optimizer.param_groups[0]["lr"])
    make_trainer(Net, scheduler=ONE_CYCLE, scheduler_interval="step", callbacks=[rates]).run()
    assert max(rates.read(0)) == pytest.approx(0.1, rel=0.02)


@pytest.mark.parametrize(
    "arguments",
    [
        {"scheduler": CYCLIC, "scheduler_interval": "epoch"},
        {"scheduler": lr_scheduler.OneCycleLR, "scheduler_args": {"max_lr": 0.1, "total_steps": 4}},
    ],
)
def test_a_scheduler_that_is_meant_for_epochs_advances_with_them_and_draws_no_warning(arguments):
    rates = LogSteps(lambda step: step.optimizer.param_groups[0]["lr"])
    make_trainer(Net, epochs=4, callbacks=[rates], **arguments).run()
    assert len(set(rates.read(0))) == 4


def test_a_step_trainer_warns_unless_it_is_told_when_to_advance():
    def steps_after_an_epoch(**arguments):
        with shoal.StepTrainer(
            lambda config: nn.Linear(1, 1),
            lambda config: torch.utils.data.TensorDataset(torch.ones(12, 1), torch.ones(12, 1)),
            lambda model, config: torch.optim.Adam(model.parameters()),
            nn.MSELoss,
            lambda optimizer, config: ONE_CYCLE(optimizer),
            config={"batch_size": 4},
            **arguments,
        ) as trainer:
            trainer.train()
            return trainer.state_dict()["schedulers"][0]["last_epoch"]

    with pytest.warns(shoal.ShoalWarning, match='OneCycleLR is made to .* Pass scheduler_step_freq="batch"'):
        assert steps_after_an_epoch() == 1
    assert steps_after_an_epoch(scheduler_step_freq="batch") == 3
    assert steps_after_an_epoch(scheduler_step_freq="epoch") == 1


def test_an_estimator_warns_of_skorchs_callback():
    def fit(**arguments):
        callback = LRScheduler(lr_scheduler.OneCycleLR, max_lr=0.1, total_steps=20, **arguments)
        estimator = NeuralNetRegressor(nn.Linear(1, 1), max_epochs=2, callbacks=[callback], verbose=0)
        estimator.fit(np.ones((20, 1), np.float32), np.ones(20, np.float32))

    with pytest.warns(shoal.ShoalWarning, match='OneCycleLR is made to .* Pass step_every="batch"'):
        fit()
    fit(step_every="batch")
