"""Training a built-in model in PyTorch, for the features that the engine lacks."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from torch import nn

from shoal import _core
from shoal._common.reporting import warn
from shoal._engine.ctr import Builtin
from shoal._engine.losses import default_loss, losses_by_label, output_kind
from shoal._engine.model import Model
from shoal._engine.observer import Observer
from shoal._engine.stacks import OptimizerStack
from shoal._engine.training_config import TrainingConfig
from shoal._frontends.builtin_model import BuiltinModel
from shoal._frontends.engine_adapter import EngineAdapter
from shoal.torch._engine.arguments import ArgumentBuilder
from shoal.torch._engine.state import TrainingState
from shoal.torch._engine.trainable import ModuleTrainable
from shoal.torch._engine.twins import twin_of, with_weights_of
from shoal.torch._nn.random_state import RandomState


class TwinAdapter(EngineAdapter):
    """Trains a built-in model as its twin, which is the same network as a PyTorch module.

    The twin starts from the engine's initial weights, and the result is a built-in model again. `lack` names the
    feature for which the engine could not train the model itself.
    """

    def __init__(self, model: Builtin, config: TrainingConfig, seed: int, lack: str) -> None:
        super().__init__(model)
        self._title = type(model).__name__
        self._config = config
        self._seed = seed
        self._lack = lack
        self._trainable: ModuleTrainable | None = None

    def fit(self, run: _core.Run, data: _core.TrainingData, observer: Observer) -> str | None:
        # All hosts make these together, and one may be new.
        initial, builder = run.initial_builtin(data), self.argument_builder(run, data)
        self._warn_of_padded_lists(run, data, observer)
        if self._trainable is None:
            if self._config.device:
                observer.log(f"model    {self._title}'s PyTorch twin, on GPUs, because the engine lacks {self._lack}")
            else:
                warn(f"the engine lacks {self._lack}, so {self._title}'s PyTorch twin trains instead, which is slower.")
            self._trainable = self._make_trainable(initial, builder)
        return self._trainable.fit(run, data, observer)

    def result(self, run: _core.Run) -> Model:
        return BuiltinModel(self._trained())

    def _make_trainable(self, initial: _core.Model, builder: ArgumentBuilder) -> ModuleTrainable:
        config = self._config
        parts = config.optimizer._builtin_parts() if isinstance(config.optimizer, OptimizerStack) else {}
        twin = twin_of(initial, "wide" in parts)
        heads = initial.heads
        losses = _losses(config.loss_fn, heads)
        as_logits = [
            i for i, head in enumerate(heads) if head.task == "multiclass" or output_kind(losses[i]) == "logit"
        ]
        vars(twin)["forward"] = functools.partial(twin._predictions, as_logits=as_logits)
        config = dataclasses.replace(config, loss_fn=losses if len(heads) > 1 else losses[0])
        if parts:
            own = {name: parts.get(_part_of(name), ("adam", {})) for name, _ in twin.named_parameters()}
            config = dataclasses.replace(config, optimizer=OptimizerStack(**own))
        trained = self._trained = functools.partial(with_weights_of, twin, initial)
        return ModuleTrainable(
            TrainingState(twin, builder, config, RandomState(self._seed), heads),
            save=lambda folder, overwrite: trained().save(folder, overwrite),
            load=lambda folder: twin.load_state_dict(twin_of(_core.Model.load(folder), "wide" in parts).state_dict()),
        )


def _losses(loss_fn: Any, heads: Sequence[_core.Head]) -> list[Any]:
    """Returns each label's loss. Where the user has named none, it is the engine's."""

    def default(task: str) -> Any:
        if not task.endswith("binary"):
            return default_loss(task)
        # With one binary label, checkpoints have recorded that there is no loss_fn.
        return nn.BCEWithLogitsLoss() if len(heads) > 1 else None

    given = losses_by_label(loss_fn, [head.label for head in heads])
    return [default(head.task) if loss is None else loss for head, loss in zip(heads, given, strict=True)]


def _part_of(parameter: str) -> str:
    return "wide" if "wide." in parameter else "embedding" if parameter.startswith("table.") else "deep"
