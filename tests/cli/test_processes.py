import json
import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import pytest

from processes import children, is_running
from support import SHOAL, command, command_predictions, wait_until


@pytest.fixture
def endless(clicks):
    """A run on two workers that has finished its first epoch, and their process ids."""
    arguments = [SHOAL, "train", clicks, "--workers", "2", "--epochs", "100000", "--timeout", "2", "--out", "run"]
    arguments += ["--max-restarts", "0"]
    with open("log", "w") as log, subprocess.Popen(arguments, stderr=log, start_new_session=True) as process:
        try:
            wait_until(lambda: "epoch 1 " in Path("log").read_text())
            workers = children(process.pid)
            assert len(workers) == 2
            yield process, workers
            wait_until(lambda: not any(map(is_running, workers)), seconds=5)
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_group_stops_the_run_and_saves_its_best_model(endless, clicks, number):
    process, _ = endless
    os.killpg(process.pid, number)
    assert process.wait(30) == 128 + number
    assert len(command_predictions("run", clicks)) == 12_000
    assert json.loads(Path("run/run.json").read_text())["complete"] is False


def test_workers_die_with_a_killed_supervisor(endless):
    process, workers = endless
    process.kill()
    wait_until(lambda: not any(map(is_running, workers)), seconds=5)


@pytest.mark.parametrize(("number", "cause"), [(signal.SIGKILL, "was killed"), (signal.SIGSTOP, "made no progress")])
def test_without_restarts_a_lost_worker_ends_the_run_and_is_named(endless, number, cause):
    process, workers = endless
    os.kill(workers[1], number)
    assert process.wait(30) == 1
    assert re.search(rf"worker \d \(pid {workers[1]}\) {cause}", Path("log").read_text())


def test_a_running_run_holds_its_folder_and_has_no_socket_or_shared_file(endless, clicks):
    process, workers = endless
    assert "another run" in command("train", clicks, "--out", "run", "--resume", status=2).stderr
    for pid in (process.pid, *workers):
        opened = [os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir() if int(fd.name) > 2]
        assert not any("socket" in target for target in opened)
        assert "/dev/shm" not in Path(f"/proc/{pid}/maps").read_text()
    process.kill()


def test_a_terminal_gets_a_bar_with_the_rate_and_the_time_left(clicks):
    ours, theirs = pty.openpty()
    arguments = [SHOAL, "train", clicks, "--batch-size", "1", "--epochs", "100000"]
    with subprocess.Popen(arguments, stderr=theirs, env={"TERM": "xterm"}) as process, open(ours, "rb", 0) as terminal:
        os.close(theirs)
        try:
            seen = b""
            while not re.search(rb"\repoch \d+ +\[#+\.+\] +\d+%  [\d,]+ rows/s  [\d.]+ s left  loss", seen):
                seen += terminal.read(4096)
                assert len(seen) < 20_000
        finally:
            process.kill()
