"""The adapter for Hugging Face Transformers inside the function of a `shoal.TorchTrainer`. It needs that package."""

from __future__ import annotations

import os
from typing import Any

import torch.distributed
from transformers import TrainerCallback

from shoal import train

__all__ = ["ReportCallback"]


class ReportCallback(TrainerCallback):  # type: ignore[misc]
    """Reports a Transformers Trainer's latest logs and its checkpoint to Shoal, whenever it saves and at its end."""

    def __init__(self) -> None:
        self._metrics: dict[str, Any] = {}

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **others: Any) -> None:
        self._metrics.update(logs or {})

    def on_save(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        folder = os.path.join(args.output_dir, f"checkpoint-{state.global_step}")
        # Each rank adds its random generators to its node's folder.
        torch.distributed.barrier()
        has_files = state.is_local_process_zero and os.path.isdir(folder)
        self._report(state, train.Checkpoint(folder) if has_files else None)

    def on_train_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self._report(state, None)

    @staticmethod
    def last_checkpoint() -> str | None:
        """Returns the folder to go on from, if there is one, for the Trainer's `resume_from_checkpoint`."""
        checkpoint = train.get_checkpoint()
        return checkpoint.path if checkpoint else None

    def _report(self, state: Any, checkpoint: train.Checkpoint | None) -> None:
        train.report({**self._metrics, "epoch": state.epoch, "step": state.global_step}, checkpoint)
