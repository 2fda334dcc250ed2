"""The engine's growing embedding tables as PyTorch layers."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from shoal import _core
from shoal._common.checks import check_names
from shoal._common.errors import InputError
from shoal._engine.optimizers import table_optimizer
from shoal._engine.options import table_options
from shoal.torch._nn.loss_scaling import loss_scaling
from shoal.torch._nn.modules import named_layers

GradientSink = Callable[[Any, Any], None]
"""A function that takes an array of ids and an array of their gradients."""


class _LookUp(torch.autograd.Function):
    """Reads rows of one of the engine's tables, and hands their gradients to a sink in the backward pass."""

    @staticmethod
    def forward(
        context: Any, anchor: Tensor, table: _core.Table, ids: Any, training: bool, sink: GradientSink
    ) -> Tensor:
        context.sink, context.ids = sink, ids.reshape(-1)
        return torch.from_numpy(table.look_up(context.ids, training).reshape(*ids.shape, table.width))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, ...]:
        context.sink(context.ids, loss_scaling().unscaled(gradients[0].detach()).contiguous().numpy())
        return (None,) * 5


def look_up(
    table: _core.Table, anchor: Tensor, ids: Tensor, training: bool, sink: GradientSink | None = None
) -> Tensor:
    """Returns the rows for `ids`. The table stays on the host, and learns in training if `anchor` wants a gradient."""
    if ids.is_floating_point() or ids.is_complex():
        raise InputError(f"ids must be integers, because a float can round them, but they are {ids.dtype}.")
    own = ids.to("cpu", torch.int64, copy=True, memory_format=torch.contiguous_format).numpy()
    sink = sink or functools.partial(loss_scaling().add_gradients, table)
    rows: Tensor = _LookUp.apply(anchor if training else anchor.detach(), table, own, training, sink)
    return rows.to(ids.device)


class Embedding(nn.Module):
    """A table of vectors that needs no size: it grows as ids appear, and any 64-bit integer is an id.

    It is called with a tensor of `ids`. It has its own optimizer, which updates only the rows that a batch touched.
    Under a trainer all workers share one copy. In a plain loop, the gradients of a backward pass are applied before the
    next lookup. It does not learn in eval mode or after `requires_grad_(False)`. In eval mode, an id that training
    never saw gives zeros. Its state dict has `ids` and `weight`.

    Args:
        embedding_dim: The size of a vector.
        optimizer: One of the engine's, such as "adagrad", "adam" or "ftrl", or the class of that name.
        lr, optimizer_args: Its settings.
        init_bound: A new vector is uniform between this and its negative.
        seed: With the id, it determines a new vector. By default it is drawn from PyTorch's generator.
        admit_after, table_cap, evict, table_precision: As a trainer has them for a built-in model.
    """

    _sink: GradientSink | None = None
    """If it is set, this function gets the gradients in place of the table."""

    def __init__(
        self,
        embedding_dim: int,
        *,
        optimizer: Any = "adagrad",
        lr: float | None = None,
        optimizer_args: Mapping[str, Any] | None = None,
        init_bound: float = 0.01,
        seed: int | None = None,
        admit_after: int | None = None,
        table_cap: int | None = None,
        evict: str | None = None,
        table_precision: str = "fp32",
    ) -> None:
        super().__init__()
        if not isinstance(embedding_dim, int) or not 1 <= embedding_dim <= 65536:
            raise InputError(f"embedding_dim must be a whole number from 1 to 65,536, but is {embedding_dim!r}.")
        self.embedding_dim = embedding_dim
        self._optimizer = optimizer, {**(optimizer_args or {}), **({} if lr is None else {"lr": lr})}
        self._init_bound = init_bound
        self._policy = admit_after, table_cap, evict, table_precision
        self._seed = int(torch.randint(2**62, ())) if seed is None else seed
        self._table = self._empty_table()
        # This empty parameter represents the rows: while it wants a gradient, autograd records each lookup.
        self._anchor = nn.Parameter(torch.empty(0))

    @classmethod
    def from_pretrained(cls, ids: Tensor, weight: Tensor, freeze: bool = True, **options: Any) -> "Embedding":
        """Makes a table that has a row of `weight` for each of `ids`."""
        if weight.dim() != 2 or ids.shape != weight.shape[:1] or ids.is_floating_point():
            shapes = f"{tuple(ids.shape)} and {tuple(weight.shape)}"
            raise InputError(f"there must be an integer id for each row of a matrix, but the shapes are {shapes}.")
        table = cls(weight.shape[1], **options)
        table.load_state_dict({"ids": ids, "weight": weight})
        return table.requires_grad_(not freeze)

    @property
    def num_rows(self) -> int:
        """The number of ids that have been trained."""
        return self._table.rows()

    def forward(self, ids: Tensor) -> Tensor:
        return look_up(self._table, self._anchor, ids, self.training, self._sink)

    def extra_repr(self) -> str:
        return f"{self.embedding_dim}, rows={self.num_rows}"

    def _empty_table(self) -> _core.Table:
        # Scalers must be watched from before the first loss that a table has a part in.
        loss_scaling()
        optimizer, policy = table_optimizer(*self._optimizer), table_options(*self._policy)
        return _core.Table(self.embedding_dim, self._seed, self._init_bound, optimizer, policy)

    def _reset(self, seed: int, ids: Any, weight: Any) -> None:
        """Replaces the table by one with these rows and no optimizer state."""
        self._seed = seed
        self._table = self._empty_table()
        self._table.set_rows(ids, weight)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        ids, weight = map(torch.from_numpy, self._table.get_rows())
        order = ids.argsort()
        destination[prefix + "ids"], destination[prefix + "weight"] = ids[order], weight[order]

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        keys = [prefix + "ids", prefix + "weight"]
        if absent := [key for key in keys if key not in state_dict]:
            missing_keys += absent
            return
        ids, weight = (state_dict[key].detach().cpu() for key in keys)
        if weight.shape != (ids.numel(), self.embedding_dim):
            error_msgs.append(
                f"{keys[1]} has the shape {tuple(weight.shape)}, not {(ids.numel(), self.embedding_dim)}."
            )
        else:
            self._table.set_rows(ids.long().contiguous().numpy(), weight.float().contiguous().numpy())

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_table": self._table.get_rows(), "_sink": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_policy": (None, None, None, "fp32"), **state})
        self._reset(self._seed, *state["_table"])


class EmbeddingBag(Embedding):
    """An `Embedding` that pools bags of ids.

    It is called with `ids`, `offsets` and `per_sample_weights`, as `nn.EmbeddingBag` is.

    Args:
        mode: "sum", "mean" or "max".
        include_last_offset: Whether `offsets` ends with the number of ids.
        options: As for `Embedding`.
    """

    def __init__(
        self, embedding_dim: int, *, mode: str = "mean", include_last_offset: bool = False, **options: Any
    ) -> None:
        check_names([mode], ("sum", "mean", "max"), "mode")
        super().__init__(embedding_dim, **options)
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(self, ids: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        rows = super().forward(ids.reshape(-1))
        positions = torch.arange(ids.numel(), device=ids.device).view(ids.shape)
        return nn.functional.embedding_bag(
            positions,
            rows,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
        )


def tables_of(module: nn.Module) -> dict[str, _core.Table]:
    """Returns the engine's table behind each of the module's `Embedding` layers, by the layer's name."""
    return {name: layer._table for name, layer in named_layers(module, Embedding).items()}
