"""Clips the gradients that PyTorch applies, as the engine clips its own."""

import torch
from torch import nn

from shoal import _core
from shoal.torch._engine.offloaded_tables import table_weights


@torch.no_grad()
def clip_gradients(module: nn.Module, clip: _core.ClipOptions) -> None:
    """Limits the norm of all dense gradients together and of each row of a table, and then each value."""
    tables = {id(layer.weight) for layer in table_weights(module).values()}
    parameters = [each for each in module.parameters() if each.grad is not None and each.numel()]
    if clip.norm is not None:
        nn.utils.clip_grad_norm_([each for each in parameters if id(each) not in tables], clip.norm)
    for parameter in parameters:
        assert parameter.grad is not None
        if parameter.grad.is_sparse:
            parameter.grad = parameter.grad.coalesce()
        values = parameter.grad.values() if parameter.grad.is_sparse else parameter.grad
        if clip.norm is not None and id(parameter) in tables:
            values *= (clip.norm / (values.norm(dim=1, keepdim=True) + 1e-6)).clamp(max=1)
        if clip.value is not None:
            values.clamp_(-clip.value, clip.value)
