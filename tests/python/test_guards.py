"""The guards against leaks and against hardly covered parts of a time, as Python meets them."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch

import shoal
from modules import make_trainer
from onnx_files import onnx_outputs

_random = np.random.default_rng(0)
DAY = pd.DataFrame(
    {
        "label": _random.integers(0, 2, 240),
        "price": _random.random(240),
        "at": pd.date_range("2024-03-04", periods=240, freq="6min"),
    }
)
WEEK = pd.DataFrame({"price": 0.5, "at": [*pd.date_range("2024-03-04 10:00", periods=7), None]})


@pytest.mark.parametrize("options", [{}, {"statistics": ["all", "pairs"]}], ids=["plain", "statistics"])
def test_a_built_in_model_ignores_an_unused_weekday_in_every_form(options):
    model = make_trainer(shoal.model.ctr.DeepFM(**options), DAY, loss_fn=None).run().model
    expected = model.predict(WEEK)
    assert expected[:7] == pytest.approx(expected[0], abs=1e-6)
    assert expected[7] != pytest.approx(expected[0], abs=1e-6)
    assert model.predict_row({"price": 0.5, "at": "2024-03-09 10:00"}) == pytest.approx(expected[0], abs=1e-6)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(WEEK), expected)
    twin = model.to_torch()(**model.to_tensors(WEEK)).detach().numpy().ravel()
    np.testing.assert_allclose(twin, expected, atol=1e-6)

    model.export_onnx("model.onnx")
    parts = WEEK.assign(**{"at.hour": ["10"] * 7 + [None], "at.weekday": [*"0123456", None]})
    (exported,) = onnx_outputs("model.onnx", parts).values()
    np.testing.assert_allclose(exported.ravel(), expected, atol=1e-6)


class Timed(torch.nn.Module):
    """Adds a weight for the hour and one for the weekday to the price."""

    def __init__(self):
        super().__init__()
        self.hours, self.weekdays = torch.nn.Embedding(25, 1), torch.nn.Embedding(8, 1)

    def forward(self, dense, sparse):
        return dense + self.hours(sparse[:, 0]) + self.weekdays(sparse[:, 1])


def test_a_module_gets_one_number_for_an_unused_weekday():
    model = make_trainer(Timed, DAY, dataset_options={"time_columns": "at"}, out="run").run().model
    for each in (model, shoal.load("run", Timed), pickle.loads(pickle.dumps(model))):
        assert len(set(each.predict(WEEK[:7]).ravel())) == 1


def test_a_leak_is_a_warning_that_names_pythons_option():
    rows = pd.concat([DAY] * 5).assign(price=np.linspace(0, 1, 1200), paid=lambda rows: rows["label"] * 9.5)
    with pytest.warns(shoal.ShoalWarning, match='column "paid" gives the label "label" away.*ignore_columns'):
        make_trainer(shoal.model.ctr.LR, rows, loss_fn=None, epochs=1).run()
