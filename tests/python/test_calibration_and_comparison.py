"""A calibrated model predicts the same in every form, and any two models of the same labels can be compared."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch import nn

import shoal
from labelled_rows import make_visits, roles_for, trainer_for
from onnx_files import onnx_outputs
from shoal.model import ctr
from support import command_json


class PriceModel(nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, dense):
        return super().forward(dense)


def test_each_binary_label_is_calibrated_in_every_form_of_the_model():
    labels, valid = ["watch", "kind", "click", "buy"], make_visits(2000, 1)
    results = trainer_for(
        labels,
        ["regression", "multiclass", "binary", "binary"],
        dataset={"train": make_visits(), "validation": valid},
        epochs=1,
        calibrate=True,
        select="logloss",
        keep_ids=True,
    ).run()
    model = results.model
    assert [head.platt_scaling != (1, 0) for head in model._engine.heads] == [False, False, True, True]
    assert model.evaluate(valid)["loss"] == pytest.approx(results.best["valid_loss"], abs=1e-6)

    predictions = model.predict(valid)
    expected = np.column_stack([predictions[label] for label in labels])
    model.export_onnx("model.onnx")
    twin, tensors = pickle.loads(pickle.dumps(model)).to_torch(), model.to_tensors(valid)
    with torch.no_grad():
        forms = [np.column_stack(list(onnx_outputs("model.onnx", valid).values())), twin(**tensors).numpy()]
        assert twin.logits(**tensors)[:, -1].sigmoid().numpy() == pytest.approx(predictions["buy"], abs=1e-5)
    for values in forms:
        np.testing.assert_allclose(values, expected, rtol=1e-4, atol=1e-5)
    assert model.predict_row(valid.iloc[0].to_dict())["click"] == pytest.approx(predictions["click"][0], abs=1e-5)


def test_a_built_in_model_is_compared_with_another_and_with_a_module():
    rows = make_visits(400, 2)
    model, other = (trainer_for(["click"], model=ctr.DeepFM, epochs=epochs).run().model for epochs in (3, 1))
    model.save("model")
    other.save("other")
    rows.to_csv("rows.csv", index=False)
    assert model.evaluate("rows.csv", compare=other) == command_json(
        "evaluate", "model", "rows.csv", "--compare", "other"
    )
    assert model.evaluate("rows.csv", intervals=True) == command_json("evaluate", "model", "rows.csv", "--intervals")
    stream = pa.Table.from_pandas(rows).to_reader()
    assert model.evaluate(stream, compare=other) == model.evaluate(rows, compare=other)
    with pytest.raises(ValueError, match=r"compare must be a model, such as shoal\.load"):
        model.evaluate(rows, compare="other")

    arguments = {"dataset": make_visits(), "dataset_options": roles_for(["click"]), "epochs": 1, "verbose": False}
    with pytest.raises(ValueError, match="calibrate applies only where the engine trains a built-in model"):
        shoal.NeuralNetTrainer(PriceModel, **arguments, calibrate=True).run()
    module = shoal.NeuralNetTrainer(PriceModel, **arguments, loss_fn=nn.BCEWithLogitsLoss).run().model
    ahead, behind = (a.evaluate(rows, compare=b)["comparison"]["auc"] for a, b in ((model, module), (module, model)))
    assert (ahead["verdict"], behind["verdict"]) == ("better", "worse")
    assert ahead["other"] == module.evaluate(rows)["auc"]
    assert ahead["interval"] == pytest.approx([-end for end in reversed(behind["interval"])])
