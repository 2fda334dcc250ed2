"""The engine's tables as PyTorch layers, and the built-in models' twins. They need PyTorch."""

# ruff: noqa: E402
from shoal._common.checks import require_package

require_package("torch", "PyTorch")

from shoal.torch._nn.embedding import Embedding, EmbeddingBag
from shoal.torch._nn.twin import TWINS
from shoal.torch._torchrec.modules import table_configs

# The twins come from the engine's catalog. For type checkers, the build writes them into a stub beside this file.
globals().update({kind.__name__: kind for kind in TWINS.values()})
__all__ = ["Embedding", "EmbeddingBag", "table_configs"]
__all__ += [kind.__name__ for kind in TWINS.values()]
