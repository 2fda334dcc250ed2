"""Enscale's spellings train as Shoal's own do."""

import numpy as np
import pytest
import torch
from torch import nn

import shoal
from modules import Net, assert_same_weights, make_frame, make_trainer
from shoal.model import ctr
from shoal.sklearn import NeuralNetClassifier
from shoal.util import pprint_results

DATA = {"train": make_frame(), "validation": make_frame(60, seed=1)}
SMALL = {"dnn_hidden_units": (6,), "embedding_dim": 3, "seed": 4}


def trainer(module, params=None, **arguments):
    return make_trainer(module, DATA, module_params=params, loss_fn=None, **arguments)


def scores(results):
    return results.model.predict(DATA["validation"])


@pytest.mark.parametrize(
    ("kind", "enscales", "own"),
    [
        (ctr.PNN, {"use_inner": False, "use_outer": True}, {"product": "outer"}),
        (ctr.PNN, {"use_inner": True, "use_outer": True}, {"product": "both"}),
        (ctr.PNN, {"use_outer": True}, {"product": "both"}),
        (ctr.WideAndDeep, {"use_fm": True}, {"wide": "fm"}),
        (ctr.DeepFM, {"dnn_activation": nn.Tanh}, {"dnn_activation": "tanh"}),
        (ctr.FNN, {"dnn_activation": nn.LeakyReLU}, {"dnn_activation": "leaky-relu"}),
    ],
)
def test_a_spelling_trains_the_model_that_it_stands_for(kind, enscales, own):
    expected = scores(trainer(kind, SMALL | own).run())
    assert not np.array_equal(expected, scores(trainer(kind, SMALL).run()))
    np.testing.assert_array_equal(scores(trainer(kind, SMALL | enscales).run()), expected)
    np.testing.assert_array_equal(scores(trainer(kind(**SMALL, **enscales)).run()), expected)


@pytest.mark.parametrize(
    ("kind", "switches"),
    [
        (ctr.PNN, {"use_inner": True, "use_outer": False}),
        (ctr.WideAndDeep, {"use_fm": False}),
        (ctr.FNN, {"pre_trained_mode": False}),
    ],
)
def test_enscales_defaults_change_nothing(kind, switches):
    np.testing.assert_array_equal(scores(trainer(kind, SMALL | switches).run()), scores(trainer(kind, SMALL).run()))


def test_twins_and_estimators_take_the_spellings_too():
    columns = [shoal.DenseFeat("price")], [shoal.SparseFeat("user"), shoal.SparseFeat("item_id")]
    twin = shoal.torch.PNN(*columns, use_outer=True, dnn_activation=nn.SiLU)
    assert isinstance(twin.activation, nn.SiLU)
    assert_same_weights(twin, shoal.torch.PNN(*columns, product="both"), 0)

    def fitted(**arguments):
        rows = DATA["train"].drop(columns="label")
        estimator = NeuralNetClassifier(ctr.WideAndDeep, max_epochs=1, verbose=0, **arguments)
        return estimator.fit(rows, DATA["train"]["label"]).predict_proba(rows)

    np.testing.assert_array_equal(fitted(module__use_fm=True), fitted(module__wide="fm"))


@pytest.mark.parametrize(
    ("kind", "params", "message"),
    [
        (ctr.PNN, {"use_inner": False}, "needs use_inner or use_outer.*FNN"),
        (ctr.PNN, {"use_inner": True, "product": "outer"}, "product='outer' contradicts use_inner=True"),
        (ctr.WideAndDeep, {"use_fm": False, "wide": "fm"}, "wide='fm' contradicts use_fm=False"),
        (ctr.WideAndDeep, {"use_fm": "no"}, "use_fm must be True or False"),
        (ctr.DeepFM, {"use_fm": True}, "no DeepFM argument 'use_fm'"),
        (ctr.DeepFM, {"dnn_activation": nn.GELU}, "cannot be the class GELU.*Tanh"),
    ],
)
def test_what_no_built_in_model_does_is_refused(kind, params, message):
    with pytest.raises(shoal.InputError, match=message):
        trainer(kind, params)


def test_an_fnn_is_first_trained_as_a_factorization_machine_and_then_from_that():
    runs = [{"epochs": 3}, {"module_params": {"pre_trained_mode": False}}]
    first, second = trainer(ctr.FNN, SMALL | {"pre_trained_mode": True}).run(multi_runs=runs)
    assert (len(first.history), len(second.history)) == (3, 2)
    assert runs == [{"epochs": 3}, {"module_params": {"pre_trained_mode": False}}]

    machine = trainer(ctr.FM(embedding_dim=3, seed=4), epochs=3).run()
    np.testing.assert_array_equal(scores(first), scores(machine))
    machine.model.save("fm")
    np.testing.assert_array_equal(scores(second), scores(trainer(ctr.FNN, SMALL, warm_start="fm").run()))
    assert not np.array_equal(scores(second), scores(trainer(ctr.FNN, SMALL).run()))


def test_each_run_of_a_module_goes_on_from_the_weights_of_the_last():
    arguments = {"optimizer": torch.optim.SGD, "optimizer_args": {"lr": 0.1}, "shuffle": False, "num_workers": 2}
    *_, last = make_trainer(Net, **arguments, epochs=1).run(multi_runs=[{}, {"epochs": 2}, {"outputs": 1}])
    straight = make_trainer(Net, **arguments, epochs=4).run()
    np.testing.assert_array_equal(scores(last), scores(straight))


def test_a_later_run_can_set_an_argument_back_to_its_default():
    def last_scores(dropout):
        return scores(trainer(ctr.FNN, SMALL | {"dnn_dropout": 0.5}).run(multi_runs=[{}, {"dnn_dropout": dropout}])[1])

    # So small a share drops no unit of these few rows.
    np.testing.assert_allclose(last_scores(0), last_scores(1e-7), atol=1e-5)


def test_the_last_run_is_in_out_and_all_resume():
    runs = [{"epochs": 1}, {"batch_size": 16}]
    first, last = trainer(ctr.FM, out="run", checkpoint_every=3).run(multi_runs=runs)
    np.testing.assert_array_equal(shoal.load("run").predict(DATA["validation"]), scores(last))
    np.testing.assert_array_equal(shoal.load("run/earlier-runs/1").predict(DATA["validation"]), scores(first))
    assert trainer(ctr.FM, out="run", resume=True).run(multi_runs=runs)[-1].history == last.history


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ([], "a dict for each run"),
        ({"epochs": 1}, "a dict for each run"),
        ([{}, {"epoch": 1}], "Did you mean 'epochs'"),
        ([{}, {"module_params": {"use_fm": True}}], "no FM argument 'use_fm'"),
        ([{}, {"warm_start": "elsewhere"}], "run 2 .* takes no warm_start"),
    ],
)
def test_a_wrong_run_is_refused_before_any_trains(runs, message, tmp_path):
    with pytest.raises(shoal.InputError, match=message):
        trainer(ctr.FM, out="run").run(multi_runs=runs)
    assert not list(tmp_path.iterdir())


def test_print_interval_leaves_out_the_epochs_between(capsys):
    results = trainer(ctr.LR, use_early_stopping=False).run(multi_runs=[{"epochs": 5}, {"epochs": 2}])
    pprint_results(results, print_interval=2)
    printed = capsys.readouterr().out
    starts = [line.split()[0] for line in printed.splitlines() if line and "steps over" not in line]
    assert starts == ["Run", "epoch", "2", "4", "The", "Run", "epoch", "2"]
    assert "The model of epoch 5 was kept." in printed
    with pytest.raises(shoal.InputError, match="print_interval must be a whole number"):
        pprint_results(results[0], print_interval=0)
