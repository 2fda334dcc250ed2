"""Keeps the parameters that PyTorch holds equal on all workers, by all-reduce or through parameter servers."""

from __future__ import annotations

import functools
import itertools
import marshal
from collections.abc import Iterable, Sequence

import numpy as np
import torch
import torch.distributed
from torch import Tensor

from shoal import _core
from shoal._common.errors import InputError
from shoal.torch._engine.offloaded_tables import table_weights
from shoal.torch._engine.state import TrainingState
from shoal.torch._nn.optimizers import group_of
from shoal.torch._nn.server_optimizer import ServerOptimizer


class ParameterLayout:
    """Sorts a module's parameters by how their gradients are exchanged, and registers the dense ones with the exchange.

    Under all-reduce, the `dense` gradients lie in one array, after a header with the loss and a flag for each. Of the
    `sparse` gradients, only the touched rows are sent. GPUs sum the dense gradients in PyTorch's process group instead.

    Args:
        remote_weights: The offloaded and sharded tables, which the layout leaves out.
    """

    def __init__(
        self, state: TrainingState, remote_weights: Iterable[Tensor], run: _core.Run, exchange: _core.Exchange
    ) -> None:
        module, optimizer = state.module, state.optimizer
        served = run.dense_strategy != _core.Strategy.ALL_REDUCE
        for name, layer in module.named_modules():
            if run.all_workers > 1 and getattr(layer, "max_norm", None) is not None:
                raise InputError(
                    f"{name} has a max_norm, which changes weights in forward, differently in each worker."
                )
        tables = {layer.weight for layer in table_weights(module).values() if served or getattr(layer, "sparse", False)}
        remote = set(remote_weights)
        parameters = dict(module.named_parameters()) if run.all_workers > 1 or served else {}
        trained = [each for each in parameters.values() if each.requires_grad and each not in remote]
        if served:
            trained = [each for each in trained if each.numel() and group_of(optimizer, each) is not None]
        self.frozen = {name: each for name, each in parameters.items() if not each.requires_grad}
        self.dense = [each for each in trained if each not in tables]
        self.sparse = [each for each in trained if each in tables and run.all_workers > 1]
        names = {each: name for name, each in parameters.items()}
        self.served = [names[each] for each in self.dense] if served else []
        """The names of the dense parameters, if servers hold them."""
        self.sizes = [0 if served else 1 + len(self.dense), *(each.numel() for each in self.dense)]
        self.starts = list(itertools.accumulate(self.sizes))

        self.server_optimizer = None
        self.sums_in_group = state.config.device is not None and not served and run.all_workers > 1
        if self.sums_in_group:
            exchange.sum_layers(self.sizes[0], self.starts[:1])
        elif not served:
            exchange.sum_layers(self.starts[-1], self.starts)
        else:
            self.server_optimizer = ServerOptimizer(optimizer, self.dense, "the layers", "Arch.RingAllreduce for them")
            flat = [each.detach().float().reshape(-1).numpy() for each in self.dense]
            shapes = [(name, list(each.shape)) for name, each in zip(self.served, self.dense, strict=True)]
            exchange.serve_layers(
                shapes, np.concatenate([np.empty(0, np.float32), *flat]), self.server_optimizer.options
            )

    def views(self, array: np.typing.NDArray[np.float32] | Tensor) -> list[Tensor]:
        """Returns a view of each dense parameter's part of a flat array."""
        pieces = torch.split(torch.as_tensor(array), self.sizes)[1:]
        return [piece.view(parameter.shape) for piece, parameter in zip(pieces, self.dense, strict=True)]


class GradientSync:
    """Exchanges one worker's gradients with the other workers. A backward pass comes between `begin` and `finish`."""

    def __init__(self, layout: ParameterLayout, exchange: _core.Exchange) -> None:
        self._layout = layout
        self._exchange = exchange
        self._outgoing: list[Tensor] = []

    def begin(self) -> None:
        self._array = self._exchange.fresh_gradients()
        self._outgoing = self._outgoing or self._layout.views(self._array)

    def finish(self, loss: float) -> float:
        """Sets the gradients that the worker's own optimizer must apply, and returns the loss for that optimizer."""
        for name, parameter in self._layout.frozen.items():
            if parameter.requires_grad:
                raise InputError(f"{name} was frozen when the run began, and cannot be unfrozen on several workers.")
        loss = self._exchange_dense(loss)
        if self._layout.sparse:
            _sum_sparse(self._layout.sparse, self._exchange)
        return loss

    def check_unchanged(self) -> None:
        """Raises an error if the next `pull_weights` would undo a change that the user made."""

    def pull_weights(self) -> None:
        """Copies the weights that servers hold into the module."""

    def _exchange_dense(self, loss: float) -> float:
        raise NotImplementedError

    def _send_header(self, loss: float) -> None:
        dense = self._layout.dense
        self._array[: 1 + len(dense)] = [loss, *(parameter.grad is not None for parameter in dense)]

    def _receive(self, header: np.typing.NDArray[np.float32], sums: Sequence[Tensor]) -> float:
        """Sets the summed gradients. A parameter that no worker reached gets none, as in a single process."""
        dense = self._layout.dense
        total, *reached = header[: 1 + len(dense)].tolist()
        for parameter, view, count in zip(dense, sums, reached, strict=True):
            parameter.grad = view.to(parameter.dtype) if count else None
        return float(total)

    def _send(self, index: int) -> None:
        gradient = self._layout.dense[index].grad
        if gradient is None:
            self._outgoing[index].zero_()
        else:
            self._outgoing[index].copy_(gradient.to_dense())


class AllReduceSync(GradientSync):
    """Sums the workers' gradients with the engine's all-reduce.

    With `overlaps`, the gradients of the last parameters are sent while the backward pass is still at the first.
    """

    def __init__(self, layout: ParameterLayout, exchange: _core.Exchange, overlaps: bool) -> None:
        super().__init__(layout, exchange)
        # Optimizers may change a gradient in place, so each worker takes a copy of the sums.
        self._sums = np.empty(layout.starts[-1], np.float32)
        self._incoming = layout.views(self._sums)
        self._unsent = len(layout.dense)
        self._arrived: set[int] = set()
        self._sends_early: bool | None = None
        """This is None until a backward pass has shown whether each gradient is accumulated only once."""
        for index, parameter in enumerate(layout.dense if overlaps else ()):
            hook = functools.partial(self._on_gradient, index)
            parameter.register_post_accumulate_grad_hook(hook)  # type: ignore[no-untyped-call]

    def begin(self) -> None:
        super().begin()
        self._unsent = len(self._layout.dense)
        self._arrived.clear()

    def _on_gradient(self, index: int, _: Tensor) -> None:
        if index >= self._unsent:
            raise InputError("a gradient grew after it had left for the other hosts. Run backward only once a step.")
        if index in self._arrived:
            self._sends_early = False
        self._arrived.add(index)
        while self._sends_early and self._unsent - 1 in self._arrived:
            self._unsent -= 1
            self._send(self._unsent)
            self._exchange.ready(self._layout.starts[self._unsent])

    def _exchange_dense(self, loss: float) -> float:
        for index in range(self._unsent):
            self._send(index)
        if self._sends_early is None and self._arrived:
            self._sends_early = True
        self._send_header(loss)
        self._sums[:] = self._exchange.all_reduce()
        return self._receive(self._sums, self._incoming)


class ProcessGroupSync(GradientSync):
    """Sums the gradients on the GPUs in PyTorch's process group. Only the header passes through the engine."""

    def __init__(self, layout: ParameterLayout, exchange: _core.Exchange, device: torch.device) -> None:
        super().__init__(layout, exchange)
        self._flat = torch.zeros(layout.starts[-1], device=device)
        self._outgoing = layout.views(self._flat)

    def _exchange_dense(self, loss: float) -> float:
        for index in range(len(self._outgoing)):
            self._send(index)
        self._send_header(loss)
        # The supervisor can tell who keeps the others waiting here, but not in the group.
        header = self._exchange.all_reduce()
        if self._outgoing:
            torch.distributed.all_reduce(self._flat)
        return self._receive(header, self._outgoing)


class ParameterServerSync(GradientSync):
    """Pushes a worker's dense gradients to the parameter servers, which update the weights, and pulls those back."""

    def __init__(self, layout: ParameterLayout, exchange: _core.Exchange) -> None:
        super().__init__(layout, exchange)
        self._weights = layout.views(exchange.weights())
        self._has_pulled = False

    def check_unchanged(self) -> None:
        for name, parameter, weights in zip(self._layout.served, self._layout.dense, self._weights, strict=True):
            if self._has_pulled and not torch.equal(parameter, weights.to(parameter)) and weights.isfinite().all():
                raise InputError(
                    f"{name} was changed in place, but the servers hold it. Use Arch.RingAllreduce for the layers."
                )

    def begin(self) -> None:
        self.check_unchanged()
        super().begin()
        self.pull_weights()

    @torch.no_grad()
    def pull_weights(self) -> None:
        for parameter, weights in zip(self._layout.dense, self._weights, strict=True):
            parameter.copy_(weights)
        self._has_pulled = True

    def _exchange_dense(self, loss: float) -> float:
        for index, parameter in enumerate(self._layout.dense):
            self._send(index)
            parameter.grad = None
        return loss


def make_sync(
    layout: ParameterLayout, exchange: _core.Exchange, spans_hosts: bool, device: torch.device
) -> GradientSync:
    if layout.server_optimizer:
        return ParameterServerSync(layout, exchange)
    if layout.sums_in_group:
        return ProcessGroupSync(layout, exchange, device)
    return AllReduceSync(layout, exchange, spans_hosts)


def _touched_rows(gradient: Tensor) -> tuple[bool, bytes, bytes]:
    rows = gradient.to_sparse(1).coalesce().cpu()
    return gradient.is_sparse, rows.indices().numpy().tobytes(), rows.values().float().numpy().tobytes()


def _sum_sparse(parameters: Sequence[Tensor], exchange: _core.Exchange) -> None:
    """Sums the gradients of embedding weights over all workers, of which each sends only the rows that it touched."""
    # Unlike a pickle, such a message runs no code when it is read.
    message = marshal.dumps([None if each.grad is None else _touched_rows(each.grad) for each in parameters])
    for parameter, *parts in zip(parameters, *map(marshal.loads, exchange.all_gather(message)), strict=True):
        if not any(parts):
            continue
        are_sparse, indices, values = zip(*filter(None, parts), strict=True)
        total = torch.sparse_coo_tensor(
            torch.from_numpy(np.frombuffer(bytearray().join(indices), np.int64)).unsqueeze(0),
            torch.from_numpy(np.frombuffer(bytearray().join(values), np.float32)).view(-1, parameter.shape[1]),
            parameter.shape,
            dtype=parameter.dtype,
            check_invariants=False,
        ).to(parameter.device)
        parameter.grad = total if all(are_sparse) else total.to_dense()
