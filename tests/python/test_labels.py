"""Built-in models with several labels, many classes and soft labels, from Python."""

import functools
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from sklearn.metrics import log_loss, mean_absolute_error, roc_auc_score, root_mean_squared_error

import shoal
from labelled_rows import KINDS, LABELS, SMALL, make_visits, roles_for, trainer_for
from modules import named
from shoal.callbacks import HistoryPrinter
from shoal.model import ctr
from shoal.preprocessing import BatchMapper, Chain, DataLoader, StandardScaler
from support import ASYNC_PAIRS, PAIRS, SYNC_PAIRS, command, command_json, outcome

FOUR = ["click", "buy", "watch", "kind"]
TASKS = ["binary", "binary", "regression", "multiclass"]
VALID = make_visits(200, 1)
CASES = {"mmoe": (["click", "buy"], "binary", ctr.MMoE), "din": (["click"], "binary", ctr.DIN)}


@pytest.fixture(scope="module")
def results():
    functions = {"buy": roc_auc_score, "watch": {"mae": mean_absolute_error}, "kind": [log_loss], "count": count}
    return trainer_for(FOUR, TASKS, metric_fns=functions, epochs=8, label_weights=[1, 2, 1, 1]).run()


def count(labels, predictions):
    return len(labels)


def assert_same(predictions, expected, atol=0):
    assert list(predictions) == list(expected)
    for label, values in expected.items():
        np.testing.assert_allclose(predictions[label], values, atol=atol, rtol=0)


def test_each_label_is_learnt_and_measured_as_scikit_learn_does(results):
    model, best, has_buy = results.model, results.best, VALID["buy"].notna()
    predictions, tasks = model.predict(VALID), model.evaluate(VALID)["tasks"]
    assert (model.labels, model.classes) == (FOUR, {"kind": KINDS})
    assert [each.shape for each in predictions.values()] == [(200,), (200,), (200,), (200, 3)]
    assert best["valid_auc_click"] > 0.8
    assert best["valid_auc_buy"] > 0.8
    assert best["valid_rmse_watch"] < VALID["watch"].std() / 3
    assert best["valid_accuracy_kind"] > 0.95

    auc = roc_auc_score(VALID["buy"][has_buy], predictions["buy"][has_buy])
    assert [best["valid_auc_buy"], best["valid_roc_auc_score_buy"], tasks["buy"]["auc"]] == pytest.approx([auc] * 3)
    assert best["valid_mae_watch"] == pytest.approx(mean_absolute_error(VALID["watch"], predictions["watch"]), 1e-4)
    assert best["valid_log_loss_kind"] == pytest.approx(best["valid_logloss_kind"], abs=1e-5)
    assert [best[f"valid_count_{label}"] for label in FOUR] == [200, has_buy.sum(), 200, 200]
    assert "valid_mae_click" not in best
    assert results.history[best["epoch"] - 1].items() >= best.items()


def test_a_row_a_pickle_a_folder_and_the_command_predict_alike(results):
    model = results.model
    expected = model.predict(VALID)
    model.save("model")
    for other in (shoal.load("model"), pickle.loads(pickle.dumps(model))):
        assert_same(other.predict(VALID.drop(columns=LABELS)), expected)
    row = model.predict_row(VALID.iloc[3].to_dict())
    assert_same(row, {label: values[3] for label, values in expected.items()}, atol=1e-4)
    assert [type(each) for each in row.values()] == [float, float, float, list]

    VALID.to_csv("rows.csv", index=False)
    written = pd.read_csv(io.StringIO(command("predict", "model", "rows.csv", "--keep", "user").stdout))
    table = pd.DataFrame(model.predict(VALID, keep="user"))
    pd.testing.assert_frame_equal(table, written, check_dtype=False, atol=1e-5)
    assert model.evaluate("rows.csv") == command_json("evaluate", "model", "rows.csv")

    stage, batch = shoal.BatchPredictor(model, keep="user"), pa.Table.from_pandas(VALID)
    assert stage(batch).select(table.columns[1:]).to_pydict() == table.iloc[:, 1:].to_dict("list")
    assert stage(batch[:0]).schema == stage(batch).schema


def test_one_multiclass_label_gives_a_matrix_and_a_bad_row_no_class():
    options = {**roles_for(["kind"]), "classes": KINDS[::-1]}
    results = trainer_for(["kind"], "multiclass", ctr.DeepFM, dataset_options=options, metric_fns=[log_loss]).run()
    model = results.model
    assert results.best["valid_log_loss"] == pytest.approx(results.best["valid_logloss"], abs=1e-5)
    assert np.array(KINDS[::-1])[model.predict(VALID).argmax(1)].tolist() == VALID["kind"].tolist()
    assert model.predict_row(VALID.iloc[0].to_dict()) == pytest.approx(model.predict(VALID)[0], abs=1e-6)
    rows = VALID.head(2).assign(price=["3", "dear"])
    with pytest.warns(shoal.ShoalWarning, match="1 bad row"):
        columns = model.predict(rows, keep=[], on_bad_rows="skip")
    assert list(columns) == ["prediction", "probability_song", "probability_film", "probability_book"]
    assert columns["prediction"] == [VALID["kind"][0], None]


def test_soft_labels_are_learnt_where_they_are_asked_for():
    model = trainer_for(["chance"], "soft-binary", ctr.DeepFM).run().model
    np.testing.assert_allclose(model.predict(VALID), VALID["chance"], atol=0.1)
    with pytest.raises(shoal.InputError, match="chance"):
        trainer_for(["chance"], "binary", ctr.DeepFM).run()


def test_the_selected_label_stops_the_run_and_the_loggers_get_each_label():
    # Learning the clicks can only do harm on rows whose clicks are reversed.
    data = {"train": make_visits(), "validation": VALID.assign(click=1 - VALID["click"])}
    arguments = {"select": "valid_logloss_click", "use_early_stopping": True, "callbacks": ["json", "tbx"]}
    results = trainer_for(["click", "buy"], dataset=data, epochs=9, out="run", **arguments).run()
    assert (results.best["epoch"], len(results.history)) == (1, 3)
    assert [json.loads(line) for line in Path("run/history.jsonl").read_text().splitlines()] == results.history
    assert b"valid/auc_buy" in next(Path("run/tensorboard").iterdir()).read_bytes()


def test_the_printed_history_has_each_labels_main_metrics(results, capsys):
    shoal.util.pprint_results(results)
    HistoryPrinter(sink=print).on_epoch_end(results.history[0])
    headings = [line.split() for line in capsys.readouterr().out.splitlines() if "train_loss" in line]
    assert len(headings) == 2
    for heading in headings:
        assert [key for key in heading if key.endswith(("_click", "_watch"))] == [
            *("valid_logloss_click", "valid_auc_click", "valid_rmse_watch"),
            *("valid_count_click", "valid_mae_watch", "valid_count_watch"),
        ]


def test_a_loader_and_a_mapper_carry_several_labels():
    frame = make_visits().drop(columns=["seen", "watch", "chance"])
    loader = DataLoader(frame).set_label_column(["buy", "click", "kind"], classes={"kind": KINDS})
    model, arguments = ctr.PLE(**SMALL, task=["binary", "binary", "multiclass"]), {"epochs": 1, "verbose": False}
    assert loader.gen_torch_dataset_options()["label_column"] == ["buy", "click", "kind"]
    loaded = shoal.NeuralNetTrainer(model, dataset=loader.split(1), **arguments).run().model
    options = {"label_column": ["buy", "click", "kind"]}
    direct = shoal.NeuralNetTrainer(model, dataset={"train": frame}, dataset_options=options, **arguments).run().model
    assert_same(loaded.predict(frame), direct.predict(frame))

    steps = Chain(StandardScaler("price"), BatchMapper(lambda rows: rows[::-1]))
    mapped = trainer_for(FOUR, TASKS, preprocessor=steps, epochs=1).run().model
    last = {label: values[-1] for label, values in mapped.predict(VALID).items()}
    assert_same(mapped.predict_row(VALID.iloc[-1].to_dict()), last, atol=1e-4)


@pytest.mark.parametrize("labels", [["watch"], ["click", "buy", "watch"]])
def test_a_dummy_trainer_takes_labels_that_are_not_binary(labels):
    arguments = {"dataset_options": roles_for(labels), "runtime_seconds": 0.05, "verbose": False}
    assert shoal.DummyTrainer({"train": VALID}, **arguments).fit()["rows"] >= len(VALID)


def test_a_twin_gives_the_metric_functions_each_labels_predictions():
    functions = {"buy": log_loss, "watch": root_mean_squared_error, "kind": log_loss}
    scheduler = functools.partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.9)
    with pytest.warns(shoal.ShoalWarning, match="twin trains"):
        best = trainer_for(FOUR, TASKS, metric_fns=functions, scheduler=scheduler, epochs=1).run().best
    ours = [best[key] for key in ("valid_logloss_buy", "valid_rmse_watch", "valid_logloss_kind")]
    theirs = [best[key] for key in ("valid_log_loss_buy", "valid_root_mean_squared_error_watch", "valid_log_loss_kind")]
    assert ours == pytest.approx(theirs, 1e-4)


@pytest.mark.parametrize("loss", [torch.nn.MSELoss(), torch.nn.L1Loss()])
def test_a_twin_standardizes_only_a_squared_error(loss):
    scheduler = functools.partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.9)
    arguments = {"loss_fn": {"watch": loss}, "metric_fns": {"watch": {"mae": mean_absolute_error}}, "epochs": 1}
    with pytest.warns(shoal.ShoalWarning, match="twin trains"):
        results = trainer_for(["buy", "watch"], ["binary", "regression"], scheduler=scheduler, **arguments).run()
    best = results.best
    in_engine, absolute = results.model.evaluate(VALID)["loss"], best["valid_logloss_buy"] + best["valid_mae_watch"]
    assert best["valid_loss"] == pytest.approx(absolute if isinstance(loss, torch.nn.L1Loss) else in_engine, 1e-4)


def test_the_engine_takes_its_own_losses_in_a_list_or_a_dict():
    def predictions(loss_fn, labels=("click", "buy"), task="binary"):
        return trainer_for(list(labels), task, loss_fn=loss_fn, epochs=1).run().model.predict(VALID)

    bce, mixed = torch.nn.BCELoss(), (["click", "watch"], ["binary", "regression"])
    for loss_fn in ([bce, bce], {"buy": torch.nn.BCEWithLogitsLoss}):
        assert_same(predictions(loss_fn), predictions(None))
    assert_same(predictions({"watch": torch.nn.MSELoss(), "click": bce}, *mixed), predictions(None, *mixed))
    for wrong, message in (([bce] * 3, "a loss for each label"), ({"clik": bce}, "Did you mean 'click'")):
        with pytest.raises(shoal.InputError, match=message):
            predictions(wrong)


def test_a_loader_says_that_it_needs_the_classes_of_a_label():
    with pytest.raises(shoal.InputError, match=r"more than two words, list them all in .*classes.*set_label_column"):
        DataLoader(VALID).set_label_column(["click", "kind"]).split()


def test_a_warm_start_keeps_the_labels(results):
    results.model.save("model")
    arguments = {"dataset": make_visits(seed=2), "warm_start": "model", "epochs": 1, "verbose": False}
    later = shoal.NeuralNetTrainer(ctr.MMoE(**SMALL, task=TASKS), **arguments).run()
    assert (later.model.labels, later.model.classes) == (FOUR, {"kind": KINDS})
    assert later.best["valid_accuracy_kind"] > 0.95


@functools.cache
def predictions_under(case, pair=None):
    together = {"num_workers": 2, "heterogeneous_strategy": named(*pair)} if pair else {}
    # Adam would magnify the rounding in which synchronous runs differ, and SGD at these rates needs fresh gradients.
    sgd = {"optimizer": "sgd", "optimizer_args": {"lr": 0.2}, "sparse_optimizer_args": {"lr": 30}}
    results = trainer_for(*CASES[case], **({} if pair in ASYNC_PAIRS else sgd), **together).run()
    assert [record["rows"] for record in results.history] == [600] * 4
    assert results.history[-1]["train_loss"] < 0.9 * results.history[0]["train_loss"]
    return results.model.predict(VALID, keep=[])


@pytest.mark.parametrize("pair", PAIRS, ids="+".join)
@pytest.mark.parametrize("case", CASES)
def test_every_strategy_trains_and_the_synchronous_ones_give_one_model(case, pair):
    predictions = predictions_under(case, pair)
    if pair in SYNC_PAIRS:
        assert_same(predictions, predictions_under(case), atol=1e-4)


@pytest.mark.parametrize("case", [(FOUR, TASKS), CASES["din"]], ids=["mmoe", "din"])
def test_a_resumed_run_ends_with_the_same_bytes(case):
    make = functools.partial(trainer_for, *case, num_workers=2, metric_fns=[count], epochs=3)
    make(max_steps=17, out="run").run()
    resumed, whole = make(out="run").run("run"), make(out="whole").run()
    assert resumed.report["resumed_at"] == 17
    assert (outcome("run"), resumed.history) == (outcome("whole"), whole.history)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": ["binary"] * 3}, "task has 3 values, but there are 2 labels"),
        ({"task": ["binary", "regresion"]}, "regression"),
        ({"label_weights": [1]}, "label_weights has 1 value"),
        ({"label_weights": {"click": 1}}, "label_weights cannot be"),
        ({"metric_fns": {"clik": [count]}}, "Did you mean 'click'"),
        ({"metric_fns": {"click": [3]}}, "must hold functions"),
        ({"select": "valid_auc"}, "auc_click"),
        ({"dataset_options": {"label_column": ["click", "click"]}}, "named twice"),
        (
            {"dataset_options": {"label_column": FOUR, "classes": {"kind": KINDS, "clik": [0, 1]}}},
            "Did you mean 'click'",
        ),
    ],
)
def test_misuse_is_named(arguments, message):
    with pytest.raises(shoal.InputError, match=message):
        trainer_for(["click", "buy"], **arguments).run()


def test_a_kept_column_cannot_have_the_name_of_a_prediction(results):
    with pytest.raises(shoal.InputError, match="prediction_buy"):
        results.model.predict(VALID.assign(prediction_buy=1), keep="prediction_buy")
    with pytest.raises(shoal.InputError, match="probability_kind_film"):
        shoal.BatchPredictor(results.model, keep="probability_kind_film")
