"""Opens stored models."""

import json
import os
from collections.abc import Mapping
from typing import Any

from shoal import _core
from shoal._common.checks import as_path
from shoal._common.errors import InputError
from shoal._common.reporting import Reporter
from shoal._data.preprocessors import Preprocessor
from shoal._engine.model import Model
from shoal._frontends.builtin_model import BuiltinModel
from shoal._frontends.captured_model import CapturedModel
from shoal._storage.sync import local_copy


def load(
    folder: str | os.PathLike[str],
    module: Any = None,
    module_params: Mapping[str, Any] | None = None,
    *,
    preprocessor: Preprocessor | None = None,
) -> Model:
    """Opens a model, a run's model or a search's best, whether Python or the command wrote it. It may be at a URL.

    Code is never stored. For a user's own module, pass an instance, or its class and `module_params`, again. A captured
    module predicts without that, and needs it only for `to_torch`. Pass the `preprocessor` again if it has a
    `BatchMapper`. Its other parts are stored as they were fitted.
    """
    folder = as_path(folder, "folder")
    if _core.is_url(folder):
        reporter = Reporter(verbose=False)
        with reporter.renaming_errors(), local_copy(folder, reporter, only=_core.MODEL_FOLDER) as copy:
            return load(copy, module, module_params, preprocessor=preprocessor)
    path = _core.find_model(folder)
    stored = _core.load_module(path)
    if stored is None:
        return _engine_model(path, module, module_params)._with_mappers_of(preprocessor, path)
    if module is None:
        name = json.loads(stored.description).get("class")
        raise InputError(f"{path}: holds the weights of {name!r}. Pass that module too: shoal.load(folder, module).")

    from shoal.torch._engine.model import ModuleModel, build_module

    return ModuleModel.restore(stored, build_module(module, module_params))._with_mappers_of(preprocessor, path)


def _engine_model(path: str, module: Any, module_params: Mapping[str, Any] | None) -> Model:
    engine = _core.Model.load(path)
    if module is None:
        return CapturedModel(engine) if engine.is_captured else BuiltinModel(engine)
    if not engine.is_captured:
        raise InputError(f"{path}: holds a built-in model, which needs no module.")

    from shoal.torch._engine.model import build_module

    return CapturedModel.restore(engine, build_module(module, module_params), path)
