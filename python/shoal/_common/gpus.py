"""Finds the GPUs that this process may use, and gives each worker its own. None of this starts CUDA."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Sequence

from shoal import _core
from shoal._common.checks import require_package
from shoal._common.errors import InputError

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_HIDDEN = "SHOAL_MIG_INSTANCES"


def mig_instances() -> list[str]:
    """Returns the names of the MIG instances that this process has been given. CUDA shows it only the first."""
    names = os.environ.get(_HIDDEN) or os.environ.get(_VISIBLE, "")
    return names.split(",") if names.startswith("MIG-") else []


def visible_gpus() -> list[str]:
    """Returns this process's GPUs or MIG instances, named as in CUDA_VISIBLE_DEVICES."""
    if instances := mig_instances():
        return instances
    if importlib.util.find_spec("torch") is None:
        count = len(_core.visible_devices())
    else:
        import torch

        count = torch.cuda.device_count()
    named = os.environ.get(_VISIBLE)
    return named.split(",")[:count] if named else [str(index) for index in range(count)]


def gpu_variables(gpus: Sequence[str]) -> dict[str, str]:
    """Returns the environment variables by which a new process sees only these GPUs, in this order."""
    return {_VISIBLE: ",".join(gpus)}


def check_gpus(needed: int | None, argument: str = "use_gpu") -> None:
    """Raises if PyTorch sees no GPU, or fewer than the `argument` needs."""
    require_package("torch", "PyTorch")
    found = len(visible_gpus())
    if found == 0:
        import torch

        cause = "this build of PyTorch has no CUDA" if torch.version.cuda is None else "PyTorch finds none"
        raise InputError(f"{argument} needs a GPU, but {cause}. Check nvidia-smi and {_VISIBLE}.")
    if needed is not None and found < needed:
        what = "one for each worker" if argument == "use_gpu" else "as many as it says"
        raise InputError(f"{argument} needs {needed} GPUs on this machine, {what}, but there are {found}.")


def select_gpu(local_rank: int) -> int:
    """Returns the index of a worker's GPU. The worker must call it before it starts CUDA, which reads its choice."""
    if not (instances := mig_instances()):
        return local_rank
    os.environ.pop(_HIDDEN, None)
    os.environ[_VISIBLE] = instances[local_rank]
    return 0


def hide_mig_instances() -> None:
    """Keeps the names of any MIG instances from PyTorch until `select_gpu`, in a process that will fork workers.

    Given such names, PyTorch starts CUDA whenever a library asks whether there is a GPU.
    """
    if instances := mig_instances():
        os.environ.update({_HIDDEN: ",".join(instances), _VISIBLE: "0"})
