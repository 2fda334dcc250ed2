"""StepTrainer."""

import os
import signal
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import shoal
from loops import die_once, flat, line, rank, stepper
from support import ROOT


def trained(calls=(None, None), **options):
    with stepper(**options) as trainer:
        results = [trainer.train(steps) for steps in calls]
        return flat(trainer.get_model()), results, trainer.validate()


def rate(trainer):
    return trainer.state_dict()["optimizers"][0]["param_groups"][0]["lr"]


def test_the_number_of_workers_changes_neither_the_model_nor_the_metrics():
    """The last batch has two rows."""
    one, three = (trained(num_workers=workers) for workers in (1, 3))
    torch.testing.assert_close(one[0], three[0], atol=1e-5, rtol=0)
    assert three[1] == [pytest.approx(each, rel=1e-4) for each in one[1]]
    assert three[2] == pytest.approx(one[2], rel=1e-4)
    assert [(each["epoch"], each["batch_count"], each["num_samples"]) for each in three[1]] == [(1, 7, 50), (2, 7, 50)]
    assert three[1][1]["train_loss"] < three[1][0]["train_loss"]


def test_calls_of_a_few_steps_go_on_from_each_other():
    weights, results, _ = trained((3, 4, 5, 9))
    assert [(each["epoch"], each["batch_count"]) for each in results] == [(1, 3), (1, 4), (2, 5), (2, 2)]
    assert torch.equal(weights, trained()[0])


def test_results_are_given_for_each_worker_with_a_profile_and_info():
    class Operator(shoal.TrainingOperator):
        def setup(self, config):
            self.size = config["batch_size"]

        def validate_batch(self, batch, batch_info):
            return {"rank": self.world_rank, "given": batch_info["given"], "size": self.size}

    with stepper(
        batch_size=5, training_operator_cls=Operator, initialization_hook=lambda: os.environ.update(A="b")
    ) as t:
        each = t.train(2, profile=True, reduce_results=False)
        assert [result["num_samples"] for result in each] == [6, 4]
        assert [phase for phase, seconds in each[0]["profile"]["seconds"].items() if seconds == 0] == ["lookup"]
        expected = {"rank": 0.4, "given": "text", "size": 2.6, "num_samples": 50}
        assert t.validate(info={"given": "text"}) == pytest.approx(expected)
        assert t.apply_all_workers(lambda: (rank(), os.environ["A"])) == [(0, "b"), (1, "b")]
        assert t.apply_all_operators(lambda operator: operator.global_step) == [2, 2]


@pytest.mark.parametrize(("frequency", "steps"), [("batch", 9), ("epoch", 1), ("manual", 0)])
def test_the_scheduler_steps_when_it_is_told_to(frequency, steps):
    def halving(optimizer, config):
        return lr_scheduler.ExponentialLR(optimizer, 0.5)

    with stepper(scheduler_creator=halving, scheduler_step_freq=frequency) as trainer:
        trainer.train()
        trainer.train(2)
        trainer.update_scheduler()
        assert rate(trainer) == 0.05 * 0.5 ** (steps + 1)


def test_a_plateau_follows_the_metric_that_it_is_given():
    def plateau(optimizer, config):
        return lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)

    with stepper(scheduler_creator=plateau, scheduler_step_freq="manual") as trainer:
        for metric in (1, 2):
            trainer.update_scheduler(metric)
        assert rate(trainer) == 0.025


@pytest.mark.parametrize(("precision", "kind"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_mixed_precision_computes_in_it_and_learns(precision, kind):
    class Checked(nn.Linear):
        def forward(self, features):
            output = super().forward(features)
            assert output.dtype is kind
            return output

    assert trained([None] * 9, model=lambda config: Checked(3, 1), precision=precision)[2]["val_loss"] < 0.5


def test_a_saved_trainer_goes_on_with_other_workers_in_the_middle_of_an_epoch():
    with stepper() as trainer:
        trainer.train(3)
    trainer.save("saved")
    with stepper(num_workers=3) as other:
        other.restore("saved")
        state = other.state_dict()
        other.train()
        other.load_state_dict(state)
        assert [other.train()["batch_count"] for _ in range(2)] == [4, 7]
        torch.testing.assert_close(flat(other.get_model()), trained()[0], atol=1e-5, rtol=0)
        other.save("saved")
        Path("mine").write_text("mine")
        with pytest.raises(shoal.InputError, match="mine: is there already"):
            other.save("mine")
    with pytest.raises(shoal.ShoalError, match="has been shut down"):
        trainer.train()


def test_the_stored_state_of_a_step_trainer_opens():
    with stepper() as trainer:
        trainer.restore(ROOT / "tests/fixtures/format-4/stepped")
        assert trainer.train()["batch_count"] == 4
        assert trainer.state_dict()["optimizers"][0]["state"][0]["step"] == 7


class Mortal(shoal.TrainingOperator):
    def train_batch(self, batch, batch_info):
        if (self.global_step, self.world_rank) == (9, 1):
            die_once(batch_info.get("mark", "died"))
        return super().train_batch(batch, batch_info)


def test_a_call_in_which_a_worker_dies_ends_as_if_it_had_not():
    def dropping(config):
        return nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Linear(8, 1))

    calls = (2, 1, 1, 3, 1, 1, None)
    with pytest.warns(shoal.ShoalWarning, match="rank 1 is lost: .* The call begins anew"):
        weights, results, _ = trained(calls, model=dropping, training_operator_cls=Mortal)
    expected = trained(calls, model=dropping)
    assert (weights.tolist(), results) == (expected[0].tolist(), expected[1])


def test_without_retries_the_call_fails_and_the_next_goes_on_from_before_it():
    with stepper(training_operator_cls=Mortal) as trainer:
        trainer.train()
        with pytest.raises(shoal.WorkerError, match=r"rank 1 is lost: .* max_retries"):
            trainer.train(max_retries=0)
        trainer.train()
        assert torch.equal(flat(trainer.get_model()), trained()[0])


def test_it_goes_on_with_fewer_workers_and_grows_back():
    with stepper(cool_down=2) as trainer:
        for _ in range(2):
            os.kill(trainer.apply_all_workers(os.getpid)[1], signal.SIGKILL)
            with pytest.warns(shoal.ShoalWarning, match="rank 1 is lost"):
                assert trainer.train()["num_samples"] == 50
        assert trainer.apply_all_operators(lambda operator: operator.config["batch_size"]) == [8]
        time.sleep(2)
        assert (trainer.train()["epoch"], trainer.num_workers) == (3, 2)


def test_iterables_of_different_lengths_end_together():
    class Own(IterableDataset):
        def __iter__(self):
            return iter(TensorDataset(*line(20 if rank() else 5)))

    with stepper(data_creator=lambda config: DataLoader(Own(), config["batch_size"])) as trainer:
        result = trainer.train()
        assert (result["batch_count"], result["num_samples"]) == (5, 25)
        assert torch.equal(*trainer.apply_all_operators(lambda operator: flat(operator.model)))


def test_a_call_can_bring_its_own_dataset():
    features, targets = line(51)
    frame = pd.DataFrame({"features": list(features.numpy()), "label": targets})
    with stepper(data_creator=None) as trainer:
        results = [trainer.train(dataset=each) for each in (frame, TensorDataset(features, targets)) * 2]
        assert [each["num_samples"] for each in results] == [51] * 4
        assert results[3]["train_loss"] < results[0]["train_loss"] / 2
        with pytest.raises(shoal.InputError, match="there is no data"):
            trainer.train()


def test_the_progress_bar_follows_rank_0(monkeypatch):
    seen = []
    monkeypatch.setattr(
        "shoal._common.reporting.Reporter.progress", lambda self, *figures: seen.append((self.verbose, *figures))
    )
    trained([None], use_tqdm=True)
    assert seen[-1][:4] == (True, 1, 1, 50)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 1}, "is divided among the 2 workers"),
        ({"model": nn.Linear(3, 1)}, "model_creator must be a function"),
        ({"model": lambda config: "text"}, "model_creator must return"),
        ({"optimizer_creator": lambda model, config: None}, "optimizer_creator must return"),
        ({"loss_creator": None}, "pass a loss_creator"),
        ({"scheduler_step_freq": "step"}, "no scheduler_step_freq 'step'"),
        ({"backend": "nccl"}, "needs use_gpu"),
    ],
)
def test_misuse_is_named(options, message):
    with pytest.raises(shoal.InputError, match=message):
        trained(**options)
