"""The examples of users' own loops, with the real packages."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT

EXAMPLES = ROOT / "examples" / "own_loop"
WITH_A_KILL = """
import json, os, pathlib, runpy, signal, sys
import shoal

usual = shoal.train.report
def report(metrics, checkpoint=None):
    rank, mark = shoal.train.get_context().get_world_rank(), pathlib.Path("reports")
    if rank == 1:
        mark.write_text(mark.read_text() + "." if mark.exists() else ".")
        if mark.read_text() == "...":
            os.kill(os.getpid(), signal.SIGKILL)
    usual({**metrics, "workers": int(os.environ["WORLD_SIZE"]), "pid": os.getpid()}, checkpoint)

shoal.train.report = report
result = runpy.run_path(sys.argv[1])["result"]
pathlib.Path("result.json").write_text(json.dumps([result.restarts, result.history]))
"""


@pytest.mark.parametrize("name", ["plain_pytorch", "with_lightning", "with_transformers", "with_accelerate"])
def test_an_example_resumes_after_a_killed_worker(name):
    subprocess.run([sys.executable, "-c", WITH_A_KILL, EXAMPLES / f"{name}.py"], check=True)
    restarts, history = json.loads(Path("result.json").read_text())
    epochs, pids = ([record[key] for record in history[:4]] for key in ("epoch", "pid"))
    assert (restarts, {record["workers"] for record in history}) == (1, {2})
    assert epochs == [epochs[0] + each for each in range(4)]
    assert pids[0] == pids[1] != pids[2] == pids[3]
    # Only the epoch that was lost came again.
    assert len(Path("reports").read_text()) == len(history) + 1
    assert history[2]["loss"] < 0.7 * history[0]["loss"]


def test_the_gan_learns_and_stops_at_a_breakpoint_in_its_forward():
    start = "    def forward(self, rows):\n"
    stop = (
        "        if self.training and not hasattr(self, 'seen') and shoal.train.get_context().get_world_rank() == 0:\n"
    )
    source = (
        (EXAMPLES / "gan.py").read_text().replace(start, f"{start}{stop}            self.seen = True; breakpoint()\n")
    )
    Path("gan.py").write_text(f"import os; print('caller', os.getpid())\n{source.replace('[0](', '[0].eval()(')}")
    typed = "p 'stopped', os.getpid(), rows\ncontinue\n"
    output = subprocess.run([sys.executable, "gan.py"], input=typed, capture_output=True, text=True, check=True).stdout
    assert f"(Pdb) ('stopped', {output.split()[1]}, 32)" in output
    assert "forward()" in output
    assert json.loads(output.rpartition("centre")[2]) == pytest.approx([3, -1], abs=0.5)
