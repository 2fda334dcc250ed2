"""Modules get ragged lists as padded matrices."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import shoal
from shoal.preprocessing import DataLoader, Hasher
from support import ROOT

RELEASED = ROOT / "tests" / "fixtures" / "second-revision-lists"
# The last list is too long for the length that is guessed.
FRAME = pd.DataFrame({"label": [0, 1] * 50, "seen": [[1], [2, 3]] * 49 + [[], list(range(300))]})


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = [shoal.SparseFeat("seen", vocabulary_size=301)]
        self.bag = nn.EmbeddingBag(301, 1, padding_idx=300)

    def forward(self, seen):
        return self.bag(seen)


def test_a_module_gets_the_last_ids_of_a_list_in_their_order_and_hears_of_the_rest():
    options = {"loss_fn": nn.BCEWithLogitsLoss(), "batch_size": 100, "valid_fraction": 0, "shuffle": False}
    with pytest.warns(shoal.ShoalWarning, match="over 8 ids in 1 row"):
        [(arguments, _)] = shoal.NeuralNetTrainer(Bag, dataset=FRAME, verbose=False, **options).batches()
    assert arguments["seen"][-3:].tolist() == [[2, 3, *[300] * 6], [300] * 8, list(range(292, 300))]


def test_a_built_in_model_its_rows_and_its_twin_agree_on_long_lists_and_rare_ids():
    frame = FRAME.assign(item=[f"i{row**2 // 200}" for row in range(100)], tags=[f"a|t{row}" for row in range(100)])
    options = {"dataset": frame, "dataset_options": {"min_count": 2}, "epochs": 2, "verbose": False}
    model = shoal.NeuralNetTrainer(shoal.model.ctr.FM, **options).run().model
    expected = model.predict(frame)
    assert [model.predict_row(frame.iloc[row]) for row in (99, 98, 0)] == pytest.approx(expected[[99, 98, 0]], abs=1e-6)
    with torch.no_grad():
        np.testing.assert_allclose(model.to_torch()(**model.to_tensors(frame)).flatten(), expected, atol=1e-5)


def test_a_step_gives_lists_of_their_own_lengths():
    lists = Hasher("seen", 1000).fit(FRAME).transform(FRAME)["seen"].to_pylist()
    assert [len(each) for each in lists[-4:]] == [1, 2, 1, 300]


def test_a_pickled_dataset_has_the_same_lists_whether_a_release_padded_them_or_not():
    released = pickle.loads((RELEASED / "dataset.pickle").read_bytes())
    expected = np.loadtxt(RELEASED / "dataset-predictions.csv", skiprows=1)
    for dataset in (released, pickle.loads(pickle.dumps(released))):
        np.testing.assert_allclose(shoal.load(RELEASED / "model").predict(dataset), expected, atol=1e-6)
    roomy = DataLoader(FRAME).set_multi_features(["seen=4096"]).split(0.9)["train"]
    assert len(pickle.dumps(roomy)) < 10_000
