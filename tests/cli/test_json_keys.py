"""Every key of a JSON Lines file becomes a column, or is named."""

import json

import numpy as np
import pytest

from support import command, command_json, command_predictions, write

SMALL = ("--model", "lr", "--epochs", 1, "--batch-size", 8, "--threads", 1)


def save(name, rows):
    return write(name, "".join(f"{json.dumps(row)}\n" for row in rows))


def inspected(*arguments):
    """Returns the columns' roles, and the warnings."""
    result = command("inspect", *arguments, "--json")
    return {column["name"]: column["role"] for column in json.loads(result.stdout)["columns"]}, result.stderr


def test_keys_that_differ_only_in_case_are_two_columns_if_a_row_has_both():
    rows = [{"label": i % 2, "id": f"u{i % 3}", "ID": f"i{i % 2}"} for i in range(40)]
    write("rows.csv", "label,id,ID\n" + "".join(f"{row['label']},{row['id']},{row['ID']}\n" for row in rows))
    command("train", save("rows.jsonl", rows), *SMALL, "--out", "one")
    command("train", "rows.csv", *SMALL, "--out", "two")
    np.testing.assert_array_equal(command_predictions("one", "rows.jsonl"), command_predictions("two", "rows.csv"))
    # The key that is there must not stand in for the other.
    lacking = command_predictions("one", save("new.jsonl", [{"ID": "u1"}]))
    np.testing.assert_array_equal(lacking, command_predictions("one", write("new.csv", "id,ID\n,u1\n")))


def test_spellings_that_never_meet_are_one_column_with_a_warning():
    save("rows.jsonl", [{"label": 1, "price": 0.5}, {"label": 0, "Price": 1.5}])
    roles, said = inspected("rows.jsonl")
    assert roles == {"label": "label", "price": "dense"}
    assert 'such as "price" and "Price", are read as one column' in said
    assert inspected("rows.jsonl", "--names", "price,Price") == ({**roles, "Price": "dense"}, "")


def test_a_key_after_the_sampled_rows_is_a_column_with_its_own_role():
    sparse_keys = [{"label": i % 2, f"w{i % 900}": 0.5} for i in range(2500)]
    roles, said = inspected(save("rows.jsonl", [*sparse_keys, {"label": 1, "late": 2.5, "tags": ["a", "b"]}]))
    assert (len(roles), roles["w899"], roles["late"], roles["tags"], said) == (903, "dense", "dense", "multi", "")


def test_a_key_that_comes_later_still_is_named_and_can_be_asked_for():
    early = [{"label": i % 2, "text": "x" * 1000} for i in range(1100)]
    save("rows.jsonl", early + [{"label": i % 2, "signal": i % 2 + 0.5} for i in range(100)])
    assert "rows.jsonl: left out signal," in command("train", "rows.jsonl", *SMALL).stderr
    told = command("train", "rows.jsonl", *SMALL, "--names", "signal", "--dense", "signal", "--out", "run")
    assert "warning" not in told.stderr
    negative, positive = command_predictions("run", "rows.jsonl")[-2:]
    assert positive > negative


def test_the_keys_of_other_files_count():
    names = [save(f"{i:02}.jsonl", [{"label": i % 2, "a": 0.5, f"own{i}": 1.5}]) for i in range(17)]
    roles, said = inspected(*names)
    assert set(roles) == {"label", "a", *(f"own{i}" for i in range(16))}
    assert "left out own16," in said


def test_a_file_whose_keys_never_end_is_refused():
    save("rows.jsonl", ({"label": 1, **{f"key{i}_{j}": 0.5 for j in range(50)}} for i in range(2100)))
    assert "rows.jsonl: there are over 100,000 columns" in command("train", "rows.jsonl", status=2).stderr


@pytest.mark.parametrize(("before", "line"), [("", 1), ("Here is the data, as asked:\n\n", 3)])
def test_a_markdown_fence_is_named(before, line):
    write("rows", before + '```json\n{"label": 1, "a": 0.5}\n{"label": 0, "a": 1.5}\n```\n')
    assert f"rows:{line}: the line is a Markdown code fence" in command("inspect", "rows", status=2).stderr
    closing = command("inspect", "rows", "--skip-lines", line, status=2).stderr
    assert f"rows:{line + 3}: the line is a Markdown code fence" in closing
    assert command_json("inspect", "rows", "--on-bad-rows", "skip")["rows"] == 2


def test_a_fence_inside_a_cell_is_text():
    write("rows.csv", 'label,answer\n1,"see\n```json\n{""a"": 1}\n```"\n0,no\n')
    assert command_json("inspect", "rows.csv")["rows"] == 2


def test_a_spark_vector_is_a_list_of_numbers():
    dense, sparse = {"type": 1, "values": [1.0, 0.0, 3.0]}, {"type": 0, "size": 3, "indices": [1], "values": [2.0]}
    wide = {**sparse, "size": 262_144}
    save("rows.jsonl", [{"label": 1, "ids": dense, "wide": wide}, {"label": 0, "ids": sparse, "wide": wide}])
    report = command_json("inspect", "rows.jsonl", "--head", 2, "--ignore", "wide")
    assert [json.loads(row["ids"]) for row in report["head"]] == [[1, 0, 3], [0, 2, 0]]
    assert [column["role"] for column in report["columns"]] == ["label", "dense", "dense", "dense", "ignored"]


def test_any_number_of_late_keys_are_left_out():
    early = [{"label": i % 2, "a": 0.5, "text": "x" * 1000} for i in range(1100)]
    late = [{"label": i % 2, "a": 1.5, **{f"key{i}_{j}": 0.5 for j in range(50)}} for i in range(2100)]
    said = command("train", save("rows.jsonl", early + late), *SMALL, "--out", "run").stderr
    assert "rows.jsonl: left out key0_0, key0_1," in said
    assert ", and more, which" in said
    assert len(command_predictions("run", save("new.jsonl", late))) == len(late)
