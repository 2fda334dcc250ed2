"""`shoal predict` and `shoal recommend` on a Ray cluster, where each worker runs the command for one part."""

from __future__ import annotations

import os
from collections.abc import Callable

from shoal import _core
from shoal._common.errors import WRONG_INPUT_STATUS, InputError, ResourceError, ShoalError
from shoal._common.reporting import Reporter
from shoal._runtime.launchers.ray.connection import connect_by_flag
from shoal._runtime.launchers.ray.tasks import run_tasks


def write_parts(command: _core.ScoringCommand, reporter: Reporter) -> None:
    options = _core.TrainOptions()
    options.resources = command.resources
    parts = options.resources.workers
    _core.make_parts_folder(command.out, parts)
    cluster = connect_by_flag(command.cluster)
    run_part = _part_runner(command.worker_arguments, parts, options.resources.threads is None)
    for part, (status, node, log) in run_tasks(run_part, cluster, options, command.uses_gpu, reporter):
        if status != 0:
            cause = log.strip().rpartition("\n")[2].removeprefix("error: ") or f"it ended with status {status}."
            kind: type[ShoalError] = InputError if status == WRONG_INPUT_STATUS else ResourceError
            raise kind(f"part {part}, on {node}: {cause}")
        reporter.log(log.strip())
    names = [_core.name_of_part(part, parts) for part in range(parts)]
    if missing := sorted(set(names) - set(os.listdir(command.out))):
        raise ResourceError(
            f"{command.out}: lacks {missing[0]}, which its node has written. All must share the folder."
        )


def _part_runner(arguments: list[bytes], parts: int, takes_own_cpus: bool) -> Callable[[int], tuple[int, str, str]]:
    """Returns a function that is pickled whole, so that it can tell what is wrong with a node that lacks Shoal."""
    here = os.getcwd()

    def run_part(part: int) -> tuple[int, str, str]:
        import os
        import subprocess
        import sys

        import ray

        cpus = int(ray.get_runtime_context().get_assigned_resources()["CPU"])
        own = [f"--part={part}/{parts}", *([f"--threads={cpus}"] if takes_own_cpus else [])]
        name, *common = map(os.fsdecode, arguments)
        words = [sys.executable, "-m", "shoal", name, *own, *common]
        folder = here if os.path.isdir(here) else None
        done = subprocess.run(words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
        return done.returncode, ray.util.get_node_ip_address(), done.stderr.decode(errors="replace")

    return run_part
