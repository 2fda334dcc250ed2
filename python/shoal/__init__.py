"""Instant distributed training for recommendation models. `TorchTrainer` and `StepTrainer` need PyTorch.

The public API is what `__all__` names, here and in each module whose name has no leading underscore. Importing this
package is quick, and loads neither NumPy nor PyTorch, because the parts that need PyTorch or start worker groups are
loaded when they are first named. Among those are `StepTrainer` and `TrainingOperator`, which are public too.
"""

import importlib
from typing import TYPE_CHECKING

from shoal import _core, _old_pickles, callbacks, data, heterogeneous, model, optimizer, preprocessing, train, util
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
from shoal._frontends.captured_model import capture
from shoal._frontends.dummy_trainer import DummyTrainer
from shoal._frontends.loading import load
from shoal._frontends.predictor import BatchPredictor
from shoal._frontends.results import Result, Results
from shoal._frontends.serving import serve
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
    "capture",
    "data",
    "environ_validate",
    "heterogeneous",
    "load",
    "model",
    "optimizer",
    "preprocessing",
    "serve",
    "train",
    "tune",
    "util",
]

__version__: str = _core.version()
_old_pickles.install()

_LAZY_MODULES = ("lightning", "mlflow", "sklearn", "torch", "transformers", "tune")
_LAZY_CLASSES = {
    "DataParallelTrainer": "shoal._frontends.function.trainers",
    "StepTrainer": "shoal._frontends.step.trainer",
    "TorchTrainer": "shoal._frontends.function.trainers",
    "TrainingOperator": "shoal._frontends.step.operator",
}

if TYPE_CHECKING:
    from shoal import lightning as lightning
    from shoal import mlflow as mlflow
    from shoal import sklearn as sklearn
    from shoal import torch as torch
    from shoal import transformers as transformers
    from shoal import tune
    from shoal._frontends.function.trainers import DataParallelTrainer, TorchTrainer
    from shoal._frontends.step.operator import TrainingOperator as TrainingOperator
    from shoal._frontends.step.trainer import StepTrainer as StepTrainer
else:

    def __getattr__(name: str) -> object:
        if name in _LAZY_MODULES:
            return importlib.import_module(f"shoal.{name}")
        if name in _LAZY_CLASSES:
            return getattr(importlib.import_module(_LAZY_CLASSES[name]), name)
        raise AttributeError(f"module 'shoal' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
