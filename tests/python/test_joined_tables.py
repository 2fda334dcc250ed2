import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import shoal
from joined_data import JOINS, histories, make_tables, merged
from shoal.model.ctr import DIN
from support import command, command_predictions

pytestmark = pytest.mark.filterwarnings("ignore:.* is missing from .*:shoal.ShoalWarning")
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
    for join in ({"user": as_text, "item": "items.csv"}, ["users.csv:user", (items, "item")]):
        np.testing.assert_allclose(trainer(log, join).run().model.predict(log), expected, atol=1e-6)
    with pytest.raises(shoal.InputError, match=r'row 29: the key "i0" in column "item" is doubled'):
        trainer(log, {"item": items.iloc[[*range(29), 0]].reset_index(drop=True)}).run()
    with pytest.raises(shoal.InputError, match="join needs each table with its key"):
        trainer(log, items)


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

    model.with_tables(**newer).save("newer")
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
