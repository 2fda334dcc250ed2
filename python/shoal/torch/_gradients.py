"""Sums a module's gradients over the workers."""

import pickle

import torch
from torch import Tensor, nn

from shoal import _core
from shoal._errors import InputError


class Layout:
    """Which gradients travel how. The dense ones lie in one array, followed by a flag for each, and then the loss."""

    def __init__(self, module: nn.Module, workers: int) -> None:
        sparse = {
            id(layer.weight)
            for layer in module.modules()
            if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.sparse
        }
        for name, layer in module.named_modules():
            if workers > 1 and getattr(layer, "max_norm", None) is not None:
                raise InputError(
                    f"{name} has a max_norm, which changes weights in forward, differently in each worker."
                )
        parameters = dict(module.named_parameters()) if workers > 1 else {}
        trained = [each for each in parameters.values() if each.requires_grad]
        self.frozen = {name: each for name, each in parameters.items() if not each.requires_grad}
        self.dense = [each for each in trained if id(each) not in sparse]
        self.sparse = [each for each in trained if id(each) in sparse]
        self.sizes = [*(each.numel() for each in self.dense), len(self.dense) + 1]


class GradientSum:
    """One worker's end of the exchange."""

    def __init__(self, layout: Layout, exchange: _core.Exchange, rank: int) -> None:
        self._layout = layout
        self._exchange = exchange
        self._rank = rank
        self._sums = torch.from_numpy(exchange.sums())
        # Optimizers may change a gradient in place, so each worker takes a copy of the sums.
        self._copy = torch.empty_like(self._sums)
        self._outgoing, outgoing_tail = self._views(torch.from_numpy(exchange.input(rank)))
        self._incoming, incoming_tail = self._views(self._copy)
        self._outgoing_tail, self._incoming_tail = outgoing_tail.numpy(), incoming_tail.numpy()

    def __call__(self, loss: float) -> float:
        """Replaces each gradient, and `loss`, with the sum over the workers.

        A parameter that no worker's rows reached is left without a gradient, as it would be in one process.
        """
        dense = self._layout.dense
        for name, parameter in self._layout.frozen.items():
            if parameter.requires_grad:
                raise InputError(f"{name} was frozen when the run began, and cannot be unfrozen on several workers.")
        for parameter, view in zip(dense, self._outgoing, strict=True):
            if parameter.grad is None:
                view.zero_()
            else:
                view.copy_(parameter.grad.to_dense())
        self._outgoing_tail[:] = [*(parameter.grad is not None for parameter in dense), loss]
        self._exchange.all_reduce(self._rank)
        self._copy.copy_(self._sums)
        *reached, total = self._incoming_tail.tolist()
        for parameter, view, count in zip(dense, self._incoming, reached, strict=True):
            parameter.grad = view.to(parameter.dtype) if count else None
        if self._layout.sparse:
            self._sum_sparse()
        return float(total)

    def _views(self, array: Tensor) -> tuple[list[Tensor], Tensor]:
        *pieces, tail = torch.split(array, self._layout.sizes)
        return [piece.view(parameter.shape) for piece, parameter in zip(pieces, self._layout.dense, strict=True)], tail

    def _sum_sparse(self) -> None:
        """Only the rows that were touched travel."""
        mine = [None if each.grad is None else each.grad.to_sparse(1).coalesce() for each in self._layout.sparse]
        message = pickle.dumps(
            [None if each is None else (each.indices().numpy(), each.values().float().numpy()) for each in mine]
        )
        everyones = map(pickle.loads, self._exchange.all_gather(self._rank, message))
        for parameter, *posts in zip(self._layout.sparse, *everyones, strict=True):
            if parts := [post for post in posts if post is not None]:
                indices = torch.cat([torch.from_numpy(part[0]) for part in parts], 1)
                values = torch.cat([torch.from_numpy(part[1]) for part in parts]).to(parameter.dtype)
                parameter.grad = torch.sparse_coo_tensor(indices, values, parameter.shape, check_invariants=False)
