"""Each front end works on the oldest versions that pyproject.toml allows. `make test-oldest` installs those."""

import copy
import importlib.metadata
import re

import numpy as np
import onnxruntime
import pytest
import torch
from packaging.version import Version
from torch import nn

import shoal
from modules import Net, assert_same_weights, make_frame, make_trainer, plain_loop
from shoal.preprocessing import BatchMapper, Chain, Log
from shoal.sklearn import NeuralNetClassifier
from support import ROOT

pytestmark = [
    pytest.mark.oldest,
    # PyTorch 2.4.0 warns of its own way to unpickle a tensor.
    pytest.mark.filterwarnings("ignore:You are using `torch.load`:FutureWarning"),
]


def test_the_installed_versions_are_the_stated_floors():
    project = (ROOT / "pyproject.toml").read_text()
    for package in ("onnx", "pyarrow", "scikit-learn", "torch"):
        floors = set(map(Version, re.findall(rf'"{package}>=([\d.]+)"', project)))
        assert floors == {Version(importlib.metadata.version(package))}


@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_module_trains_as_in_a_plain_loop(device, monkeypatch):
    """On devices, for which the CPU stands in, the workers meet in a TCPStore, as they do on several hosts."""
    monkeypatch.setattr("shoal.trainer._GPU", device)
    module = Net()
    expected = copy.deepcopy(module)
    make_trainer(module, optimizer=torch.optim.Adam, num_workers=2, use_gpu=bool(device)).run()
    plain_loop(expected, make_trainer(expected), [torch.optim.Adam(expected.parameters())])
    assert_same_weights(module, expected, 1e-4)


def test_an_optimizer_with_a_closure_and_a_scheduler_resumes_exactly():
    def trainer(**arguments):
        schedule = {"scheduler": torch.optim.lr_scheduler.ExponentialLR, "scheduler_args": {"gamma": 0.5}}
        return make_trainer(Net, optimizer=torch.optim.LBFGS, optimizer_args={"max_iter": 2}, **schedule, **arguments)

    trainer(max_steps=9, out="run").run()
    assert trainer().run(checkpoint="run").history == trainer().run().history


def test_a_step_trainer_learns_a_line():
    x = torch.linspace(-1, 1, 64)[:, None]
    with shoal.StepTrainer(
        lambda config: nn.Linear(1, 1),
        lambda config: torch.utils.data.TensorDataset(x, 2 * x),
        lambda model, config: torch.optim.SGD(model.parameters(), 0.3),
        nn.MSELoss,
        config={"batch_size": 2},
        num_workers=2,
    ) as trainer:
        trainer.train()
        assert trainer.state_dict()["models"][0]["weight"].item() == pytest.approx(2, abs=0.05)


def test_an_estimator_learns_a_threshold():
    X = np.linspace(-1, 1, 200, dtype=np.float32)[:, None]
    estimator = NeuralNetClassifier(nn.Linear(1, 2), lr=0.3, max_epochs=5, batch_size=20, num_workers=2, verbose=0)
    assert estimator.fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) > 0.9


def test_a_built_in_model_reads_parquet_through_a_mapper():
    frame = make_frame()
    frame.to_parquet("rows.parquet")
    doubled = BatchMapper(lambda rows: rows.assign(price=rows["price"] * 2))
    mapped = make_trainer(shoal.model.ctr.FM, "rows.parquet", preprocessor=Chain(doubled, Log(["price"]))).run()
    plain = make_trainer(shoal.model.ctr.FM, frame.assign(price=frame["price"] * 2), preprocessor=Log(["price"])).run()
    assert mapped.history == plain.history


def test_onnx_runtime_gives_the_models_predictions():
    frame = make_frame().drop(columns=["item_id", "age"])
    model = make_trainer(shoal.model.ctr.DeepFM, frame, keep_ids=True).run().model
    model.export_onnx("model.onnx")
    inputs = {"price": frame["price"].to_numpy(np.float32), "user": frame["user"].to_numpy(object)}
    [scores] = onnxruntime.InferenceSession("model.onnx").run(None, inputs)
    np.testing.assert_allclose(scores.ravel(), model.predict(frame), atol=1e-5)
