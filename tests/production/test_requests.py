"""`predict` on a few rows, and with shared values, gives what a table of the whole rows gives."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import shoal
from labelled_rows import LABELS, make_visits, trainer_for
from servers import records
from shoal.model import ctr

ROWS = make_visits(300, 1).drop(columns=LABELS)


@pytest.fixture(scope="module")
def model():
    return trainer_for(["click"], model=ctr.DeepFM).run().model


@pytest.mark.parametrize("count", [1, 5, 300])
@pytest.mark.parametrize(
    "kind", [lambda rows: rows, records, lambda rows: rows.to_dict("list"), pl.from_pandas, pa.Table.from_pandas]
)
def test_each_kind_of_rows_with_and_without_shared_values(model, kind, count):
    rows, shared = ROWS[:count], {"user": "u3", "seen": ["i1", "i4"]}
    np.testing.assert_allclose(model.predict(kind(rows)), model.predict(pa.Table.from_pandas(rows)), 2e-5)
    whole = pa.Table.from_pandas(rows.assign(user="u3", seen="i1|i4"))
    own = kind(rows[["item", "price"]])
    np.testing.assert_allclose(model.predict(own, shared=shared), model.predict(whole), 2e-5)
    assert list(model.predict(own, shared=shared, keep="user")["user"]) == ["u3"] * count


def test_several_labels_come_by_their_names():
    model = trainer_for(["click", "kind"], ["binary", "multiclass"]).run().model
    expected = model.predict(pa.Table.from_pandas(ROWS.assign(user="u3")))
    found = model.predict(ROWS.drop(columns="user"), shared={"user": "u3"})
    assert list(found) == list(expected) == ["click", "kind"]
    for label in found:
        np.testing.assert_allclose(found[label], expected[label], 2e-5)


def test_wrong_shared_values_are_named(model):
    for data, shared, message in (
        (ROWS, {"user": "u3"}, "'user' is shared, and also in the rows"),
        (ROWS.drop(columns="price"), {"price": "low"}, '"price"'),
        (ROWS.drop(columns=["user", "item"]), {"user": "u3"}, "lacks the column item"),
        (ROWS, ["user"], "must be a dict"),
        ("rows.csv", {"user": "u3"}, "rows in memory"),
    ):
        with pytest.raises(shoal.InputError, match=message):
            model.predict(data, shared=shared)
