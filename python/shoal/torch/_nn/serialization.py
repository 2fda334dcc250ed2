"""Stores nested containers of tensors and plain values as a safetensors file whose metadata gives the nesting."""

import collections
import json
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from shoal._common.errors import InputError
from shoal._compat.torch import sparse_parts

_SEQUENCES = {"list": list, "tuple": tuple, "set": set}
_STORABLE = (
    *(torch.float64, torch.float32, torch.float16, torch.bfloat16),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool),
)
# The nesting is text in the file's header, which safetensors limits to 100 MB. What is large becomes a tensor of bytes.
_MOST_NUMBERS_AS_TEXT = 1024
_MOST_TEXT_IN_HEADER = 1_000_000


class _Unsaved:
    """A placeholder in a decoded state for an object that is code, or that only a pickle could have stored."""


def encode(tree: Any, strictly: bool = False) -> bytes:
    """Returns the file's bytes. An object that cannot be stored is an error if `strictly`, or else a placeholder."""
    tensors: dict[str, Tensor] = {}

    def keep(copy: Tensor, path: str) -> str:
        while path in tensors:
            path += "'"
        tensors[path] = copy
        return path

    def store(tensor: Tensor, path: str) -> str:
        # The copy unties tensors that share memory, which the format cannot express.
        return keep(tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format), path)

    def describe(value: Any, path: str) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, dict):
            items = [[describe(key, path), describe(item, f"{path}/{key}".lstrip("/"))] for key, item in value.items()]
            return {"counter" if isinstance(value, collections.Counter) else "dict": items}
        if type(value) in _SEQUENCES.values():
            return {type(value).__name__: [describe(item, f"{path}/{i}") for i, item in enumerate(value)]}
        if isinstance(value, np.ndarray) and _suits_text(value):
            return {"array": [value.dtype.name, value.tolist()]}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc" and not np.ma.is_masked(value):
            content = np.array(value, order="C").reshape(-1).view(np.uint8)
            return {"array bytes": [value.dtype.str, value.shape, keep(torch.from_numpy(content), path)]}
        if isinstance(value, Tensor) and value.is_sparse:
            return {"sparse": describe([*sparse_parts(value), list(value.shape)], path)}
        if isinstance(value, Tensor) and value.is_complex():
            return {"complex": store(torch.view_as_real(value.resolve_conj()), path)}
        if isinstance(value, Tensor) and value.layout == torch.strided and value.dtype in _STORABLE:
            return {"tensor": store(value, path)}
        if strictly:
            raise InputError(
                f"{path} is a {type(value).__name__}, but only tensors, arrays and plain values can be stored so."
                " Pass its state_dict(), or write your own files and use Checkpoint.from_directory."
            )
        return {"unsaved": type(value).__name__}

    try:
        nesting = json.dumps(describe(tree, ""))
        if len(nesting) > _MOST_TEXT_IN_HEADER:
            text = torch.frombuffer(bytearray(nesting, "ascii"), dtype=torch.uint8)
            nesting = json.dumps({"json": keep(text, "tree")})
        return safetensors.torch.save(tensors, {"tree": nesting})
    finally:
        # `describe` refers to itself, so the copies would last until the next collection of garbage.
        tensors.clear()


def _suits_text(array: Any) -> bool:
    """Returns whether JSON suits the array. It lacks complex and extended numbers, and shapes of empty arrays."""
    return bool(array.dtype.kind in "biuf" and array.itemsize <= 8 and 0 < array.size <= _MOST_NUMBERS_AS_TEXT)


def decode(data: bytes) -> Any:
    tensors = safetensors.torch.load(data)
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])

    def build(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        [(kind, content)] = node.items()
        if kind in _SEQUENCES:
            return _SEQUENCES[kind](map(build, content))
        if kind in ("dict", "counter"):
            items = {build(key): build(item) for key, item in content}
            return items if kind == "dict" else collections.Counter(items)
        if kind == "array":
            return np.array(content[1], content[0])
        if kind == "array bytes":
            dtype, shape, name = content
            return np.frombuffer(tensors[name].numpy(), dtype).reshape(shape).copy()
        if kind == "json":
            return build(json.loads(tensors[content].numpy().tobytes()))
        if kind == "sparse":
            return torch.sparse_coo_tensor(*build(content), check_invariants=True)
        if kind == "unsaved":
            return _Unsaved()
        tensor = tensors[content].clone()
        return tensor if kind == "tensor" else torch.view_as_complex(tensor)

    return build(json.loads(header["__metadata__"]["tree"]))


def load_state_into(target: Any, saved: Any) -> None:
    """Loads a decoded state dict. The target keeps its own values for whatever could not be stored."""
    target.load_state_dict(fill_unsaved(saved, target.state_dict()))


def fill_unsaved(saved: Any, fresh: Any) -> Any:
    """Returns `saved` with each placeholder replaced by the value at the same place in `fresh`."""
    if isinstance(saved, _Unsaved):
        return fresh
    if type(saved) is dict:
        others = fresh if isinstance(fresh, dict) else {}
        known = (key for key, item in saved.items() if key in others or not isinstance(item, _Unsaved))
        return {key: fill_unsaved(saved[key], others.get(key)) for key in known}
    if type(saved) in (list, tuple):
        items = fresh if isinstance(fresh, list | tuple) and len(fresh) == len(saved) else [None] * len(saved)
        return type(saved)(map(fill_unsaved, saved, items))
    return saved
