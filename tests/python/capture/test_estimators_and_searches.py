"""The estimators and the searches take `compile` too."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.datasets import make_classification, make_regression
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import EpochScoring
from torch import nn

import shoal
from modules import Net, make_frame, make_trainer
from shoal import tune
from shoal.sklearn import NeuralNetClassifier, NeuralNetRegressor
from shoal.torch._capture.capture import Capture

# One batch has all rows, so their order makes no difference.
SGD = {"optimizer": torch.optim.SGD, "lr": 0.1, "max_epochs": 8, "batch_size": 400, "verbose": False}


def network(n_features, n_outputs, hidden=8, last=nn.Identity):
    return nn.Sequential(nn.Linear(n_features, hidden), nn.Tanh(), nn.Linear(hidden, n_outputs), last())


def fit_both_ways(kind, module, X, y, **arguments):
    captured, eager = (kind(module, compile=each, **SGD, **arguments).fit(X, y) for each in (True, False))
    assert "captured" in repr(captured.model_)
    assert not hasattr(eager, "model_")
    np.testing.assert_allclose(captured.history[:, "valid_loss"], eager.history[:, "valid_loss"], atol=1e-4)
    return captured, eager


@pytest.mark.parametrize(
    ("classes", "arguments"),
    [
        (3, {}),
        (2, {"module__last": lambda: nn.Softmax(1)}),
        (2, {"module__n_outputs": 1}),
        (2, {"module__n_outputs": 1, "module__last": nn.Sigmoid, "num_workers": 2}),
    ],
)
def test_a_classifier_ends_as_in_pytorch(classes, arguments):
    X, y = make_classification(300, 6, n_informative=4, n_classes=classes, random_state=0)
    captured, eager = fit_both_ways(NeuralNetClassifier, network, X, np.array(list("xyz"))[y], **arguments)
    np.testing.assert_allclose(captured.predict_proba(X), eager.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("targets", [1, 3])
def test_a_regressor_ends_as_in_pytorch_and_goes_on_after_a_pickle(targets):
    X, y = make_regression(300, 5, n_targets=targets, random_state=0)
    captured, eager = fit_both_ways(NeuralNetRegressor, network, X, y / 100)
    later = pickle.loads(pickle.dumps(captured)).partial_fit(X, y / 100)
    np.testing.assert_allclose(later.predict(X), eager.partial_fit(X, y / 100).predict(X), atol=1e-4)
    assert len(later.history) == 16


def test_the_columns_that_a_module_looks_up_are_ids_and_its_model_takes_them_by_name():
    class ByName(Net):
        def forward(self, price, user, age, item_id):
            return super().forward(torch.stack([price, age], 1) / 50, user, item_id)

    rows = make_frame(300)
    X = rows[["price", "user", "age", "item_id"]].assign(user=rows["user"].str[1:].astype(int))
    captured, eager = fit_both_ways(NeuralNetClassifier, ByName, X, rows["label"])
    np.testing.assert_allclose(captured.model_.predict(X), eager.predict_proba(X)[:, 1], atol=1e-4)


def test_what_needs_pytorch_raises_or_falls_back():
    X, y = make_classification(100, 6, random_state=0)
    arguments = {**SGD, "callbacks": [EpochScoring("f1")]}
    with pytest.raises(shoal.InputError, match="because skorch's callbacks need PyTorch"):
        NeuralNetClassifier(network, compile=True, **arguments).fit(X, y)
    assert "f1" in NeuralNetClassifier(network, compile="auto", **arguments).fit(X, y).history[-1]


def test_scikit_learns_search_passes_the_argument_on():
    X, y = make_classification(200, 6, random_state=0)
    search = GridSearchCV(NeuralNetClassifier(network, compile=True, **SGD), {"module__hidden": [2, 8]}, cv=2)
    assert "captured" in repr(search.fit(X, y).best_estimator_.model_)


def test_a_search_captures_once_for_each_shape_and_each_trial_ends_like_a_run(monkeypatch):
    def counted(capture, *arguments):
        with open("captures", "a") as file:
            file.write("x")
        return lower(capture, *arguments)

    def trainer_for(**arguments):
        return make_trainer(Net, data, compile=True, optimizer="sgd", seed=0, **arguments)

    lower, data = Capture.lower, {"train": make_frame(), "validation": make_frame(60, seed=1)}
    monkeypatch.setattr(Capture, "lower", counted)
    space = {
        "module_params": {"middle": tune.grid_search([nn.Identity, nn.LayerNorm])},
        "optimizer_args": {"lr": tune.grid_search([0.01, 0.1, 0.3])},
    }
    trials = tune.Tuner(trainer_for(), space, out="search", verbose=False).fit()
    assert Path("captures").read_text() == "xx"
    for trial in trials:
        expected = trainer_for(**trial.config).run().model.predict(data["validation"])
        np.testing.assert_allclose(trial.model.predict(data["validation"]), expected, atol=1e-6)
    assert "captured" in repr(shoal.load("search"))
