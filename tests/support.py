"""What the tests of the command and of the package share."""

import contextlib
import itertools
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from network import can_make_hosts

ROOT = Path(__file__).resolve().parent.parent
SHOAL = ROOT / "build" / "shoal"
IMPORT_PATH = f"{ROOT / 'tests'}:{ROOT / 'bench'}"
REAL_DATA = ROOT.parent / "shared" / "data"

needs_real_data = pytest.mark.skipif(not REAL_DATA.is_dir(), reason="the real data sets are not beside the checkout")
needs_hosts = pytest.mark.skipif(not can_make_hosts(), reason="only root can make network namespaces")
_BUILD_SETTINGS = SHOAL.parent / "CMakeCache.txt"
needs_linux_calls = pytest.mark.skipif(
    _BUILD_SETTINGS.exists() and "SHOAL_POSIX:BOOL=ON" in _BUILD_SETTINGS.read_text(),
    reason="this build makes none of Linux's own system calls",
)

TORCHRUN = (sys.executable, "-m", "torch.distributed.run")
TWENTY_SGD_STEPS = ("--optimizer", "sgd", "--sparse-optimizer", "sgd", "--max-steps", 20)
PAIRS = list(itertools.product(("allreduce", "ps-sync", "ps-async"), ("allreduce", "sharded", "ps-sync", "ps-async")))
SYNC_PAIRS = [pair for pair in PAIRS if "ps-async" not in pair]
ASYNC_PAIRS = [pair for pair in PAIRS if "ps-async" in pair]


def strategy(dense, sparse):
    return "--dense-strategy", dense, "--sparse-strategy", sparse


def command(*arguments, status=0):
    result = subprocess.run([SHOAL, *map(str, arguments)], capture_output=True, text=True, timeout=120)
    assert result.returncode == status, result.stderr
    return result


def command_json(*arguments):
    return json.loads(command(*arguments, "--json").stdout)


def command_predictions(*arguments):
    header, *lines = command("predict", *arguments).stdout.splitlines()
    assert header == "prediction"
    return np.array(lines, dtype=np.float32)


def write(name, text):
    Path(name).write_text(text)
    return name


def snapshot(folder):
    """Every file under a folder, with its bytes."""
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def untimed(folder):
    """The snapshot without the one file of a run that tells of time."""
    return {path: content for path, content in snapshot(folder).items() if path.name != "activity.json"}


def checkpoint_steps(run):
    return sorted(int(path.name.removeprefix("step-")) for path in Path(run).glob("checkpoints/step-*"))


def outcome(run):
    """All that two runs which trained alike have in common, bit for bit."""
    record = json.loads(Path(run, "run.json").read_text())
    return snapshot(Path(run, "model")), [record[key] for key in ("history", "validations", "best", "stop_reason")]


@contextlib.contextmanager
def running(*arguments):
    """The command, with its messages in the file `log`. It is killed at the end."""
    words = [str(word) for word in (SHOAL, *arguments)]
    with open("log", "a") as log, subprocess.Popen(words, stdout=subprocess.PIPE, stderr=log, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def report_of(process):
    output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors or Path("log").read_text()
    return json.loads(output)


def wait_for_log(text, count=1):
    wait_until(lambda: Path("log").read_text().count(text) >= count)


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def anchors(page):
    """Returns the names by which links reach the headings of a Markdown page."""
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
