import json
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn import metrics
from torch import nn

import shoal
from modules import make_trainer
from shoal.inputs import DenseFeat, SparseFeat
from shoal.model import ctr
from shoal.preprocessing import QuantileBuckets


def day(number, rows=600, prefix="u"):
    """Each day has 20 users of its own, who decide the label. The city repeats it."""
    rng = np.random.default_rng(number)
    users = rng.integers(20 * number, 20 * number + 20, rows)
    frame = pd.DataFrame({"label": users % 2, "price": rng.random(rows), "user": [f"{prefix}{each}" for each in users]})
    return frame.assign(city=np.where(users % 2, "north", "south"))


def train(model, data, **arguments):
    return shoal.NeuralNetTrainer(model, dataset=data, epochs=3, batch_size=50, verbose=False, **arguments).run()


def features(run):
    columns = json.loads(Path(run, "model/model.json").read_text())["columns"]
    return [column["name"] for column in columns if column["role"] not in ("label", "ignored")]


def settings(run):
    return json.loads(Path(run, "run.json").read_text())["settings"]


def test_a_built_in_model_keeps_its_table_and_follows_the_columns_from_day_to_day():
    train(ctr.DeepFM, day(0).drop(columns="city"), table_cap=30, table_precision="fp16", out="0")
    first = train(ctr.DeepFM, day(1).assign(w=2), warm_start="0", dataset_options={"weight_column": "w"}, out="1")
    assert first.report["evictions"] > 0
    assert features("1") == ["price", "user", "w"]

    defined = ctr.DeepFM([DenseFeat("price")], [SparseFeat("city"), SparseFeat("price.bucket")], embedding_dim=8)
    today = day(2).drop(columns="user").assign(w=2)
    second = train(defined, today, warm_start="1", preprocessor=QuantileBuckets("price"), out="2")
    assert second.best["valid_auc"] == 1
    assert features("2") == ["price", "city", "w", "price.bucket"]
    assert (settings("2")["table_cap"], settings("2")["table_precision"]) == (30, "fp16")

    options = {"feature_columns": ["user", "price.bucket"], "ignore_columns": "w"}
    train(
        ctr.DeepFM, day(3), warm_start="2", dataset_options=options, table_cap="none", table_precision="fp32", out="3"
    )
    assert features("3") == ["price", "user", "price.bucket"]
    assert not {"table_cap", "table_precision"} & set(settings("3"))
    with pytest.raises(shoal.InputError, match='no column "nowhere"'):
        train(ctr.DeepFM, day(4), warm_start="3", dataset_options={"sparse_columns": "nowhere"})
    with pytest.raises(shoal.InputError, match="scale_dense=True"):
        train(ctr.DeepFM, day(4), warm_start="3", dataset_options={"scale_dense": False})


@pytest.mark.filterwarnings("ignore:the engine lacks")
def test_a_twin_gains_a_column_and_says_that_it_has_no_cap():
    before = train(ctr.DeepFM, day(0).drop(columns="price"), table_cap=100, out="0").model
    still = {"optimizer": torch.optim.RMSprop, "optimizer_args": {"lr": 1e-12}}
    with pytest.warns(shoal.ShoalWarning, match="table_cap 100, which its PyTorch twin goes on without"):
        after = train(ctr.DeepFM, day(0), warm_start="0", dataset_options={"dense_columns": "price"}, out="1", **still)
    assert "price" in features("1")
    np.testing.assert_allclose(after.model.predict(day(0)), before.predict(day(0)), atol=1e-5)


class Users(nn.Module):
    def __init__(self, rows, offset=0):
        super().__init__()
        self.table, self.offset = nn.Embedding(rows, 1), offset
        nn.init.zeros_(self.table.weight)

    def forward(self, user):
        return self.table(user + self.offset)


def train_users(module, data, **arguments):
    return make_trainer(module, data, optimizer_args={"lr": 0.1}, **arguments).run().model


def auc_on(model, *days):
    return model.evaluate(pd.concat(days))["auc"]


def test_a_modules_new_ids_take_the_free_rows_of_its_table():
    train_users(Users(61), day(0), out="0")
    train_users(Users(61), day(1), warm_start="0", out="1")
    train_users(Users(61), day(2), warm_start="1", out="2")
    assert auc_on(shoal.load("2", Users(61)), day(0), day(1), day(2)) == 1
    with pytest.warns(shoal.ShoalWarning, match=r"no rows for new ids \(20 in 'user'\)"):
        train_users(Users(61), day(3), warm_start="2")


@pytest.mark.parametrize("prefix", ["u", ""], ids=["texts", "numbers"])
def test_a_module_with_a_larger_table_starts_from_the_trained_rows(prefix):
    days = [day(number, prefix=prefix) for number in range(2)]
    before = train_users(Users(21), days[0], out="0")
    after = train_users(Users(50), days[1], warm_start="0")
    np.testing.assert_array_equal(after.predict(days[0]), before.predict(days[0]))
    assert auc_on(after, *days) == 1
    if not prefix:
        np.testing.assert_array_equal(after.to_tensors(days[1])["user"], days[1]["user"].astype(int))


def test_indices_that_forward_shifts_never_grow():
    train_users(Users(100, offset=30), day(0), out="0")
    with pytest.warns(shoal.ShoalWarning, match="no rows for new ids"):
        train_users(Users(100, offset=30), day(1), warm_start="0")
    with pytest.raises(shoal.InputError, match=r"table\.weight has 200 rows, but was trained with 100"):
        train_users(Users(200, offset=30), day(1), warm_start="0")


def test_a_trained_module_refuses_other_columns():
    train_users(Users(21), day(0).drop(columns="city"), out="0")
    for options, message in (({"sparse_columns": "city"}, "resize 'city'"), ({"weight_column": "w"}, 'no column "w"')):
        with pytest.raises(shoal.InputError, match=message):
            train_users(Users(21), day(0), warm_start="0", dataset_options=options)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_modules_validation_is_weighted_and_the_scale_does_not_matter(workers):
    rng = np.random.default_rng(1)
    rows = day(0).assign(label=rng.integers(0, 2, 600), sample_weight=rng.choice([1.0, 9.0], 600))
    functions = {"weighted": metrics.log_loss, "plain": lambda labels, _: len(labels)}
    arguments = {"optimizer": torch.optim.SGD, "optimizer_args": {"lr": 1}, "metric_fns": functions}
    arguments["dataset_options"] = {"weight_column": "sample_weight"}
    results = [
        make_trainer(Users(21), {"train": each, "validation": each}, num_workers=workers, **arguments).run()
        for each in (rows, rows.assign(sample_weight=rows["sample_weight"] * 1e-6))
    ]
    predictions, best = results[0].model.predict(rows), results[1].best
    np.testing.assert_allclose(results[1].model.predict(rows), predictions, atol=1e-5)
    loss = metrics.log_loss(rows["label"], predictions, sample_weight=rows["sample_weight"])
    assert [best[f"valid_{key}"] for key in ("loss", "logloss", "weighted")] == pytest.approx([loss] * 3, rel=1e-4)
    assert best["valid_plain"] == len(rows)
    auc = metrics.roc_auc_score(rows["label"], predictions, sample_weight=rows["sample_weight"])
    assert [best["valid_auc"], auc_on(results[0].model, rows)] == pytest.approx([auc] * 2, rel=1e-4)


def test_a_narrow_column_is_scaled_alike_in_a_row_in_onnx_and_in_a_pickled_module():
    rows = pd.DataFrame({"at": 1.7e9 + 128.0 * np.arange(600), "label": np.arange(600) // 300})
    options = {"dataset_options": {"dense_columns": "at"}}
    model = train(ctr.LR, rows, keep_ids=True, **options).model
    predictions = model.predict(rows)
    assert metrics.roc_auc_score(rows["label"], predictions) == 1
    assert model.predict_row({"at": rows["at"][7]}) == pytest.approx(predictions[7])
    model.export_onnx("model.onnx")
    exported = onnxruntime.InferenceSession("model.onnx").run(None, {"at": rows["at"].to_numpy(np.float32)})[0]
    np.testing.assert_allclose(exported.ravel(), predictions, atol=1e-5)

    module = make_trainer(nn.Linear(1, 1), rows, **options).run().model
    assert len(set(module.predict(rows))) > 500
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(module)).predict(rows), module.predict(rows))


def test_the_models_format_reads_dates_that_fit_several():
    for name, date, more in (("0", "25/01/2024", {}), ("1", "01/02/2024", {"warm_start": "0"})):
        train(ctr.DeepFM, day(0).assign(day=date), dataset_options={"time_columns": ["day"]}, out=name, **more)
    columns = json.loads(Path("1/model/model.json").read_text())["columns"]
    assert [column["time_format"] for column in columns if column["role"] == "time"] == ["%d/%m/%Y"]
