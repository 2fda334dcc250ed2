import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import shoal
from joined_data import JOINS, histories, make_tables, merged
from onnx_files import onnx_outputs
from shoal.model.ctr import DIN
from shoal.preprocessing import Vocabulary
from shoal.sklearn import NeuralNetClassifier
from shoal.tune._datasets import sources_in, trial_arguments
from support import command, command_predictions

pytestmark = pytest.mark.filterwarnings("ignore:.* (is missing from|may be too short) .*:shoal.ShoalWarning")
HISTORY = {"history": "item:user=5", "time_columns": "day"}
SMALL = {"embedding_dim": 4, "dnn_hidden_units": [8]}


def trainer(log, join, module=DIN, params=SMALL, **arguments):
    options = {"join": join, **HISTORY}
    return shoal.NeuralNetTrainer(
        module, params, dataset=log, dataset_options=options, max_steps=3, verbose=False, **arguments
    )


def test_frames_and_paths_give_the_commands_model():
    log, users, items = make_tables()
    flags = ("--history", "item:user=5", "--time", "day", "--model", "din", "--dim", 4, "--hidden", 8)
    command("train", "log.csv", *JOINS, *flags, "--max-steps", 3, "--out", "run")
    expected = command_predictions("run", "log.csv")
    as_text = users.astype({"user": str})
    for join in (
        {"user": as_text, "item": "items.csv"},
        ((as_text, "user"), "items.csv:item"),
        ("users.csv:user", "items.csv:item"),
    ):
        np.testing.assert_allclose(trainer(log, join).run().model.predict(log), expected, atol=1e-6)
    with pytest.raises(shoal.InputError, match=r'row 29: the key "i0" in column "item" is doubled'):
        trainer(log, {"item": items.iloc[[*range(29), 0]].reset_index(drop=True)}).run()
    with pytest.raises(shoal.InputError, match="join needs each table with its key"):
        trainer(log, items)
    assert trainer(log, ()).run().model.predict_row({"user": 1, "item": "i1"}) > 0


def test_single_rows_pickles_and_the_twin_look_up_what_predict_does():
    log, users, items = make_tables()
    model = pickle.loads(pickle.dumps(trainer(log, {"user": users, "item": items}).run().model))
    ids = log[["user", "item"]][:20]
    whole = merged(ids, users, items).assign(**{"item.history": histories(ids, log, 5)})
    expected = model.predict(whole)
    np.testing.assert_allclose([model.predict_row(row) for row in ids.to_dict("records")], expected, atol=1e-6)
    with torch.no_grad():
        np.testing.assert_allclose(model.to_torch()(**model.to_tensors(ids)).ravel(), expected, atol=1e-5)

    row = {"user": 1, "item": "i1"}
    for more in ({"day": 5}, {"item.history": ["i2", "i3"]}, {"age": 99.0}):
        assert model.predict_row({**row, **more}) != model.predict_row(row)
        table = {name: [value] for name, value in {**row, **more}.items()}
        assert model.predict_row({**row, **more}) == pytest.approx(model.predict(table)[0], abs=1e-6)
    with pytest.warns(shoal.ShoalWarning, match='the key in column "item" is missing'):
        model.predict_row({"user": 1, "item": "new"})


class Summing(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.linear = nn.Embedding(100, 1), nn.Linear(2, 1)

    def forward(self, sparse, dense):
        return torch.sigmoid(self.table(sparse).sum(1) / 10 + self.linear(dense))


@pytest.mark.parametrize("module", [DIN, Summing])
def test_a_model_with_newer_tables_can_be_saved_and_leaves_the_first_as_it_was(module):
    log, users, items = make_tables()
    join = {"user": users, "item": items.drop(columns=["tags", "shape"])}
    model = trainer(log, join, module, SMALL if module is DIN else None).run().model
    ids, today = log[["user", "item"]][:20], log[:100].assign(day=50)
    before, newer = model.predict(ids), {"join": {"item": items.assign(price=9.0)}, "history_from": today}
    whole = merged(ids, users, newer["join"]["item"])
    whole["item.history"] = histories(ids, pd.concat([log, today]), 5)
    expected = model.predict(whole)
    assert not np.allclose(before, expected)

    model.with_joins(**newer).save("newer")
    loaded = shoal.load("newer", None if module is DIN else module)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(loaded)).predict(ids), expected, atol=1e-6)
    np.testing.assert_allclose(model.predict(ids, **newer), expected, atol=1e-6)
    np.testing.assert_array_equal(model.predict(ids), before)


def test_new_processes_and_searches_get_the_tables(monkeypatch):
    log, users, _ = make_tables()
    join = {"user": users, "item": "items.csv"}
    expected = trainer(log, join).run().model.predict(log)
    search = shoal.tune.Tuner(trainer(log, join), {"seed": shoal.tune.grid_search([0])}).fit()
    np.testing.assert_allclose(search.get_best_result().model.predict(log), expected, atol=1e-5)
    monkeypatch.setenv("SHOAL_START_METHOD", "spawn")
    np.testing.assert_allclose(trainer(log, join, num_workers=2).run().model.predict(log), expected, atol=1e-4)


def test_a_search_loads_joined_tables_as_sources_and_never_merges_their_columns():
    users, old, new = {"user": [1], "age": [30]}, {"item": ["a"], "price": [1]}, {"item": ["a"], "kind": ["tea"]}
    base = {"dataset": "log.csv", "dataset_options": {"join": {"user": users, "item": old}}}
    assert sources_in(trial_arguments(base, {"dataset_options": {"join": {"item": new}}})) == ["log.csv", users, new]


def test_an_exported_model_agrees_when_it_is_given_the_joined_columns_and_the_history():
    log, users, items = make_tables()
    items = items.drop(columns="shape")
    model = trainer(log, {"user": users, "item": items}, keep_ids=True).run().model
    model.export_onnx("model.onnx")
    ids = log[["user", "item"]][:100]
    whole = merged(ids, users, items).assign(**{"item.history": histories(ids, log, 8)})
    np.testing.assert_allclose(onnx_outputs("model.onnx", whole)["prediction"], model.predict(ids), atol=1e-5)


def test_an_estimator_joins_tables_but_refuses_histories():
    log, users, _ = make_tables()
    X, options = log.drop(columns="click"), {"join": {"user": users}, "ignore_columns": ["day", "user"]}
    net = NeuralNetClassifier(shoal.model.ctr.LR, dataset_options=options, max_epochs=1, verbose=0).fit(X, log.click)
    np.testing.assert_array_equal(net.predict_proba(X[["user", "item"]]), net.predict_proba(X))
    with pytest.raises(shoal.InputError, match="cannot take the dataset option 'history'"):
        net.set_params(dataset_options=HISTORY).fit(X, log.click)


def test_a_named_dataset_is_refused_if_a_step_takes_a_joined_column():
    log, _, items = make_tables()
    arguments = {"datasets": {"train": log, "side": log}, "preprocessor": Vocabulary(["kind"]), "verbose": False}
    with pytest.raises(shoal.InputError, match="'side' get no joins or histories, but the preprocessor takes 'kind'"):
        shoal.NeuralNetTrainer(shoal.model.ctr.LR, dataset_options={"join": {"item": items}}, **arguments).run()


def test_a_model_gets_only_the_keys_that_its_definitions_list():
    log = make_tables()[0]
    log["day"] = pd.Timestamp("2024-01-20") + pd.to_timedelta(log.day, "D")
    ids = [shoal.SparseFeat("user"), shoal.SparseFeat("item")]
    features = [*ids, shoal.SparseFeat("item.history", max_ids=5, embedding_name="item")]
    arguments = {"dataset": log, "max_steps": 1, "verbose": False}
    # Only a built-in model finds the time by itself.
    for module, options in ((shoal.torch.DIN([], features), HISTORY), (DIN([], features), {"history": "item:user"})):
        model = shoal.NeuralNetTrainer(module, dataset_options=options, **arguments).run().model
        assert model.to_tensors(log[["user", "item"]][:3])["keys"].shape == (3, 7)
    with pytest.raises(shoal.ShoalError, match="take 2 keys in a row, but it got 7"):
        shoal.NeuralNetTrainer(shoal.torch.FM([], ids), dataset_options=HISTORY, **arguments).run()
