"""What holds for a user's module in every front end."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import shoal
from loops import die_once, fit, flat, line, rank, stepper
from shoal.sklearn import NeuralNetRegressor
from support import IMPORT_PATH


def with_function(make, rows, batch_size, **options):
    def function():
        model = shoal.train.prepare_model(make())
        optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0)
        loader = shoal.train.prepare_data_loader(DataLoader(TensorDataset(*line(rows)), batch_size // 2))
        for features, targets in [*loader] * 2:
            optimizer.zero_grad()
            nn.functional.mse_loss(model(features)[:, 0], targets).backward()
            optimizer.step()
            shoal.train.report({}, model.state_dict())

    model = make()
    model.load_state_dict(fit(function, **options).checkpoint.to_dict())
    return model


def with_steps(make, rows, batch_size, **options):
    def sgd(model, config):
        return torch.optim.SGD(model.parameters(), 0.05)

    with stepper(lambda config: make(), rows, batch_size, optimizer_creator=sgd, **options) as trainer:
        if not trainer.train()["stopped"]:
            trainer.train()
        return trainer.get_model()


def with_estimator(make, rows, batch_size, **options):
    usual = {"train_split": None, "num_workers": 2, "verbose": False}
    return NeuralNetRegressor(make, None, "sgd", 0.05, 2, batch_size, **usual, **options).fit(*line(rows)).module_


def with_engine(make, rows, batch_size, **options):
    features, targets = line(rows)
    options = {"loss_fn": nn.MSELoss(), "optimizer": "sgd", "num_workers": 2, "verbose": False, **options}
    dataset = {"train": {"x": features, "label": targets}}
    return shoal.NeuralNetTrainer(make, None, dataset, None, 2, batch_size, **options).run().model.to_torch()


NEW = [with_function, with_steps, with_estimator]


class Notes(shoal.Callback):
    """Each rank writes down its last step and its weights."""

    def __init__(self, stops_at=None):
        self.stops_at = stops_at

    def on_step_end(self, step):
        torch.save((step.step, flat(step.module)), f"rank-{step.rank}")
        return (step.rank, step.step) == self.stops_at


def notes():
    return [torch.load(f"rank-{each}") for each in (0, 1)]


class Raising(nn.Linear):
    def __init__(self):
        super().__init__(3, 1)
        self.calls = 0

    def forward(self, features):
        self.calls += self.training
        if self.calls == 2 and rank() == 1:
            raise KeyError("the second step")
        return super().forward(features)


@pytest.mark.parametrize("in_caller", [False, True])
@pytest.mark.parametrize("front_end", [*NEW, with_engine])
def test_an_exception_on_rank_1_reaches_the_caller_with_the_users_line(front_end, in_caller):
    with pytest.raises(KeyError, match=r'(?s)On rank 1:.*in forward\n +raise KeyError\("the second') as caught:
        front_end(Raising, 50, 8, rank_0_in_caller=in_caller)
    assert caught.value.rank == 1


@pytest.mark.parametrize("front_end", NEW)
def test_a_callback_on_rank_1_stops_all_at_that_step_with_a_model(front_end):
    model = front_end(lambda: nn.Linear(3, 1), 50, 8, callbacks=[Notes(stops_at=(1, 3))])
    assert [(step, weights.tolist()) for step, weights in notes()] == [(3, flat(model).tolist())] * 2


class PartlyUsed(nn.Module):
    def __init__(self):
        super().__init__()
        self.unused, self.common, self.rare = nn.Embedding(5, 2, sparse=True), nn.Linear(3, 1), nn.Linear(3, 1)
        for each in (self.unused.weight, self.rare.weight):
            nn.init.ones_(each)

    def forward(self, features):
        return self.common(features) + (self.rare(features) if self.training and rank() == 0 else 0)


@pytest.mark.parametrize("front_end", NEW)
def test_an_unused_table_and_a_layer_of_rank_0s_need_no_option(front_end):
    model = front_end(PartlyUsed, 50, 8, callbacks=[Notes()])
    assert [weights.tolist() for _, weights in notes()] == [flat(model).tolist()] * 2
    assert ((model.unused.weight == 1).all(), (model.rare.weight == 1).any()) == (True, False)


@pytest.mark.parametrize("rows", [17, 18])
@pytest.mark.parametrize("front_end", NEW)
def test_batch_norm_passes_a_last_batch_of_one_row(front_end, rows):
    model = front_end(lambda: nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 1)), rows, 8, callbacks=[Notes()])
    assert [weights.tolist() for _, weights in notes()] == [flat(model).tolist()] * 2
    assert (flat(model).isfinite().all(), model[0].num_batches_tracked) == (True, 4)


class Penalized(nn.Linear):
    """Only its own losses move `decayed` and `auxiliary`, by a gradient that is their value."""

    def __init__(self):
        super().__init__(3, 1)
        self.decayed, self.auxiliary = nn.Parameter(torch.ones(())), nn.Parameter(torch.ones(()))

    @property
    def aux_loss(self):
        return self.auxiliary.square() / 2

    def get_regularization_loss(self):
        return self.decayed.square() / 2


def test_the_estimator_adds_a_modules_penalty_and_its_auxiliary_loss():
    model = with_estimator(Penalized, 16, 8)
    assert [model.decayed.item(), model.auxiliary.item()] == pytest.approx([0.95**4] * 2)


def test_the_estimator_keeps_the_penalty_of_a_module_that_it_captures():
    class Decaying(nn.Linear):
        def get_regularization_loss(self):
            return self.weight.square().sum()

    plain, captured = (with_estimator(lambda: Decaying(3, 1), 16, 16, compile=each) for each in (False, True))
    assert flat(captured).tolist() == pytest.approx(flat(plain).tolist(), abs=1e-5)


def test_the_estimator_predicts_one_row():
    net = NeuralNetRegressor(nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 1)), verbose=False).fit(*line(17))
    assert net.predict(np.ones((1, 3))).shape == (1,)


def test_a_script_without_a_main_guard_runs_once_and_can_redefine_its_code():
    script = f"""
import sys
sys.path.append({str(Path(__file__).parent)!r})
from torch import nn
from test_users_modules import NEW
print("began")
for front_end in NEW:
    for factor in (0, 1):
        scale = lambda values: values * factor
        class Net(nn.Linear):
            def __init__(self):
                super().__init__(3, 1)
                nn.init.zeros_(self.weight)
            def forward(self, features):
                return scale(super().forward(features))
        print(bool(front_end(Net, 16, 8).weight.any()))
"""
    environment = {**os.environ, "PYTHONPATH": IMPORT_PATH}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["began", *["False", "True"] * 3], done.stderr


CALLS = []


class Watched(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table, self.head = shoal.torch.Embedding(2), nn.Linear(5, 1)

    def forward(self, features):
        CALLS.extend([rank()] if self.training else [])
        return self.head(torch.cat([features, self.table(features[:, 0].round().long())], 1))


@pytest.mark.parametrize("front_end", [*NEW, with_engine])
def test_rank_0_in_the_caller_trains_the_same_model_and_leaves_the_process_as_it_was(front_end):
    CALLS.clear()
    forked = flat(front_end(Watched, 48, 8))
    before = dict(os.environ), torch.get_num_threads()
    assert CALLS == []
    assert torch.equal(flat(front_end(Watched, 48, 8, rank_0_in_caller=True)), forked)
    assert CALLS == [0] * 12
    assert (dict(os.environ), torch.get_num_threads(), torch.distributed.is_initialized()) == (*before, False)


@pytest.mark.parametrize("front_end", [*NEW, with_engine])
def test_rank_0_in_the_caller_outlives_a_lost_worker(front_end):
    class Mortal(shoal.Callback):
        def on_step_end(self, step):
            if (step.rank, step.step) == (1, 1):
                die_once()

    with pytest.warns(shoal.ShoalWarning, match="SIGKILL"):
        model = front_end(Watched, 48, 8, rank_0_in_caller=True, callbacks=[Mortal()])
    assert torch.equal(flat(model), flat(front_end(Watched, 48, 8)))


def test_the_engine_keeps_the_best_model_while_rank_0_in_the_caller_trains_on():
    def weights(**options):
        features, targets = line(48)
        datasets = {"train": {"x": features, "label": targets}, "valid": {"x": features, "label": -targets}}
        scheduling = {"scheduler": torch.optim.lr_scheduler.StepLR, "scheduler_args": {"step_size": 1}}
        usual = {"loss_fn": nn.MSELoss(), "epochs": 3, "batch_size": 8, "num_workers": 2, "verbose": False}
        results = shoal.NeuralNetTrainer(Watched, datasets=datasets, **usual, **scheduling, **options).run()
        assert results.best["epoch"] == 1
        return flat(results.model.to_torch())

    assert torch.equal(weights(rank_0_in_caller=True), weights())
