"""Metrics, single rows, kept columns, vectors and ONNX, from Python."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

import shoal
from modules import MODELS, Net, make_frame, make_rich_frame, make_trainer
from onnx_files import onnx_outputs
from shoal import preprocessing
from shoal.model import ctr
from support import ROOT, command, command_predictions


def train(model, frame, **arguments):
    return make_trainer(model, frame, **{"loss_fn": None, "optimizer_args": {"lr": 0.02}, **arguments}).run().model


def onnx_predictions(path, frame):
    return onnx_outputs(path, frame)["prediction"]


@pytest.mark.parametrize("name", MODELS)
def test_onnx_runtime_and_single_rows_give_each_models_predictions(name):
    model, other = train(MODELS[name], make_rich_frame(600), keep_ids=True), make_rich_frame(seed=1)
    expected = model.predict(other)
    assert expected.std() > 0.01
    model.export_onnx("model.onnx")
    np.testing.assert_allclose(onnx_predictions("model.onnx", other), expected, atol=1e-5)
    np.testing.assert_allclose([model.predict_row(row) for row in other.to_dict("records")], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["deepfm", "pnn with both", "dcnv2", "dlrm"])
@pytest.mark.parametrize("columns", [["price", "age"], ["user", "item_id"]])
def test_a_model_with_one_kind_of_column_exports(name, columns):
    frame = make_frame()[[*columns, "label"]]
    model = train(MODELS[name], frame)
    model.export_onnx("model.onnx", frame)
    np.testing.assert_allclose(onnx_predictions("model.onnx", frame), model.predict(frame), atol=1e-5)
    np.testing.assert_allclose(
        model.to_torch()(**model.to_tensors(frame)).detach()[:, 0], model.predict(frame), atol=1e-5
    )


def test_onnx_has_the_preprocessing_rare_ids_and_shared_tables():
    def rows(count, seed):
        frame = make_rich_frame(count, seed)
        return frame.assign(
            friend=frame["user"][::-1].to_numpy(), look=list(np.random.default_rng(seed).normal(size=(count, 3)))
        )

    steps = preprocessing.Chain(
        preprocessing.QuantileBuckets(["price"], 5),
        preprocessing.SimpleImputer(["price"]),
        preprocessing.Log(["price"]),
        preprocessing.StandardScaler(["age"]),
    )
    options = {"min_count": 45, "shared_columns": ["user", "friend"]}
    model = train(
        ctr.DeepFM, rows(500, 0), preprocessor=steps, dataset_options=options, keep_ids=True, table_precision="fp16"
    )
    model.export_onnx("model.onnx")
    other = rows(200, 1)
    np.testing.assert_allclose(onnx_predictions("model.onnx", other), model.predict(other), atol=1e-5)
    np.testing.assert_allclose(model.predict_row(other.iloc[3]), model.predict(other)[3], atol=1e-6)


def test_the_command_exports_onnx_with_the_ids_of_the_data(run, clicks, monkeypatch):
    monkeypatch.setenv("SHOAL_PYTHON", str(ROOT / ".venv" / "bin" / "python"))
    assert "Train it with --keep-ids" in command("export", run, "--onnx", "model.onnx", status=2).stderr
    command("export", run, clicks, "--onnx", "model.onnx")
    shutil.copy(clicks, "own.csv")
    assert "a file of its own" in command("export", run, "own.csv", "--onnx", "own.csv", status=2).stderr
    frame = pd.read_csv(clicks, dtype={f"C{i}": str for i in range(1, 27)})
    np.testing.assert_allclose(onnx_predictions("model.onnx", frame), command_predictions(run, clicks), atol=1e-5)


def test_single_rows_and_onnx_spell_ids_as_a_frame_does():
    frame = make_frame()
    odd = frame["item_id"] % 2 == 1
    frame = frame.assign(flag=odd, count=odd, code=frame["item_id"] * 1.0, grade=np.float32(frame["item_id"] / 10))
    roles = {"dense_columns": ["count"], "sparse_columns": ["flag", "code", "grade"]}
    model = train(ctr.FM, frame, dataset_options=roles, keep_ids=True)
    expected = model.predict(frame)
    rows = [{name: frame[name].to_numpy()[i] for name in frame} for i in range(20)]
    np.testing.assert_allclose([model.predict_row(row) for row in rows], expected[:20], atol=1e-6)
    np.testing.assert_allclose(
        [model.predict_row({**row, "count": int(row["count"])}) for row in rows], expected[:20], atol=1e-6
    )
    model.export_onnx("model.onnx")
    frame["grade"] = [str(value) for value in frame["grade"].to_numpy()]
    np.testing.assert_allclose(onnx_predictions("model.onnx", frame), expected, atol=1e-5)


def test_a_model_that_admitted_no_id_has_a_twin():
    frame = make_frame(50)
    model = train(ctr.FM, frame, admit_after=1000)
    assert model.table_rows == 0
    np.testing.assert_allclose(
        model.to_torch()(**model.to_tensors(frame)).detach()[:, 0], model.predict(frame), atol=1e-6
    )


def test_hashed_ids_cannot_be_exported():
    model = train(ctr.FM, make_frame(), preprocessor=preprocessing.Hasher(["user"], 4), keep_ids=True)
    with pytest.raises(shoal.InputError, match='"user" comes from Hasher'):
        model.export_onnx("model.onnx")


def test_threads_share_a_model(run, clicks):
    model = shoal.load(run)
    rows = pd.read_csv(clicks, dtype=str, nrows=2000).to_dict("records")
    with ThreadPoolExecutor(8) as pool:
        files = [pool.submit(model.predict, clicks) for _ in range(3)]
        singles = list(pool.map(model.predict_row, rows))
    for each in files:
        np.testing.assert_allclose(singles, each.result()[:2000], atol=1e-6)
    with pytest.raises(shoal.InputError, match="I1"):
        model.predict_row({**rows[0], "I1": "many"})
    with pytest.raises(shoal.InputError, match="C7"):
        model.predict_row({name: cell for name, cell in rows[0].items() if name != "C7"})


@pytest.mark.parametrize("module", [ctr.DeepFM, Net])
def test_metrics_agree_with_scikit_learns_and_columns_are_kept(module):
    valid = make_frame(1500, seed=1).assign(shop=lambda rows: rows.index % 3, request=lambda rows: rows.index + 10**15)
    data = {"train": make_frame(1500).assign(shop=0), "validation": valid}
    arguments = {"dataset_options": {"ignore_columns": ["shop"]}, "optimizer_args": {"lr": 0.01}, "group": "user"}
    results = make_trainer(module, data, num_workers=2, **arguments).run()
    scored = pd.DataFrame(results.model.predict(valid, keep=["request", "user"]))
    assert scored["request"].tolist() == valid["request"].astype(str).tolist()
    valid["p"] = scored["prediction"]

    def expected(rows):
        labels, values = rows["label"], rows["p"]
        groups = [(len(own), metrics.roc_auc_score(own["label"], own["p"])) for _, own in rows.groupby("user")]
        return {
            "rows": len(rows),
            "auc": metrics.roc_auc_score(labels, values),
            "logloss": metrics.log_loss(labels, values),
            "grouped_auc": sum(size * auc for size, auc in groups) / len(rows),
            "calibration": values.mean() / labels.mean(),
            "normalized_entropy": metrics.log_loss(labels, values)
            / metrics.log_loss(labels, [labels.mean()] * len(rows)),
            "accuracy": metrics.accuracy_score(labels, values > 0.5),
            "rmse": metrics.root_mean_squared_error(labels, values),
        }

    report = results.model.evaluate(valid, group="user", by="shop", importance=True)
    by, importance = report.pop("by"), report.pop("importance")
    assert report == pytest.approx(expected(valid), abs=1e-5)
    assert {key: results.best.get(f"valid_{key}", 1500) for key in report} == pytest.approx(report, abs=1e-5)
    assert len(by) == 3
    for each in by:
        own = valid[valid["shop"] == int(each.pop("value"))]
        assert each == pytest.approx(expected(own), abs=5e-4)
    assert importance[0]["column"] == "item_id"
    assert importance[0]["auc_drop"] > 0.25 > 0.03 > importance[1]["auc_drop"]
    assert results.model.predict_row(valid.iloc[0].to_dict()) == pytest.approx(valid["p"][0], abs=1e-6)


def test_metric_functions_get_all_rows_in_order_when_validation_takes_several_rounds():
    valid, seen = make_frame(140_000, seed=1), []
    data = {"train": make_frame(), "validation": valid}
    results = make_trainer(
        ctr.LR, data, epochs=1, num_workers=2, metric_fns={"all": lambda *both: seen.extend(both)}
    ).run()
    np.testing.assert_array_equal(seen[0], valid["label"])
    np.testing.assert_allclose(seen[1], results.model.predict(valid), atol=1e-6)
    assert results.best["valid_auc"] == pytest.approx(metrics.roc_auc_score(*seen), abs=1e-6)


def test_vectors_that_are_imported_and_frozen_come_out_as_the_same_bytes():
    given = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
    features = [shoal.SparseFeat("user"), shoal.SparseFeat("item_id")]
    model = train(
        ctr.DeepFM([], features),
        make_frame(),
        vectors={"item_id": (np.array([1, 2, 99]), given)},
        freeze="item_id",
        keep_ids=True,
        num_workers=2,
    )
    vectors = dict(zip(*model.export_vectors("item_id"), strict=True))
    assert np.stack([vectors[key] for key in ("1", "2", "99")]).tobytes() == given.tobytes()
    assert len(vectors) == 9
    assert np.abs(vectors["3"]).max() > 0.02


def test_features_with_one_embedding_name_share_their_rows():
    frame = make_frame().assign(history=lambda rows: [[int(i), int(i + 1) % 8] for i in rows["item_id"]])
    features = [shoal.SparseFeat("item_id"), shoal.SparseFeat("history", max_ids=2, embedding_name="item_id")]
    model = train(ctr.FM([], features), frame, keep_ids=True)
    assert model.table_rows == 8
    np.testing.assert_array_equal(model.export_vectors("history")[1], model.export_vectors("item_id")[1])
    assert model.predict_row(frame.iloc[0]) == pytest.approx(model.predict(frame)[0], abs=1e-6)


def test_a_modules_tables_can_be_capped_and_pretrained():
    class Tables(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.user = shoal.torch.Embedding(2, table_cap=5, admit_after=2, table_precision="fp16")
            self.item = shoal.torch.Embedding.from_pretrained(torch.arange(9), torch.eye(9))
            self.top = torch.nn.Linear(11, 1)

        def forward(self, user, item_id):
            return self.top(torch.cat([self.user(user), self.item(item_id)], 1))

    module = Tables()
    report = make_trainer(module, batch_size=4, num_workers=2).run().report
    assert 0 < module.user.num_rows <= 5
    assert report["evictions"] > 0
    assert torch.equal(module.item.state_dict()["weight"], torch.eye(9))
