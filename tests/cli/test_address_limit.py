"""Runs under `ulimit -v`."""

import resource
import subprocess

import pytest

from support import SHOAL, needs_linux_calls, write


def train_within(megabytes, rows, *flags):
    write("rows.csv", "label,user\n" + "".join(f"{row % 2},u{row}\n" for row in range(rows)))
    words = (SHOAL, "train", "rows.csv", "--sparse", "user", "--threads", 1, "--epochs", 1, *flags)
    return subprocess.run(
        [str(word) for word in words],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20,) * 2),
        capture_output=True,
        text=True,
        timeout=100,
    )


WIDE_ROWS = ("--model", "fm", "--dim", 1024, "--sparse-optimizer", "sgd", "--valid-fraction", 0, "--max-restarts", 0)


@needs_linux_calls
def test_a_table_and_its_saved_copy_may_take_most_of_the_limit():
    """Each of the two takes 260 MB."""
    result = train_within(1000, 64_000, *WIDE_ROWS)
    assert result.returncode == 0, result.stderr


def test_a_table_that_does_not_fit_names_the_limit():
    result = train_within(300, 64_000, *WIDE_ROWS)
    assert result.returncode == 1
    assert "out of memory. The address space of the process is limited to 315 MB" in result.stderr


@pytest.mark.parametrize("workers", [1, 2])
def test_under_any_limit_a_run_trains_or_names_it(workers):
    for megabytes in (*range(100, 300, 10), 600, 2150, 2200, 2250):
        result = train_within(megabytes, 100, "--hidden", 4, "--workers", workers, "--out", f"run-{megabytes}")
        is_refused = result.returncode == 1 and "ulimit -v" in result.stderr and megabytes < 600
        assert result.returncode == 0 or is_refused, (megabytes, result.stderr)
