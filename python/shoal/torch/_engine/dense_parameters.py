"""A module's dense parameters, kept in step by all-reduce or on servers."""

from __future__ import annotations

import functools
import itertools
import marshal
from collections.abc import Collection, Sequence

import numpy as np
import torch
import torch.distributed
from torch import Tensor, nn

from shoal import _core
from shoal._common.errors import InputError
from shoal.torch._engine.offloaded_tables import table_weights
from shoal.torch._nn.optimizers import group_of
from shoal.torch._nn.server_optimizer import ServerOptimizer


class Layout:
    """Which parameters travel how. It adds the dense ones to the exchange, before the workers start.

    Under all-reduce their gradients lie in one array, after the loss and a flag for each. Of the `sparse` ones, only
    the rows that were touched travel. Devices sum the gradients in PyTorch's process group instead.
    """

    def __init__(
        self,
        module: nn.Module,
        optimizer: torch.optim.Optimizer,
        moved: Collection[Tensor],
        run: _core.Run,
        exchange: _core.Exchange,
        on_devices: bool,
    ) -> None:
        served = run.dense_strategy != _core.Strategy.ALL_REDUCE
        for name, layer in module.named_modules():
            if run.all_workers > 1 and getattr(layer, "max_norm", None) is not None:
                raise InputError(
                    f"{name} has a max_norm, which changes weights in forward, differently in each worker."
                )
        tables = {
            id(layer.weight) for layer in table_weights(module).values() if served or getattr(layer, "sparse", False)
        }
        gone = set(map(id, moved))
        parameters = dict(module.named_parameters()) if run.all_workers > 1 or served else {}
        trained = [each for each in parameters.values() if each.requires_grad and id(each) not in gone]
        if served:
            trained = [each for each in trained if each.numel() and group_of(optimizer, each) is not None]
        self.frozen = {name: each for name, each in parameters.items() if not each.requires_grad}
        self.dense = [each for each in trained if id(each) not in tables]
        self.sparse = [each for each in trained if id(each) in tables and run.all_workers > 1]
        names = {id(each): name for name, each in parameters.items()}
        self.served = [names[id(each)] for each in self.dense] if served else []
        self.sizes = [0 if served else 1 + len(self.dense), *(each.numel() for each in self.dense)]
        self.starts = list(itertools.accumulate(self.sizes))

        self.rule = (
            ServerOptimizer(optimizer, self.dense, "the layers", "Arch.RingAllreduce for them") if served else None
        )
        self.sums_in_group = on_devices and not served and run.all_workers > 1
        if self.sums_in_group:
            exchange.sum_layers(self.sizes[0], self.starts[:1])
        elif self.rule is None:
            exchange.sum_layers(self.starts[-1], self.starts)
        else:
            flat = [each.detach().float().reshape(-1).numpy() for each in self.dense]
            shapes = [(name, list(each.shape)) for name, each in zip(self.served, self.dense, strict=True)]
            exchange.serve_layers(shapes, np.concatenate([np.empty(0, np.float32), *flat]), self.rule.options)

    def views(self, array: np.typing.NDArray[np.float32] | Tensor) -> list[Tensor]:
        """Of each dense parameter's place."""
        pieces = torch.split(torch.as_tensor(array), self.sizes)[1:]
        return [piece.view(parameter.shape) for piece, parameter in zip(pieces, self.dense, strict=True)]


class Layers:
    """One worker's end of the exchange. A backward pass comes between `begin` and `finish`."""

    def __init__(self, layout: Layout, exchange: _core.Exchange) -> None:
        self._layout = layout
        self._exchange = exchange
        self._outgoing: list[Tensor] = []

    def begin(self) -> None:
        self._array = self._exchange.fresh_gradients()
        self._outgoing = self._outgoing or self._layout.views(self._array)

    def finish(self, loss: float) -> float:
        """Leaves the optimizer the gradients that are still its own to apply, and returns the loss to give it."""
        for name, parameter in self._layout.frozen.items():
            if parameter.requires_grad:
                raise InputError(f"{name} was frozen when the run began, and cannot be unfrozen on several workers.")
        loss = self._exchange_dense(loss)
        if self._layout.sparse:
            _sum_sparse(self._layout.sparse, self._exchange)
        return loss

    def check(self) -> None:
        """Throws if the next `refresh` would undo a change that the user made."""

    def refresh(self) -> None:
        """Gives the module the weights that the exchange has."""

    def _exchange_dense(self, loss: float) -> float:
        raise NotImplementedError

    def _send_header(self, loss: float) -> None:
        dense = self._layout.dense
        self._array[: 1 + len(dense)] = [loss, *(parameter.grad is not None for parameter in dense)]

    def _receive(self, header: np.typing.NDArray[np.float32], sums: Sequence[Tensor]) -> float:
        """A parameter that no worker's rows reached is left without a gradient, as it would be in one process."""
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


class SummedLayers(Layers):
    """With `overlaps`, the last parameters' gradients leave while the backward pass is still at the first."""

    def __init__(self, layout: Layout, exchange: _core.Exchange, overlaps: bool) -> None:
        super().__init__(layout, exchange)
        # Optimizers may change a gradient in place, so each worker takes a copy of the sums.
        self._sums = np.empty(layout.starts[-1], np.float32)
        self._incoming = layout.views(self._sums)
        self._unsent = len(layout.dense)
        self._arrived: set[int] = set()
        self._sends_early: bool | None = None
        """None until a backward pass has shown whether each gradient comes in one piece."""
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


class GroupLayers(Layers):
    """The gradients stay on the devices. Only the loss and the flags pass through the exchange."""

    def __init__(self, layout: Layout, exchange: _core.Exchange) -> None:
        super().__init__(layout, exchange)
        self._flat = torch.zeros(layout.starts[-1], device=layout.dense[0].device if layout.dense else None)
        self._outgoing = layout.views(self._flat)

    def begin(self) -> None:
        self._array = self._exchange.fresh_gradients()

    def _exchange_dense(self, loss: float) -> float:
        for index in range(len(self._outgoing)):
            self._send(index)
        self._send_header(loss)
        # The supervisor can tell who keeps the others waiting here, but not in the group.
        header = self._exchange.all_reduce()
        if self._outgoing:
            torch.distributed.all_reduce(self._flat)
        return self._receive(header, self._outgoing)


class ServedLayers(Layers):
    def __init__(self, layout: Layout, exchange: _core.Exchange) -> None:
        super().__init__(layout, exchange)
        self._weights = layout.views(exchange.weights())
        self._is_fresh = False

    def check(self) -> None:
        for name, parameter, weights in zip(self._layout.served, self._layout.dense, self._weights, strict=True):
            if self._is_fresh and not torch.equal(parameter, weights.to(parameter)) and weights.isfinite().all():
                raise InputError(
                    f"{name} was changed in place, but the servers hold it. Use Arch.RingAllreduce for the layers."
                )

    def begin(self) -> None:
        self.check()
        super().begin()
        self.refresh()

    @torch.no_grad()
    def refresh(self) -> None:
        for parameter, weights in zip(self._layout.dense, self._weights, strict=True):
            parameter.copy_(weights)
        self._is_fresh = True

    def _exchange_dense(self, loss: float) -> float:
        for index, parameter in enumerate(self._layout.dense):
            self._send(index)
            parameter.grad = None
        return loss


def make_layers(layout: Layout, exchange: _core.Exchange, spans_hosts: bool) -> Layers:
    if layout.rule:
        return ServedLayers(layout, exchange)
    return GroupLayers(layout, exchange) if layout.sums_in_group else SummedLayers(layout, exchange, spans_hosts)


def _touched_rows(gradient: Tensor) -> tuple[bool, bytes, bytes]:
    rows = gradient.to_sparse(1).coalesce().cpu()
    return gradient.is_sparse, rows.indices().numpy().tobytes(), rows.values().float().numpy().tobytes()


def _sum_sparse(parameters: Sequence[Tensor], exchange: _core.Exchange) -> None:
    # Unlike a pickle, such a message runs no code when it is read.
    message = marshal.dumps([None if each.grad is None else _touched_rows(each.grad) for each in parameters])
    for parameter, *posts in zip(parameters, *map(marshal.loads, exchange.all_gather(message)), strict=True):
        if not any(posts):
            continue
        are_sparse, indices, values = zip(*filter(None, posts), strict=True)
        total = torch.sparse_coo_tensor(
            torch.from_numpy(np.frombuffer(bytearray().join(indices), np.int64)).unsqueeze(0),
            torch.from_numpy(np.frombuffer(bytearray().join(values), np.float32)).view(-1, parameter.shape[1]),
            parameter.shape,
            dtype=parameter.dtype,
            check_invariants=False,
        ).to(parameter.device)
        parameter.grad = total if all(are_sparse) else total.to_dense()
