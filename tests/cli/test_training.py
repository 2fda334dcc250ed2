import gzip
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from support import REAL_DATA, command, command_json, command_predictions, needs_real_data, snapshot, untimed, write

SGD = ("--optimizer", "sgd", "--sparse-optimizer", "sgd")


def labelled(labels, start=0):
    return "label,x,user\n" + "".join(f"{label},{i % 5},u{i % 3}\n" for i, label in enumerate(labels, start))


@needs_real_data
def test_defaults_reach_the_reference_on_criteo():
    folder = REAL_DATA / "criteo"
    command("train", folder / "train.tsv.gz", "--valid", folder / "valid.tsv.gz", "--workers", 2, "--out", "run")
    assert command_json("evaluate", "run", folder / "valid.tsv.gz")["auc"] >= 0.745
    assert len(command_predictions("run", folder / "unlabelled.tsv.gz")) == 10_000
    assert command_json("evaluate", "run", folder / "criteo_mini.txt")["auc"] > 0.7


@needs_real_data
def test_defaults_reach_the_reference_on_movielens():
    train, valid = (REAL_DATA / "movielens" / name for name in ("train.csv.gz", "valid.csv.gz"))
    report = command_json("train", train, "--valid", valid, "--label", "liked", "--ignore", "rating")
    assert report["best"]["valid_auc"] >= 0.785


def test_with_no_flags_it_says_what_it_decided_and_holds_out_a_tenth(clicks):
    result = command("train", clicks)
    assert "label    label\ndense    I1, I2," in result.stderr
    assert "10,800 to train on" in result.stderr
    assert "1,200 held out" in result.stderr
    assert "\r" not in result.stderr
    assert "pass --out" in result.stdout


def test_the_json_report_has_the_documented_keys(clicks):
    report = command_json("train", clicks, "--epochs", 2, "--valid-fraction", 0, "--workers", 2)
    counts = {"train_rows": 12_000, "valid_rows": 0, "steps": 48, "workers": 2, "restarts": 0, "best": None}
    assert counts.items() <= report.items()
    assert 0 < report["seconds_to_first_step"] < report["seconds"]
    assert report["rows_per_second"] > 24_000 / report["seconds"]
    first, second = report["history"]
    assert (second["epoch"], second["valid_auc"], second["valid_logloss"]) == (2, None, None)
    assert second["train_loss"] < first["train_loss"]


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "adam"])
def test_each_optimizer_learns_well_above_chance(optimizer):
    # Much of the signal is in pairs of ids, for which 60,000 rows are too few: SGD and Adam then stay near 0.65.
    command("synth", "--rows", 200_000, "--out", "rows.csv")
    report = command_json("train", "rows.csv", "--optimizer", optimizer, "--sparse-optimizer", optimizer, "--epochs", 2)
    assert report["best"]["valid_auc"] > 0.7


def test_one_two_and_three_workers_agree_after_twenty_sgd_steps(clicks):
    predictions = []
    for workers in (1, 2, 3):
        report = command_json("train", clicks, *SGD, "--max-steps", 20, "--workers", workers, "--out", workers)
        assert report["steps"] == 20
        predictions.append(command_predictions(workers, clicks))
    assert predictions[0].std() > 0.01
    assert np.ptp(predictions, axis=0).max() < 1e-4


@pytest.mark.parametrize("workers", [1, 3])
def test_the_same_command_twice_gives_the_same_bytes(clicks, workers):
    for out in ("a", "b"):
        command("train", clicks, "--epochs", 2, "--dropout", 0.1, "--workers", workers, "--out", out)
        command("predict", out, clicks, "--out", f"{out}/scores.csv")
    assert untimed("a") == untimed("b")


def test_uneven_files_use_each_row_once_an_epoch():
    files = write("nine.csv", labelled([0, 1, 0] * 3)), write("one.csv", labelled([1], start=9))
    flags = (*SGD, "--batch-size", 4, "--epochs", 2, "--valid-fraction", 0)
    report = command_json("train", *files, *flags, "--workers", 2, "--out", "two")
    assert [(epoch["rows"], epoch["step"]) for epoch in report["history"]] == [(10, 3), (10, 6)]
    command("train", write("all.csv", labelled([0, 1, 0] * 3 + [1])), *flags, "--out", "one")
    np.testing.assert_allclose(command_predictions("two", *files), command_predictions("one", *files), atol=1e-6)


def test_three_rows_train_on_four_workers_and_none_is_an_error():
    assert command_json("train", write("three.csv", labelled([0, 1, 0])), "--workers", 4)["train_rows"] == 3
    assert "the data is empty" in command("train", write("none.csv", labelled([])), "--workers", 4, status=2).stderr


def test_seven_rows_get_the_same_metrics_on_any_workers():
    rows = write("seven.csv", labelled([0, 1, 1, 0, 0, 1, 0]))
    command("train", rows, "--out", "run")
    first, *others = (command_json("evaluate", "run", rows, "--workers", n) for n in (1, 2, 3))
    assert first["rows"] == 7
    assert others == [first, first]
    for workers in (1, 2, 3):
        report = command_json("train", rows, "--valid", rows, "--epochs", 1, "--workers", workers)
        assert report["valid_rows"] == 7
        assert report["best"]["valid_auc"] == first["auc"]
        assert report["best"]["valid_logloss"] == pytest.approx(first["logloss"], abs=1e-5)


def test_metrics_are_scikit_learns_over_all_rows():
    labels = [0, 0, 0, 0, 0, 1, 0, 1]
    rows = write("eight.csv", labelled(labels))
    best = command_json("train", rows, "--valid", rows, "--batch-size", 4, "--workers", 2, "--out", "run")["best"]
    predictions = command_predictions("run", rows)
    assert best["valid_auc"] == pytest.approx(roc_auc_score(labels, predictions))
    assert best["valid_logloss"] == pytest.approx(log_loss(labels, predictions), abs=1e-6)


def test_a_validation_set_of_one_class_warns_once():
    train, valid = write("train.csv", labelled([0, 1] * 4)), write("valid.csv", labelled([1, 1]))
    assert command("train", train, "--valid", valid, "--epochs", 3).stderr.count("AUC is undefined") == 1
    report = command_json("train", train, "--valid", valid, "--epochs", 3)
    assert report["best"]["valid_auc"] is None
    assert report["best"]["valid_logloss"] == min(epoch["valid_logloss"] for epoch in report["history"])


def test_predictions_come_in_input_order_on_any_workers():
    labels = [0, 1, 1, 0, 1, 0, 0, 0, 1]
    command("train", write("all.csv", labelled(labels)), "--epochs", 3, "--out", "run")
    files = [write(f"{9 - a}.csv", labelled(labels[a:b], a)) for a, b in ((0, 5), (5, 6), (6, 9))]
    alone = command_predictions("run", *files, "--workers", 1, "--threads", 1)
    assert len(set(alone)) == 9
    np.testing.assert_array_equal(command_predictions("run", *files, "--workers", 3), alone)
    np.testing.assert_allclose(command_predictions("run", "all.csv"), alone, atol=1e-6)


def test_unseen_ids_score_alike_and_change_nothing():
    command("train", write("train.csv", "label,user\n" + "1,a\n0,b\n" * 10), "--out", "run")
    before = snapshot("run")
    a, b, c, d, empty = scores = command_predictions("run", write("new.csv", "user\na\nb\nc\nd\n\n"))
    assert a > c == d == empty > b
    np.testing.assert_array_equal(command_predictions("run", "new.csv"), scores)
    assert snapshot("run") == before


def test_rare_and_unseen_ids_share_one_trained_row():
    rows = "label,user\n" + "0,common\n" * 30 + "".join(f"1,rare{i}\n" for i in range(30))
    flags = ("--min-count", 2, "--epochs", 30, "--valid-fraction", 0)
    assert "with 2 ids" in command("train", write("train.csv", rows), *flags, "--out", "run").stdout
    common, rare, unseen = command_predictions("run", write("new.csv", "user\ncommon\nrare3\nnew\n"))
    assert common < 0.3 < 0.7 < rare == unseen


def test_ids_that_a_float_would_merge_stay_apart():
    rows = write("ids.csv", "label,item_id\n" + "1,16777216\n0,16777217\n" * 10)
    assert "with 2 ids" in command("train", rows, "--epochs", 30, "--valid-fraction", 0, "--out", "run").stdout
    first, second = command_predictions("run", rows)[:2]
    assert first > 0.7 > 0.3 > second


def test_large_ids_have_the_same_key_in_every_kind_of_file():
    ids = [2**53, 2**53 + 1, -1, 2**64 - 1, ""]
    write("ids.csv", "label,item\n" + "".join(f"{i % 2},{value}\n" for i, value in enumerate(ids)))
    assert "with 5 ids" in command("train", "ids.csv", "--out", "run").stdout
    Path("ids.tsv.gz").write_bytes(gzip.compress("".join(f'0\t"{value}"\r\n' for value in ids).encode()))
    scores = command_predictions("run", "ids.csv")
    assert len(set(scores)) == 5
    write("ids.jsonl", "".join(f'{{"item": {value or "null"}}}\n' for value in ids))
    pq.write_table(pa.table({"item": pa.array([value or None for value in ids], pa.decimal128(20))}), "ids.parquet")
    for name in ("ids.tsv.gz", "ids.jsonl", "ids.parquet"):
        np.testing.assert_array_equal(command_predictions("run", name), scores, name)


def test_every_random_id_has_a_row_and_a_later_run_adds_its_own():
    ids = np.random.default_rng(0).integers(0, 2**64, 100_010, np.uint64)
    flags = ("--sparse", "item", "--valid-fraction", 0, "--epochs", 1)
    for name, rows in (("first.csv", ids[:100_000]), ("later.csv", ids[99_990:])):
        write(name, "label,item\n" + "".join(f"{i % 2},{value}\n" for i, value in enumerate(rows)))
    assert "with 100,000 ids" in command("train", "first.csv", *flags, "--out", "first").stdout
    assert "with 100,010 ids" in command("train", "later.csv", *flags[2:], "--warm-start", "first", "--out", "b").stdout


def test_wild_dense_values_and_an_empty_column_leave_the_model_finite():
    rows = write("wild.csv", "label,x,nothing\n" + "1,NaN,\n0,inf,\n1,1e39,\n0,-3e38,\n1,2,\n" * 4)
    assert 'column "x" has 8 values' in command("train", rows, "--dense", "x,nothing", "--out", "run").stderr
    assert np.isfinite(command_predictions("run", rows)).all()


def test_inspect_reports_roles_and_statistics():
    rows = write("rows.csv", "click,price,city,note\n1,1.5,Rome,a\n0,,Oslo,b\n0,4.5,,c\n0,3,Rome,d\n")
    report = command_json("inspect", rows, "--ignore", "note")
    assert report["rows"] == 4
    assert [list(column.values()) for column in report["columns"]] == [
        ["click", "label", 0, None, 0, 1, 0.25],
        ["price", "dense", 1, None, 1.5, 4.5, 3],
        ["city", "sparse", 1, 2, None, None, None],
        ["note", "ignored", None, None, None, None, None],
    ]
    assert "city    sparse           1          2\n" in command("inspect", rows).stdout


def test_the_generated_shop_has_a_signal_that_needs_its_tables():
    command("synth", "--workload", "shop", "--rows", 20_000, "--out", "shop")
    lines = {path.name: len(path.read_text().splitlines()) for path in Path("shop").iterdir()}
    assert lines == {"users.csv": 2001, "items.csv": 1001, "log.csv": 20_001}
    train = ("train", "shop/log.csv", "--ignore", "buy", "--model", "deepfm", "--hidden", 32)
    joined = command_json(*train, "--join", "shop/users.csv:user", "--join", "shop/items.csv:item")
    assert joined["best"]["valid_auc"] > command_json(*train)["best"]["valid_auc"] + 0.03
    assert "must name a folder" in command("synth", "--workload", "shop", "--rows", 1, "--out", "-", status=2).stderr
    assert "users.csv: exists" in command("synth", "--workload", "shop", "--rows", 1, "--out", "shop", status=2).stderr


def test_csv_under_the_name_of_parquet_gets_a_warning(run, clicks):
    assert "is written as CSV" in command("predict", run, clicks, "--out", "scores.parquet").stderr


def test_synth_follows_its_seed_and_writes_gzip_when_asked():
    for name, seed in (("a.csv", 1), ("b.csv.gz", 1), ("c.csv", 2)):
        command("synth", "--rows", 9000, "--seed", seed, "--out", name)
    text = Path("a.csv").read_bytes()
    assert text.startswith(b"label,I1,I2,")
    assert text.count(b"\n") == 9001
    assert text == gzip.decompress(Path("b.csv.gz").read_bytes()) != Path("c.csv").read_bytes()
