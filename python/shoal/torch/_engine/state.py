"""What a module's worker holds and the engine does not, for marks and checkpoints."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from shoal import _core
from shoal._common.errors import InputError
from shoal._compat.torch import set_buffer
from shoal.torch._engine.scheduled_optimizer import Updates
from shoal.torch._nn.optimizers import group_of, parts_of
from shoal.torch._nn.random_state import get_random_state, set_random_state
from shoal.torch._nn.serialization import decode, encode, fill_unsaved

# The optimizer's vectors, in the engine's order.
_VECTORS = {
    "SGD": ("momentum_buffer",),
    "Adagrad": ("sum",),
    "FTRL": ("z", "n"),
    **dict.fromkeys(("Adam", "AdamW", "SparseAdam"), ("exp_avg", "exp_avg_sq")),
}


def remember(
    module: nn.Module, loss_fn: object, updates: Updates, elsewhere: Collection[str], is_first: bool, shards: object
) -> bytes:
    """All workers have the same parameters and optimizer, so only the first tells those."""
    state: dict[str, Any] = {
        "random": get_random_state(),
        "buffers": dict(module.named_buffers()),
        "loss": dict(loss_fn.named_buffers()) if isinstance(loss_fn, nn.Module) else {},
        "extra": {name: layer.get_extra_state() for name, layer in _with_extra_state(module).items()},
    }
    if shards is not None:
        state["shards"] = shards
    if is_first:
        parameters = dict(module.named_parameters())
        state["parameters"] = {name: each for name, each in parameters.items() if name not in elsewhere}
        state["frozen"] = [name for name, each in parameters.items() if not each.requires_grad]
        state["evaluating"] = [name for name, layer in module.named_modules() if not layer.training]
        state.update(updates.state(leave_out=elsewhere))
    return encode(state)


def shards_in(memory: bytes) -> dict[str, Any]:
    return dict(decode(memory)["shards"])


@torch.no_grad()
def recall(module: nn.Module, loss_fn: object, updates: Updates, first: bytes, own: bytes | None) -> None:
    """A worker that is new has no state of its `own`, and takes the first one's."""
    state = decode(first)
    if own is not None and own is not first:
        state.update(decode(own))
    for name, parameter in module.named_parameters():
        if isinstance(saved := state["parameters"].get(name), Tensor):
            parameter.copy_(saved)
        parameter.requires_grad_(name not in state["frozen"])
    _recall_buffers(module, state["buffers"])
    if isinstance(loss_fn, nn.Module):
        _recall_buffers(loss_fn, state["loss"])
    for name, layer in module.named_modules():
        layer.training = name not in state["evaluating"]
    for name, layer in _with_extra_state(module).items():
        layer.set_extra_state(fill_unsaved(state["extra"][name], layer.get_extra_state()))
    updates.load(state)
    set_random_state(state["random"])


def _recall_buffers(module: nn.Module, saved: Mapping[str, Any]) -> None:
    present = dict(module.named_buffers())
    for name, value in saved.items():
        if isinstance(value, Tensor) and name in present:
            present[name].data = value
        elif isinstance(value, Tensor):
            owner, _, attribute = name.rpartition(".")
            set_buffer(module.get_submodule(owner), attribute, value)


def _with_extra_state(module: nn.Module) -> dict[str, nn.Module]:
    layers = module.named_modules()
    return {name: each for name, each in layers if type(each).set_extra_state is not nn.Module.set_extra_state}


def rearrange(
    snapshot: _core.Snapshot,
    parameters: Mapping[str, Tensor],
    optimizer: torch.optim.Optimizer,
    served: Collection[str],
    moved: Collection[str],
) -> None:
    """Moves each parameter's weights and optimizer state to where this run has it: served, moved or in PyTorch."""
    was_served, was_moved = set(snapshot.layers), set(snapshot.tables) & set(parameters)
    if (was_served, was_moved) == (set(served), set(moved)):
        return
    state = decode(snapshot.first_learner)

    def kind_for(name: str) -> str:
        return next((type(part).__name__ for part in parts_of(optimizer) if group_of(part, parameters[name])), "")

    for name in [*was_served.difference(served), *was_moved.difference(moved)]:
        like = parameters[name]
        flat = snapshot.take_layer(name) if name in was_served else snapshot.take_table(name, len(like))
        state["parameters"][name], *vectors = torch.from_numpy(flat).view(-1, *like.shape).to(like.dtype)
        kind = kind_for(name)
        if vectors and len(vectors) == len(_VECTORS.get(kind, ())):
            steps = snapshot.steps if kind == "SparseAdam" else torch.tensor(float(snapshot.steps))
            state["optimizer"][name] = {"step": steps, **dict(zip(_VECTORS[kind], vectors, strict=True))}
    for name in [*set(served) - was_served, *set(moved) - was_moved]:
        own: dict[str, Any] = state["optimizer"].pop(name, {})
        if "row_sum" in own:
            raise InputError(f"the state of row-wise Adagrad for {name} cannot move. Resume under the same strategy.")
        vectors = [own[key].to_dense() for key in _VECTORS.get(kind_for(name), ()) if own.get(key) is not None]
        stacked = torch.stack([state["parameters"].pop(name), *vectors]).float().numpy()
        (snapshot.put_layer if name in served else snapshot.put_table)(name, stacked)
    snapshot.first_learner = encode(state)
