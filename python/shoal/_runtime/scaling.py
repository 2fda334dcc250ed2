"""The public class that sizes the worker group of a user's own loop."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from shoal._common.checks import as_dict, check_names
from shoal._common.errors import InputError


@dataclass(frozen=True)
class ScalingConfig:
    """Says how many workers a training function gets, and which resources each of them has.

    Args:
        num_workers: A number, or the least and the most.
        use_gpu: Gives each worker one GPU.
        resources_per_worker: Such as `{"CPU": 4}`, which are each one's threads. By default the workers share this
            machine's cores.
    """

    num_workers: int | tuple[int, int] = 1
    use_gpu: bool = False
    resources_per_worker: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        resources = as_dict("resources_per_worker", self.resources_per_worker)
        check_names(resources, ("CPU", "GPU"), "resource")
        gpus = resources.get("GPU", int(self.use_gpu))
        if gpus != int(self.use_gpu):
            raise InputError(f"a worker has one GPU with use_gpu=True, and otherwise none, but 'GPU' is {gpus!r}.")

    @classmethod
    def _of(cls, given: Any) -> ScalingConfig:
        """Makes one from a dict, from None, or from Ray's own class of this name."""
        names = [field.name for field in fields(cls)]
        if given is None or isinstance(given, Mapping):
            check_names(given or {}, names, "scaling_config key")
            return cls(**(given or {}))
        if not all(hasattr(given, name) for name in names):
            raise InputError(
                f'scaling_config must be a ScalingConfig or a dict such as {{"num_workers": 2}}: {given!r}.'
            )
        return cls(*(getattr(given, name) for name in names))

    @property
    def _threads(self) -> Any:
        cpus = (self.resources_per_worker or {}).get("CPU")
        return int(cpus) if isinstance(cpus, float) and cpus.is_integer() else cpus
