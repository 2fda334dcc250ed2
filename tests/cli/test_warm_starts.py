import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from support import ROOT, command, command_json, command_predictions, outcome, write

RELEASED = ROOT / "tests" / "fixtures" / "weights-and-warm-starts"
STILL = ("--optimizer", "sgd", "--lr", 1e-12, "--sparse-optimizer", "sgd", "--sparse-lr", 1e-12, "--max-steps", 1)
FAST = ("--batch-size", 100, "--threads", 1, "--lr", 0.01)
SHAPES = {
    "lr": (),
    "fm": ("--dim", 3),
    **dict.fromkeys(("fnn", "wide-and-deep", "deepfm", "dcnv2", "dlrm"), ("--dim", 3, "--hidden", 8)),
    "pnn": ("--dim", 3, "--hidden", 8, "--product", "both"),
}
SMALL = (*SHAPES["deepfm"], *FAST, "--epochs", 2)


def day(name, seed=0, without=(), rows=1000):
    """Each column tells something of the label. Half of the users are new each day."""
    rng = np.random.default_rng(seed)
    label = rng.integers(0, 2, rows)

    def hint():
        return np.where(rng.random(rows) < 0.75, label, 1 - label)

    frame = pd.DataFrame(
        {
            "label": label,
            "age": rng.normal(hint(), 0.3),
            "shop": [f"s{each}" for each in hint()],
            "price": rng.normal(hint(), 0.3),
            "user": [f"u{each}" for each in rng.integers(100 * seed, 100 * seed + 200, rows)],
            "tags": [f"a{each}|b" for each in hint()],
            "city": [f"c{each}" for each in hint()],
            "at": [f"2024-01-02 0{each}:00:00" for each in hint()],
            "size": rng.normal(hint(), 0.3),
        }
    )
    frame.drop(columns=list(without)).to_csv(name, index=False)
    return name


def manifest(run):
    return json.loads(Path(run, "model", "model.json").read_text())


def roles(run):
    return {column["name"]: column["role"] for column in manifest(run)["columns"]}


def table_settings(run):
    settings = json.loads(Path(run, "run.json").read_text())["settings"]
    return [settings.get(key) for key in ("min_count", "admit_after", "table_cap", "evict", "table_precision")]


def test_table_settings_hold_from_day_to_day_until_a_flag_changes_them():
    flags = ("--min-count", 2, "--admit-after", 2, "--table-cap", 100, "--evict", "frequency")
    command("train", day("0.csv"), *SMALL, *flags, "--table-precision", "fp16", "--out", "0")
    days = [
        ((), [2, 2, 100, "frequency", "fp16"]),
        (("--table-cap", 120, "--admit-after", 1), [2, None, 120, "frequency", "fp16"]),
        (("--evict", "age", "--table-precision", "fp32"), [2, None, 120, "age", None]),
        (("--table-cap", "none", "--min-count", 1), [1, None, None, None, None]),
        ((), [1, None, None, None, None]),
    ]
    for number, (flags, expected) in enumerate(days, 1):
        # The model's own folder is enough.
        shutil.copytree(f"{number - 1}/model", earlier := f"copy-{number}")
        data = day("today.csv", number)
        report = command_json("train", data, "--warm-start", earlier, *FAST, "--epochs", 2, *flags, "--out", number)
        assert table_settings(str(number)) == expected
        rows = sum(part["rows"] for part in manifest(str(number))["table"])
        assert (rows <= expected[2]) if expected[2] else (rows > 200)
        assert report["best"]["valid_auc"] > 0.8


def test_an_id_that_the_model_knows_is_not_rare():
    write("0.csv", "label,user\n" + "1,a\n0,b\n" * 5)
    command("train", "0.csv", "--model", "lr", "--min-count", 5, "--valid-fraction", 0, "--out", "0")
    write("1.csv", "label,user\n0,a\n1,c\n")
    command("train", "1.csv", "--warm-start", "0", "--valid-fraction", 0, "--out", "1")
    before, after = (command_predictions(run, write("new.csv", "user\na\nb\nc\nunseen\n")) for run in "01")
    assert after[0] < before[0] - 0.01
    assert after[1] == pytest.approx(before[1], abs=0.001)
    assert after[2] == after[3] > before[3] + 0.01


@pytest.mark.parametrize("model", SHAPES)
def test_new_columns_leave_the_predictions_as_they_were_and_are_then_learned(model):
    new = ("age", "shop", "tags", "at")
    command("train", day("0.csv", without=new), "--model", model, *SHAPES[model], *FAST, "--epochs", 3, "--out", "0")
    before = command_predictions("0", day("1.csv"))
    assert before.std() > 0.05
    command("train", "1.csv", "--warm-start", "0", "--dense", "age", *STILL, "--out", "dense")
    np.testing.assert_allclose(command_predictions("dense", "1.csv"), before, atol=1e-5)

    flags = ("train", "1.csv", "--warm-start", "0", "--dense", "age", "--sparse", "shop", "--multi", "tags")
    command(*flags, "--time", "at", *STILL, "--out", "all")
    # The embeddings of new ids start within 0.01 of 0, and not at it.
    np.testing.assert_allclose(command_predictions("all", "1.csv"), before, atol=0.02)
    assert [roles("all")[name] for name in new] == ["dense", "sparse", "multi", "time"]

    assert "with its optimizers' state" in command(*flags, *FAST, "--epochs", 6, "--out", "1").stderr
    importance = command_json("evaluate", "1", "1.csv", "--importance")["importance"]
    assert min(each["auc_drop"] for each in importance if each["column"] in new[:3]) > 0.002


@pytest.mark.parametrize("model", SHAPES)
def test_a_dropped_column_counts_as_an_unseen_id_or_a_missing_value_did(model):
    command("train", day("0.csv"), "--model", model, *SHAPES[model], *FAST, "--epochs", 2, "--out", "0")
    pd.read_csv("0.csv").assign(age=np.nan, shop="unseen", tags="un|seen").to_csv("blank.csv", index=False)
    today = day("1.csv", without=("age", "shop"))
    assert "lacks the columns age, shop" in command("train", today, "--warm-start", "0", status=2).stderr
    command("train", today, "--warm-start", "0", "--ignore", "age,shop,tags", *STILL, "--out", "1")
    np.testing.assert_allclose(command_predictions("1", today), command_predictions("0", "blank.csv"), atol=1e-5)
    # The same flags serve the next day.
    command("train", today, "--warm-start", "1", "--ignore", "age,shop,tags", "--max-steps", 1)


def train_on_two_labels_and_a_history(model):
    """Trains the run "0" without `age` and `shop`, and returns the rows."""
    frame = pd.read_csv(day("0.csv"))
    frame = frame.assign(bought=frame["label"] * (frame["size"] > 0.5), visited=frame["city"] + "|c2")
    frame.to_csv("0.csv", index=False)
    columns = ("--label", "label,bought", "--share", "city,visited", "--ignore", "age,shop")
    command(
        "train", "0.csv", *columns, "--model", model, *FAST, "--dim", 3, "--hidden", "8,4", "--epochs", 3, "--out", "0"
    )
    return frame


def both_predictions(run, data):
    return pd.read_csv(io.StringIO(command("predict", run, data).stdout)).to_numpy()


@pytest.mark.parametrize("model", ["shared-bottom", "mmoe", "ple", "esmm", "din"])
def test_gates_experts_and_attention_keep_their_predictions_as_columns_change(model):
    frame = train_on_two_labels_and_a_history(model)
    before = both_predictions("0", "0.csv")
    assert before.std(0).min() > 0.05
    warm = ("train", "0.csv", "--warm-start", "0", "--overwrite", "--out", "1")
    for flags, tolerance in ((("--dense", "age"), 1e-5), (("--sparse", "shop"), 0.02)):
        command(*warm, *flags, *STILL)
        np.testing.assert_allclose(both_predictions("1", "0.csv"), before, atol=tolerance)
    command(*warm, "--ignore", "user,price", *STILL)
    frame.assign(user="unseen", price=np.nan).to_csv("blank.csv", index=False)
    np.testing.assert_allclose(both_predictions("1", "0.csv"), both_predictions("0", "blank.csv"), atol=1e-5)
    assert "with its optimizers' state" in command(*warm, "--sparse", "shop", "--max-steps", 1).stderr


@pytest.mark.parametrize("model", ["shared-bottom", "mmoe", "ple", "esmm", "din"])
def test_gates_experts_towers_and_attention_freeze_with_the_deep_part(model):
    def changed(part):
        command("train", "0.csv", "--warm-start", "0", "--freeze", part, *FAST, "--max-steps", 2, "--out", part)
        files = ("layers.safetensors", "table-00000.safetensors")
        before, after = (
            load_file(f"{run}/model/{files[0]}") | load_file(f"{run}/model/{files[1]}") for run in ("0", part)
        )
        return {name for name in before if not np.array_equal(before[name], after[name])}, set(before)

    train_on_two_labels_and_a_history(model)
    assert changed("deep")[0] == {"bias", "weights"}
    moved, everything = changed("embedding")
    assert everything - moved == {"keys", "weights"}
    assert "does not apply" in command("train", "0.csv", "--warm-start", "0", "--freeze", "wide", status=2).stderr


def test_a_dlrm_can_lose_and_regain_all_dense_columns():
    command("train", day("0.csv"), "--model", "dlrm", *SMALL, "--pooling", "max", "--out", "0")
    for run, flags in enumerate((("--ignore", "age,price,size,tags"), ("--dense", "age")), 1):
        result = command("train", "0.csv", "--warm-start", run - 1, *flags, *FAST, "--out", run, "--json")
        assert "starts mostly anew" in result.stderr
        assert json.loads(result.stdout)["best"]["valid_auc"] > 0.75


def test_steps_follow_their_columns():
    steps = ("--standardize", "age,price", "--buckets", "age,size=4", "--cross", "shop,age.bucket", "--hash", "user=9")
    command("train", day("0.csv", without=["city"]), *SMALL, *steps, "--out", "0")
    changes = ("--ignore", "age", "--vocabulary", "city", "--cross", "shop,city", "--buckets", "price=2")
    command("train", day("1.csv", 1), "--warm-start", "0", *changes, "--max-steps", 1, "--out", "1")
    before, after = manifest("0")["steps"], manifest("1")["steps"]
    assert [(step["name"], *step["columns"]) for step in after] == [
        *(("standardize", "price"), ("buckets", "size"), ("hash", "user")),
        *(("vocabulary", "city"), ("cross", "shop", "city"), ("buckets", "price")),
    ]
    assert [step["fitted"] for step in after[:2]] == [step["fitted"][1:] for step in before[:2]]
    command("train", "1.csv", "--warm-start", "1", *changes, "--max-steps", 1, "--out", "2")
    assert manifest("2")["steps"] == after


def test_the_label_the_weight_the_lists_and_a_shared_table_follow_their_flags():
    command("train", day("0.csv"), *SMALL, "--out", "0")
    frame = pd.read_csv("0.csv").rename(columns={"label": "bought"})
    frame = frame.assign(bought=frame["bought"].map({0: "left", 1: "paid"}), n=2, friend=frame["user"][::-1], age="-")
    frame.to_csv("1.csv", index=False)
    flags = ("--label", "bought", "--weight", "n", "--multi", "tags=3", "--share", "friend,user", "--na", "-")
    command("train", "1.csv", "--warm-start", "0", *flags, "--max-steps", 1, "--out", "1")
    columns = {column["name"]: column for column in manifest("1")["columns"]}
    assert [columns[name]["role"] for name in ("label", "bought", "n")] == ["ignored", "label", "weight"]
    assert (columns["tags"]["slots"], columns["friend"]["table"], columns["user"].get("table")) == (3, "user", None)
    assert (manifest("1")["classes"], manifest("1")["na"]) == (["left", "paid"], ["-"])
    refusal = command("train", "1.csv", "--warm-start", "1", "--classes", "paid,left", status=2)
    assert "not trained with --classes paid, left" in refusal.stderr


def test_no_flag_is_passed_over():
    command("train", day("0.csv", without=["city"]), *SMALL, "--hash", "user=9", "--dropout", 0.5, "--out", "0")
    warm = ("train", day("1.csv"), "--warm-start", "0", "--max-steps", 1)
    for flag in ("--dense", "--sparse", "--multi", "--time", "--ignore", "--label", "--weight"):
        assert 'has no column "ctiy"' in command(*warm, flag, "ctiy", status=2).stderr
    refusals = {
        ("--log", "ctiy"): '"ctiy"',
        ("--sparse", "age"): "not trained with --sparse age",
        ("--multi", "shop"): "not trained with --multi shop",
        ("--share", "shop,user"): "not trained with --share shop, user",
        ("--hash", "user=10"): "not trained with --hash user=10",
        ("--log", "age"): "not trained with --log age",
        ("--dim", 8): "the model has --dim 3",
        ("--cross-layers", 2): "--cross-layers does not apply",
        ("--evict", "age"): "--evict needs --table-cap",
    }
    for flags, message in refusals.items():
        assert message in command(*warm, *flags, status=2).stderr
    assert "the model does not have city" in command(*warm, "--dropout", 0, "--out", "1").stderr
    assert (manifest("1")["model"]["dropout"], roles("1")["city"]) == (0, "ignored")


def test_a_column_that_did_not_vary_is_learned_once_it_does():
    pd.read_csv(day("1.csv")).assign(age=0.0).to_csv("0.csv", index=False)
    command("train", "0.csv", *SMALL, "--dense", "age", "--out", "0")
    command("train", "1.csv", "--warm-start", "0", *STILL, "--out", "1")
    assert [manifest(run)["columns"][1]["factor"] > 0 for run in "01"] == [False, True]
    np.testing.assert_allclose(*(command_predictions(run, "1.csv") for run in "01"), atol=1e-5)


def test_a_file_without_a_header_gains_a_column_only_by_its_position():
    pd.read_csv(day("all.csv"))[["label", "age", "shop"]].to_csv("0.csv", index=False)
    pd.read_csv("all.csv")[["label", "age", "shop", "city"]].to_csv("1.csv", index=False, header=False)
    command("train", "0.csv", *SMALL, "--out", "0")
    assert "has 4 columns" in command("train", "1.csv", "--warm-start", "0", status=2).stderr
    command("train", "1.csv", "--warm-start", "0", "--sparse", 4, "--ignore", 2, "--max-steps", 1, "--out", "1")
    assert list(roles("1").values()) == ["label", "ignored", "sparse", "sparse"]


@pytest.mark.parametrize(
    ("name", "first", "later"),
    [
        ("rows.jsonl", '{"label": 1, "a": "x", "b": "y"}\n{"label": 0, "a": "z"}\n', '{"label": 1, "a": "x"}\n'),
        ("rows.svm", "1 1:0.5 3:2.5\n0 2:1.5\n", "1 1:0.5\n0 2:1.5\n"),
    ],
)
def test_a_key_that_todays_rows_lack_is_kept(name, first, later):
    command("train", write(name, first * 10), "--epochs", 1, "--out", "0")
    command("train", write(name, later * 10), "--warm-start", "0", "--epochs", 1, "--out", "1")
    assert roles("1") == roles("0")


def test_a_run_that_changes_columns_resumes_to_the_same_bits():
    command("train", day("0.csv", without=["city"]), *SMALL, "--table-cap", 150, "--out", "0")
    flags = ("train", day("1.csv", 1), "--warm-start", "0", "--sparse", "city", "--ignore", "age", *FAST)
    command(*flags, "--epochs", 2, "--out", "steady")
    command(*flags, "--max-steps", 9, "--out", "broken")
    command(*flags, "--epochs", 2, "--out", "broken", "--resume")
    assert outcome("broken")[0] == outcome("steady")[0]


def test_a_released_runs_cap_holds_but_not_in_a_warm_start_that_the_release_began():
    flags = ("train", RELEASED / "rows.csv", "--batch-size", 20, "--threads", 1, "--warm-start", RELEASED / "capped")
    command(*flags, "--epochs", 1, "--out", "new")
    assert table_settings("new") == [1, None, 20, "frequency", None]
    command(*flags, "--epochs", 2, "--resume-from", RELEASED / "warm-checkpoint", "--out", "resumed")
    expected = pd.read_csv(RELEASED / "warm-predictions.csv")["prediction"]
    np.testing.assert_allclose(command_predictions("resumed", RELEASED / "rows.csv"), expected, atol=1e-5)


def columns_of(run):
    return {column["name"]: column for column in manifest(run)["columns"]}


def rows_with(name, **cells):
    pd.DataFrame({"label": [0, 1] * 20, "shop": ["a", "b"] * 20, **cells}).to_csv(name, index=False)
    return name


@pytest.mark.parametrize("flags", [(), ("--time", "day"), ("--cross", "day.weekday,shop")])
def test_the_models_format_reads_dates_that_fit_several(flags):
    command("train", rows_with("0.csv", day="25/01/2024"), *flags, *SMALL, "--out", "0")
    command("train", rows_with("1.csv", day="01/02/2024"), *flags, "--warm-start", "0", "--epochs", 1, "--out", "1")
    assert columns_of("1")["day"]["time_format"] == "%d/%m/%Y"
    assert roles("1") == roles("0")


def test_a_format_that_is_given_replaces_the_models():
    command("train", rows_with("0.csv", day="25/01/2024"), *SMALL, "--out", "0")
    flags = ("--warm-start", "0", "--time", "day=%m/%d/%Y", "--epochs", 1, "--out", "1")
    command("train", rows_with("1.csv", day="01/02/2024"), *flags)
    assert columns_of("1")["day"]["time_format"] == "%m/%d/%Y"


def test_a_vector_that_has_become_shorter_is_refused_unless_it_is_ignored():
    command("train", rows_with("0.csv", taste="[0.5, 1.5, 2.5]"), *SMALL, "--out", "0")
    warm = ("train", rows_with("1.csv", taste="[0.5, 1.5]"), "--warm-start", "0", "--epochs", 1)
    assert 'column "taste" was a vector of 3 numbers in training, but has 2 now' in command(*warm, status=2).stderr
    command(*warm, "--ignore", "taste", "--out", "1")
    assert "dense" not in roles("1").values()


def test_the_slots_given_for_one_column_leave_those_of_another():
    command("train", rows_with("0.csv", a="x|y", b="x|y"), "--multi", "a=4,b=46", *SMALL, "--out", "0")
    command("train", "0.csv", "--multi", "a,b", *SMALL, "--out", "guessed")
    guessed = columns_of("guessed")["b"]["slots"]
    command("train", "0.csv", "--multi", f"a={guessed},b", "--warm-start", "0", "--epochs", 1, "--out", "1")
    assert [columns_of("1")[name]["slots"] for name in "ab"] == [guessed, 46]
