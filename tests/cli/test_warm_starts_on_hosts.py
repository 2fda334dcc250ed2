import numpy as np
import pandas as pd
import pytest

from ranks import train
from support import TWENTY_SGD_STEPS, command, command_json, command_predictions, needs_hosts


@needs_hosts
def test_three_hosts_weigh_rows_and_change_columns_as_one_does(network):
    rng = np.random.default_rng(0)
    share = rng.random(3000)
    rows = pd.DataFrame({"label": (rng.random(3000) < share).astype(int), "price": rng.random(3000)})
    rows["user"], rows["opened"] = [f"u{each}" for each in rng.integers(0, 300, 3000)], 1.7e9 + 86_400 * share
    # The hosts read stretches with very different weights.
    rows.assign(n=1e-6 * np.arange(3000)).to_csv("rows.csv", index=False)
    command("train", "rows.csv", "--ignore", "opened,n", "--hidden", 8, "--table-cap", 200, "--epochs", 1, "--out", "0")

    flags = ("rows.csv", "--warm-start", "0", "--dense", "opened", "--ignore", "price", "--weight", "n")
    alone = command_json("train", *flags, *TWENTY_SGD_STEPS, "--out", "alone")
    spread = train(network, *flags, *TWENTY_SGD_STEPS, "--out", "spread")
    assert spread["evictions"] > 0
    assert spread["best"]["valid_logloss"] == pytest.approx(alone["best"]["valid_logloss"], rel=1e-4)
    np.testing.assert_allclose(*(command_predictions(run, "rows.csv") for run in ("spread", "alone")), atol=1e-4)
