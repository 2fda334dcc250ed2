"""The engine's tables as PyTorch layers, and the built-in models' twins."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError("This needs PyTorch. Install it, or Shoal's extra named torch.", name="torch")

from shoal.torch._nn.embedding import Embedding, EmbeddingBag
from shoal.torch._nn.networks import DLRM, FM, FNN, LR, PNN, DCNv2, DeepFM, WideAndDeep
from shoal.torch._torchrec.modules import table_configs

__all__ = [
    "DLRM",
    "FM",
    "FNN",
    "LR",
    "PNN",
    "DCNv2",
    "DeepFM",
    "Embedding",
    "EmbeddingBag",
    "WideAndDeep",
    "table_configs",
]
