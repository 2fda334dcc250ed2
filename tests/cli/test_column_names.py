"""--names, and `names` in Python, name the columns of a file without a header."""

import numpy as np
import pytest

import shoal
from shoal.model.ctr import DeepFM
from shoal.preprocessing import BatchMapper
from support import command, command_json, command_predictions, snapshot, write

SMALL = ("--model", "lr", "--epochs", 1, "--batch-size", 8, "--threads", 1)
NAMES = ("--names", "a,click,price")
ROWS = [(f"{'ab'[i % 2]}", i % 2, i % 7 / 2) for i in range(40)]
BODY = "".join(f"{a},{click},{price}\n" for a, click, price in ROWS)


def test_the_names_do_what_a_header_does():
    command("train", write("headed.csv", "a,click,price\n" + BODY), *SMALL, "--out", "headed")
    command("train", write("bare.csv", BODY), *NAMES, "--valid-fraction", 0.1, *SMALL, "--out", "bare")
    assert snapshot("bare/model") == snapshot("headed/model")
    expected = command_predictions("headed", "headed.csv")
    write("unlabelled.csv", "".join(f"{a},{price}\n" for a, _, price in ROWS))
    write("reordered.csv", "price,CLICK,a\n" + "".join(f"{price},{click},{a}\n" for a, click, price in ROWS))
    write("trailing.csv", BODY.replace("\n", ",\n"))
    for name in ("bare.csv", "unlabelled.csv", "reordered.csv", "trailing.csv"):
        np.testing.assert_array_equal(command_predictions("bare", name, *NAMES), expected)
    assert command_json("evaluate", "bare", "bare.csv", *NAMES)["rows"] == 40
    np.testing.assert_array_equal(shoal.load("bare").predict("bare.csv", names=["a", "click", "price"]), expected)


def test_another_header_is_replaced_only_on_request():
    write("rows.csv", "kind,y,cost\n" + BODY)
    assert "rows.csv:1: the line looks like a header" in command("inspect", "rows.csv", *NAMES, status=2).stderr
    report = command_json("inspect", "rows.csv", *NAMES, "--header", "--head", 1)
    assert (report["rows"], report["head"]) == (40, [{"a": "a", "click": "0", "price": "0.0"}])


@pytest.mark.parametrize(
    ("names", "message"), [("a,b", "the line has 3 cells, but --names gives 2 names"), ("a,b,a", 'has "a" twice')]
)
def test_names_that_do_not_fit_are_refused(names, message):
    assert message in command("inspect", write("rows.csv", BODY), "--names", names, status=2).stderr


def test_a_format_with_its_own_names_says_so():
    assert "--names does not rename" in command("inspect", write("rows.svm", "1 3:1\n0 4:1\n"), *NAMES).stderr


def test_the_cache_tells_one_order_of_names_from_another():
    write("rows.csv", "".join(f"{i % 2},{i % 2}.5,{i % 5}.5\n" for i in range(40)))
    command("train", "rows.csv", "--names", "label,x,z", *SMALL, "--out", "run")
    for names in ("label,x,z", "label,z,x"):
        np.testing.assert_array_equal(
            command_predictions("run", "rows.csv", "--names", names, "--cache", "cache"),
            command_predictions("run", "rows.csv", "--names", names),
        )


def test_a_first_line_of_ids_with_spaces_is_no_header():
    write("rows.txt", "".join(" ".join(map(str, range(i, 2 * i + 3))) + "\n" for i in range(20)))
    assert command_json("inspect", "rows.txt")["rows"] == 20


@pytest.mark.parametrize(
    "vectors", ["id,v0,v1,\na,1,2,\nb,3,4,\n", "v0,v1,ID\n1,2,a\n3,4,b\n", ",id,v0,v1\n0,a,1,2\n1,b,3,4\n"]
)
def test_a_file_of_vectors_has_its_ids_in_the_column_named_id(vectors):
    given = ("--vectors", f"a={write('vectors.csv', vectors)}", "--freeze", "a", "--keep-ids")
    command("train", write("rows.csv", BODY), *NAMES, "--model", "fm", "--dim", 2, *given, "--out", "run")
    assert sorted(command("export", "run", "--vectors", "a").stdout.splitlines()[1:]) == ["a,1,2", "b,3,4"]


def test_python_takes_names_wherever_it_reads_files():
    names = ["a", "click", "price"]
    mapper = BatchMapper(lambda batch: batch.assign(double=2 * batch["price"]))
    trainer = shoal.NeuralNetTrainer(
        DeepFM, dataset=write("rows.csv", BODY), dataset_options={"names": names}, preprocessor=mapper, verbose=False
    )
    assert len(trainer.run().model.predict("rows.csv", names=names)) == 40
    with pytest.raises(shoal.InputError, match="names must be a list"):
        shoal.NeuralNetTrainer(DeepFM, dataset="rows.csv", dataset_options={"names": "a,click,price"})
