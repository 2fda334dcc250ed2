"""Runs the command on a GPU if SHOAL_TEST_GPU is set, and otherwise on the host build of the CUDA plug-in."""

import json
import os
import shlex
import subprocess

import numpy as np
import pytest

from support import SHOAL, command

HAS_GPU = os.environ.get("SHOAL_TEST_GPU") == "1"
GPUS = subprocess.check_output(["nvidia-smi", "-L"], text=True).count("GPU ") if HAS_GPU else 4
# `make gpu-check` names compute-sanitizer here.
WRAPPER = shlex.split(os.environ.get("SHOAL_TEST_WRAPPER", ""))

needs_two_gpus = pytest.mark.skipif(GPUS < 2, reason="this needs two GPUs")
needs_host_build = pytest.mark.skipif(HAS_GPU, reason="this changes the host build's devices")


def on_gpu(*arguments, status=0):
    words = [*WRAPPER, SHOAL, *map(str, arguments), "--device", "cuda"]
    result = subprocess.run(words, capture_output=True, text=True, timeout=200)
    assert result.returncode == status, result.stderr
    return result


def on_gpu_json(*arguments):
    return json.loads(on_gpu(*arguments, "--json").stdout)


def numbers_in(result):
    """The columns of `shoal predict` that hold numbers."""
    rows = np.genfromtxt(result.stdout.splitlines(), delimiter=",", skip_header=1, ndmin=2)
    return rows[:, ~np.isnan(rows).all(axis=0)]


def assert_predict_alike(run, other, rows, tolerance=1e-4):
    """Both models are scored on the CPU."""
    own, expected = (numbers_in(command("predict", folder, rows)) for folder in (run, other))
    assert expected.std(axis=0).min() > 0
    np.testing.assert_allclose(own, expected, atol=tolerance, rtol=tolerance)
