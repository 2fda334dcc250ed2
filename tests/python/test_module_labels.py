"""Users' own modules with several labels, or with classes."""

import copy
import pickle

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score
from torch import nn
from torch.nn import functional

import shoal
from modules import Net, assert_same_weights, make_frame, make_trainer, plain_loop

LABELS, TASKS = ["label", "spend", "kind"], ["binary", "regression", "multiclass"]
SGD = {"optimizer": "sgd", "optimizer_args": {"lr": 0.2}, "use_early_stopping": False}
ADAM = {"optimizer": "adam", "optimizer_args": {"lr": 0.05}, "epochs": 3}


def labelled_frame(rows=200, seed=0):
    frame = make_frame(rows, seed)
    frame["spend"] = frame["price"] / 20 - 1
    frame["kind"] = np.array(["a", "b", "c"])[frame["item_id"] % 3]
    frame.loc[::3, "spend"] = np.nan
    frame.loc[1::5, "kind"] = None
    return frame


def two_labels(rows=200):
    frame = make_frame(rows)
    return frame.assign(cheap=(frame["price"] < 15).astype(float).mask(frame.index % 4 == 0))


class Tasks(Net):
    """Returns a probability, a value and the logits of three classes, in one of the forms that a module may use."""

    def __init__(self, form="matrix"):
        super().__init__(outputs=5)
        self.form = form

    def forward(self, dense, user, item_id):
        output = super().forward(dense, user, item_id)
        parts = output[:, 0].sigmoid(), output[:, 1:2], output[:, 2:]
        if self.form == "dict":
            return {"kind": parts[2], "other": output, "label": parts[0], "spend": parts[1]}
        return torch.column_stack(parts) if self.form == "matrix" else parts


def plain_loss(output, labels, weights=(1, 1, 1)):
    has_spend, has_kind = ~labels[:, 1].isnan(), ~labels[:, 2].isnan()
    sums = (
        functional.binary_cross_entropy(output[:, 0], labels[:, 0], reduction="sum"),
        functional.mse_loss(output[has_spend, 1], labels[has_spend, 1], reduction="sum"),
        functional.cross_entropy(output[has_kind, 2:], labels[has_kind, 2].long(), reduction="sum"),
    )
    return sum(weight * each for weight, each in zip(weights, sums, strict=True)) / len(labels)


def tasks_trainer(module, data=None, **arguments):
    options = {"label_column": LABELS, "task": TASKS}
    data = labelled_frame(194) if data is None else data
    return make_trainer(module, data, **{"dataset_options": options, "loss_fn": None, **SGD, **arguments})


@pytest.mark.parametrize(("form", "workers"), [("matrix", 1), ("tuple", 2), ("dict", 3)])
def test_the_default_loss_is_the_weighted_sum_over_the_labels_that_are_there(form, workers):
    # The last batch has two rows, so a worker can lack a label altogether.
    module = Tasks(form)
    reference = copy.deepcopy(module)
    reference.form = "matrix"
    trainer = tasks_trainer(module, label_weights=[1, 0.5, 2], num_workers=workers)
    trainer.run()
    optimizer = torch.optim.SGD(reference.parameters(), lr=0.2)
    plain_loop(reference, trainer, [optimizer], loss_fn=lambda output, y: plain_loss(output, y, (1, 0.5, 2)))
    assert_same_weights(module, reference)


@pytest.mark.filterwarnings("ignore:column .* gives the label")  # These labels are made from single columns.
def test_each_label_has_its_predictions_and_metrics_also_after_loading():
    valid = labelled_frame(300, seed=1)
    data = {"train": labelled_frame(1000), "validation": valid}
    results = tasks_trainer(Tasks("dict"), data, out="run", **ADAM).run()
    predictions = results.model.predict(valid)
    assert {name: each.shape for name, each in predictions.items()} == {
        "label": (300,),
        "spend": (300,),
        "kind": (300, 3),
    }
    known = valid["kind"].notna()
    auc = roc_auc_score(valid["label"], predictions["label"])
    rmse = np.sqrt(np.nanmean((predictions["spend"] - valid["spend"]) ** 2))
    logloss = log_loss(valid["kind"][known], predictions["kind"][known])
    assert (auc > 0.75, rmse < 0.5 * valid["spend"].std(), logloss < 0.5) == (True, True, True)

    last, tasks = results.history[-1], results.model.evaluate(valid)["tasks"]
    expected = pytest.approx([auc, rmse, logloss], abs=1e-4)
    assert [last["valid_auc_label"], last["valid_rmse_spend"], last["valid_logloss_kind"]] == expected
    assert [tasks["label"]["auc"], tasks["spend"]["rmse"], tasks["kind"]["logloss"]] == expected
    for loaded in (shoal.load("run", Tasks("dict")), pickle.loads(pickle.dumps(results.model))):
        np.testing.assert_equal(loaded.predict(valid), predictions)
        assert loaded.evaluate(valid)["tasks"] == tasks


def test_a_run_with_several_labels_resumes_and_trains_on():
    whole = tasks_trainer(Tasks, epochs=2).run().model
    tasks_trainer(Tasks, epochs=1, out="run").run()
    resumed = tasks_trainer(Tasks, epochs=2, out="run", num_workers=2).run("run").model
    assert_same_weights(resumed.to_torch(), whole.to_torch())
    again = tasks_trainer(resumed.to_torch(), dataset_options={}, optimizer_args={"lr": 0}).run().model
    np.testing.assert_allclose(again.predict(make_frame())["kind"], whole.predict(make_frame())["kind"], atol=1e-5)


@pytest.mark.parametrize("form", ["matrix", "tuple", "dict"])
def test_a_users_loss_gets_the_labels_in_the_form_of_the_output(form):
    def loss_fn(output, labels):
        if form == "matrix":
            return plain_loss(output, labels)
        output, labels = ([each[name] for name in LABELS] if form == "dict" else each for each in (output, labels))
        assert [each.shape for each in labels] == [output[0].shape, output[1].shape, output[0].shape]
        kinds = labels[2].float().masked_fill(labels[2] == -100, torch.nan)
        return plain_loss(torch.column_stack(output), torch.column_stack([*labels[:2], kinds]))

    expected = tasks_trainer(Tasks).run().model.to_torch()
    module = tasks_trainer(Tasks, module_params={"form": form}, loss_fn=loss_fn, num_workers=2).run().model.to_torch()
    assert_same_weights(module, expected)


def test_a_loss_for_each_label_tells_its_task():
    data = {"train": labelled_frame(), "validation": labelled_frame(seed=1)}
    losses = {"label": nn.BCEWithLogitsLoss(), "spend": nn.L1Loss(), "kind": nn.CrossEntropyLoss()}
    results = make_trainer(Net(5), data, dataset_options={"label_column": LABELS}, loss_fn=losses).run()
    output = results.model.to_torch()(**results.model.to_tensors(data["validation"])).detach()
    predictions = results.model.predict(data["validation"])
    np.testing.assert_allclose(predictions["label"], output[:, 0].sigmoid(), atol=1e-6)
    np.testing.assert_allclose(predictions["spend"], output[:, 1], atol=1e-6)
    np.testing.assert_allclose(predictions["kind"], output[:, 2:].softmax(1), atol=1e-6)
    assert {"valid_auc_label", "valid_rmse_spend", "valid_accuracy_kind"} <= set(results.best)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_one_of_pytorchs_losses_applies_to_each_label_without_the_missing_ones(reduction):
    def masked(output, labels):
        losses = functional.binary_cross_entropy_with_logits(
            output, labels.nan_to_num(), pos_weight=pos_weight, reduction="none"
        )
        return getattr(torch, reduction)((losses * ~labels.isnan() * torch.tensor([1, 3])).sum(1))

    module, pos_weight = Net(2), torch.tensor([1.0, 2.0])
    reference = copy.deepcopy(module)
    arguments = {"dataset_options": {"label_column": ["label", "cheap"]}, "label_weights": [1, 3], "num_workers": 2}
    loss_fn = nn.BCEWithLogitsLoss(pos_weight=pos_weight, reduction=reduction)
    trainer = make_trainer(
        module, two_labels(), loss_fn=loss_fn, **arguments, **{**SGD, "optimizer_args": {"lr": 0.01}}
    )
    trainer.run()
    plain_loop(reference, trainer, [torch.optim.SGD(reference.parameters(), lr=0.01)], loss_fn=masked)
    assert_same_weights(module, reference)


def test_the_validation_loss_has_each_labels_mean_over_the_rows_that_have_it():
    train, valid = (labelled_frame(seed=seed).assign(w=lambda rows: 1 + rows.index % 2) for seed in (0, 1))
    options = {"label_column": LABELS, "task": TASKS, "weight_column": "w"}
    arguments = {"dataset_options": options, "label_weights": [1, 0.5, 2], "epochs": 1, "num_workers": 2}
    results = tasks_trainer(Tasks, {"train": train, "validation": valid}, **arguments).run()
    best = results.best
    expected = best["valid_logloss_label"] + 0.5 * best["valid_rmse_spend"] ** 2 + 2 * best["valid_logloss_kind"]
    assert best["valid_loss"] == pytest.approx(expected, rel=1e-4)
    assert best["valid_loss"] == pytest.approx(results.model.evaluate(valid)["loss"], rel=1e-4)


@pytest.mark.parametrize("labels", [["kind"], ["label", "kind"]])
def test_a_twins_softmax_is_not_applied_twice(labels):
    class Changed(shoal.torch.FM):
        def forward(self, dense, keys):
            return super().forward(dense, keys)

    frame = labelled_frame().dropna(subset="kind")[["item_id", *labels]]
    tasks = [TASKS[LABELS.index(label)] for label in labels]
    arguments = {
        "module_params": {"sparse_feature_defs": [shoal.SparseFeat("item_id")], "task": tasks, "num_classes": 3},
        "dataset_options": {"label_column": labels},
    }
    named, default = (
        tasks_trainer(shoal.torch.FM, frame, loss_fn=loss_fn, epochs=1, **arguments).run().model.predict(frame)
        for loss_fn in ({"kind": nn.CrossEntropyLoss()}, None)
    )
    np.testing.assert_equal(named, default)
    with pytest.raises(shoal.InputError, match="should override logits and not forward"):
        tasks_trainer(Changed, frame, loss_fn={"kind": nn.CrossEntropyLoss()}, **arguments).run()


def test_one_label_with_classes_gives_their_probabilities():
    frame = labelled_frame(900).dropna(subset="kind").drop(columns=["label", "spend"])
    options = {"label_column": "kind", "task": "multiclass"}
    results = tasks_trainer(
        Net(3), {"train": frame, "validation": frame}, dataset_options=options, out="run", **ADAM
    ).run()
    probabilities = shoal.load("run", Net(3)).predict(frame)
    assert results.model.classes == {"kind": ["a", "b", "c"]}
    assert results.best["valid_accuracy"] > 0.9
    assert results.model.evaluate(frame)["logloss"] == pytest.approx(log_loss(frame["kind"], probabilities), abs=1e-5)


@pytest.mark.parametrize(
    ("module", "arguments", "message"),
    [
        (Net(4), {}, r"returned the shape \(32, 4\).*'kind' with 3 classes.*\(32, 5\)"),
        (Net(5), {}, "needs probabilities"),
        (Tasks(), {"loss_fn": [None, None]}, "a loss for each label"),
        (Tasks(), {"loss_fn": {"spnd": nn.L1Loss()}}, "Did you mean 'spend'"),
        (Tasks(), {"loss_fn": nn.BCELoss()}, "'spend' does not suit its task"),
        (Tasks(), {"loss_fn": nn.MSELoss()}, "'kind' does not suit its task"),
        (Tasks(), {"loss_fn": plain_loss, "label_weights": [1, 2, 3]}, "label_weights cannot reach"),
        (Tasks(), {"loss_fn": lambda output, y: (output[:, :3] - y).square().mean()}, "gets for a missing label"),
        (shoal.model.ctr.DeepFM, {}, '"task" is for your own module'),
    ],
)
def test_outputs_and_losses_that_do_not_fit_the_labels_are_refused(module, arguments, message):
    with pytest.raises(shoal.InputError, match=message):
        tasks_trainer(module, **arguments).run()
