"""Describes several optimizers or losses as one argument of a trainer, without importing PyTorch."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Mapping
from typing import Any

from shoal._common.checks import check_names
from shoal._common.errors import InputError


class OptimizerStack:
    """A trainer's `optimizer` that gives each named part of the model its own.

    `OptimizerStack(wide=("ftrl", {"l1": 1e-4}), deep="adam")`. An optimizer is a name or a class, perhaps paired with
    its arguments. The parts of a built-in model are "wide", "embedding" and "deep". Those of a module are the names of
    its submodules and parameters, of which the longest that fits counts. What is not named has the default optimizer.

    Args:
        entries: Parts in Enscale's form, `dict(cls=..., args=..., model_key=...)`. For a built-in model, "wide_model"
            is the wide part and "deep_model" the other two.
    """

    __module__ = "shoal.optimizer"

    def __init__(self, *entries: Mapping[str, Any], **parts: Any) -> None:
        self._parts: dict[str, tuple[Any, dict[str, Any]]] = {}
        for entry in entries:
            _check_entry(entry, "OptimizerStack", ("cls", "model_key"), ("args",))
            self._add(entry["model_key"], entry["cls"], entry.get("args"))
        for name, given in parts.items():
            self._add(name, *(given if isinstance(given, tuple) and len(given) == 2 else (given, None)))
        if not self._parts:
            raise InputError('OptimizerStack needs a part, as in OptimizerStack(wide="ftrl").')

    def _add(self, name: str, optimizer: Any, arguments: Any) -> None:
        if name in self._parts:
            raise InputError(f"OptimizerStack names the part {name!r} twice.")
        if not (isinstance(optimizer, str) or callable(optimizer)) or not isinstance(arguments or {}, Mapping):
            raise InputError(f"the optimizer of {name!r} must be a name or a class, or a pair of that and a dict.")
        self._parts[name] = optimizer, dict(arguments or {})

    def _builtin_parts(self) -> dict[str, tuple[Any, dict[str, Any]]]:
        longer = {"wide_model": ("wide",), "deep_model": ("embedding", "deep")}
        check_names(self._parts, ("wide", "embedding", "deep", *longer), "part of a built-in model named")
        parts = {part: self._parts[name] for name in longer if name in self._parts for part in longer[name]}
        return {**parts, **{name: each for name, each in self._parts.items() if name not in longer}}

    def __repr__(self) -> str:
        return f"OptimizerStack({', '.join(f'{name}={each!r}' for name, each in self._parts.items())})"


class LossFnStack:
    """A trainer's `loss_fn` that is a weighted sum: `LossFnStack(dict(fn=nn.BCELoss(), weight=0.8), ...)`.

    Args:
        entries: Each is a dict with a loss `fn`, which must be a mean over the rows, and perhaps a `weight`. With
            `output`, it gets that item of a module's tuple or dict. The first entry is for the first item, which is the
            prediction.
    """

    __module__ = "shoal.optimizer"

    def __init__(self, *entries: Mapping[str, Any]) -> None:
        self.reduction = "mean"
        self._terms: list[tuple[Any, float, Any]] = []
        for entry in entries:
            _check_entry(entry, "LossFnStack", ("fn",), ("weight", "output"))
            loss_fn, weight = entry["fn"]() if isinstance(entry["fn"], type) else entry["fn"], entry.get("weight", 1)
            if not callable(loss_fn) or getattr(loss_fn, "reduction", "mean") != "mean":
                raise InputError(f"each fn of a LossFnStack must be a loss that gives a mean, but one is {loss_fn!r}.")
            if not isinstance(weight, int | float):
                raise InputError(f"each weight of a LossFnStack must be a number, but one is {weight!r}.")
            self._terms.append((loss_fn, weight, entry.get("output")))
        if not self._terms:
            raise InputError("LossFnStack needs a loss.")

    def __call__(self, output: Any, target: Any) -> Any:
        first = next(iter(output)) if isinstance(output, Mapping) else 0
        if self._terms[0][2] not in (None, first):
            raise InputError(f"the output {first!r} is what a model predicts, so a LossFnStack must name it first.")
        total = 0
        for loss_fn, weight, item in self._terms:
            own = output if item is None else output[item]
            labels = target.reshape(own.shape) if own.numel() == target.numel() else target
            if self.reduction == "none":
                total += weight * without_reduction(loss_fn)(own, labels).reshape(len(target), -1).mean(1)
            else:
                total += weight * loss_fn(own, labels)
        return total

    def _losses_of_prediction(self) -> list[Any]:
        """Returns the losses that apply to the output which the model predicts."""
        return [loss_fn for loss_fn, _, item in self._terms if item == self._terms[0][2]]


def without_reduction(loss_fn: Any) -> Any:
    """Returns a loss that gives each row's value, or `loss_fn` itself if it has no `reduction`."""
    if hasattr(loss_fn, "reduction"):
        loss_fn = copy.copy(loss_fn)
        loss_fn.reduction = "none"
    elif "reduction" in inspect.signature(loss_fn).parameters:
        return functools.partial(loss_fn, reduction="none")
    return loss_fn


def _check_entry(entry: Any, stack: str, needed: tuple[str, ...], optional: tuple[str, ...]) -> None:
    if isinstance(entry, Mapping):
        check_names(entry, (*needed, *optional), f"{stack} key")
    if not isinstance(entry, Mapping) or not set(needed) <= set(entry):
        raise InputError(f"each entry of {stack} must be a dict with {' and '.join(needed)}, but one is {entry!r}.")
