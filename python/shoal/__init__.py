"""Instant distributed training of click-through-rate models.

The public API is what `__all__` names, here and in each module whose name has no leading underscore. Importing this
package loads neither NumPy nor PyTorch.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from shoal import _core, callbacks, data, heterogeneous, model, optimizer, preprocessing, train, util
from shoal._data_config import DataConfig, DatasetConfig
from shoal._dummy import DummyTrainer
from shoal._errors import (
    DivergedError,
    InputError,
    NotFoundError,
    ResourceError,
    ShoalError,
    ShoalWarning,
    WorkerError,
)
from shoal._loading import load
from shoal._models import Model
from shoal._predictor import BatchPredictor
from shoal.callbacks import Callback
from shoal.environ import environ_validate
from shoal.inputs import DenseFeat, SparseFeat
from shoal.trainer import NeuralNetTrainer, Results

__all__ = [
    "BatchPredictor",
    "Callback",
    "DataConfig",
    "DatasetConfig",
    "DenseFeat",
    "DivergedError",
    "DummyTrainer",
    "InputError",
    "Model",
    "NeuralNetTrainer",
    "NotFoundError",
    "ResourceError",
    "Results",
    "ShoalError",
    "ShoalWarning",
    "SparseFeat",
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
    "util",
]

__version__: str = _core.version()

if TYPE_CHECKING:
    from shoal import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        if name == "torch":
            return importlib.import_module("shoal.torch")
        raise AttributeError(f"module 'shoal' has no attribute {name!r}")
