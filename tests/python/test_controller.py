"""The controller's decisions, with workers that are threads of the test's own process."""

import pickle
import threading
import time

import pytest

import shoal
from shoal import _core
from shoal._common.errors import Message, Option, Stopped, worker_error
from shoal._common.reporting import Reporter
from shoal._engine.callback_list import DriverCallbacks
from shoal._engine.job import JobSpec
from shoal._runtime.agent import Agent, TaskRunner
from shoal._runtime.controller import RestartToGrow
from shoal._runtime.engine.driver import EngineDriver, EngineRequestHandler
from shoal._runtime.engine.runner import DriverFolder
from shoal._runtime.launchers.base import Launcher, WorkerLocation
from shoal._runtime.payload import InheritedPayload
from shoal._runtime.user_loop.driver import LoopDriver
from shoal._runtime.user_loop.request_handler import LoopRequestHandler
from shoal._runtime.worker_group import WorkerLostError


class ThreadLauncher(Launcher):
    """Runs each worker's agent in this process. With `room`, it acts as a cluster that has room for so many."""

    def __init__(self, room=None):
        self.room, self.is_cluster = room, room is not None
        self.sizes, self.agents, self.polls = [], [], {}

    def pack(self, value, what):
        return InheritedPayload(value)

    def start(self, least, most, reporter, check):
        size = min(most, self.room) if self.is_cluster else most
        if size < least:
            raise shoal.ResourceError(Message("lower ", Option("--workers")))
        self.sizes.append(size)
        self.agents = [Agent(is_in_driver=True) for _ in range(size)]
        return [WorkerLocation(f"host-{rank}", "", 1) for rank in range(size)]

    def send(self, rank, commands):
        self.polls[rank] = commands

    def receive(self, seconds):
        time.sleep(0.001)
        answers = {}
        for rank in list(self.polls):
            fault = getattr(self.agents[rank], "fault", None)
            if fault != "frozen":
                commands = self.polls.pop(rank)
                answers[rank] = fault or self.agents[rank].poll(commands, 0)
        return answers

    def stop(self):
        for agent in self.agents:
            agent.close()
        self.agents, self.polls = [], {}

    def has_room_for_more(self):
        return not self.is_cluster or self.room > self.sizes[-1]


class ScriptedRunner(TaskRunner):
    """Runs a test's function as its task, and gives that function ways to fail."""

    def __init__(self, agent, rank):
        super().__init__(agent, rank)
        self.stop_requests = agent.stop_requests

    def set_up(self, setup):
        self.setup = setup
        return 0

    def call(self, method, arguments):
        return pickle.dumps(self.setup.program.load()(self))

    def train(self, rendezvous, cores, history):
        self.size, self.history = rendezvous[0], history
        return self.setup.job.load()(self)

    def wait_until(self, condition):
        """A request raises `Stopped` once the worker has been ended."""
        while not condition():
            self.channel.request("progress", 0, 0, 0, None, 0)

    def fail(self, fault="it has died"):
        self._agent.fault = fault
        self.wait_until(lambda: False)
        raise Stopped

    def lose_connection(self):
        self.channel.send("connection_broken", self.rank)
        raise worker_error(self.rank, "the connection broke")


class Log(Reporter):
    """Collects the warnings."""

    def __init__(self):
        super().__init__(verbose=False)
        self.lines = []

    def show(self, message, is_warning):
        self.lines.append(message)


def options_for(workers, timeout=10, **recovery):
    options = _core.TrainOptions()
    options.resources.workers, options.timeout = workers, timeout
    for name, value in recovery.items():
        setattr(options.recovery, name, value)
    return options


@pytest.fixture(autouse=True)
def _without_threads_left():
    before = set(threading.enumerate())
    yield
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
        assert not thread.is_alive()


@pytest.fixture
def log():
    return Log()


@pytest.fixture
def run_loop(monkeypatch, log):
    """Runs a function on every worker under a `LoopDriver`, and returns what it returned in the last attempt."""
    monkeypatch.setattr(LoopDriver, "_runner", ScriptedRunner)

    def run(function, launcher, options, max_retries=None, grows=False):
        monkeypatch.setattr("shoal._runtime.user_loop.driver.choose_launcher", lambda *arguments: launcher)
        driver = LoopDriver(options, LoopRequestHandler(log, options.timeout), False, False)
        program = launcher.pack(function, "the function")

        def attempt():
            driver.start(program)
            values = driver.call("run")
            while grows and driver.size < options.resources.workers:
                if driver.controller.can_grow():
                    raise RestartToGrow
                time.sleep(0.01)
            return values

        try:
            return driver.controller.run(attempt, lambda: "It restarts.", max_retries)
        finally:
            driver.controller.close()

    return run


@pytest.fixture
def run_engine(monkeypatch, log, tmp_path):
    """Runs a function in place of the engine on every worker under an `EngineDriver`, and returns the report."""
    monkeypatch.setattr("shoal._runtime.engine.driver.EngineRunner", ScriptedRunner)

    def run(function, launcher, options):
        spec, folder = JobSpec(options, False, True, False), DriverFolder(str(tmp_path), "out")
        handler = EngineRequestHandler(DriverCallbacks(log), None)
        return EngineDriver(spec, launcher.pack(function, "the job"), folder, launcher, handler).train()

    return run


def failing(launcher, times, fault="it has died"):
    """Returns a function in which the last rank fails in the first attempts, and which gives the rank."""

    def function(runner):
        if len(launcher.sizes) <= times and runner.rank == launcher.sizes[-1] - 1:
            runner.fail(fault)
        return runner.rank

    return function


def test_a_lost_worker_is_named_and_the_whole_group_restarts(run_loop, log):
    launcher = ThreadLauncher()
    assert run_loop(failing(launcher, 1), launcher, options_for(3)) == [0, 1, 2]
    assert (launcher.sizes, log.lines) == ([3, 3], ["rank 2 is lost: it has died. It restarts."])


def test_a_silent_worker_is_lost_after_the_timeout(run_loop, log):
    launcher, began_at = ThreadLauncher(), time.monotonic()
    assert run_loop(failing(launcher, 1, "frozen"), launcher, options_for(2, timeout=0.3)) == [0, 1]
    assert log.lines == ["rank 1 is lost: it has not answered for 0.3 s. It restarts."]
    assert time.monotonic() > began_at + 0.3


def test_the_run_ends_at_the_limit_of_restarts(run_loop):
    launcher = ThreadLauncher()
    with pytest.raises(
        shoal.WorkerError, match=r"rank 1 is lost: it has died\. The run ends after 2 restarts"
    ) as caught:
        run_loop(failing(launcher, 9), launcher, options_for(2, max_restarts=2))
    assert (caught.value.rank, launcher.sizes) == (1, [2, 2, 2])


def test_a_call_can_have_a_lower_limit_of_its_own(run_loop):
    launcher = ThreadLauncher()
    with pytest.raises(WorkerLostError):
        run_loop(failing(launcher, 9), launcher, options_for(2, max_restarts=5), max_retries=1)
    assert launcher.sizes == [2, 2]


def test_a_second_loss_within_the_cool_down_shrinks_the_group_which_grows_back_after_it(run_loop):
    launcher, options = ThreadLauncher(), options_for(3, min_workers=1, cool_down=0.5)
    assert run_loop(failing(launcher, 2), launcher, options, grows=True) == [0, 1, 2]
    assert launcher.sizes == [3, 3, 2, 3]


def test_a_cluster_without_room_for_a_replacement_is_reported_with_the_loss(run_loop):
    launcher = ThreadLauncher(room=2)

    def function(runner):
        if runner.rank == 1:
            launcher.room = 1
            runner.fail()

    with pytest.raises(shoal.ResourceError, match=r"rank 1 is lost: it has died\. It cannot be replaced") as caught:
        run_loop(function, launcher, options_for(2))
    assert caught.value.option == "num_workers"


def test_an_error_is_raised_without_a_restart_and_before_the_broken_connections_that_it_causes(run_loop):
    launcher, has_raised = ThreadLauncher(), threading.Event()

    def function(runner):
        if runner.rank < 2:
            has_raised.wait(5)
            runner.lose_connection()
        has_raised.set()
        raise ZeroDivisionError("the cause")

    with pytest.raises(ZeroDivisionError, match="rank 2 failed: the cause"):
        run_loop(function, launcher, options_for(3))
    assert launcher.sizes == [3]


def test_a_broken_connection_counts_as_the_loss_that_is_behind_it(run_loop, log):
    launcher = ThreadLauncher()

    def function(runner):
        if len(launcher.sizes) == 1 and runner.rank == 0:
            launcher.agents[1].fault = "frozen"
            runner.lose_connection()
        runner.wait_until(lambda: len(launcher.sizes) > 1)

    run_loop(function, launcher, options_for(2, timeout=0.3))
    assert log.lines == ["rank 1 is lost: it has not answered for 0.3 s. It restarts."]


def test_an_engine_job_saves_resumes_with_fewer_workers_and_grows_when_the_cluster_has_room(run_engine, log):
    launcher, seen = ThreadLauncher(room=3), []

    def engine(runner):
        attempt, options = len(launcher.sizes), runner.setup.spec.options
        if runner.rank == 0:
            seen.append((options.resources.workers, options.resume, runner.history[0]))
            runner.channel.send("training_started", (runner.history[0], runner.size, []), None)
            launcher.room = 2 if attempt == 1 else 3
        if attempt == 3:
            return {"seconds_to_first_step": 0} if runner.rank == 0 else None
        if (attempt, runner.rank) == (1, 2):
            runner.wait_until(lambda: launcher.room == 2)
            runner.fail()
        runner.wait_until(lambda: runner.stop_requests)
        runner.channel.send("checkpoints_stored", ["step-1"])
        raise KeyboardInterrupt

    run_engine(engine, launcher, options_for(3, min_workers=1, cool_down=0.1))
    assert seen == [(3, False, 0), (2, True, 1), (3, True, 1)]
    assert log.lines == ["rank 2 is lost: it has died. The run goes on."]


def test_an_engine_job_raises_the_error_of_the_rank_that_met_it(run_engine):
    def engine(runner):
        raise shoal.InputError("bad.csv: no label") if runner.rank == 1 else worker_error(1, "rank 1 has failed")

    with pytest.raises(shoal.InputError, match=r"^rank 1: bad\.csv: no label$"):
        run_engine(engine, ThreadLauncher(room=3), options_for(3))


def test_an_engine_job_on_one_machine_ends_with_its_only_process(run_engine):
    launcher = ThreadLauncher()
    with pytest.raises(shoal.WorkerError, match=r"^rank 0 is lost: it has died\.$"):
        run_engine(ScriptedRunner.fail, launcher, options_for(4))
    assert launcher.sizes == [1]
