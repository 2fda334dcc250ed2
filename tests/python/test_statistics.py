import pickle

import numpy as np
import pandas as pd
import pytest

import shoal
from shoal.model import ctr


def test_statistics_hold_in_a_pickle_and_for_single_rows(clicks):
    rows = pd.read_csv(clicks, usecols=["label", "I1", "C1", "C2"], nrows=1000)
    network = ctr.LR(statistics=["all", "pairs", "C1+I1"])
    shoal.NeuralNetTrainer(network, dataset=rows[:900], epochs=1, out="run").run()
    model, later = shoal.load("run"), rows[900:]
    predictions = model.predict(later)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(later), predictions)
    assert [model.predict_row(row) for row in later.to_dict("records")] == pytest.approx(predictions, abs=1e-6)
