"""`use_gpu=True` in PyTorch. Where there is no GPU, the CPU stands in for one, with Gloo for NCCL."""

import copy
import functools
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import TensorDataset

import shoal
from modules import Net, assert_same_weights, make_frame, make_trainer, named, plain_loop
from processes import children
from shoal._runtime.start_method import FORK
from shoal.torch._engine import devices, learner
from shoal.torch._parallel import process_group

GPUS = torch.cuda.device_count()


@pytest.fixture(params=["cuda" if GPUS else "cpu"])
def kind(request, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr("shoal.trainer._GPU", request.param)
    return request.param


@pytest.fixture
def workers(kind):
    return 2 if kind == "cpu" else min(GPUS, 2)


@pytest.fixture
def _quick_start(kind, monkeypatch):
    """Without CUDA, a fork can stand in for the new process."""
    if kind == "cpu":
        monkeypatch.setattr("shoal._runtime.engine.dispatch.SPAWN_FOR_GPUS", FORK)


def steady(optimizer):
    """A scheduler that changes nothing. The engine lacks PyTorch's, so a built-in model then trains as its twin."""
    return torch.optim.lr_scheduler.ConstantLR(optimizer, 1.0)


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


def test_mixed_precision_runs_the_layers_in_bf16_beside_a_table_on_the_host(kind, monkeypatch):
    """The table comes first, and is on the host, but the gradients are summed on the device."""

    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = shoal.torch.Embedding(4, lr=0.3), nn.Linear(8, 1)

        def forward(self, keys):
            logits = self.head(self.table(keys).flatten(1))
            assert logits.dtype == (torch.bfloat16 if self.training else logits.dtype)
            return logits.sigmoid()

    def adam(parameters):
        if GPUS == 1:
            # Both workers take the one GPU, which Gloo allows and NCCL does not.
            devices.select_gpu, devices.check_gpus = lambda rank: 0, lambda workers: None
            process_group.mig_instances = lambda: ["MIG-0"]
        return torch.optim.Adam(parameters, 1e-2)

    monkeypatch.setattr("shoal._runtime.launchers.choice.check_gpus", lambda workers: None)
    data = {"train": make_frame(1000), "validation": make_frame(200, 1)}
    results = make_trainer(
        Mixed, data, loss_fn=None, use_gpu=True, precision="bf16", num_workers=2, optimizer=adam
    ).run()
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
    on_devices = predictions(use_gpu=True, scheduler=steady, heterogeneous_strategy=named("allreduce", "sharded"))
    assert Path("trained by DeepFM").exists()
    np.testing.assert_allclose(on_devices, in_engine, atol=1e-3)


class RefusingWaits(TorchDispatchMode):
    """Refuses on the CPU the operations that would wait for a GPU."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        name = function.__name__.partition(".")[0]
        is_masked = name == "index" and any(each is not None and each.dtype == torch.bool for each in arguments[1])
        assert not is_masked, "indexing by a mask would wait for a GPU"
        assert name not in ("_local_scalar_dense", "nonzero", "_unique2", "equal"), f"{name} would wait for a GPU"
        return function(*arguments, **(keywords or {}))


def without_waits(optimizer):
    """Makes `steady`, and has each step but a worker's first fail if it waits for the device. The trace shows where."""

    def step(self, *arguments):
        if not hasattr(self, "has_stepped"):
            self.has_stepped = True
            return usual(self, *arguments)
        Path("checked").touch()
        if not GPUS:
            with RefusingWaits():
                return usual(self, *arguments)
        torch.cuda.set_sync_debug_mode("error")
        try:
            return usual(self, *arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    usual = learner.Learner.step
    learner.Learner.step = step
    return steady(optimizer)


@pytest.mark.usefixtures("_quick_start")
def test_no_step_of_a_module_waits_and_each_loss_counts_once(kind, workers):
    module, frame = Net(), make_frame(640)
    expected = copy.deepcopy(module)
    loss_fn = functools.partial(nn.functional.binary_cross_entropy_with_logits, pos_weight=torch.tensor([2.0]))
    arguments = {"optimizer": torch.optim.SGD, "optimizer_args": {"lr": 0.1}, "scheduler": without_waits}
    results = make_trainer(module, frame, loss_fn=loss_fn, use_gpu=True, num_workers=workers, **arguments).run()
    assert Path("checked").exists()

    optimizers = [torch.optim.SGD(expected.parameters(), 0.1)]
    losses = plain_loop(expected, make_trainer(expected, frame), optimizers, 2, lambda x, y: loss_fn(x[:, 0], y))
    assert_same_weights(module, expected, 1e-4)
    means = np.reshape(losses, (2, -1)).mean(1)
    np.testing.assert_allclose([record["train_loss"] for record in results.history], means, atol=1e-4)


@pytest.mark.usefixtures("_quick_start")
def test_no_step_of_a_twin_waits_with_missing_labels_weights_penalties_and_two_widths(kind):
    frame = make_frame(320).assign(spend=lambda rows: np.log(rows["price"]).where(rows["age"] > 30), weight=2.0)
    features = [shoal.SparseFeat("user", 4), shoal.SparseFeat("item_id", 8)]
    model = shoal.model.ctr.SharedBottom(sparse_feature_defs=features, task="binary,regression", l2_reg_embedding=1e-3)
    options = {"label_column": ["label", "spend"], "weight_column": "weight"}

    def predictions(**arguments):
        common = {"optimizer": "sgd", "loss_fn": None, "dataset_options": options}
        return make_trainer(model, frame, **common, **arguments).run().model.predict(frame)

    in_engine, on_device = predictions(), predictions(use_gpu=True, scheduler=without_waits)
    assert Path("checked").exists()
    for label in options["label_column"]:
        np.testing.assert_allclose(on_device[label], in_engine[label], atol=1e-3, err_msg=label)


class WithTable(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = shoal.torch.Embedding(4, optimizer="sgd", lr=0.5, init_bound=0.3), nn.Linear(4, 1)

    def forward(self, ids):
        return self.head(self.table(ids[:, 0]))


def test_a_step_trainer_in_fp16_trains_a_table_as_in_fp32_and_takes_tensors_on_the_device(kind, workers):
    ids = torch.arange(64).unsqueeze(1) % 8
    targets = ids % 2 * 4.0

    def train_in_fp32(operator):
        module = copy.deepcopy(operator.model)
        # The table loads rows that are on the device.
        module.load_state_dict({name: each.to(operator.device) for name, each in module.state_dict().items()})
        optimizer = torch.optim.SGD(module.parameters(), 0.1)
        for _ in range(operator.config["steps"]):
            optimizer.zero_grad()
            nn.functional.mse_loss(module(ids.to(operator.device)), targets.to(operator.device)).backward()
            optimizer.step()
        total = torch.ones(1, device=operator.device)
        torch.distributed.all_reduce(total)
        return module.state_dict()["table.weight"], operator.device.type, total.item()

    def scale(operator):
        return operator.scaler.get_scale()

    with shoal.StepTrainer(
        lambda config: WithTable(),
        data_creator=lambda config: TensorDataset(ids, targets),
        optimizer_creator=lambda model, config: torch.optim.SGD(model.parameters(), 0.1),
        loss_creator=nn.MSELoss,
        config={"batch_size": 64, "steps": 6},
        precision="fp16",
        num_workers=workers,
        use_gpu=kind == "cuda",
    ) as trainer:
        expected, device, ranks = trainer.apply_all_operators(train_in_fp32)[0]
        assert (device, ranks) == (kind, workers)
        # Each step that overflows halves the scale, and does not count.
        steps = skipped = 0
        while steps - skipped < 6 and steps < 20:
            assert np.isfinite(trainer.train()["train_loss"])
            [now] = set(trainer.apply_all_operators(scale))
            steps, skipped = steps + 1, 16 - int(np.log2(now))
        assert skipped > 0
        for table in trainer.apply_all_operators(lambda operator: operator.model.state_dict()["table.weight"]):
            torch.testing.assert_close(table, expected, atol=0.02, rtol=0)


def test_an_estimator_trains_on_the_device_and_predicts_on_the_host(kind, workers):
    sklearn = pytest.importorskip("shoal.sklearn")
    ids, labels = np.arange(200)[:, None] % 8, np.arange(200) % 2
    arguments = {"max_epochs": 5, "batch_size": 20, "lr": 0.05, "num_workers": workers, "verbose": False}
    estimator = sklearn.NeuralNetClassifier(WithTable, use_gpu=kind == "cuda", **arguments).fit(ids, labels)
    assert estimator.score(ids, labels) == 1
    assert estimator.history[-1]["valid_acc"] == 1
