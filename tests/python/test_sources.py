import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import shoal
from modules import make_frame
from shoal import DenseFeat, SparseFeat
from shoal.model.ctr import DeepFM
from shoal.preprocessing import DataLoader
from shoal.util import load_benchmark_dataset
from support import untimed, write


def train(data, params=None, **options):
    return shoal.NeuralNetTrainer(DeepFM, params, {"train": data}, options, epochs=3, verbose=False).run().model


def keys_of(model, column):
    return model.to_tensors(column if isinstance(column, str) else {"id": column})["keys"][:, 0].tolist()


def test_the_same_rows_from_every_kind_of_source_give_the_same_model():
    frame = make_frame(5000).round(2)
    frame.loc[::7, "price"] = None
    frame.loc[::9, "user"] = None
    frame["user"] = frame["user"].str.replace("u1", "a name too long to be inlined ")
    frame["flag"] = frame["age"] > 40
    frame.to_csv("rows.csv", index=False)
    table = pa.Table.from_pandas(frame)
    sources = {
        "pandas": frame,
        "other pandas types": frame.astype({"user": "category", "item_id": "float32", "age": "Int8", "label": bool}),
        "polars": pl.from_pandas(frame),
        "polars categories": pl.from_pandas(frame).with_columns(pl.col("user").cast(pl.Categorical)),
        "arrow": table,
        "arrow in pieces": pa.concat_tables([table[:3], table[3:3], table[3:2051], table[2051:]]),
        "arrow reader": pa.RecordBatchReader.from_batches(table.schema, table.to_batches(999)),
        "records": frame.to_records(index=False),
        "dict": {name: column.tolist() for name, column in frame.items()},
        "loader": DataLoader(frame).split(1)["train"],
    }
    train("rows.csv").save("csv")
    for name, source in sources.items():
        train(source).save(name)
        assert untimed(name) == untimed("csv"), name


def test_large_ids_keep_their_keys_in_every_type():
    ids = [2**53, 2**53 + 1, -1, 2**64 - 1, None]
    write(
        "ids.csv", "label,id\n" + "".join(f"{i % 2},{'' if value is None else value}\n" for i, value in enumerate(ids))
    )
    model = train("ids.csv")
    keys = keys_of(model, "ids.csv")
    assert len(set(keys)) == 5
    assert keys_of(model, ids) == keys
    assert keys_of(model, pd.Series(ids, dtype=object)) == keys
    assert keys_of(model, pa.array(ids, pa.decimal128(20))) == keys
    assert keys_of(model, pa.array([None if value is None else str(value) for value in ids], pa.string_view())) == keys
    assert keys_of(model, pd.array([*ids[:3], None], "Int64")) == [*keys[:3], keys[4]]
    assert keys_of(model, np.array([ids[1], ids[3]], np.uint64)) == [keys[1], keys[3]]
    assert keys_of(model, np.array([-1, np.nan])) == [keys[2], keys[4]]


@pytest.mark.parametrize("column", [np.array([1, 2.0**53]), np.array([1, 2.0**24], np.float32)])
def test_an_id_that_a_float_may_have_rounded_is_refused(column):
    with pytest.raises(shoal.InputError, match=r'row 1: column "id" holds the id \d+ as a float'):
        train({"label": [0, 1], "id": column})


def test_an_array_has_its_columns_by_position():
    array = make_frame()[["price", "item_id", "label"]].to_numpy()
    model = train(array, sparse_columns=[2])
    np.testing.assert_array_equal(model.predict(array[:, :2]), model.predict(array))
    assert model.evaluate(array)["auc"] > 0.7


def test_a_vector_is_one_feature_of_several_dimensions():
    vectors = np.arange(12.0).reshape(4, 3)
    for column in (vectors, list(vectors), pa.FixedSizeListArray.from_arrays(vectors.ravel(), 3)):
        data = {"label": [0, 1, 0, 1], "vector": column, "x": [1, 2, 3, 4]}
        assert DataLoader(data).set_dense_features(["vector", "x"]).dense_defs == [
            DenseFeat("vector", 3, 0),
            DenseFeat("x", 1, 3),
        ]
        model = train(data, {"dense_feature_defs": [DenseFeat("vector", 3)]}, scale_dense=False)
        model.save("model", overwrite=True)
        np.testing.assert_array_equal(shoal.load("model").to_tensors(data)["dense"], vectors)


def test_unusual_types_are_read_or_named():
    data = {
        "label": [0, 1],
        "day": [datetime.date(2024, 1, 2), None],
        "cost": [decimal.Decimal("1.5"), decimal.Decimal("2")],
        "half": np.ones(2, np.float16),
        "tags": [[{"a": 1}], []],
    }
    with pytest.raises(shoal.InputError, match=r'column "tags" holds neither numbers nor text.*ignore_columns'):
        train(data)
    tensors = train(data, ignore_columns="tags", scale_dense=False).to_tensors(data)
    assert (tensors["dense"].tolist(), tensors["keys"].shape) == ([[1.5, 1], [2, 1]], (2, 2))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"label": [0, None], "x": [1, 2]}, 'the dict, row 1: the label in column "label" is missing'),
        ({"label": [0, 1], "x": [1]}, "differ in length"),
        ({"label": [0, 1], "x": 3}, "column 'x' must be a list"),
        (pd.DataFrame([[0, 1, 2]], columns=["label", "x", "x"]), 'two columns are named "x"'),
        (np.zeros(3), "two dimensions"),
        (make_frame().drop(columns="label"), "Name it with label_column"),
    ],
)
def test_a_bad_frame_is_refused_with_the_place(data, message):
    with pytest.raises(shoal.InputError, match=message):
        train(data)


def test_a_loader_defines_features_and_splits_the_rows():
    frame = make_frame(100).assign(number=range(100))
    loader = (
        DataLoader(frame).set_label_column("label").set_dense_features(["number", "price"], use_minmax_scaler=False)
    )
    loader.set_sparse_features(["user", "item_id"], embedding_dim=6)
    assert loader.dense_defs == [DenseFeat("number", 1, 0), DenseFeat("price", 1, 1)]
    assert loader.sparse_defs == [SparseFeat("user", 6, 13, 2), SparseFeat("item_id", 6, 9, 3)]

    first, second = loader.split(0.85, return_type="tuple")
    model = train(first)
    numbers = [model.to_tensors(part)["dense"][:, 1].tolist() for part in (first, second)]
    assert (len(first), len(second)) == (85, 15)
    assert sorted(numbers[0] + numbers[1]) == list(range(100))


def test_a_loaded_label_that_is_not_binary_is_traced_to_its_line():
    datasets = DataLoader(write("rows.csv", "label,x\n0,1\n1,2\n4,3\n1,4\n")).split()
    with pytest.raises(shoal.InputError, match=r'rows\.csv:4: the label in column "label" is "4"'):
        train(datasets["train"])


def test_the_benchmark_data_comes_in_both_shapes(clicks):
    (train_part, valid), defs, options = load_benchmark_dataset(clicks, 0.75, embedding_dim=6)
    assert ({name: len(rows) for name, rows in train_part.items()}, len(valid)) == ({"train": 9000}, 3000)
    assert (len(defs["dense"]), len(defs["sparse"]), options["label_column"]) == (13, 26, "label")
    assert (defs["sparse"][0].column_idx, defs["sparse"][0].embedding_dim) == (13, 6)
    assert list(load_benchmark_dataset(clicks, separate_valid_dataset=False)[0]) == ["train", "validation"]


def test_dates_and_tensors_have_the_keys_of_their_text():
    days = pd.Series(pd.to_datetime(["2024-01-02 00:00", "2024-01-03 10:30"]))
    model = train({"label": [0, 1], "id": days}, sparse_columns="id")
    keys = keys_of(model, ["2024-01-02", "2024-01-03 10:30:00"])
    for unit in ("s", "ms", "ns"):
        assert keys_of(model, days.dt.as_unit(unit)) == keys
    assert keys_of(model, [datetime.date(2024, 1, 2)]) == keys[:1]
    assert keys_of(model, torch.tensor([3, 4])) == keys_of(model, ["3", "4"])


def test_a_column_of_nothing_but_unseen_ids_draws_a_warning():
    frame = make_frame()
    with pytest.warns(shoal.ShoalWarning, match='knows none of the ids in column "user"'):
        train(frame).predict(frame.assign(user=frame["user"].str.upper()))


def test_names_name_the_columns_of_an_array():
    rows = np.random.default_rng(0).integers(0, 2, (40, 3))

    def model_of(names):
        options = {"names": names, "label_column": "clicked"}
        return shoal.NeuralNetTrainer(shoal.model.ctr.LR, None, rows, options, epochs=1, verbose=False).run().model

    frame = pd.DataFrame(rows, columns=["price", "clicked", "age"])
    by_frame = shoal.NeuralNetTrainer(
        shoal.model.ctr.LR, None, frame, {"label_column": "clicked"}, epochs=1, verbose=False
    )
    np.testing.assert_array_equal(model_of(list(frame)).predict(frame), by_frame.run().model.predict(frame))
    with pytest.raises(shoal.InputError, match="names has 2 names, but the array has 3 columns"):
        model_of(["price", "clicked"])
