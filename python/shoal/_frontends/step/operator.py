"""The class that users override to change what a `StepTrainer`'s workers do with their batches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from shoal._common.errors import InputError
from shoal._frontends.step.averages import NUM_SAMPLES, weighted_means
from shoal.torch._nn.containers import map_tensors
from shoal.torch._nn.modules import call_module, target_like

_STEPS_BETWEEN_WAITS = 64


class TrainingOperator:
    """Trains and validates on the batches of one worker of a `StepTrainer`. Override any of its public methods.

    A backward pass ends with the gradients of the whole batch, if each worker's loss is the mean over its rows.

    Attributes:
        config: This worker's copy of the trainer's `config`.
        models: Wrappers of the created models, each of which is the `module` of its wrapper.
        optimizers, schedulers: Lists of what their creators returned.
        criterion: What `loss_creator` returned.
        train_loader, validation_loader: The loaders from `data_creator`.
        device, world_rank, world_size: This worker's device and rank, and the number of workers.
        scaler: The gradient scaler, which is enabled with `precision="fp16"`.
        global_step: The number of training batches so far.
        rows: The rows of the present batch. With 0, it is a placeholder for a worker without rows, and has no effect.
    """

    config: dict[str, Any]
    models: list[Any]
    optimizers: list[Any]
    schedulers: list[Any]
    criterion: Any
    train_loader: Any
    validation_loader: Any
    device: torch.device
    world_rank: int
    world_size: int
    scaler: torch.amp.GradScaler
    global_step: int
    rows: int
    _last_loss = math.nan

    @property
    def model(self) -> Any:
        """The first of the `models`."""
        return self.models[0]

    @property
    def optimizer(self) -> Any:
        """The first of the `optimizers`."""
        return self.optimizers[0]

    @property
    def scheduler(self) -> Any:
        """The first of the `schedulers`, or None."""
        return self.schedulers[0] if self.schedulers else None

    def setup(self, config: dict[str, Any]) -> None:
        """Runs once in each worker, after the attributes have been set. By default it does nothing."""

    def train_epoch(self, iterator: Iterator[Any], info: dict[str, Any]) -> dict[str, Any]:
        """Returns the means of `train_batch`'s metrics, weighted by rows, with `num_samples`."""
        return weighted_means(_read_late(self._metrics_of_batches(self.train_batch, iterator, info)))

    def train_batch(self, batch: Any, batch_info: dict[str, Any]) -> dict[str, Any]:
        """Trains on `(*features, target)`, or on a dict with the target at `config["label_column"]` or "label".

        It takes one step, and returns `train_loss`.
        """
        loss = self._loss(*self._forward(batch, "train_batch"))
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        torch.autograd.backward(self.scaler.scale(loss))
        for optimizer in self.optimizers:
            self.scaler.step(optimizer)
        self.scaler.update()
        # A number on a GPU stays there, because reading it would wait for the step.
        return {"train_loss": loss.item() if loss.is_cpu else loss.detach().reshape(())}

    def validate(self, val_iterator: Iterator[Any], info: dict[str, Any]) -> dict[str, Any]:
        """Returns the means of `validate_batch`'s metrics, weighted by rows. It runs in eval mode and without
        gradients.
        """
        return weighted_means(self._metrics_of_batches(self.validate_batch, val_iterator, info))

    def validate_batch(self, batch: Any, batch_info: dict[str, Any]) -> dict[str, Any]:
        """Gives `val_loss`, and `val_accuracy` if the targets are classes."""
        output, target = self._forward(batch, "validate_batch")
        metrics = {"val_loss": self._loss(output, target).item()}
        if isinstance(output, Tensor) and output.dim() == 2 and output.shape[1] > 1 and target.dim() == 1:
            metrics["val_accuracy"] = (output.argmax(1) == target).float().mean().item()
        return metrics

    def state_dict(self) -> Any:
        """Returns any further state to save, and to restore after a failure. Only rank 0's is kept."""
        return None

    def load_state_dict(self, state_dict: Any) -> None:
        """Restores what `state_dict` returned."""

    def _metrics_of_batches(self, method: Any, batches: Iterable[Any], info: Mapping[str, Any]) -> Iterator[Any]:
        for index, batch in enumerate(batches):
            metrics = method(batch, {**info, "batch_idx": index, "global_step": self.global_step})
            if isinstance(metrics, Mapping | None):
                metrics = {NUM_SAMPLES: self.rows, **(metrics or {}), **({} if self.rows else {NUM_SAMPLES: 0})}
                self._last_loss = metrics.get("train_loss", metrics.get("loss", math.nan))
            yield metrics

    def _forward(self, batch: Any, method: str) -> tuple[Any, Any]:
        """Returns the model's output and the target, for the default of the named method."""
        if len(self.models) > 1:
            raise InputError(f"with several models, subclass TrainingOperator and override {method}.")
        if isinstance(batch, Mapping):
            features, label = dict(batch), self.config.get("label_column", "label")
            if label not in features:
                raise InputError(f'a batch has no {label!r}, but {", ".join(features)}. Set config["label_column"].')
            target = features.pop(label)
            return call_module(self.model, list(features.values()) if len(features) == 1 else features), target
        if not isinstance(batch, list | tuple) or len(batch) < 2:
            raise InputError("a batch must be (*features, target) or a dict. For any other, override train_batch.")
        return call_module(self.model, batch[:-1]), batch[-1]

    def _loss(self, output: Any, target: Any) -> Tensor:
        if not callable(self.criterion):
            raise InputError("pass a loss_creator that returns one loss, or override train_batch and validate_batch.")
        loss: Tensor = self.criterion(output, target_like(output, target))
        return loss


def _read_late(records: Iterator[Any]) -> Iterator[Any]:
    """Yields the metrics of batches many at a time, with the values that their numbers had."""
    copies = (map_tensors(each, _copy_of_number) for each in records)
    while several := list(itertools.islice(copies, _STEPS_BETWEEN_WAITS)):
        yield from several


def _copy_of_number(value: Any) -> Any:
    return value.detach().clone() if getattr(value, "ndim", None) == 0 else value
