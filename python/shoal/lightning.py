"""Adapters for PyTorch Lightning inside the function of a `shoal.TorchTrainer`. They need that package."""

from __future__ import annotations

import importlib
import importlib.util
import os
import tempfile
from typing import Any

import torch

from shoal import train

_PACKAGE = "lightning.pytorch" if importlib.util.find_spec("lightning") else "pytorch_lightning"
pl: Any = importlib.import_module(_PACKAGE)
_environments: Any = importlib.import_module(f"{_PACKAGE}.plugins.environments")

__all__ = ["ReportCallback", "ShoalDDPStrategy", "ShoalEnvironment", "get_devices"]


def get_devices() -> int | list[int]:
    """Returns the value for the Trainer's `devices`, which are those of all workers on this node that it sees."""
    workers = train.get_context().get_local_world_size()
    return workers if train.get_device().type == "cpu" else list(range(min(workers, torch.cuda.device_count())))


class ShoalEnvironment(_environments.LightningEnvironment):  # type: ignore[misc]
    """Tells Lightning that Shoal has started the workers, and which rank this worker has."""

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def world_size(self) -> int:
        return train.get_context().get_world_size()

    def global_rank(self) -> int:
        return train.get_context().get_world_rank()

    def local_rank(self) -> int:
        return train.get_context().get_local_rank()

    def node_rank(self) -> int:
        return train.get_context().get_node_rank()

    def set_world_size(self, size: int) -> None:
        """Does nothing, because Shoal decides the number of workers."""

    def set_global_rank(self, rank: int) -> None:
        """Does nothing, because Shoal assigns the ranks."""

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """Accepts all settings, because each node may have any number of workers."""

    def teardown(self) -> None:
        """Does nothing, because the workers outlive the Trainer."""


class ShoalDDPStrategy(pl.strategies.DDPStrategy):  # type: ignore[misc]
    """Lightning's `DDPStrategy` for workers that Shoal has started.

    It takes the same arguments, and brings a `ShoalEnvironment`. By default it finds unused parameters.
    """

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**{"cluster_environment": ShoalEnvironment(), "find_unused_parameters": True, **arguments})
        # Lightning read the rank when it was imported, which was before this worker was forked.
        pl.utilities.rank_zero_only.rank = self.global_rank

    @property
    def root_device(self) -> torch.device:
        return torch.device(train.get_device())

    @property
    def distributed_sampler_kwargs(self) -> dict[str, Any]:
        return {"num_replicas": self.world_size, "rank": self.global_rank}


class ReportCallback(pl.Callback):  # type: ignore[misc]
    """Reports to Shoal after each epoch what Lightning has logged, with `epoch`, `step` and Lightning's checkpoint.

    Attributes:
        CHECKPOINT_NAME: The name of Lightning's file within a checkpoint.
    """

    CHECKPOINT_NAME = "checkpoint.ckpt"

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        metrics = {**trainer.callback_metrics, "epoch": trainer.current_epoch, "step": trainer.global_step}
        with tempfile.TemporaryDirectory(prefix="shoal-") as folder:
            trainer.save_checkpoint(os.path.join(folder, self.CHECKPOINT_NAME))
            train.report(metrics, train.Checkpoint(folder) if trainer.is_global_zero else None)

    @classmethod
    def last_checkpoint(cls) -> str | None:
        """Returns the file to go on from, if there is one, for the Trainer's `ckpt_path`."""
        checkpoint = train.get_checkpoint()
        return os.path.join(checkpoint.path, cls.CHECKPOINT_NAME) if checkpoint else None
