"""What a release stored keeps opening, and reads as docs/reference/formats.md says."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import xxhash
from safetensors.numpy import load_file

from support import ROOT, command, command_predictions

FIXTURE = ROOT / "tests" / "fixtures" / "format-1"
CHECKPOINTED = ("--dim", 2, "--hidden", 4, "--batch-size", 4, "--lr", 0.05, "--valid-fraction", 0.25)


def test_a_run_folder_of_format_1_gives_its_stored_predictions():
    expected = np.loadtxt(FIXTURE / "predictions.csv", skiprows=1)
    for folder in (FIXTURE / "run", FIXTURE / "run" / "model"):
        np.testing.assert_allclose(command_predictions(folder, FIXTURE / "rows.csv"), expected, atol=1e-6)


def test_a_checkpoint_of_format_1_goes_on_as_it_did():
    command(
        "train",
        FIXTURE / "rows.csv",
        *CHECKPOINTED,
        "--epochs",
        3,
        "--resume-from",
        FIXTURE / "checkpoint",
        "--out",
        "run",
    )
    expected = np.loadtxt(FIXTURE / "resumed-predictions.csv", skiprows=1)
    np.testing.assert_allclose(command_predictions("run", FIXTURE / "rows.csv"), expected, atol=1e-5)


def test_a_model_of_format_2_gives_its_stored_predictions():
    """It has each role and each step that the version adds."""
    fixture = FIXTURE.with_name("format-2")
    expected = np.loadtxt(fixture / "predictions.csv", skiprows=1)
    np.testing.assert_allclose(command_predictions(fixture / "model", fixture / "rows.csv"), expected, atol=1e-6)


def test_a_model_of_format_3_and_a_checkpoint_of_format_2_give_their_stored_predictions():
    """They have all that their versions add. The model is what the checkpoint's run ended with."""
    fixture = FIXTURE.with_name("format-3")
    flags = (
        "--label spent --task regression --dense price --multi history=3 --share item,history --pooling max --dim 2"
        " --hidden 3 --batch-norm --activation tanh --batch-size 8 --admit-after 2 --table-cap 12 --freeze user"
        " --table-precision fp16 --keep-ids --wide-optimizer ftrl --sparse-optimizer rowwise-adagrad --progressive"
        " --optimizer sgd:momentum=0.5 --out run"
    )
    origin = ("--vectors", f"user={fixture / 'vectors.csv'}", "--resume-from", fixture / "checkpoint")
    assert "scored   48 rows" in command("train", fixture / "rows.csv", *flags.split(), *origin).stdout
    expected = np.loadtxt(fixture / "predictions.csv", skiprows=1)
    for model, tolerance in ((fixture / "model", 1e-5), ("run", 1e-2)):
        np.testing.assert_allclose(command_predictions(model, fixture / "rows.csv"), expected, rtol=tolerance)
        assert "u9,1,2" in command("export", model, "--vectors", "user").stdout.splitlines()


def test_a_model_of_format_5_gives_its_stored_predictions():
    """It is a DIN with a label of each task, three widths, a joined table, a history and a list without a cap."""
    fixture = FIXTURE.with_name("model-format-5")
    predictions = pd.read_csv(io.StringIO(command("predict", fixture / "model", fixture / "rows.csv").stdout))
    pd.testing.assert_frame_equal(predictions, pd.read_csv(fixture / "predictions.csv"), atol=1e-5)
    assert "tea,0.3473103" in command("export", fixture / "model", "--vectors", "kind").stdout.splitlines()


def test_a_model_with_knots_and_statistics_gives_its_stored_predictions_and_knows_its_rows():
    """It has statistics of ids, of a number and of their crosses, and a time whose weekday is unused."""
    fixture = FIXTURE.with_name("model-with-statistics")
    expected = np.loadtxt(fixture / "predictions.csv", skiprows=1)
    np.testing.assert_allclose(command_predictions(fixture / "model", fixture / "rows.csv"), expected, atol=1e-5)
    said = command("train", fixture / "rows.csv", "--warm-start", fixture / "model", "--max-steps", 1).stderr
    assert "the model has counted about" in said


def test_a_reader_written_from_the_documentation_predicts_the_same(clicks):
    run = Path("run")
    command("train", clicks, "--model", "deepfm", "--epochs", 1, "--out", run)
    folder = run / "model"
    manifest = json.loads((folder / "model.json").read_text())
    layers = load_file(folder / "layers.safetensors")
    table = {}
    for index, entry in enumerate(manifest["table"]):
        path = folder / f"table-{index:05}.safetensors"
        assert xxhash.xxh3_64_hexdigest(path.read_bytes()) == entry["xxh3"]
        part = load_file(path)
        table.update(zip(part["keys"].tolist(), part["weights"], strict=True))

    def scaled(column, cell):
        value = (np.log1p(float(cell)) - column["mean"]) * column["factor"] if cell else 0
        return np.clip(value, -10, 10)

    def table_row(column, cell):
        seed = xxhash.xxh3_64_intdigest(column["name"].encode())
        return table.get(xxhash.xxh3_64_intdigest(cell.encode(), seed), table.get(seed, np.zeros(9)))

    def predict(row):
        dense = np.array([scaled(c, row[c["name"]]) for c in manifest["columns"] if c["role"] == "dense"])
        found = np.array([table_row(c, row[c["name"]]) for c in manifest["columns"] if c["role"] == "sparse"])
        vectors, linear = found[:, :-1], found[:, -1]
        hidden = np.concatenate([vectors.ravel(), dense])
        for i in range(len(manifest["model"]["hidden"])):
            hidden = np.maximum(layers[f"deep.{i}.weight"] @ hidden + layers[f"deep.{i}.bias"], 0)
        logit = layers["bias"] + layers["head.weight"] @ hidden + layers["wide.weight"] @ dense
        return 1 / (1 + np.exp(-(logit[0] + linear.sum() + np.triu(vectors @ vectors.T, 1).sum())))

    with clicks.open() as file:
        expected = [predict(row) for row in list(csv.DictReader(file))[:200]]
    np.testing.assert_allclose(command_predictions(run, clicks)[:200], expected, atol=1e-5)
