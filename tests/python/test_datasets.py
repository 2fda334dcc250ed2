"""Named datasets, their rules, and the trainer that only reads."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shoal
from shoal import DataConfig, DatasetConfig
from shoal.model.ctr import DeepFM
from shoal.preprocessing import BatchMapper, MinMaxScaler

TRAIN = pd.DataFrame({"x": np.arange(101.0), "label": np.arange(101) % 2})
DATASETS = {"train": TRAIN, "valid": TRAIN.assign(x=TRAIN["x"] + 1000), "side": {"x": [0.0, 50, 200, 300, 400]}}


def trainer(**arguments):
    usual = {"datasets": DATASETS, "epochs": 1, "num_workers": 2, "num_threads": 1, "verbose": False}
    return shoal.NeuralNetTrainer(DeepFM, **{**usual, **arguments})


def seen_by_workers(name, epochs=1, **arguments):
    class Look(shoal.Callback):
        def on_step_end(self, step):
            shard = shoal.train.get_dataset_shard(name)
            values = [x for _ in range(epochs) for batch in shard.iter_batches(2) for x in batch["x"].tolist()]
            assert len(values) == epochs * shard.count()
            Path(f"{step.rank}.json").write_text(json.dumps(values))

    trainer(callbacks=[Look()], **arguments).run()
    return [json.loads(Path(f"{rank}.json").read_text()) for rank in range(2)]


def test_defaults_are_shown_and_single_fields_change():
    config = trainer(
        dataset_config={"side": DatasetConfig(split=True)}, memory_limit="1GB", shuffle=False
    ).get_dataset_config()
    assert config == {
        "train": DatasetConfig(fit=True, split=True, transform=True, streaming=True, shuffle=False),
        "valid": DatasetConfig(fit=False, split=True, transform=True, streaming=False, shuffle=False),
        "side": DatasetConfig(fit=False, split=True, transform=True, streaming=False, shuffle=False),
    }


@pytest.mark.parametrize(
    ("config", "split"),
    [
        (None, ["train", "valid"]),
        (DataConfig(datasets_to_split="all"), ["train", "valid", "side"]),
        (DataConfig(datasets_to_split=["train"]), ["train"]),
        (DataConfig(datasets_no_split=["valid"]), ["train", "side"]),
        ({"*": DatasetConfig(split=True)}, ["train", "valid", "side"]),
    ],
)
def test_the_shorthands_say_which_are_split(config, split):
    assert [name for name, rules in trainer(dataset_config=config).get_dataset_config().items() if rules.split] == split


def test_a_subclass_declares_its_own_defaults_and_locks():
    class Strict(shoal.DummyTrainer):
        default_dataset_config = {"side": DatasetConfig(transform=False)}  # noqa: RUF012
        locked_dataset_config = {"side": ["transform"]}  # noqa: RUF012

    assert (
        Strict(DATASETS, dataset_config={"side": DatasetConfig(shuffle=True)}).get_dataset_config()["side"].transform
        is False
    )
    with pytest.raises(shoal.InputError, match="Strict needs transform=False for the dataset 'side'"):
        Strict(DATASETS, dataset_config={"side": DatasetConfig(transform=True)})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dataset_config": {"valid": DatasetConfig(fit=True)}}, 'only "train" is fitted on'),
        ({"dataset_config": DataConfig(datasets_no_split=["train"])}, "NeuralNetTrainer needs split=True"),
        ({"dataset_config": {"sid": DatasetConfig()}}, "Did you mean 'side'"),
        ({"dataset_config": {"side": {"split": True}}}, "must be a DataConfig"),
        (
            {"dataset_config": {"train": DatasetConfig(fit=False)}, "preprocessor": MinMaxScaler()},
            "has not been fitted",
        ),
        ({"datasets": {"valid": TRAIN}}, 'must include "train"'),
        ({"dataset": TRAIN}, "takes the place of dataset"),
    ],
)
def test_a_rule_that_cannot_hold_is_named(arguments, message):
    with pytest.raises(shoal.InputError, match=message):
        trainer(**arguments)


def test_a_side_dataset_goes_whole_to_each_worker_as_the_training_rows_fitted_it():
    np.testing.assert_allclose(seen_by_workers("side", preprocessor=MinMaxScaler()), [[0, 0.5, 2, 3, 4]] * 2)
    config = {"side": DatasetConfig(split=True, transform=False, streaming=True)}
    assert seen_by_workers("side", preprocessor=MinMaxScaler(), dataset_config=config) == [[0, 200, 400], [50, 300]]
    with pytest.raises(shoal.InputError, match="only in a worker"):
        shoal.train.get_dataset_shard("side")


def test_the_training_rows_are_split_and_shuffled_anew():
    first, second = seen_by_workers("train", epochs=2)
    assert sorted(first[:51] + second[:50]) == sorted(first[51:] + second[50:]) == TRAIN["x"].tolist()
    assert first[:51] != first[51:]


def test_a_preprocessor_that_was_fitted_before_is_not_fitted_again():
    arguments = {
        "preprocessor": MinMaxScaler("x").fit({"x": [0.0, 50]}),
        "dataset_config": {"train": DatasetConfig(fit=False)},
    }
    np.testing.assert_allclose(seen_by_workers("side", **arguments)[0], [0, 1, 4, 6, 8], atol=1e-6)


def test_the_dummy_trainer_reports_each_workers_reading(capsys):
    blocks = []

    def double(batch):
        blocks.append(batch["data"].shape)
        return {"data": batch["data"] * 2}

    rows = shoal.data.range_tensor(1000, shape=(8, 4), parallelism=4)
    arguments = {"num_workers": 2, "dataset_config": {"train": DatasetConfig(streaming=True)}}
    report = shoal.DummyTrainer({"train": rows}, BatchMapper(double, "numpy", None), 0.2, 1, 100, **arguments).fit()
    assert set(blocks) == {(250, 8, 4)}
    assert (report["rows"], report["on_disk"], len(report["workers"])) == (1000, True, 2)
    for worker in report["workers"]:
        assert worker["epochs"] == worker["batches"] // 10 > 0
        assert worker["bytes"] == worker["batches"] * 50 * 4 * (1 + 32)
        assert 0 < worker["wait_median"] <= worker["wait_p95"] <= worker["wait_max"]
    assert "median wait" in capsys.readouterr().out


@pytest.mark.parametrize("scaling", [{"num_workers": 2}, shoal.ScalingConfig(2)], ids=["dict", "class"])
def test_unsplit_each_dummy_worker_reads_all_rows(scaling):
    rows = shoal.data.range_tensor(7, (80, 80, 4))
    report = shoal.DummyTrainer(
        {"train": rows},
        runtime_seconds=0.01,
        scaling_config=scaling,
        dataset_config=DataConfig(datasets_no_split="all"),
        verbose=False,
    ).fit()
    assert [worker["rows"] / worker["batches"] for worker in report["workers"]] == [7, 7]
