"""Predicting and searching with --cluster, and data that is larger than Ray's object store."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import ray

import shoal
from ray_support import tolerant
from support import command, command_json, command_predictions

pytestmark = tolerant

STORE_BYTES = 100 << 20


@pytest.fixture(autouse=True, scope="module")
def address(_private, tmp_path_factory):
    temporary = {"env_vars": {"TMPDIR": str(tmp_path_factory.mktemp("nodes"))}}
    shoal.environ_validate(n_cpus=2, backend="ray", object_store_memory=STORE_BYTES, runtime_env=temporary)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHOAL_PYTHON", sys.executable)
        yield ray.get_runtime_context().gcs_address
    ray.shutdown()


def test_more_parts_than_cpus_are_all_written(run, clicks, address):
    log = command("predict", run, clicks, "--cluster", address, "--workers", 3, "--out", "parts").stderr
    assert log.count("predictions to parts/part-") == 3
    parts = [pd.read_csv(path).prediction for path in sorted(Path("parts").iterdir())]
    np.testing.assert_allclose(pd.concat(parts), command_predictions(run, clicks), atol=1e-6, rtol=0)
    again = command("predict", run, clicks, "--cluster", address, "--workers", 3, "--out", "parts", status=2)
    assert "is left from another job" in again.stderr


def test_the_fault_of_a_part_is_named(run, address):
    log = command("predict", run, "absent.csv", "--cluster", address, "--out", "parts", status=2).stderr
    assert "error: part 0, on " in log
    assert "absent.csv" in log


def test_the_command_searches_on_a_cluster_as_on_one_machine(clicks, address):
    flags = ("tune", clicks, "--grid", "dim=2,4", "--hidden", 8, "--epochs", 1, "--threads", 1)
    local, on_ray = command_json(*flags), command_json(*flags, "--cluster", address, "--out", "search")
    aucs = [[trial["metrics"]["valid_auc"] for trial in each["trials"]] for each in (local, on_ray)]
    assert aucs[1] == pytest.approx(aucs[0], abs=1e-5)
    assert len(command_predictions("search", clicks)) == 12_000


@pytest.mark.parametrize("load", [str, pd.read_csv], ids=["file", "frame"])
def test_trials_share_one_encoded_copy(clicks, load, tmp_path_factory):
    temporary, seen = tmp_path_factory.getbasetemp() / "nodes0", set()

    class NoteCopies(shoal.Callback):
        def on_epoch_end(self, record):
            seen.update((path, path.stat().st_mtime_ns) for path in temporary.glob("shoal-search-*/*.rows"))

    trainer = shoal.NeuralNetTrainer(shoal.model.ctr.FM, dataset=load(clicks), epochs=1, callbacks=[NoteCopies()])
    space = {"module_params": {"embedding_dim": shoal.tune.grid_search([2, 4, 8])}}
    assert not shoal.tune.Tuner(trainer, space, verbose=False).fit().errors
    assert len(seen) == 1
    assert not seen.pop()[0].parent.exists()


def test_a_dataset_may_be_several_times_the_object_store():
    rows, row_bytes = 100_000, 4000

    def widen(batch):
        ids = batch["id"]
        return {"label": ids % 2, "item": [f"{each % 10}".ljust(row_bytes, "x") for each in ids]}

    assert rows * row_bytes > 3 * STORE_BYTES
    dataset = ray.data.range(rows, override_num_blocks=40).map_batches(widen)
    trainer = shoal.NeuralNetTrainer(shoal.model.ctr.LR, dataset=dataset, epochs=1, num_workers=2, verbose=False)
    report = trainer.run().report
    assert report["train_rows"] + report["valid_rows"] == rows
    assert report["best"]["valid_auc"] == 1
