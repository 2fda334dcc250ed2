"""The metrics within groups, and the listwise loss."""

import io
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score

import ranks
from support import command, command_json, command_predictions, needs_hosts, outcome, strategy, write

LISTWISE = ("--ignore", "request", "--group", "request", "--loss", "listwise")
SGD = ("--optimizer", "sgd", "--lr", 0.1, "--sparse-optimizer", "sgd", "--sparse-lr", 0.1)
SMALL = (*LISTWISE, *SGD, "--dim", 4, "--hidden", 8, "--dropout", 0.2, "--batch-size", 200, "--epochs", 2)
RANKING = ("ndcg", "mrr", "hit_rate")


def requests(sizes, seed=0):
    """The requests' rows lie scattered, and have so few items that many predictions tie."""
    rng = np.random.default_rng(seed)
    request = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    item = rng.integers(0, 6, len(request))
    label = rng.random(len(item)) < (item + 1) / 12
    return pd.DataFrame({"request": request, "item": [f"i{each}" for each in item], "label": label.astype(int)})


def saved(frame, name="rows.csv"):
    frame.to_csv(name, index=False)
    return name


def predictions_of(run, name="rows.csv"):
    return pd.read_csv(io.StringIO(command("predict", run, name).stdout))


def mean_over_tied_orders(labels, scores, top):
    """Returns the reciprocal rank and the hit, by trying each order that the scores allow."""
    ties = [labels[scores == score] for score in np.unique(scores)[::-1]]
    orders = itertools.product(*map(itertools.permutations, ties))
    firsts = np.array([np.concatenate(order).argmax() + 1 for order in orders])
    return np.mean(1 / firsts), np.mean(firsts <= top)


def expected_metrics(rows, top, label="label", prediction="prediction"):
    figures, weights = [], []
    for _, group in rows.assign(weight=rows.get("weight", 1)).query("weight > 0").groupby("request"):
        known = group.dropna(subset=label)
        labels, scores = known[label].clip(lower=0).to_numpy(), known[prediction].to_numpy()
        if labels.any():
            ndcg = ndcg_score([labels], [scores], k=top) if len(labels) > 1 else 1
            figures.append((ndcg, *mean_over_tied_orders(labels > 0, scores, top)))
            weights.append(known["weight"].mean())
    return dict(zip(RANKING, np.average(figures, axis=0, weights=weights), strict=True))


@pytest.mark.parametrize(("top", "is_weighted"), [(1, False), (3, True), (50, False)])
def test_metrics_agree_with_scikit_learn_and_with_all_orders_of_ties(top, is_weighted):
    rows = requests(np.arange(120) % 7 + 1)
    flags = ("--model", "lr", "--ignore", "request", "--epochs", 1)
    if is_weighted:
        rows["weight"], flags = rows.index % 4, (*flags, "--weight", "weight")
    ranking = ("--group", "request", "--top", top)
    report = command_json("train", saved(rows), "--valid", "rows.csv", *flags, *ranking, "--out", "run")
    expected = expected_metrics(rows.join(predictions_of("run")), top)
    for record in (report["best"], report["history"][0]):
        assert {key: record[f"valid_{key}"] for key in RANKING} == pytest.approx(expected)
    for name in ("rows.csv", saved(rows.sort_values("label"), "sorted.csv")):
        evaluated = command_json("evaluate", "run", name, *ranking)
        assert {key: evaluated[key] for key in RANKING} == pytest.approx(expected)
    assert f"hit_rate            {expected['hit_rate']:.4f}" in command("evaluate", "run", "rows.csv", *ranking).stdout
    assert not {*RANKING} & {*command_json("evaluate", "run", "rows.csv", "--group", "request")}


def several_labels(sizes):
    rows = requests(sizes)
    rows["stars"] = (rows.index % 5 - 1 + 3 * rows["label"]).where(rows.index % 7 > 0)
    return rows.assign(kind=np.array([*"abc"])[rows.index % 3])


SEVERAL = ("--label", "label,stars,kind", "--task", "binary,regression,multiclass", "--label-weight", "1,0.5,2")


def test_each_label_is_ranked_over_the_rows_that_have_it_and_a_regression_by_its_grades():
    rows = several_labels(np.arange(120) % 6 + 1)
    ranking = ("--group", "request", "--top", 3)
    flags = ("--model", "lr", "--ignore", "request", *SEVERAL, *ranking, "--epochs", 1, "--out", "run")
    best = command_json("train", saved(rows), "--valid", "rows.csv", *flags)["best"]
    rows = rows.join(predictions_of("run"))
    clicks, stars = (expected_metrics(rows, 3, name, f"prediction_{name}") for name in ("label", "stars"))
    tasks = command_json("evaluate", "run", "rows.csv", *ranking)["tasks"]
    found = {name: {key: own[key] for key in RANKING if key in own} for name, own in tasks.items()}
    assert found == {"label": pytest.approx(clicks), "stars": {"ndcg": pytest.approx(stars["ndcg"])}, "kind": {}}
    assert best["valid_mrr_label"] == pytest.approx(clicks["mrr"])
    assert best["valid_ndcg"] == pytest.approx((clicks["ndcg"] + 0.5 * stars["ndcg"]) / 1.5)


def test_metrics_are_the_same_when_the_scores_go_to_disk(run, clicks):
    flags = ("evaluate", run, clicks, "--group", "C3", "--top", 5)
    assert command_json(*flags, "--memory-limit", "64MB") == command_json(*flags)


def cross_entropy(rows, labels, outputs):
    """The listwise loss as the manual gives it, for rows that are repeated by their weights."""
    rows = rows.assign(gain=labels.clip(lower=0), output=outputs).dropna(subset="gain")
    rows = rows.loc[rows.index.repeat(rows["weight"])]
    normalizers = np.log(np.exp(rows["output"]).groupby(rows["request"]).transform("sum"))
    return (rows["gain"] * (normalizers - rows["output"])).sum()


@pytest.mark.parametrize("name", ["label", "stars"])
def test_a_step_follows_the_finite_differences_of_the_loss(name):
    # The largest group does not fit in a tile, and threads that have even shares would cut it.
    rows = several_labels([3, 700, 1, 8, 400, 20]).assign(weight=lambda rows: rows.index % 4)
    flags = (*LISTWISE, *SGD, *SEVERAL, "--weight", "weight", "--pointwise-weight", 0.3, "--model", "lr")
    flags = (*flags, "--batch-size", 5000, "--valid-fraction", 0, "--threads", 2, *strategy("ps-sync", "ps-sync"))
    mean, deviation = rows["stars"].mean(), rows["stars"].std(ddof=0)
    outputs = []
    for steps in (1, 2):
        command("train", saved(rows), *flags, "--max-steps", steps, "--out", steps)
        values = predictions_of(steps)[f"prediction_{name}"]
        outputs.append(np.log(values / (1 - values)) if name == "label" else (values - mean) / deviation)

    def loss(own):
        if name == "label":
            listwise, pointwise = cross_entropy(rows, rows[name], own), np.logaddexp(0, own) - own * rows[name]
        else:
            listwise = 0.5 * cross_entropy(rows, rows[name] / deviation, own)
            pointwise = 0.5 * (own - (rows[name] - mean) / deviation) ** 2
        return (listwise + 0.3 * (rows["weight"] * pointwise).sum()) / rows["weight"].sum()

    def slope(direction):
        return (loss(outputs[0] + 1e-4 * direction) - loss(outputs[0] - 1e-4 * direction)) / 2e-4

    # An output is the sum of the bias and of its item's weight.
    slopes = {item: slope(rows["item"] == item) + slope(1) for item in rows["item"].unique()}
    assert max(map(abs, slopes.values())) > 0.01
    np.testing.assert_allclose(outputs[1] - outputs[0], -0.1 * rows["item"].map(slopes), atol=3e-6, rtol=0)


def test_the_listwise_loss_learns_the_order_that_the_offsets_of_groups_hide():
    rng = np.random.default_rng(0)
    request = np.repeat(np.arange(600), 10)
    level, markup = rng.normal(size=600)[request], rng.normal(size=6000)
    label = rng.logistic(size=6000) < 2 * level - markup - 1
    saved(pd.DataFrame({"request": request, "price": 2 * level + markup, "label": label.astype(int)}))
    flags = ("train", "rows.csv", *LISTWISE[:4], "--top", 3, "--model", "lr", "--lr", 0.05, "--batch-size", 200)
    pointwise, listwise = (command_json(*flags, "--loss", loss) for loss in ("pointwise", "listwise"))
    assert pointwise["best"]["valid_grouped_auc"] < 0.35 < 0.65 < listwise["best"]["valid_grouped_auc"]
    assert listwise["best"]["valid_ndcg"] > pointwise["best"]["valid_ndcg"] + 0.2
    assert listwise["train_rows"] == pointwise["train_rows"] == 5400


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Rows in groups of many sizes with a list each, and the folder of one worker's run on them."""
    folder = tmp_path_factory.mktemp("ranking")
    rows = requests([*(np.arange(200) % 19 + 1), 600])
    rows["tags"] = ["|".join("abcde"[: 1 + row % 5]) for row in rows.index]
    data = saved(rows, folder / "rows.csv"), "--multi", "tags"
    command("train", *data, *SMALL, "--threads", 1, "--out", folder / "run")
    return data, folder / "run"


def assert_trained_alike(report, uneven):
    (rows, *_), alone = uneven
    np.testing.assert_allclose(command_predictions("run", rows), command_predictions(alone, rows), atol=1e-5, rtol=0)
    history = outcome(alone)[1][0]
    assert report["history"] == [pytest.approx(each, abs=1e-4) for each in history]
    assert [each["rows"] for each in history] == [report["train_rows"]] * 2


@pytest.mark.parametrize(
    "flags",
    [
        ("--workers", 2),
        ("--workers", 3, "--memory-limit", "64MB", *strategy("allreduce", "sharded")),
        ("--workers", 2, "--threads", 2, *strategy("ps-sync", "ps-sync")),
    ],
    ids=str,
)
def test_workers_strategies_and_the_disk_do_not_change_the_model(uneven, flags):
    assert_trained_alike(command_json("train", *uneven[0], *SMALL, *flags, "--out", "run"), uneven)


@needs_hosts
def test_hosts_do_not_change_the_model(network, uneven):
    assert_trained_alike(ranks.train(network, *uneven[0], *SMALL, "--out", "run", hosts=(0, 1, 1)), uneven)


@needs_hosts
def test_asynchronous_hosts_train_on_every_row_once(network, uneven):
    flags = (*SMALL, *strategy("ps-async", "ps-async"), "--memory-limit", "64MB")
    report = ranks.train(network, *uneven[0], *flags, hosts=(0, 1, 1))
    assert [epoch["rows"] for epoch in report["history"]] == [report["train_rows"]] * 2


def test_a_resumed_run_ends_with_the_same_model_and_needs_the_same_groups(uneven):
    flags = ("train", *uneven[0], *SMALL, "--threads", 1, "--out", "run", "--resume")
    command(*flags, "--max-steps", 5)
    assert "--group is item, but was request" in command(*flags, "--group", "item", status=2).stderr
    assert "--top is 3, but was 10" in command(*flags, "--top", 3, status=2).stderr
    assert command_json(*flags)["resumed_at"] == 5
    assert outcome("run") == outcome(uneven[1])


def test_ndcg_picks_the_model_and_ends_training(clicks):
    flags = ("--model", "lr", "--group", "C3", "--top", 3, "--validate-every", 2, "--patience", 2)
    report = command_json("train", clicks, *flags, "--batch-size", 64)
    assert report["stop_reason"] == "early_stopping"
    assert report["best"] == report["validations"][-3] == max(report["validations"], key=lambda it: it["valid_ndcg"])
    assert report["best"] != max(report["validations"], key=lambda it: it["valid_auc"])


def test_whole_queries_of_a_libsvm_file_are_held_out():
    write("rows.svm", "".join(f"{row % 3} qid:{row % 40} 1:{row % 3 + row % 2} 2:{row % 5}\n" for row in range(280)))
    flags = ("--task", "regression", "--group", "qid", "--loss", "listwise", "--model", "lr", "--epochs", 1)
    assert "listwise, in 36 groups of up to 7 rows" in command("train", "rows.svm", *flags).stderr


def test_whole_groups_are_held_out_unless_another_split_is_named():
    flags = ("train", saved(requests([7] * 45)), *LISTWISE, "--model", "lr", "--epochs", 1)
    usual, random = command(*flags).stderr, command(*flags, "--split", "random").stderr
    assert ("split    group:request" in usual, "in 45 groups" in usual) == (True, False)
    assert ("split    random" in random, "in 45 groups" in random) == (True, True)


def test_progressive_validation_needs_the_rows_of_each_group_together():
    rows, flags = requests([5] * 20), (*LISTWISE, "--model", "lr", "--progressive")
    assert 'Sort the data by column "request"' in command("train", saved(rows), *flags, status=2).stderr
    assert command_json("train", saved(rows.sort_values("request")), *flags)["progressive"]["rows"] == 100


def test_trials_that_rank_in_different_ways_are_refused():
    flags = ("tune", saved(requests([5] * 40)), *LISTWISE[:4], "--model", "lr", "--epochs", 1, "--grid")
    for grid in (["loss=pointwise,listwise"], ["top=5,10"], ["top=5,10", "--metric", "valid_auc"]):
        assert "the trials differ in --top" in command(*flags, *grid, status=2).stderr
    assert command_json(*flags, "loss=pointwise,listwise", "--top", 10)["metric"] == "valid_ndcg"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--top", 3), "--top needs --group"),
        (("--loss", "listwise"), "the listwise loss needs --group"),
        (("--pointwise-weight", 1), "--pointwise-weight applies only where --loss is listwise"),
        ((*LISTWISE, "--top", 3, "--valid-fraction", 0), "--top is for the validation rows"),
        ((*LISTWISE, "--task", "multiclass"), "cannot rank rows by a multi-class label"),
        (("--group", "request", "--task", "regression"), "For NDCG, add --top"),
        (("--group", "row", "--loss", "listwise"), 'no two training rows have the same value in column "row"'),
    ],
    ids=str,
)
def test_what_cannot_be_ranked_is_refused(flags, message):
    assert message in command("train", saved(requests([5] * 20).reset_index(names="row")), *flags, status=2).stderr


def test_a_group_that_is_too_large_is_refused():
    Path("rows.csv").write_text("request,label,x\n" + "a,0,1\na,1,2\n" * 33_000)
    result = command("train", "rows.csv", *LISTWISE, "--valid-fraction", 0, status=2)
    assert 'over 65,536 training rows have the same value, or none, in column "request"' in result.stderr


def test_evaluate_refuses_a_bad_top_and_warns_of_rows_without_a_positive(run, clicks):
    assert "--top needs --group" in command("evaluate", run, clicks, "--top", 3, status=2).stderr
    assert "--top must be at least 1" in command("evaluate", run, clicks, "--group", "C3", "--top", 0, status=2).stderr
    saved(pd.read_csv(clicks, nrows=50, dtype=str).assign(label=0))
    assert "NDCG is undefined" in command("evaluate", run, "rows.csv", "--group", "C3", "--top", 3).stderr
