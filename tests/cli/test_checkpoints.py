import json
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import xxhash
from safetensors.numpy import load_file

from support import (
    ROOT,
    SHOAL,
    SYNC_PAIRS,
    checkpoint_steps,
    command,
    command_json,
    command_predictions,
    needs_hosts,
    outcome,
    running,
    snapshot,
    strategy,
    wait_for_log,
    wait_until,
    write,
)

HARD = ("--sparse-optimizer", "adam", "--dropout", 0.2, "--hidden", 32, "--workers", 2, "--threads", 1)


def state_in(folder):
    """A checkpoint's layers and table, read as the documentation says."""
    folder = Path(folder)
    manifest = json.loads((folder / "checkpoint.json").read_text())
    for name, checksum in manifest["files"].items():
        assert xxhash.xxh3_64_hexdigest((folder / name).read_bytes()) == checksum
    rows = {}
    for page in manifest["tables"][0]["pages"]:
        tensors = load_file(folder / page["file"])
        rows.update(zip(tensors["keys"].tolist(), tensors["values"], strict=True))
    return {**load_file(folder / "layers.safetensors"), "table": np.stack([rows[key] for key in sorted(rows)])}


def latest(run):
    return Path(run, "checkpoints", f"step-{checkpoint_steps(run)[-1]:09}")


@pytest.mark.parametrize("first_part", [("--epochs", 2), ("--max-steps", 3), ("--max-steps", 30)], ids=str)
def test_a_run_in_two_parts_ends_bit_for_bit_like_a_whole_one(clicks, first_part):
    flags = ("train", clicks, *HARD, "--validate-every", 10)
    command(*flags, "--epochs", 4, "--out", "whole")
    first = command_json(*flags, *first_part, "--out", "run", "--resume")
    second = command_json(*flags, "--epochs", 4, "--out", "run", "--resume")
    assert (first["resumed_at"], second["resumed_at"]) == (None, first["steps"])
    assert outcome("run") == outcome("whole")
    np.testing.assert_equal(state_in(latest("run")), state_in(latest("whole")))


@pytest.mark.parametrize("pair", SYNC_PAIRS, ids=str)
def test_a_run_that_is_killed_at_random_and_resumed_ends_bit_for_bit_like_a_steady_one(clicks, pair):
    flags = ("train", clicks, *HARD, *strategy(*pair), "--batch-size", 128, "--epochs", 4, "--checkpoint-every", 9)
    seconds = command_json(*flags, "--out", "steady")["seconds"]
    chance = random.Random(str(pair))
    for _ in range(3):
        with running(*flags, "--out", "run", "--resume"):
            wait_until(lambda: checkpoint_steps("run"))
            time.sleep(chance.uniform(0, seconds / 4))
    assert command_json(*flags, "--out", "run", "--resume")["resumed_at"] > 0
    assert outcome("run") == outcome("steady")
    assert not list(Path("run").rglob(".*"))


@pytest.mark.parametrize(
    "flags",
    [("--workers", 3, "--servers", 1), ("--threads", 1), ("--workers", 3, *strategy("ps-async", "sharded"))],
    ids=str,
)
def test_a_checkpoint_loads_on_other_workers_and_servers(clicks, flags):
    common = ("train", clicks, "--sparse-optimizer", "adam", "--valid-fraction", 0, "--no-shuffle")
    command(
        *common, "--workers", 2, "--servers", 2, *strategy("ps-sync", "ps-sync"), "--max-steps", 9, "--out", "first"
    )
    command(*common, *flags, "--max-steps", 9, "--resume-from", "first", "--out", "same")
    np.testing.assert_array_equal(command_predictions("same", clicks), command_predictions("first", clicks))
    if "ps-async" not in flags:
        command(*common, *flags, "--max-steps", 10, "--resume-from", latest("first"), "--out", "next")
        command(*common, "--max-steps", 10, "--out", "first", "--resume", "--workers", 2)
        for name, values in state_in(latest("next")).items():
            np.testing.assert_allclose(values, state_in(latest("first"))[name], atol=1e-5, err_msg=name)


def test_early_stopping_remembers_and_a_finished_run_stays_as_it_is(clicks):
    flags = ("train", clicks, "--out", "run", "--resume", "--patience", 3)
    expected = command_json("train", clicks, "--patience", 3, "--out", "whole")
    assert expected["stop_reason"] == "early_stopping"
    command(*flags, "--epochs", len(expected["history"]) - 1)
    command(*flags)
    assert outcome("run") == outcome("whole")
    assert "trained  no further" in command(*flags).stdout
    assert outcome("run") == outcome("whole")


def test_the_last_few_are_kept_with_the_best(clicks):
    report = command_json(
        "train",
        clicks,
        "--epochs",
        4,
        "--sparse-lr",
        0.05,
        "--checkpoint-every",
        20,
        "--keep-checkpoints",
        3,
        "--out",
        "run",
    )
    assert report["best"]["step"] < 66
    assert checkpoint_steps("run") == [report["best"]["step"], 66, 80, 88]
    command("train", clicks, "--epochs", 1, "--keep-checkpoints", 0, "--out", "run", "--overwrite")
    assert checkpoint_steps("run") == []


@pytest.mark.parametrize(("keep", "left"), [(2, [22]), (0, [])])
def test_a_replaced_run_leaves_no_checkpoint_even_if_no_step_is_taken(clicks, run, keep, left):
    command("train", clicks, "--epochs", 2, "--seed", 1, "--out", "run")
    command(
        "train", clicks, "--epochs", 1, "--resume-from", run, "--keep-checkpoints", keep, "--out", "run", "--overwrite"
    )
    assert (checkpoint_steps("run"), outcome("run")) == (left, outcome(run))


def test_checkpoints_are_taken_by_time(clicks):
    with running("train", clicks, "--batch-size", 1, "--checkpoint-seconds", 0.05, "--out", "run"):
        wait_until(lambda: checkpoint_steps("run"))
        assert checkpoint_steps("run")[0] < 10_800


def test_a_checkpoint_writes_only_the_rows_that_changed():
    write("rows.csv", "label,user\n" + "".join(f"{row % 2},u{row}\n" for row in range(1000)))
    command("train", "rows.csv", "--valid-fraction", 0, "--batch-size", 100, "--max-steps", 12, "--out", "run")
    before, after = (Path(f"run/checkpoints/step-{step:09}") for step in (10, 12))
    assert (before / "table-0-00000.safetensors").samefile(after / "table-0-00000.safetensors")
    pages = json.loads((after / "checkpoint.json").read_text())["tables"][0]["pages"]
    assert [sum(page["rows"] for page in pages if page["extension"] == each) for each in (0, 1)] == [1000, 200]


@pytest.mark.parametrize("name", ["checkpoint.json", "layers.safetensors"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_it_is_used(clicks, name):
    flags = ("train", clicks, *HARD, "--epochs", 2)
    command(*flags, "--out", "run")
    expected, damaged = outcome("run"), latest("run") / name
    os.truncate(damaged, damaged.stat().st_size - 1)
    assert f"{damaged}: the file is damaged" in command(*flags, "--resume-from", damaged.parent, status=2).stderr
    result = command(*flags, "--out", "run", "--resume")
    assert f"warning: {damaged}: the file is damaged" in result.stderr
    assert "resumed  at step 22" in result.stderr
    assert outcome("run") == expected


def test_a_run_that_is_killed_while_it_saves_goes_on_from_the_save_before(clicks):
    flags = ("train", clicks, "--epochs", 1, "--batch-size", 32, "--checkpoint-every", 1, "--out", "run", "--resume")

    def is_stopped_in_a_save():
        process.send_signal(signal.SIGCONT)
        time.sleep(0.002)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        return checkpoint_steps("run") and list(Path("run/checkpoints").glob(".*"))

    with running(*flags) as process:
        wait_until(lambda: checkpoint_steps("run"))
        wait_until(is_stopped_in_a_save)
    saved = checkpoint_steps("run")[-1]
    assert command_json(*flags, "--max-steps", saved + 1)["resumed_at"] == saved
    assert not list(Path("run").rglob(".*"))


@needs_hosts
def test_a_run_needs_no_room_in_dev_shm(clicks):
    small = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=1m none /dev/shm && exec "$@"', "sh"]
    job = [SHOAL, "train", clicks, "--workers", 2, "--servers", 1, "--epochs", 2, "--out", "run"]
    subprocess.run(map(str, [*small, *job]), check=True, timeout=60)
    assert checkpoint_steps("run") == [22, 44]


def test_when_all_checkpoints_are_damaged_nothing_is_replaced(clicks):
    command("train", clicks, "--max-steps", 2, "--out", "run")
    (latest("run") / "table-0-00000.safetensors").unlink()
    before = snapshot("run")
    assert "table-0-00000.safetensors" in command("train", clicks, "--out", "run", "--resume", status=2).stderr
    assert snapshot("run") == before


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (("", ""), ("--dim", 4), "--dim is 4, but was 8"),
        (("", ""), ("--batch-size", 7, "--seed", 1), "--batch-size is 7, but was 512; --seed is 1, but was 0"),
        (("", ""), ("--optimizer", "sgd"), "--optimizer is sgd, but was adam"),
        (("", ""), ("--ignore", "x"), 'column "x" is absent, but was dense'),
        (("", ""), ("--valid-fraction", 0.5), "the number of training rows is 50, but was 90"),
        (("0,98,u98\n", ""), (), "the number of validation rows is 9, but was 10"),
        (("u77", "v77"), (), 'column "user" has other values'),
        (("1,55,", "0,55,"), (), 'column "label" has other values'),
    ],
)
def test_other_data_or_another_model_is_refused_with_what_differs(change, flags, message):
    text = "label,x,user\n" + "".join(f"{row % 2},{row},u{row}\n" for row in range(100))
    command("train", write("rows.csv", text), "--sparse", "user", "--epochs", 1, "--out", "run")
    before, flags = snapshot("run"), (*flags, "--sparse", "user")
    changed = write("moved.csv", text.replace(*change))
    assert message in command("train", changed, "--out", "run", "--resume", *flags, status=2).stderr
    assert snapshot("run") == before


def test_another_rate_is_taken_with_a_warning(clicks, run):
    result = command("train", clicks, "--epochs", 2, "--lr", 0.5, "--resume-from", run)
    assert "warning: the optimizer goes on with other settings: lr is 0.5, but was 0.004." in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--resume",), "--resume needs --out"),
        (("--checkpoint-every", 5), "--checkpoint-every needs --out"),
        (("--out", "a", "--checkpoint-every", 0), "--checkpoint-every must be at least 1"),
        (("--out", "a", "--resume", "--overwrite"), "cannot be used together"),
        (("--out", "a", "--resume", "--resume-from", "a/checkpoints/step-000000001"), "leave it out"),
        (("--resume-from", "absent"), "absent: is neither a checkpoint nor a run folder"),
        (("--out", "a", "--warm-start", "a/"), "names the model that this run would replace"),
        (("--workers", "3:2"), "--workers must be MIN:MAX"),
        (("--workers", "1:"), "--workers must be a whole number"),
        (("--max-restarts", -1), "--max-restarts must be 0 or more"),
    ],
)
def test_wrong_options_are_refused_before_the_data_is_read(flags, message):
    assert message in command("train", "absent.csv", *flags, status=2).stderr
    assert not os.listdir()


def test_a_run_without_checkpoints_is_not_resumed_or_replaced():
    fixture = ROOT / "tests" / "fixtures" / "format-1"
    shutil.copytree(fixture / "run", "run")
    assert "without checkpoints" in command("train", fixture / "rows.csv", "--out", "run", "--resume", status=2).stderr
    assert snapshot("run") == snapshot(fixture / "run")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("pair", [SYNC_PAIRS[0], SYNC_PAIRS[-1]], ids=str)
def test_a_signal_saves_a_checkpoint_inside_the_epoch(clicks, pair, number):
    flags = ("train", clicks, *HARD, *strategy(*pair), "--batch-size", 4, "--epochs", 1)
    with running(*flags, "--out", "run", "--checkpoint-every", 1000) as process:
        wait_until(lambda: checkpoint_steps("run"))
        process.send_signal(number)
        assert process.wait(30) == 128 + number
    assert f"the last checkpoint is of step {checkpoint_steps('run')[-1]:,}" in Path("log").read_text()
    assert checkpoint_steps("run")[-1] > 1000
    assert "Finish it with --resume" in command("predict", "run", clicks, status=2).stderr
    command(*flags, "--out", "run", "--resume")
    command(*flags, "--out", "steady")
    assert outcome("run") == outcome("steady")


def test_a_second_ctrl_c_stops_at_once(clicks):
    with running("train", clicks, "--workers", 2, "--epochs", 100_000, "--out", "run") as process:
        wait_for_log("epoch 2 ")
        for number in (signal.SIGSTOP, signal.SIGINT, signal.SIGTERM, signal.SIGCONT):
            process.send_signal(number)
        assert process.wait(30) in (130, 143)
    assert "interrupted" not in Path("log").read_text()
    assert command_json("train", clicks, "--epochs", 1, "--out", "run", "--resume")["resumed_at"] >= 22


@needs_hosts
@pytest.mark.parametrize(("options", "fault"), [("size=7m", "No space left"), ("ro", "Read-only")])
def test_a_full_or_unwritable_disk_gives_a_clear_error_and_leaves_the_last_checkpoint(clicks, options, fault):
    flags = ("train", clicks, "--valid-fraction", 0, "--hidden", 8, "--checkpoint-every", 5)
    command(*flags, "--max-steps", 5, "--out", "run")
    Path("disk").mkdir()
    script = f"mount -t tmpfs none disk; cp -r run disk; mount -o remount,{options} disk;"
    script += ' "$@"; s=$?; cp -r disk/run left; exit $s'
    arguments = ["unshare", "--mount", "sh", "-c", script, "sh", SHOAL, *flags, "--out", "disk/run", "--resume"]
    result = subprocess.run(map(str, arguments), capture_output=True, text=True, timeout=60)
    assert result.returncode in (1, 2)
    assert result.stderr.splitlines()[-1].startswith("error: disk/run")
    assert fault in result.stderr.splitlines()[-1]
    assert not list(Path("left").rglob(".*"))
    assert "warning" not in command(*flags, "--out", "left", "--resume").stderr
    command(*flags, "--out", "steady")
    assert outcome("left") == outcome("steady")


def test_a_warm_start_takes_the_optimizers_state_from_the_models_checkpoint(clicks, run):
    flags = ("train", clicks, "--max-steps", 1, "--warm-start")
    assert "with its optimizers' state" in command(*flags, run, "--out", "whole").stderr
    assert "the optimizers start anew" in command(*flags, run / "model", "--out", "weights").stderr
    # A row has 9 weights, and then Adagrad's sum for each.
    before, whole, weights = (state_in(latest(each))["table"][:, 9:18] for each in (run, "whole", "weights"))
    assert (whole >= before).all()
    assert not (weights >= before).all()


def test_a_warm_start_takes_the_models_shape_columns_and_weights(clicks):
    command("synth", "--rows", 3000, "--seed", 1, "--out", "today.csv")
    command("train", clicks, "--dim", 4, "--ignore", "C1", "--epochs", 1, "--out", "yesterday")
    still = ("--optimizer", "sgd", "--lr", 1e-12, "--sparse-optimizer", "sgd", "--sparse-lr", 1e-12, "--servers", 2)
    command("train", "today.csv", "--warm-start", "yesterday", *still, "--epochs", 1, "--out", "still")
    np.testing.assert_allclose(
        command_predictions("still", clicks), command_predictions("yesterday", clicks), atol=0.02
    )

    cold, warm = (
        command_json("train", "today.csv", "--epochs", 1, *more) for more in ((), ("--warm-start", "yesterday"))
    )
    assert warm["steps"] == cold["steps"]
    assert warm["best"]["valid_auc"] > cold["best"]["valid_auc"] + 0.02
    assert (
        "the model has --dim 4"
        in command("train", "today.csv", "--warm-start", "yesterday", "--dim", 2, status=2).stderr
    )
