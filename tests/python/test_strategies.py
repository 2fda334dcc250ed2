import copy
import json
import sys

import numpy as np
import pytest
import torch
from torch import nn

import shoal
from modules import LogSteps, Net, assert_same_weights, make_frame, make_trainer, named, plain_loop
from network import address, finish, rank_variables
from shoal.heterogeneous import Arch, HeterogeneousStrategy, PSStrategy, UpdateStrategy
from support import ASYNC_PAIRS, IMPORT_PATH, SYNC_PAIRS, TORCHRUN, needs_hosts, write

SGD = {"optimizer": torch.optim.SGD, "optimizer_args": {"lr": 0.3}}


class EveryTable(nn.Module):
    def __init__(self):
        super().__init__()
        self.plain = nn.Embedding(13, 3, padding_idx=2)
        self.bags = nn.EmbeddingBag(13, 3, mode="mean", padding_idx=1)
        self.growing = shoal.torch.Embedding(3, optimizer="sgd", lr=0.3, init_bound=0.5)
        self.out = nn.Linear(11, 1)

    def forward(self, dense, user, item_id):
        pooled = self.bags(torch.stack([user, item_id], 1))
        return self.out(torch.cat([dense, self.plain(user) * self.plain(item_id), pooled, self.growing(item_id)], 1))


@pytest.mark.parametrize("pair", SYNC_PAIRS, ids=str)
def test_a_module_under_a_synchronous_pair_follows_a_plain_loop(pair):
    module = EveryTable()
    reference = copy.deepcopy(module)
    trainer = make_trainer(
        module, **SGD, num_workers=3, heterogeneous_strategy=named(*pair, num_servers=2 * ("ps-sync" in pair))
    )
    results = trainer.run()
    plain_loop(reference, trainer, [torch.optim.SGD(reference.parameters(), lr=0.3)])
    assert_same_weights(module, reference)
    assert (results.report["dense_strategy"], results.report["sparse_strategy"]) == pair
    assert type(module.plain.weight) is nn.Parameter


@pytest.mark.parametrize("pair", ASYNC_PAIRS, ids=str)
def test_a_module_learns_under_an_asynchronous_pair(pair):
    data = {"train": make_frame(2000), "validation": make_frame(500, seed=1)}
    arguments = {"optimizer_args": {"lr": 0.02}, "num_workers": 2, "heterogeneous_strategy": named(*pair)}
    results = make_trainer(EveryTable(), data, **arguments).run()
    assert results.best["valid_auc"] > 0.8
    assert [epoch["rows"] for epoch in results.history] == [2000, 2000]
    assert results.report["staleness"]["max"] <= results.report["staleness"]["limit"]


@pytest.mark.parametrize("workers", [1, 2])
def test_servers_follow_the_users_adagrad_and_its_schedule(workers):
    module = Net()
    reference = copy.deepcopy(module)
    schedule = {"step_size": 1, "gamma": 0.3}
    trainer = make_trainer(
        module,
        optimizer=torch.optim.Adagrad,
        optimizer_args={"lr": 0.1},
        scheduler=torch.optim.lr_scheduler.StepLR,
        scheduler_args=schedule,
        num_workers=workers,
        heterogeneous_strategy=PSStrategy(),
    )
    trainer.run()
    optimizer = torch.optim.Adagrad(reference.parameters(), lr=0.1)
    plain_loop(reference, trainer, [optimizer], after_epoch=torch.optim.lr_scheduler.StepLR(optimizer, **schedule).step)
    assert_same_weights(module, reference, 1e-4)


def test_a_built_in_model_and_its_twin_take_the_strategy_too():
    def predict(**arguments):
        trainer = make_trainer(shoal.model.ctr.DeepFM, loss_fn=None, sparse_optimizer="sgd", **SGD, **arguments)
        return trainer.run().model.predict(make_frame())

    expected = predict()
    on_servers = {"num_workers": 2, "heterogeneous_strategy": PSStrategy(num_servers=2)}
    np.testing.assert_allclose(predict(**on_servers), expected, atol=1e-4)
    with pytest.warns(shoal.ShoalWarning, match="twin"):
        by_twin = predict(**on_servers, scheduler=lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, 100))
    np.testing.assert_allclose(by_twin, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((Arch.RingAllreduce, UpdateStrategy.Async), "UpdateStrategy.Async needs Arch.PS"),
        ((Arch.PS, UpdateStrategy.Sync, Arch.Sharded, UpdateStrategy.Async), "sparse_arch is Arch.Sharded"),
        ((Arch.Sharded,), "dense_arch cannot be Arch.Sharded"),
        (("ps",), "dense_arch must be"),
    ],
)
def test_an_impossible_pair_is_refused_at_once(arguments, message):
    with pytest.raises(shoal.InputError, match=message):
        HeterogeneousStrategy(*arguments)


class Tied(Net):
    def __init__(self):
        super().__init__()
        self.item.weight = self.user.weight


class Penalized(Net):
    def forward(self, dense, user, item_id):
        return super().forward(dense, user, item_id) + self.item.weight.square().mean()


@pytest.mark.parametrize("sparse", ["sharded", "ps-async"])
@pytest.mark.parametrize(
    ("kind", "message"), [(Tied, "user.weight is tied to item.weight"), (Penalized, "item.weight is read directly")]
)
def test_a_table_that_cannot_move_is_refused_by_name(sparse, kind, message):
    module = kind()
    before = copy.deepcopy(module)
    with pytest.raises(shoal.InputError, match=message):
        make_trainer(module, num_workers=2, heterogeneous_strategy=named("allreduce", sparse)).run()
    assert_same_weights(module, before, 0)
    make_trainer(module, num_workers=2).run()


def test_an_optimizer_that_servers_lack_is_refused_with_a_way_out():
    arguments = {"optimizer": torch.optim.RMSprop, "num_workers": 2}
    with pytest.raises(shoal.InputError, match=r"user\.weight, and it lacks .*RMSprop.* use sparse_optimizer"):
        make_trainer(Net(), **arguments, heterogeneous_strategy=named("allreduce", "sharded")).run()
    make_trainer(
        Net(), **arguments, sparse_optimizer="adagrad", heterogeneous_strategy=named("allreduce", "sharded")
    ).run()


def test_moved_tables_with_only_arguments_get_adagrad():
    def trained(**more):
        usual = {"epochs": 1, "heterogeneous_strategy": named("allreduce", "sharded")}
        trainer = make_trainer(Net, optimizer="adamw", sparse_optimizer_args={"lr": 0.1}, **usual, **more)
        return trainer.run().model.to_torch()

    assert_same_weights(trained(), trained(sparse_optimizer="adagrad"), 0)


def test_a_gradient_hook_on_a_moved_table_is_refused():
    module = Net()
    module.user.weight.register_hook(lambda gradient: gradient * 0)
    with pytest.raises(shoal.InputError, match=r"user\.weight has a gradient hook"):
        make_trainer(module, heterogeneous_strategy=named("allreduce", "sharded")).run()


def test_a_change_to_layers_that_servers_hold_is_refused():
    clamping = LogSteps(lambda step: step.module.layers[0].bias.data.clamp_(-0.01, 0.01))
    with pytest.raises(shoal.InputError, match=r"layers\.0\.bias was changed in place"):
        make_trainer(Net, heterogeneous_strategy=named("ps-sync", "allreduce"), callbacks=[clamping]).run()


@needs_hosts
def test_a_rank_with_another_rate_is_refused(network):
    script = "import os, modules as m; m.make_trainer(m.Net, optimizer_args={'lr': 1 + int(os.environ['RANK'])}).run()"
    ranks = [rank_variables(rank, 2, PYTHONPATH=IMPORT_PATH) for rank in range(2)]
    for result in finish(
        [network.start(host, [sys.executable, "-c", script], each) for host, each in enumerate(ranks)]
    ):
        assert "lr of the optimizer's group 0 is 2, but 1 on rank 0" in result.stderr


SCRIPT = """
import json, sys
import torch
import shoal
from modules import make_frame, make_trainer
from python.test_strategies import SGD, EveryTable, named

predictions = []
for module, arguments in [(EveryTable, {}), (shoal.model.ctr.DeepFM, {"loss_fn": None})]:
    for pair in json.loads(sys.argv[1]):
        data = {"train": make_frame(), "validation": make_frame(50, seed=1)}
        trainer = make_trainer(module, data, seed=0, heterogeneous_strategy=named(*pair), **SGD, **arguments)
        predictions.append(trainer.run().model.predict(make_frame(20, seed=2)).ravel().tolist())
sys.stdout.write(json.dumps(predictions) + "\\n")
"""


@needs_hosts
def test_under_torchrun_every_rank_gets_the_model_that_one_process_trains(network):
    pairs = [("allreduce", "allreduce"), ("allreduce", "sharded"), ("ps-sync", "ps-sync")]
    job = (write("script.py", SCRIPT), json.dumps(pairs))
    variables = {"SHOAL_SECRET": "s", "PYTHONPATH": IMPORT_PATH}
    launcher = (*TORCHRUN, "--nnodes", 2, "--master-addr", address(0), "--nproc-per-node")
    processes = [network.start(host, [*launcher, 2 - host, "--node-rank", host, *job], variables) for host in range(2)]
    results = finish([*processes, network.start(2, [sys.executable, *job], variables)])
    assert [each.returncode for each in results] == [0, 0, 0], [each.stderr for each in results]
    *ranks, expected = (json.loads(line) for each in results for line in each.stdout.splitlines())
    assert ranks == [ranks[0]] * 3
    np.testing.assert_allclose(ranks[0], expected, atol=1e-4, rtol=0)


FAILING = """
import os
from modules import Net, make_trainer

class Failing(Net):
    def forward(self, dense, user, item_id):
        if os.environ["RANK"] == "1":
            raise KeyError("the user's own")
        return super().forward(dense, user, item_id)

make_trainer(Failing).run()
"""


@needs_hosts
def test_an_exception_on_one_host_reaches_the_other_with_its_rank(network):
    job = [sys.executable, write("script.py", FAILING)]
    first, second = finish(
        [network.start(rank, job, rank_variables(rank, 2, PYTHONPATH=IMPORT_PATH)) for rank in range(2)]
    )
    assert 'KeyError: "the user\'s own"' in second.stderr
    assert "worker 1" in first.stderr
    assert "the user's own" in first.stderr
    assert (first.returncode, second.returncode) == (1, 1)
