"""The engine trains a captured module as a plain loop of PyTorch does."""

import copy

import numpy as np
import pytest
import torch

import shoal
from captured import plain_steps
from library_models import MODELS, TINY, make_rows
from modules import make_rich_frame, make_trainer, plain_loop
from onnx_files import onnx_outputs
from random_modules import BLOCKS, OPTIONS, RandomModule

RATE, STEPS, BATCH = 0.05, 20, 32
SGD = {"optimizer": torch.optim.SGD, "optimizer_args": {"lr": RATE}, "epochs": 1, "batch_size": BATCH}
REFUSED = {
    "DeepCTR-Torch.CCPM": "a convolution, at .*core.py:",
    "DeepCTR-Torch.DIEN": "the data decides which values it selects, at .*dien.py:",
    "Torch-RecHub.DIEN": "different rows, at .*dien.py:",
    "FuxiCTR.DIEN": "the data decides which values it selects, at .*DIEN.py:",
    **{f"FuxiCTR.{name}": f"aten.argmax, at .*{name}.py:" for name in ("ETA", "SDIM")},
    **{f"FuxiCTR.{name}": f"aten.topk, at .*{name}.py:" for name in ("SIM", "TWIN", "MIRRN")},
}
BY_NAME = {f"{each.library}.{each.name}": each for each in MODELS}


def assert_same_state(actual, expected):
    """The engine does not count a normalization's batches, which has no effect."""
    own, wanted = (
        {name: each for name, each in module.state_dict().items() if "num_batches" not in name}
        for module in (actual, expected)
    )
    torch.testing.assert_close(own, wanted, atol=1e-4, rtol=0)


def library_trainer(name, module, **arguments):
    rows, options = make_rows(TINY, STEPS * BATCH, 0), BY_NAME[name].dataset_options(TINY)
    return make_trainer(module, rows, dataset_options=options, loss_fn=None, compile=True, **SGD, **arguments)


@pytest.mark.filterwarnings("ignore:the engine updates only the embeddings .* through the module's penalty")
@pytest.mark.parametrize("name", sorted(set(BY_NAME) - set(REFUSED)))
def test_a_librarys_model_ends_as_in_a_plain_loop(name):
    torch.manual_seed(0)
    first = BY_NAME[name].build(TINY)
    expected = copy.deepcopy(first)
    plain_steps(expected, torch.optim.SGD(expected.parameters(), RATE), library_trainer(name, first).batches())
    assert max((a - b).abs().max() for a, b in zip(first.parameters(), expected.parameters(), strict=True)) > 0.01
    for workers in (1, 2):
        module = copy.deepcopy(first)
        model = library_trainer(name, module, num_workers=workers).run().model
        assert "captured" in repr(model)
        assert_same_state(module, expected)


@pytest.mark.parametrize("name", REFUSED)
def test_a_librarys_model_that_the_engine_cannot_take_is_refused_with_its_line(name):
    with pytest.raises(shoal.InputError, match=f"cannot be captured, because .*{REFUSED[name]}"):
        library_trainer(name, BY_NAME[name].build(TINY)).run()


@pytest.mark.parametrize("seed", range(len(BLOCKS)))
def test_a_random_module_ends_as_in_a_plain_loop_and_predicts_alike_everywhere(seed):
    def trainer_of(module, **arguments):
        return make_trainer(
            module, make_rich_frame(STEPS * BATCH), dataset_options=OPTIONS, compile=True, **SGD, **arguments
        )

    expected = RandomModule(seed)
    plain_loop(expected, trainer_of(RandomModule(seed)), [torch.optim.SGD(expected.parameters(), RATE)], epochs=1)
    for workers in (1, 2):
        model = trainer_of(module := RandomModule(seed), num_workers=workers, keep_ids=True).run().model
        assert_same_state(module, expected)

    # These rows have missing values, unseen ids and empty lists.
    new = make_rich_frame(60, seed=1)
    with torch.no_grad():
        wanted = module(**model.to_tensors(new)).sigmoid()[:, 0].numpy()
    model.export_onnx("model.onnx")
    np.testing.assert_allclose(model.predict(new), wanted, atol=1e-5)
    np.testing.assert_allclose(onnx_outputs("model.onnx", new)["prediction"], wanted, atol=1e-5)
