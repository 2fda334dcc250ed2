import json
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torchmetrics.classification import BinaryAUROC
from torchmetrics.functional import auroc

import shoal
from modules import LogSteps, make_frame
from shoal.model.ctr import DeepFM
from shoal.util import load_benchmark_dataset, pprint_results
from support import command, command_json, command_predictions, snapshot


def train(data=None, params=None, **arguments):
    data = make_frame() if data is None else data
    return shoal.NeuralNetTrainer(DeepFM, params, data, **{"epochs": 2, "verbose": False, **arguments}).run()


def test_python_and_the_command_train_the_same_model(clicks):
    report = command_json("train", clicks, "--model", "deepfm", "--epochs", 2, "--workers", 2, "--out", "command")
    results = train(clicks, num_workers=2, out="python")
    assert results.history == report["history"]
    assert results.report.keys() == report.keys()
    assert snapshot("python/model") == snapshot("command/model")


def test_models_pass_between_python_and_the_command(clicks, run):
    np.testing.assert_array_equal(shoal.load(run).predict(clicks), command_predictions(run, clicks))
    frame = make_frame()
    frame.to_csv("rows.csv", index=False)
    model = train(frame).model
    model.save("model")
    np.testing.assert_allclose(command_predictions("model", "rows.csv"), model.predict(frame), atol=1e-6)
    assert command_json("evaluate", "model", "rows.csv") == pytest.approx(model.evaluate(frame))
    with pytest.raises(shoal.InputError, match="Pass overwrite=True"):
        model.save("model")


def test_a_script_for_enscale_runs_in_the_engine(capsys):
    from shoal.environ import environ_validate

    environ_validate(n_cpus=1)
    (train_set, valid_set), defs, options = load_benchmark_dataset()
    params = {"dense_feature_defs": defs["dense"], "sparse_feature_defs": defs["sparse"]}
    results = shoal.NeuralNetTrainer(
        module=DeepFM,
        module_params={**params, "dnn_hidden_units": (20, 20), "dnn_dropout": 0.5, "seed": 2021},
        dataset=train_set,
        dataset_options=options,
        shared_validation_dataset=valid_set,
        epochs=50,
        batch_size=512,
        loss_fn=torch.nn.BCELoss(),
        optimizer=torch.optim.Adam,
        optimizer_args={"lr": 1e-2, "weight_decay": 1e-5},
        metric_fns=[auroc],
        use_early_stopping=True,
        early_stopping_args={"patience": 2},
        use_gpu=False,
    ).run()
    environ_validate()
    pprint_results(results)
    out, err = capsys.readouterr()
    assert "generated rows" in err
    assert "model    deepfm: embeddings of 4, layers of 20, 20" in err
    assert (results.report["threads"], results.report["train_rows"], len(valid_set)) == (1, 42_500, 7_500)
    assert len(results.history) == results.best["epoch"] + 2
    assert results.best["valid_auroc"] == pytest.approx(results.best["valid_auc"], abs=1e-5)
    assert out.split("\n")[0].split() == ["epoch", "train_loss", "valid_logloss", "valid_auc", "valid_auroc"]
    assert out.split("\n")[results.best["epoch"]].endswith("<- kept")


def test_metric_functions_see_all_validation_rows():
    valid = make_frame(1500, seed=1)
    functions = [roc_auc_score, log_loss, lambda labels, _: len(labels), BinaryAUROC()]
    results = train(shared_validation_dataset=valid, metric_fns=functions, num_workers=2)
    for record in results.history:
        assert record["valid_lambda"] == 1500
        assert record["valid_roc_auc_score"] == pytest.approx(record["valid_auc"], abs=1e-4)
        assert record["valid_BinaryAUROC"] == pytest.approx(record["valid_auc"], abs=1e-4)
        assert record["valid_log_loss"] == pytest.approx(record["valid_logloss"], abs=1e-5)


def test_the_loggers_write_json_lines_and_tensorboard_events():
    results = train(callbacks=["json", "tbx"], epochs=3)
    assert results.log_dir.parent == Path("shoal_results")
    lines = (results.log_dir / "history.jsonl").read_text().splitlines()
    assert [json.loads(line) for line in lines] == results.history
    events = EventAccumulator(str(results.log_dir / "tensorboard")).Reload()
    for tag in ("train/loss", "valid/auc"):
        expected = [(record["step"], pytest.approx(record[tag.replace("/", "_")])) for record in results.history]
        assert [(event.step, event.value) for event in events.Scalars(tag)] == expected
    assert train(callbacks=["json"], out="run").log_dir == Path("run")
    assert Path("run/history.jsonl").exists()


def test_without_early_stopping_the_last_model_is_kept():
    valid = make_frame(seed=1)
    arguments = {"shared_validation_dataset": valid, "epochs": 30, "batch_size": 16}
    best, last = train(**arguments), train(**arguments, use_early_stopping=False)
    assert best.best["epoch"] < last.best["epoch"] == 30
    assert last.model.evaluate(valid)["auc"] == pytest.approx(last.history[-1]["valid_auc"])


def test_callbacks_run_in_order_and_can_stop_the_run():
    class Recorder(shoal.Callback):
        def on_train_begin(self):
            self.events = ["begin"]

        def on_validation(self, record, is_best):
            self.events.append("validation")

        def on_epoch_end(self, record):
            self.events.append(record["epoch"])
            return record["epoch"] == 2

        def on_train_end(self):
            self.events.append("end")

    recorder = Recorder()
    assert train(callbacks=[recorder], epochs=9).report["stop_reason"] == "callback"
    assert recorder.events == ["begin", "validation", 1, "validation", 2, "end"]


def test_each_worker_hears_of_each_step_once_with_the_whole_batchs_loss():
    results = train(callbacks=[LogSteps(lambda step: step.loss)], num_workers=2, num_threads=2)
    assert LogSteps.read(0) == LogSteps.read(1) == pytest.approx([r["train_loss"] for r in results.history])


def test_other_threads_run_while_the_engine_works(clicks):
    ticks, done = [], threading.Event()

    def tick():
        while not done.wait(0.001):
            ticks.append(None)

    class Count(shoal.Callback):
        def on_train_begin(self):
            ticks.clear()

    thread = threading.Thread(target=tick)
    thread.start()
    train(clicks, epochs=1, batch_size=2, valid_fraction=0, callbacks=[Count()], num_threads=1)
    done.set()
    thread.join()
    # With the GIL held, the thread could tick only when the engine calls back, a few times in all.
    assert len(ticks) > 50


def test_more_cpus_than_the_machine_has_is_a_warning():
    with pytest.warns(shoal.ShoalWarning, match="n_cpus is 100000"):
        shoal.environ_validate(n_cpus=100_000)
    shoal.environ_validate()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"num_workers": 0}, "num_workers must be at least 1"),
        ({"epochs": "5"}, "epochs cannot be '5'"),
        ({"seed": -1}, "seed cannot be -1"),
        ({"params": {"dnn_dropuot": 0.5}}, "Did you mean 'dnn_dropout'"),
        ({"params": {"dnn_dropout": 1.5}}, "dnn_dropout must be"),
        ({"params": {"dense_feature_defs": [shoal.DenseFeat("prize")]}}, "Did you mean price"),
        ({"callbacks": ["jsno"]}, "Did you mean 'json'"),
        ({"optimizer": "adamm"}, "Did you mean 'adam'"),
        ({"optimizer_args": {"learning_rate": 1}}, "no Adam argument 'learning_rate'"),
        ({"sparse_optimizer": torch.optim.RMSprop}, "lacks the optimizer RMSprop"),
        ({"dataset_options": {"lable_column": "x"}}, "Did you mean 'label_column'"),
        ({"dataset_options": {"label_column": "age"}}, 'row 0: the label in column "age"'),
        ({"early_stopping_args": {"patiense": 1}}, "Did you mean 'patience'"),
        ({"data": {"train": make_frame(), "test": make_frame()}}, "no data set named 'test'"),
        ({"dataset_options": {"label": "x"}}, "Did you mean 'label_column'"),
        ({"dataset_options": "label"}, "dataset_options must be a dict"),
        ({"optimizer_args": 0.1}, "optimizer_args must be a dict"),
        ({"out": True}, "out must be a string or a Path"),
        ({"callbacks": [LogSteps]}, r"Pass an instance: LogSteps\(\)"),
        ({"preprocessor": [shoal.preprocessing.Log()]}, "Join several as Chain"),
        ({"preprocessor": shoal.preprocessing.Log}, "Pass an instance: Log"),
        ({"data": 5}, "data must be paths"),
        ({"data": ("train.csv", "valid.csv")}, "dataset cannot be a tuple"),
        ({"data": make_frame(0)}, "the data is empty"),
    ],
)
def test_a_wrong_argument_is_a_value_error_that_names_it(arguments, message):
    with pytest.raises(ValueError, match=message) as caught:
        train(**arguments)
    assert isinstance(caught.value, shoal.InputError)


@pytest.mark.parametrize(
    ("kind", "name", "advice"),
    [
        (shoal.NeuralNetTrainer, "num_worker", "Did you mean 'num_workers'"),
        (shoal.NeuralNetTrainer, "lr", "optimizer_args="),
        (shoal.NeuralNetTrainer, "label_column", "dataset_options="),
        (shoal.TorchTrainer, "train_loop_per_worker", "as train_func"),
        (shoal.TorchTrainer, "num_workers", "scaling_config="),
    ],
)
def test_an_argument_that_a_trainer_lacks_gets_advice(kind, name, advice):
    with pytest.raises(TypeError, match=f"{kind.__name__} has no argument '{name}'.*{advice}"):
        kind(**{name: 1})


def test_a_value_of_the_wrong_kind_is_named(run):
    for call, message in (
        (lambda: shoal.NeuralNetTrainer("fm", dataset=make_frame()), "such as shoal.model.ctr.FM"),
        (lambda: shoal.load(None), "folder must be a string or a Path"),
        (lambda: shoal.load(run).predict_row([1, "a"]), "row must be a dict"),
        (lambda: shoal.preprocessing.DataLoader(make_frame()).split("0.8"), "valid_split_factor must be"),
        (lambda: pprint_results([]), "pprint_results takes"),
    ):
        with pytest.raises(shoal.InputError, match=message):
            call()


def test_engine_errors_have_fitting_types():
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        train("absent.csv")
    with pytest.raises(FileNotFoundError, match="no such run folder"):
        shoal.load("absent")
    with pytest.raises(FloatingPointError, match="no longer finite"):
        train(optimizer="sgd", optimizer_args={"lr": 1e30}, batch_size=8)
    command("synth", "--rows", 10, "--out", "rows.csv")
    with pytest.raises(shoal.InputError, match="Not a directory"):
        train("rows.csv", out="rows.csv/run")


def test_an_interrupt_without_validation_rows_saves_the_last_whole_epoch():
    class Interrupt(shoal.Callback):
        def on_epoch_end(self, record):
            if record["epoch"] == 2:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(valid_fraction=0, epochs=5, callbacks=[Interrupt()], out="cut")
    train(valid_fraction=0, epochs=2, out="whole")
    assert snapshot("cut/model") == snapshot("whole/model")
