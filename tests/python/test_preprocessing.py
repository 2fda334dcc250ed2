import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch import nn

import shoal
from shoal.model.ctr import DeepFM
from shoal.preprocessing import (
    BatchMapper,
    Chain,
    Cross,
    Hasher,
    Log,
    MinMaxScaler,
    QuantileBuckets,
    SimpleImputer,
    StandardScaler,
    Vocabulary,
)
from support import command, command_predictions, write

ROWS = 3000
_random = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "price": np.where(_random.random(ROWS) < 0.1, np.nan, _random.gamma(2, 10, ROWS).astype(np.float32)),
        "user_id": _random.zipf(1.3, ROWS) % 10_000,
        "city": _random.choice(list("abcd"), ROWS),
        "tags": [[f"t{i}" for i in _random.integers(0, 9, _random.integers(0, 4))] for _ in range(ROWS)],
        "at": pd.to_datetime(_random.integers(1.6e9, 1.7e9, ROWS), unit="s"),
        "v": list(_random.random((ROWS, 3)).round(3)),
    }
)
FRAME["label"] = ((FRAME["user_id"] % 2 == 0) ^ (FRAME["city"] == "a")).astype(int)
PLAIN = FRAME[["price", "user_id", "city", "label"]]


def train(data=FRAME, module=DeepFM, **arguments):
    usual = {"epochs": 2, "batch_size": 64, "num_threads": 1, "verbose": False, "seed": 0}
    return shoal.NeuralNetTrainer(module, dataset=data, **{**usual, **arguments}).run()


def transformed(preprocessor, data=PLAIN):
    return preprocessor.fit(PLAIN).transform(data).to_pandas()


PRICE = PLAIN["price"]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (SimpleImputer(), PRICE.fillna(PRICE.mean())),
        (SimpleImputer("price", "median"), PRICE.fillna(PRICE.median())),
        (SimpleImputer("PRICE", -1), PRICE.fillna(-1)),
        (Log("price"), np.log1p(PRICE)),
        (StandardScaler("price"), (PRICE - PRICE.mean()) / PRICE.std(ddof=0)),
        (MinMaxScaler("price"), (PRICE - PRICE.min()) / (PRICE.max() - PRICE.min())),
        (
            Chain(SimpleImputer("price", 0), Log("price"), MinMaxScaler()),
            np.log1p(PRICE.fillna(0)) / np.log1p(PRICE.max()),
        ),
    ],
    ids=repr,
)
def test_a_step_on_values_agrees_with_pandas(step, expected):
    np.testing.assert_allclose(transformed(step, PLAIN[:100])["price"], expected[:100], atol=1e-5)


def test_steps_on_ids_give_buckets_places_and_combinations():
    result = transformed(
        Chain(QuantileBuckets("price", 4), Vocabulary("user_id", 5), Cross(["city", "price.bucket"]), Hasher("city", 3))
    )
    assert (result["price.bucket"] != pd.qcut(PRICE, 4, labels=False))[PRICE.notna()].sum() <= 3
    assert result["price.bucket"].isna().equals(PRICE.isna())
    is_frequent = PLAIN["user_id"].map(PLAIN["user_id"].value_counts()) >= 5
    assert result["user_id"].notna().equals(is_frequent)
    assert sorted(result["user_id"].dropna().unique()) == list(range(PLAIN["user_id"][is_frequent].nunique()))
    crossed = result["city+price.bucket"]
    assert crossed.nunique() == 4 * 5
    assert crossed.groupby([PLAIN["city"], result["price.bucket"].fillna(-1)]).nunique().max() == 1
    assert set(result["city"]) <= {0, 1, 2}
    assert result["city"].groupby(PLAIN["city"]).nunique().max() == 1


STEPS = Chain(
    SimpleImputer("price"),
    QuantileBuckets("price"),
    StandardScaler("v"),
    Vocabulary("tags"),
    Cross(["user_id", "city"], 500),
)


def test_every_kind_of_source_gives_one_model_which_holds_its_steps():
    FRAME.assign(v=FRAME["v"].map(np.ndarray.tolist)).to_csv("rows.csv", index=False)
    FRAME.to_parquet("rows.parquet", row_group_size=700)
    FRAME.assign(at=FRAME["at"].astype(str)).to_json("rows.jsonl", orient="records", lines=True, double_precision=15)
    model = train(preprocessor=STEPS).model
    expected = model.predict(FRAME)
    for source in ("rows.csv", "rows.parquet", "rows.jsonl", pa.table(FRAME)):
        np.testing.assert_array_equal(train(source, preprocessor=STEPS).model.predict(source), expected)
    model.save("model")
    np.testing.assert_array_equal(command_predictions("model", "rows.parquet"), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(FRAME[5:6]), expected[5:6])
    with torch.no_grad():
        np.testing.assert_allclose(model.to_torch()(**model.to_tensors(FRAME))[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"keep_negatives": 0.5, "dataset_options": {"weight_column": "w"}}], ids=str)
def test_the_twin_trains_as_the_engine_does(options):
    frame = FRAME.assign(w=np.arange(ROWS) % 3)
    usual = {"optimizer": torch.optim.SGD, "optimizer_args": {"lr": 0.1}, "epochs": 1, **options}
    with pytest.warns(shoal.ShoalWarning, match="twin"):
        twin = train(
            frame, scheduler=lambda optimizer: torch.optim.lr_scheduler.ConstantLR(optimizer, 1), num_workers=2, **usual
        )
    engine = train(frame, **usual)
    np.testing.assert_allclose(twin.model.predict(frame), engine.model.predict(frame), atol=1e-4)
    assert twin.history[0]["train_loss"] == pytest.approx(engine.history[0]["train_loss"], abs=1e-4)


def parity(batch):
    return batch.assign(even=(batch["user_id"] % 2 == 0).astype(str)).drop(columns="user_id")


def test_a_mapper_runs_in_training_and_prediction_and_is_given_again_at_load():
    PLAIN.to_csv("rows.csv", index=False, sep=";", decimal=",")
    chain = Chain(MinMaxScaler("price"), BatchMapper(parity, batch_size=700), Cross(["even", "city"]))
    results = train("rows.csv", preprocessor=chain, out="run", num_workers=2)
    assert results.best["valid_auc"] == 1
    new = pd.DataFrame({"price": [1e3, 1.0], "user_id": [123_456, 123_457], "city": "b"})
    expected = results.model.predict(new)
    assert expected[0] > 0.5 > expected[1]
    np.testing.assert_array_equal(shoal.load("run", preprocessor=chain).predict(new), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(results.model)).predict(new), expected)
    with pytest.raises(shoal.InputError, match="with a BatchMapper for parity"):
        shoal.load("run")
    assert "Use it from Python" in command("predict", "run", "rows.csv", status=2).stderr
    assert train(PLAIN, preprocessor=chain, warm_start="run", epochs=1).best["valid_auc"] == 1


@pytest.mark.parametrize(("batch_format", "kind"), [("pandas", pd.DataFrame), ("numpy", dict), ("pyarrow", pa.Table)])
def test_a_mapper_gets_its_format_and_no_id_is_rounded(batch_format, kind):
    def same(batch):
        assert isinstance(batch, kind)
        return batch

    with open("rows.csv", "w") as file:
        file.write("label,id,code\n1,9007199254740993,007\n0,,7\n")
    table = BatchMapper(same, batch_format).transform("rows.csv")
    assert table.to_pydict() == {"label": [1, 0], "id": [2**53 + 1, None], "code": ["007", "7"]}


def test_a_mapper_gets_the_types_of_training_from_any_later_file():
    def derive(batch):
        return batch.assign(n=batch["n"] * 2, is_77=(batch["code"] == "77") * 1.5)

    frame = pd.DataFrame({"label": [0, 1] * 200, "n": range(400), "code": ["x1", "77"] * 200})
    frame.to_csv("rows.csv", index=False)
    train("rows.csv", preprocessor=BatchMapper(derive), out="run")
    model = shoal.load("run", preprocessor=BatchMapper(derive))
    np.testing.assert_array_equal(model.predict(write("new.csv", "n,code\n1,77\n")), model.predict(frame[1:2]))
    with pytest.raises(shoal.InputError, match='column "n" gave the BatchMapper numbers'):
        model.predict(write("new.csv", "n,code\n1,77\n-,77\n"), on_bad_rows="skip")
    with pytest.raises(shoal.InputError, match="cannot keep"):
        model.predict(write("new.csv", "n,code\n1,77\n1,2,3\n1,77\n"), on_bad_rows="skip")


def test_the_fields_of_libsvm_stay_ids_after_a_mapper():
    write("rows.svm", "".join(f"{i % 2} {i * 7 % 20}:1 {20 + i % 3}:1\n" for i in range(ROWS)))
    assert train("rows.svm", preprocessor=BatchMapper(lambda batch: batch)).best["valid_auc"] == 1


def test_a_step_for_all_columns_leaves_out_weights_and_declared_ids():
    def check(batch):
        assert (set(batch["w"]), batch["n"].max(), batch["price"].max() <= 1) == ({1, 2, 3}, 4, True)
        return batch

    frame = PLAIN.assign(w=1 + np.arange(ROWS) % 3, n=np.arange(ROWS) % 5)
    options = {"weight_column": "w", "sparse_columns": ["n"]}
    train(frame, preprocessor=Chain(MinMaxScaler(), BatchMapper(check)), dataset_options=options, epochs=1)


def test_a_mappers_faults_reach_the_caller():
    def late(batch):
        return batch if batch["price"].index.size == 100 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        train(PLAIN[:2950], preprocessor=BatchMapper(late, batch_size=100), num_threads=2)
    with pytest.raises(shoal.InputError, match=r"what BatchMapper\(<lambda>\) returned is no table"):
        train(preprocessor=BatchMapper(lambda batch: None))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Hasher("id", 0), "the number for Hasher must be"),
        (lambda: Chain(len), "Wrap a function in a BatchMapper"),
        (lambda: BatchMapper(len, "panda"), "Did you mean 'pandas'"),
        (lambda: Log().transform(PLAIN), "has not been fitted"),
        (lambda: train(preprocessor=Log("prize")), 'Log: there is no dense column "prize". Did you mean price?'),
        (lambda: train(preprocessor=Cross(["tags", "city"])), "several ids in a row"),
        (lambda: train(split="group:usr_id"), "Did you mean user_id?"),
        (lambda: train(memory_limit="1kB"), "memory_limit must be at least 64 MB"),
    ],
)
def test_a_wrong_argument_is_named(make, message):
    with pytest.raises(shoal.InputError, match=message):
        make()


class Bags(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = [
            shoal.SparseFeat("tags", vocabulary_size=12, max_ids=4),
            shoal.SparseFeat("price.bucket", vocabulary_size=5),
        ]
        self.tags, self.buckets = nn.EmbeddingBag(12, 1, mode="sum", padding_idx=11), nn.Embedding(5, 1)

    def forward(self, x: dict):
        assert (x["tags"].shape[1], x["price.bucket"].dim()) == (4, 1)
        return self.tags(x["tags"]) + self.buckets(x["price.bucket"])


def test_a_module_gets_lists_with_padding_and_the_columns_that_steps_make():
    frame = FRAME.assign(label=[int("t1" in tags) for tags in FRAME["tags"]])
    arguments = {
        "loss_fn": nn.BCEWithLogitsLoss(),
        "optimizer_args": {"lr": 0.1},
        "preprocessor": QuantileBuckets("price", 4),
    }
    results = train(frame, Bags, num_workers=2, **arguments)
    assert results.best["valid_auc"] > 0.99
    results.model.save("model")
    np.testing.assert_array_equal(shoal.load("model", Bags).predict(frame), results.model.predict(frame))


def test_a_module_keeps_one_input_for_each_column():
    frame = PLAIN.assign(request=[f"r{i}" for i in range(ROWS)], genres="a|b", at="2024-01-02")

    class Keys(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = shoal.torch.Embedding(1)
            self.layer = nn.Linear(5, 1)

        def forward(self, keys):
            return self.layer(self.table(keys).flatten(1)).sigmoid()

    assert train(frame, Keys, dataset_options={"inputs": ["keys"]}).model.to_tensors(frame)["keys"].shape == (ROWS, 5)


def test_arrows_types_are_the_ids_that_their_text_is():
    moments = [datetime.datetime(1969, 12, 31, 23, 59, 58, 250_000), datetime.datetime(2024, 2, 29), None]
    numbers = [decimal.Decimal("-12345678901234567890123"), decimal.Decimal(7), None]
    columns = [pa.array(moments, pa.timestamp(unit, zone)) for unit in ("ms", "us", "ns") for zone in (None, "UTC")]
    columns += [
        pa.array(moments).cast(kind, safe=False) for kind in (pa.date32(), pa.date64(), pa.time32("s"), pa.time64("ns"))
    ]
    columns += [pa.array(numbers, kind) for kind in (pa.decimal128(30), pa.decimal256(60))]
    columns += [pa.array(np.array([0.5, -2048, np.nan], np.float16), from_pandas=True)]
    names = [f"c{i}" for i in range(len(columns))]
    table = pa.table([*columns, [0, 1, 1]], [*names, "label"])
    model = train(table, dataset_options={"sparse_columns": names}).model
    as_text = pa.table([column.cast(pa.string()) for column in columns], names)
    nested = pa.table({"s": pa.StructArray.from_arrays(columns, names)}).slice(1)
    assert model.to_tensors(table)["keys"].equal(model.to_tensors(as_text)["keys"])
    inner = train(nested.append_column("label", [[0, 1]]), dataset_options={"sparse_columns": "s"}).model
    assert inner.to_tensors(nested)["keys"].equal(
        inner.to_tensors(as_text[1:].rename_columns([f"s.{name}" for name in names]))["keys"]
    )


def test_a_tensor_is_its_elements_in_order():
    images = np.arange(4 * 2 * 3, dtype=np.float32).reshape(4, 2, 3)
    model = train({"image": images, "label": [0, 1, 0, 1]}, dataset_options={"scale_dense": False}).model
    sliced = pa.table({"image": pa.FixedShapeTensorArray.from_numpy_ndarray(images)}).slice(1)
    np.testing.assert_array_equal(model.to_tensors(sliced)["dense"], images[1:].reshape(3, 6))
    with pytest.raises(shoal.InputError, match=r'row 1: column "image" is a vector of 6 numbers, but has 1'):
        model.predict({"image": [[0.5] * 6, [1.5]]})


def test_bad_rows_of_a_frame_are_skipped_in_their_places():
    frame = PLAIN.assign(label=PLAIN["label"].where(PLAIN.index != 3))
    with pytest.warns(shoal.ShoalWarning, match=r"skipped 1 bad row:\n  the DataFrame, row 3"):
        results = train(frame, dataset_options={"on_bad_rows": "skip"})
    assert (results.report["skipped_rows"], results.history) == (1, train(PLAIN.drop(3)).history)
    with pytest.warns(shoal.ShoalWarning):
        scores = results.model.predict({"price": ["1", "x"], "user_id": [1, 1], "city": ["a", "a"]}, on_bad_rows="skip")
    assert np.isnan(scores).tolist() == [False, True]
