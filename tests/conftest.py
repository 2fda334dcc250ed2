import os
import signal

import pytest

from network import Network, can_make_hosts, isolate
from support import ROOT, TWENTY_SGD_STEPS, command, command_predictions, needs_hosts


def pytest_configure(config):
    # A script's background job ignores Ctrl-C, as would all that it starts, and some tests press it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The same holds for SIGHUP under nohup.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    # Only the tests of installing need a way out.
    if can_make_hosts() and config.option.markexpr != "install":
        isolate()


def pytest_collection_modifyitems(items):
    """The slowest files come first, so that no process is still busy with them when the others have finished."""
    items.sort(key=lambda item: item.path.parent.name != "cluster" and item.path.name != "test_chaos.py")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, a test of several hosts fails if it cannot run, because a skip would go unseen."""
    report = yield
    needs_cluster = item.path.is_relative_to(ROOT / "tests" / "cluster") or needs_hosts.mark in item.iter_markers()
    if report.skipped and needs_cluster and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"CI must run this test, but it was skipped: {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _with_pythons_own_debugger(monkeypatch):
    """A Ray of an earlier test leaves this behind."""
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)


@pytest.fixture(autouse=True)
def _with_pythons_own_ctrl_c():
    """Ray Train leaves its handler behind."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def clicks(tmp_path_factory):
    """12,000 generated rows."""
    path = tmp_path_factory.mktemp("data") / "clicks.csv"
    command("synth", "--rows", 12_000, "--out", path)
    return path


@pytest.fixture(scope="session")
def run(tmp_path_factory, clicks):
    """A run folder trained on `clicks`. Tests must not change it."""
    folder = tmp_path_factory.mktemp("runs") / "run"
    command("train", clicks, "--epochs", 1, "--out", folder)
    return folder


@pytest.fixture(scope="session")
def alone(tmp_path_factory, clicks):
    """What one worker predicts for `clicks` after twenty SGD steps."""
    folder = tmp_path_factory.mktemp("runs") / "run"
    command("train", clicks, *TWENTY_SGD_STEPS, "--threads", 1, "--out", folder)
    return command_predictions(folder, clicks)


@pytest.fixture
def network():
    with Network(3) as hosts:
        yield hosts
