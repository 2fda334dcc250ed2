"""Builds, saves and loads a user's own module, and predicts with it."""

from __future__ import annotations

import contextlib
import copy
import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from shoal import _core
from shoal._common.checks import as_list, as_path
from shoal._common.errors import InputError
from shoal._common.reporting import reporting
from shoal._engine.losses import OutputKind
from shoal._engine.model import Model
from shoal.torch._engine.arguments import ArgumentBuilder, attach_builder
from shoal.torch._engine.libraries import with_single_rows
from shoal.torch._engine.outputs import Floats, OutputReader
from shoal.torch._engine.vocabularies import fit_to_larger_tables
from shoal.torch._nn.containers import to_device
from shoal.torch._nn.modules import device_of, evaluating
from shoal.torch._parallel.broadcast import materialize
from shoal.torch._torchrec.modules import collection_weights


def build_module(module: Any, params: Mapping[str, Any] | None) -> nn.Module:
    """Returns an instance as it is, or calls a class or function with `params`. The result must be on the CPU."""
    if isinstance(module, nn.Module) and params:
        raise InputError("module_params are for a class, but module is an instance already.")
    built = module(**(params or {})) if callable(module) and not isinstance(module, nn.Module) else module
    if not isinstance(built, nn.Module):
        raise InputError(f"module must be a built-in model or a torch.nn.Module, but is {built!r}.")
    shardable = collection_weights(built)
    for name, parameter in built.named_parameters():
        if not (parameter.is_cpu or (parameter.is_meta and name in shardable)):
            raise InputError(f"{name} is on {parameter.device}. Build the module on the CPU: use_gpu=True moves it.")
    return built


def tensors_to_save(module: nn.Module) -> dict[str, torch.Tensor]:
    state = module.state_dict()
    for name, value in state.items():
        if not isinstance(value, torch.Tensor):
            raise InputError(f"only tensors can be saved, but the module's {name!r} is a {type(value).__name__}.")
    return state


class ModuleModel(Model):
    """The `Model` for a user's own trained module, which it holds together with the preprocessing of its inputs.

    Args:
        kind: What the module returns for its label, or for each of several.
    """

    def __init__(self, module: nn.Module, builder: ArgumentBuilder, kind: OutputKind | list[OutputKind]) -> None:
        self._module = module
        self._builder = builder
        self._kind = kind
        self._lock = threading.RLock()

    @classmethod
    def restore(cls, stored: _core.StoredModule, module: nn.Module, may_grow: bool = False) -> ModuleModel:
        """Loads stored weights into the module. With `may_grow`, its tables can have more rows than the stored ones."""
        description = json.loads(stored.description)
        try:
            builder, kind = ArgumentBuilder.described(stored.inputs, description), description["output"]
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise InputError(f"{os.path.dirname(stored.weights)}: model.json is damaged: {error!r}") from None
        materialize(collection_weights(module))
        state = safetensors.torch.load_file(stored.weights)
        if may_grow:
            fit_to_larger_tables(state, module, builder)
        try:
            module.load_state_dict(state)
        except RuntimeError as error:
            raise InputError(f"{stored.weights}: the weights do not fit this module. {error}") from None
        attach_builder(module, builder)
        return cls(module.eval(), builder, kind)

    @property
    def _inputs(self) -> _core.ModuleInputs:
        return self._builder.inputs

    def _with_joins_of(self, inputs: _core.ModuleInputs) -> Model:
        model = copy.copy(self)
        model._builder, model._lock = copy.copy(self._builder), self._lock
        model._builder.inputs = inputs
        return model

    def _predict(
        self, source: _core.Source, keep: list[str], reading: Mapping[str, Any], options: _core.PredictOptions
    ) -> tuple[Floats, list[str]]:
        reader, outputs, texts = self._reader(), [], []
        forward = with_single_rows(self._module, self._module)

        def add(batch: _core.Batch) -> None:
            is_bad = np.isnan(batch.labels).reshape(len(batch.labels), -1)[:, :1]
            outputs.append(np.where(is_bad, np.float32("nan"), self._outputs(forward, batch, reader)))
            texts.extend(batch.texts)

        with self._scoring() as context:
            self._inputs.read(source, context, add, keep)
        matrix = np.concatenate(outputs or [np.empty((0, reader.width), np.float32)])
        return reader.to_predictions(matrix, reader.heads(self._inputs.schema)), texts

    def _analyze(
        self,
        source: _core.Source,
        options: _core.PredictOptions,
        reading: Mapping[str, Any],
        baseline: _core.Baseline | None,
    ) -> str:
        heads, score = self._heads_and_scorer()
        with self._scoring() as context:
            return self._inputs.analyze(source, heads, score, options, context, baseline)

    def _baseline(
        self, source: _core.Source, options: _core.PredictOptions, reading: Mapping[str, Any]
    ) -> _core.Baseline:
        heads, score = self._heads_and_scorer()
        with self._scoring() as context:
            return self._inputs.baseline(source, heads, score, options, context)

    def _heads_and_scorer(self) -> tuple[list[_core.Head], Callable[[_core.Batch], Floats]]:
        reader, forward = self._reader(), with_single_rows(self._module, self._module)
        return reader.heads(self._inputs.schema), lambda batch: reader.to_scores(self._outputs(forward, batch, reader))

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        state = tensors_to_save(self._module)
        # The copies untie tensors that share memory, which the format cannot express.
        weights = safetensors.torch.save({name: value.clone().contiguous() for name, value in state.items()})
        description = {"class": type(self._module).__qualname__, "output": self._kind, **self._builder.description}
        _core.save_module(self._builder.inputs, json.dumps(description), weights, as_path(folder), overwrite)

    def to_torch(self) -> nn.Module:
        return self._module

    def to_tensors(self, data: Any) -> dict[str, Any]:
        return self._builder.all_arguments(self._open(data, {}))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Earlier releases pickled the builder as `_feed`.
        state.setdefault("_builder", state.pop("_feed", None))
        vars(self).update(state, _lock=threading.RLock())
        attach_builder(self._module, self._builder)

    def __repr__(self) -> str:
        return f"<shoal Model: {type(self._module).__name__}>"

    @contextlib.contextmanager
    def _scoring(self) -> Iterator[_core.Context]:
        # Eval mode is the module's and not a thread's, so one thread must not end it for another.
        with self._lock, reporting() as (_, context), evaluating(self._module):
            yield context

    def _reader(self) -> OutputReader:
        return OutputReader(self._module, self._inputs.schema, as_list(self._kind))

    @torch.no_grad()
    def _outputs(self, forward: Callable[..., Any], batch: _core.Batch, reader: OutputReader) -> Floats:
        arguments = to_device(self._builder.arguments(batch), device_of(self._module))
        return reader.as_array(forward(**arguments), len(batch.labels))
