"""Users' own modules."""

import copy
import functools
import json
import pickle
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import shoal
from modules import LogSteps, Net, assert_same_weights, make_frame, make_trainer, plain_loop
from shoal.preprocessing import DataLoader
from support import ROOT, command


def weight_sum(step):
    return sum(parameter.double().sum().item() for parameter in step.module.parameters())


@pytest.mark.parametrize("workers", [1, 2, 3])
@pytest.mark.parametrize(
    ("kind", "arguments"),
    [(torch.optim.SGD, {"lr": 0.1, "momentum": 0.9, "nesterov": True}), (torch.optim.AdamW, {"lr": 0.01})],
)
def test_workers_end_with_the_weights_of_a_plain_loop(workers, kind, arguments):
    # The last batch has two rows, so with three workers one has none.
    module = Net()
    start, reference = copy.deepcopy(module), copy.deepcopy(module)
    schedule = {"scheduler": torch.optim.lr_scheduler.StepLR, "scheduler_args": {"step_size": 1, "gamma": 0.5}}
    trainer = make_trainer(
        module, make_frame(194), optimizer=kind, optimizer_args=arguments, num_workers=workers, **schedule
    )
    results = trainer.run()

    optimizer = kind(reference.parameters(), **arguments)
    losses = plain_loop(reference, trainer, [optimizer], after_epoch=schedule["scheduler"](optimizer, 1, 0.5).step)
    assert results.model.to_torch() is module
    assert_same_weights(module, reference)
    assert (module.user.weight - start.user.weight).abs().max() > 1e-3
    assert results.history[0]["train_loss"] == pytest.approx(np.average(losses[:7], weights=[32] * 6 + [2]))


def test_batches_hold_every_row_once_with_the_users_values():
    frame = make_frame(50)
    trainer = make_trainer(Net, frame, shuffle=False, dataset_options={"scale_dense": False})
    inputs, labels = zip(*trainer.batches(), strict=True)
    assert torch.cat(labels).tolist() == frame["label"].tolist()
    assert torch.cat([each["item_id"] for each in inputs]).tolist() == frame["item_id"].tolist()
    assert torch.cat([each["user"] for each in inputs]).tolist() == pd.factorize(frame["user"])[0].tolist()
    np.testing.assert_allclose(torch.cat([each["dense"] for each in inputs]), frame[["price", "age"]], rtol=1e-6)


@pytest.mark.parametrize(
    ("outputs", "loss_fn", "label", "as_plain"),
    [
        (1, nn.MSELoss(), lambda f: f["price"] / 20 - 1, lambda output, y: (output[:, 0], y)),
        (1, nn.SoftMarginLoss(), lambda f: f["label"] * 2 - 1, lambda output, y: (output[:, 0], y)),
        (1, nn.BCEWithLogitsLoss(reduction="sum"), lambda f: f["label"], lambda output, y: (output[:, 0], y)),
        (3, nn.CrossEntropyLoss(), lambda f: f["item_id"] % 3, lambda output, y: (output, y.long())),
    ],
)
def test_any_loss_works_with_its_own_kind_of_label(outputs, loss_fn, label, as_plain):
    frame = make_frame()
    frame["label"] = label(frame)
    module = Net(outputs)
    reference = copy.deepcopy(module)
    data = {"train": frame, "validation": frame}
    trainer = make_trainer(
        module,
        data,
        loss_fn=loss_fn,
        optimizer="sgd",
        optimizer_args={"lr": 0.01},
        num_workers=2,
        use_early_stopping=False,
    )
    results = trainer.run()
    plain_loop(
        reference,
        trainer,
        [torch.optim.SGD(reference.parameters(), 0.01)],
        loss_fn=lambda *pair: loss_fn(*as_plain(*pair)),
    )
    assert_same_weights(module, reference)

    labels = torch.tensor(frame["label"].to_numpy(), dtype=torch.float32)
    loss = loss_fn(*as_plain(module(**results.model.to_tensors(frame)), labels)).item()
    assert results.best["valid_loss"] == pytest.approx(loss / (200 if loss_fn.reduction == "sum" else 1), abs=1e-5)
    assert (results.best["valid_logloss"] is None) == (loss_fn.reduction != "sum")
    assert results.model.predict(frame).shape == ((200,) if outputs == 1 else (200, 3))


def test_sparse_gradients_are_summed_and_stay_sparse():
    module = Net(sparse=True)
    reference = copy.deepcopy(module)
    log = LogSteps(lambda step: int(step.module.user.weight.grad.is_sparse))
    trainer = make_trainer(module, optimizer="sgd", optimizer_args={"lr": 0.5}, num_workers=2, callbacks=[log])
    trainer.run()
    plain_loop(reference, trainer, [torch.optim.SGD(reference.parameters(), lr=0.5)])
    assert_same_weights(module, reference)
    assert set(log.read(1)) == {1}


def test_an_optimizer_with_a_closure_keeps_the_replicas_equal():
    log = LogSteps(weight_sum)
    history = (
        make_trainer(Net, optimizer=torch.optim.LBFGS, batch_size=200, num_workers=2, callbacks=[log]).run().history
    )
    assert history[1]["train_loss"] < history[0]["train_loss"] - 0.2
    assert log.read(0) == log.read(1)


def test_schedulers_advance_by_step_or_on_a_plateau():
    log = LogSteps(lambda step: step.optimizer.param_groups[0]["lr"])
    halving = {"scheduler": lambda optimizer: torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)}
    common = {"optimizer": "sgd", "optimizer_args": {"lr": 1}, "callbacks": [log], "num_workers": 2, "batch_size": 200}
    make_trainer(Net, scheduler_interval="step", epochs=3, **halving, **common).run()
    plateau = {
        "scheduler": torch.optim.lr_scheduler.ReduceLROnPlateau,
        "scheduler_args": {"patience": 0, "threshold": 0.99},
    }
    make_trainer(Net, {"train": make_frame(), "validation": make_frame()}, epochs=4, **plateau, **common).run()
    assert log.read(1) == pytest.approx([0.5, 0.25, 0.125, 1, 1, 0.1, 0.01])
    with pytest.raises(shoal.InputError, match="needs validation rows"):
        make_trainer(Net, **plateau).run()


def test_an_unused_table_and_a_layer_that_only_rank_0_reaches():
    class Branching(Net):
        def __init__(self):
            super().__init__()
            self.unused = nn.Embedding(5, 2)
            self.unused_engine_table = shoal.torch.Embedding(2)
            self.special = nn.Linear(2, 1)

        def forward(self, dense, user, item_id):
            output = super().forward(dense, user, item_id)
            chosen = item_id == 8
            return output + chosen[:, None] * self.special(dense) if chosen.any() else output

    frame = make_frame(96)
    frame.loc[[0, 64], "item_id"] = 8
    module = Branching()
    reference = copy.deepcopy(module)
    log = LogSteps(weight_sum)
    trainer = make_trainer(module, frame, optimizer=torch.optim.AdamW, shuffle=False, num_workers=2, callbacks=[log])
    trainer.run()
    plain_loop(reference, trainer, [torch.optim.AdamW(reference.parameters())])
    assert_same_weights(module, reference)
    assert torch.equal(module.unused.weight, reference.unused.weight)
    assert log.read(0) == log.read(1)


@pytest.mark.parametrize("workers", [1, 2])
def test_batch_norm_and_a_last_batch_of_one_row(workers):
    data = {"train": make_frame(65), "validation": make_frame(1100, seed=1)}
    results = make_trainer(Net(middle=nn.BatchNorm1d), data, epochs=1, num_workers=workers).run()
    assert results.report["steps"] == 3
    assert results.model.to_torch().layers[1].num_batches_tracked == 2
    assert results.model.predict(make_frame(1)).shape == (1,)
    assert results.model.evaluate(data["validation"])["logloss"] == pytest.approx(
        results.best["valid_logloss"], abs=1e-6
    )


def test_a_callback_that_stops_on_rank_1_alone_stops_all_at_that_step():
    class StopOnRankOne(shoal.Callback):
        def on_step_end(self, step):
            return step.rank == 1 and step.step == 3

    log = LogSteps(lambda step: step.step)
    results = make_trainer(Net, num_workers=2, callbacks=[StopOnRankOne(), log]).run()
    assert log.read(0) == log.read(1) == [1, 2, 3]
    assert (results.report["steps"], results.report["stop_reason"]) == (3, "callback")
    assert results.model.predict(make_frame(5)).shape == (5,)


def test_workers_drop_different_units_and_lazy_layers_start_equal():
    class Lazy(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.LazyLinear(1)

        def forward(self, dense):
            return self.layer(dense).squeeze()

    log = LogSteps(lambda step: f"{weight_sum(step)} {torch.rand(()).item()}")
    make_trainer(Lazy, make_frame(33), num_workers=2, callbacks=[log]).run()
    (weights, draws), (other_weights, other_draws) = (np.transpose(log.read(rank)) for rank in (0, 1))
    assert (weights == other_weights).all()
    assert (draws != other_draws).all()


def test_forward_gets_the_inputs_that_it_names():
    def inputs_of(forward, **options):
        module = type("Module", (nn.Module,), {"forward": forward})
        arguments = next(make_trainer(module, make_frame(4), dataset_options=options).batches())[0]
        arguments = arguments.get("batch", arguments) if isinstance(arguments.get("batch"), dict) else arguments
        return {name: (str(value.dtype)[6:], *value.shape) for name, value in arguments.items()}

    def by_dict(self, batch: dict): ...

    columns = {"price": ("float32", 4), "age": ("float32", 4), "user": ("int64", 4), "item_id": ("int64", 4)}
    assert inputs_of(lambda self, X: 0) == {"X": ("float32", 4, 4)}
    assert inputs_of(lambda self, x_cat, x_num, extra=None: 0) == {"x_cat": ("int64", 4, 2), "x_num": ("float32", 4, 2)}
    assert list(inputs_of(lambda self, x_cat, x_cont=None: 0)) == ["x_cat", "x_cont"]
    assert inputs_of(lambda self, users, item_ids: 0) == {"users": ("int64", 4), "item_ids": ("int64", 4)}
    with pytest.raises(shoal.InputError, match="cannot tell"):
        inputs_of(lambda self, cat_a, cat_b: 0)
    assert inputs_of(lambda self, keys: 0) == {"keys": ("int64", 4, 2)}
    assert inputs_of(lambda self, **columns: 0) == inputs_of(by_dict) == columns
    assert inputs_of(lambda self, a, b: 0, inputs=["age", "sparse"]) == {"a": columns["age"], "b": ("int64", 4, 2)}
    with pytest.raises(shoal.InputError, match=r"cannot tell what to pass to Module.forward\(a, b\)"):
        inputs_of(lambda self, a, b: 0)


class Linear(nn.Module):
    """Takes one matrix, and finds its columns by `column_idx`."""

    def __init__(self, dense_defs, sparse_defs):
        super().__init__()
        self.dense_defs, self.sparse_defs = dense_defs, sparse_defs
        self.tables = nn.ModuleList(nn.Embedding(each.vocabulary_size, 1) for each in sparse_defs)
        self.weights = nn.Linear(len(dense_defs), 1)

    def forward(self, X):
        logit = self.weights(X[:, [each.column_idx for each in self.dense_defs]])
        for table, each in zip(self.tables, self.sparse_defs, strict=True):
            logit = logit + table(X[:, each.column_idx].long())
        return logit.sigmoid()


def test_a_matrix_follows_the_definitions_and_unseen_ids_get_the_last_index():
    frame = make_frame(2000)
    loader = DataLoader(frame).set_sparse_features(["item_id", "user"]).set_dense_features(["age"])
    loader.set_label_column("label").set_features_order(("sparse", "dense"))
    params = {"dense_defs": loader.dense_defs, "sparse_defs": loader.sparse_defs}
    options = {"dataset_options": loader.gen_torch_dataset_options(), "optimizer_args": {"lr": 0.1}}
    results = make_trainer(Linear, loader.split(), module_params=params, loss_fn=None, num_workers=2, **options).run()
    assert results.best["valid_auc"] > 0.8
    new = pd.DataFrame({"age": [1, 1], "user": ["nobody", None], "item_id": [3, 99]})
    assert results.model.to_tensors(new)["X"][:, :2].tolist() == [[3, 12], [8, 12]]


def test_a_matrix_is_refused_where_an_index_would_be_rounded():
    class Huge(nn.Module):
        def __init__(self, defs):
            super().__init__()

        def forward(self, X): ...

    defs = [shoal.SparseFeat("user", vocabulary_size=2**24 + 2)]
    with pytest.raises(shoal.InputError, match=r"'user' has indices up to 16,777,217.*2\^24"):
        make_trainer(Huge, module_params={"defs": defs}).run()
    with pytest.raises(shoal.InputError, match="12 distinct ids in the training rows, but its vocabulary_size is 5"):
        make_trainer(Huge, module_params={"defs": [shoal.SparseFeat("user", vocabulary_size=5)]}).run()


def test_a_model_from_deepctr_torch_trains_unchanged():
    # On import it asks its registry for a newer version, from a thread. Neither may happen here.
    with mock.patch("requests.get", side_effect=OSError), mock.patch("threading.Thread"):
        from deepctr_torch.inputs import DenseFeat, SparseFeat
        from deepctr_torch.models import DeepFM

    columns = [SparseFeat("item_id", 8, 4), DenseFeat("price", 1), SparseFeat("user", 12, 4)]
    params = {"linear_feature_columns": columns, "dnn_feature_columns": columns[:2], "l2_reg_embedding": 0.1}
    data = {"train": make_frame(1000), "validation": make_frame(seed=1)}
    arguments = {
        "loss_fn": nn.BCELoss(),
        "optimizer": "sgd",
        "optimizer_args": {"lr": 0.5},
        "use_early_stopping": False,
    }
    trainer = make_trainer(DeepFM, data, module_params=params, num_workers=2, **arguments)
    results = trainer.run()
    assert results.best["valid_auc"] > 0.75

    reference = DeepFM(**params)

    def loss_fn(output, labels):
        return nn.BCELoss()(output[:, 0], labels) + reference.get_regularization_loss().sum()

    plain_loop(reference, trainer, [torch.optim.SGD(reference.parameters(), lr=0.5)], loss_fn=loss_fn)
    assert_same_weights(results.model.to_torch(), reference)


def test_a_saved_module_predicts_the_same_once_it_is_supplied_again():
    frame, new = make_frame(), make_frame(seed=1).assign(user="nobody")
    model = make_trainer(Net, frame, module_params={"middle": nn.BatchNorm1d}, out="run").run().model
    model.save("model")
    for folder in ("run", "model"):
        loaded = shoal.load(folder, Net, {"middle": nn.BatchNorm1d})
        np.testing.assert_array_equal(loaded.predict(new), model.predict(new))
    assert json.loads(Path("run/run.json").read_text())["complete"]

    with pytest.raises(shoal.InputError, match="holds the weights of 'Net'"):
        shoal.load("model")
    with pytest.raises(shoal.InputError, match="do not fit this module"):
        shoal.load("model", Net())
    assert "shoal.load" in command("predict", "model", "rows.csv", status=2).stderr
    Path("model/layers.safetensors").write_bytes(Path("model/layers.safetensors").read_bytes()[:-1])
    with pytest.raises(shoal.InputError, match=r"layers\.safetensors: the file is damaged"):
        shoal.load("model", Net)


def test_a_module_of_format_1_gives_its_stored_predictions():
    class Stored(nn.Module):
        def __init__(self):
            super().__init__()
            self.city, self.user, self.price = nn.Embedding(5, 1), shoal.torch.Embedding(1), nn.Linear(1, 1)

        def forward(self, dense, city, keys):
            return self.price(dense) + self.city(city) + self.user(keys[:, 0])

    fixture = ROOT / "tests" / "fixtures" / "format-1"
    predictions = shoal.load(fixture / "module", Stored).predict(fixture / "rows.csv")
    np.testing.assert_allclose(predictions, np.loadtxt(fixture / "module-predictions.csv"), atol=1e-6)


def test_logits_under_the_default_loss_get_advice():
    with pytest.raises(shoal.InputError, match="BCEWithLogitsLoss"):
        make_trainer(Net, loss_fn=None).run()


def test_training_a_module_again_keeps_its_indices_and_scaling_and_adds_new_ids():
    first = make_frame().query("user != 'u3'")
    second = make_frame(seed=1).assign(price=lambda frame: frame["price"] * 50).iloc[:, ::-1]
    module = Net()
    module.defs = [
        shoal.DenseFeat("price"),
        shoal.DenseFeat("age"),
        shoal.SparseFeat("user", 3, 13),
        shoal.SparseFeat("item_id"),
    ]
    model = make_trainer(module, first).run().model
    model.save("model")
    for trained in (copy.deepcopy(module), shoal.load("model", Net).to_torch()):
        again = make_trainer(trained, second, optimizer_args={"lr": 0}).run().model
        np.testing.assert_array_equal(again.predict(first), model.predict(first))
        assert again.to_tensors(second.query("user == 'u3'"))["user"].unique().tolist() == [11]
    assert b"shoal.torch" not in pickle.dumps(module)


def test_ids_that_fit_the_modules_tables_keep_their_values_or_there_is_a_warning():
    frame = make_frame().assign(item_id=lambda frame: frame["item_id"] * 100)
    module = Net()
    module.user, module.item = nn.Embedding(800, 3), nn.Embedding(900, 3)
    inputs, _ = next(make_trainer(module, frame, shuffle=False).batches())
    assert inputs["item_id"].tolist() == frame["item_id"][:32].tolist()
    module.user = nn.Embedding(13, 3)
    with pytest.warns(shoal.ShoalWarning, match="'item_id' could be rows.*numbers them anew"):
        next(make_trainer(module, frame).batches())


@pytest.mark.parametrize(
    "loss_fn",
    [
        lambda output, y: (output - y).square().sum(),
        functools.partial(nn.functional.mse_loss, reduction="sum"),
        nn.functional.mse_loss,
    ],
)
def test_a_function_that_sums_or_averages_rows_gives_the_same_weights_on_any_workers(loss_fn):
    module = Net()
    reference = copy.deepcopy(module)
    trainer = make_trainer(module, make_frame(193), loss_fn=loss_fn, optimizer=torch.optim.SGD, num_workers=2)
    trainer.run()
    plain_loop(reference, trainer, [torch.optim.SGD(reference.parameters())], loss_fn=lambda o, y: loss_fn(o[:, 0], y))
    assert_same_weights(module, reference)


def test_a_named_optimizer_has_the_commands_rate_and_a_frozen_norm_stays_frozen():
    module = Net(middle=nn.BatchNorm1d)
    module.layers[1].eval()
    log = LogSteps(lambda step: step.optimizer.param_groups[0]["lr"])
    make_trainer(module, optimizer="sgd", callbacks=[log]).run()
    assert set(log.read(0)) == {0.1}
    assert module.layers[1].num_batches_tracked == 0


def test_what_cannot_work_is_refused_before_the_first_step():
    class WithNotes(Net):
        def get_extra_state(self):
            return {"note": 1}

    renormalized = Net()
    renormalized.user.max_norm = 1
    log = LogSteps(lambda step: step.step)
    with pytest.raises(shoal.InputError, match="only tensors can be saved"):
        make_trainer(WithNotes, out="run", callbacks=[log]).run()
    with pytest.raises(shoal.InputError, match="user has a max_norm"):
        make_trainer(renormalized, num_workers=2, callbacks=[log]).run()
    assert not Path("rank0.log").exists()
