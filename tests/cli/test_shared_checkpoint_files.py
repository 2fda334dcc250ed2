"""Checkpoints share files by hard links, so one fault can be in all of them."""

import shutil
from pathlib import Path

import pytest

from network import finish
from ranks import start, train
from support import checkpoint_steps, command, needs_hosts, outcome, snapshot, strategy, wait_until, write


@pytest.fixture
def flags():
    """The run is stopped after step 14, and its best model is of step 10."""
    write("rows.csv", "label,user\n" + "".join(f"{row % 2},u{row}\n" for row in range(1000)))
    write("valid.csv", "label,user\n" + "".join(f"{1 - row % 2},u{row}\n" for row in range(100)))
    words = ("train", "rows.csv", "--valid", "valid.csv", "--sparse", "user", "--batch-size", 100, "--hidden", 4)
    command(*words, "--checkpoint-every", 2, "--max-steps", 14, "--out", "run")
    return (*words, "--epochs", 2)


def in_latest(name):
    return Path("run/checkpoints/step-000000014", name)


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [flip, lambda path: path.write_bytes(b"cut")], ids=["flipped", "cut"])
@pytest.mark.parametrize("name", ["table-0-00000.safetensors", "model/model.json", "model/table-00000.safetensors"])
def test_a_damaged_file_that_all_checkpoints_share_is_rebuilt(flags, name, damage):
    assert in_latest(name).stat().st_nlink == len(checkpoint_steps("run")) > 1
    damage(in_latest(name))
    said = command(*flags, "--out", "run", "--resume").stderr
    assert f"warning: {in_latest(name)}: the file is damaged, and has been rebuilt" in said
    assert "resumed  at step 14" in said
    command(*flags, "--out", "steady")
    assert outcome("run") == outcome("steady")


def test_a_damaged_parity_does_no_harm_by_itself(flags):
    flip(in_latest("table-0-00000.parity"))
    assert "warning" not in command(*flags, "--resume-from", "run").stderr


def test_damage_beyond_repair_changes_nothing_and_says_what_to_do(flags):
    in_latest("table-0-00000.parity").write_bytes(b"cut")
    flip(in_latest("table-0-00000.safetensors"))
    before = snapshot("run")
    assert "--warm-start" in command(*flags, "--out", "run", "--resume", status=2).stderr.splitlines()[-1]
    assert snapshot("run") == before


@needs_hosts
def test_hosts_send_all_their_rows_again_when_a_checkpoint_was_deleted(network, clicks):
    words = (clicks, "--hidden", 4, "--threads", 1, "--valid-fraction", 0, *strategy("allreduce", "sharded"))
    words += ("--batch-size", 8)
    with open("log", "w") as log:
        processes = start(
            network, *words, "--max-steps", 1200, "--checkpoint-every", 600, "--out", "run", hosts=(0, 1), stderr=log
        )
    wait_until(lambda: checkpoint_steps("run"))
    shutil.rmtree("run/checkpoints")
    assert [each.returncode for each in finish(processes)] == [0, 0]
    assert "The next checkpoint is written whole" in Path("log").read_text()
    assert checkpoint_steps("run") == [1200]
    train(network, *words, "--max-steps", 1200, "--resume-from", "run", "--out", "again", hosts=(0, 1))
    assert outcome("again")[0] == outcome("run")[0]
