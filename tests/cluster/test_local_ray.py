"""A Ray that Shoal starts on this machine, with four CPUs whatever the machine has."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest
import ray
import torch
from torch import nn

import shoal
from choices import make_log, make_retriever
from joined_data import JOINS, make_tables
from labelled_rows import make_visits, trainer_for
from loops import line, stepper
from modules import Net, assert_same_weights, make_frame, make_trainer, named
from ray_support import after_epochs, assert_predicts, live_groups, slowly, tolerant, twenty_steps
from shoal.preprocessing import Chain, Cross, QuantileBuckets
from support import IMPORT_PATH, TWENTY_SGD_STEPS, checkpoint_steps, command, command_predictions, wait_until

pytestmark = [tolerant, pytest.mark.filterwarnings("ignore:.* will share .* cores?,:shoal.ShoalWarning")]


@pytest.fixture(autouse=True, scope="module")
def _ray(_private):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", IMPORT_PATH)
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        patch.delenv("RAY_USAGE_STATS_ENABLED")
        shoal.environ_validate(n_cpus=4, backend="ray", ignore_reinit_error=True, namespace="tests")
        yield
        ray.shutdown()


@pytest.fixture(autouse=True)
def _nothing_is_left():
    shoal.environ_validate(n_cpus=2, backend="ray")
    yield
    assert live_groups() == []
    wait_until(lambda: ray.available_resources().get("CPU") == 4)


def locally(function):
    shoal.environ_validate()
    try:
        return function()
    finally:
        shoal.environ_validate(n_cpus=2, backend="ray")


def read_frame(clicks):
    return pd.read_csv(clicks, dtype={f"C{i}": str for i in range(1, 27)})


def test_it_is_private_and_gets_the_other_keywords():
    assert ray.get_runtime_context().namespace == "tests"
    children = psutil.Process().children(recursive=True)
    [server] = [child for child in children if "dashboard.py" in " ".join(child.cmdline())]
    assert server.environ()["RAY_USAGE_STATS_ENABLED"] == "0"
    home = Path(server.environ()["HOME"])
    assert home != Path.home()
    assert "local" in (home / "ray_bootstrap_config.yaml").read_text()
    listening = {each.laddr.ip for child in children for each in child.net_connections() if each.status == "LISTEN"}
    assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}


def test_several_labels_of_a_dataset_are_learnt_measured_and_predicted_as_on_one_machine():
    def train(data):
        labels, tasks = ["click", "buy", "kind"], ["binary", "binary", "multiclass"]
        functions = {"mean": lambda labels, _: labels.mean()}
        arguments = {"optimizer": "sgd", "num_workers": 2, "epochs": 1, "metric_fns": functions}
        return trainer_for(labels, tasks, dataset={"train": data, "validation": valid}, **arguments).run()

    frame, valid = make_visits(), make_visits(200, 1)
    results, expected = train(ray.data.from_pandas([frame[:250], frame[250:]])), locally(lambda: train(frame))
    assert results.best == pytest.approx(expected.best, abs=1e-4)
    assert results.best["valid_mean_buy"] == pytest.approx(valid["buy"].mean())
    scored = ray.data.from_pandas(valid).map_batches(shoal.BatchPredictor(results.model), batch_format="pyarrow")
    pd.testing.assert_frame_equal(
        scored.to_pandas(), pd.DataFrame(expected.model.predict(valid, keep=[])), check_dtype=False, atol=1e-4
    )


def test_auto_chooses_and_learns_as_on_one_machine():
    def train(workers):
        data = {"train": make_frame(1000), "validation": valid}
        return shoal.NeuralNetTrainer(shoal.model.ctr.Auto, dataset=data, epochs=1, num_workers=workers).run()

    valid = make_frame(500, seed=1)
    results, expected = train(2), locally(lambda: train(1))
    assert results.auto_choice == expected.auto_choice
    assert len(results.auto_choice["trials"]) > 1
    np.testing.assert_allclose(results.model.predict(valid), expected.model.predict(valid), atol=1e-4)


@pytest.mark.parametrize("pair", [("allreduce", "allreduce"), ("allreduce", "sharded"), ("ps-sync", "ps-sync")])
def test_it_predicts_as_one_local_worker(clicks, alone, pair):
    results = twenty_steps(clicks, heterogeneous_strategy=named(*pair))
    assert (results.report["workers"], results.report["sparse_strategy"]) == (2, pair[1])
    assert_predicts(results, clicks, alone)


def test_workers_and_servers_each_hold_a_cpu(clicks):
    seen = []
    look = after_epochs(e1=lambda: seen.extend(sorted(len(group["bundles"]) for group in live_groups())))
    results = twenty_steps(
        clicks, heterogeneous_strategy=named("ps-async", "ps-async", num_servers=2), callbacks=[look]
    )
    assert seen == [1, 1, 2]
    assert results.report["staleness"] is not None


def test_frames_and_loaded_rows_travel(clicks, alone):
    assert_predicts(twenty_steps(read_frame(clicks)), clicks, alone)
    rows = shoal.preprocessing.DataLoader(clicks).split(1)["train"]
    assert_predicts(twenty_steps(rows), clicks, alone)


def test_a_dataset_of_uneven_blocks_gives_the_same_model_and_predicts_in_a_stage(clicks, alone):
    table = pa.Table.from_pandas(read_frame(clicks).assign(row=range(12_000)))
    dataset = ray.data.from_arrow([table[:7], table[7:7], table[7:5000], table[5000:]])
    results = twenty_steps(dataset, dataset_options={"ignore_columns": ["row"]})
    assert results.report["train_rows"] + results.report["valid_rows"] == 12_000
    assert_predicts(results, dataset, alone)

    scored = dataset.map_batches(shoal.BatchPredictor(results.model, keep=["row"]), batch_format="pyarrow")
    frame = scored.to_pandas().sort_values("row")
    assert list(frame.columns) == ["row", "prediction"]
    np.testing.assert_allclose(frame["prediction"], alone, atol=1e-4)


def test_a_dataset_is_preprocessed_as_its_frame_is():
    frame = make_frame(3000).assign(tags=[[f"t{i % 7}", f"t{i % 11}"][: 1 + i % 2] for i in range(3000)])
    steps = Chain(QuantileBuckets("price", 4), Cross(["user", "price.bucket"]))
    expected = locally(lambda: twenty_steps(frame, preprocessor=steps, num_workers=1)).model.predict(frame)
    shoal.environ_validate(n_cpus=2, backend="ray")
    dataset = ray.data.from_arrow([pa.table(frame[:700]), pa.table(frame[700:])])
    assert_predicts(twenty_steps(dataset, preprocessor=steps), frame, expected)


def test_the_dummy_trainer_reads_on_each_actor():
    rows = shoal.data.range_tensor(1000, shape=(4,), parallelism=4)
    report = shoal.DummyTrainer({"train": rows}, runtime_seconds=0.2, batch_size=100, num_workers=2).fit()
    assert [(worker["rank"], worker["epochs"] > 0) for worker in report["workers"]] == [(0, True), (1, True)]


def test_a_bad_cell_of_a_dataset_is_named_by_its_row_among_all():
    table = pa.table({"label": [0, 1] * 1500, "x": np.arange(3000.0)})
    with pytest.raises(shoal.InputError, match=r"the Ray Dataset, row 3001: .*7"):
        twenty_steps(ray.data.from_arrow([table, pa.table({"label": [1, 7], "x": [1, 2]})]))


def test_a_module_ends_as_it_does_locally_and_can_be_trained_again():
    def train():
        torch.manual_seed(0)
        module = Net(middle=lambda _: nn.Dropout(0.2))
        arguments = {"num_workers": 2, "num_threads": 1, "metric_fns": {"rows": lambda labels, _: len(labels)}}
        results = make_trainer(module, {"train": make_frame(), "validation": make_frame(50, 1)}, **arguments).run()
        assert results.history[-1]["valid_rows"] == 50
        torch.manual_seed(1)
        return module, make_trainer(module, make_frame(seed=2), num_threads=1).run().model

    (module, model), (expected, _) = train(), locally(train)
    assert_same_weights(module, expected)
    frame = make_frame(20, 3)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(frame), model.predict(frame))


def test_prints_and_errors_come_with_their_rank(clicks, capsys):
    class StepError(Exception):
        pass

    class Fail(shoal.Callback):
        def on_step_end(self, step):
            print("at", step.step)
            if (step.rank, step.step) == (1, 2):
                raise StepError("no more")

    with pytest.raises(StepError, match=r"(?s)no more.*On rank 1.*test_local_ray") as caught:
        twenty_steps(clicks, callbacks=[Fail()])
    assert caught.value.rank == 1
    assert {"[rank 0] at 1", "[rank 1] at 1", "[rank 1] at 2"} <= set(capsys.readouterr().out.splitlines())


def test_what_cannot_travel_is_refused(clicks, tmp_path, monkeypatch):
    lock = threading.Lock()
    with pytest.raises(shoal.InputError, match=r"cannot be pickled.*lock"):
        twenty_steps(clicks, metric_fns=[lambda labels, predictions: lock])
    Path("only_here.py").write_text("def metric(labels, predictions):\n    return 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(shoal.InputError, match=r"cannot load your code: No module named 'only_here'.*working_dir"):
        twenty_steps(clicks, metric_fns=[__import__("only_here").metric])
    with pytest.raises(shoal.NotFoundError, match=r"absent\.csv"):
        twenty_steps("absent.csv")


def test_too_many_workers_fail_at_once_with_what_is_needed_and_there(clicks):
    with pytest.raises(shoal.ResourceError, match=r"needs 8 CPUs, for 8 workers .* has 4 CPUs \(4 free\) on 1 node"):
        twenty_steps(clicks, num_workers=8)
    gpus = int(ray.cluster_resources().get("GPU", 0))
    with pytest.raises(shoal.ResourceError, match=rf"needs .* {gpus + 1} GPU.* has .* {gpus} GPU"):
        twenty_steps(clicks, num_workers=gpus + 1, use_gpu=True)


def test_an_interrupted_fit_saves_frees_its_room_and_goes_on(clicks, alone):
    class Press(shoal.Callback):
        driver = os.getpid()

        def on_step_end(self, step):
            if (step.rank, step.step) == (0, 5):
                os.kill(self.driver, signal.SIGINT)
            time.sleep(0.1)

    with pytest.raises(KeyboardInterrupt):
        twenty_steps(clicks, num_workers=4, callbacks=[Press()], out="run")
    [step] = checkpoint_steps("run")
    assert 5 <= step < 20
    assert [path.name for path in Path("run").glob(".*")] == []

    results = twenty_steps(clicks, num_workers=4, out="run", resume=True)
    assert results.report["resumed_at"] == step
    assert_predicts(results, clicks, alone)
    with pytest.raises(shoal.InputError, match=r"^run: already holds a run"):
        twenty_steps(clicks, out="run")


def test_another_endpoint_is_not_taken_for_the_ray_that_is_running():
    with pytest.raises(shoal.InputError, match="already uses another Ray"):
        shoal.environ_validate(cluster_endpoint="ray://127.0.0.1:9")


def test_an_error_in_the_drivers_callback_is_raised_as_it_is(clicks):
    with pytest.raises(ZeroDivisionError) as caught:
        twenty_steps(clicks, callbacks=[after_epochs(e1=lambda: 1 / 0)], out="run")
    assert type(caught.value) is ZeroDivisionError
    assert shoal.load("run").predict(clicks).shape == (12_000,)


@pytest.mark.parametrize("victims", [slice(0, 1), slice(0, 2)], ids=["one", "all"])
def test_killed_actors_are_replaced_without_a_run_folder(clicks, victims):
    def kill():
        actors = [each for each in psutil.Process().children(recursive=True) if "ShoalWorker" in str(each.cmdline())]
        tops = [each for each in actors if each.parent() not in actors]
        for actor in sorted(tops, key=lambda each: len(each.children()))[victims]:
            actor.kill()

    def scratch_folders():
        return set(Path(tempfile.gettempdir()).glob("shoal-*/run"))

    others = scratch_folders()
    steady = locally(lambda: twenty_steps(clicks, max_steps=None, epochs=4, num_threads=1))
    with pytest.warns(shoal.ShoalWarning) as warned:
        results = twenty_steps(clicks, max_steps=None, epochs=4, callbacks=[slowly(0.01), after_epochs(e3=kill)])
    assert any("is lost: its actor" in str(each.message) and "goes on" in str(each.message) for each in warned)
    assert (results.report["restarts"], results.history) == (1, steady.history)
    np.testing.assert_array_equal(results.model.predict(clicks), steady.model.predict(clicks))
    wait_until(lambda: scratch_folders() <= others)


def run_example(name, *arguments):
    example = Path(__file__).parents[2] / "examples" / "ray" / name
    variables = {**os.environ, "RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    result = subprocess.run([sys.executable, example, *arguments], env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_four_trials_that_hold_all_cpus_read_a_lazy_dataset(clicks):
    read_frame(clicks).to_parquet("clicks.parquet")
    lines = [line for line in run_example("tune.py", Path("clicks.parquet").resolve()).splitlines() if "AUC" in line]
    assert len(lines) == 4
    assert all(float(line.split()[-1]) > 0.6 for line in lines)


def test_inside_torch_trainer_uneven_shards_are_all_used_and_gpus_get_new_processes(tmp_path):
    """The CPU stands in for a GPU. Ray Train starts CUDA in its workers, whose forks could then not use it."""
    import ray.train.torch

    class Uneven(ray.train.DataConfig):
        def configure(self, datasets, world_size, worker_handles, worker_node_ids, **others):
            return [{"train": shard} for shard in datasets["train"].streaming_split(world_size, equal=False)]

    class Watch(shoal.Callback):
        def on_step_end(self, step):
            assert "ray.train" not in sys.modules

    def train():
        import shoal.trainer

        shard, shoal.trainer._GPU = ray.train.get_dataset_shard("train"), "cpu"
        arguments = {"batch_size": 4, "epochs": 1, "use_gpu": True, "callbacks": [Watch()]}
        results = shoal.NeuralNetTrainer(shoal.model.ctr.DeepFM, dataset={"train": shard}, **arguments).run()
        assert (results.history[0]["rows"], results.report["workers"]) == (16, 2)
        results = shoal.NeuralNetTrainer(shoal.model.ctr.DeepFM, dataset={"train": shard}, batch_size=4, epochs=1).run()
        assert (results.history[0]["rows"], results.report["workers"]) == (16, 2)
        (tmp_path / f"rank{ray.train.get_context().get_world_rank()}").write_text(str(results.model.predict(frame)))

    frame = make_frame(16)
    dataset = ray.data.from_pandas([frame[:4], frame[4:7], frame[7:11], frame[11:13], frame[13:]])
    ray.train.torch.TorchTrainer(
        train,
        datasets={"train": dataset},
        dataset_config=Uneven(),
        scaling_config=ray.train.ScalingConfig(num_workers=2),
        run_config=ray.train.RunConfig(storage_path=str(tmp_path)),
    ).fit()
    assert Path("rank0").read_text() == Path("rank1").read_text()


def test_a_step_trainer_has_rank_0_in_the_caller_takes_a_ray_dataset_and_replaces_an_actor():
    features, targets = line(41)
    rows = ray.data.from_arrow(pa.table({"features": features.tolist(), "label": targets.numpy()}))
    with stepper(rank_0_in_caller=True) as trainer:
        ours, theirs = trainer.apply_all_workers(os.getpid)
        os.kill(theirs, signal.SIGKILL)
        with pytest.warns(shoal.ShoalWarning, match="rank 1 is lost: its actor"):
            assert trainer.train(dataset=rows)["num_samples"] == 41
        assert (ours, trainer.num_workers) == (os.getpid(), 2)


def test_an_estimator_takes_a_ray_dataset_and_ends_as_it_does_locally():
    features, targets = line(41)
    rows = ray.data.from_pandas(pd.DataFrame(features.numpy(), columns=list("abc")).assign(target=targets))
    net = shoal.sklearn.NeuralNetRegressor(nn.Linear(3, 1), max_epochs=2, batch_size=8, num_workers=2, verbose=False)
    remote = net.fit(rows, "target").predict(rows.drop_columns(["target"]))
    shoal.environ_validate()
    np.testing.assert_array_equal(net.fit(features, targets).predict(features), remote)


def test_four_trials_of_two_workers_are_not_starved_by_a_lazy_dataset():
    lazy = ray.data.from_pandas([make_frame(150, seed) for seed in range(4)]).map_batches(lambda batch: batch)
    trainer = shoal.NeuralNetTrainer(shoal.model.ctr.DeepFM, dataset=lazy, epochs=2, batch_size=32, num_workers=2)
    space = {"optimizer_args": {"lr": shoal.tune.grid_search([1e-3, 1e-2, -1, 3e-2, 1e-1])}}
    with pytest.warns(shoal.ShoalWarning, match="trial 3 of 5 failed"):
        results = shoal.tune.Tuner(trainer, space, verbose=False).fit()
    assert [len(each.history) for each in results] == [2, 2, 0, 2, 2]
    assert results.get_best_result().model.evaluate(make_frame(seed=9))["auc"] > 0.7
    wait_until(lambda: not live_groups())


def test_the_traces_of_workers_on_ray_come_to_the_driver():
    result = make_trainer(Net(), num_workers=2, profile=True).run()
    assert [each["rank"] for each in result.profile["workers"]] == [0, 1]
    assert len(list(Path(result.log_dir).rglob("*trace.json"))) == 3


def test_joined_tables_travel_and_histories_span_blocks():
    log, users, _ = make_tables()
    log = log[(log.user < 38) & (log.item != "i29")].reset_index(drop=True)
    log.to_csv("log.csv", index=False)
    flags = (*JOINS, "--history", "item:user=5", "--time", "day", *TWENTY_SGD_STEPS)
    command("train", "log.csv", *flags, "--out", "alone")
    options = {"join": {"user": users, "item": "items.csv"}, "history": "item:user=5", "time_columns": "day"}
    results = twenty_steps(ray.data.from_pandas([log[:400], log[400:]]), dataset_options=options)
    with pytest.warns(shoal.ShoalWarning, match="history may be too short"):
        assert_predicts(results, log, command_predictions("alone", "log.csv"))


def test_a_captured_module_ends_as_on_one_machine():
    def train(workers):
        torch.manual_seed(0)
        arguments = {"compile": True, "optimizer": "sgd", "optimizer_args": {"lr": 0.1}, "num_workers": workers}
        return (module := Net()), make_trainer(module, **arguments).run().model

    (module, model), (expected, local) = train(2), locally(lambda: train(1))
    assert "captured" in repr(model)
    assert model.to_torch() is module
    assert_same_weights(module, expected)
    np.testing.assert_allclose(model.predict(make_frame()), local.predict(make_frame()), atol=1e-5)


def test_two_towers_learn_from_a_dataset_as_on_one_machine():
    def train(data, workers):
        return make_retriever({"train": data, "validation": valid}, epochs=1, num_workers=workers).run()

    log, valid = make_log(), make_log(200, seed=1)
    results, expected = train(ray.data.from_pandas([log[:500], log[500:]]), 2), locally(lambda: train(log, 1))
    assert results.best == pytest.approx(expected.best, abs=1e-3)
    np.testing.assert_allclose(
        results.model.recommend(log, 3)["score"], expected.model.recommend(log, 3)["score"], atol=1e-4
    )
