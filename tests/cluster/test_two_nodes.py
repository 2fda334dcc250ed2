"""A head and a second node, each in its own namespaces. They see none of the driver's files."""

import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import ray

import shoal
from modules import named
from network import finish
from ray_cluster import RAY, RayCluster
from ray_support import after_epochs, assert_predicts, slowly, tolerant, twenty_steps
from support import (
    IMPORT_PATH,
    ROOT,
    TWENTY_SGD_STEPS,
    checkpoint_steps,
    command,
    command_json,
    command_predictions,
    wait_until,
)

pytestmark = tolerant


@pytest.fixture(autouse=True, scope="module")
def cluster(_private, tmp_path_factory):
    hidden = [tmp_path_factory.getbasetemp()]
    with pytest.MonkeyPatch.context() as patch, RayCluster(3, hidden, {"PYTHONPATH": IMPORT_PATH}) as nodes:
        patch.setenv("SHOAL_PYTHON", sys.executable)
        nodes.start_node(0)
        nodes.start_node(1)
        shoal.environ_validate(cluster_endpoint=nodes.client_address)
        yield nodes
        ray.shutdown()


def alive():
    return sum(node["Alive"] for node in ray.nodes())


def test_one_script_predicts_alike_locally_on_a_local_ray_and_over_the_client(cluster, clicks):
    script = (ROOT / "examples" / "ray" / "anywhere.py").read_text()
    [line] = re.findall(r"(?m)^shoal\.environ_validate\(.*$", script)
    lines = ["n_cpus=2", 'n_cpus=2, backend="ray"', f'n_cpus=2, cluster_endpoint="{cluster.client_address}"']
    predictions, hosts = [], []
    for arguments in lines:
        Path("script.py").write_text(script.replace(line, f"shoal.environ_validate({arguments})"))
        result = subprocess.run([sys.executable, "script.py", clicks], capture_output=True, text=True, timeout=200)
        assert result.returncode == 0, result.stderr
        predictions.append(np.load("predictions.npy"))
        hosts.append(re.findall(r"workers? on ([\d.]+\d\.\d+)", result.stderr))
    assert hosts == [[], ["127.0.0.1"], ["10.77.0.1", "10.77.0.2"]]
    assert predictions[0].std() > 0.01
    np.testing.assert_allclose(predictions[1:], [predictions[0]] * 2, atol=1e-4, rtol=0)


def test_a_function_on_two_nodes_keeps_its_checkpoints_on_the_driver_and_outlives_a_worker(clicks):
    def function():
        import torch

        rank, checkpoint = shoal.train.get_context().get_world_rank(), shoal.train.get_checkpoint()
        model = shoal.train.prepare_model(torch.nn.Linear(1, 1))
        for epoch in range(checkpoint.to_dict()["epoch"] + 1 if checkpoint else 0, 3):
            if (epoch, rank, checkpoint) == (2, 1, None):
                os._exit(1)
            model(torch.tensor([float(rank)])).sum().backward()
            rows = shoal.train.get_dataset_shard().count()
            shoal.train.report({"epoch": epoch, "rows": rows}, {"epoch": epoch} if rank == 1 else None)
        return shoal.train.get_context().get_node_rank(), model.weight.grad.item()

    trainer = shoal.TorchTrainer(function, None, {"num_workers": 2}, {"train": clicks}, out="run", verbose=False)
    with pytest.warns(shoal.ShoalWarning, match="rank 1 is lost: its actor"):
        result = trainer.fit()
    assert result.history == [{"epoch": epoch, "rows": 6000} for epoch in range(3)]
    assert (result.values, checkpoint_steps("run")) == ([(0, 0.5), (1, 0.5)], [2, 3])


def test_a_large_array_goes_from_one_node_through_the_driver_to_both():
    def function():
        array = np.random.default_rng(0).random(5_500_000)
        if checkpoint := shoal.train.get_checkpoint():
            return np.array_equal(checkpoint.to_dict()["array"], array)
        shoal.train.report({}, {"array": array} if shoal.train.get_context().get_world_rank() == 1 else None)

    trainer = shoal.DataParallelTrainer(function, None, {"num_workers": 2}, out="run", resume=True, verbose=False)
    assert trainer.fit().values == [None, None]
    assert trainer.fit().values == [True, True]


def test_the_workers_environment_counts_those_on_their_own_node(clicks):
    class Check(shoal.Callback):
        def on_step_end(self, step):
            names = "RANK", "NODE_RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"
            assert [int(os.environ[name]) for name in names] == [step.rank, step.rank, 2, 0, 1]
            return True

    assert twenty_steps(clicks, callbacks=[Check()]).report["steps"] < 20


def test_the_command_keeps_its_folder_on_the_driver_and_resumes_it(cluster, clicks, alone):
    flags = ("train", clicks, "--cluster", cluster.client_address, "--workers", 2, "--sparse-strategy", "ps-sync")
    first = command(*flags, *TWENTY_SGD_STEPS, "--max-steps", 10, "--checkpoint-every", 2, "--out", "run")
    assert re.search(r"trained  10 steps.*\nkept.*\nsaved    run, with", first.stdout)
    assert checkpoint_steps("run") == [8, 10]
    report = json.loads(command(*flags, *TWENTY_SGD_STEPS, "--out", "run", "--resume", "--json").stdout)
    assert (report["hosts"], report["resumed_at"], report["steps"]) == (2, 10, 20)
    np.testing.assert_allclose(command_predictions("run", clicks), alone, atol=1e-4)


def test_a_fault_in_the_drivers_file_names_that_file(clicks):
    bad = Path("bad.csv").resolve()
    bad.write_text(clicks.read_text() + "7" + "," * 39 + "\n")
    with pytest.raises(shoal.InputError, match=rf"(^| ){bad}:12002: "):
        twenty_steps("bad.csv")


def test_a_ray_dataset_works_over_the_client(clicks, alone):
    frame = pd.read_csv(clicks, dtype={f"C{i}": str for i in range(1, 27)})
    dataset = ray.data.range(4, override_num_blocks=4).map_batches(
        lambda batch: frame[batch["id"][0] * 3000 :][:3000], batch_size=1
    )
    results = twenty_steps(dataset)
    assert results.report["hosts"] == 2
    assert_predicts(results, clicks, alone)


def test_a_cluster_that_is_too_small_is_waited_for_and_then_named(clicks):
    with pytest.raises(shoal.ResourceError, match=r"needs 8 CPUs.* has 2 CPUs .* on 2 nodes.*join_timeout"):
        twenty_steps(clicks, num_workers=8, join_timeout=1)


def test_a_job_that_is_submitted_trains(cluster):
    flags = ("--address", "http://127.0.0.1:8265", "--working-dir", ROOT / "examples" / "ray")
    submit = [RAY, "job", "submit", *flags, "--", sys.executable, "job.py"]
    [result] = finish([cluster.network.start(0, submit, cluster.variables)], seconds=200)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "on 2 workers" in result.stdout


def test_the_hybrid_strategy_survives_a_node_and_takes_up_another(cluster, clicks):
    class UntilGrown(shoal.Callback):
        resumes = 0

        def on_resume(self, step, history):
            self.resumes += 1
            if self.resumes == 1:
                joining.start()

        def on_epoch_end(self, record):
            return self.resumes >= 2

    joining = threading.Thread(target=lambda: (cluster.start_node(2), finished.wait()))
    finished = threading.Event()
    callbacks = [slowly(0.03), after_epochs(e2=lambda: cluster.kill_node(1)), UntilGrown()]
    arguments = {"num_workers": (1, 2), "cool_down": 1, "heterogeneous_strategy": named("allreduce", "ps-async")}
    trainer = shoal.NeuralNetTrainer(
        shoal.model.ctr.DeepFM, dataset=clicks, epochs=300, callbacks=callbacks, **arguments
    )
    try:
        with pytest.warns(shoal.ShoalWarning) as warned:
            results = trainer.run()
    finally:
        finished.set()
        joining.join()
    assert any(re.search(r"rank 1 is lost: .* 10\.77\.0\.2 .*goes on", str(each.message)) for each in warned)
    report = results.report
    assert [each["workers"] for each in report["resizes"]] == [1, 2]
    assert report["resizes"][0]["step"] >= 22
    assert (report["restarts"], report["hosts"]) == (1, 2)
    assert [(each["epoch"], each["rows"]) for each in results.history] == [
        (epoch + 1, 10_800) for epoch in range(len(results.history))
    ]
    steady = command_json("train", clicks, "--model", "deepfm", "--epochs", 2)["history"]
    assert results.history[1]["valid_auc"] == pytest.approx(steady[1]["valid_auc"], abs=0.01)


def test_nodes_with_another_shoal_or_none_are_named(cluster, clicks, tmp_path_factory):
    # The last test's node ended with the thread that started it.
    cluster.kill_node(2)
    wait_until(lambda: alive() == 1, 60)
    folder = Path.home() / "other"
    for host, text in ((1, "__version__ = '0.0.1'"), (2, "raise ModuleNotFoundError('no shoal here')")):
        (folder / str(host)).mkdir(parents=True)
        (folder / str(host) / "shoal.py").write_text(text)
        cluster.start_node(host, PYTHONPATH=folder / str(host))
    with pytest.raises(shoal.InputError, match="Install Shoal") as caught:
        twenty_steps(clicks, num_workers=3)
    assert re.search(r"node 10\.77\.0\.2 \(.*\) has Shoal 0\.0\.1", str(caught.value))
    assert re.search(r"node 10\.77\.0\.3 \([^)]*\) cannot import Shoal .*no shoal here", str(caught.value))


def test_a_driver_that_is_cut_off_from_the_head_gives_up(cluster, clicks):
    driver = 3
    script = f"""
import shoal
shoal.environ_validate(cluster_endpoint="{cluster.client_address}")
class Tell(shoal.Callback):
    def on_epoch_end(self, record):
        print("training", flush=True)
shoal.NeuralNetTrainer(shoal.model.ctr.DeepFM, dataset="{clicks}", epochs=9999, timeout=8, callbacks=[Tell()]).run()
"""
    for host in (1, 2):
        cluster.kill_node(host)
    wait_until(lambda: alive() == 1, 60)
    ray.shutdown()
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            assert run.stdout.readline() == "training\n", run.stderr.read()
            cluster.network.cut(driver)
            assert any("Ray's head has not answered for 8 s" in line for line in run.stderr)
        finally:
            run.kill()
