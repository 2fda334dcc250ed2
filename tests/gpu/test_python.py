"""Built-in models with `use_gpu=True`."""

import os
import subprocess

import numpy as np
import pytest

import shoal
from gpus import GPUS, needs_host_build
from graph_training import as_matrix, make_rows, make_trainer, random_problem
from labelled_rows import make_visits, trainer_for
from shoal.model import ctr
from support import TORCHRUN, write

SGD = {"optimizer": "sgd", "optimizer_args": {}, "sparse_optimizer": "sgd", "epochs": 1}


def test_the_engine_trains_and_scores_on_gpus(capsys):
    rows = make_visits(100, 2)
    expected = trainer_for(["click"], model=ctr.DIN, **SGD).run().model
    on_gpus = {"use_gpu": True, "num_workers": min(GPUS, 2), "verbose": True}
    model = trainer_for(["click"], model=ctr.DIN, **SGD, **on_gpus).run().model
    log = capsys.readouterr().err
    assert "\ndevice   " in log
    assert "twin" not in log
    np.testing.assert_allclose(model.predict(rows, use_gpu=True), expected.predict(rows), atol=1e-4)
    assert model.evaluate(rows, use_gpu=True)["logloss"] == pytest.approx(expected.evaluate(rows)["logloss"], abs=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_graph_of_every_operator_trains_and_scores_as_on_the_cpu(seed, monkeypatch):
    monkeypatch.setenv("SHOAL_HOST_DEVICE_LANES", "32" if seed < 4 else "1")
    rows, trainer = make_rows(seed=1), make_trainer(*random_problem(seed, dropout=0.25))
    expected = as_matrix(trainer.run().model.predict(rows))
    trainer.device = "cuda"
    results = trainer.run()
    assert results.report["sparse_strategy"] == "sharded"
    np.testing.assert_allclose(as_matrix(results.model.predict(rows, use_gpu=True)), expected, rtol=1e-4, atol=1e-4)


def test_a_callback_gets_the_loss_of_its_own_step():
    class Note(shoal.Callback):
        def __init__(self, name):
            self.name = name

        def on_step_end(self, step):
            with open(self.name, "a") as file:
                print(step.step, step.loss, file=file)

    for name, use_gpu in (("cpu", False), ("gpu", True)):
        trainer_for(["click"], model=ctr.DeepFM, **SGD, use_gpu=use_gpu, callbacks=[Note(name)]).run()
    assert len(np.loadtxt("cpu")) == 12
    np.testing.assert_allclose(np.loadtxt("gpu"), np.loadtxt("cpu"), atol=1e-5)


def test_auto_names_what_the_engine_lacks_on_gpus(clicks):
    with pytest.raises(shoal.InputError, match=r"lacks this table_cap on GPUs|use_gpu needs a GPU"):
        shoal.NeuralNetTrainer(ctr.Auto, dataset={"train": clicks}, use_gpu=True, table_cap=100).run()


@needs_host_build
def test_without_a_gpu_the_error_names_the_argument(run, clicks, monkeypatch):
    monkeypatch.setenv("SHOAL_HOST_DEVICES", "0")
    with pytest.raises(shoal.InputError, match="use_gpu asks for a GPU, but there is none"):
        trainer_for(["click"], use_gpu=True).run()
    with pytest.raises(shoal.InputError, match="use_gpu asks for a GPU, but there is none"):
        shoal.load(run).predict(clicks, use_gpu=True)


@needs_host_build
def test_each_rank_of_torchrun_trains_on_its_own_gpu_and_gets_the_model(clicks, alone):
    script = f"""
import os, numpy, shoal
if __name__ == "__main__":
    arguments = {{"optimizer": "sgd", "max_steps": 20, "use_gpu": True}}
    results = shoal.NeuralNetTrainer(shoal.model.ctr.DeepFM, dataset="{clicks}", **arguments).run()
    assert (results.report["hosts"], results.report["sparse_strategy"]) == (2, "sharded")
    numpy.save(os.environ["RANK"], results.model.predict("{clicks}"))
"""
    words = [*TORCHRUN, "--nproc-per-node=2", "--master-addr=127.0.0.1", write("script.py", script)]
    subprocess.run(words, env=os.environ | {"SHOAL_SECRET": "s" * 32}, check=True, timeout=120)
    for rank in (0, 1):
        np.testing.assert_allclose(np.load(f"{rank}.npy"), alone, atol=1e-4)
