"""TorchRec's modules, with the CPU build of FBGEMM."""

import copy
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import shoal
from modules import assert_same_weights, make_frame, make_trainer, named, plain_loop
from network import finish, rank_variables
from support import IMPORT_PATH, REAL_DATA, ROOT, needs_hosts, needs_real_data

pytestmark = [
    pytest.mark.torchrec,
    pytest.mark.filterwarnings("ignore", "error::shoal.ShoalWarning", "ignore:.* will share"),
]

FEATURES = [shoal.SparseFeat("user", 4, 13), shoal.SparseFeat("item_id", 4, 9)]


def dlrm(device="cpu", features=FEATURES):
    from torchrec import EmbeddingBagCollection
    from torchrec.models.dlrm import DLRM

    torch.manual_seed(0)
    return DLRM(
        EmbeddingBagCollection(shoal.torch.table_configs(features), device=torch.device(device)), 2, [8, 4], [8, 1]
    )


@pytest.mark.parametrize(("workers", "rule"), [(1, torch.optim.SGD), (2, torch.optim.Adagrad), (3, torch.optim.SGD)])
def test_sharded_tables_end_as_in_a_plain_loop(workers, rule):
    """The last batch has one row, so some workers have none."""
    module, plain = dlrm(), dlrm()
    schedule = {"scheduler": torch.optim.lr_scheduler.ExponentialLR, "scheduler_args": {"gamma": 0.5}}
    arguments = {"optimizer": rule, "optimizer_args": {"lr": 0.1}, "num_workers": workers, **schedule}
    trainer = make_trainer(module, make_frame(193), **arguments)
    optimizer = rule(plain.parameters(), lr=0.1)
    plain_loop(plain, trainer, [optimizer], after_epoch=torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5).step)
    assert trainer.run().report["sparse_strategy"] == "sharded"
    assert_same_weights(module, plain, 1e-4)


def test_a_batch_is_a_keyed_jagged_tensor():
    frame = make_frame()
    inputs, _ = next(make_trainer(dlrm(), frame, shuffle=False).batches())
    assert inputs["sparse_features"].keys() == ["user", "item_id"]
    assert inputs["sparse_features"]["item_id"].values().tolist() == frame["item_id"][:32].tolist()


def test_a_list_of_ids_is_as_long_as_it_was():
    frame = make_frame().assign(item_id=lambda rows: [[1, 5, 8][: 1 + i % 3] for i in range(len(rows))])
    inputs, _ = next(make_trainer(dlrm(), frame, shuffle=False).batches())
    items = inputs["sparse_features"]["item_id"]
    assert items.lengths().tolist() == [len(ids) for ids in frame["item_id"][:32]]
    assert len(items.values()) == items.lengths().sum()


def test_tables_on_the_meta_device_train_validate_and_are_saved():
    data = {"train": make_frame(1000), "validation": make_frame(1100, 1)}
    results = make_trainer(dlrm("meta"), data, num_workers=2, optimizer_args={"lr": 0.01}, out="run").run()
    assert results.best["valid_auc"] > 0.8
    loaded = shoal.load("run", dlrm("meta"))
    assert loaded.evaluate(data["validation"])["auc"] == pytest.approx(results.best["valid_auc"], abs=1e-5)
    assert loaded.to_torch()(**loaded.to_tensors(make_frame(5000))).shape == (5000, 1)


def test_it_resumes_on_other_workers_and_survives_a_killed_one():
    class KillOnce(shoal.Callback):
        def on_step_end(self, step):
            if (step.rank, step.step) == (1, 12) and not Path("killed").exists():
                Path("killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)

    steady, module = dlrm(), dlrm()
    make_trainer(steady, num_workers=2).run()
    make_trainer(dlrm(), epochs=None, max_steps=9, num_workers=3, out="run").run()
    with pytest.warns(shoal.ShoalWarning, match="worker 1 .* was killed"):
        report = make_trainer(module, num_workers=2, out="run", resume=True, callbacks=[KillOnce()]).run().report
    assert (report["resumed_at"], report["restarts"]) == (9, 1)
    assert_same_weights(module, steady, 1e-4)


def test_the_users_own_optimizer_for_the_tables_is_kept():
    from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward

    module = dlrm()
    before = copy.deepcopy(module.sparse_arch)
    apply_optimizer_in_backward(torch.optim.SGD, module.sparse_arch.parameters(), {"lr": 0.0})
    make_trainer(module, num_workers=2).run()
    assert_same_weights(module.sparse_arch, before, 0)


def test_the_planner_counts_the_real_memory_and_the_optimizers_state(monkeypatch):
    """The two tables have 32 MB, and Adagrad needs as much again."""
    features = [shoal.SparseFeat("user", 4, 1_000_000), shoal.SparseFeat("item_id", 4, 1_000_000)]
    monkeypatch.setattr("os.sysconf", {"SC_PHYS_PAGES": 60_000, "SC_PAGE_SIZE": 1000}.get)
    assert make_trainer(dlrm("meta", features), sparse_optimizer="sgd", epochs=1).run().history
    with pytest.raises(shoal.ResourceError, match=r"tables of 32,000,000 bytes .* adagrad.* 60,000,000 on the host"):
        make_trainer(dlrm("meta", features), sparse_optimizer="adagrad").run()


def test_forks_ask_the_gpus_for_their_memory_and_a_larger_table_goes_to_the_host(monkeypatch):
    from shoal._engine.training_config import TrainingConfig
    from shoal.torch._torchrec.sharding import ShardingPlan

    def kernels(free):
        monkeypatch.setattr("torch.cuda.mem_get_info", lambda index: (free * (os.getpid() != pid) * (2 - index), 0))
        plan = ShardingPlan(module, torch.optim.Adam(module.parameters()), config, run).plan
        return {each.compute_kernel for tables in plan.plan.values() for each in tables.values()}

    pid, module = os.getpid(), dlrm("meta", [shoal.SparseFeat("user", 4, 20_000_000)])
    config = TrainingConfig(None, None, {}, None, {}, None, {}, None, "cuda", "fp32")
    run = SimpleNamespace(rank=0, ranks=[0, 1], hosts=1, all_workers=2, batch_size=32, dense_strategy=None)
    run.broadcast, run.options = bytes, SimpleNamespace(timeout=60)
    assert kernels(10**9) == {"fused"}
    assert all("uvm" in each for each in kernels(3 * 10**8))


def test_cached_rows_are_written_back_before_a_checkpoint_and_before_the_model_is_kept(monkeypatch):
    """On the CPU FBGEMM has no cache, so this one holds a 7 for every weight once training has begun."""
    from fbgemm_gpu.split_table_batched_embeddings_ops_training import SplitTableBatchedEmbeddingBagsCodegen

    from shoal.torch._nn.serialization import decode

    def flush(tables):
        for weight in tables.split_embedding_weights():
            weight.fill_(7)

    class Overwrite(shoal.Callback):
        def on_step_end(self, step):
            monkeypatch.setattr(SplitTableBatchedEmbeddingBagsCodegen, "flush", flush)

    module = dlrm()
    make_trainer(module, epochs=None, max_steps=3, callbacks=[Overwrite()], out="run").run()
    assert all((each == 7).all() for each in module.sparse_arch.parameters())
    [saved] = Path("run/checkpoints").glob("*3/*worker*")
    weights = [each[0][1] for name, each in decode(saved.read_bytes())["shards"].items() if name.endswith("weight")]
    assert [bool((each == 7).all()) for each in weights] == [True, True]


def test_on_servers_a_collection_is_plain_bags():
    module, sharded = dlrm(), dlrm()
    arguments = {"optimizer": torch.optim.SGD, "optimizer_args": {"lr": 0.1}, "num_workers": 2}
    make_trainer(module, heterogeneous_strategy=named("allreduce", "ps-sync"), **arguments).run()
    make_trainer(sharded, heterogeneous_strategy=named("ps-sync", "sharded"), **arguments).run()
    assert_same_weights(module, sharded, 1e-4)


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (lambda: dlrm(features=[shoal.SparseFeat("shop", 4, 5)]), {}, "a table of the module is for 'shop'"),
        (lambda: dlrm(features=[shoal.SparseFeat("user")]), {}, "'user' has no vocabulary_size"),
        (lambda: dlrm("meta"), {"heterogeneous_strategy": named("allreduce", "allreduce")}, "meta device"),
        (dlrm, {"heterogeneous_strategy": named("ps-async", "sharded")}, "cannot be asynchronous"),
        (dlrm, {"sparse_optimizer": "adam"}, "on GPUs, Adam"),
    ],
)
def test_what_cannot_work_is_refused(make, arguments, message):
    with pytest.raises(shoal.InputError, match=message):
        make_trainer(make(), **arguments).run()


@needs_real_data
# On a machine with a GPU, importing TorchRec starts CUDA, so that the workers are new processes.
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_dlrm_learns_the_criteo_rows_on_two_shards(start_method):
    example = [sys.executable, ROOT / "examples" / "python" / "dlrm.py", REAL_DATA / "criteo" / "train.tsv.gz"]
    variables = {**os.environ, "SHOAL_START_METHOD": start_method}
    result = subprocess.run(example, capture_output=True, text=True, check=True, env=variables)
    counts = re.search(r"torchrec 26 tables .* hold (\d+), (\d+) shards", result.stderr).groups()
    assert min(map(int, counts)) > 0
    assert float(re.search(r"(\S+)  <- kept", result.stdout)[1]) > 0.7


@needs_hosts
def test_the_shards_may_be_on_two_hosts(network):
    script = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); from test_torchrec import *\n"
    script += "np.save(os.environ['RANK'], make_trainer(dlrm()).run().model.predict(make_frame()))"
    path = f"{os.environ['PYTHONPATH']}:{IMPORT_PATH}"
    ranks = [
        network.start(rank, [sys.executable, "-c", script], rank_variables(rank, 2, PYTHONPATH=path)) for rank in (0, 1)
    ]
    results = finish(ranks)
    assert [each.returncode for each in results] == [0, 0], [each.stderr for each in results]
    expected = make_trainer(dlrm()).run().model.predict(make_frame())
    np.testing.assert_allclose([np.load("0.npy"), np.load("1.npy")], [expected] * 2, atol=1e-4)
