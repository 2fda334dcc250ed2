"""`use_gpu=True`. Where there is no GPU, the CPU stands in for one: with Gloo for NCCL, and without pinned memory."""

import copy
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import shoal
from modules import Net, assert_same_weights, make_frame, make_trainer, named, plain_loop
from processes import children

GPUS = torch.cuda.device_count()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not GPUS, reason="there is no GPU"))])
def kind(request, monkeypatch):
    monkeypatch.setattr("shoal.trainer._GPU", request.param)
    return request.param


@pytest.fixture
def workers(kind):
    return 2 if kind == "cpu" else min(GPUS, 2)


def test_without_a_gpu_it_fails_at_once(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    with pytest.raises(shoal.InputError, match=r"use_gpu needs a GPU, but .*CUDA_VISIBLE_DEVICES"):
        make_trainer(Net, use_gpu=True)
    with pytest.raises(shoal.InputError, match="n_gpus needs a GPU"):
        shoal.environ_validate(n_gpus=1)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    with pytest.raises(shoal.InputError, match="needs 2 GPUs on this machine, one for each worker, but there are 1"):
        make_trainer(Net, use_gpu=True, num_workers=2).run()


@pytest.mark.parametrize("pair", [("allreduce", "allreduce"), ("ps-sync", "ps-sync")])
def test_a_module_ends_as_in_a_plain_loop_though_a_worker_is_killed(kind, workers, pair):
    class Watch(shoal.Callback):
        def on_step_end(self, step):
            device = step.module.layers[0].weight.device
            assert (device.type, device.index) == (kind, step.rank if kind == "cuda" else None)
            assert step.module.user.weight.device.type == (kind if pair[1] == "allreduce" else "cpu")
            if (step.rank, step.step) == (workers - 1, 10) and not Path("killed").exists():
                Path("killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)

    module = Net(sparse=True)
    expected, before = copy.deepcopy(module), children(os.getpid())
    data = {"train": make_frame(193), "validation": make_frame(50, 1)}
    arguments = {"optimizer": torch.optim.Adagrad, "num_workers": workers, "heterogeneous_strategy": named(*pair)}
    # The last model is kept, as a plain loop leaves it.
    arguments["use_early_stopping"] = False
    with pytest.warns(shoal.ShoalWarning, match="was killed"):
        make_trainer(module, data, use_gpu=True, callbacks=[Watch()], **arguments).run()
    with torch.sparse.check_sparse_tensor_invariants():
        plain_loop(expected, make_trainer(expected, data), [torch.optim.Adagrad(expected.parameters())])
    assert_same_weights(module, expected, 1e-4)
    assert children(os.getpid()) == before


def test_mixed_precision_runs_the_layers_in_bf16_beside_a_table_on_the_host(kind, workers):
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = shoal.torch.Embedding(4, lr=0.3), nn.Linear(8, 1)

        def forward(self, keys):
            logits = self.head(self.table(keys).flatten(1))
            assert logits.dtype == (torch.bfloat16 if self.training else logits.dtype)
            return logits.sigmoid()

    data = {"train": make_frame(1000), "validation": make_frame(200, 1)}
    results = make_trainer(Mixed, data, loss_fn=None, use_gpu=True, precision="bf16", num_workers=workers).run()
    assert results.model.evaluate(data["validation"])["auc"] > 0.8


def test_a_built_in_model_trains_as_its_twin_and_ends_as_in_the_engine(kind, workers, clicks):
    class Watch(shoal.Callback):
        def on_step_end(self, step):
            Path(f"trained by {type(step.module).__name__}").touch()

    def predictions(**arguments):
        common = {"optimizer": "sgd", "sparse_optimizer": "sgd", "epochs": 1, "num_workers": workers}
        trainer = shoal.NeuralNetTrainer(
            shoal.model.ctr.DeepFM, dataset={"train": clicks}, callbacks=[Watch()], **common, **arguments
        )
        return trainer.run().model.predict(clicks)

    in_engine = predictions()
    assert in_engine.std() > 0.01
    assert not Path("trained by DeepFM").exists()
    on_devices = predictions(use_gpu=True, heterogeneous_strategy=named("allreduce", "sharded"))
    assert Path("trained by DeepFM").exists()
    np.testing.assert_allclose(on_devices, in_engine, atol=1e-3)
