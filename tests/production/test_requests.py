"""`predict` on a few rows, and with shared values, gives what a table of the whole rows gives."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import shoal
from joined_data import JOINS, make_tables
from labelled_rows import LABELS, make_visits, trainer_for
from servers import records
from shoal.model import ctr
from support import command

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


@pytest.mark.parametrize("kind", [lambda rows: rows, pl.from_pandas])
@pytest.mark.parametrize(
    "ids",
    [
        np.float32([0.1, 0.7, 3, np.nan]),
        np.float32([2**24 - 1, 1e7, 2, 3]),
        np.uint64([2**63 + 1, 2**53 + 1, 0, 1]),
        pd.array([1, None, 2**53 + 1, 4], "Int64"),
        pd.array([True, None, False, True], "boolean"),
        pd.Categorical(["a", None, " b", "NA"]),
        pd.to_datetime(["2024-01-01", None, "2024-01-02", "2024-01-03"]),
        pd.to_datetime(["2024-01-01 10:00:00.5"] * 3 + [None]).tz_localize("Europe/Paris"),
        [np.float32(each) for each in ([0.1, 2], [0.7], [], [3])],
    ],
)
def test_a_few_rows_of_any_type_are_read_as_many_are(kind, ids):
    rows = pd.concat([pd.DataFrame({"id": ids, "x": np.float32([0.1, -0.1, 2, 3]), "label": [0, 1, 1, 0]})] * 10)
    rows = kind(rows.reset_index(drop=True))
    for missing in ("NA", "-0.1"):
        roles = {"multi_columns" if isinstance(ids, list) else "sparse_columns": "id", "na": missing}
        model = shoal.NeuralNetTrainer(ctr.FM, dataset={"train": rows}, dataset_options=roles).run().model
        np.testing.assert_allclose(model.predict(rows[:4]), model.predict(rows)[:4], 1e-6)


def test_a_few_rows_may_bring_the_elements_of_a_joined_vector():
    log, _, _ = make_tables()
    command("train", "log.csv", *JOINS, "--label", "click", "--model", "deepfm", "--epochs", 1, "--out", "run")
    model, rows = (
        shoal.load("run"),
        log[log["item"] != "i29"][:40].assign(user=1, **{f"shape[{i}]": 9 for i in range(3)}),
    )
    np.testing.assert_allclose(model.predict(rows[:4]), model.predict(rows)[:4], 1e-6)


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
