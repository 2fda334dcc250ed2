"""Each worker's environment says where it stands, as under torchrun and Ray Train."""

import os

import pytest

import shoal
from modules import LogSteps, Net, make_trainer

NAMES = (
    "RANK",
    "LOCAL_RANK",
    "ROLE_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "ROLE_WORLD_SIZE",
    "NODE_RANK",
    "GROUP_RANK",
)
EXPECTED = [[rank, rank, rank, 2, 2, 2, 0, 0] for rank in range(2)]


def variables():
    return [int(os.environ[name]) for name in NAMES]


@pytest.mark.parametrize("rank_0_in_caller", [False, True])
@pytest.mark.parametrize("module", [Net, shoal.model.ctr.LR])
def test_a_trainers_workers_have_the_variables_and_the_caller_keeps_none(module, rank_0_in_caller):
    log = LogSteps(lambda step: " ".join(map(str, variables())))
    make_trainer(module, num_workers=2, max_steps=1, callbacks=[log], rank_0_in_caller=rank_0_in_caller).run()
    assert [log.read(rank) for rank in range(2)] == EXPECTED
    assert not os.environ.keys() & NAMES


@pytest.mark.parametrize("kind", [shoal.TorchTrainer, shoal.DataParallelTrainer])
def test_a_training_functions_workers_have_them(kind):
    assert kind(variables, scaling_config=shoal.ScalingConfig(num_workers=2), verbose=False).fit().values == EXPECTED
