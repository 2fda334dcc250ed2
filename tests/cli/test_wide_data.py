"""At this many columns, a step that is quadratic in them takes minutes, and the command's time limit ends it."""

import signal
from pathlib import Path

import pytest

from support import command, command_json, command_predictions, running, wait_for_log

COLUMNS = 99_999
FLAGS = ("--model", "lr", "--valid-fraction", 0, "--threads", 1)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Half of the columns are dense. Their names are of one length, which makes them slow to compare."""
    path = tmp_path_factory.mktemp("wide") / "wide.csv"
    lines = [["label", *(f"a_long_name_that_all_columns_begin_with_{i:05}x" for i in range(COLUMNS))]]
    lines += [[str(row), *(f"{row}.5" if i % 2 else f"k{row}" for i in range(COLUMNS))] for row in range(2)]
    path.write_text("".join(",".join(line) + "\n" for line in lines))
    return path


def test_the_most_columns_are_trained_on_resumed_loaded_and_reported(wide):
    command("train", wide, *FLAGS, "--epochs", 1, "--out", "run")
    assert command_json("train", wide, *FLAGS, "--epochs", 2, "--out", "run", "--resume")["resumed_at"] == 1
    first, second = command_predictions("run", wide)
    assert first < second
    command("report", "run")
    assert Path("run/report.html").exists()


def test_sigterm_stops_a_run_with_the_most_columns_as_it_starts(wide):
    with running("train", wide, *FLAGS, "--epochs", 1_000_000) as process:
        wait_for_log("dense ")
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 128 + signal.SIGTERM
