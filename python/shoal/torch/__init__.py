"""The engine's tables as PyTorch layers, and the built-in models' twins."""

# ruff: noqa: E402
from shoal._common.checks import require_package

require_package("torch", "PyTorch")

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
