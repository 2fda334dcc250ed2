"""DeepCTR-Torch's and Torch-RecHub's models train unchanged, from their own feature definitions."""

import pickle
from unittest import mock

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import torch
from torch_rechub.basic.features import DenseFeature, SequenceFeature, SparseFeature
from torch_rechub.models import multi_task, ranking

import shoal
from modules import assert_same_weights, make_history_frame, make_trainer
from shoal.torch._nn.modules import move_module

# On import it asks its registry for a newer version, from a thread. Neither may happen here.
with mock.patch("requests.get", side_effect=OSError), mock.patch("threading.Thread"):
    from deepctr_torch import models as deepctr
    from deepctr_torch.inputs import DenseFeat, SparseFeat, VarLenSparseFeat


def train(module, make_frame, **arguments):
    data = {"train": make_frame(), "validation": make_frame(400, seed=1)}
    defaults = {"loss_fn": None, "batch_size": 64, "epochs": 3, "optimizer_args": {"lr": 0.02}}
    return make_trainer(module, data, **{**defaults, **arguments}).run()


def make_task_frame(rows=1000, seed=0):
    frame = make_history_frame(rows, seed).drop(columns="hist_item")
    frame["click"] = (frame["item"] < "i3") ^ (np.random.default_rng(seed + 9).random(rows) < 0.1)
    return frame.assign(buy=frame["click"] & (frame["user"] == "a"), spend=np.tanh(frame["price"]))


def deepctr_din(**arguments):
    history = VarLenSparseFeat(SparseFeat("hist_item", 8, 8, embedding_name="item"), 4, length_name="seq_length")
    columns = [SparseFeat("user", 4, 8), history, SparseFeat("item", 8, 8), DenseFeat("price")]
    # Its default activation, Dice, normalizes by each worker's rows.
    sizes = {"dnn_hidden_units": (16,), "att_hidden_size": (16,), "att_activation": "relu", "init_std": 0.3}
    return deepctr.DIN(columns, ["item"], **sizes, **arguments)


def test_deepctrs_din_gets_its_lengths_and_learns_alike_on_any_workers():
    one, two = (train(deepctr_din(), make_history_frame, num_workers=n, out=f"run{n}", epochs=5) for n in (1, 2))
    assert one.best["valid_auc"] > 0.85
    assert two.best["valid_auc"] == pytest.approx(one.best["valid_auc"], abs=1e-3)
    assert_same_weights(two.model.to_torch(), one.model.to_torch(), 1e-3)

    new = pd.DataFrame({"user": "a", "price": 0, "item": ["i2", "i5"], "hist_item": [["i5", "i2", "i5"], []]})
    matrix = shoal.load("run1", deepctr_din()).to_tensors(new)["X"]
    i2, i5 = matrix[:, 6].tolist()
    assert matrix[:, 1:6].tolist() == [[i5, i2, i5, 0, 3], [0, 0, 0, 0, 0]]


def test_deepctrs_models_move_with_the_tensors_of_their_penalties():
    """PyTorch's meta device stands in for a GPU."""
    module = pickle.loads(cloudpickle.dumps(deepctr_din(l2_reg_embedding=0)))
    move_module(module, "meta")
    assert (module.get_regularization_loss().device.type, module.aux_loss.device.type) == ("meta", "meta")
    assert module(torch.zeros(2, 8, device="meta")).device.type == "meta"


def test_a_history_that_shoal_makes_reaches_deepctrs_din():
    log = pd.DataFrame({"user": list("abab" * 2), "item": list("wxyzzyxw"), "time": range(8), "click": [0, 1] * 4})
    options = {"history": "hist_item=item:user", "time_columns": "time"}
    trainer = make_trainer(deepctr_din(), log.assign(price=0.5), dataset_options=options, shuffle=False, loss_fn=None)
    matrix = next(trainer.batches())[0]["X"].long()
    items = matrix[::2, 6].tolist()
    assert matrix[::2, 1:6].tolist() == [[*items[:n], *[0] * (4 - n), n] for n in range(4)]


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_a_history_fits_the_positions_of_rechubs_bst_unless_it_has_a_length():
    log = pd.DataFrame({"user": list("abab" * 2), "item": list("wxyzzyxw"), "time": range(8), "click": [0, 1] * 4})
    history = SequenceFeature("hist_item", 8, 8, pooling="concat", shared_with="item", padding_idx=0)
    features = [SparseFeature("user", 4, 8)], [history], [SparseFeature("item", 8, 8)]
    for entry, length in (("hist_item=item:user", 6), ("hist_item=item:user=3", 3)):
        module, options = (
            ranking.BST(*features, {"dims": [4]}, max_seq_len=7),
            {"history": entry, "time_columns": "time"},
        )
        [inputs] = next(make_trainer(module, log, dataset_options=options, loss_fn=None).batches())[0].values()
        assert inputs["hist_item"].shape[1] == length


@pytest.mark.filterwarnings("ignore:column .* gives the label")  # These labels are made from single columns.
def test_deepctrs_mmoe_takes_its_labels_and_tasks_from_the_model():
    def mmoe():
        columns = [SparseFeat("user", 4), SparseFeat("item", 7), DenseFeat("price")]
        sizes = {"expert_dnn_hidden_units": (16,), "tower_dnn_hidden_units": (8,), "init_std": 0.4}
        return deepctr.MMOE(columns, task_names=["click", "spend"], task_types=["binary", "regression"], **sizes)

    sgd = {"optimizer": "sgd", "optimizer_args": {"lr": 0.2}, "epochs": 8}
    one, two = (train(mmoe(), make_task_frame, num_workers=workers, **sgd) for workers in (1, 2))
    assert (one.best["valid_auc_click"] > 0.85, one.best["valid_rmse_spend"] < 0.2) == (True, True)
    assert_same_weights(two.model.to_torch(), one.model.to_torch(), 1e-4)
    with pytest.raises(shoal.InputError, match="order of the module's task_names"):
        train(mmoe(), make_task_frame, dataset_options={"label_column": ["spend", "click"]})
    with pytest.raises(shoal.InputError, match="MMOE's tasks is 2, but that of the labels is 1"):
        train(mmoe(), make_task_frame, dataset_options={"label_column": "click"})


def test_rechubs_din_learns_from_a_history():
    history = SequenceFeature("hist_item", 8, 8, pooling="concat", shared_with="item", padding_idx=0)
    item = SparseFeature("item", 8, 8, padding_idx=0)
    module = ranking.DIN([SparseFeature("user", 4, 8)], [history], [item], {"dims": [16]}, {"dims": [16]})
    results = train(module, make_history_frame, num_workers=2)
    assert results.best["valid_auc"] > 0.85
    inputs = results.model.to_tensors(pd.DataFrame({"user": ["a"], "item": ["i2"], "hist_item": [["i2"]]}))["x"]
    assert inputs["hist_item"].tolist() == [[inputs["item"].item(), *[0] * 7]]


def test_rechubs_afm_learns_alike_on_any_workers():
    def afm():
        return ranking.AFM([SparseFeature("user", 4, 4), SparseFeature("item", 7, 4)], embed_dim=4, t=4)

    sgd = {"optimizer": "sgd", "optimizer_args": {"lr": 1}}
    one, two = (train(afm, make_task_frame, num_workers=workers, **sgd) for workers in (1, 2))
    assert one.best["valid_auc"] > 0.85
    assert_same_weights(two.model.to_torch(), one.model.to_torch())


def test_rechubs_dcnv2_takes_a_single_row():
    module = ranking.DCNv2([SparseFeature("item", 7, 4)], 1, {"dims": [8]})
    # Each worker gets one row of the last batch.
    model = make_trainer(module, make_task_frame(34), loss_fn=None, num_workers=2).run().model
    assert model.predict_row({"item": "i2"}) == pytest.approx(model.predict({"item": ["i2", "i3"]})[0], abs=1e-6)


@pytest.mark.filterwarnings("ignore:column .* gives the label")  # These labels are made from single columns.
def test_rechubs_models_learn_several_tasks():
    def features():
        return [SparseFeature("user", 4, 4)], [SparseFeature("item", 7, 4)]

    (user,), (item,) = features()
    layers = {"dims": [8]}
    mmoe = multi_task.MMOE(
        [user, item, DenseFeature("price")], ["classification", "regression"], 2, layers, [layers] * 2
    )
    best = train(mmoe, make_task_frame, dataset_options={"label_column": ["click", "spend"]}, num_workers=2).best
    assert (best["valid_auc_click"] > 0.85, best["valid_rmse_spend"] < 0.3) == (True, True)

    esmm = multi_task.ESMM(*features(), layers, layers)
    results = train(esmm, make_task_frame, dataset_options={"label_column": ["click", "buy"]})
    predictions = results.model.predict(make_task_frame(50))
    assert (results.best["valid_auc_click"] > 0.85, results.best["valid_auc_buy"] > 0.9) == (True, True)
    assert (predictions["buy"] <= predictions["click"]).all()


def test_a_built_in_model_warns_of_lists_that_are_padded_as_deepctr_needs():
    def fit(lists):
        model = shoal.model.ctr.FM(None, [SparseFeat("item", 4), VarLenSparseFeat(SparseFeat("seen", 4), 3)])
        make_trainer(model, pd.DataFrame({"item": 1, "seen": lists * 5, "label": [0, 1] * 5}), epochs=1).run()

    fit([[1, 0], [2, 3, 1]])
    with pytest.warns(shoal.ShoalWarning, match="the lists of 'seen' seem to be padded with 0"):
        fit([[1, 0, 0], [2, 3, 1]])


def test_a_twin_refuses_a_list_of_unknown_length():
    with pytest.raises(shoal.InputError, match=r"SparseFeat\('seen', max_ids=\.\.\.\)"):
        shoal.torch.FM(None, [SparseFeature("item", 8, 4), SequenceFeature("seen", 8, 4)])
