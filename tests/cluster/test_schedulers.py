"""Ray's own autoscaler, with its local stand-in for a cloud, and real Slurm. `make test-schedulers` runs these."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from network import PORT, SECRET, Network, address, finish
from ray_cluster import RayCluster
from support import IMPORT_PATH, SHOAL, TWENTY_SGD_STEPS, command_predictions, strategy, wait_until, write

pytestmark = pytest.mark.scheduler

SCRIPT = """
import shoal, sys
shoal.environ_validate(n_cpus=8, cluster_endpoint=sys.argv[1])
usual = {"optimizer": "sgd", "max_steps": 20, "num_workers": 2, "out": "run"}
shoal.NeuralNetTrainer(shoal.model.ctr.DeepFM, dataset=sys.argv[2], **usual).run()
"""
# The autoscaler's process takes this for its sitecustomize, so that a node takes longer than a minute to come.
SLOW_CLOUD = """
import sys, time
if any(word.endswith("monitor.py") for word in sys.orig_argv):
    from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider as Cloud
    # Ray's package lacks the file with this provider's defaults.
    from ray.autoscaler._private.providers import _DEFAULT_CONFIGS
    _DEFAULT_CONFIGS["fake_multinode"] = lambda: __file__.replace("/sitecustomize.py", ".json")
    start, ready_at = Cloud.create_node_with_resources_and_labels, []
    def start_late(*arguments, **keywords):
        ready_at.append(time.time() + 70)
        time.sleep(max(ready_at[0] - time.time(), 0))
        return start(*arguments, **keywords)
    Cloud.create_node_with_resources_and_labels = start_late
"""


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_waits_for_an_autoscaler_that_starts_from_no_workers(clicks, alone, version):
    head = "f" * 51 + "00000"
    worker = {"resources": {"CPU": 2, "object_store_memory": 200 << 20}, "node_config": {}, "max_workers": 2}
    provider = {"type": "fake_multinode", "use_node_id_as_ip": True, "disable_node_updaters": True}
    provider |= {"disable_launch_config_check": True, "launch_multiple": version == 2, "head_node_id": head}
    provider["gcs_address"] = RayCluster.head_address
    types = {"ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0}, "worker": worker}
    config = {"cluster_name": "test", "max_workers": 2, "provider": provider, "auth": {}, "idle_timeout_minutes": 5}
    for name in ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"):
        config[f"{name}_commands"] = []
    config |= {"file_mounts": {}, "cluster_synced_files": []}
    write("cloud.json", json.dumps({**config, "available_node_types": types, "head_node_type": "ray.head.default"}))
    Path("cloud").mkdir()
    write("cloud/sitecustomize.py", SLOW_CLOUD)
    variables = {"PYTHONPATH": f"{IMPORT_PATH}:{Path('cloud').resolve()}", "RAY_FAKE_CLUSTER": 1}
    variables |= {"RAY_enable_autoscaler_v2": version - 1, "RAY_CLOUD_INSTANCE_ID": head}
    variables |= {"RAY_OVERRIDE_NODE_ID_FOR_TESTING": head} if version == 2 else {}
    with RayCluster(1, [], variables) as cluster:
        cluster.start_node(0, f"--autoscaling-config={Path('cloud.json').resolve()}", cpus=0)
        began_at = time.monotonic()
        script = [sys.executable, "-c", SCRIPT, cluster.client_address, clicks]
        result = subprocess.run(script, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr
    assert time.monotonic() - began_at > 70
    # No kind of node has the 4 CPUs that each worker asks for at first.
    assert "for the autoscaler's nodes, with 4 CPUs" in result.stderr
    assert "each has 2 CPUs" in result.stderr
    np.testing.assert_allclose(command_predictions("run", clicks), alone, atol=1e-4, rtol=0)


@pytest.fixture
def srun():
    """Starts a Slurm of three nodes, and returns a function that runs `srun` on the first."""
    here = Path.cwd()
    settings = f"""
        ClusterName=test SlurmctldHost=node0({address(0)}) SlurmUser=root AuthInfo=socket={here}/munge.socket
        StateSaveLocation={here}/state SlurmdSpoolDir={here}/spool-%n SlurmctldPidFile={here}/controller.pid
        SlurmdPidFile={here}/%n.pid SlurmctldLogFile={here}/controller.log SlurmdLogFile={here}/%n.log
        ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none SelectType=select/cons_tres
        SlurmdParameters=config_overrides MailProg=/bin/true
    """.split()
    settings += [f"NodeName=node{host} NodeAddr={address(host)} CPUs=2" for host in range(3)]
    write("slurm.conf", "\n".join([*settings, "PartitionName=all Nodes=ALL Default=YES State=UP\n"]))
    Path("munge.key").write_bytes(os.urandom(128))
    variables = {"SLURM_CONF": here / "slurm.conf", "MASTER_ADDR": address(0), "MASTER_PORT": PORT}
    variables["SHOAL_SECRET"] = SECRET
    with Network(3) as network, open("daemons.log", "w") as log:

        def start(host, *words):
            # All that a daemon starts ends with it.
            machine = ["unshare", "--uts", "--pid", "--kill-child", "sh", "-c", 'hostname "$0" && exec "$@"']
            network.start(host, [*machine, f"node{host}", *words], variables, stdout=log, stderr=log)

        files = [
            f"--{name}={here}/munge.{name.split('-')[0]}" for name in ("key-file", "socket", "pid-file", "seed-file")
        ]
        start(0, "munged", "--foreground", "--force", *files)
        wait_until(Path("munge.socket").exists)
        start(0, "slurmctld", "-D")
        for host in range(3):
            start(host, "slurmd", "-D", "-N", f"node{host}")

        def run(*words):
            return finish([network.start(0, words, variables)])[0]

        with contextlib.suppress(AssertionError):
            wait_until(lambda: run("sinfo", "--noheader", "--states=idle", "--format=%D").stdout.strip() == "3", 60)
        yield lambda *words: run("srun", "--immediate=20", *words)


def test_slurm_trains_and_predicts_on_three_nodes(srun, clicks, alone):
    flags = (*TWENTY_SGD_STEPS, *strategy("allreduce", "sharded"), "--out", "run", "--json")
    result = srun("--nodes=3", "--ntasks=6", SHOAL, "train", clicks, *flags)
    assert result.returncode == 0, result.stderr + Path("daemons.log").read_text()
    report = json.loads(result.stdout)
    assert (report["hosts"], report["workers"]) == (3, 6)
    assert srun("--nodes=3", SHOAL, "predict", "run", clicks, "--part", "rank", "--out", "parts").returncode == 0
    parts = [pd.read_csv(path).prediction for path in sorted(Path("parts").iterdir())]
    assert len(parts) == 3
    np.testing.assert_allclose(pd.concat(parts), alone, atol=1e-4, rtol=0)
