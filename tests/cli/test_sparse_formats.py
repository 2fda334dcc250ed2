"""libffm, libsvm and Vowpal Wabbit's text are read as their own tools read them."""

import json

import numpy as np
import pytest

from support import ROOT, command, command_json, command_predictions, write

SMALL = ("--dim", 2, "--hidden", 4, "--epochs", 1, "--batch-size", 16, "--threads", 1)
RELEASED = ROOT / "tests" / "fixtures" / "first-revision-files"
ROWS = [(i * 3 % 4 % 2, i * 7 % 5, i * 3 % 4, i % 9 / 4) for i in range(60)]
"""The label, the user, the item and the price of each."""


def lines(name, texts):
    return write(name, "".join(f"{text}\n" for text in texts))


def head(name, *flags):
    return command_json("inspect", name, "--head", 100, *flags)["head"]


def roles(*arguments):
    return {column["name"]: column["role"] for column in command_json("inspect", *arguments)["columns"]}


def learned(name, *flags):
    command("train", name, *SMALL, *flags, "--out", f"{name}.run")
    return command_predictions(f"{name}.run", name)


def test_libffm_entries_go_by_their_field_in_any_order():
    random = np.random.default_rng(0)
    entries = ([f"0:{user}:1", f"1:{item}:1", f"2:9:{price}"] for _, user, item, price in ROWS)
    lines("rows.ffm", (f"{row[0]} {' '.join(random.permutation(own))}" for row, own in zip(ROWS, entries, strict=True)))
    lines("rows.csv", ["label,field1,field2,field3,value3", *(f"{y},0:{u},1:{i},2:9,{p}" for y, u, i, p in ROWS)])
    np.testing.assert_array_equal(learned("rows.ffm"), learned("rows.csv", "--sparse", "field1,field2,field3"))


def test_a_libffm_field_may_be_missing_or_repeat():
    lines("rows.ffm", ["1 0:3:1 4:8:1 4:7:1 4:9:5 1:5:0.5", "0 4:7:1", "0"])
    assert [[row[name] for name in ("field1", "value2", "field5")] for row in head("rows.ffm")] == [
        ["0:3", "0.5", '["4:7", "4:8", "4:9:4"]'],
        ["", "0", '["4:7"]'],
        ["", "0", "[]"],
    ]
    command("train", "rows.ffm", *SMALL, "--valid-fraction", 0, "--out", "run")
    whole = command_predictions("run", "rows.ffm")
    np.testing.assert_allclose(command_predictions("run", lines("one.ffm", ["4:7:1"])), whole[1:2], rtol=1e-6)


def test_what_libffm_first_has_late_is_named_with_a_flag_that_reads_it():
    early = [f"{i % 2} 0:{i % 7}:1 # {'padding' * 150}" for i in range(1100)]
    lines("new.ffm", [*early, "1 0:1:0.5 3:2:1"])
    assert "left out field4, value1," in command("inspect", "new.ffm").stderr
    told = command("inspect", "new.ffm", "--names", "field4,value1", "--json")
    assert "left out" not in told.stderr
    assert {"field4": "sparse", "value1": "dense"}.items() <= {
        column["name"]: column["role"] for column in json.loads(told.stdout)["columns"]
    }.items()
    lines("twice.ffm", [*early, "1 0:1:1 0:2:1"])
    said = command("inspect", "twice.ffm", status=2).stderr
    assert "twice.ffm:1101: the row has several entries in field 0" in said
    assert "--multi field1" in said
    assert roles("twice.ffm", "--multi", "field1")["field1"] == "multi"


def test_the_fields_of_all_sampled_files_count():
    lines("a.ffm", ["1 0:1:1", "0 0:2:1"])
    lines("b.ffm", ["1 0:1:1 0:2:1 1:4:2.5", "0 0:2:1"])
    expected = {"label": "label", "field1": "multi", "value1": "ignored", "field2": "sparse", "value2": "dense"}
    assert roles("a.ffm", "b.ffm") == roles("b.ffm", "a.ffm") == expected


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm_may_count_from_zero_or_one_and_have_comments_and_queries(first):
    body = [f"{y} qid:{user} {first}:{price} {first + 1 + item}:1 # docid = {user}" for y, user, item, price in ROWS]
    lines("rows.svm", ["# Column indices are zero-based", *body])
    assert head("rows.svm")[1] == {
        "label": "1",
        "field1": str(first),
        "value1": "0.25",
        "field2": str(first + 4),
        "value2": "1",
    }
    command("train", "rows.svm", *SMALL, "--out", "run")
    _, *kept = command("predict", "run", "rows.svm", "--keep", "qid").stdout.splitlines()
    assert [line.split(",")[0] for line in kept] == [str(row[1]) for row in ROWS]


@pytest.mark.parametrize("rows", [["1,3 2:0.5 7:1", "2 1:1 4:1"], ["1 2:0.5", "0,2 1:1"], ["0,1 0:2:1", "1,2 0:3:1"]])
def test_several_labels_in_a_row_are_refused(rows):
    assert "as in multi-label libsvm" in command("train", lines("rows", rows), status=2).stderr


@pytest.mark.parametrize("row", ["1 3:1 7:1 9:1", "1 0:3:1 1:7:1 2:9:1", "1 |u a |i b"])
def test_a_title_is_named_and_can_be_skipped(row):
    lines("rows", ["Exported clicks", *[row] * 5])
    assert "rows:1: " in command("train", "rows", status=2).stderr
    assert len(head("rows", "--skip-lines", 1)) == 5


def test_vowpal_wabbit_trains_as_the_same_table_does():
    lines(
        "rows.vw",
        (f"{2 * y - 1} {1 + u} 'row{u}|user u{u} |item:2 price:{p / 2} i{i}" for y, u, i, p in ROWS),
    )
    lines("rows.csv", ["label,importance,item,item.price,user", *(f"{y},{1 + u},i{i},{p},u{u}" for y, u, i, p in ROWS)])
    expected = learned("rows.csv", "--weight", "importance")
    np.testing.assert_array_equal(learned("rows.vw"), expected)
    unlabelled = lines("new.vw", (f"|item i{i} price:{p} |user u{u}" for _, u, i, p in ROWS))
    np.testing.assert_array_equal(command_predictions("rows.vw.run", unlabelled), expected)


def test_each_part_of_a_vowpal_wabbit_line_has_its_column():
    lines("rows.vw", ["1 2.5 zebra|a x y:1 n:2 n:3 city:rome |A z |label w | :0.5 b", "-1 |a x |a q:0 n"])
    first = {"label": "1", "tag": "zebra", "importance": "2.5", "a": '["x", "y"]', "a.n": "5", "a.city": "rome"}
    second = {"label": "-1", "tag": "", "importance": "1", "a": '["x"]', "a.n": "1", "a.city": ""}
    assert head("rows.vw") == [
        {**first, "a.q": "0", "A": "z", "|label": "w", "features": "b", "features.0": "0.5"},
        {**second, "a.q": "0", "A": "", "|label": "", "features": "", "features.0": "0"},
    ]


def test_a_namespace_with_values_for_many_names_is_a_bag():
    lines("rows.vw", (f"{i % 2} |f {i}:0.3 {i + 1}:1" for i in range(600)))
    assert head("rows.vw")[0] == {"label": "0", "tag": "", "f": '["0:0.25", "1"]'}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1:0.5 2:1.0 |f a b", "Of Vowpal Wabbit's labels, Shoal reads only the simple one"),
        ("1,3 |f a b", "Of Vowpal Wabbit's labels"),
        ("shared |user a b", "Of Vowpal Wabbit's labels"),
        ("1 1 0.3 |f a b", "is an initial prediction for Vowpal Wabbit"),
        ("1|u a |i b", 'to Vowpal Wabbit, "1" is a tag'),
        ("1 |f a: b", "has no value after its colon"),
    ],
)
def test_vowpal_wabbit_lines_that_cannot_be_learned_from_are_refused(line, message):
    said = command("train", lines("rows", [line] * 5), status=2).stderr
    assert "rows:1: " in said
    assert message in said


@pytest.mark.parametrize(
    "row", ["1|New York|3", "1 | New York | 3", "1|2024-01-02 12:30", "1\t7\tAction|Sci Fi\t3", "1,Action|Sci Fi"]
)
def test_cells_with_bars_are_not_taken_for_vowpal_wabbit(row):
    assert "col2" in head(lines("rows", [row] * 5))[0]


def test_a_namespace_that_training_lacked_is_named():
    command("train", lines("rows.vw", (f"{y} |u u{u}" for y, u, _, _ in ROWS)), *SMALL, "--out", "run")
    assert "left out i, u.age," in command("predict", "run", lines("new.vw", ["|u u1 age:3 |i i7"])).stderr


@pytest.mark.parametrize("kind", ["ffm", "vw", "jsonl"])
def test_a_model_of_the_first_revision_reads_its_files_as_it_did(kind):
    expected = np.loadtxt(RELEASED / f"{kind}-predictions.csv", skiprows=1)
    scores = command_predictions(RELEASED / f"{kind}-model", RELEASED / f"rows.{kind}")
    np.testing.assert_allclose(scores, expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["ffm", "jsonl"])
def test_a_checkpoint_of_the_first_revision_goes_on_as_it_did(kind):
    rows, flags = RELEASED / f"rows.{kind}", ("--model", "lr", "--batch-size", 8, "--valid-fraction", 0, "--epochs", 2)
    command("train", rows, *flags, "--resume-from", RELEASED / f"{kind}-checkpoint", "--out", "run")
    expected = np.loadtxt(RELEASED / f"{kind}-predictions.csv", skiprows=1)
    np.testing.assert_allclose(command_predictions("run", rows), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("header", "row", "width"),
    [
        ("label,user,item,ts", "0,17,42,2024-01-12 13:45:05", 4),
        (None, "0,17,42,2024-01-12 13:45:05", 4),
        ("label,user,when", "0,17,42 13:45", 3),
        (None, "0,17,42 13:45", 3),
        (None, "0,17,42 3:1", 3),
        ("label;user;ts", "0;17;2024-01-12 13:45:05", 3),
        ("label\ttime of day", "1\t13:45:05", 2),
        ("label\tcounts", "1\t3:1 7:2", 2),
        ("label time", "1 13:45:05", 2),
    ],
)
def test_cells_with_colons_are_not_taken_for_libsvm(header, row, width):
    lines("rows", [header] * (header is not None) + [row] * 5)
    assert head("rows") == head("rows", "--format", "csv")
    assert len(roles("rows")) >= width


@pytest.mark.parametrize("flags", [(), ("--ignore", "tag")])
def test_a_table_with_bars_may_have_a_label_and_a_tag(flags):
    lines("rows", (f"{y} | t{item} | u{user}" for y, user, item, _ in ROWS))
    lines("rows.csv", ["label,tag,user", *(f"{y},t{item},u{user}" for y, user, item, _ in ROWS)])
    command("train", "rows", *SMALL, *flags, "--names", "label,tag,user", "--out", "run")
    np.testing.assert_array_equal(command_predictions("run", "rows.csv"), learned("rows.csv", *flags))


def test_any_number_of_features_that_training_lacked_are_left_out():
    command("train", lines("rows.vw", (f"{y} |u u{u}" for y, u, _, _ in ROWS)), *SMALL, "--out", "run")
    lines("new.vw", ("|u u1 |w " + " ".join(f"k{i}_{j}:2" for j in range(50)) for i in range(2100)))
    result = command("predict", "run", "new.vw")
    assert len(result.stdout.splitlines()) == 2101
    assert "left out w.k0_0, w.k0_1," in result.stderr
    assert ", and more, which" in result.stderr
