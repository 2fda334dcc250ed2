"""Each host writes and reads its own part of a checkpoint, and measures its own validation rows."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from network import finish, rank_variables
from ranks import start, train
from support import (
    SHOAL,
    command,
    command_json,
    command_predictions,
    needs_hosts,
    needs_linux_calls,
    outcome,
    strategy,
    untimed,
)

pytestmark = needs_hosts

SHARDED = (*strategy("allreduce", "sharded"), "--hidden", 16, "--threads", 1, "--optimizer", "sgd")
TWO_CHECKPOINTS = (*SHARDED, "--valid-fraction", 0, "--max-steps", 10, "--checkpoint-every", 5)


def train_apart(network, *flags):
    """The other ranks see an empty folder in place of `private`."""
    Path("private").mkdir(exist_ok=True)
    hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none private && exec "$@"', "sh"]
    ranks = [
        network.start(rank, [*(hiding if rank else ()), SHOAL, "train", *flags], rank_variables(rank, 3))
        for rank in range(3)
    ]
    assert [each.returncode for each in finish(ranks)] == [0, 0, 0]


def bytes_sent_by(network, host, action):
    before = network.bytes_sent(host)
    action()
    return network.bytes_sent(host) - before


def size_of(pattern):
    return sum(path.stat().st_size for path in Path().glob(pattern))


def damage(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


def test_rows_cross_the_network_only_without_a_shared_folder_and_give_the_same_files(network, clicks):
    flags = (clicks, *TWO_CHECKPOINTS, "--out")
    shared = bytes_sent_by(network, 2, lambda: train(network, *flags, "run"))
    apart = bytes_sent_by(network, 2, lambda: train_apart(network, *flags, "private/run"))
    assert untimed("run/checkpoints") == untimed("private/run/checkpoints")
    assert outcome("run") == outcome("private/run")
    pages = size_of("run/checkpoints/step-*10/table-0-host2-*.safetensors")
    assert pages > 100_000
    # The number of heartbeats and acknowledgements, which are counted too, varies with the runs' timing.
    assert apart - shared == pytest.approx(pages + size_of("run/model/table-00002.safetensors"), rel=0.15)

    # Host 1 and host 2 read their pages themselves, or get them from rank 0.
    flags = (clicks, *SHARDED, "--valid-fraction", 0, "--max-steps", 11, "--resume", "--out")
    shared = bytes_sent_by(network, 0, lambda: train(network, *flags, "run"))
    apart = bytes_sent_by(network, 0, lambda: train_apart(network, *flags, "private/run"))
    assert outcome("run") == outcome("private/run")
    assert apart - shared > 1.8 * pages


@pytest.mark.parametrize("hosts", [(0,), (0, 1), (0, 1, 2, 2)], ids=str)
def test_it_resumes_on_any_hosts(network, clicks, hosts):
    flags = (clicks, *SHARDED, "--valid-fraction", 0, "--resume")
    train(network, *flags, "--max-steps", 10, "--checkpoint-every", 5, "--out", "run")
    assert train(network, *flags, "--max-steps", 20, "--out", "run", hosts=hosts)["resumed_at"] == 10
    command("train", *flags, "--max-steps", 20, "--out", "alone")
    np.testing.assert_allclose(command_predictions("run", clicks), command_predictions("alone", clicks), atol=1e-4)


@pytest.mark.parametrize(
    ("page", "resumed_at", "message"),
    [("host2-00", 10, "has been rebuilt from its parity"), ("host2-01", 5, "The checkpoint before it is tried")],
)
def test_a_page_that_another_host_finds_damaged_is_rebuilt_or_passed_over(network, clicks, page, resumed_at, message):
    train(network, clicks, *TWO_CHECKPOINTS, "--out", "run")
    shutil.copytree("run", "sound")
    [path] = Path("run").glob(f"checkpoints/step-*10/table-0-{page}-*.safetensors")
    damage(path)
    flags = (clicks, *SHARDED, "--valid-fraction", 0, "--max-steps", 15, "--resume", "--json", "--out")
    first, *_ = results = finish(start(network, *flags, "run"))
    assert [each.returncode for each in results] == [0, 0, 0], first.stderr
    assert f"{path.name}: the file is damaged" in first.stderr
    assert message in first.stderr
    assert json.loads(first.stdout)["resumed_at"] == resumed_at
    train(network, *flags, "sound")
    assert outcome("run")[0] == outcome("sound")[0]


@pytest.mark.parametrize(
    "flags",
    [
        ("--label", "a", "--ignore", "b,w", "--calibrate"),
        ("--label", "a,b", "--weight", "w", "--group", "user", "--top", 3),
    ],
    ids=["calibrated", "grouped"],
)
def test_the_merged_metrics_are_those_of_all_rows(network, flags):
    chance = np.random.default_rng(0)
    # Few distinct rows give many ties, which must not be cut between hosts.
    rows = pd.DataFrame({name: chance.integers(size, size=9000) for name, size in (("user", 40), ("item", 5))})
    rows = rows.assign(w=chance.integers(3, size=9000), b=chance.integers(2, size=9000))
    rows["a"] = (chance.random(9000) < (rows.user % 4 + rows["item"]) / 8).astype(int)
    rows[:6000].to_csv("train.csv", index=False)
    rows[6000:].to_csv("valid.csv", index=False)
    usual = ("train.csv", "--valid", "valid.csv", "--sparse", "user,item", *SHARDED, "--epochs", 1, "--out", "run")
    best = train(network, *usual, *flags)["best"]
    whole = command_json("evaluate", "run", "valid.csv", *(flags[4:] if "--group" in flags else ()))
    wanted = {"": whole} if "tasks" not in whole else {f"_{label}": own for label, own in whole["tasks"].items()}
    compared = {
        f"valid_{name}{label}": own[name]
        for label, own in wanted.items()
        for name in ("auc", "logloss", "grouped_auc", "ndcg", "mrr", "hit_rate")
        if own.get(name) is not None
    }
    assert len(compared) == (12 if "--group" in flags else 2)
    assert {key: best[key] for key in compared} == pytest.approx(compared, abs=1e-6)


@needs_linux_calls
def test_containers_that_share_a_network_are_hosts_of_their_own(network, clicks):
    job = [SHOAL, "train", clicks, "--max-steps", 2, "--hidden", 16, "--json"]
    for container, hosts in (((), 1), (("unshare", "--ipc"), 2)):
        results = finish([network.start(0, [*container, *job], rank_variables(rank, 2)) for rank in range(2)])
        assert json.loads(results[0].stdout)["hosts"] == hosts
