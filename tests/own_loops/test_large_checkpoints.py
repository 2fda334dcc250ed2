"""A checkpoint that is given as a dict holds arrays and plain values of any size."""

import numpy as np
import pytest

import shoal
from shoal import train
from support import ROOT


def test_an_array_of_44_megabytes_is_stored_in_its_own_size_and_resumed_from(tmp_path):
    array = np.random.default_rng(0).random((5_500, 1_000))

    def function():
        if checkpoint := train.get_checkpoint():
            return np.array_equal(checkpoint.to_dict()["array"], array)
        train.report({}, train.Checkpoint.from_dict({"array": array}))

    shoal.TorchTrainer(function, out="run", verbose=False).fit()
    [stored] = tmp_path.glob("run/checkpoints/*/user/state.safetensors")
    assert stored.stat().st_size < array.nbytes + 1000
    assert shoal.TorchTrainer(function, out="run", resume=True, verbose=False).fit().values == [True]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint64", ">i4", "float16", "longdouble", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (40, 60)])
def test_an_array_keeps_its_values_and_shape_and_may_be_written_to(dtype, shape):
    array = np.asarray(np.random.default_rng(0).integers(0, 100, shape)).astype(dtype).T
    restored = train.Checkpoint.from_dict({"array": array}).to_dict()["array"]
    np.testing.assert_array_equal(restored, array)
    assert (restored.dtype.name, restored.shape, restored.flags.writeable) == (array.dtype.name, array.shape, True)


def test_plain_values_may_be_more_than_a_header_holds():
    state = {"text": "é" * 20_000_000, "tree": np.arange(2000)}
    restored = train.Checkpoint.from_dict(state).to_dict()
    assert restored["text"] == state["text"]
    np.testing.assert_array_equal(restored["tree"], state["tree"])


def test_an_array_that_the_first_release_stored_as_text_still_opens():
    state = train.Checkpoint(ROOT / "tests" / "fixtures" / "array-as-text").to_dict()
    np.testing.assert_array_equal(state["array"], np.arange(1200, dtype=np.int16).reshape(30, 40) % 7, strict=True)
