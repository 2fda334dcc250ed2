"""Reaches the tensors in a batch, an output or a state, whatever containers hold them."""

import collections
import copy
import dataclasses
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

Change = Callable[[Any], Any]


def map_tensors(value: Any, change: Change) -> Any:
    """Applies `change` to each tensor and `KeyedJaggedTensor` in nested mappings, sequences and dataclasses.

    Each container keeps its type, and `value` itself stays as it was. A container of the user's own class is copied,
    not built anew, so that it keeps what its constructor would lose, such as a defaultdict's factory.
    """
    if type(value) in (dict, collections.OrderedDict):
        return type(value)((key, map_tensors(item, change)) for key, item in value.items())
    if type(value) in (list, tuple):
        return type(value)(map_tensors(item, change) for item in value)
    if hasattr(type(value), "record_stream"):
        return change(value)
    if isinstance(value, dict):
        return _with_items(value, _changes(value.items(), change))
    if isinstance(value, list | collections.deque):
        return _with_items(value, _changes(enumerate(value), change))
    if isinstance(value, tuple) and (changes := _changes(enumerate(value), change)):
        return getattr(value, "_make", type(value))([changes.get(index, item) for index, item in enumerate(value)])
    is_record = isinstance(value, types.SimpleNamespace) or dataclasses.is_dataclass(type(value))
    if is_record or isinstance(value, Mapping | collections.UserList):
        # A mapping that is no dict, such as a UserDict or a BatchEncoding, mostly keeps its entries in an attribute.
        if changes := _changes(_attributes(value).items(), change):
            return _with_attributes(value, changes)
        if isinstance(value, Mapping) and (changes := _changes(value.items(), change)):
            kind: Any = type(value)
            return kind({**value, **changes})
    return value


def to_device(value: Any, device: Any) -> Any:
    return value if str(device) == "cpu" else map_tensors(value, lambda each: each.to(device, non_blocking=True))


def upload(value: Any, device: torch.device) -> Any:
    """Starts to copy the host's tensors to the device. Only from pinned memory does that not wait for a GPU."""
    return to_device(map_tensors(value, lambda each: each.pin_memory()) if device.type == "cuda" else value, device)


def select_rows(batch: Any, rows: Tensor | slice) -> Any:
    return map_tensors(batch, lambda each: each[rows])


def count_rows(batch: Any) -> int:
    """Returns the length of the batch's first tensor. A batch without one counts as one row."""
    tensors: list[Any] = []

    def collect(tensor: Any) -> Any:
        tensors.append(tensor)
        return tensor

    map_tensors(dict(batch) if isinstance(batch, Mapping) else batch, collect)
    return next((len(each) for each in tensors if isinstance(each, Tensor) and each.dim()), 1)


def _changes(parts: Iterable[tuple[Any, Any]], change: Change) -> dict[Any, Any]:
    """Returns only the parts that come out different, so that a container without tensors need not be copied."""
    return {key: new for key, old in parts if (new := map_tensors(old, change)) is not old}


def _with_items(container: Any, changes: Mapping[Any, Any]) -> Any:
    if not changes:
        return container
    result = copy.copy(container)
    for key, item in changes.items():
        result[key] = item
    # This is a usual way to give a dict's entries the form of attributes, which a copy would undo.
    if getattr(container, "__dict__", None) is container:
        result.__dict__ = result
    return result


def _attributes(value: Any) -> dict[str, Any]:
    slots = (
        name
        for kind in type(value).__mro__
        for name, member in vars(kind).items()
        if isinstance(member, types.MemberDescriptorType) and name != "__dict__" and hasattr(value, name)
    )
    return {**getattr(value, "__dict__", {}), **{name: getattr(value, name) for name in slots}}


def _with_attributes(value: Any, changes: Mapping[str, Any]) -> Any:
    result = copy.copy(value)
    for name, item in changes.items():
        # This sets the fields of a frozen dataclass too.
        object.__setattr__(result, name, item)
    return result
