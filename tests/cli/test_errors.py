import gzip
import os
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

from support import SHOAL, checkpoint_steps, command, snapshot, write

GOOD = "label,x\n1,a\n0,b\n"

BAD_INPUT = {
    "missing file": (["absent.csv"], "absent.csv: cannot read: No such file"),
    "missing validation file": (["good.csv", "--valid", "absent.csv"], "absent.csv"),
    "ragged row": (["ragged.csv"], "ragged.csv:3: the row has 3 cells, but line 1 has 2"),
    "cut-off gzip": (["cut.csv.gz"], "cut.csv.gz: the gzip file is cut off"),
    "label that is not binary": (["stars.csv"], 'stars.csv:3: the label in column "label" is "4"'),
    "missing label": (["unlabelled.csv"], 'unlabelled.csv:3: the label in column "label" is missing'),
    "no label column": (["good.csv", "--ignore", "label"], "Name it with --label"),
    "mistyped flag": (["good.csv", "--wrokers", "2"], "no option --wrokers. Did you mean --workers?"),
    "mistyped column": (["good.csv", "--label", "lable"], "Did you mean label?"),
    "mistyped optimizer": (["good.csv", "--optimizer", "adamm"], "Did you mean adam?"),
    "two kinds of validation": (["good.csv", "--valid", "good.csv", "--valid-fraction", "0.5"], "together"),
}
BAD_VALUES = [
    *("--workers=0", "--workers=two", "--threads=-1", "--epochs=0", "--epochs=1.5", "--batch-size=0", "--dim=0"),
    *("--hidden=8,x", "--hidden=0", "--dropout=1", "--lr=nan", "--sparse-lr=-1", "--seed=-1", "--min-count=0"),
    *("--valid-fraction=1", "--precision=fp8", "--model=gpt", "--separator=ab", "--timeout=0", "--patience=0"),
    *(
        "--epochs=99999999999",
        "--format=xml",
        "--encoding=runes",
        "--decimal=;",
        "--skip-lines=-1",
        "--on-bad-rows=fix",
    ),
    *("--memory-limit=lots", "--memory-limit=512", "--split=group", "--split=time:when", "--keep-negatives=0"),
    *("--hash=x", "--buckets=x=1", "--cross=x", "--impute=x=most", "--log=y", "--multi=x=1", "--classes=one"),
]


@pytest.mark.parametrize("case", BAD_INPUT)
def test_bad_input_is_named_and_leaves_the_run_folder_as_it_was(case, run, clicks):
    write("good.csv", GOOD)
    write("ragged.csv", "label,x\n1,a\n0,b,c\n")
    write("stars.csv", "label,x\n1,a\n4,b\n")
    write("unlabelled.csv", "label,x\n1,a\n,b\n")
    Path("cut.csv.gz").write_bytes(gzip.compress(clicks.read_bytes(), 1)[:-1000])
    shutil.copytree(run, "run")
    arguments, message = BAD_INPUT[case]
    for out in ("run", "new"):
        result = command("train", *arguments, "--out", out, "--overwrite", status=2)
        assert message in result.stderr
        assert result.stdout == ""
    assert snapshot("run") == snapshot(run)
    assert not Path("new").exists()


@pytest.mark.parametrize("flag", BAD_VALUES)
def test_a_bad_value_names_its_flag(flag):
    assert flag.partition("=")[0] in command("train", write("good.csv", GOOD), flag, status=2).stderr


def test_a_run_is_replaced_only_on_request_and_other_files_stay(run):
    shutil.copytree(run, "run")
    write("run/notes.txt", "mine")
    before = snapshot("run")
    assert "--overwrite" in command("train", write("good.csv", GOOD), "--out", "run", status=2).stderr
    assert snapshot("run") == before
    command("train", "good.csv", "--out", "run", "--overwrite", "--threads", 1)
    assert checkpoint_steps("run") == [1]
    assert sorted(str(path) for path in snapshot("run") if path.parts[0] != "checkpoints") == [
        "activity.json",
        "model/layers.safetensors",
        "model/model.json",
        "model/statistics.safetensors",
        "model/table-00000.safetensors",
        "notes.txt",
        "run.json",
    ]


def test_an_output_folder_that_cannot_be_made_is_refused_before_reading():
    result = command("train", write("good.csv", GOOD), "--out", "good.csv/run", status=2)
    assert result.stderr == "error: good.csv/run: cannot write a folder there: Not a directory.\n"


def test_a_failed_write_leaves_the_old_model_whole(run, clicks):
    shutil.copytree(run, "run")
    result = subprocess.run(
        [SHOAL, "train", clicks, "--epochs", "1", "--out", "run", "--overwrite"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "run/model/table-00000.safetensors: cannot write" in result.stderr
    assert snapshot("run") == snapshot(run)


def test_a_failed_prediction_leaves_the_old_file_and_no_other(run, clicks):
    write("bad.csv", clicks.read_text() + "1,2\n")
    write("scores.csv", "old")
    assert "bad.csv:12002" in command("predict", run, "bad.csv", "--out", "scores.csv", status=2).stderr
    assert "one of the files to read" in command("predict", run, "bad.csv", "--out", "bad.csv", status=2).stderr
    assert Path("scores.csv").read_text() == "old"
    assert sorted(os.listdir()) == ["bad.csv", "scores.csv"]


def test_scoring_names_what_is_wrong(run, clicks):
    assert "no such run folder" in command("predict", "absent", clicks, status=2).stderr
    assert "holds no model" in command("evaluate", ".", clicks, status=2).stderr
    assert "lacks the columns I1, I2" in command("predict", run, write("other.csv", GOOD), status=2).stderr


def test_a_diverging_run_fails_with_advice(clicks):
    assert "Lower --lr" in command("train", clicks, "--optimizer", "sgd", "--lr", "1e20", status=1).stderr


def test_text_from_the_data_cannot_steer_the_terminal():
    rows = write("rows.csv", "label,\x1b[2Jx\n1,a\n\x1b[31m,b\n")
    assert "\x1b" not in command("train", rows, status=2).stderr


@pytest.mark.parametrize("name", ["train", "predict", "evaluate", "inspect", "ingest", "synth"])
def test_each_command_has_help_with_an_example(name):
    assert f"  shoal {name} " in command(name, "--help").stdout
    assert name in command("--help").stdout
    assert f"shoal {name} --help" in command(name, status=2).stderr


def test_a_mistyped_command_gets_a_suggestion():
    assert "Did you mean train?" in command("trian", status=2).stderr
    assert "name a command" in command(status=2).stderr
