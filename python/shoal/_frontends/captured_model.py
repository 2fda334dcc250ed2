"""A user's module as a model of the engine, which predicts without PyTorch and without the module's code."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from shoal import _core
from shoal._common.errors import InputError
from shoal._engine.model import Model
from shoal._engine.pickling import files_of, load_files
from shoal._frontends.builtin_model import BuiltinModel

if TYPE_CHECKING:
    import torch

    from shoal._engine.heads import Floats


class CapturedModel(BuiltinModel):
    """A captured module's graph and weights, and perhaps the `module` itself with the same weights."""

    def __init__(self, engine: _core.Model, module: torch.nn.Module | None = None) -> None:
        super().__init__(engine)
        self._module = module

    @classmethod
    def restore(
        cls, engine: _core.Model, module: torch.nn.Module, folder: str, may_grow: bool = False
    ) -> CapturedModel:
        """Gives the module the model's weights. With `may_grow`, its tables can have more rows than the model's."""
        from shoal.torch._capture.weights import copy_to_module
        from shoal.torch._engine.arguments import attach_builder

        model = cls(engine, module.eval())
        copy_to_module(engine, module, folder, may_grow)
        attach_builder(module, model._argument_builder())
        return model

    def to_torch(self) -> torch.nn.Module:
        if self._module is None:
            raise InputError(
                f"the model has no code. For to_torch, pass {self._description()['class']} to shoal.load too."
            )
        return self._module

    def to_tensors(self, data: Any) -> dict[str, Any]:
        arguments: dict[str, Any] = self._argument_builder().all_arguments(self._open(data, {}))
        return arguments

    def export_vectors(self, column: str, data: Any = None, **reading: Any) -> tuple[list[str], Floats]:
        return Model.export_vectors(self, column, data, **reading)

    def _with_joins_of(self, inputs: _core.ModuleInputs) -> Model:
        return CapturedModel(_core.with_joins_of(self._engine, inputs), self._module)

    def _description(self) -> Mapping[str, Any]:
        return dict(json.loads(self._engine.module_description))

    def _argument_builder(self) -> Any:
        from shoal.torch._engine.arguments import ArgumentBuilder

        return ArgumentBuilder.described(self._engine.module_inputs(), self._description())

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_files, (files_of(self.save),), {"_mappers": self._mappers}

    def __repr__(self) -> str:
        return f"<shoal Model: {self._description()['class']}, captured>"


def _from_files(files: dict[str, bytes]) -> CapturedModel:
    """Rebuilds a pickled model from the files of its folder. Users' pickles name this function."""
    return CapturedModel(load_files(_core.Model.load, files))


def capture(model: Model) -> Model:
    """Returns a module that was trained in PyTorch as a model of the engine, which needs neither PyTorch nor its code.

    It raises an `InputError` that names the line, if the engine lacks something that `forward` does.
    """
    if isinstance(model, BuiltinModel):
        return model
    if not isinstance(model, Model):
        raise InputError(f"capture takes a trained model, such as results.model, but got a {type(model).__name__}.")

    from shoal.torch._capture.conversion import convert

    captured = CapturedModel(convert(model), model.to_torch())
    captured._mappers = model._mappers
    return captured
