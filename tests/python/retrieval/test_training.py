"""Two towers learn from a log without labels, however the run is spread or interrupted."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
import torch

import ranks
import shoal
from choices import FLAGS, ITEMS, SIDES, USERS, make_log, make_retriever, make_sequences, tops_in
from modules import Net, named
from onnx_files import onnx_outputs
from python.test_checkpoints import Once, die
from shoal import tune
from shoal.model.ctr import DeepFM, TwoTower
from shoal.preprocessing import BatchMapper, Cross, Hasher, QuantileBuckets
from support import ROOT, SYNC_PAIRS, command, command_json, command_predictions, needs_hosts, outcome

TABLES = {"join": {"user": USERS, "item": ITEMS}}
NEW = make_log(300, seed=1)
DATA = {"train": make_log(), "validation": NEW}


def share_of_own_kind(recommendations):
    users, items = (np.array([int(each[1:]) for each in recommendations[side]]) for side in ("user", "item"))
    return np.mean(users % 6 == items % 6)


def test_ids_alone_are_a_matrix_factorization_that_beats_popularity():
    results = make_retriever(DATA, top=5).run()
    assert results.best["valid_recall"] > 2 * results.best["valid_popularity_recall"]
    assert share_of_own_kind(results.model.recommend(USERS[:120], 5)) > 0.95
    assert (results.model.table_rows, results.model._engine.layers()) == (
        120 + len(set(pd.concat(DATA.values())["item"])),
        {},
    )


def test_a_step_is_the_corrected_softmax_over_the_batch_without_accidental_hits():
    def vectors_of(model, side):
        ids, vectors = model.export_vectors(side)
        return pd.DataFrame(vectors, ids)

    # The one step is too small to change the vectors.
    log = make_log(200).assign(weight=np.tile([0.5, 1.5], 100))
    arguments = {"epochs": 1, "batch_size": len(log), "optimizer": "sgd", "optimizer_args": {"lr": 1e-30}}
    results = make_retriever(log, {"weight_column": "weight"}, {"negatives": 0, "temperature": 0.5}, **arguments).run()
    users, items = (
        torch.tensor(vectors_of(results.model, side).loc[log[side]].to_numpy()) for side in ("user", "item")
    )
    counts = torch.tensor(log["item"].map(log["item"].value_counts()).to_numpy())
    logits = users @ items.T / 0.5 - counts.log().repeat(len(log), 1).fill_diagonal_(0)
    is_accidental = torch.tensor(log["item"].to_numpy(str)[:, None] == log["item"].to_numpy(str)).fill_diagonal_(False)
    losses = -logits.masked_fill(is_accidental, -np.inf).log_softmax(1).diagonal()
    assert results.history[0]["train_loss"] == pytest.approx(np.average(losses, weights=log["weight"]), abs=1e-4)


def test_negatives_from_the_catalogue_are_corrected_for_too():
    """A softmax over all items then has their frequencies, whatever share the two kinds of draws have."""
    log = pd.DataFrame({"user": "u", "item": np.repeat(list("abcd"), [1600, 800, 400, 200])})
    for negatives in (0, 200):
        model = (
            make_retriever(log, model={"negatives": negatives}, batch_size=100, epochs=30, scheduler="cosine")
            .run()
            .model
        )
        shares = np.exp(model.predict(pd.DataFrame({"user": "u", "item": list("abcd")})) / TwoTower().temperature)
        np.testing.assert_allclose(shares / shares.sum(), np.array([8, 4, 2, 1]) / 15, rtol=0.15)


def test_joined_columns_give_new_users_and_items_their_vectors():
    model = make_retriever(options=TABLES, model={"tower_hidden_units": [16], "dnn_dropout": 0.1}).run().model
    assert share_of_own_kind(model.recommend(USERS["user"][120:], 3)) > 0.9
    assert share_of_own_kind(model.recommend(USERS["user"][:120], 1, items=ITEMS["item"][90:])) > 0.9


def test_a_logs_own_columns_and_steps_go_to_their_sides():
    log = make_log().merge(USERS).merge(ITEMS).assign(unused=1.5)
    sides = {
        "user_columns": ["user", "club", "age"],
        "item_columns": ["item", "kind", "price", "tags"],
        "ignore_columns": ["user", "item"],
    }
    steps = shoal.preprocessing.Chain(QuantileBuckets(["price"], 3), Cross(["kind", "price.bucket"]))
    model = make_retriever(log, sides, {"column_dims": {"kind": 5}}, preprocessor=steps).run().model
    assert share_of_own_kind(model.recommend(USERS, 3)) > 0.9
    assert share_of_own_kind(model.recommend(USERS, 1, items=ITEMS[90:])) > 0.9
    assert tops_in(model.recommend(USERS, 3, items=["i4", "i5", "i6"])) == tops_in(
        model.recommend(USERS, 3, items=ITEMS[4:7])
    )
    with pytest.raises(shoal.InputError, match=r'does not know the item "i99", so it needs the columns .*kind'):
        model.recommend(USERS, items=["i1", "i99"])
    with pytest.raises(shoal.InputError, match=r"lacks the columns .*club"):
        model.recommend(["u1"])


def test_a_history_is_read_in_its_order():
    options = {"history": "item:user", "time_columns": "day", "ignore_columns": "user"}
    model = make_retriever(make_sequences(1500), options, {"embedding_dim": 24}).run().model
    others = make_sequences(50, seed=1)
    earlier, last = others[others["day"] < 6], others[others["day"] == 6]
    assert model.evaluate(last, top=1, history_from=earlier)["hit_rate"] > 0.9
    tops = model.recommend({"user": ["a", "b"], "item.history": [["i0", "i7", "i14"], ["i14", "i7", "i0"]]}, 1)
    assert list(tops["item"]) == ["i21", "i43"]


def spread_run(**arguments):
    options = {**TABLES, "history": "item:user", "time_columns": "day"}
    data = {name: log.assign(day=np.arange(len(log)) + 2000 * (name != "train")) for name, log in DATA.items()}
    usual = {"epochs": 2, "optimizer": "sgd", "optimizer_args": {"lr": 0.001}, "num_threads": 1, "batch_size": 100}
    return make_retriever(
        data,
        options,
        {"tower_hidden_units": [8], "dnn_dropout": 0.2, "dnn_activation": "tanh"},
        **{**usual, **arguments},
    ).run()


@pytest.mark.filterwarnings("ignore:.* will share .* cores?,")
@pytest.mark.parametrize(("pair", "threads"), [*((pair, 1) for pair in SYNC_PAIRS), (("ps-sync", "sharded"), 2)])
def test_one_worker_and_three_give_the_same_model(pair, threads):
    one, three = spread_run(), spread_run(num_workers=3, num_threads=threads, heterogeneous_strategy=named(*pair))
    np.testing.assert_allclose(three.model.predict(NEW), one.model.predict(NEW), atol=1e-4)
    assert three.best == pytest.approx(one.best, abs=0.01)


@pytest.mark.filterwarnings("ignore:.* will share .* cores?,")
def test_a_worker_may_have_no_rows():
    one, three = (make_retriever(make_log(9), batch_size=2, num_workers=each, optimizer="sgd").run() for each in (1, 3))
    np.testing.assert_allclose(three.model.predict(make_log(9)), one.model.predict(make_log(9)), atol=1e-4)


@needs_hosts
def test_three_hosts_give_the_model_and_the_metrics_of_one(network):
    make_log().to_csv("log.csv", index=False)
    flags = ("log.csv", *FLAGS, "--dim", 8, "--negatives", 50, "--batch-size", 100, "--max-steps", 20, "--top", 5)
    expected, report = command_json("train", *flags, "--out", "one"), ranks.train(network, *flags, "--out", "three")
    assert report["best"] == pytest.approx(expected["best"], abs=1e-3)
    np.testing.assert_allclose(
        command_predictions("three", "log.csv"), command_predictions("one", "log.csv"), atol=1e-4
    )
    assert shoal.load("three").export_vectors("item")[0] == shoal.load("one").export_vectors("item")[0]


def test_a_resumed_run_and_one_that_lost_a_worker_end_like_a_whole_one():
    arguments = {"data": DATA, "options": TABLES, "num_workers": 2, "epochs": 3, "average": 0.5}
    make_retriever(**arguments, out="whole").run()
    make_retriever(**arguments, out="resumed", max_steps=25).run()
    make_retriever(**arguments, out="resumed").run(checkpoint="resumed")
    with pytest.warns(shoal.ShoalWarning, match="worker 1 .* was killed"):
        make_retriever(**arguments, out="killed", callbacks=[Once(30, die, rank=1)]).run()
    assert outcome("resumed") == outcome("killed") == outcome("whole")
    with pytest.raises(shoal.InputError, match="temperature"):
        make_retriever(**arguments, model={"temperature": 0.3}, out="whole").run(checkpoint="whole")


def test_a_warm_start_keeps_the_towers_and_adds_to_the_catalogue():
    log = make_log()
    log[log["item"] != "i0"].to_csv("monday.csv", index=False)
    log[log["item"].isin(["i0", "i6"])].to_csv("tuesday.csv", index=False)
    ITEMS.to_csv("items.csv", index=False)
    command(
        "train",
        "monday.csv",
        *FLAGS,
        "--join",
        "items.csv:item",
        "--dim",
        8,
        "--epochs",
        8,
        "--batch-size",
        64,
        "--out",
        "first",
    )
    command("train", "tuesday.csv", "--warm-start", "first", "--epochs", 1, "--out", "second")
    first, second = shoal.load("first"), shoal.load("second")
    assert set(second.export_vectors("item")[0]) == {"i0", *first.export_vectors("item")[0]}
    assert share_of_own_kind(second.recommend(USERS[:120], 3)) > 0.9
    swapped = command("train", "tuesday.csv", "--warm-start", "first", "--user", "item", "--item", "user", status=2)
    assert "cannot change the columns of a retrieval model's towers" in swapped.stderr


def test_searches_and_the_report_have_the_metrics():
    space = {"module_params": {"temperature": tune.grid_search([0.1, 100.0])}}
    results = tune.Tuner(make_retriever(DATA, top=5), space, out="search", verbose=False).fit()
    assert results.get_best_result().metrics["valid_ndcg"] == max(each.metrics["valid_ndcg"] for each in results)
    assert {"valid_recall", "valid_popularity_recall"} <= set(results.get_dataframe())
    make_log().to_csv("log.csv", index=False)
    command("tune", "log.csv", *FLAGS, "--grid", "negatives=10,20", "--epochs", 1, "--out", "other")
    for folder in ("search", "search/trial-001", "other"):
        page = command("report", folder, "--out", "-").stdout.lower()
        assert "ndcg" in page
    assert all(
        word in command("report", "search/trial-001", "--out", "-").stdout.lower()
        for word in ("recall", "coverage", "popularity")
    )


def test_pickles_and_onnx_give_the_same_scores():
    log = make_sequences().merge(ITEMS)
    model = (
        make_retriever(
            log,
            {"item_columns": ["item", "price", "tags"], "history": "item:user", "time_columns": "day"},
            {"tower_hidden_units": [8]},
            epochs=1,
        )
        .run()
        .model
    )
    rows = log[:40].assign(
        **{"item.history": ["|".join(f"i{(7 * i + j) % 50}" for j in range(1 + i % 5)) for i in range(40)]}
    )
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(rows), model.predict(rows))
    assert model.predict_row(rows.iloc[3].to_dict()) == pytest.approx(model.predict(rows)[3], abs=1e-6)
    model.export_onnx("model.onnx")
    np.testing.assert_allclose(onnx_outputs("model.onnx", rows)["prediction"], model.predict(rows), atol=1e-5)


def test_a_stored_model_gives_its_stored_recommendations():
    """It has a joined table of items with a list, a history and a hidden layer."""
    fixture = ROOT / "tests" / "fixtures" / "retrieval-model"
    found = pd.read_csv(io.StringIO(command("recommend", fixture / "model", fixture / "users.csv", "--top", 3).stdout))
    pd.testing.assert_frame_equal(found, pd.read_csv(fixture / "top.csv"), atol=1e-5)


def test_rows_without_an_item_or_a_weight_are_left_out(capsys):
    log = make_log().assign(click=1)
    spoiled = pd.concat([log, log[:7].assign(item=None), log[:5].assign(item="never", click=0)])
    clean, other = (
        make_retriever(each, {"weight_column": "click"}, verbose=True).run().model for each in (log, spoiled)
    )
    assert "12 rows with no item or a weight of 0 left out" in capsys.readouterr().err
    np.testing.assert_array_equal(other.predict(NEW), clean.predict(NEW))
    with pytest.warns(shoal.ShoalWarning, match='column "click" is named like a label'):
        make_retriever(spoiled).run()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--task", "retrieval"], "retrieval needs --user and --item"),
        (["--task", "retrieval", "--user", "user"], "needs both --user and --item"),
        (["--user", "user", "--item", "item"], "are for the --task retrieval"),
        (
            ["--task", "retrieval", "--user", "usr", "--item", "item"],
            '--user: log.csv has no column "usr". Did you mean',
        ),
        (["--task", "retrieval", "--user", "user", "--item", "user"], "is the user's already"),
        (["--task", "retrieval", "--user", "user", "--item", "tags", "--multi", "tags"], "must have one id in a row"),
        (["--task", "binary,retrieval"], "beside another task"),
        ([*FLAGS, "--model", "deepfm"], "go only with each other"),
        ([*FLAGS, "--label", "price"], "so it has no --label"),
        ([*FLAGS, "--dense", "price"], 'column "price" is in neither tower'),
        ([*FLAGS, "--ignore", "user"], "leaves the tower of --user no column"),
        ([*FLAGS, "--hidden", "8"], "--hidden does not apply to the model two-tower"),
        ([*FLAGS, "--hash", "item=4"], '--hash cannot change column "item"'),
        ([*FLAGS, "--cross", "user,item"], "must all be the user's or the item's"),
        ([*FLAGS, "--knots", "8"], "--knots does not apply to retrieval"),
        ([*FLAGS, "--sparse-strategy", "ps-async"], "needs synchronous strategies"),
        ([*FLAGS, "--temperature", "0"], "--temperature must be"),
        (["--label", "price", "--task", "regression", "--negatives", "5"], "only to two-tower"),
    ],
)
def test_options_that_do_not_fit_are_named(flags, message):
    make_log(50).merge(ITEMS).to_csv("log.csv", index=False)
    assert message in command("train", "log.csv", *flags, status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": make_log()[:0]}, "the data is empty"),
        ({"data": make_log().assign(item=None)}, "no training row has an item"),
        ({"loss_fn": torch.nn.BCELoss()}, "loss_fn does not apply"),
        ({"optimizer": torch.optim.RMSprop}, "TwoTower trains only in the engine"),
        ({"metric_fns": [len]}, "metric_fns"),
        ({"preprocessor": BatchMapper(lambda batch: batch)}, "cannot have a BatchMapper"),
        ({"preprocessor": Hasher(["user"], 4)}, 'cannot change column "user"'),
    ],
)
def test_arguments_that_do_not_fit_are_named(arguments, message):
    with pytest.raises(shoal.InputError, match=message):
        make_retriever(**arguments).run()


@pytest.mark.parametrize("module", [DeepFM, Net])
def test_sides_are_only_for_two_towers(module):
    with pytest.raises(shoal.InputError, match="two-tower"):
        shoal.NeuralNetTrainer(module, dataset=make_log(), dataset_options=SIDES).run()
