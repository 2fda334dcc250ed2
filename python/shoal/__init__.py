"""Instant distributed training of click-through-rate models.

The public API is what `__all__` names, here and in each module whose name has no leading underscore. Importing this
package loads neither NumPy nor PyTorch, so `StepTrainer` and `TrainingOperator`, which are public too, are loaded when
they are first named.
"""

import importlib
from typing import TYPE_CHECKING

from shoal import (
    _core,
    _old_pickles,
    callbacks,
    data,
    heterogeneous,
    model,
    optimizer,
    preprocessing,
    train,
    tune,
    util,
)
from shoal._common.errors import (
    DivergedError,
    InputError,
    NotFoundError,
    ResourceError,
    ShoalError,
    ShoalWarning,
    WorkerError,
)
from shoal._data.config import DataConfig, DatasetConfig
from shoal._engine.model import Model
from shoal._frontends.dummy_trainer import DummyTrainer
from shoal._frontends.function.trainers import DataParallelTrainer, TorchTrainer
from shoal._frontends.loading import load
from shoal._frontends.predictor import BatchPredictor
from shoal._frontends.results import Result, Results
from shoal._runtime.scaling import ScalingConfig
from shoal.callbacks import Callback
from shoal.environ import environ_validate
from shoal.inputs import DenseFeat, SparseFeat
from shoal.trainer import NeuralNetTrainer

__all__ = [
    "BatchPredictor",
    "Callback",
    "DataConfig",
    "DataParallelTrainer",
    "DatasetConfig",
    "DenseFeat",
    "DivergedError",
    "DummyTrainer",
    "InputError",
    "Model",
    "NeuralNetTrainer",
    "NotFoundError",
    "ResourceError",
    "Result",
    "Results",
    "ScalingConfig",
    "ShoalError",
    "ShoalWarning",
    "SparseFeat",
    "TorchTrainer",
    "WorkerError",
    "callbacks",
    "data",
    "environ_validate",
    "heterogeneous",
    "load",
    "model",
    "optimizer",
    "preprocessing",
    "train",
    "tune",
    "util",
]

__version__: str = _core.version()
_old_pickles.install()

_MODULES = ("lightning", "sklearn", "torch", "transformers")
_HOMES = {"StepTrainer": "shoal._frontends.step.trainer", "TrainingOperator": "shoal._frontends.step.operator"}

if TYPE_CHECKING:
    from shoal import lightning as lightning
    from shoal import sklearn as sklearn
    from shoal import torch as torch
    from shoal import transformers as transformers
    from shoal._frontends.step.operator import TrainingOperator as TrainingOperator
    from shoal._frontends.step.trainer import StepTrainer as StepTrainer
else:

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return importlib.import_module(f"shoal.{name}")
        if name in _HOMES:
            return getattr(importlib.import_module(_HOMES[name]), name)
        raise AttributeError(f"module 'shoal' has no attribute {name!r}")
