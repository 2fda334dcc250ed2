"""What the tests on Ray share."""

import time

import numpy as np
import pytest
import ray

import shoal

# Ray's own code leaves files and sockets to the collector, and warns of its plans.
tolerant = pytest.mark.filterwarnings(
    "ignore::ResourceWarning",
    "ignore::pytest.PytestUnraisableExceptionWarning",
    "ignore::FutureWarning",
    "ignore::DeprecationWarning",
    "ignore::UserWarning:ray",
    "ignore:More than 10MB of messages",
    "error::shoal.ShoalWarning",
)


def twenty_steps(data, **arguments):
    """As the fixture `alone` trains."""
    usual = {"optimizer": "sgd", "max_steps": 20, "num_workers": 2, "verbose": False}
    return shoal.NeuralNetTrainer(shoal.model.ctr.DeepFM, dataset=data, **{**usual, **arguments}).run()


def assert_predicts(results, data, expected):
    np.testing.assert_allclose(results.model.predict(data), expected, atol=1e-4, rtol=0)


def live_groups():
    return [group for group in ray.util.placement_group_table().values() if group["state"] != "REMOVED"]


def slowly(seconds):
    class Slow(shoal.Callback):
        def on_step_end(self, step):
            time.sleep(seconds)

    return Slow()


def after_epochs(**actions):
    """`after_epochs(e2=f)` calls f once, in the caller's process, when epoch 2 has ended."""

    class Script(shoal.Callback):
        def on_epoch_end(self, record):
            return actions.pop(f"e{record['epoch']}", lambda: None)()

    return Script()
