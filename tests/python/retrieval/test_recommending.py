"""The top items are exact, and their metrics are those of a plain implementation."""

import io
import os
import subprocess
import sys

import faiss
import numpy as np
import pandas as pd
import pytest

import shoal
from choices import FLAGS, ITEMS, USERS, make_log, make_retriever, make_sequences, plain_metrics, plain_top, tops_in
from modules import Net, make_trainer
from shoal.model.ctr import DeepFM
from support import SHOAL, command, command_json, write

LOG, TEST = make_log(), make_log(300, seed=1)
KNOWN = USERS[["user"]][:120]


@pytest.fixture(scope="module")
def model():
    return make_retriever().run().model


@pytest.fixture(scope="module")
def tied():
    """All items of one kind have the same vector."""
    return make_retriever(LOG.merge(ITEMS), {"item_columns": ["item", "kind"], "ignore_columns": "item"}).run().model


@pytest.fixture(scope="module")
def ranker():
    pairs = KNOWN.merge(ITEMS[["item"]], "cross").sample(3000, random_state=0).merge(USERS[["user", "age"]])
    pairs["click"] = pairs["item"].str[1:].astype(int) % 5 == pairs["age"] % 4
    arguments = {"dataset": {"train": pairs}, "dataset_options": {"join": {"item": ITEMS}}, "verbose": False}
    return shoal.NeuralNetTrainer(DeepFM, {"dnn_hidden_units": [8]}, epochs=2, **arguments).run().model


@pytest.fixture
def _files(model, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=":")
    model.save("model")
    for name, rows in {"log": LOG, "test": TEST, "users": USERS[:120], "items": ITEMS}.items():
        rows.to_csv(f"{name}.csv", index=False)


def all_scores(model):
    (users, of_users), (items, of_items) = model.export_vectors("user"), model.export_vectors("item")
    return pd.DataFrame((of_users[:, None].astype(float) * of_items).sum(2), users, items)


def recommended(*arguments):
    return pd.read_csv(io.StringIO(command("recommend", *arguments).stdout))


@pytest.mark.parametrize("name", ["model", "tied"])
@pytest.mark.parametrize(("top", "seen"), [(1, None), (7, LOG), (20, None), (500, LOG)])
def test_the_top_items_and_their_metrics_are_those_of_a_plain_sort(name, top, seen, request):
    own = request.getfixturevalue(name)
    scores = all_scores(own)
    expected = plain_top(scores, top, seen)
    found = pd.DataFrame(own.recommend(KNOWN, top, exclude=seen))
    assert tops_in(found) == expected
    assert found["rank"].equals(found.groupby("user").cumcount() + 1)
    np.testing.assert_allclose(
        found["score"], [scores.loc[pair] for pair in zip(found["user"], found["item"], strict=True)], atol=1e-6
    )

    metrics = plain_metrics(expected, TEST, top)
    metrics |= {
        f"popularity_{key}": each for key, each in plain_metrics(plain_top(0 * scores, top, seen), TEST, top).items()
    }
    metrics["coverage"] = len({item for user in TEST["user"] for item in expected[user]}) / len(scores.columns)
    measured = own.evaluate(TEST, top=top, exclude=seen)
    assert {key: measured[key] for key in metrics} == pytest.approx(metrics)


def test_the_catalogue_has_the_most_frequent_items_first(model):
    counts = LOG["item"].value_counts()
    assert counts[model.export_vectors("item")[0]].tolist() == counts.tolist()


def test_validation_measures_what_evaluate_does_without_the_training_items():
    valid = TEST[~TEST.set_index(["user", "item"]).index.isin(LOG.set_index(["user", "item"]).index)]
    results = make_retriever({"train": LOG, "validation": valid}, top=5, num_workers=2).run()
    measured = results.model.evaluate(valid, top=5, exclude=LOG)
    keys = ("recall", "ndcg", "hit_rate", "coverage", "popularity_recall", "popularity_ndcg", "popularity_hit_rate")
    assert {key: results.best[f"valid_{key}"] for key in keys} == pytest.approx({key: measured[key] for key in keys})


def test_the_score_is_the_prediction_for_the_pair(model):
    found = pd.DataFrame(model.recommend(KNOWN, 3))
    np.testing.assert_allclose(model.predict(found[["user", "item"]]), found["score"], atol=1e-6)


@pytest.mark.usefixtures("_files")
def test_the_command_gives_what_python_does(model):
    expected = pd.DataFrame(model.recommend(KNOWN, 4, exclude=LOG))
    for threads in (1, 3):
        found = recommended("model", "users.csv", "--top", 4, "--exclude", "log.csv", "--threads", threads)
        pd.testing.assert_frame_equal(found, expected, check_dtype=False)
    assert command_json("evaluate", "model", "test.csv", "--top", 4, "--exclude", "log.csv") == model.evaluate(
        TEST, top=4, exclude=LOG
    )
    assert "popularity_recall" in command("evaluate", "model", "test.csv").stdout
    piped = subprocess.run(
        [SHOAL, "recommend", "model", "-", "--top", "1"], input="user\nu3\n", text=True, capture_output=True
    )
    assert piped.stdout.splitlines()[1].startswith(f"u3,1,{model.recommend(['u3'], 1)['item'][0]},")


@pytest.mark.usefixtures("_files")
@pytest.mark.parametrize("suffix", ["parquet", "npz", "csv"])
def test_exported_vectors_give_the_same_items_in_faiss(model, suffix):
    def exported(side):
        command("export", "model", "--vectors", side, "--out", path := f"{side}.{suffix}")
        if suffix == "npz":
            with np.load(path) as arrays:
                return arrays["ids"], arrays["vectors"]
        table = pd.read_parquet(path) if suffix == "parquet" else pd.read_csv(path)
        vectors = np.stack(table["vector"]) if suffix == "parquet" else table.iloc[:, 1:].to_numpy("float32")
        return table["id"].to_numpy(), np.ascontiguousarray(vectors)

    (users, of_users), (items, of_items) = exported("user"), exported("item")
    index = faiss.IndexFlatIP(of_items.shape[1])
    index.add(of_items)
    scores, numbers = index.search(of_users, 5)
    expected = model.recommend(users, 5)
    assert list(items[numbers].ravel()) == list(expected["item"])
    np.testing.assert_allclose(scores.ravel(), expected["score"], atol=1e-6)


def test_a_user_who_is_named_twice_gets_one_list(model):
    assert list(model.recommend(TEST, 1)["user"]) == list(TEST["user"].unique())


def test_a_log_gives_each_user_one_list_from_the_whole_history():
    log = make_sequences(60)
    model = make_retriever(log, {"history": "item:user", "time_columns": "day"}, epochs=1).run().model
    assert tops_in(model.recommend(log, 3)) == tops_in(model.recommend(log["user"].unique(), 3))
    with pytest.warns(shoal.ShoalWarning, match="knows nothing of 1 of 1 user, so they get a new user's items"):
        model.recommend(["stranger"])


def test_the_first_of_a_users_different_rows_counts():
    model = make_retriever(LOG.merge(USERS), {"user_columns": ["user", "club"]}).run().model
    with pytest.warns(shoal.ShoalWarning, match="the rows of 1 of 2 users differ"):
        found = model.recommend({"user": ["u1", "u2", "u1"], "club": ["c1", "c2", "c3"]}, 3)
    assert tops_in(found) == tops_in(model.recommend(USERS[1:3], 3))


def test_a_column_that_may_be_the_items_is_not_taken_from_a_log_silently(model, ranker):
    with pytest.warns(shoal.ShoalWarning, match="a user's rows differ in age, which the ranking model takes"):
        assert len(model.recommend(TEST.assign(age=TEST.index), 1, rank_with=ranker)["user"]) == TEST["user"].nunique()


def test_exclusions_of_other_users_draw_a_warning(model):
    with pytest.warns(shoal.ShoalWarning, match="has none of the users, so nothing is excluded"):
        model.recommend(KNOWN, exclude={"user": ["stranger"], "item": ["i1"]})


def test_an_unknown_user_gets_the_most_frequent_items(model):
    with pytest.warns(shoal.ShoalWarning, match="knows nothing of 1 of 2 users, so they get the most frequent"):
        found = model.recommend(["stranger", "u1"], 3, exclude={"user": ["stranger"], "item": [LOG["item"].mode()[0]]})
    counts = LOG["item"].value_counts()
    assert counts[tops_in(found)["stranger"]].tolist() == counts[1:4].tolist()


def test_a_user_who_has_seen_everything_gets_nothing(model):
    with pytest.warns(shoal.ShoalWarning, match="leaves no item for 1 of 2 users"):
        assert list(model.recommend(["u0", "u1"], 1, exclude=ITEMS[["item"]].assign(user="u0"))["user"]) == ["u1"]


def test_only_the_given_items_are_chosen_from(model):
    given = ["i8", "i1", "i2", "i8", "new"]
    scores = all_scores(model).assign(new=0.0)
    with pytest.warns(shoal.ShoalWarning, match="knows nothing of 1 of 4 items"):
        assert tops_in(model.recommend(KNOWN, 9, items=given)) == plain_top(scores[["i8", "i1", "i2", "new"]], 9)


def test_a_newer_table_of_items_changes_the_catalogue():
    model = make_retriever(options={"join": {"item": ITEMS}}).run().model
    newer = ITEMS.assign(kind=np.roll(ITEMS["kind"], 1), tags="t0")
    found = pd.DataFrame(model.recommend(KNOWN, 3, join={"item": newer}))
    np.testing.assert_allclose(found["score"], model.predict(found[["user", "item"]], join={"item": newer}), atol=1e-6)
    assert tops_in(found) != tops_in(model.recommend(KNOWN, 3))
    with pytest.warns(shoal.ShoalWarning, match="the key in column .?item.? is missing from .* in 87 of 88 rows"):
        model.recommend(KNOWN, 3, join={"item": newer[:1]})


def scores_of(ranker, pairs):
    pairs = pairs[["user", "item"]].merge(USERS[["user", "age"]])
    return pairs.assign(score=ranker.predict(pairs)).sort_values(["user", "score"], ascending=[True, False])


@pytest.mark.usefixtures("_files")
def test_a_ranking_model_orders_the_candidates(model, ranker):
    expected = scores_of(ranker, pd.DataFrame(model.recommend(KNOWN, 12, exclude=LOG))).groupby("user").head(3)
    ranker.save("ranker")
    flags = ("--top", 3, "--exclude", "log.csv", "--rank-with", "ranker", "--candidates", 12)
    in_python = model.recommend(USERS[:120], 3, exclude=LOG, rank_with=ranker, candidates=12)
    for found in (pd.DataFrame(in_python), recommended("model", "users.csv", *flags)):
        assert tops_in(found) == tops_in(expected)
        np.testing.assert_allclose(found.sort_values(["user", "rank"])["score"], expected["score"], atol=1e-5)
    measured = model.evaluate(TEST.merge(USERS), top=3, exclude=LOG, rank_with=ranker, candidates=12)
    assert measured["ndcg"] == pytest.approx(plain_metrics(tops_in(expected), TEST, 3)["ndcg"])


@pytest.mark.usefixtures("_files")
def test_a_ranking_model_alone_scores_a_small_catalogue(ranker):
    pairs = KNOWN.merge(ITEMS[["item"]], "cross").merge(LOG.drop_duplicates(), "left", indicator=True)
    expected = tops_in(scores_of(ranker, pairs[pairs["_merge"] == "left_only"]).groupby("user").head(4))
    ranker.save("ranker")
    assert (
        tops_in(recommended("ranker", "users.csv", "--items", "items.csv", "--exclude", "log.csv", "--top", 4))
        == expected
    )
    found = ranker.recommend(
        USERS[["age", "user"]][:120], 4, items=list(ITEMS["item"]), exclude=LOG, user="user", item="item"
    )
    assert tops_in(found) == expected


@pytest.mark.usefixtures("_files")
def test_empty_users_give_a_header_and_an_empty_log_excludes_nothing():
    said = command("recommend", "model", write("none.csv", "user,item\n"))
    assert (said.stdout, "it has no rows" in said.stderr) == ("user,rank,item,score\n", True)
    assert recommended("model", "users.csv", "--exclude", "none.csv").equals(recommended("model", "users.csv"))


def test_ids_stay_text_in_the_csv():
    log = pd.DataFrame({"user": ["=1+1", 'a,"b"'] * 5, "item": ["007", "x\ny"] * 5})
    make_retriever(log, out="run").run()
    log.to_csv("log.csv", index=False)
    found = pd.read_csv(io.StringIO(command("recommend", "run", "log.csv", "--top", 1).stdout), dtype=str)
    assert found[["user", "item"]].to_numpy().tolist() == [["'=1+1", "007"], ['a,"b"', "x\ny"]]


@pytest.mark.usefixtures("_files")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("recommend model ids.txt", "is not a header but an id, pass --no-header"),
        ("train log.csv --task retrieval --user user --item item --select auc", "hit_rate"),
        ("recommend model users.csv --out top.parquet", "written as CSV"),
        ("evaluate model users.csv", "users.csv: lacks the column item"),
        ("recommend model users.csv --top 0", "--top must be at least 1"),
        ("recommend model items.csv", "items.csv: lacks the column user"),
        ("recommend model users.csv --items users.csv", "users.csv: lacks the column item"),
        ("recommend model users.csv --items none.csv", "none.csv: the data is empty"),
        ("recommend model users.csv --exclude items.csv", "items.csv: lacks the column user"),
        ("recommend model users.csv --exclude log.csv --out log.csv", "is one of the files to read"),
        ("recommend model users.csv --candidates 30", "--candidates needs --rank-with"),
        ("recommend model users.csv --rank-with ranker --candidates 3", "at least --top, which is 20"),
        ("recommend model users.csv --rank-with model", "needs a ranking model"),
        ("recommend model log.csv --rank-with ranker", "needs the column age, from the users or from --items"),
        ("recommend model users.csv --precision int8", "--precision does not apply"),
        ("recommend model users.csv --user user", "--user is for a ranking model"),
        ("recommend ranker users.csv", "Give it the items to choose from with --items"),
        ("evaluate model none.csv", "none.csv: the data is empty"),
        ("evaluate model users.csv", "lacks the column item"),
        ("evaluate model test.csv --by user", "--by applies to rows with labels"),
        ("evaluate ranker test.csv --exclude log.csv", "--exclude applies only to the evaluation of a retrieval model"),
        ("export model --vectors item --out items.npy", "End its name in .npz"),
    ],
)
def test_wrong_input_is_named(ranker, line, message):
    ranker.save("ranker")
    write("none.csv", "user,item\n")
    write("ids.txt", "u1\nu2\n")
    assert message in command(*line.split(), status=2).stderr


def test_a_module_must_be_captured_first(model):
    module = make_trainer(Net).run().model
    with pytest.raises(shoal.InputError, match=r"shoal\.capture"):
        module.recommend(USERS, items=ITEMS)
    with pytest.raises(shoal.InputError, match="rank_with must be a built-in or captured model"):
        model.recommend(USERS, rank_with=module)
    users = pd.DataFrame({"user": ["u1", "u2"], "age": [30, 40]})
    items = pd.DataFrame({"item_id": range(8), "price": 9.0})
    found = pd.DataFrame(shoal.capture(module).recommend(users, 8, items=items))
    pairs = found.assign(item_id=found["item"].astype(int)).merge(users).merge(items)
    np.testing.assert_allclose(pairs["score"], module.predict(pairs).ravel(), atol=1e-5)


@pytest.mark.usefixtures("_files")
@pytest.mark.parametrize(("flag", "value"), [("--lr", 0.5), ("--activation", "tanh"), ("--l2-deep", 0.1)])
def test_a_flag_for_layers_draws_a_warning_where_there_are_none(flag, value):
    line = ("train", "log.csv", *FLAGS, "--epochs", 1, flag, value)
    assert f"{flag} has no effect" in command(*line).stderr
    assert "no effect" not in command(*line, "--tower", 4).stderr
