"""What users pickled with a release keeps loading, predicts as it did, and can be trained further."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from support import ROOT

FIXTURE = ROOT / "tests" / "fixtures" / "pickles-1"
EXPECTED = pd.read_csv(FIXTURE / "predictions.csv")
ROWS = pd.read_csv(FIXTURE / "rows.csv")

# scikit-learn warns of any pickle that another version of itself wrote.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def load(name):
    return pickle.loads((FIXTURE / f"{name}.pickle").read_bytes())


def inputs_of(name):
    if name.endswith("model"):
        return ROWS
    return ROWS.drop(columns="label") if name.startswith("builtin") else ROWS[["price", "age"]].astype("float32") / 50


def predictions_of(stored, name):
    inputs = inputs_of(name)
    return stored.predict_proba(inputs)[:, 1] if name.endswith("classifier") else stored.predict(inputs).ravel()


@pytest.mark.parametrize("name", EXPECTED.columns)
def test_a_released_pickle_predicts_as_it_did_and_can_be_pickled_again(name):
    for stored in (load(name), pickle.loads(pickle.dumps(load(name)))):
        np.testing.assert_allclose(predictions_of(stored, name), EXPECTED[name], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", [name for name in EXPECTED.columns if not name.endswith("model")])
def test_a_released_estimator_is_cloned_and_trained_further(name):
    estimator = load(name)
    assert clone(estimator).get_params().keys() == estimator.get_params().keys()
    labels = ROWS["label"] if name.endswith("classifier") else ROWS["label"] * 5.0
    estimator.partial_fit(inputs_of(name), labels)
    assert len(estimator.history) == 6
    assert not np.allclose(predictions_of(estimator, name), EXPECTED[name])
