"""A trainer's arguments about updates, and which optimizer they give the embedding tables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from shoal._engine.optimizers import dense_equivalent
from shoal._engine.stacks import OptimizerStack

_DEFAULT_FOR_TABLES = "adagrad"


@dataclass(frozen=True)
class TrainingConfig:
    """The arguments of a `NeuralNetTrainer` that say how the weights are updated, and on which kind of device."""

    loss_fn: Any = None
    optimizer: Any = None
    optimizer_args: Mapping[str, Any] = field(default_factory=dict)
    sparse_optimizer: Any = None
    sparse_optimizer_args: Mapping[str, Any] = field(default_factory=dict)
    scheduler: Any = None
    scheduler_args: Mapping[str, Any] = field(default_factory=dict)
    scheduler_interval: str | None = None
    """None means that the user has not chosen, and the scheduler advances after each epoch."""
    device: str | None = None
    """The kind of device that each worker gets one of, such as "cuda". None means the host's cores."""
    precision: str = "fp32"
    compile: bool | str | None = None
    """Whether the engine is to train the user's module: True, False, "auto", or None for a hint in place of that."""

    @property
    def has_sparse_optimizer(self) -> bool:
        return self.sparse_optimizer is not None or bool(self.sparse_optimizer_args)

    def optimizer_of_tables(self) -> tuple[Any, Mapping[str, Any]]:
        """Returns the tables' optimizer and its arguments. As in PyTorch, one `optimizer` serves the whole model."""
        if self.sparse_optimizer is not None:
            return dense_equivalent(self.sparse_optimizer), self.sparse_optimizer_args
        if isinstance(self.optimizer, OptimizerStack | None):
            return _DEFAULT_FOR_TABLES, self.sparse_optimizer_args
        return dense_equivalent(self.optimizer), {**self.optimizer_args, **self.sparse_optimizer_args}

    def optimizer_of_moved_tables(self) -> tuple[Any, Mapping[str, Any]]:
        """Returns the same for a module's tables on shards or servers, unless those follow the module's optimizer.

        They may lack that optimizer, so `sparse_optimizer_args` alone are the default's.
        """
        return self.sparse_optimizer or _DEFAULT_FOR_TABLES, self.sparse_optimizer_args
