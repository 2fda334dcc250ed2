"""The state of a module's training that PyTorch holds and the engine does not, for snapshots and checkpoints."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from shoal import _core
from shoal._common.errors import InputError
from shoal._compat.torch import set_buffer
from shoal._engine.stacks import OptimizerStack
from shoal._engine.training_config import TrainingConfig
from shoal.torch._engine.arguments import ArgumentBuilder
from shoal.torch._engine.objective import Objective
from shoal.torch._engine.outputs import OutputReader
from shoal.torch._engine.schedule import Schedule
from shoal.torch._engine.tasks import output_kinds
from shoal.torch._nn.optimizer_state import attributes_of, load_optimizer
from shoal.torch._nn.optimizers import group_of, make_combined, make_optimizer, parts_of
from shoal.torch._nn.random_state import RandomState, get_random_state, set_random_state
from shoal.torch._nn.serialization import decode, encode, fill_unsaved

# The keys of each optimizer's state for a parameter, in the order in which the engine stores them.
_STATE_KEYS = {
    "SGD": ("momentum_buffer",),
    "Adagrad": ("sum",),
    "FTRL": ("z", "n"),
    **dict.fromkeys(("Adam", "AdamW", "SparseAdam"), ("exp_avg", "exp_avg_sq")),
}


class TrainingState:
    """Holds a module with its loss, optimizer and scheduler, and saves and restores a worker's copy of them.

    The caller makes it once, before any worker is forked, so that a wrong argument shows at once.

    Args:
        heads: The labels' weights and scales, if they are not those of the builder's schema.
    """

    def __init__(
        self,
        module: nn.Module,
        builder: ArgumentBuilder,
        config: TrainingConfig,
        random_state: RandomState,
        heads: Sequence[_core.Head] | None = None,
    ) -> None:
        self.module, self.builder, self.config, self.random_state = module, builder, config, random_state
        schema = builder.inputs.schema
        self.outputs = OutputReader(module, schema, output_kinds(config.loss_fn, schema))
        self.objective = Objective(config.loss_fn, self.outputs, heads or schema.heads)
        self.loss_module = _as_module(self.objective.loss_fns)
        """The losses that are modules, which may have buffers."""
        with random_state.in_use():
            self.optimizer = _make_optimizer(module, config)
            self.schedule = Schedule(self.optimizer, config)
        self.unreported_loss = 0.0
        """A worker on a GPU tells the engine of a step's loss only in the next step, and keeps it here till then."""
        self._names = {parameter: name for name, parameter in module.named_parameters()}

    def save(self, leave_out: Collection[str], is_first: bool, shards: object) -> bytes:
        """Encodes a worker's state. All have the same parameters and optimizer, so only the first saves those.

        Args:
            leave_out: The names of the parameters that servers or shards hold.
            shards: This worker's parts of TorchRec's tables, if there are any.
        """
        state: dict[str, Any] = {
            "random": get_random_state(),
            "buffers": dict(self.module.named_buffers()),
            "loss": dict(self.loss_module.named_buffers()),
            "extra": {name: layer.get_extra_state() for name, layer in self._layers_with_extra_state().items()},
        }
        if self.unreported_loss:
            state["unreported_loss"] = self.unreported_loss
        if shards is not None:
            state["shards"] = shards
        if is_first:
            parameters, settings = dict(self.module.named_parameters()), self.optimizer.state_dict()
            names = self._names_by_index()
            by_name = {names.get(index, index): each for index, each in settings.pop("state").items()}
            state["parameters"] = {name: each for name, each in parameters.items() if name not in leave_out}
            state["frozen"] = [name for name, each in parameters.items() if not each.requires_grad]
            state["evaluating"] = [name for name, layer in self.module.named_modules() if not layer.training]
            state["optimizer"] = {name: each for name, each in by_name.items() if name not in leave_out}
            state.update(settings=settings, attributes=attributes_of(self.optimizer), **self.schedule.state_dict())
        return encode(state)

    @torch.no_grad()
    def restore(self, saved: list[bytes], worker: int) -> None:
        """Loads what the workers have saved. A worker that is new takes all of the first one's state."""
        state = decode(saved[0])
        if worker > 0:
            state.pop("unreported_loss", None)
        if 0 < worker < len(saved):
            state.update(decode(saved[worker]))
        for name, parameter in self.module.named_parameters():
            if isinstance(values := state["parameters"].get(name), Tensor):
                parameter.copy_(values)
            parameter.requires_grad_(name not in state["frozen"])
        _restore_buffers(self.module, state["buffers"])
        _restore_buffers(self.loss_module, state["loss"])
        for name, layer in self.module.named_modules():
            layer.training = name not in state["evaluating"]
        for name, layer in self._layers_with_extra_state().items():
            layer.set_extra_state(fill_unsaved(state["extra"][name], layer.get_extra_state()))
        indices = {name: index for index, name in self._names_by_index().items()}
        by_index = {indices.get(name, name): each for name, each in state["optimizer"].items()}
        load_optimizer(self.optimizer, {**state["settings"], "state": by_index}, state["attributes"])
        self.schedule.load_state_dict(state)
        self.unreported_loss = state.get("unreported_loss", 0.0)
        set_random_state(state["random"])

    def adapt(self, snapshot: _core.Snapshot, served: Collection[str], offloaded: Collection[str]) -> None:
        """Moves each parameter of a snapshot, with its optimizer state, to where the present strategy holds it.

        That is among the `served` dense parameters, among the `offloaded` tables, or else in the first worker's state.
        """
        parameters = dict(self.module.named_parameters())
        was_served, was_offloaded = set(snapshot.layers), set(snapshot.tables) & set(parameters)
        if (was_served, was_offloaded) == (set(served), set(offloaded)):
            return
        state = decode(snapshot.first_learner)
        for name in [*was_served.difference(served), *was_offloaded.difference(offloaded)]:
            like, kind = parameters[name], self._optimizer_kind(parameters[name])
            flat = snapshot.take_layer(name) if name in was_served else snapshot.take_table(name, len(like))
            state["parameters"][name], *vectors = torch.from_numpy(flat).view(-1, *like.shape).to(like.dtype)
            if vectors and len(vectors) == len(_STATE_KEYS.get(kind, ())):
                steps = snapshot.steps if kind == "SparseAdam" else torch.tensor(float(snapshot.steps))
                state["optimizer"][name] = {"step": steps, **dict(zip(_STATE_KEYS[kind], vectors, strict=True))}
        for name in [*set(served) - was_served, *set(offloaded) - was_offloaded]:
            own, keys = state["optimizer"].pop(name, {}), _STATE_KEYS.get(self._optimizer_kind(parameters[name]), ())
            if "row_sum" in own:
                raise InputError(
                    f"the state of row-wise Adagrad for {name} cannot move. Resume under the same strategy."
                )
            vectors = [own[key].to_dense() for key in keys if own.get(key) is not None]
            stacked = torch.stack([state["parameters"].pop(name), *vectors]).float().numpy()
            (snapshot.put_layer if name in served else snapshot.put_table)(name, stacked)
        snapshot.first_learner = encode(state)

    def _optimizer_kind(self, parameter: Tensor) -> str:
        return next((type(part).__name__ for part in parts_of(self.optimizer) if group_of(part, parameter)), "")

    def _names_by_index(self) -> dict[Any, Any]:
        """Maps the numbers by which the optimizer's state dict knows the parameters to their names."""
        parameters = (each for group in self.optimizer.param_groups for each in group["params"])
        return {index: self._names.get(each, index) for index, each in enumerate(parameters)}

    def _layers_with_extra_state(self) -> dict[str, nn.Module]:
        layers = self.module.named_modules()
        return {name: each for name, each in layers if type(each).set_extra_state is not nn.Module.set_extra_state}


def _as_module(loss_fns: Sequence[Any]) -> nn.Module:
    modules = [each if isinstance(each, nn.Module) else nn.Module() for each in loss_fns]
    return nn.ModuleList(modules) if len(modules) > 1 else modules[0]


def _make_optimizer(module: nn.Module, config: TrainingConfig) -> Any:
    optimizer = "adam" if config.optimizer is None else config.optimizer
    parameters = list(module.parameters())
    if not parameters:
        raise InputError(f"{type(module).__name__} has no parameters to train.")
    if isinstance(optimizer, torch.optim.Optimizer):
        optimized = {each for group in optimizer.param_groups for each in group["params"]}
        if config.optimizer_args or not optimized <= set(parameters):
            raise InputError(
                "an optimizer instance must be made from the module instance's parameters, and takes no optimizer_args."
            )
        return optimizer
    if isinstance(optimizer, OptimizerStack):
        return make_combined(optimizer, module)
    return make_optimizer(optimizer, parameters, config.optimizer_args)


def _restore_buffers(module: nn.Module, saved: Mapping[str, Any]) -> None:
    present = dict(module.named_buffers())
    for name, value in saved.items():
        if isinstance(value, Tensor) and name in present:
            present[name].data = value
        elif isinstance(value, Tensor):
            owner, _, attribute = name.rpartition(".")
            set_buffer(module.get_submodule(owner), attribute, value)
