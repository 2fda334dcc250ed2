"""A run whose checkpoints are deleted or damaged under it writes the next one whole."""

import shutil
from pathlib import Path

import pytest

import shoal
from modules import Net, make_frame, make_trainer
from support import checkpoint_steps, outcome

STEPS_IN_AN_EPOCH = 5


def train(module, **arguments):
    """Its rate is so high that the first epoch stays the best, so later checkpoints take over that model."""
    rows, valid = make_frame(), make_frame()
    valid["label"] = 1 - valid["label"]
    usual = {"data": {"train": rows, "valid": valid}, "epochs": 5, "batch_size": len(rows) // STEPS_IN_AN_EPOCH}
    if module is Net:
        return make_trainer(Net, seed=0, **{**usual, **arguments}).run()
    usual["dataset"] = usual.pop("data")
    return shoal.NeuralNetTrainer(module, verbose=False, **{**usual, **arguments}).run()


class Spoil(shoal.Callback):
    def __init__(self, epoch, action):
        self._epoch, self._action = epoch, action

    def on_epoch_end(self, record):
        if record["epoch"] == self._epoch:
            self._action()


def newest():
    return max(Path("run/checkpoints").glob("step-*"))


SPOILS = {
    "the newest": lambda: shutil.rmtree(newest()),
    "all checkpoints": lambda: shutil.rmtree("run/checkpoints"),
    "the run folder": lambda: shutil.rmtree("run"),
    "a file of the model": lambda: (newest() / "model" / "layers.safetensors").unlink(),
    "a damaged page": lambda: max(newest().glob("table-*.safetensors")).write_bytes(b"damaged"),
}


@pytest.mark.parametrize("spoil", SPOILS)
@pytest.mark.parametrize("epoch", [2, 3])
def test_the_next_checkpoint_is_whole(spoil, epoch):
    module = shoal.model.ctr.DeepFM
    train(module, epochs=epoch, out="run", callbacks=[Spoil(epoch, SPOILS[spoil])])
    assert train(module, out="run", resume=True).report["resumed_at"] == epoch * STEPS_IN_AN_EPOCH
    train(module, out="steady")
    assert outcome("run") == outcome("steady")


def test_the_checkpoints_that_were_not_deleted_stay():
    spoil = Spoil(4, SPOILS["the newest"])
    train(shoal.model.ctr.DeepFM, epochs=4, keep_checkpoints=9, out="run", callbacks=[spoil])
    assert checkpoint_steps("run") == [5, 10, 20]


@pytest.mark.parametrize("module", [shoal.model.ctr.DeepFM, Net])
def test_the_best_model_of_a_resumed_run_outlasts_its_checkpoint(module):
    best = train(module, out="steady").report["best"]["epoch"]
    assert best < 5
    train(module, epochs=best, out="run")
    train(module, out="run", resume=True, callbacks=[Spoil(best + 1, SPOILS["all checkpoints"])])
    assert outcome("run")[1] == outcome("steady")[1]
    for name in ("run/model", newest() / "model"):
        assert Path(name, "layers.safetensors").read_bytes() == Path("steady/model/layers.safetensors").read_bytes()
    assert not list(Path("run").rglob(".*"))
