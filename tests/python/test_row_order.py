"""Predictions stay with their rows, whatever a BatchMapper does to the order."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest
import torch

import shoal
from shoal.model.ctr import LR
from shoal.preprocessing import BatchMapper, Chain, Log

_random = np.random.default_rng(0)
FRAME = pd.DataFrame({"item": _random.choice(list("abc"), 103), "price": _random.random(103), "request": range(103)})
FRAME["label"] = FRAME["item"] == "a"


def train(preprocessor=None, module=LR, **arguments):
    options = {"ignore_columns": ["request"]}
    trainer = shoal.NeuralNetTrainer(
        module, None, {"train": FRAME}, options, preprocessor=preprocessor, epochs=2, verbose=False, **arguments
    )
    return trainer.run().model


@pytest.fixture
def expected():
    """The folder `model` has a mapper that changes nothing, in whose place the tests load others."""
    model = train(BatchMapper(lambda batch: batch))
    model.save("model")
    return model.predict(FRAME)


def with_mapper(function, batch_format="pandas"):
    return shoal.load("model", preprocessor=BatchMapper(function, batch_format, batch_size=50))


@pytest.mark.parametrize(
    ("function", "batch_format"),
    [
        (lambda batch: batch.sort_values("price"), "pandas"),
        (lambda batch: batch.sort_values("item").reset_index(drop=True), "pandas"),
        (lambda batch: pd.DataFrame({"item": list("cba"), "rank": range(3)}).merge(batch), "pandas"),
        (lambda batch: {name: column[::-1] for name, column in batch.items()}, "numpy"),
        (lambda batch: batch.sort_by("price"), "pyarrow"),
    ],
)
def test_reordered_rows_are_put_back(expected, function, batch_format):
    model = with_mapper(function, batch_format)
    np.testing.assert_allclose(model.predict(FRAME), expected, atol=1e-6)
    FRAME.to_csv("rows.csv", index=False)
    kept = model.predict("rows.csv", keep=["request", "item"])
    assert (kept["request"], kept["item"]) == (FRAME["request"].astype(str).tolist(), FRAME["item"].tolist())
    np.testing.assert_allclose(kept["prediction"], expected, atol=1e-6)


def test_two_mappers_that_reorder_are_followed_also_for_a_module():
    class Sum(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def forward(self, price):
            return self.layer(price.reshape(-1, 1)).sigmoid()

    by_price, backward = (
        BatchMapper(lambda batch: batch.sort_values("price"), batch_size=40),
        BatchMapper(lambda b: b[::-1]),
    )
    model = train(Chain(by_price, Log("price"), backward), Sum)
    singles = [model.predict_row(row) for row in FRAME[:9].to_dict("records")]
    np.testing.assert_allclose(model.predict(FRAME)[:9], singles, atol=1e-6)
    assert np.ptp(singles) > 1e-3


@pytest.mark.parametrize(
    "function",
    [
        lambda batch: batch.drop(columns="request").assign(price=batch["price"] * 0 + 0.5),
        lambda batch: pd.DataFrame({"item": batch["item"].str.lower(), "price": 0.5}),
        lambda batch: batch.set_axis(["item", "old", "request", "label"], axis=1)[["item"]].assign(price=0.5),
    ],
)
def test_a_mapper_that_keeps_the_order_passes_whatever_columns_it_returns(expected, function):
    same = with_mapper(lambda batch: batch).predict(FRAME.assign(price=0.5))
    np.testing.assert_array_equal(with_mapper(function).predict(FRAME), same)


def test_a_mapper_that_plainly_keeps_the_order_is_called_once_for_a_batch(expected):
    sizes = []
    with_mapper(lambda batch: sizes.append(batch.shape) or batch.assign(price=batch["price"] * 2)).predict(FRAME)
    assert sizes == [(50, 4), (50, 4), (3, 4)]


def test_a_dropped_row_gets_nan_or_is_absent_with_its_kept_cells(expected):
    model, stays = with_mapper(lambda batch: batch.filter(pc.field("price") > 0.3), "pyarrow"), FRAME["price"] > 0.3
    with pytest.warns(shoal.ShoalWarning, match=f"dropped {sum(~stays)} of 103 rows"):
        np.testing.assert_allclose(model.predict(FRAME), np.where(stays, expected, np.nan), atol=1e-6)
    with pytest.warns(shoal.ShoalWarning, match="dropped 1 of 1"):
        assert np.isnan(model.predict_row({"item": "a", "price": 0.1}))
    with pytest.warns(shoal.ShoalWarning, match="by the kept columns"):
        kept = model.predict(FRAME, keep="request")
    assert kept["request"] == FRAME["request"][stays].astype(str).tolist()
    np.testing.assert_allclose(kept["prediction"], expected[stays], atol=1e-6)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: pd.concat([batch, batch[:1]]), "made 2 rows of row 0"),
        (lambda batch: batch.sort_values("price")[["item", "price", "request"]], "cannot tell which is which"),
        (lambda batch: batch[["item", "price", "request"]][1:], "cannot tell which is which"),
        (lambda batch: batch.sample(frac=1, random_state=_random), "cannot tell which is which"),
    ],
)
def test_rows_that_have_no_one_place_are_refused_unless_a_kept_column_names_them(expected, function, message):
    model = with_mapper(function)
    with pytest.raises(shoal.InputError, match=message):
        model.predict(FRAME)
    with pytest.warns(shoal.ShoalWarning, match="by the kept columns"):
        kept = model.predict(FRAME, keep="request")
    np.testing.assert_allclose(kept["prediction"], expected[list(map(int, kept["request"]))], atol=1e-6)
