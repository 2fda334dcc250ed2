"""The command for aarch64, under qemu-user, beside this machine's. `make test-arm` builds it and runs these."""

import subprocess

import numpy as np
import pytest

from support import ROOT, TWENTY_SGD_STEPS, command, command_predictions, strategy

pytestmark = pytest.mark.arm

BUILD = ROOT / "build-arm"


def on_arm(*arguments):
    words = ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", BUILD / "root", BUILD / "shoal", *map(str, arguments)]
    result = subprocess.run(words, capture_output=True, text=True, timeout=500)
    assert result.returncode == 0, result.stderr
    return result.stdout


def predictions_on_arm(*arguments):
    return np.loadtxt(on_arm("predict", *arguments).splitlines()[1:], delimiter=",")


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "rows.csv"
    command("synth", "--rows", 3000, "--out", path)
    return path


@pytest.mark.parametrize("train", [on_arm, command], ids=["arm", "x86"])
@pytest.mark.parametrize(
    "flags",
    [
        ("--model", "deepfm", "--workers", 2),
        ("--model", "dlrm", "--lr", 0.01, "--table-precision", "fp16", *strategy("ps-sync", "sharded"), "--workers", 2),
        ("--model", "dcnv2", "--knots", 16, "--statistics", "all", "--calibrate"),
    ],
    ids=lambda flags: flags[1],
)
def test_a_model_predicts_alike_on_the_other_architecture(rows, train, flags):
    train("train", rows, *flags, "--epochs", 2, "--batch-size", 256, "--out", "run")
    here, there = command_predictions("run", rows), predictions_on_arm("run", rows)
    print(f"largest difference: {np.abs(here - there).max():.2g}")
    assert here.std() > 0.01
    np.testing.assert_allclose(there, here, atol=1e-5, rtol=0)


def test_a_run_that_began_on_one_goes_on_on_the_other(clicks, alone):
    command("train", clicks, *TWENTY_SGD_STEPS[:4], "--max-steps", 10, "--out", "run")
    on_arm("train", clicks, *TWENTY_SGD_STEPS, "--workers", 2, "--resume", "--out", "run")
    np.testing.assert_allclose(command_predictions("run", clicks), alone, atol=1e-4, rtol=0)
