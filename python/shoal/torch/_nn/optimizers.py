"""Makes and steps PyTorch optimizers, and adds those of the engine that PyTorch lacks."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from shoal._common.checks import check_names
from shoal._common.errors import InputError
from shoal._engine.optimizers import TORCH_NAMES, engine_optimizer, torch_defaults
from shoal._engine.stacks import OptimizerStack
from shoal.torch._nn.embedding import tables_of


class _RowOptimizer(Optimizer):
    """The base of the engine's optimizers in PyTorch. Given a sparse gradient, they update only the rows in it."""

    _engine_name: ClassVar[str]

    def __init__(self, params: Any, lr: float | None = None, **settings: float) -> None:
        options = engine_optimizer(self._engine_name, {"lr": lr, **settings})
        super().__init__(params, dict(options.for_tables().settings()))

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            for weights in (each for each in group["params"] if each.grad is not None):
                state = self.state[weights]
                state.update({} if state else self._initial_state(weights, group))
                gradient = weights.grad.coalesce() if weights.grad.is_sparse else weights.grad
                rows, gradient = (gradient.indices()[0], gradient.values()) if gradient.is_sparse else (..., gradient)
                own = {name: each[rows] for name, each in state.items() if name != "step"}
                weights[rows] = self._update(
                    weights[rows], gradient + group["weight_decay"] * weights[rows], own, group
                )
                for name, each in own.items():
                    state[name][rows] = each
        return loss

    def _initial_state(self, weights: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        raise NotImplementedError

    def _update(self, weights: Tensor, gradient: Tensor, state: dict[str, Tensor], group: dict[str, Any]) -> Tensor:
        """Returns the new weights, and replaces the items of `state`."""
        raise NotImplementedError


class FTRL(_RowOptimizer):
    """FTRL-Proximal (McMahan et al., 2013) as a PyTorch optimizer, which goes on from the weights that it is given.

    Args:
        lr: The paper's alpha, under either name.
        settings: `beta`, `l1`, `l2` and `weight_decay`. They are on the scale of gradients that are means over a batch.
    """

    __module__ = "shoal.optimizer"
    _engine_name = "ftrl"

    def _initial_state(self, weights: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        # As in the engine, z is stored multiplied by the learning rate.
        return {"z": torch.zeros_like(weights), "n": torch.zeros_like(weights)}

    def _update(self, weights: Tensor, gradient: Tensor, state: dict[str, Tensor], group: dict[str, Any]) -> Tensor:
        rate, before = group["lr"], state["n"]
        squares = state["n"] = before + gradient.square()
        z = torch.where(before == 0, -group["beta"] * weights, state["z"])
        z = state["z"] = z + rate * gradient - (squares.sqrt() - before.sqrt()) * weights
        result: Tensor = -nn.functional.softshrink(z, rate * group["l1"]) / (
            squares.sqrt() + group["beta"] + rate * group["l2"]
        )
        return result


class RowWiseAdagrad(_RowOptimizer):
    """A PyTorch optimizer that is Adagrad with one sum for each row: that of the mean square of its gradients.

    Args:
        settings: `eps`, `initial_accumulator_value` and `weight_decay`.
    """

    __module__ = "shoal.optimizer"
    _engine_name = "rowwise-adagrad"

    def _initial_state(self, weights: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        shape = (*weights.shape[:-1], 1) if weights.dim() > 1 else weights.shape
        return {"row_sum": weights.new_full(shape, group["initial_accumulator_value"])}

    def _update(self, weights: Tensor, gradient: Tensor, state: dict[str, Tensor], group: dict[str, Any]) -> Tensor:
        squares = gradient.square()
        sums = state["row_sum"] = state["row_sum"] + (squares.mean(-1, keepdim=True) if squares.dim() > 1 else squares)
        result: Tensor = weights - group["lr"] * gradient / (sums.sqrt() + group["eps"])
        return result


class CombinedOptimizer(Optimizer):
    """Steps several optimizers as one. It shares their groups and state, so schedulers and checkpoints see one."""

    def __init__(self, parts: Sequence[Optimizer]) -> None:
        if closed := next((part for part in parts if needs_closure(part)), None):
            raise InputError(f"{type(closed).__name__} runs the model itself, so it cannot be in an OptimizerStack.")
        shared = {key: value for key, value in parts[0].defaults.items() if all(key in each.defaults for each in parts)}
        super().__init__([group for part in parts for group in part.param_groups], shared)
        self.parts = parts
        for part in parts:
            self.state.update(part.state)
            part.state = self.state

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for part in self.parts:
            part.step()


def needs_closure(optimizer: Any) -> bool:
    """Returns whether the optimizer computes the gradients itself, perhaps several times a step, as LBFGS does."""
    # In PyTorch 2.4, a scheduler replaces the instance's `step` by a function that hides its signature.
    return _requires_closure(type(optimizer).step)


@functools.lru_cache
def _requires_closure(step: Callable[..., Any]) -> bool:
    closure = inspect.signature(step).parameters.get("closure")
    return bool(closure and closure.default is closure.empty)


def take_step(optimizer: Any, compute_gradients: Callable[[], float]) -> None:
    """Computes the gradients and applies them. `compute_gradients` returns the loss."""
    if needs_closure(optimizer):
        optimizer.step(compute_gradients)
    else:
        compute_gradients()
        optimizer.step()


def group_of(optimizer: Optimizer, parameter: Tensor) -> dict[str, Any] | None:
    return next((group for group in optimizer.param_groups if any(each is parameter for each in group["params"])), None)


def parts_of(optimizer: Optimizer) -> Sequence[Optimizer]:
    return optimizer.parts if isinstance(optimizer, CombinedOptimizer) else [optimizer]


def make_optimizer(optimizer: Any, parameters: list[nn.Parameter], arguments: Mapping[str, Any]) -> Any:
    """Makes an optimizer from a class, or from a name, which has the engine's defaults."""
    if not isinstance(optimizer, str):
        return optimizer(parameters, **arguments)
    name, arguments = optimizer.lower(), {**torch_defaults(optimizer), **arguments}
    own = {kind._engine_name: kind for kind in (FTRL, RowWiseAdagrad)}
    return (own.get(name) or getattr(torch.optim, TORCH_NAMES[name]))(parameters, **arguments)


def make_combined(stack: OptimizerStack, module: nn.Module) -> CombinedOptimizer:
    """Gives each parameter the optimizer of the longest part of its name that the stack has."""
    named = dict(module.named_parameters())
    check_names(stack._parts, sorted({each for name in named for each in _prefixes(name)}), "part of the module named")
    if own := [name for name in tables_of(module) if name in stack._parts]:
        raise InputError(f"{own[0]} is a shoal.torch table, which has its own optimizer. Pass that to the table.")
    members: dict[str | None, list[nn.Parameter]] = {}
    for name, parameter in named.items():
        members.setdefault(next((each for each in _prefixes(name) if each in stack._parts), None), []).append(parameter)
    # Parts with the same optimizer share one, as servers need them to.
    rules: list[tuple[tuple[Any, dict[str, Any]], list[nn.Parameter]]] = []
    for part, parameters in members.items():
        rule = ("adam", {}) if part is None else stack._parts[part]
        if not any(rule == other for other, _ in rules):
            rules.append((rule, []))
        next(own for other, own in rules if rule == other).extend(parameters)
    return CombinedOptimizer([make_optimizer(kind, parameters, arguments) for (kind, arguments), parameters in rules])


def _prefixes(name: str) -> Iterator[str]:
    """Yields the dotted name and the names of its parents, the longest first."""
    while name:
        yield name
        name = name.rpartition(".")[0]
