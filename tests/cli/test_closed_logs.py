"""Nothing that happens to the reader of a run's log, or to its terminal, loses the run."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import SHOAL, checkpoint_steps, command_predictions, wait_until, write

SCRIPT = """
import sys, shoal
shoal.NeuralNetTrainer(shoal.model.ctr.FM, dataset="rows.csv", epochs=int(sys.argv[1]), num_workers=2, out="run").run()
print("done")
"""
FRONT_ENDS = {
    "command": (SHOAL, "train", "rows.csv", "--model", "fm", "--workers", "2", "--out", "run", "--epochs"),
    "python": (sys.executable, "-c", SCRIPT),
}


@pytest.fixture(autouse=True)
def _rows(_in_empty_folder):
    write("rows.csv", "label,user\n" + "".join(f"{row % 2},u{row % 6}\n" for row in range(200)))


@contextlib.contextmanager
def started(*words):
    """In a process group of its own, with both streams in one pipe."""
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True) as process:
        try:
            yield process
        finally:
            process.kill()


def record():
    return json.loads(Path("run/run.json").read_text())


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_a_run_whose_log_nobody_reads_ends_well(front_end):
    with started(*FRONT_ENDS[front_end], "3") as process:
        process.stdout.close()
        assert process.wait(100) == 0
    assert (record()["complete"], len(record()["history"])) == (True, 3)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_a_signal_that_also_ends_the_reader_of_the_log_leaves_a_model(front_end, number):
    with started(*FRONT_ENDS[front_end], "1000000") as process:
        wait_until(lambda: len(checkpoint_steps("run")) > 1, 100)
        process.stdout.close()
        os.killpg(process.pid, number)
        if number == signal.SIGHUP:
            os.killpg(process.pid, number)
        assert process.wait(100) in (128 + number, -signal.SIGINT)
    assert (record()["complete"], record()["restarts"]) == (False, 0)
    assert len(command_predictions("run", "rows.csv")) == 200


@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_under_nohup_a_run_goes_on_after_sighup(front_end):
    with started("nohup", *FRONT_ENDS[front_end], "1000000") as process:
        process.stdout.close()
        wait_until(lambda: checkpoint_steps("run"), 100)
        os.killpg(process.pid, signal.SIGHUP)
        later = checkpoint_steps("run")[-1] + 20
        wait_until(lambda: checkpoint_steps("run")[-1] > later, 100)


def test_no_message_goes_into_a_file_when_standard_error_is_closed():
    subprocess.run(["sh", "-c", '"$@" 2>&-', "sh", *FRONT_ENDS["command"], "2"], check=True, timeout=100)
    assert len(command_predictions("run", "rows.csv")) == 200


def test_predicting_ends_quietly_with_its_reader(run, clicks):
    with subprocess.Popen([SHOAL, "predict", run, clicks], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait(100)) == (b"", -signal.SIGPIPE)
