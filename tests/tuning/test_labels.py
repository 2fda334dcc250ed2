"""Searches for the best metric of one label, or for the best ranking."""

import pytest
from torch import nn

import shoal
from labelled_rows import make_visits, trainer_for
from modules import Net, make_frame, make_trainer
from shoal import tune
from support import command, command_json

FLAGS = ("rows.csv", "--ignore", "watch,kind,chance,seen", "--hidden", 8, "--epochs", 1, "--batch-size", 50)


def search_of(*flags):
    search = command_json("tune", *FLAGS, *flags)
    figures = [trial["metrics"][search["metric"]] for trial in search["trials"]]
    assert len(set(figures)) > 1
    assert figures[search["best"]] == (max if search["mode"] == "max" else min)(figures)
    return search["metric"], search["mode"]


def test_the_command_compares_a_labels_metric_whatever_the_label_is_called():
    make_visits().rename(columns={"buy": "loss"}).to_csv("rows.csv", index=False)
    flags = ("--label", "click,loss", "--model", "mmoe", "--grid", "experts=2,3")
    weights = ("--grid", "label-weight=1,1;1,3")
    assert search_of(*flags) == ("valid_loss", "min")
    assert search_of(*flags, *weights, "--metric", "valid_auc_loss") == ("valid_auc_loss", "max")
    assert search_of(*flags, *weights, "--select", "valid_logloss_click") == ("valid_logloss_click", "min")
    progressive = ("--progressive", "--valid-fraction", 0, "--metric", "valid_logloss_loss")
    assert search_of(*flags, *progressive) == ("valid_logloss_loss", "min")
    for wrong, message in (
        (weights, "their losses cannot be compared"),
        (("--metric", "valid_auc"), 'as in "valid_auc_click"'),
        (("--metric", "valid_auc_clik"), "Did you mean"),
        (("--metric", "valid_acu_click"), "--metric must be"),
    ):
        assert message in command("tune", *FLAGS, *flags, *wrong, status=2).stderr


def test_trials_that_rank_are_compared_by_ndcg():
    make_visits().drop(columns="buy").to_csv("rows.csv", index=False)
    flags = ("--label", "click", "--group", "user", "--top", 5, "--grid", "lr=0.00001,0.03", "--sparse-lr", 0.001)
    assert search_of(*flags) == ("valid_ndcg", "max")


def test_a_tuner_varies_the_options_of_the_new_models():
    trainer = trainer_for(["click", "buy"], epochs=2)
    space = {
        "module": tune.grid_search([shoal.model.ctr.MMoE, shoal.model.ctr.PLE]),
        "module_params": {"num_experts": tune.choice([2, 3])},
        "label_weights": [1, tune.loguniform(0.1, 10)],
    }
    with pytest.raises(shoal.InputError, match="differ in label_weights"):
        tune.Tuner(trainer, space, verbose=False).fit()
    config = tune.TuneConfig(metric="valid_auc_buy", scheduler=tune.SuccessiveHalving())
    results = tune.Tuner(trainer, space, config, verbose=False).fit()
    best = results.get_best_result()
    assert best.metrics["valid_auc_buy"] == results.get_dataframe()["valid_auc_buy"].max()
    assert best.model.evaluate(make_visits(200, 1))["tasks"]["buy"]["auc"] == pytest.approx(
        best.metrics["valid_auc_buy"]
    )


def two_towers(is_tied):
    module = Net(2)
    module.user, module.item = nn.Embedding(21, 3), nn.Embedding(21, 3)
    module.item = module.user if is_tied else module.item
    return module


def test_each_trial_of_a_module_has_its_own_shared_columns_and_tasks():
    frame = make_frame().assign(old=lambda rows: (rows["age"] > 40).astype(int))
    data = {"train": frame, "validation": frame}
    arguments = {"dataset_options": {"label_column": ["label", "old"]}, "epochs": 1}
    space = {
        "module_params": {"is_tied": tune.grid_search([False, True])},
        "loss_fn": tune.grid_search([nn.MSELoss(), nn.BCEWithLogitsLoss()]),
    }
    trainer = make_trainer(two_towers, data, module_params={"is_tied": False}, **arguments)
    results = tune.Tuner(trainer, space, tune.TuneConfig(metric="valid_loss"), verbose=False).fit()
    assert len(results) == 4
    for result in results:
        alone = make_trainer(two_towers, data, **result.config, **arguments).run().best
        for key in ("valid_loss", "valid_logloss_old"):
            assert (result.metrics.get(key) or 0) == pytest.approx(alone.get(key) or 0, rel=1e-5)
