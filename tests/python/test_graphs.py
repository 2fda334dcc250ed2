"""The engine, the PyTorch twin and ONNX Runtime compute the same from one graph, be it random or of the catalog."""

import inspect
import io
import json
import pickle
import re

import numpy as np
import pytest
import torch
from torch import nn

import shoal
from graph_training import (
    BATCH,
    DENSE,
    MIXED,
    RATE,
    SPARSE,
    as_matrix,
    make_rows,
    make_trainer,
    random_problem,
)
from modules import assert_same_weights
from onnx_files import onnx_outputs
from shoal import _core
from shoal.model import ctr
from shoal.optimizer import OptimizerStack
from support import ROOT

CATALOG = [entry.class_name for entry in _core.catalog() if entry.name != _core.RETRIEVAL_MODEL]


def assert_all_predict_alike(model):
    rows = make_rows(seed=1)
    expected = as_matrix(model.predict(rows))
    assert expected.std(0).min() > 1e-4
    with torch.no_grad():
        np.testing.assert_allclose(model.to_torch()(**model.to_tensors(rows)), expected, rtol=1e-5, atol=1e-5)
    model.export_onnx("model.onnx")
    np.testing.assert_allclose(as_matrix(onnx_outputs("model.onnx", rows)), expected, rtol=1e-5, atol=1e-5)


def engines_loss(logits, labels, heads):
    total = 0
    for head, label in zip(heads, labels.reshape(len(logits), -1).T, strict=True):
        own, label = logits[~label.isnan(), head.first : head.first + head.width], label[~label.isnan()]
        if head.task == "multiclass":
            total += nn.functional.cross_entropy(own, label.long(), reduction="sum")
        elif head.task == "regression":
            total += (own[:, 0] - (label - head.mean) / head.scale).square().sum()
        else:
            total += nn.functional.binary_cross_entropy_with_logits(own[:, 0], label, reduction="sum")
    return total / len(logits)


def assert_same_gradients(*arguments, **keywords):
    """The engine's fourth step of SGD must move each weight by the twin's gradient. Returns the model after it."""
    earlier, later = (make_trainer(*arguments, **keywords, max_steps=steps).run().model for steps in (3, 4))
    before, after = earlier.to_torch().train(), later.to_torch()
    inputs, labels = list(make_trainer(*arguments, **keywords).batches())[3]
    loss = engines_loss(before.logits(**inputs), labels, earlier._engine.heads)
    (loss + before.get_regularization_loss()).backward()
    for name, parameter in before.named_parameters():
        change = (parameter - after.get_parameter(name)) / RATE
        # A change is known only to the rounding of its weight, divided by the rate.
        torch.testing.assert_close(change, parameter.grad, atol=1e-5 + 1e-3 * parameter.grad.abs().max(), rtol=0)
    for name, statistic in before.named_buffers():
        if "running" in name:
            torch.testing.assert_close(statistic, after.get_buffer(name), atol=1e-5, rtol=1e-4)
    return later


def test_a_random_graph_has_every_operator():
    """Captured modules and two towers have no twin. Their own operators must at least have a test of the gradient."""
    declared = re.findall(r'kName = "(\w+)"', (ROOT / "src" / "graph" / "operators.h").read_text())
    without_twin = {"parameter", "function", "mask", "max", "gather", "list_last", "list_attention"}
    assert {node["op"] for node in json.loads(str(random_problem(0, 0)[-1]))["nodes"]} == set(declared) - without_twin
    tested = re.findall(r"op::(\w+)", (ROOT / "tests" / "cpp" / "operators" / "gradient_test.cpp").read_text())
    assert {name.title().replace("_", "") for name in without_twin} <= set(tested)


@pytest.mark.parametrize("seed", range(18))
def test_a_random_graph_agrees_between_the_engine_pytorch_onnx_and_two_workers(seed):
    # PyTorch would drop other units than the engine does.
    assert_same_gradients(*random_problem(seed, dropout=0))
    problem = random_problem(seed, dropout=0.25)
    one, two = (make_trainer(*problem, num_workers=count, num_threads=1).run().model for count in (1, 2))
    assert_same_weights(two.to_torch(), one.to_torch())
    two.save("model")
    assert_all_predict_alike(shoal.load("model"))


def test_a_graph_that_does_not_fit_the_data_is_refused():
    with pytest.raises(shoal.InputError, match="the graph does not fit"):
        make_trainer(ctr.DeepFM, ["click"], graph=random_problem(2, 0)[-1]).run()


def small(name):
    sizes = {"dnn_hidden_units": (8, 6), "tower_hidden_units": (4,), "l2_reg_embedding": 0.01, "l2_reg_linear": 0.02}
    return {argument: value for argument, value in sizes.items() if hasattr(getattr(ctr, name), argument)}


@pytest.mark.parametrize("name", CATALOG)
def test_each_model_of_the_catalog_agrees_with_two_labels_two_widths_and_a_history(name):
    model = assert_same_gradients(getattr(ctr, name), ["click", "buy"], model_arguments=small(name))
    assert_all_predict_alike(model)
    assert type(model.to_torch()) is getattr(shoal.torch, name)


@pytest.mark.parametrize("name", ["LR", "DeepFM", "DCNv2", "DLRM"])
def test_a_model_with_knots_agrees(name):
    model = assert_same_gradients(getattr(ctr, name), MIXED, model_arguments={**small(name), "knots": 5})
    assert model.to_torch().knots.slopes.shape == (2, 10, 5 if name == "LR" else 4)
    assert_all_predict_alike(model)


@pytest.mark.parametrize("name", CATALOG)
def test_each_model_of_the_catalog_has_classes_with_help_that_survive_a_pickle(name):
    model = getattr(ctr, name)(DENSE, SPARSE, task=["binary", "binary"], **small(name))
    assert pickle.loads(pickle.dumps(model)) == model
    twin = getattr(shoal.torch, name)(**vars(model)).eval()
    assert set(inspect.signature(type(twin)).parameters) == {*inspect.signature(type(model)).parameters, "num_classes"}
    assert type(twin).__doc__.startswith(type(model).__doc__.partition("\n")[0])
    for module in ("model/ctr", "torch/__init__"):
        assert f"class {name}(" in (ROOT / "python" / "shoal" / f"{module}.pyi").read_text()

    inputs = torch.randn(4, 2), torch.randint(9, (4, 8))
    torch.save(twin, file := io.BytesIO())
    assert twin(*inputs).shape == (4, 2)
    assert torch.equal(torch.load(io.BytesIO(file.getvalue()), weights_only=False)(*inputs), twin(*inputs))


def test_a_new_twin_must_be_told_its_classes():
    twin = shoal.torch.MMoE(DENSE, SPARSE, task=["regression", "multiclass"], num_classes=3)
    torch.testing.assert_close(twin(torch.randn(4, 2), torch.randint(9, (4, 8)))[:, 1:].sum(1), torch.ones(4))
    with pytest.raises(shoal.InputError, match="num_classes must give a number above 1 for each multiclass label"):
        shoal.torch.MMoE(DENSE, SPARSE, task="multiclass")


def test_a_twin_runs_the_layers_that_a_user_puts_in_it():
    twin = shoal.torch.FNN(DENSE, dnn_hidden_units=(5, 4), dnn_use_bn=True).eval()
    twin.activation, twin.dropout, twin.deep[0] = nn.GELU(), nn.Softsign(), nn.Linear(2, 5)
    twin.deep.append(nn.Linear(4, 4))
    dense = expected = torch.randn(3, 2)
    for layer in twin.deep:
        expected = twin.dropout(twin.activation(layer(expected)))
    torch.testing.assert_close(twin.logits(dense, torch.zeros(3, 0, dtype=torch.int64)), twin.head(expected))


def test_a_twin_is_captured_whole_by_pytorchs_compiler():
    model = make_trainer(ctr.DIN, MIXED, model_arguments=small("DIN")).run().model
    twin, inputs = model.to_torch(), model.to_tensors(make_rows())
    torch.testing.assert_close(torch.compile(twin, backend="eager", fullgraph=True)(**inputs), twin(**inputs))


def test_onnx_has_an_output_for_each_label_and_keeps_the_newest_ids_of_a_long_list():
    model = make_trainer(ctr.DIN, MIXED, model_arguments=small("DIN")).run().model
    model.export_onnx("model.onnx")
    rows = make_rows().assign(history=lambda rows: "l|m|n|" + rows["item"] + "|r")
    outputs = onnx_outputs("model.onnx", rows)
    assert {name: each.shape[1:] for name, each in outputs.items()} == {
        "prediction_click": (),
        "prediction_spend": (),
        "probability_kind": (3,),
    }
    with pytest.warns(shoal.ShoalWarning, match="has over 3 ids"):
        expected = model.predict(rows)
    np.testing.assert_allclose(as_matrix(outputs), as_matrix(expected), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "labels", "arguments"),
    [
        ("MMoE", MIXED, {"label_weights": [1, 0.5, 2], "num_workers": 2}),
        ("ESMM", ["click", "buy"], {"loss_fn": nn.BCELoss()}),
        ("DIN", ["kind"], {"loss_fn": nn.CrossEntropyLoss()}),
        ("PLE", ["click", "spend"], {"loss_fn": [nn.BCEWithLogitsLoss(), nn.MSELoss()]}),
        (
            "DeepFM",
            ["click", "buy"],
            {
                "optimizer": OptimizerStack(**dict.fromkeys(["wide", "embedding", "deep"], ("sgd", {"lr": RATE}))),
                "optimizer_args": None,
            },
        ),
    ],
)
def test_several_labels_train_alike_in_the_engine_and_as_the_twin(name, labels, arguments):
    arguments = {**arguments, "model_arguments": {"dnn_hidden_units": (8, 6)}, "vectors": None}
    engine = make_trainer(getattr(ctr, name), labels, **arguments).run()
    unchanging = {"scheduler": torch.optim.lr_scheduler.ExponentialLR, "scheduler_args": {"gamma": 1}}
    with pytest.warns(shoal.ShoalWarning, match="twin trains"):
        twin = make_trainer(getattr(ctr, name), labels, **arguments, **unchanging).run()
    assert_same_weights(twin.model.to_torch(), engine.model.to_torch())
    assert twin.history[-1]["train_loss"] == pytest.approx(engine.history[-1]["train_loss"], rel=1e-4)


def test_a_twin_with_several_labels_trains_as_a_users_module():
    twin = shoal.torch.SharedBottom(DENSE, SPARSE, (8,), task=["binary", "multiclass"], num_classes=3)
    rows = make_rows().assign(kind=lambda rows: np.digitize(rows["age"], [-0.5, 0.5]))
    data = {"dataset": {"train": rows}, "dataset_options": {"label_column": ["click", "kind"]}}
    arguments = {"epochs": 5, "batch_size": BATCH, "optimizer_args": {"lr": 0.03}, "verbose": False}
    model = shoal.NeuralNetTrainer(twin, **data, **arguments).run().model
    assert model.evaluate(rows)["tasks"]["kind"]["accuracy"] > 0.7
    np.testing.assert_allclose(as_matrix(model.predict(rows)), twin(**model.to_tensors(rows)).detach(), atol=1e-6)
