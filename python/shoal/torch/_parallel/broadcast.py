"""Copies a module's tensors between its replicas."""

import io
from collections.abc import Mapping

import torch
import torch.distributed as dist
from torch import Tensor, nn

from shoal import _core
from shoal._common.errors import InputError
from shoal.torch._nn.embedding import Embedding
from shoal.torch._nn.modules import named_layers, named_tensors
from shoal.torch._parallel.collectives import all_gather_object


def pack(tensors: Mapping[str, Tensor]) -> bytes:
    stream = io.BytesIO()
    torch.save({name: each.detach() if each.is_meta else each.detach().cpu() for name, each in tensors.items()}, stream)
    return stream.getvalue()


def unpack(packed: bytes) -> dict[str, Tensor]:
    return dict(torch.load(io.BytesIO(packed), weights_only=True))


def assign(tensors: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    """Replaces the data of each named tensor, and keeps the objects that optimizers and hooks refer to."""
    for name, value in values.items():
        if name not in tensors:
            raise InputError(f"the module gained the tensor {name!r} during training. Create it in __init__.")
        if tensors[name].is_meta and not value.is_meta:
            torch.utils.swap_tensors(tensors[name], nn.Parameter(value, tensors[name].requires_grad))  # type: ignore[no-untyped-call]
        else:
            tensors[name].data = value.to(tensors[name].device)


def materialize(tensors: Mapping[str, Tensor]) -> None:
    """Gives uninitialized memory to the tensors that are on the meta device."""
    assign(tensors, {name: torch.empty_like(each, device="cpu") for name, each in tensors.items() if each.is_meta})


def broadcast_between_hosts(module: nn.Module, run: _core.Run) -> None:
    """Gives each host of the engine's run rank 0's weights, because each has built its module with its own."""
    tables, tensors, rows = named_layers(module, Embedding), named_tensors(module), dict[str, Tensor]()
    for name, table in tables.items():
        rows.update({f"{name}.seed": torch.tensor(table._seed), **table.state_dict(prefix=f"{name}.")})
    first = unpack(run.broadcast(pack({**tensors, **rows}) if run.rank == 0 else b""))
    if run.rank == 0:
        return
    _require_same_shapes(_shapes(tensors), _shapes({name: first[name] for name in first if name not in rows}))
    assign(tensors, {name: first[name] for name in tensors})
    for name, table in tables.items():
        table._reset(int(first[f"{name}.seed"]), first[f"{name}.ids"].numpy(), first[f"{name}.weight"].numpy())


@torch.no_grad()
def broadcast_in_group(module: nn.Module) -> None:
    """Gives each worker in PyTorch's process group rank 0's weights, in place."""
    tensors = named_tensors(module)
    for name, tensor in tensors.items():
        if nn.parameter.is_lazy(tensor):
            raise InputError(f"{name} has no shape yet. Call the module once before it is prepared.")
        if tensor.is_complex() and tensor.requires_grad:
            raise InputError(f'{name} is complex, which only parallel_strategy="ddp" can average.')
    _require_same_shapes(_shapes(tensors), all_gather_object(_shapes(tensors))[0])
    for tensor in (each for each in tensors.values() if each.numel()):
        values = tensor.detach().contiguous()
        dist.broadcast(values.view(-1).view(torch.uint8), 0)
        if not tensor.is_contiguous():
            tensor.copy_(values)
    for table in named_layers(module, Embedding).values():
        state = [(table._seed, *table._table.get_rows())]
        dist.broadcast_object_list(state, 0)
        table._reset(*state[0])


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(each.shape) for name, each in tensors.items()}


def _require_same_shapes(own: Mapping[str, object], first: Mapping[str, object]) -> None:
    if differing := [name for name in [*own, *first] if own.get(name) != first.get(name)]:
        raise InputError(f"the module differs from rank 0's in {differing[0]}. Build the same module on all ranks.")
