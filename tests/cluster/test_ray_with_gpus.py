"""The engine's GPUs on a Ray that is told that it has two. The host build of the CUDA plug-in stands in for them."""

import os
import signal
from pathlib import Path

import pandas as pd
import pytest
import ray

import shoal
from ray_support import assert_predicts, tolerant, twenty_steps

pytestmark = [tolerant, pytest.mark.filterwarnings("ignore:.* will share .* cores?,:shoal.ShoalWarning")]


@pytest.fixture(autouse=True, scope="module")
def _ray(_private):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        patch.setenv("SHOAL_CUDA_PLUGIN", "libshoal_cuda_host.so")
        shoal.environ_validate(n_cpus=4, backend="ray", num_gpus=2)
        yield
        ray.shutdown()


def test_each_actor_is_a_host_with_a_gpu_and_one_that_dies_is_replaced(clicks, alone):
    killed = Path("killed").resolve()

    class Kill(shoal.Callback):
        def on_step_end(self, step):
            if (step.rank, step.step) == (1, 10) and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)

    with pytest.warns(shoal.ShoalWarning, match="killed"):
        results = twenty_steps(clicks, use_gpu=True, callbacks=[Kill()])
    assert [results.report[key] for key in ("hosts", "sparse_strategy", "restarts")] == [2, "sharded", 1]
    assert_predicts(results, clicks, alone)


def test_the_ranks_of_one_machine_divide_a_ray_dataset(clicks):
    rows = ray.data.from_pandas(pd.read_csv(clicks, nrows=1001)).repartition(3)
    results = twenty_steps({"train": rows}, use_gpu=True, max_steps=None, epochs=1)
    assert (results.report["hosts"], results.history[0]["rows"]) == (2, 1001)
