"""An optimizer for each part of a model, a sum of losses, and two optimizers for PyTorch, which alone need it.

For a built-in model, the names "ftrl" and "rowwise-adagrad" do without `FTRL` and `RowWiseAdagrad`.
"""

from typing import TYPE_CHECKING, Any

from shoal._engine.stacks import LossFnStack, OptimizerStack

__all__ = ["FTRL", "LossFnStack", "OptimizerStack", "RowWiseAdagrad"]

if TYPE_CHECKING:
    from shoal.torch._nn.optimizers import FTRL, RowWiseAdagrad
else:

    def __getattr__(name: str) -> Any:
        if name in __all__:
            from shoal.torch._nn import optimizers

            return getattr(optimizers, name)
        raise AttributeError(f"module 'shoal.optimizer' has no attribute {name!r}")
