"""A checkpoint does not write the whole history again."""

import json
import shutil
from pathlib import Path

import pytest

import shoal
from modules import make_frame
from support import outcome


def bytes_written_by(action):
    def so_far():
        return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])

    before = so_far()
    action()
    return so_far() - before


def train(epochs, out, **arguments):
    arguments.update(dataset=make_frame(40), metric_fns={"long" * 50: lambda labels, scores: float(scores.mean())})
    return shoal.NeuralNetTrainer(shoal.model.ctr.FM, epochs=epochs, out=out, verbose=False, **arguments).run()


def report(reports, out, **arguments):
    def function():
        checkpoint = shoal.train.get_checkpoint()
        for step in range(int(Path(checkpoint.path, "step").read_text()) + 1 if checkpoint else 0, reports):
            Path("own").mkdir(exist_ok=True)
            Path("own/step").write_text(str(step))
            shoal.train.report({"step": step, "text": "é" * 200}, shoal.train.Checkpoint("own"))

    return shoal.DataParallelTrainer(function, out=out, verbose=False, **arguments).fit()


@pytest.mark.parametrize("run_for", [train, report])
def test_the_bytes_that_are_written_grow_in_step_with_the_epochs(run_for):
    short, long = (bytes_written_by(lambda count=count: run_for(count, f"run-{count}")) for count in (100, 400))
    # Four times as much is linear, and sixteen times quadratic. The pieces of a history add a logarithm.
    assert long < 7 * short


def test_a_run_with_a_long_history_resumes_bit_for_bit():
    train(170, "run")
    manifest = json.loads(max(Path("run/checkpoints").glob("*/checkpoint.json")).read_text())
    assert (manifest["version"], len(manifest["pieces"])) == (4, 3)
    assert train(180, "run", resume=True).history == train(180, "steady").history
    assert outcome("run") == outcome("steady")


def test_a_function_with_a_long_history_resumes_and_outlives_its_checkpoints():
    class Clear(shoal.Callback):
        def on_report(self, record):
            if record["step"] == 38:
                shutil.rmtree("run/checkpoints")

    report(40, "run", callbacks=[Clear()])
    history = report(45, "run", resume=True).history
    assert [(record["step"], record["text"]) for record in history] == [(step, "é" * 200) for step in range(45)]
