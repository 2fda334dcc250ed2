"""A stored model and a stored checkpoint of format 4 keep opening."""

import shutil
from pathlib import Path

import numpy as np

from support import ROOT, command_json, command_predictions

FIXTURE = ROOT / "tests" / "fixtures" / "model-format-4"
ROWS = FIXTURE / "rows.csv"


def test_a_model_of_format_4_gives_its_stored_predictions():
    """It has a linear column, a spelling of ids, a format of times and rules for its table."""
    expected = np.loadtxt(FIXTURE / "predictions.csv", skiprows=1)
    np.testing.assert_allclose(command_predictions(FIXTURE / "model", ROWS), expected, atol=1e-5)


def test_a_checkpoint_of_format_4_is_repaired_and_goes_on_as_it_did():
    """Its validations are in pieces, and its first page has a parity."""
    shutil.copytree(FIXTURE / "checkpoint", "checkpoint")
    Path("checkpoint/table-0-00000.safetensors").write_bytes(b"damaged")
    flags = "--dense latitude --sparse member,user --dim 2 --hidden 3 --lr 0.01 --valid-fraction 0.25 --batch-size 6"
    flags += " --threads 1 --epochs 120 --resume-from checkpoint --out run"
    report = command_json("train", ROWS, "--time", "day=%d.%m.%Y %H:%M", *flags.split())
    assert (report["resumed_at"], [each["epoch"] for each in report["history"]]) == (330, list(range(1, 121)))
    expected = np.loadtxt(FIXTURE / "resumed-predictions.csv", skiprows=1)
    np.testing.assert_allclose(command_predictions("run", ROWS), expected, atol=1e-5)
