import copy
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.optim import lr_scheduler

import shoal
from modules import LogSteps, Net, assert_same_weights, make_frame, make_trainer, named
from shoal._common.reporting import Reporter
from support import IMPORT_PATH, ROOT, SYNC_PAIRS, checkpoint_steps, command, outcome, wait_until, write

DATA = {"train": make_frame(), "validation": make_frame(60, seed=1)}


class Noisy(Net):
    """It has all kinds of state."""

    def __init__(self):
        super().__init__(middle=lambda size: nn.Sequential(nn.BatchNorm1d(size), nn.Dropout(0.3)))
        self.growing = shoal.torch.Embedding(1, optimizer="adam")

    def forward(self, dense, user, item_id):
        return super().forward(dense, user, item_id) + self.growing(user * 100 + item_id)


def hard_trainer(module=Noisy, **arguments):
    schedule = {
        "scheduler": lr_scheduler.MultiStepLR,
        "scheduler_args": {"milestones": [5, 17]},
        "scheduler_interval": "step",
    }
    usual = {"epochs": 4, "num_workers": 2, "seed": 0, "optimizer_args": {"lr": 0.02}, **schedule}
    return make_trainer(module, DATA, **{**usual, "metric_fns": {"mean": lambda _, scores: scores.mean()}, **arguments})


def stored_trainer(rows, **arguments):
    schedule = {"scheduler": lr_scheduler.StepLR, "scheduler_args": {"step_size": 1}}
    usual = {"batch_size": 8, "optimizer_args": {"lr": 0.05}, "heterogeneous_strategy": named("allreduce", "sharded")}
    return make_trainer(Net, rows, **usual, **schedule, **arguments)


class Wrapping(torch.optim.Optimizer):
    """Its state is in another optimizer and in an attribute."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})
        self.inner, self.count = torch.optim.Adam(self.param_groups), 0

    def step(self, closure=None):
        self.count += 1
        if self.count % 3:
            self.inner.step()


class Drifting(nn.BCEWithLogitsLoss):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(()))

    def forward(self, output, labels):
        if output.requires_grad:
            self.scale *= 0.9
        return super().forward(output * self.scale.clone(), labels)


def with_a_shared_buffer():
    module = Net(middle=nn.BatchNorm1d)
    module.user.register_buffer("mean", module.layers[1].running_mean)
    return module


class Once(shoal.Callback):
    """Does something in one worker, the first time that it gets to a step."""

    def __init__(self, step, action, rank=0):
        self.when, self.action = (step, rank), action

    def on_step_end(self, step):
        marker = Path(f"done-{step.step}")
        if (step.step, step.rank) == self.when and not marker.exists():
            marker.touch()
            return self.action()
        return None


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("first_part", ["epochs=2", "max_steps=10"])
def test_a_resume_in_a_new_process_ends_bit_for_bit_like_a_whole_run(first_part):
    script = f"from python.test_checkpoints import *; hard_trainer({first_part}, out='run', callbacks=['json']).run()"
    subprocess.run([sys.executable, "-c", script], env={**os.environ, "PYTHONPATH": IMPORT_PATH}, check=True)
    results = hard_trainer(out="run", callbacks=["json"], seed=0).run(checkpoint="run")
    whole = hard_trainer(out="whole", callbacks=["json"]).run()
    assert outcome("run") == outcome("whole")
    assert (results.history, results.best) == (whole.history, whole.best)
    assert Path("run/history.jsonl").read_text() == Path("whole/history.jsonl").read_text()
    assert "optimizer/user.weight/exp_avg" in load_file("run/checkpoints/step-000000028/worker-0.safetensors")


def test_after_a_stop_the_other_rows_come_once_each_in_the_same_order():
    class Telling(nn.PReLU):
        def forward(self, x):
            with open("seen", "a") as file:
                print(*x[:, 0].int().tolist(), file=file)
            return super().forward(x)

    def seen_in_run(**arguments):
        data = {"train": {"label": [0, 1] * 6, "x": np.arange(12.0)}}
        make_trainer(Telling, data, epochs=1, batch_size=2, dataset_options={"scale_dense": False}, **arguments).run()
        seen = Path("seen").read_text().split()
        Path("seen").unlink()
        return seen

    whole = seen_in_run()
    assert seen_in_run(out="run", callbacks=[Once(3, lambda: True)]) == whole[:6]
    assert seen_in_run(out="run", resume=True) == whole[6:]


@pytest.mark.parametrize("pair", [SYNC_PAIRS[0], ("allreduce", "sharded"), ("ps-sync", "ps-sync")], ids=str)
@pytest.mark.parametrize("rank", [0, 1])
def test_a_module_whose_worker_is_killed_ends_bit_for_bit_like_a_steady_one(pair, rank):
    arguments = {"heterogeneous_strategy": named(*pair), "use_early_stopping": False}
    steady = hard_trainer(**arguments).run()
    with pytest.warns(shoal.ShoalWarning, match=rf"worker {rank} .* was killed .* The run goes on with 2 workers"):
        results = hard_trainer(**arguments, callbacks=[Once(2, die, rank), Once(18, die, rank)]).run()
    assert (results.report["restarts"], results.history) == (2, steady.history)
    assert_same_weights(results.model.to_torch(), steady.model.to_torch(), tolerance=0)


def test_a_crash_that_recurs_is_not_tried_without_end_and_an_exception_is_not_tried_again():
    def failing(action):
        return hard_trainer(callbacks=[LogSteps(lambda step: action() if step.step == 9 and step.rank else step.step)])

    with pytest.warns(shoal.ShoalWarning), pytest.raises(shoal.WorkerError, match=r"at step 9, .* 3 times in a row"):
        failing(die).run()
    Path("rank1.log").unlink()
    with pytest.raises(ZeroDivisionError):
        failing(lambda: 1 / 0).run()
    assert LogSteps.read(1) == list(range(1, 9))


@pytest.mark.filterwarnings("ignore:.*The run goes on")
def test_each_row_is_used_once_an_epoch_while_three_workers_become_two_and_three():
    class Telling(nn.PReLU):
        def __init__(self):
            super().__init__()
            self.uses = shoal.torch.Embedding(1, optimizer="sgd", lr=1, init_bound=0)

        def forward(self, x):
            return self.uses(x[:, 0].long()) + 0 * super().forward(x)

    data = {"train": {"label": [0, 1] * 150, "x": np.arange(300.0)}}
    # The second death must come within the cool-down even on a busy machine, and two workers must outlast that.
    slowly = LogSteps(lambda step: time.sleep(0.25 * (shoal.train.get_context().world_size == 2)))
    results = make_trainer(
        Telling,
        data,
        batch_size=7,
        loss_fn=lambda output, labels: (5 - output).sum(),
        dataset_options={"scale_dense": False},
        num_workers=(2, 3),
        cool_down=6,
        callbacks=[Once(5, die, 1), Once(6, die, 2), slowly],
    ).run()
    assert [each["workers"] for each in results.report["resizes"]] == [2, 3]
    assert results.model.to_torch().uses(torch.arange(300)).flatten().tolist() == [2] * 300


@pytest.mark.parametrize("optimizer", [torch.optim.Adam, torch.optim.Adagrad, torch.optim.SGD])
def test_a_modules_checkpoint_loads_under_any_strategy(optimizer):
    # Every batch touches every row, so that servers and PyTorch update alike.
    arguments = {"optimizer": optimizer, "optimizer_args": {"lr": 0.05}, "batch_size": 200, "seed": 0}
    expected = make_trainer(Net, **arguments, epochs=8).run().model.to_torch()
    for part, pair in enumerate(
        [("ps-sync", "sharded"), SYNC_PAIRS[0], ("allreduce", "ps-sync"), ("ps-sync", "allreduce")], 1
    ):
        more = {"heterogeneous_strategy": named(*pair), "num_workers": part % 3 + 1, "out": "run", "resume": True}
        results = make_trainer(Net, **arguments, **more, epochs=2 * part).run()
    assert results.report["resumed_at"] == 6
    assert_same_weights(results.model.to_torch(), expected, tolerance=1e-4)


@pytest.mark.parametrize(
    "arguments",
    [
        {"scheduler": lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: 0.9**step), "scheduler_args": {}},
        {"scheduler": lr_scheduler.OneCycleLR, "scheduler_args": {"max_lr": 0.1, "total_steps": 29}},
        {
            "scheduler": lr_scheduler.ReduceLROnPlateau,
            "scheduler_args": {"patience": 0, "threshold": 0.5},
            "scheduler_interval": "epoch",
        },
        {
            "module": lambda: Net(sparse=True),
            "optimizer": torch.optim.SGD,
            "optimizer_args": {"lr": 0.1, "momentum": 0.9},
        },
        {"module": Net, "optimizer": torch.optim.LBFGS, "optimizer_args": {"max_iter": 2}},
        {"optimizer": Wrapping},
        {"loss_fn": Drifting},
        {"module": with_a_shared_buffer},
        pytest.param({"module": shoal.model.ctr.DeepFM}, marks=pytest.mark.filterwarnings("ignore:the engine lacks")),
    ],
    ids=["lambda", "one-cycle", "plateau", "sparse-momentum", "lbfgs", "wrapper", "loss", "shared-buffer", "twin"],
)
def test_all_kinds_of_optimizers_and_schedules_resume_exactly(arguments):
    hard_trainer(**arguments, max_steps=17, out="run").run()
    assert hard_trainer(**arguments).run(checkpoint="run").history == hard_trainer(**arguments).run().history


@pytest.mark.parametrize(
    "module", [Noisy, pytest.param(shoal.model.ctr.DeepFM, marks=pytest.mark.filterwarnings("ignore:the engine"))]
)
def test_the_best_model_of_the_first_part_is_the_result_and_what_the_folder_holds(module):
    data = {"train": make_frame(), "validation": make_frame(60, seed=1).assign(label=lambda rows: rows["item_id"] % 2)}
    arguments = {
        "seed": 0,
        "out": "run",
        "resume": True,
        "optimizer": torch.optim.AdamW,
        "optimizer_args": {"lr": 0.02},
    }
    first = make_trainer(module, data, epochs=3, **arguments).run()
    assert first.best["epoch"] < 3
    stored = shoal.load("run", Noisy if module is Noisy else None)
    second = make_trainer(module, data, epochs=4, **arguments).run()
    assert second.best == first.best
    for model in (stored, second.model):
        np.testing.assert_array_equal(model.predict(make_frame(20)), first.model.predict(make_frame(20)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"module": lambda: Net(outputs=2)}, r"the shape of layers\.3\.weight is \[2,6\], but was \[1,6\]"),
        ({"module": Net, "optimizer": torch.optim.SGD}, "optimizer is SGD, but was Adam"),
        ({"module": Net, "optimizer_args": {"lr": 0.5}}, r"lr of the optimizer's group 0 is 0\.5, but was 0\.02"),
        ({"module": lambda: Net().requires_grad_(False)}, "what is frozen is"),
        ({"module": lambda: make_trainer(Net, make_frame(seed=5)).run().model.to_torch()}, "the ids' numbers"),
        ({"module": Net, "batch_size": 16}, "batch_size is 16, but was 32"),
    ],
)
def test_a_changed_module_is_refused_with_what_differs(arguments, message):
    hard_trainer(Net, epochs=1, out="run").run()
    with pytest.raises(shoal.InputError, match=message):
        hard_trainer(**arguments).run(checkpoint="run")


def test_a_modules_checkpoint_of_format_1_goes_on_as_it_did():
    fixture = ROOT / "tests" / "fixtures" / "format-1"
    results = stored_trainer(fixture / "module-rows.csv", epochs=2).run(checkpoint=fixture / "module-checkpoint")
    expected = np.loadtxt(fixture / "module-resumed-predictions.csv", skiprows=1)
    np.testing.assert_allclose(results.model.predict(fixture / "module-rows.csv"), expected, atol=1e-5)


def test_python_goes_on_from_the_commands_checkpoint(clicks, run):
    results = shoal.NeuralNetTrainer(shoal.model.ctr.DeepFM, dataset=clicks, epochs=2, verbose=False).run(
        checkpoint=run
    )
    assert results.history == json.loads(command("train", clicks, "--epochs", 2, "--json").stdout)["history"]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 143)])
def test_a_signal_saves_a_checkpoint_of_a_module(number, status):
    script = """
import time
from python.test_checkpoints import *
slowly = LogSteps(lambda step: time.sleep(0.3) or step.step)
hard_trainer(out="run", callbacks=[slowly]).run()
"""
    arguments = [sys.executable, write("script.py", script)]
    with subprocess.Popen(
        arguments, env={**os.environ, "PYTHONPATH": IMPORT_PATH}, stderr=subprocess.DEVNULL
    ) as process:
        wait_until(lambda: Path("rank0.log").exists() and "2\n" in Path("rank0.log").read_text(), seconds=120)
        process.send_signal(number)
        assert process.wait(60) == status
    assert checkpoint_steps("run")[-1] == LogSteps.read(0)[-1]
    assert hard_trainer().run(checkpoint="run").history == hard_trainer().run().history


def test_a_signal_during_a_report_of_progress_saves_a_checkpoint_too():
    def progress(self, epoch, *figures):
        if Path("rank0.log").exists():
            monkeypatch.undo()
            signal.raise_signal(signal.SIGINT)

    with pytest.MonkeyPatch.context() as monkeypatch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        monkeypatch.setattr(Reporter, "progress", progress)
        hard_trainer(out="run", callbacks=[LogSteps(lambda step: time.sleep(0.1) or step.step)]).run()
    assert checkpoint_steps("run")[-1] == LogSteps.read(0)[-1]


def test_ctrl_c_during_a_fork_is_not_lost():
    script = """
import os, signal
from python.test_checkpoints import *
os.register_at_fork(after_in_parent=lambda: os.kill(os.getpid(), signal.SIGINT) or sum(range(9)))
hard_trainer(num_workers=1).run()
"""
    environment = {**os.environ, "PYTHONPATH": IMPORT_PATH}
    assert subprocess.run([sys.executable, "-c", script], env=environment, timeout=120).returncode == -signal.SIGINT


def test_tensorboard_keeps_the_events_from_before_a_restart():
    with pytest.warns(shoal.ShoalWarning):
        hard_trainer(out="run", callbacks=["tbx", Once(9, die)]).run()
    events = EventAccumulator("run/tensorboard").Reload()
    assert [event.step for event in events.Scalars("train/loss")] == [7, 14, 21, 28]


def test_a_module_is_warm_started_with_its_columns_and_indices():
    yesterday = make_trainer(Net, out="yesterday").run().model
    today = make_frame(seed=5)
    results = make_trainer(Net, today, warm_start="yesterday").run()
    expected = make_trainer(copy.deepcopy(yesterday.to_torch()), today).run()
    assert_same_weights(results.model.to_torch(), expected.model.to_torch(), tolerance=0)


@pytest.mark.filterwarnings("ignore:the engine lacks")
@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.RMSprop], ids=["engine", "twin"])
def test_a_built_in_model_is_warm_started_from_python(run, clicks, optimizer):
    arguments = {"optimizer": optimizer, "optimizer_args": {"lr": 1e-12}, "max_steps": 1, "verbose": False}
    results = shoal.NeuralNetTrainer(shoal.model.ctr.DeepFM, dataset=clicks, warm_start=run, **arguments).run()
    np.testing.assert_allclose(results.model.predict(clicks), shoal.load(run).predict(clicks), atol=1e-5)
