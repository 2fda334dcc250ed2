"""The adapter that runs skorch's callbacks in an estimator's workers."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shoal import train
from shoal._compat.skorch import initialize_with, replace_methods
from shoal._engine.callback_list import CallbackList
from shoal.sklearn._network import Inputs, Network
from shoal.sklearn._plan import Plan
from shoal.torch._nn.containers import select_rows
from shoal.torch._nn.schedulers import scheduler_warning
from shoal.torch._nn.serialization import fill_unsaved

Named = Sequence[tuple[str, Any]]
_CACHES = ("y_preds_", "y_trues_")
_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_grad_computed")


class SkorchCallbacks(CallbackList):
    """Fires the events of an estimator's training loop on skorch's callbacks, with the arguments that those expect.

    Each worker has its own copies, which all see whole batches. Without callbacks, this class does not need skorch.
    """

    def __init__(self, network: Network, optimizer: Any, plan: Plan, inputs: Inputs, targets: Tensor) -> None:
        self._inputs, self._targets = inputs, targets
        self.history, callbacks = plan.history, plan.skorch_callbacks
        self.wants_to_stop = False
        # These are the same on all ranks, which must make the same exchanges.
        self._overridden = {hook for _, each in callbacks for hook in _BATCH_HOOKS if _overrides(each, hook)}
        self._has_any = bool(callbacks)
        is_first = train.get_context().get_world_rank() == 0
        self._named = [(name, each) for name, each in callbacks if is_first or not _only_writes(each)]
        super().__init__(each for _, each in self._named)
        if not callbacks:
            return
        import skorch

        self.history = skorch.history.History(plan.history)
        self._net = _net_of(network, optimizer, plan, not targets.is_floating_point(), is_first)
        vars(self._net).update(history_=self.history, callbacks_=list(self._named))
        whole = skorch.dataset.Dataset(_as_skorch(inputs), targets)
        subsets = [torch.utils.data.Subset(whole, each.tolist()) for each in (plan.train_rows, plan.valid_rows)]
        self._datasets = {"dataset_train": subsets[0], "dataset_valid": subsets[1] or None}
        for callback in self._callbacks:
            callback.initialize()

    def __bool__(self) -> bool:
        return self._has_any

    @property
    def follows_batches(self) -> bool:
        """Whether any callback handles an event of a batch, and so may ask to stop after any step."""
        return bool(self._overridden)

    @property
    def wants_outputs(self) -> bool:
        return "on_batch_end" in self._overridden

    def notify(self, hook: str, rows: Tensor | None = None, **arguments: Any) -> None:
        """Fires one of skorch's events with the data that it takes. `rows` are the indices of the batch, if any."""
        if not self._callbacks or (hook in _BATCH_HOOKS and hook not in self._overridden):
            return
        if rows is not None:
            arguments["batch"] = _as_skorch(select_rows(self._inputs, rows)), self._targets[rows]
        elif hook.startswith("on_epoch"):
            arguments.update(self._datasets)
        else:
            arguments.update(X=_as_skorch(self._inputs), y=self._targets)
        if hook == "on_grad_computed":
            arguments["named_parameters"] = list(self._net.get_all_learnable_params())
        self.wants_to_stop |= self.fire(hook, arguments)

    def _call(self, callback: Any, event: str, *arguments: Any) -> bool:
        try:
            getattr(callback, event)(self._net, **arguments[0])
        except KeyboardInterrupt:
            # That is how skorch's callbacks ask to stop. A real Ctrl-C goes to the caller, never to a worker's thread.
            return True
        return False

    def scheduler_advice(self, epochs: int) -> list[str]:
        """Returns warnings about skorch's `LRScheduler`s, which have made their schedulers once training has begun."""
        by_epoch = (each for each in self._callbacks if getattr(each, "step_every", None) == "epoch")
        remedy = 'step_every="batch" to its LRScheduler'
        advice = (scheduler_warning(getattr(each, "lr_scheduler_", None), remedy, epochs) for each in by_epoch)
        return list(filter(None, advice))

    def state(self) -> dict[str, Any]:
        """Returns what each callback has learned, by its name, for a checkpoint."""
        return {name: _state_of(callback) for name, callback in self._named}

    def load(self, states: Mapping[str, Any]) -> None:
        load_callbacks(self._named, states)


def load_callbacks(callbacks: Named, states: Mapping[str, Any]) -> None:
    """Gives the callbacks what `SkorchCallbacks.state` has returned."""
    for name, callback in callbacks:
        fresh = _state_of(callback)
        saved = fill_unsaved(states.get(name, fresh), fresh)
        callback.__dict__.update(saved["values"])
        for key in saved["objects"].keys() & fresh["objects"].keys():
            getattr(callback, key).load_state_dict(saved["objects"][key])


def _state_of(callback: Any) -> dict[str, Any]:
    learned = {key: value for key, value in vars(callback).items() if key.endswith("_") and key not in _CACHES}
    objects = {key for key, value in learned.items() if hasattr(value, "state_dict") and not isinstance(value, type)}
    return {
        "values": {key: value for key, value in learned.items() if key not in objects},
        "objects": {key: learned[key].state_dict() for key in objects},
    }


def _overrides(callback: Any, hook: str) -> bool:
    import skorch

    return getattr(type(callback), hook) is not getattr(skorch.callbacks.Callback, hook)


def _only_writes(callback: Any) -> bool:
    """Returns whether the callback only prints or writes files, so that rank 0 alone should have it."""
    kinds = type(callback).__mro__
    is_logger = any(kind.__module__ == "skorch.callbacks.logging" and kind.__name__ != "EpochTimer" for kind in kinds)
    return is_logger or any(kind.__name__ in ("Checkpoint", "TrainEndCheckpoint") for kind in kinds)


def _as_skorch(inputs: Inputs) -> Any:
    return inputs[0] if isinstance(inputs, list) and len(inputs) == 1 else inputs


def _net_of(network: Network, optimizer: Any, plan: Plan, is_classifier: bool, is_first: bool) -> Any:
    """Wraps the worker's objects in a net of skorch's own, whose classes are the indices of the estimator's."""
    import skorch

    kind = skorch.NeuralNetClassifier if is_classifier else skorch.NeuralNetRegressor
    net = kind(
        network.module,
        optimizer=type(optimizer),
        lr=optimizer.param_groups[0].get("lr"),
        max_epochs=plan.epochs,
        batch_size=plan.batch_size,
        verbose=int(is_first and plan.options["verbose"]),
        device=train.get_device(),
        **({"classes": np.arange(max(network.width, 2))} if is_classifier else {}),
    )

    def infer(x: Any) -> Tensor:
        x = skorch.utils.to_tensor(x, net.device)
        return network.forward(x if isinstance(x, dict | list) else [x])

    def predict_proba(X: Any) -> Any:
        return network.predictions(torch.cat(list(net.forward_iter(X))))

    initialize_with(net, network.module, network.criterion or torch.nn.Identity(), optimizer)
    replace_methods(net, infer=infer, predict_proba=predict_proba, get_loss=functools.partial(_loss, network))
    return net


def _loss(network: Network, y_pred: Tensor, y_true: Any, *others: Any, **more: Any) -> Tensor:
    return network.loss(y_pred, torch.as_tensor(y_true, device=y_pred.device))
