"""`Auto` in the trainer, the estimators and searches, and what scripts do with the folder of its run."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.metrics import log_loss
from skorch.callbacks import EpochTimer

import shoal
from modules import make_frame
from onnx_files import onnx_outputs
from shoal import tune
from shoal.model import ctr
from shoal.sklearn import NeuralNetClassifier, NeuralNetRegressor
from shoal.sklearn._arrays import fixed_split
from support import command_json, snapshot

TRAIN, VALID = make_frame(1000), make_frame(500, seed=1)


def make_trainer(module=ctr.Auto, **arguments):
    defaults = {"dataset": {"train": TRAIN, "validation": VALID}, "epochs": 1, "verbose": False}
    return shoal.NeuralNetTrainer(module, **{**defaults, **arguments})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("auto")
    TRAIN.to_csv(folder / "train.csv", index=False)
    VALID.to_csv(folder / "valid.csv", index=False)
    data = folder / "train.csv", "--valid", folder / "valid.csv"
    report = command_json("train", *data, "--model", "auto", "--epochs", 2, "--keep-ids", "--out", folder / "run")
    return folder / "run", report


def test_it_chooses_and_trains_as_the_command_does_and_says_what_it_chose(run, capsys):
    folder, report = run
    results = make_trainer(epochs=2, keep_ids=True, out="run", verbose=True).run()
    assert results.auto_choice == report["auto"]
    assert len(results.auto_choice["trials"]) > 1
    assert results.auto_choice["flags"] in capsys.readouterr().err
    np.testing.assert_array_equal(results.model.predict(VALID), shoal.load(folder).predict(VALID))
    assert make_trainer(ctr.LR).run().auto_choice is None


def test_what_is_given_is_not_chosen_even_if_it_is_the_default():
    model = ctr.Auto(dnn_hidden_units=(256, 128), statistics=[])
    arguments = {"average": 0, "calibrate": False, "optimizer": "adam"}
    results = make_trainer(model, module_params={"knots": 0}, **arguments).run()
    flags = set(results.auto_choice["flags"].split())
    assert "--rare-decay" in flags
    assert not flags & {"--hidden", "--statistics", "--knots", "--average", "--calibrate", "--lr"}
    assert results.model.to_tensors(VALID)["dense"].shape == (500, 2)
    assert results.model._engine.options.hidden == [256, 128]


def test_its_run_resumes_as_auto_and_as_a_deepfm_and_its_batches_suit_the_choice():
    whole = make_trainer(epochs=2, out="whole", keep_checkpoints=9).run()
    first = min(Path("whole/checkpoints").glob("step-*"))
    for module in (ctr.Auto, ctr.DeepFM):
        resumed = make_trainer(module, epochs=2, out=module.__name__).run(first)
        assert resumed.report["resumed_at"] < whole.report["steps"]
        assert resumed.auto_choice == whole.auto_choice
        assert snapshot(f"{module.__name__}/model") == snapshot("whole/model")
    inputs, labels = next(make_trainer(epochs=2).batches())
    assert whole.model.to_torch()(**inputs).shape == (len(labels), 1)


def test_what_needs_pytorch_and_unknown_names_are_refused():
    with pytest.raises(shoal.InputError, match=r"Auto trains only in the engine, which lacks the loss L1Loss"):
        make_trainer(loss_fn=torch.nn.L1Loss()).run()
    with pytest.raises(shoal.InputError, match="Auto trains only in the engine, which lacks skorch's callbacks"):
        NeuralNetClassifier(ctr.Auto, callbacks=[EpochTimer()]).fit(TRAIN, "label")
    with pytest.raises(shoal.InputError, match=r"such as shoal\.model\.ctr\.Auto"):
        make_trainer("auto")
    with pytest.raises(shoal.InputError, match=r"no Auto argument 'knot'\. Did you mean 'knots'"):
        make_trainer(module_params={"knot": 8})


def test_an_estimator_keeps_the_model_with_the_least_loss():
    """The labels are noise, so the model overfits. An epoch is one step, so the history has every validation."""
    random = np.random.default_rng(0)
    X, y = random.normal(size=(200, 10)), random.integers(2, size=200)
    net = NeuralNetClassifier(ctr.Auto, max_epochs=30, batch_size=200, lr=0.03, verbose=False).fit(X, y)
    losses = [record["valid_loss"] for record in net.history]
    held = fixed_split(y, net.train_split, net._seed, by_class=True)[1]
    assert log_loss(y[held], net.predict_proba(X[held])) == pytest.approx(min(losses), abs=1e-5)
    assert losses[-1] > min(losses) + 0.01


def test_an_estimator_can_be_cloned_pickled_and_trained_further():
    X, y = TRAIN.drop(columns="label"), TRAIN["label"]
    net = clone(NeuralNetClassifier(ctr.Auto(), module__embedding_dim=4, max_epochs=2, verbose=False)).fit(X, y)
    assert "--knots" in net.auto_choice_["flags"]
    assert net.score(VALID[X.columns], VALID["label"]) > 0.8
    restored = pickle.loads(pickle.dumps(net))
    np.testing.assert_array_equal(restored.predict_proba(X), net.predict_proba(X))
    later = make_frame(1000, seed=2)
    assert restored.partial_fit(later[X.columns], later["label"]).auto_choice_ == net.auto_choice_
    assert len(restored.history) == 4
    assert restored.model_.export_vectors("user", X)[1].shape == (12, 4)
    assert NeuralNetRegressor(ctr.Auto, max_epochs=3, verbose=False).fit(X, y).score(X, y) > 0.3


def test_a_search_compares_it_with_other_models():
    space = {"module": tune.grid_search([ctr.LR, ctr.Auto])}
    plain, chosen = tune.Tuner(make_trainer(), space, tune.TuneConfig(metric="valid_logloss"), verbose=False).fit()
    assert plain.auto_choice is None
    assert chosen.auto_choice == make_trainer().run().auto_choice
    assert chosen.model.evaluate(VALID)["logloss"] == pytest.approx(chosen.metrics["valid_logloss"], abs=1e-6)


def test_the_folder_of_its_run_serves_as_that_of_a_deepfm(run):
    model = shoal.load(run[0])
    expected = model.predict(VALID)
    assert repr(model) == "<shoal Model: deepfm, 20 ids>"
    assert model.export_vectors("user")[1].shape == (12, 8)
    assert model.predict_row(VALID.iloc[0].to_dict()) == pytest.approx(expected[0], abs=1e-5)
    assert model.evaluate(VALID, importance=True)["importance"][0]["column"] == "item_id"
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(VALID), expected)
    model.export_onnx("model.onnx")
    np.testing.assert_allclose(onnx_outputs("model.onnx", VALID)["prediction"], expected, atol=1e-5)
    twin, tensors = model.to_torch(), model.to_tensors(VALID)
    assert isinstance(twin, shoal.torch.DeepFM)
    np.testing.assert_allclose(twin(tensors["dense"], tensors["keys"]).detach()[:, 0], expected, atol=1e-5)
    for module, start in ((ctr.DeepFM, run[0]), (ctr.Auto, run[0]), (twin, None)):
        further = make_trainer(module, dataset={"train": make_frame(500, seed=2)}, warm_start=start).run()
        assert further.model.evaluate(VALID)["auc"] > 0.75


def test_a_warm_start_that_names_the_sizes_of_a_plain_deepfm_keeps_its_own(run):
    expected = make_trainer(ctr.DeepFM, warm_start=run[0]).run().model.predict(VALID)
    with pytest.warns(shoal.ShoalWarning, match="keeps its own dnn_hidden_units"):
        named = make_trainer(ctr.DeepFM, module_params={"dnn_hidden_units": (256, 128)}, warm_start=run[0]).run()
    np.testing.assert_array_equal(named.model.predict(VALID), expected)
