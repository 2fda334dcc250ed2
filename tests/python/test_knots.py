"""A model with knots gives the same predictions in every way of using it."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch

import shoal
from onnx_files import onnx_outputs
from shoal import _core
from shoal.model import ctr
from shoal.preprocessing import Chain, Log, SimpleImputer

NUMBERS = ["price", "count", "filled", "same", "none"]


def make_rows(seed, count=400):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"price": rng.normal(0, 30, count), "count": rng.poisson(2, count).astype(float)})
    rows["image"] = list(rng.normal(size=(count, 2)).astype(np.float32))
    rows = rows.assign(filled=rng.gamma(2, 10, count), same=3.0, none=np.nan, shop=rng.choice(list("abc"), count))
    rows["click"] = (rows["price"].abs() < 15) ^ (rows["count"] == 2)
    for name in NUMBERS:
        rows.loc[rng.random(count) < 0.1, name] = np.nan
    return rows


def train(epochs=10, **arguments):
    return shoal.NeuralNetTrainer(
        ctr.DeepFM(dnn_hidden_units=(8,), knots=8),
        dataset={"train": make_rows(0)},
        dataset_options={"label_column": "click", "dense_columns": [*NUMBERS, "image"]},
        preprocessor=Chain(SimpleImputer("filled"), Log("filled")),
        batch_size=50,
        epochs=epochs,
        keep_ids=True,
        verbose=False,
        **{"optimizer": "adam", "optimizer_args": {"lr": 0.02}, **arguments},
    ).run()


@pytest.fixture(scope="module")
def model():
    return train().model


@pytest.fixture(scope="module")
def new_rows():
    """The first ones lie beyond the ends, also of the columns that did not vary."""
    rows = make_rows(1)
    rows.loc[0, NUMBERS], rows.loc[1, NUMBERS] = 1e30, -1e30
    return rows


def test_to_tensors_ends_with_the_positions_of_all_dense_columns_but_vectors(model, new_rows):
    columns, knots = _core.knots_of(model._engine)
    names = model._engine.schema.dense
    assert [names[each] for each in columns] == NUMBERS
    dense = model.to_tensors(new_rows)["dense"].numpy()
    assert dense.shape[1] == len(names) + len(NUMBERS)
    positions = dict(zip(NUMBERS, dense[:, len(names) :].T, strict=True))
    for name, own in zip(NUMBERS[:2], knots, strict=False):
        expected = np.nan_to_num(np.interp(new_rows[name], own, np.arange(len(own)) + 1))
        np.testing.assert_allclose(positions[name], expected, atol=1e-4)
    assert positions["filled"].min() == 1
    np.testing.assert_array_equal(positions["same"], new_rows["same"].notna())
    assert not positions["none"].any()


def test_single_rows_pickles_the_twin_and_onnx_predict_alike(model, new_rows):
    expected = model.predict(new_rows)
    assert expected.std() > 0.1
    singly = [model.predict_row(row) for row in new_rows[:20].to_dict("records")]
    np.testing.assert_allclose(singly, expected[:20], atol=1e-5)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(new_rows), expected)
    with torch.no_grad():
        np.testing.assert_allclose(model.to_torch()(**model.to_tensors(new_rows))[:, 0], expected, atol=1e-5)
    model.export_onnx("model.onnx")
    np.testing.assert_allclose(onnx_outputs("model.onnx", new_rows)["prediction"], expected, atol=1e-5)


def test_the_twin_learns_the_slopes_as_the_engine_does():
    sgd = {"epochs": 2, "optimizer": "sgd", "optimizer_args": {"lr": 0.1}}
    engine = train(**sgd).model.to_torch()
    with pytest.warns(shoal.ShoalWarning, match="twin trains"):
        twin = train(**sgd, scheduler=torch.optim.lr_scheduler.ExponentialLR, scheduler_args={"gamma": 1}).model
    torch.testing.assert_close(twin.to_torch().knots.slopes, engine.knots.slopes, atol=1e-5, rtol=0)
