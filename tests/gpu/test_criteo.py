"""Real rows on a GPU."""

import pytest

from gpus import on_gpu_json
from support import REAL_DATA, command_json, needs_real_data


@needs_real_data
@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16"])
def test_criteo_gives_as_good_a_model_as_on_the_cpu(precision):
    train, valid = (REAL_DATA / "criteo" / name for name in ("train.tsv.gz", "valid.tsv.gz"))
    flags = (train, "--valid", valid, "--model", "deepfm", "--epochs", 2)
    expected = command_json("train", *flags)["best"]
    on_gpu_json("train", *flags, "--precision", precision, "--out", "run")
    metrics = on_gpu_json("evaluate", "run", valid)
    assert metrics["auc"] >= 0.74
    assert metrics["auc"] == pytest.approx(expected["valid_auc"], abs=0.002)
    assert metrics["logloss"] == pytest.approx(expected["valid_logloss"], abs=0.002)
