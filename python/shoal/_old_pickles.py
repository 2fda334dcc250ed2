"""Lets pickles of earlier releases load, though they name classes and functions by private paths that have changed.

Python asks the finder here only for a module that it cannot find otherwise. The finder answers with an empty module
that looks each name up in its present place. Whoever moves or renames something that a released pickle can hold adds
a row to the table, unless the old module still exists, in which case that module must keep the name.
"""

import functools
import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# Each key is a released module, or one name in it after a colon, and the value is where that is now.
_MOVED = {
    "_data_config": "shoal",
    "_dummy": "shoal",
    "_failures:_blend": "shoal._common.worker_errors:_rebuild",
    "_function.trainers": "shoal",
    "_loading": "shoal",
    "_models": "shoal._frontends.builtin_model",
    "_own_checkpoints": "shoal.train",
    "_predictor": "shoal",
    "_preprocessors": "shoal.preprocessing",
    "_scaling": "shoal",
    "_sources": "shoal.preprocessing",
    "_stepping.operator": "shoal",
    "_stepping.trainer": "shoal",
    "_worker": "shoal.train",
    "torch._embedding": "shoal.torch",
    "torch._feed:Feed": "shoal.torch._engine.arguments:ArgumentBuilder",
    "torch._model": "shoal.torch._engine.model",
    "torch._networks": "shoal.torch",
    "torch._networks:_NormalizedLinear": "shoal.torch._nn.layers:NormalizedLinear",
    "torch._nn.networks": "shoal.torch",
    "torch._nn.networks:_NormalizedLinear": "shoal.torch._nn.layers:NormalizedLinear",
    "torch._optimizers": "shoal.torch._nn.optimizers",
    "torch._optimizers:Stacked": "shoal.torch._nn.optimizers:CombinedOptimizer",
    "torch._trees": "shoal.torch._nn.serialization",
    "torch._twins": "shoal.torch._engine.twins",
}
_OLD_MODULES = {f"shoal.{key.partition(':')[0]}" for key in _MOVED}


def _resolve(old_module: str, name: str) -> object:
    key = old_module.removeprefix("shoal.")
    place = _MOVED.get(f"{key}:{name}") or _MOVED.get(key)
    if place is None or name.startswith("__"):
        raise AttributeError(f"module {old_module!r} has no attribute {name!r}")
    module, _, new_name = place.partition(":")
    return getattr(importlib.import_module(module), new_name or name)


class _OldModuleFinder:
    """An import hook that supplies the private modules of earlier releases, and the packages that held them."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_package = any(each.startswith(f"{name}.") for each in _OLD_MODULES)
        if is_package or name in _OLD_MODULES:
            return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Leaves it to Python to make an empty module."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = functools.partial(_resolve, module.__name__)


def install() -> None:
    sys.meta_path.append(_OldModuleFinder())
