"""Seeded runs in which things keep failing. `make test` takes the first few seeds, and `make chaos` all."""

import contextlib
import hashlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

from network import Network, can_make_hosts, rank_variables
from processes import children
from support import IMPORT_PATH, PAIRS, SHOAL, checkpoint_steps, command, outcome, strategy, wait_until, write

SEEDS_IN_CI = 6
DEADLINE_SECONDS = 180

MODULE_JOB = """
import sys
from python.test_checkpoints import *
hard_trainer(
    heterogeneous_strategy=named(*sys.argv[1:3]), batch_size=2, epochs=3, validate_every=40, checkpoint_every=15,
    timeout=2, max_restarts=100, resume=True, verbose=True, out=sys.argv[-1],
).run()
"""


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "rows.csv"
    command("synth", "--rows", 40_000, "--out", path)
    return path


@pytest.fixture(scope="module")
def steady_runs(tmp_path_factory, worker_id):
    """A folder that all of pytest's processes share."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "steady-runs"
    folder.mkdir(exist_ok=True)
    return folder


class Job:
    """A run on one machine or on several hosts. Like a scheduler, it starts a driver again when one has failed."""

    def __init__(self, stack, arguments, hosts, out):
        self.network = stack.enter_context(Network(len(set(hosts)))) if hosts else None
        self._stack, self._arguments, self._hosts, self._out = stack, [*arguments, out], hosts, out
        self._log = stack.enter_context(Path(f"{out}.log").open("a"))  # noqa: SIM115
        self._tag = uuid.uuid4().hex
        self._newest = 0
        self.has_shards = bool(hosts) and arguments[arguments.index("--sparse-strategy") + 1] != "allreduce"
        self.drivers = [self._start(rank) for rank in range(len(hosts) or 1)]

    def _start(self, rank):
        variables = {"CHAOS_TAG": self._tag, "PYTHONPATH": IMPORT_PATH}
        output = {"stdout": subprocess.DEVNULL, "stderr": self._log}
        if self.network:
            variables.update(rank_variables(rank, len(self._hosts)))
            return self.network.start(self._hosts[rank], self._arguments, variables, **output)
        process = subprocess.Popen(map(str, self._arguments), env={**os.environ, **variables}, **output)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def log(self):
        return Path(f"{self._out}.log").read_text()

    def tend(self, seconds):
        """Returns whether the run has finished."""
        deadline = time.monotonic() + seconds
        while self.drivers[0].poll() != 0:
            # One listing can miss a checkpoint while it takes another's place.
            newest = max([0, *checkpoint_steps(self._out), *checkpoint_steps(self._out)])
            assert newest >= self._newest, f"a checkpoint was lost\n{self.log()}"
            self._newest = newest
            for rank, driver in enumerate(self.drivers):
                if driver.poll() not in (None, 0) or (rank and driver.poll() == 0 and self._has_restarted_first()):
                    assert driver.returncode in (0, 1, 130, 143, -signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT), (
                        self.log()
                    )
                    self.drivers[rank] = self._start(rank)
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
        return True

    def _has_restarted_first(self):
        """The others may have left with the result just before rank 0 was killed."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.drivers[0].wait(2) != 0
        return True

    def await_sharded_save(self, seconds):
        """Returns True as soon as another host has written a page of a checkpoint that is not yet in place."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and all(driver.poll() is None for driver in self.drivers):
            time.sleep(0.001)
            with contextlib.suppress(OSError):
                for staged in Path(self._out).glob("checkpoints/.shoal-*"):
                    names = os.listdir(staged)
                    if any("-host" in name for name in names) and "checkpoint.json" not in names:
                        return True
        return False

    def survivors(self):
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                found += [path.parent.name] if self._tag.encode() in path.read_bytes() else []
        return found


def strike(job, chance):
    """Returns what it did."""
    driver = chance.choice(job.drivers)
    if job.has_shards and chance.random() < 0.5 and job.await_sharded_save(2):
        driver.kill()
        return "kill during a sharded save"
    members = children(driver.pid)
    kinds = ["kill the driver", "freeze the driver", "interrupt the driver"]
    kinds += ["kill a member", "kill a member", "kill a member", "freeze a member"] if members else []
    kind = chance.choice(kinds + ["cut a link"] * (3 if job.network else 0))
    if kind.endswith("a member"):
        with contextlib.suppress(ProcessLookupError):
            os.kill(chance.choice(members), signal.SIGKILL if kind.startswith("kill") else signal.SIGSTOP)
    elif kind == "cut a link":
        host = chance.randrange(3)
        job.network.cut(host)
        job.tend(chance.uniform(0.2, 3))
        job.network.mend(host)
    elif kind == "freeze the driver":
        driver.send_signal(signal.SIGSTOP)
        job.tend(chance.uniform(0.2, 3))
        driver.send_signal(signal.SIGCONT)
    else:
        driver.send_signal(
            signal.SIGKILL if kind.startswith("kill") else chance.choice([signal.SIGINT, signal.SIGTERM])
        )
    return kind


def strike_repeatedly(job, chance, longest_pause):
    """Returns what it did before the run ended."""
    blows = []
    for _ in range(chance.randint(2, 5)):
        # Most blows wait until the run trains again.
        starts, patience = len(blows) and len(re.findall("resumed |strategy ", job.log())), time.monotonic() + 8
        while len(re.findall("resumed |strategy ", job.log())) == starts and time.monotonic() < patience:
            if job.tend(0.02) or chance.random() < 0.01:
                break
        if not job.tend(chance.uniform(0, longest_pause)):
            blows.append(strike(job, chance))
    return blows


def summary_of(run):
    model, record = outcome(run)
    files = {str(name): hashlib.sha256(content).hexdigest() for name, content in model.items()}
    return {"files": files, "record": record, "epochs": [[epoch["step"], epoch["rows"]] for epoch in record[0]]}


def steady_run(stack, arguments, hosts, known):
    """Returns the seconds and the summary of the job when nothing fails. Many seeds have the same job."""
    job = [str(word) for word in (*arguments, hosts) if not str(word).endswith("rows.csv")]
    path = known / hashlib.sha256(" ".join(job).encode()).hexdigest()
    if not path.exists():
        steady = Job(stack, arguments, hosts, "steady")
        wait_until(lambda: "strategy " in steady.log())
        began = time.monotonic()
        assert steady.tend(DEADLINE_SECONDS), steady.log()
        Path(write("steady.json", json.dumps([time.monotonic() - began, summary_of("steady")]))).rename(path)
    return json.loads(path.read_text())


def shared_memory():
    return sorted(os.listdir("/dev/shm")), Path("/proc/sysvipc/shm").read_text()


def trains_module(seed):
    return seed % 12 == 5


@pytest.mark.parametrize(
    "seed",
    [pytest.param(seed, marks=[pytest.mark.chaos] * (seed >= SEEDS_IN_CI)) for seed in range(1000)],
    ids=lambda seed: f"{seed}{'-module' * trains_module(seed)}",
)
def test_a_run_survives(rows, steady_runs, seed):
    chance = random.Random(seed)
    pair = chance.choice(PAIRS)
    hosts = chance.choice([(0, 1, 2), (0, 1, 2, 1)]) if seed % 3 == 1 else ()
    if hosts and not can_make_hosts():
        pytest.skip("only root can make network namespaces")
    workers = "1" if hosts else chance.choice(["2", "3", "3", "2:3"])
    arguments = [
        SHOAL,
        "train",
        rows,
        *strategy(*pair),
        "--workers",
        workers,
        "--threads",
        1,
        "--hidden",
        32,
        "--dropout",
        0.1,
    ]
    arguments += [
        "--batch-size",
        256,
        "--epochs",
        3,
        "--validate-every",
        100,
        "--checkpoint-every",
        chance.choice([15, 60]),
    ]
    arguments += ["--timeout", 2, "--join-timeout", 6, "--cool-down", 0.5, "--max-restarts", 100, "--resume", "--out"]
    if trains_module(seed):
        arguments, workers = [sys.executable, write("job.py", MODULE_JOB), *pair], "2"

    before = shared_memory()
    with contextlib.ExitStack() as stack:
        seconds, steady = steady_run(stack, arguments, hosts, steady_runs)
        # If the machine was busier during the steady run, this one may end before its first blow.
        while not (blows := strike_repeatedly(job := Job(stack, arguments, hosts, "run"), chance, seconds / 4)):
            wait_until(lambda: not job.survivors())
            shutil.rmtree("run")
            os.remove("run.log")
            seconds /= 2
        assert job.tend(DEADLINE_SECONDS), f"it hangs after {blows}\n{job.log()}"
        wait_until(lambda: all(driver.poll() is not None for driver in job.drivers))
        wait_until(lambda: not job.survivors(), seconds=5)

    print(pair, hosts, workers, blows)
    assert shared_memory() == before
    assert "damaged" not in job.log()
    assert not list(Path("run").rglob(".*"))
    if "ps-async" in pair or ":" in workers:
        assert summary_of("run")["epochs"] == steady["epochs"], job.log()
    else:
        assert summary_of("run") == steady, job.log()
