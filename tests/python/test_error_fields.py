"""Errors carry their kind and option as fields, and each front end spells the option in its own way."""

import pickle
import subprocess
import sys

import pytest

import shoal
from modules import make_frame
from shoal.model.ctr import DeepFM


def train(data=None, model=None, **arguments):
    data = make_frame(60) if data is None else data
    return shoal.NeuralNetTrainer(model or DeepFM(), None, data, epochs=1, **arguments).run()


def test_an_error_of_the_engine_has_its_option_as_python_spells_it_also_after_pickling():
    with pytest.raises(shoal.InputError) as raised:
        train(model=DeepFM(embedding_dim=0))
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert str(error) == "embedding_dim must be at least 1, but is 0."
        assert (error.kind, error.option, error.rank) == (shoal.InputError.kind, "embedding_dim", None)


def test_an_error_that_python_finds_has_its_option_too():
    with pytest.raises(shoal.InputError) as raised:
        shoal.environ_validate(n_cpus=0)
    assert raised.value.option == "n_cpus"


def test_a_users_text_that_looks_like_a_flag_is_left_alone():
    with pytest.raises(shoal.NotFoundError, match="my --dim file") as raised:
        train("my --dim file.csv")
    assert raised.value.option is None


@pytest.mark.parametrize("workers", [1, 2])
def test_an_error_in_a_worker_keeps_its_options(workers):
    with pytest.raises(shoal.DivergedError, match=r"Lower lr or the tables' lr\.") as raised:
        train(optimizer="sgd", optimizer_args={"lr": 1e30}, batch_size=4, num_workers=workers)
    assert raised.value.option == "lr"


def test_the_command_spells_flags_where_it_hands_over_to_python():
    train(out="run")
    export = [sys.executable, "-m", "shoal", "export", "run", "--onnx", "model.onnx"]
    assert "Train it with --keep-ids," in subprocess.run(export, capture_output=True, text=True).stderr
    with pytest.raises(shoal.InputError, match="Train it with keep_ids=True,"):
        shoal.load("run").export_onnx("model.onnx")
