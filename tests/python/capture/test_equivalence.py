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

RATE, STEPS, BATCH, TOLERANCE = 0.05, 20, 32, 1e-4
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


def distance(first, second):
    """The engine does not count a normalization's batches, which has no effect."""
    pairs = zip(first.state_dict().items(), second.state_dict().values(), strict=True)
    return max((a.double() - b).abs().max() for (name, a), b in pairs if a.numel() and "num_batches" not in name)


def with_rounding_errors(module, seed):
    module, random = copy.deepcopy(module), torch.Generator().manual_seed(seed)
    for each in module.parameters():
        each.detach().mul_(1 + 2e-7 * torch.randn(each.shape, generator=random))
    return module


def assert_trained_alike(build, in_pytorch, in_engine):
    """Rounding may put a unit on the other side of a ReLU, and the rest of the run then differs. So a start is replaced
    by the next one if the plain loop itself ends elsewhere after errors in the last bit of its first weights."""
    for seed in range(5):
        torch.manual_seed(seed)
        expected = in_pytorch(copy.deepcopy(first := build()))
        assert distance(first, expected) > 100 * TOLERANCE
        if max(distance(in_engine(copy.deepcopy(first), workers), expected) for workers in (1, 2)) < TOLERANCE:
            return
        assert any(distance(in_pytorch(with_rounding_errors(first, each)), expected) > TOLERANCE for each in range(8))
    pytest.fail("no start gave the plain loop's weights")


def library_trainer(name, module, **arguments):
    rows, options = make_rows(TINY, STEPS * BATCH, 0), BY_NAME[name].dataset_options(TINY)
    return make_trainer(module, rows, dataset_options=options, loss_fn=None, compile=True, **SGD, **arguments)


@pytest.mark.filterwarnings("ignore:the engine updates only the embeddings .* through the module's penalty")
@pytest.mark.parametrize("name", sorted(set(BY_NAME) - set(REFUSED)))
def test_a_librarys_model_ends_as_in_a_plain_loop(name):
    def in_pytorch(module):
        plain_steps(module, torch.optim.SGD(module.parameters(), RATE), library_trainer(name, module).batches())
        return module

    def in_engine(module, workers):
        assert "captured" in repr(library_trainer(name, module, num_workers=workers).run().model)
        return module

    assert_trained_alike(lambda: BY_NAME[name].build(TINY), in_pytorch, in_engine)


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

    def in_pytorch(module):
        plain_loop(module, trainer_of(module), [torch.optim.SGD(module.parameters(), RATE)], epochs=1)
        return module

    def in_engine(module, workers):
        models.append(trainer_of(module, num_workers=workers, keep_ids=True).run().model)
        return module

    models = []
    assert_trained_alike(lambda: RandomModule(seed), in_pytorch, in_engine)

    # These rows have missing values, unseen ids and empty lists.
    model, new = models[-1], make_rich_frame(60, seed=1)
    with torch.no_grad():
        wanted = model.to_torch()(**model.to_tensors(new)).sigmoid()[:, 0].numpy()
    model.export_onnx("model.onnx")
    np.testing.assert_allclose(model.predict(new), wanted, atol=1e-5)
    np.testing.assert_allclose(onnx_outputs("model.onnx", new)["prediction"], wanted, atol=1e-5)
