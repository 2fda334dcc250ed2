"""Saves and restores an optimizer exactly, which `state_dict` and `load_state_dict` alone do not."""

from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from shoal.torch._nn.serialization import load_state_into


def attributes_of(optimizer: Any) -> dict[str, Any]:
    """Returns the optimizer's own numbers, such as a count of steps, and the states of the optimizers it wraps."""
    return {
        name: [value.state_dict(), attributes_of(value)] if isinstance(value, Optimizer) else value
        for name, value in vars(optimizer).items()
        if isinstance(value, int | float | Optimizer)
    }


def load_optimizer(optimizer: Any, saved: dict[str, Any], attributes: dict[str, Any]) -> None:
    """Restores a state dict and the result of `attributes_of`."""
    for name, value in attributes.items():
        if isinstance(value, list):
            load_optimizer(getattr(optimizer, name), *value)
        elif isinstance(value, int | float):
            vars(optimizer)[name] = value

    # Loading replaces the groups and the state, to which other objects may refer.
    groups, state = optimizer.param_groups, optimizer.state
    load_state_into(optimizer, saved)
    for group, loaded in zip(groups, optimizer.param_groups, strict=True):
        group.update(loaded)
    state.update(optimizer.state)
    vars(optimizer).update(param_groups=groups, state=state)

    # Loading also converts each tensor to its parameter's type.
    for index, parameter in enumerate(each for group in groups for each in group["params"]):
        own = saved["state"].get(index)
        if isinstance(own, dict) and parameter in state:
            state[parameter].update({key: value for key, value in own.items() if isinstance(value, Tensor)})
