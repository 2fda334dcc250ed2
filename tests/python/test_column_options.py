"""The options that name columns, and the formats of dates and lists, from Python."""

import numpy as np
import pandas as pd
import pytest

import shoal
from shoal.model.ctr import DeepFM
from shoal.preprocessing import DataLoader

FRAME = pd.DataFrame(
    {
        "label": [0, 1] * 20,
        "city": ["a", "b"] * 20,
        "seen": ["1,2", "3"] * 20,
        "shown": ["02/03/2024 05:00", "03/03/2024 17:00"] * 20,
    }
)


def train(dataset, **options):
    trainer = shoal.NeuralNetTrainer(DeepFM, dataset=dataset, dataset_options=options, epochs=1, verbose=False)
    return trainer.run().model


@pytest.mark.parametrize(
    "options",
    [
        *({f"{role}_column": "citty"} for role in ("label", "weight")),
        *({f"{role}_columns": ["citty"]} for role in ("dense", "sparse", "multi", "time", "ignore", "feature")),
        {"multi_columns": {"citty": 4}},
        {"time_columns": {"citty": "%d/%m/%Y"}},
        {"shared_columns": ["seen", "citty"]},
    ],
    ids=str,
)
def test_a_column_that_does_not_exist_is_refused_with_a_suggestion(options):
    with pytest.raises(shoal.InputError, match=r"Did you mean '?city'?\?"):
        train(FRAME, **options)


def test_a_format_settles_dates_that_could_be_read_either_way():
    with pytest.raises(shoal.InputError, match='time_columns as "shown=%d/%m/%Y"'):
        train(FRAME, time_columns=["shown"])
    model = train(FRAME, time_columns={"shown": "%d/%m/%Y"}, feature_columns=["city"])
    typed = FRAME.assign(shown=pd.to_datetime(FRAME["shown"], dayfirst=True))
    np.testing.assert_array_equal(model.predict(FRAME), model.predict(typed))
    assert model.predict(FRAME)[0] != model.predict(FRAME.assign(shown="03/02/2024 17:00"))[0]
    with pytest.raises(shoal.InputError, match=r"Did you mean city\?"):
        model.predict(FRAME, keep="citty")


def test_a_model_from_a_data_loader_keeps_the_delimiter_of_its_lists():
    loader = DataLoader(FRAME.drop(columns="shown")).set_label_column("label").set_multi_features(["seen"])
    model = train(loader.split())
    np.testing.assert_array_equal(model.predict(FRAME), model.predict(FRAME.assign(seen=[[1, 2], [3]] * 20)))


def test_a_sorted_frame_is_read_on_until_a_date_tells_its_format():
    times = pd.date_range("2024-03-01", periods=5000, freq="4min")
    frame = pd.DataFrame({"label": [0, 1] * 2500, "shown": times.strftime("%d/%m/%Y %H:%M")})
    model = train(frame, time_columns=["shown"])
    np.testing.assert_array_equal(model.predict(frame), model.predict(frame.assign(shown=times)))
