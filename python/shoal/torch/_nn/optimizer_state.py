"""What an optimizer's state dict leaves out, and what loading one changes."""

from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from shoal.torch._nn.serialization import fill_unsaved


def attributes_of(optimizer: Any) -> dict[str, Any]:
    """Its own numbers, such as a count of steps, and the optimizers that it wraps."""
    return {
        name: [value.state_dict(), attributes_of(value)] if isinstance(value, Optimizer) else value
        for name, value in vars(optimizer).items()
        if isinstance(value, int | float | Optimizer)
    }


def load_optimizer(optimizer: Any, saved: dict[str, Any], attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        if isinstance(value, list):
            load_optimizer(getattr(optimizer, name), *value)
        elif isinstance(value, int | float):
            vars(optimizer)[name] = value

    # Others may refer to the groups and the state, which loading replaces.
    groups, state = optimizer.param_groups, optimizer.state
    optimizer.load_state_dict(fill_unsaved(saved, optimizer.state_dict()))
    for group, loaded in zip(groups, optimizer.param_groups, strict=True):
        group.update(loaded)
    state.update(optimizer.state)
    vars(optimizer).update(param_groups=groups, state=state)

    # It also gives each tensor its parameter's type.
    for index, parameter in enumerate(each for group in groups for each in group["params"]):
        own = saved["state"].get(index)
        if isinstance(own, dict) and parameter in state:
            state[parameter].update({key: value for key, value in own.items() if isinstance(value, Tensor)})
