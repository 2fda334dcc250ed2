"""How workers get their GPUs, and what a device changes, as far as it shows without one. tests/gpu has the rest."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import shoal
from loops import fit, once
from modules import Net, make_frame, make_trainer
from network import finish
from shoal import tune
from shoal._common import gpus
from shoal._runtime.callers_state import payload_with_state
from shoal._runtime.launchers.base import free_port
from shoal._runtime.launchers.external import find_external_launcher
from shoal._runtime.start_method import FORK
from shoal.torch._engine.dense_parameters import make_sync
from shoal.torch._parallel.averaging import GradientAverager
from support import IMPORT_PATH

VISIBLE = "CUDA_VISIBLE_DEVICES"
LAUNCH = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500", "SHOAL_SECRET": "a secret"}


def test_without_a_gpu_it_fails_at_once(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    with pytest.raises(shoal.InputError, match=r"use_gpu needs a GPU, but .*CUDA_VISIBLE_DEVICES"):
        make_trainer(Net, use_gpu=True)
    with pytest.raises(shoal.InputError, match="n_gpus needs a GPU"):
        shoal.environ_validate(n_gpus=1)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    with pytest.raises(shoal.InputError, match="needs 2 GPUs on this machine, one for each worker, but there are 1"):
        make_trainer(Net, use_gpu=True, num_workers=2).run()


@pytest.fixture
def _three_mig_instances(monkeypatch):
    """They need no driver to be counted, and so no new process either."""
    monkeypatch.setenv(VISIBLE, "MIG-a,MIG-b,MIG-c")
    monkeypatch.setattr("shoal._runtime.launchers.choice.SPAWN_FOR_GPUS", FORK)


@pytest.mark.usefixtures("_three_mig_instances")
def test_each_worker_sees_only_its_own_mig_instance_and_gloo_joins_them(monkeypatch):
    def function():
        return os.environ[VISIBLE], str(shoal.train.get_device()), torch.distributed.get_backend()

    monkeypatch.setattr("torch.cuda.set_device", lambda device: None)
    values = fit(function, scaling_config={"num_workers": 2, "use_gpu": True}).values
    assert values == [("MIG-a", "cuda:0", "gloo"), ("MIG-b", "cuda:0", "gloo")]
    with pytest.raises(shoal.InputError, match=r"needs 4 GPUs .* there are 3"):
        fit(function, scaling_config={"num_workers": 4, "use_gpu": True})


@pytest.mark.usefixtures("_three_mig_instances")
def test_pytorch_sees_no_mig_instance_in_the_process_that_forks_the_workers(monkeypatch):
    class Note(shoal.Callback):
        def on_step_end(self, step):
            if step.step == 1:
                Path(str(step.rank)).write_text(
                    f"{os.environ[VISIBLE]} {gpus.select_gpu(step.rank)} {os.environ[VISIBLE]}"
                )

    monkeypatch.setattr("shoal.trainer._GPU", "cpu")
    monkeypatch.setattr("shoal._runtime.engine.dispatch.SPAWN_FOR_GPUS", FORK)
    make_trainer(Net, use_gpu=True, num_workers=2, callbacks=[Note()]).run()
    assert [Path(rank).read_text() for rank in "01"] == ["0 0 MIG-a", "0 0 MIG-b"]


@pytest.mark.parametrize(
    ("variables", "count", "expected"),
    [
        ({"SLURM_STEP_NUM_TASKS": "8", "SLURM_PROCID": "6", "SLURM_LOCALID": "2", VISIBLE: "0"}, 1, "0"),
        ({"SLURM_STEP_NUM_TASKS": "8", "SLURM_PROCID": "6", "SLURM_LOCALID": "1", VISIBLE: "4,5,7"}, 3, "5,7,4"),
        ({"WORLD_SIZE": "8", "RANK": "6", "LOCAL_RANK": "2", "SLURM_LOCALID": "0"}, 4, "2,3,0,1"),
        ({"WORLD_SIZE": "4", "RANK": "3", VISIBLE: "MIG-a,MIG-b"}, 1, "MIG-b,MIG-a"),
    ],
)
def test_a_rank_sees_its_own_gpu_first(monkeypatch, variables, count, expected):
    monkeypatch.delenv(VISIBLE, raising=False)
    for name, value in {**LAUNCH, **variables}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("torch.cuda.device_count", lambda: count)
    assert ",".join(find_external_launcher().gpus()) == expected


def test_ranks_that_have_started_cuda_train_in_new_processes_and_all_get_the_model():
    script = """if True:
        import os, numpy as np, torch, shoal.trainer
        from modules import Net, make_frame, make_trainer

        class Watch(shoal.Callback):
            def on_step_end(self, step):
                assert "is_the_rank" not in vars(shoal), "the worker is a fork of the rank"

            def on_epoch_end(self, record):
                print("epoch")

        shoal.trainer._GPU, shoal.is_the_rank = "cpu", True
        results = make_trainer(Net, use_gpu=True, callbacks=[Watch()], out="run").run()
        print(results.report["workers"])
        np.save(os.environ["RANK"], results.model.predict(make_frame()))
    """
    variables = {**os.environ, **LAUNCH, "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2", "PYTHONPATH": IMPORT_PATH}
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    ranks = [
        subprocess.Popen([sys.executable, "-c", script], env={**variables, "RANK": rank}, **piped) for rank in "01"
    ]
    results = finish(ranks)
    assert [each.stdout.split() for each in results] == [["epoch", "epoch", "2"], ["2"]], [
        each.stderr for each in results
    ]
    expected = make_trainer(Net).run().model.predict(make_frame())
    saved = shoal.load("run", Net()).predict(make_frame())
    np.testing.assert_allclose([np.load("0.npy"), np.load("1.npy"), saved], [expected] * 3, atol=1e-4)


def test_the_loss_that_is_read_late_survives_an_interruption(monkeypatch):
    class Interrupting(Net):
        calls = 0

        def forward(self, dense, user, item_id):
            self.calls += 1
            if self.calls == 3 and once("interrupted"):
                os.kill(caller, signal.SIGINT)
                time.sleep(1.5)
            return super().forward(dense, user, item_id)

    def loss(**arguments):
        return make_trainer(Interrupting, make_frame(3200), epochs=1, **arguments).run().history[0]["train_loss"]

    caller = os.getpid()
    monkeypatch.setattr("shoal.trainer._GPU", "cpu")
    monkeypatch.setattr("shoal._runtime.engine.dispatch.SPAWN_FOR_GPUS", FORK)
    with pytest.raises(KeyboardInterrupt):
        loss(use_gpu=True, out="run")
    assert loss(use_gpu=True, out="run", resume=True) == pytest.approx(loss(), abs=1e-6)


def test_trials_that_run_together_have_different_gpus(monkeypatch):
    def function(config):
        lock = os.environ["CUDA_VISIBLE_DEVICES"]
        os.mkdir(lock)
        time.sleep(0.3)
        os.rmdir(lock)
        shoal.train.report({"loss": config["x"], "gpu": lock})

    monkeypatch.setenv(VISIBLE, "MIG-a,MIG-b")
    monkeypatch.setattr("shoal.tune._tuner.available_cores", lambda: 8)
    trainer = shoal.DataParallelTrainer(function, scaling_config={"use_gpu": True})
    grid = tune.Tuner(trainer, {"train_loop_config": {"x": tune.grid_search([1, 2, 3])}}, verbose=False).fit()
    assert [each.error for each in grid] == [None] * 3
    assert {each.metrics["gpu"] for each in grid} == {"MIG-a", "MIG-b"}


@pytest.mark.parametrize("in_caller", [False, True])
def test_nccl_is_told_exactly_the_interface_of_the_ranks(monkeypatch, in_caller):
    def function():
        return os.environ.get("NCCL_SOCKET_IFNAME"), os.environ.get("NCCL_SOCKET_FAMILY")

    monkeypatch.delenv("NCCL_SOCKET_IFNAME", raising=False)
    assert fit(function, rank_0_in_caller=in_caller).values == [("=lo", "AF_INET")] * 2
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "ib")
    assert fit(function, rank_0_in_caller=in_caller).values == [("ib", None)] * 2


def test_new_processes_for_gpus_get_tf32_however_it_was_set(monkeypatch):
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        payload = payload_with_state(nn.Linear(1, 1), "the module")
    finally:
        matmul.fp32_precision = before
    calls = []
    monkeypatch.setattr("torch.set_float32_matmul_precision", calls.append)
    payload.load()
    assert calls == ["high"]


def test_gradients_are_summed_on_the_device_though_the_first_parameter_is_on_the_host():
    """PyTorch's meta device stands in for a GPU, here and below."""
    dense = [nn.Parameter(torch.empty(0)), nn.Parameter(torch.empty(3, device="meta"))]
    layout = SimpleNamespace(server_optimizer=None, sums_in_group=True, dense=dense, starts=[3, 3, 6])
    layout.views = lambda flat: [flat.device]
    assert make_sync(layout, None, False, torch.device("meta"))._outgoing == [torch.device("meta")]


def test_averaging_reads_nothing_from_the_device(monkeypatch):
    monkeypatch.setattr("torch.distributed.get_world_size", lambda: 2)
    monkeypatch.setattr("torch.distributed.get_rank", lambda: 0)
    monkeypatch.setattr("shoal.torch._parallel.averaging.broadcast_in_group", lambda module: None)
    module = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.Linear(2, 1)).to("meta")
    module[0](torch.ones(4, 3, device="meta")).sum().backward()
    averager = GradientAverager(module, SimpleNamespace(all_reduce=lambda flat: flat.mul_(2)))
    assert averager.average(4, 0.5) == 0.5
    assert (module[0].weight.grad.device.type, module[2].weight.grad) == ("meta", None)


def test_a_model_whose_module_was_moved_gives_it_inputs_there():
    def note(module, arguments, keywords):
        raise LookupError({each.device.type for each in keywords.values()})

    model = make_trainer(Net, epochs=1).run().model
    model.to_torch().to("meta").register_forward_pre_hook(note, with_kwargs=True)
    with pytest.raises(LookupError, match=r"^\{'meta'\}$"):
        model.predict(make_frame())


@pytest.mark.parametrize("fused", [False, True])
def test_any_grad_scaler_unscales_a_tables_gradients_and_skips_their_overflow(fused):
    table, weight = shoal.torch.Embedding(2, optimizer="sgd", lr=1, init_bound=0), nn.Parameter(torch.zeros(()))
    optimizer, scaler = torch.optim.SGD([weight], 1, fused=fused), torch.amp.GradScaler("cpu", 1024)

    def step(of_table, of_weight):
        optimizer.zero_grad()
        scaler.scale(table(torch.tensor([7])).sum() * of_table + weight * of_weight).backward()
        scaler.step(optimizer)
        scaler.update()
        return table(torch.tensor(7)).tolist(), weight.item(), scaler.get_scale()

    assert step(1, 1) == ([-1, -1], -1, 1024)
    assert step(1e38, 1) == ([-1, -1], -1, 512)
    assert step(1, 1e38) == ([-1, -1], -1, 256)
    assert step(2, 2) == ([-3, -3], -3, 256)
    table(torch.tensor(7)).sum().backward()
    assert table(torch.tensor(7)).tolist() == [-4, -4]


def test_all_workers_skip_a_step_in_which_one_tables_gradient_overflows():
    def function():
        module = shoal.train.prepare_model(nn.Sequential(shoal.torch.Embedding(1, init_bound=0), nn.Linear(1, 1)))
        optimizer, scaler = torch.optim.SGD(module.parameters(), 1), torch.amp.GradScaler("cpu", 1024)
        before, rank = module.module[1].bias.item(), shoal.train.get_context().world_rank
        rows = module.module[0](torch.tensor([rank]))
        scaler.scale(module.module[1](rows).sum() + rows.sum() * 1e38 * rank).backward()
        scaler.step(optimizer)
        scaler.update()
        return module.module[0].num_rows, module.module[1].bias.item() - before, scaler.get_scale()

    assert fit(function).values == [(0, 0, 512)] * 2
