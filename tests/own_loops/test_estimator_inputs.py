"""An estimator's rows as frames and as arrays, and their weights."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import torch
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from skorch.callbacks import Callback
from torch import nn

import shoal
from shoal.model.ctr import LR
from shoal.sklearn import NeuralNetClassifier, NeuralNetRegressor
from shoal.sklearn._arrays import fixed_split

_random = np.random.default_rng(0)
FRAME = pd.DataFrame(_random.normal(size=(200, 2)), columns=["a", "b"])
# The two halves contradict each other, and the weights say which of them counts.
IS_FIRST = np.arange(200) % 2 == 0
Y = ((FRAME["a"] > 0) == IS_FIRST).to_numpy()
WEIGHTS = np.where(IS_FIRST, 20.0, 1.0)


def linear(n_features, n_outputs):
    return nn.Linear(n_features, n_outputs)


def classifier(module=LR, **arguments):
    return NeuralNetClassifier(module, **{"lr": 0.1, "max_epochs": 3, "batch_size": 32, "verbose": False, **arguments})


def test_a_built_in_model_takes_an_array_after_a_frame_and_the_reverse():
    net = classifier().fit(FRAME, Y)
    expected = net.predict_proba(FRAME)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        np.testing.assert_array_equal(net.predict_proba(FRAME.to_numpy()), expected)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert len(net.partial_fit(FRAME.to_numpy(), Y).history) == 6
    for unnamed in (FRAME.to_numpy(), pd.DataFrame(FRAME.to_numpy())):
        net = classifier().fit(unnamed, Y)
        np.testing.assert_array_equal(net.predict_proba(FRAME.to_numpy()), expected)
        with pytest.warns(UserWarning, match="X has feature names"):
            np.testing.assert_array_equal(net.predict_proba(FRAME), expected)


def test_a_file_is_read_with_the_dataset_options():
    frame = FRAME.assign(country=np.where(Y, "NA", ""), y=np.where(Y, "yes", "no"))
    frame.to_csv("rows.csv", index=False)
    net = classifier(dataset_options={"na": ["-"]}).fit("rows.csv", "y")
    assert net.predict(pl.from_pandas(frame.drop(columns="y"))).tolist() == frame["y"].tolist()


@pytest.mark.filterwarnings("ignore:skorch's callbacks need PyTorch")
@pytest.mark.parametrize(
    "arguments",
    [{"module": LR}, {"module": LR, "callbacks": [Callback()]}, {"module": linear, "num_workers": 2}],
    ids=["engine", "twin", "module"],
)
def test_weights_count_in_training_and_validation_and_their_scale_does_not(arguments):
    net = classifier(**arguments, max_epochs=6).fit(FRAME, Y, sample_weight=WEIGHTS)
    assert net.score(FRAME[IS_FIRST], Y[IS_FIRST]) > 0.85
    scores, held = net.predict_proba(FRAME), fixed_split(Y, 0.2, 0, True)[1]
    loss = log_loss(Y[held], scores[held], sample_weight=WEIGHTS[held])
    assert net.history[-1]["valid_loss"] == pytest.approx(loss, abs=1e-4)
    scaled = classifier(**arguments, max_epochs=6).fit(FRAME, Y, sample_weight=list(WEIGHTS / 1024))
    np.testing.assert_allclose(scaled.predict_proba(FRAME), scores, atol=1e-4)


@pytest.mark.parametrize(
    "criterion",
    [
        nn.CrossEntropyLoss(torch.tensor([1.0, 3.0])),
        nn.CrossEntropyLoss(reduction="sum"),
        nn.functional.cross_entropy,
        lambda output, targets: -output.log_softmax(1).gather(1, targets[:, None]),
    ],
)
def test_equal_weights_change_no_criterion(criterion):
    net = classifier(linear, criterion=criterion, optimizer="sgd", lr=0.01, max_epochs=1)
    expected = net.fit(FRAME, Y).predict_proba(FRAME)
    np.testing.assert_allclose(
        net.fit(FRAME, Y, sample_weight=np.full(200, 3)).predict_proba(FRAME), expected, atol=1e-5
    )


def test_weights_reach_a_regressor_through_routing_and_may_come_in_some_calls_only():
    net, y = NeuralNetRegressor(LR, lr=0.1, max_epochs=3, batch_size=32, verbose=False), IS_FIRST * 1.0
    with sklearn.config_context(enable_metadata_routing=True):
        make_pipeline(net.set_fit_request(sample_weight=True)).fit(FRAME, y, sample_weight=WEIGHTS)
    assert net.predict(FRAME).mean() > 0.8
    assert net.partial_fit(FRAME, y).predict(FRAME).mean() < 0.7
    assert net.fit(FRAME, y).partial_fit(FRAME, y, sample_weight=WEIGHTS).predict(FRAME).mean() > 0.8


def test_rows_to_predict_need_no_weight_column():
    expected = classifier().fit(FRAME, Y, sample_weight=WEIGHTS).predict_proba(FRAME)
    weighted = FRAME.assign(w=WEIGHTS)[["a", "w", "b"]]
    net = classifier(dataset_options={"weight_column": "w"}).fit(weighted, Y)
    for X in (weighted, FRAME, FRAME.to_numpy()):
        np.testing.assert_allclose(net.predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "given", "message"),
    [
        ({}, {"sample_weight": WEIGHTS[1:]}, "a number for each of 200 rows"),
        ({}, {"sample_weight": -WEIGHTS}, "is -20.0 in row 0"),
        ({}, {"sample_weight": WEIGHTS * 0}, "zero in all training rows"),
        ({}, {"sample_weights": WEIGHTS}, "Did you mean 'sample_weight'"),
        ({"dataset_options": {"weight_column": "b"}}, {"sample_weight": WEIGHTS}, "Pass only one"),
        ({"module": linear, "criterion": lambda output, _: output.mean()}, {"sample_weight": WEIGHTS}, "for each row"),
    ],
)
def test_weights_that_cannot_count_are_refused(arguments, given, message):
    with pytest.raises(shoal.ShoalError, match=message):
        classifier(**arguments).fit(FRAME, Y, **given)
