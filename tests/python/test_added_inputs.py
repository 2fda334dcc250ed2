"""Models with statistics and knots outside the engine: in pickles, in ONNX, and as twins."""

import copy
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from skorch.callbacks import EpochTimer
from torch import nn

import shoal
from modules import make_frame, make_rich_frame, make_trainer
from onnx_files import onnx_outputs
from shoal import preprocessing
from shoal.model import ctr
from shoal.sklearn import NeuralNetClassifier

STATISTICS = ["all", "pairs", "user+age", "user+item_id+price"]
MODEL = ctr.DeepFM(dnn_hidden_units=(8,), knots=4, statistics=STATISTICS)


def make_rows(count=600, seed=0):
    """Most shops are rare, and another seed has some of its own."""
    rows = make_rich_frame(count, seed)
    rows["shop"] = [f"s{each}" for each in np.random.default_rng(seed).zipf(1.3, count) % 300]
    rows.loc[3::13, "age"] = np.nan
    return rows


def train(model=MODEL, rows=None, **arguments):
    defaults = {"loss_fn": None, "optimizer_args": {"lr": 0.02}, "keep_ids": True}
    return make_trainer(model, make_rows() if rows is None else rows, **{**defaults, **arguments}).run().model


def twin_predictions(model, rows):
    with torch.no_grad():
        return model.to_torch()(**model.to_tensors(rows)).numpy()


@pytest.fixture(scope="module")
def model():
    return train()


@pytest.fixture(scope="module")
def rows():
    """Some were trained on, and others have new ids, new pairs, and numbers beyond the ends."""
    rows = pd.concat([make_rows()[:200], make_rows(200, seed=1)], ignore_index=True)
    rows.loc[[0, 1, 2], "price"] = -1e30, 1e30, np.nan
    return rows


def test_onnx_has_the_inputs_of_a_plain_model_and_predicts_as_the_engine(model, rows):
    expected = model.predict(rows)
    assert expected.std() > 0.1
    model.export_onnx("model.onnx")
    np.testing.assert_allclose(onnx_outputs("model.onnx", rows)["prediction"], expected, atol=1e-5)
    train(ctr.DeepFM(), epochs=1).export_onnx("plain.onnx")
    own, plain = (onnxruntime.InferenceSession(path).get_inputs() for path in ("model.onnx", "plain.onnx"))
    assert list(map(str, own)) == list(map(str, plain))


@pytest.mark.parametrize(
    "arguments",
    [
        {"dataset_options": {"min_count": 3}},
        {"admit_after": 4},
        {"preprocessor": preprocessing.Vocabulary(["shop", "user"], 60)},
        {"preprocessor": preprocessing.Chain(preprocessing.Log(), preprocessing.StandardScaler())},
        {"preprocessor": preprocessing.Chain(preprocessing.SimpleImputer(), preprocessing.QuantileBuckets("age", 4))},
    ],
    ids=["rare ids", "ids without rows", "vocabulary", "rounded steps", "imputed and bucketed"],
)
def test_onnx_finds_the_statistics_of_what_the_steps_and_the_table_leave(arguments, rows):
    model = train(**arguments)
    model.export_onnx("model.onnx")
    np.testing.assert_allclose(onnx_outputs("model.onnx", rows)["prediction"], model.predict(rows), atol=1e-5)


@pytest.mark.parametrize("columns", [["price", "age"], ["user", "item_id"]])
def test_onnx_has_the_statistics_of_one_kind_of_column_for_several_labels(columns, rows):
    data = make_rows().assign(kind=lambda each: each["item_id"] % 3)[[*columns, "label", "kind"]]
    model = ctr.MMoE(dnn_hidden_units=(8,), task=["binary", "multiclass"], statistics=["all", "+".join(columns)])
    model = train(model, data, dataset_options={"label_column": ["label", "kind"]})
    model.export_onnx("model.onnx")
    outputs, expected = onnx_outputs("model.onnx", rows), model.predict(rows)
    np.testing.assert_allclose(outputs["prediction_label"], expected["label"], atol=1e-5)
    np.testing.assert_allclose(outputs["probability_kind"], expected["kind"], atol=1e-5)


def test_statistics_hold_in_a_pickle_and_for_single_rows(model, rows):
    expected = model.predict(rows)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(rows), expected)
    assert [model.predict_row(row) for row in rows.to_dict("records")] == pytest.approx(expected, abs=1e-5)


def test_the_tensors_of_training_rows_come_with_a_note_also_without_labels(model, capsys):
    for data in (make_rows(), make_rows()[:100].drop(columns="label")):
        model.to_tensors(data)
        assert "the model was trained on about" in capsys.readouterr().err
    model.to_tensors(make_rows(seed=1))
    assert capsys.readouterr().err == ""


def test_the_twin_predicts_as_the_engine_and_refuses_the_plain_dense_columns(model, rows):
    rows = rows[200:]
    np.testing.assert_allclose(twin_predictions(model, rows)[:, 0], model.predict(rows), atol=1e-5)
    twin, tensors = pickle.loads(pickle.dumps(model.to_torch())), model.to_tensors(rows)
    with pytest.raises(shoal.InputError, match=r"dense values in a row, but it got 2\. .*to_tensors"):
        twin(tensors["dense"][:, :2], tensors["keys"])


def test_the_twin_trains_as_the_engine_does(rows):
    sgd = {"optimizer": "sgd", "optimizer_args": {"lr": 0.05}, "epochs": 1}
    with pytest.warns(shoal.ShoalWarning, match="twin trains"):
        twin = train(**sgd, scheduler=torch.optim.lr_scheduler.ExponentialLR, scheduler_args={"gamma": 1})
    np.testing.assert_allclose(twin.predict(rows), train(**sgd).predict(rows), atol=1e-4)


def test_a_trained_twin_trains_further_with_its_knots_and_is_saved_with_its_statistics(model, rows):
    rows = rows[200:]
    further = train(model.to_torch(), make_rows(seed=2), keep_ids=False, out="further")
    before, after = (each.to_tensors(rows)["dense"] for each in (model, further))
    torch.testing.assert_close(after[:, -2:], before[:, -2:])
    assert not torch.equal(after[:, 2:-2], before[:, 2:-2])
    assert further.evaluate(rows)["auc"] > 0.75
    loaded = shoal.load("further", model.to_torch())
    np.testing.assert_array_equal(loaded.predict(rows), further.predict(rows))
    np.testing.assert_array_equal(copy.deepcopy(further).predict(rows), further.predict(rows))


def test_a_new_twin_within_a_module_gets_its_knots_and_statistics():
    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            dense, sparse = map(shoal.DenseFeat, ["age", "price"]), map(shoal.SparseFeat, ["user", "item_id"])
            self.twin = shoal.torch.LR(list(dense), list(sparse), knots=4, statistics="item_id")

        def forward(self, dense, keys):
            return self.twin(dense, torch.zeros_like(keys))

    # Without its keys, the module knows an item only by its statistics.
    model = train(Wrapper, make_frame(600), keep_ids=False)
    assert model.to_tensors(make_frame(seed=1))["dense"].shape == (200, 6)
    assert model.evaluate(make_frame(seed=1))["auc"] > 0.75


def test_under_skorchs_callbacks_a_training_row_does_not_see_its_own_label():
    rng = np.random.default_rng(0)
    X, noise = pd.DataFrame({"user": [f"u{i}" for i in rng.integers(0, 300, 600)]}), rng.integers(0, 2, 600)
    net = NeuralNetClassifier(ctr.LR(statistics="user"), optimizer="sgd", lr=0.5, max_epochs=2, verbose=False)
    with pytest.warns(shoal.ShoalWarning, match="twin trains"):
        net.set_params(callbacks=[EpochTimer()]).fit(X, noise)
    assert net.history[-1, "train_loss"] > 0.65
