"""A captured module has the engine's strategies, recovery, tasks and ways to go on."""

import copy
import json
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import shoal
from labelled_rows import make_visits
from modules import Net, assert_same_weights, make_frame, make_trainer, named, plain_loop
from network import finish, rank_variables
from python.test_checkpoints import Once, die
from support import ASYNC_PAIRS, IMPORT_PATH, SYNC_PAIRS, needs_hosts, outcome, write

SGD = {"optimizer": torch.optim.SGD, "optimizer_args": {"lr": 0.1}, "compile": True}
DATA = {"train": make_frame(), "validation": make_frame(60, seed=1)}


def assert_follows_a_plain_loop(module, data=None, loss=None, **arguments):
    arguments, expected = {**SGD, **arguments}, copy.deepcopy(module)
    optimizer = arguments["optimizer"](expected.parameters(), **arguments["optimizer_args"])
    losses = plain_loop(expected, make_trainer(copy.deepcopy(module), data, **arguments), [optimizer], loss_fn=loss)
    results = make_trainer(module, data, **arguments).run()
    assert "captured" in repr(results.model)
    assert_same_weights(module, expected, 1e-4)
    return results, losses


@pytest.mark.parametrize("pair", SYNC_PAIRS)
def test_it_follows_a_plain_loop_under_a_synchronous_pair(pair):
    assert_follows_a_plain_loop(Net(sparse=True), num_workers=3, heterogeneous_strategy=named(*pair))


@pytest.mark.parametrize("pair", ASYNC_PAIRS)
def test_it_learns_under_an_asynchronous_pair(pair):
    arguments = {**SGD, "optimizer_args": {"lr": 0.5}, "epochs": 20, "heterogeneous_strategy": named(*pair)}
    assert make_trainer(Net, DATA, num_workers=2, seed=0, **arguments).run().best["valid_auc"] > 0.7


def test_adagrad_is_exact_and_draws_no_warning():
    assert_follows_a_plain_loop(Net(), optimizer=torch.optim.Adagrad, optimizer_args={"lr": 0.05})


def test_a_module_without_tables_follows_adam_and_its_loss_is_the_plain_loops():
    layers = nn.Sequential(nn.Linear(2, 5), nn.GELU(), nn.Linear(5, 1))
    arguments = {"optimizer": torch.optim.AdamW, "optimizer_args": {"lr": 0.01}, "batch_size": 50}
    results, losses = assert_follows_a_plain_loop(layers, make_frame()[["price", "age", "label"]], **arguments)
    assert results.history[0]["train_loss"] == pytest.approx(np.mean(losses[:4]), abs=1e-5)


class OneTable(nn.Module):
    """Each column has its own range of one table."""

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(13 + 9, 4), nn.Linear(8, 1)
        self.register_buffer("offsets", torch.tensor([0, 13]))

    def forward(self, sparse):
        return self.head(self.table(sparse + self.offsets).flatten(1))


def test_columns_may_have_ranges_of_one_table():
    assert_follows_a_plain_loop(OneTable())


class Visits(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.user, self.item, self.head = nn.Embedding(10, 4), nn.Embedding(13, 2), nn.Linear(6, outputs)

    def forward(self, user, item):
        return self.head(torch.cat([self.user(user), self.item(item)], 1))


def mixed_loss(output, labels):
    classes = F.cross_entropy(output[:, 2:], labels[:, 2].long())
    return (
        F.binary_cross_entropy_with_logits(output[:, 0], labels[:, 0])
        + F.mse_loss(output[:, 1], labels[:, 1])
        + classes
    )


@pytest.mark.parametrize(
    ("labels", "tasks", "loss_fn", "outputs", "loss"),
    [
        (["chance"], None, nn.MSELoss(), 1, lambda output, labels: F.mse_loss(output[:, 0], labels)),
        (["kind"], "multiclass", None, 3, lambda output, labels: F.cross_entropy(output, labels.long())),
        (
            ["click", "chance", "kind"],
            ["binary", "regression", "multiclass"],
            [nn.BCEWithLogitsLoss(), None, None],
            5,
            mixed_loss,
        ),
    ],
)
def test_each_task_has_pytorchs_loss_and_the_modules_predictions(labels, tasks, loss_fn, outputs, loss):
    rows = make_visits()[["user", "item", *labels]]
    arguments = {"dataset_options": {"label_column": labels, **({"task": tasks} if tasks else {})}, "loss_fn": loss_fn}
    first = Visits(outputs)
    assert_follows_a_plain_loop(copy.deepcopy(first), rows, loss, **arguments)
    data = {"train": rows, "validation": rows[:100]}
    captured, eager = (
        make_trainer(copy.deepcopy(first), data, **{**SGD, "compile": each}, **arguments).run()
        for each in (True, False)
    )
    pd.testing.assert_frame_equal(
        *(pd.DataFrame(each.model.predict(rows, keep=[])) for each in (captured, eager)), atol=1e-4
    )
    assert {key: captured.best[key] for key in eager.best} == pytest.approx(eager.best, abs=1e-4)


def test_dropout_drops_in_training_alone_and_does_not_depend_on_the_workers():
    def train(share, workers=1):
        torch.manual_seed(0)
        module = Net(middle=lambda _: nn.Dropout(share))
        return module, make_trainer(module, num_workers=workers, **SGD).run().model

    (module, model), rows = train(0.5), make_frame(30, seed=1)
    assert_same_weights(train(0.5, workers=2)[0], module)
    assert (train(0)[0].layers[0].weight - module.layers[0].weight).abs().max() > 0.01
    expected = module(**model.to_tensors(rows)).sigmoid()[:, 0].detach()
    np.testing.assert_allclose(model.predict(rows), expected, atol=1e-6)


def stateful_trainer(**arguments):
    def module():
        return Net(middle=lambda size: nn.Sequential(nn.BatchNorm1d(size), nn.Dropout(0.3)))

    usual = {"compile": True, "epochs": 4, "num_workers": 2, "seed": 0, "optimizer": "adagrad"}
    return make_trainer(module, DATA, **{**usual, **arguments})


def test_a_resumed_run_and_one_that_lost_a_worker_end_like_a_whole_one():
    whole = stateful_trainer(out="whole").run()
    stateful_trainer(out="resumed", max_steps=10).run()
    resumed = stateful_trainer(out="resumed").run(checkpoint="resumed")
    with pytest.warns(shoal.ShoalWarning, match="worker 1 .* was killed"):
        killed = stateful_trainer(out="killed", callbacks=[Once(12, die, rank=1)]).run()
    assert killed.report["restarts"] == 1
    assert outcome("resumed") == outcome("killed") == outcome("whole")
    for results in (resumed, killed):
        assert_same_weights(results.model.to_torch(), whole.model.to_torch(), tolerance=0)


@pytest.mark.parametrize(("first", "then"), [(True, False), (False, True)])
def test_a_run_is_not_resumed_by_the_other_way_of_training(first, then):
    stateful_trainer(out="run", epochs=1, compile=first).run()
    with pytest.raises(shoal.InputError, match=f"To go on from it, pass compile={first}"):
        stateful_trainer(out="run", compile=then).run(checkpoint="run")


def test_the_module_ends_with_the_best_weights():
    worse = make_frame(60, seed=1).assign(label=lambda rows: 1 - rows["label"])
    arguments = {**SGD, "optimizer_args": {"lr": 0.5}, "epochs": 6, "select": "loss", "seed": 0}
    results = make_trainer(Net, {"train": make_frame(), "validation": worse}, **arguments).run()
    assert results.best["step"] < results.report["steps"]
    logits = results.model.to_torch()(**results.model.to_tensors(worse))[:, 0]
    loss = F.binary_cross_entropy_with_logits(logits, torch.tensor(worse["label"].to_numpy("float32")))
    assert loss.item() == pytest.approx(results.best["valid_loss"], abs=1e-5)


@pytest.mark.parametrize(("first", "then"), [(True, True), (True, False), (False, True)])
def test_a_second_day_goes_on_from_the_instance_or_from_its_folder_as_in_pytorch(first, then):
    def train(compiles, through_folder):
        torch.manual_seed(0)
        module, rows = Net(), make_frame()
        make_trainer(
            module, rows[rows["user"] != "u3"], **{**SGD, "compile": compiles[0]}, out="day", overwrite=True
        ).run()
        torch.manual_seed(0)
        module, start = (Net(), {"warm_start": "day"}) if through_folder else (module, {})
        return make_trainer(module, make_frame(seed=2), **{**SGD, "compile": compiles[1]}, **start).run().model

    expected = train((False, False), False).predict(DATA["validation"])
    for through_folder in (False, True):
        np.testing.assert_allclose(
            train((first, then), through_folder).predict(DATA["validation"]), expected, atol=1e-5
        )


SCRIPT = """
import json
from modules import Net, make_frame, make_trainer, named
from python.capture.test_training import DATA, SGD

predictions = []
for pair in [("allreduce", "allreduce"), ("allreduce", "sharded"), ("ps-sync", "ps-sync")]:
    model = make_trainer(Net, DATA, seed=0, heterogeneous_strategy=named(*pair), **SGD).run().model
    rows = make_frame(20, seed=2)
    predictions += [model.predict(rows).tolist(), model.to_torch()(**model.to_tensors(rows))[:, 0].tolist()]
print(json.dumps(predictions))
"""


@needs_hosts
def test_on_two_hosts_each_gets_the_module_that_one_trains(network):
    job, variables = [sys.executable, write("script.py", SCRIPT)], {"PYTHONPATH": IMPORT_PATH}
    ranks = [network.start(rank, job, {**rank_variables(rank, 2), **variables}) for rank in range(2)]
    results = finish([*ranks, network.start(2, job, variables)])
    assert [each.returncode for each in results] == [0, 0, 0], [each.stderr for each in results]
    first, second, expected = (json.loads(each.stdout) for each in results)
    assert first == second
    np.testing.assert_allclose(first, expected, atol=1e-4, rtol=0)
