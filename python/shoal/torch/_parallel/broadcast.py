"""Copies a module's tensors between its replicas."""

import io
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from shoal import _core
from shoal._common.errors import InputError
from shoal.torch._nn.embedding import Embedding


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def pack(tensors: Mapping[str, Tensor]) -> bytes:
    stream = io.BytesIO()
    torch.save(
        {name: tensor.detach() if tensor.is_meta else tensor.detach().cpu() for name, tensor in tensors.items()}, stream
    )
    return stream.getvalue()


def unpack(packed: bytes) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = torch.load(io.BytesIO(packed), weights_only=True)
    return tensors


def assign(tensors: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    for name, value in values.items():
        if name not in tensors:
            raise InputError(f"the module gained the tensor {name!r} during training. Create it in __init__.")
        if tensors[name].is_meta and not value.is_meta:
            torch.utils.swap_tensors(tensors[name], nn.Parameter(value, tensors[name].requires_grad))  # type: ignore[no-untyped-call]
        else:
            tensors[name].data = value.to(tensors[name].device)


def materialize(tensors: Mapping[str, Tensor]) -> None:
    """Gives memory, and no values, to those on the meta device."""
    assign(tensors, {name: torch.empty_like(each, device="cpu") for name, each in tensors.items() if each.is_meta})


def start_as_rank_0(module: nn.Module, run: _core.Run) -> None:
    """Each host has made its own module, with its own random weights."""
    tables = {name: layer for name, layer in module.named_modules() if isinstance(layer, Embedding)}
    own = tensors_of(module)
    state = dict(own)
    for name, table in tables.items():
        state.update({f"{name}.seed": torch.tensor(table._seed), **table.state_dict(prefix=f"{name}.")})
    theirs = unpack(run.broadcast(pack(state) if run.rank == 0 else b""))
    if run.rank == 0:
        return
    for name in sorted({*state, *theirs}):
        if name not in state or name not in theirs or (name in own and own[name].shape != theirs[name].shape):
            raise InputError(f"the module differs from rank 0's in {name}. Build the same module on all ranks.")
    assign(own, {name: theirs[name] for name in own})
    for name, table in tables.items():
        table._restart(int(theirs[f"{name}.seed"]), theirs[f"{name}.ids"].numpy(), theirs[f"{name}.weight"].numpy())
