"""Where training runs."""

from typing import Any

from shoal import _core
from shoal._errors import InputError
from shoal._reporting import warn

__all__ = ["environ_validate"]

_cpus: int | None = None


def environ_validate(
    n_cpus: int | None = None, n_gpus: int = 0, cluster_endpoint: str | None = None, **ray_init_args: Any
) -> None:
    """Sets up local training, at once. Calling it is optional.

    Args:
        n_cpus: The cores that workers share from now on. By default, all that this process may use.
        n_gpus: Must be 0.
        cluster_endpoint: Must be None.
        ray_init_args: Passed over, because local training starts no Ray.
    """
    global _cpus
    if cluster_endpoint is not None or n_gpus:
        raise InputError(
            "this version has no Ray and no GPUs, so cluster_endpoint and n_gpus cannot be set. For several hosts,"
            " start the script under torchrun or Slurm."
        )
    if n_cpus is not None and (not isinstance(n_cpus, int) or n_cpus < 1):
        raise InputError(f"n_cpus must be a whole number, at least 1, but is {n_cpus!r}.")
    if ray_init_args:
        warn(f"local training starts no Ray, so {', '.join(ray_init_args)} has no effect.")
    if n_cpus is not None and n_cpus > _core.usable_cores():
        warn(f"n_cpus is {n_cpus}, but this process may use only {_core.usable_cores()}. Shoal uses those.")
    _cpus = n_cpus


def most_cores() -> int | None:
    return _cpus


def cores() -> int:
    usable = _core.usable_cores()
    return min(_cpus or usable, usable)
