"""A captured model holds its graph, and needs neither PyTorch nor the module's code."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xxhash
from torch import nn

import shoal
from modules import Net, assert_same_weights, make_rich_frame, make_trainer
from onnx_files import onnx_outputs
from random_modules import OPTIONS, RandomModule
from support import ROOT, command, command_json, command_predictions

SEED = 23
FIXTURE = ROOT / "tests" / "fixtures" / "captured-model"
NEW = make_rich_frame(60, seed=1)


class Stored(nn.Module):
    """The fixture is a model of this class, which has a padded list, a shifted table and a batch normalization."""

    def __init__(self):
        super().__init__()
        self.ids, self.tags = nn.Embedding(16 + 9, 2), nn.EmbeddingBag(8, 3, padding_idx=0)
        self.layers = nn.Sequential(nn.Linear(9, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 1))

    def forward(self, dense, user, item_id, tags):
        return self.layers(torch.cat([dense, self.ids(user), self.ids(item_id + 16), self.tags(tags)], 1))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def train(module, **arguments):
    usual = {"dataset_options": OPTIONS, "optimizer": "adagrad", "keep_ids": True}
    return make_trainer(module, make_rich_frame(), **usual, **arguments).run().model


def own_predictions(model):
    with torch.no_grad():
        return model.to_torch()(**model.to_tensors(NEW)).sigmoid()[:, 0].numpy()


@pytest.fixture
def trained():
    NEW.to_csv("new.csv", index=False)
    return train(RandomModule(SEED), compile=True, out="run")


def test_the_command_and_python_without_pytorch_predict_from_raw_rows(trained):
    expected = own_predictions(trained)
    script = """
import json, sys
sys.modules["torch"] = None
import pandas, shoal
model = shoal.load("run")
model.export_onnx("model.onnx")
row = pandas.read_csv("new.csv").iloc[1].to_dict()
print(json.dumps([model.predict("new.csv").tolist(), model.predict_row(row), model.evaluate("new.csv")["auc"]]))
"""
    predictions, second, auc = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    for own in (predictions, command_predictions("run", "new.csv"), onnx_outputs("model.onnx", NEW)["prediction"]):
        np.testing.assert_allclose(own, expected, atol=1e-5)
    assert second == pytest.approx(expected[1], abs=1e-5)
    assert command_json("evaluate", "run", "new.csv")["auc"] == pytest.approx(auc)
    command("report", "run")


def test_a_pickle_and_a_copy_of_the_folder_predict_alike(trained):
    shoal.load("run").save("copy")
    for model in (pickle.loads(pickle.dumps(trained)), shoal.load("copy")):
        np.testing.assert_array_equal(model.predict(NEW), trained.predict(NEW))


def test_loading_with_the_module_gives_it_the_weights(trained):
    with pytest.raises(shoal.InputError, match=r"pass RandomModule to shoal.load too"):
        shoal.load("run").to_torch()
    # The table rows that no id has are not stored, so they must start as they did.
    torch.manual_seed(0)
    module = RandomModule(SEED)
    assert shoal.load("run", module).to_torch() is module
    assert_same_weights(module, trained.to_torch(), tolerance=0)
    with pytest.raises(shoal.InputError, match=r"the weights do not fit this module\. user\.weight has the shape"):
        shoal.load("run", Net)


@pytest.mark.parametrize("seed", range(4))
def test_a_module_that_pytorch_trained_is_converted_afterwards(seed):
    expected = train(RandomModule(seed), out="run").predict(NEW)
    assert "shoal.capture" in command("predict", "run", "run/run.json", status=2).stderr
    shoal.capture(shoal.load("run", RandomModule(seed))).save("converted")
    converted = shoal.load("converted")
    np.testing.assert_allclose(converted.predict(NEW), expected.ravel(), atol=1e-5)
    converted.export_onnx("model.onnx", NEW)
    np.testing.assert_allclose(onnx_outputs("model.onnx", NEW)["prediction"], expected.ravel(), atol=1e-5)


def test_converting_names_what_the_engine_lacks():
    class Sorted(Net):
        def forward(self, dense, user, item_id):
            return super().forward(dense.sort(1).values, user, item_id)

    with pytest.raises(shoal.InputError, match=r"Sorted cannot be captured, because .*aten\.sort, at .*dense\.sort"):
        shoal.capture(make_trainer(Sorted).run().model)
    with pytest.raises(shoal.InputError, match="capture takes a trained model"):
        shoal.capture(Net())


def test_what_only_a_built_in_model_has_is_refused(trained):
    assert "captured module" in command("export", "run", "--vectors", "user", status=2).stderr
    assert "holds a captured module" in command("train", "new.csv", "--warm-start", "run", status=2).stderr
    with pytest.raises(shoal.InputError, match="built-in"):
        trained.export_vectors("user")


def test_a_stored_model_gives_its_stored_predictions():
    expected = np.loadtxt(FIXTURE / "predictions.csv", skiprows=1)
    np.testing.assert_allclose(command_predictions(FIXTURE / "model", FIXTURE / "rows.csv"), expected, atol=1e-5)
    model = shoal.load(FIXTURE / "model", Stored)
    logits = model.to_torch()(**model.to_tensors(pd.read_csv(FIXTURE / "rows.csv")))
    np.testing.assert_allclose(logits.detach().sigmoid()[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: model["places"].pop(),
        lambda model: model["places"][0].update(field=9),
        lambda model: model["places"][0].update(slot=9),
        lambda model: model["fillers"].pop(),
    ],
)
def test_a_manifest_whose_places_do_not_fit_is_refused(edit):
    manifest = Path(shutil.copytree(FIXTURE / "model", "model"), "model.json")
    entries = json.loads(manifest.read_text())
    del entries["xxh3"]
    edit(entries["model"])
    text = json.dumps(entries).removesuffix("}")
    manifest.write_text(f'{text},\n  "xxh3": "{xxhash.xxh3_64_hexdigest(text.encode())}"\n}}\n')
    with pytest.raises(shoal.InputError, match=r"model\.json: .*the graph does not fit the model's columns"):
        shoal.load("model")
