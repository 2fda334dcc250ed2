"""shoal.sklearn."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from skorch import callbacks as skorch
from torch import nn

import shoal
from labelled_rows import KINDS, LABELS, SMALL, make_visits
from loops import die_once, flat, rank
from shoal.model import ctr
from shoal.sklearn import NeuralNetClassifier, NeuralNetRegressor
from shoal.sklearn._arrays import fixed_split
from support import ROOT

X, Y = make_classification(301, 6, n_informative=4, n_classes=3, class_sep=2, random_state=0)


class Net(nn.Module):
    def __init__(self, n_features, n_outputs, hidden=16, last=nn.Identity):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(n_features, hidden), nn.Tanh(), nn.Linear(hidden, n_outputs), last())

    def forward(self, features):
        return self.layers(features)


def classifier(module=Net, **arguments):
    usual = {"lr": 0.03, "max_epochs": 4, "batch_size": 32, "num_workers": 2, "verbose": False}
    return NeuralNetClassifier(module, **{**usual, **arguments})


EXCUSED = {
    "check_methods_subset_invariance": "on some CPUs, float32 products change by more than 1e-7 with a batch's size",
    "check_methods_sample_order_invariance": "the same, with a row's place in its batch",
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning", "ignore::shoal.ShoalWarning")
@pytest.mark.parametrize("kind", [NeuralNetClassifier, NeuralNetRegressor])
@pytest.mark.parametrize("module", [Net, ctr.FNN])
def test_scikit_learns_checks_pass(kind, module):
    estimator = kind(module, lr=0.03, max_epochs=15, batch_size=64, verbose=False)
    results = check_estimator(estimator, expected_failed_checks=EXCUSED, on_fail=None)
    assert {each["check_name"]: repr(each["exception"]) for each in results if each["status"] == "failed"} == {}
    assert sum(each["status"] == "passed" for each in results) > 45


def test_it_works_in_a_pipeline_a_search_a_clone_and_a_pickle():
    labels = np.array(["a", "b", "c"])[Y]
    pipeline = make_pipeline(StandardScaler(), classifier(module__hidden=8))
    grid = {"neuralnetclassifier__lr": [1e-6, 0.03], "neuralnetclassifier__module__hidden": [32]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, labels)
    best = search.best_estimator_[-1]
    assert (best.lr, best.module_.layers[0].out_features, best.classes_.tolist()) == (0.03, 32, ["a", "b", "c"])
    assert search.score(X, labels) > 0.85
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict_proba(X), search.predict_proba(X))
    assert clone(best).get_params() == best.get_params()
    assert not hasattr(clone(best), "history")


class Several(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(2, 4), nn.Linear(5, 4)

    def forward(self, amount, shop):
        return self.head(torch.cat([amount.reshape(-1, 1), self.table(shop.reshape(-1))], 1))


def test_a_module_with_several_inputs_learns_four_classes_from_a_list_a_dict_or_a_frame():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"amount": random.normal(size=400), "shop": random.integers(0, 2, 400)})
    labels = (frame["amount"] > 0) * 2 + frame["shop"]
    forms = [frame, dict(frame), [frame[["amount"]], frame["shop"].to_numpy()]]
    nets = [classifier(Several, lr=0.1, max_epochs=8).fit(each, labels) for each in forms]
    assert nets[0].score(frame, labels) > 0.95
    for net, form in zip(nets, forms, strict=True):
        np.testing.assert_array_equal(net.predict_proba(form), nets[0].predict_proba(frame))
    by_name = classifier(Several, lr=0.1, max_epochs=8).fit(frame.assign(kind=labels), "kind")
    np.testing.assert_array_equal(by_name.predict(frame), nets[0].predict(frame))


def test_neither_the_workers_nor_a_softmax_nor_two_calls_change_the_model():
    one = classifier(num_workers=1, batch_size=30).fit(X, Y)
    assert one.history[0, "batches", :, "train_batch_size"] == [30] * 8 + [1]
    for other in (
        classifier(num_workers=3, batch_size=30).fit(X, Y),
        classifier(batch_size=30, module__last=lambda: nn.Softmax(1)).fit(X, Y),
        classifier(batch_size=30, module__last=lambda: nn.Softmax(1), criterion=nn.NLLLoss).fit(X, Y),
        classifier(batch_size=30, max_epochs=2).fit(X, Y).partial_fit(X, Y),
    ):
        np.testing.assert_allclose(other.predict_proba(X), one.predict_proba(X), atol=1e-4)
        np.testing.assert_allclose(other.history[:, "valid_loss"], one.history[:, "valid_loss"], atol=1e-4)


def test_a_new_rate_counts_in_the_next_call():
    net = classifier(optimizer="sgd", max_epochs=1).fit(X, Y)
    before = flat(net.module_)
    assert torch.equal(flat(net.set_params(lr=0.0).partial_fit(X, Y).module_), before)


def test_skorchs_scoring_sees_all_validation_rows_and_its_early_stopping_restores_the_best():
    callbacks = [
        skorch.EpochScoring("f1_macro", lower_is_better=False),
        skorch.EpochScoring("f1_macro", name="again", use_caching=False),
        skorch.EpochScoring("accuracy", name="train_acc", on_train=True),
        skorch.EarlyStopping("dur", patience=2, threshold=9, load_best=True),
        skorch.Checkpoint("valid_loss_best", dirname="best"),
    ]
    net = classifier(callbacks=callbacks, max_epochs=9).fit(X, Y)
    _, held = fixed_split(Y, 0.2, 0, True)
    assert (len(net.history), dict(net.callbacks_)["EarlyStopping"].misses_) == (3, 2)
    assert net.history[0, "f1_macro"] == f1_score(Y[held], net.predict(X[held]), average="macro")
    assert net.history[:, "again"] == net.history[:, "f1_macro"]
    assert net.history[-1, "train_acc"] * 241 == pytest.approx(round(net.history[-1, "train_acc"] * 241))
    assert Path("best/params.pt").exists()


def test_skorchs_scheduler_and_clipping_act_on_the_summed_gradients():
    def fitted(workers, limit):
        callbacks = [("rate", skorch.LRScheduler("StepLR", step_size=1, gamma=0.5)), skorch.GradientNormClipping(1)]
        arguments = {"callbacks__GradientNormClipping__gradient_clip_value": limit, "num_workers": workers}
        return classifier(optimizer=torch.optim.SGD, lr=1, callbacks=callbacks, **arguments).fit(X, Y)

    clipped = fitted(2, 0.05)
    assert clipped.history[:, "event_lr"] == [1, 0.5, 0.25, 0.125]
    torch.testing.assert_close(flat(clipped.module_), flat(fitted(1, 0.05).module_), atol=1e-5, rtol=0)
    assert not torch.allclose(flat(clipped.module_), flat(fitted(2, 99).module_), atol=0.01)


class Mortal(shoal.Callback):
    def on_step_end(self, step):
        if (step.epoch, rank()) == (3, 1):
            die_once()


def test_a_checkpoint_and_a_lost_worker_lead_to_the_same_bits():
    scheduler = skorch.LRScheduler("StepLR", step_size=1, gamma=0.5)
    whole = classifier(callbacks=[scheduler]).fit(X, Y)
    classifier(callbacks=[scheduler], max_epochs=2, out="run").fit(X, Y)
    resumed = classifier(callbacks=[scheduler]).fit(X, Y, checkpoint="run")
    with pytest.warns(shoal.ShoalWarning, match="rank 1 is lost: .* The run goes on"):
        survived = classifier(callbacks=[scheduler, Mortal()], out="other").fit(X, Y)
    for net in (resumed, survived):
        assert torch.equal(flat(net.module_), flat(whole.module_))
        assert net.history[:, "event_lr"] == whole.history[:, "event_lr"]


def test_the_stored_run_of_an_estimator_opens():
    net = classifier(max_epochs=2, module__hidden=2).fit(X, Y, checkpoint=ROOT / "tests/fixtures/format-4/estimator")
    assert [record["train_batch_count"] for record in net.history] == [1, 8]


def test_a_builtin_model_takes_raw_rows_goes_on_and_trains_as_its_twin_for_skorch(clicks):
    frame = pd.read_csv(clicks)
    rows, labels = frame.drop(columns="label"), frame["label"].map({0: "no", 1: "yes"})
    arguments = {"lr": None, "max_epochs": 1, "batch_size": 256, "module__dnn_hidden_units": (16,)}
    net = classifier(ctr.DeepFM, **arguments).partial_fit(rows, labels)
    first = roc_auc_score(labels, net.predict_proba(rows)[:, 1])
    net = pickle.loads(pickle.dumps(net.partial_fit(rows, labels)))
    assert roc_auc_score(labels, net.predict_proba(rows)[:, 1]) > first > 0.65
    assert (net.history[:, "epoch"], set(net.predict(rows))) == ([1, 2], {"no", "yes"})
    np.testing.assert_allclose(net.model_.predict(rows), net.predict_proba(rows)[:, 1])

    twin = classifier(ctr.DeepFM, callbacks=[skorch.EpochScoring("roc_auc")], **arguments)
    with pytest.warns(shoal.ShoalWarning, match="twin trains"):
        twin.fit(clicks, "label")
    _, held = fixed_split(frame["label"].to_numpy(), 0.2, 0, True)
    auc = roc_auc_score(labels[held], twin.predict_proba(rows)[held, 1])
    assert twin.history[-1, "roc_auc"] == pytest.approx(auc, abs=1e-4)
    assert auc > 0.55


def test_a_builtin_model_learns_many_classes_of_which_the_first_rows_lack_one():
    frame = make_visits()
    rows, kinds = frame.drop(columns=LABELS), frame["kind"]
    net, early = classifier(ctr.DeepFM(**SMALL)), kinds != KINDS[0]
    net.partial_fit(rows[early], kinds[early], classes=KINDS).partial_fit(rows, kinds)
    assert (net.classes_.tolist(), net.score(rows, kinds)) == (KINDS, 1)
    np.testing.assert_allclose(net.predict_proba(rows), net.model_.predict(rows), atol=1e-6)

    twin = classifier(ctr.DeepFM(**SMALL), callbacks=[skorch.EpochScoring("accuracy")], num_workers=1)
    with pytest.warns(shoal.ShoalWarning, match="twin trains"):
        twin.fit(rows, kinds)
    assert (twin.history[-1, "accuracy"], twin.score(rows, kinds)) == (1, 1)


def test_a_builtin_model_takes_several_columns_of_y():
    frame = make_visits().drop(columns=["buy", "chance", "watch"])
    rows = frame.drop(columns=["kind", "click"])
    net = pickle.loads(pickle.dumps(classifier(ctr.MMoE(**SMALL)).fit(frame, ["kind", "click"])))
    assert [each.tolist() for each in net.classes_] == [KINDS, [0, 1]]
    assert [each.shape for each in net.predict_proba(rows)] == [(600, 3), (600, 2)]
    assert ((net.predict(rows) == frame[["kind", "click"]]).mean() > 0.85).all()
    with pytest.raises(shoal.InputError, match="y has 3 columns, but had 2"):
        net.partial_fit(rows, frame[["kind", "click", "click"]])

    targets = make_visits()[["watch", "chance"]]
    regressor = NeuralNetRegressor(ctr.MMoE(**SMALL), lr=0.03, batch_size=32, verbose=False).fit(rows, targets)
    assert regressor.score(rows, targets) > 0.95


@pytest.mark.parametrize(
    ("arguments", "labels", "message"),
    [
        ({"max_epoch": 1}, Y, "Did you mean 'max_epochs'"),
        ({"modul__hidden": 1}, Y, "Did you mean 'module__hidden'"),
        ({"device": "cpu"}, Y, "skorch's. For GPUs, pass use_gpu"),
        ({"iterator_train__shuffle": True}, Y, "skorch's. Pass shuffle"),
        ({"module__n_outputs": 5}, Y, "gives 5 values for a row, but y has 3 classes"),
        ({"module": ctr.LR}, np.c_[Y, Y * 0 + 2], "column 1 of y has only 1 class"),
        ({"module": ctr.LR, "callbacks": [skorch.EpochTimer()]}, np.c_[Y, Y], "cannot be used with several columns"),
        ({"train_split": 5}, Y, "train_split must be"),
        ({"callbacks": [print]}, Y, "there is no callback"),
        ({}, Y[1:], "X has 301 rows, but y has 300"),
        ({}, "label", "has no column of that name"),
    ],
)
def test_misuse_is_named(arguments, labels, message):
    with pytest.raises(shoal.InputError, match=message):
        classifier(**arguments).fit(X, labels)
