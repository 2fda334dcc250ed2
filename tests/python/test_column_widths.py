"""Built-in models whose columns have embeddings of different widths."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import shoal
from shoal import DenseFeat, SparseFeat
from shoal.model.ctr import LR, DCNv2, DeepFM

FEATURES = [
    SparseFeat("user", 6),
    SparseFeat("item", 3),
    SparseFeat("seen", 3, max_ids=2, embedding_name="item"),
    SparseFeat("city", 2),
]


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    label = rng.integers(0, 2, 400)
    ids = {name: [f"id{each}" for each in 2 * rng.integers(0, 5, 400) + label] for name in ("user", "item", "city")}
    seen = [[f"id{each}" for each in rng.integers(0, 10, rng.integers(1, 3))] for _ in label]
    return pd.DataFrame({"label": label, **ids, "seen": seen, "price": rng.random(400)})


def trained(model, frame, **arguments):
    arguments = {"epochs": 2, "batch_size": 50, "num_threads": 1, "verbose": False, **arguments}
    return shoal.NeuralNetTrainer(model, dataset=frame, **arguments).run().model


def widths(model, frame):
    return [model.export_vectors(feature.name, frame)[1].shape[1] for feature in FEATURES]


def test_each_feature_has_its_own_width_unless_the_model_names_one(frame):
    model = trained(DeepFM([DenseFeat("price")], FEATURES, (8,)), frame)
    assert (widths(model, frame), model.table_rows) == ([6, 3, 3, 2], 30)
    predictions = model.predict(frame)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(frame), predictions)
    assert model.predict_row(frame.iloc[0].to_dict()) == pytest.approx(predictions[0], abs=1e-6)
    assert widths(trained(DeepFM([], FEATURES, (8,), embedding_dim=5), frame), frame) == [5, 5, 5, 5]


def test_column_dims_give_the_same_model_as_the_features_do(frame):
    by_features = trained(DeepFM([DenseFeat("price")], FEATURES, (8,)), frame)
    model = DeepFM([DenseFeat("price")], FEATURES, (8,), embedding_dim=3, column_dims={"user": 6, "city": 2})
    np.testing.assert_array_equal(trained(model, frame).predict(frame), by_features.predict(frame))


def test_a_model_without_embeddings_ignores_the_features_widths(frame):
    assert trained(LR([], FEATURES), frame).table_rows == 30


@pytest.mark.parametrize("kind", [DeepFM, DCNv2])
def test_a_twin_trains_all_tables_and_hands_them_back(frame, kind):
    model = kind([DenseFeat("price")], FEATURES, (8,))
    start = trained(model, frame, optimizer="sgd", optimizer_args={"lr": 0})
    with pytest.warns(shoal.ShoalWarning, match="twin"):
        model = trained(model, frame, optimizer=torch.optim.RMSprop, loss_fn=nn.BCELoss())
    assert widths(model, frame) == [6, 3, 3, 2]
    for feature in FEATURES:
        before, after = (each.export_vectors(feature.name, frame)[1] for each in (start, model))
        assert np.abs(after - before).min() > 0
    with torch.no_grad():
        twin = model.to_torch()(**model.to_tensors(frame))
    np.testing.assert_allclose(twin[:, 0], model.predict(frame), atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sparse_feature_defs": [*FEATURES[:2], SparseFeat("city", 2, embedding_name="item")]}, "need one width"),
        ({"column_dims": {"usr": 2}}, 'column_dims: the data has no sparse column "usr"'),
        ({"column_dims": {"user": 2.5}}, "column_dims cannot be"),
        ({"column_dims": {"user": 0}}, 'column_dims for "user" must be at least 1'),
        ({"column_dims": [2, 3]}, "column_dims must be a dict"),
    ],
)
def test_bad_widths_are_refused(frame, arguments, message):
    with pytest.raises(shoal.InputError, match=message):
        trained(DeepFM(**arguments), frame)
