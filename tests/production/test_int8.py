"""A model with its tables in int8 is small, scores nearly as before, and is a model like any other."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shoal
from choices import make_log, make_retriever
from servers import records, serving
from support import command, command_json, command_predictions, snapshot


def bytes_of_tables(folder):
    return sum(path.stat().st_size for path in Path(folder).glob("table-*"))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_export_is_smaller_and_reports_its_cost(clicks, precision):
    flags = ("--dim", 32, "--hidden", 16, "--epochs", 1, "--table-precision", precision, "--keep-ids")
    command("train", clicks, *flags, "--out", "run")
    report = command_json("export", "run", clicks, "--int8", "--out", "small")
    full, small = shoal.load("run"), shoal.load("small")
    assert bytes_of_tables("small") < bytes_of_tables("run/model") / (3 if precision == "fp32" else 1.7)
    assert (report["table_bytes"], report["original_table_bytes"]) == (small.table_bytes, full.table_bytes)
    cost = small.evaluate(clicks)["auc"] - full.evaluate(clicks)["auc"]
    assert report["comparison"]["auc"]["difference"] == pytest.approx(cost, abs=1e-9)
    assert 0 < abs(cost) < 0.001

    vectors, rounded = full.export_vectors("C1")[1], small.export_vectors("C1")[1]
    # A row's unit may come from its linear weight, which is no part of its vector.
    assert np.median(np.abs(rounded - vectors).max(1) / np.abs(vectors).max(1)) < 1 / 127
    scores = command_predictions("small", clicks)
    np.testing.assert_array_equal(full.quantize().predict(clicks), scores)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(small)).predict(clicks), scores)
    with serving("small") as server:
        np.testing.assert_allclose(server.predict(records(pd.read_csv(clicks, dtype=str)[:50])), scores[:50], 2e-5)
    command("train", clicks, "--warm-start", "small", "--max-steps", 1, "--out", "further")


def test_a_retrieval_model_reports_its_recall():
    make_retriever(out="run").run()
    make_log(seed=1).to_csv("log.csv", index=False)
    assert " in place of " in command("export", "run", "log.csv", "--int8", "--out", "small").stdout


def test_nothing_is_replaced_unasked(run):
    shoal.load(run).save("model")
    before = snapshot("model")
    for arguments, message in (
        (("model",), "needs --out"),
        ((run, "--out", "model"), "--overwrite"),
        (("model", "--out", "model", "--overwrite"), "the model itself"),
        ((run, "absent.csv", "--out", "model", "--overwrite"), "absent.csv"),
    ):
        assert message in command("export", *arguments, "--int8", status=2).stderr
    assert snapshot("model") == before
