import numpy as np
import pandas as pd
import pytest

from support import command, command_json, command_predictions, outcome, write

FLAGS = ("--model", "lr", "--dense", "x", "--batch-size", 100, "--threads", 1)


def spread(least, width):
    """The label is 1 in the upper half of the range."""
    share = np.random.default_rng(0).random(2000)
    pd.DataFrame({"label": (share > 0.5).astype(int), "x": least + width * share}).to_csv("rows.csv", index=False)
    return "rows.csv"


@pytest.mark.parametrize("step", [(), ("--standardize", "x")])
@pytest.mark.parametrize(
    ("least", "width"), [(1.7e9, 86_400), (1.7e12, 3.6e6), (101_325, 3), (40.7, 1e-4), (-73.99, 4e-4), (1e-9, 1e-14)]
)
def test_a_column_whose_spread_is_small_beside_its_mean_is_learned_and_saved(least, width, step):
    result = command("train", spread(least, width), *FLAGS, *step, "--epochs", 2, "--out", "run")
    assert "warning" not in result.stderr
    # Rows tie only within one of float32's steps, of which each range has 26 or more.
    assert command_json("evaluate", "run", "rows.csv")["auc"] > 0.99


def test_a_value_far_outside_a_narrow_column_does_not_swamp_the_prediction():
    command("train", spread(1.7e9, 86_400), *FLAGS, "--max-steps", 1, "--out", "run")
    far, farther, missing, middle = command_predictions("run", write("new.csv", "x\n1.8e9\n3e38\nNA\n1700043200\n"))
    assert far == farther < 0.99
    assert missing == pytest.approx(middle, abs=0.01)


@pytest.mark.parametrize(("least", "width"), [(1.7e12, 1000), (1.7e9, 600), (40.7, 1e-7)])
def test_a_column_that_float32_cannot_hold_is_named(least, width):
    assert "dense column x differ only beyond" in command("train", spread(least, width), *FLAGS).stderr


def test_a_constant_column_draws_no_warning():
    assert "warning" not in command("train", spread(40.7, 0), *FLAGS).stderr


def test_a_run_with_a_narrow_column_resumes_to_the_same_bits():
    flags = ("train", spread(1.7e9, 86_400), *FLAGS)
    command(*flags, "--epochs", 2, "--out", "steady")
    command(*flags, "--max-steps", 18, "--out", "broken")
    command(*flags, "--epochs", 2, "--out", "broken", "--resume")
    assert outcome("broken")[0] == outcome("steady")[0]
