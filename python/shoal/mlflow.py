"""Logs runs to MLflow, and stores models in the flavour "shoal", which `mlflow.pyfunc` loads too. It needs MLflow."""

# ruff: noqa: E402
from __future__ import annotations

from shoal._common.checks import require_package

require_package("mlflow", "MLflow")

import contextlib
import math
import os
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
from mlflow.entities import Metric, Param

from shoal import _core
from shoal._common.checks import as_path
from shoal._common.errors import InputError
from shoal._engine.callback import Callback
from shoal._engine.model import Model
from shoal._frontends.builtin_model import BuiltinModel
from shoal._frontends.loading import load

__all__ = ["MLflowLogger", "load_model", "log_model", "save_model"]

_FLAVOR = "shoal"
_FOLDER = "model"


class MLflowLogger(Callback):
    """Logs a run's metrics by step and, for a `NeuralNetTrainer`, its settings and its model.

    It logs to MLflow's active run, or else to one of its own in the current experiment.

    Attributes:
        run_id: The id of the MLflow run, once training has begun.

    Args:
        run_name: The name of a run of its own.
        with_model: Whether to log the model too, under the name "model", if it predicts without the user's code.
    """

    run_id: str | None

    def __init__(self, run_name: str | None = None, with_model: bool = True) -> None:
        self._run_name, self._with_model, self.run_id = run_name, with_model, None

    def on_train_begin(self) -> None:
        active = mlflow.active_run()
        self._owns_run, self._reports = active is None, 0
        self._callers_error = id(sys.exc_info()[1])
        self.run_id = (active or mlflow.start_run(run_name=self._run_name)).info.run_id

    def on_resume(self, step: int, history: list[dict[str, Any]]) -> None:
        self._reports = len(history)

    def on_validation(self, record: dict[str, Any], is_best: bool) -> None:
        self._log(record, record.get("step", self._reports))

    def on_epoch_end(self, record: dict[str, Any]) -> None:
        self._log({key: value for key, value in record.items() if key.startswith("train_")}, record["step"])

    def on_report(self, record: dict[str, Any]) -> None:
        self._reports += 1
        self._log(record, self._reports)

    def on_publication(self, record: dict[str, Any]) -> None:
        self._log(record, record["step"])

    def on_train_end(self) -> None:
        if self._owns_run:
            error = sys.exc_info()[1]
            # The caller may train while it handles an error of its own.
            is_well = id(error) == self._callers_error
            mlflow.end_run("FINISHED" if is_well else "FAILED" if isinstance(error, Exception) else "KILLED")

    def on_results(self, results: Any) -> None:
        settings = {**results._activity["settings"], "model": results._activity.get("model")}
        client = mlflow.MlflowClient()
        # MLflow refuses another value for a parameter, and an active run may have held an earlier training.
        known = client.get_run(self.run_id).data.params
        params = [
            Param(_as_key(key), str(value)[:500]) for key, value in _flattened(settings) if _as_key(key) not in known
        ]
        client.log_batch(self.run_id, params=params)
        best = results.best or {}
        self._log({f"best_{key}": value for key, value in best.items()}, best.get("step", 0))
        if self._with_model and _needs_no_code(results.model):
            with mlflow.start_run(self.run_id) if self._owns_run else contextlib.nullcontext():
                log_model(results.model)

    def _log(self, record: Mapping[str, Any], step: int) -> None:
        milliseconds = round(time.time() * 1000)
        metrics = [
            Metric(_as_key(key), float(value), milliseconds, step)
            for key, value in record.items()
            if key != "step" and type(value) in (int, float) and math.isfinite(value)
        ]
        mlflow.MlflowClient().log_batch(self.run_id, metrics=metrics)


def save_model(model: Model, path: str | os.PathLike[str], *, mlflow_model: Any = None) -> None:
    """Writes a built-in or captured model as an MLflow model, into a folder that is new or empty.

    Args:
        mlflow_model: An `mlflow.models.Model` to add the flavours to, as `log_model` passes one.
    """
    if not _needs_no_code(model):
        raise InputError(
            "MLflow's flavour takes a built-in or captured model without a BatchMapper. See shoal.capture."
        )
    folder = Path(as_path(path))
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: is not an empty folder. Choose another.")
    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder / _FOLDER)
    (folder / "requirements.txt").write_text(f"shoal[mlflow]=={_core.version()}\n")
    description = mlflow_model or mlflow.models.Model()
    description.add_flavor(_FLAVOR, shoal_version=_core.version(), data=_FOLDER)
    mlflow.pyfunc.add_to_model(description, loader_module=__name__, data=_FOLDER)
    description.save(str(folder / "MLmodel"))


def log_model(model: Model, name: str = "model", registered_model_name: str | None = None) -> Any:
    """Logs a built-in or captured model to MLflow's active run, and returns its `ModelInfo`."""
    flavor = sys.modules[__name__]
    return mlflow.models.Model.log(None, flavor, name=name, registered_model_name=registered_model_name, model=model)


def load_model(model_uri: str) -> Model:
    """Opens a model of this flavour as Shoal's own `Model`."""
    return load(Path(mlflow.artifacts.download_artifacts(model_uri), _FOLDER))


class _PyfuncModel:
    """A model as `mlflow.pyfunc` calls it."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def get_raw_model(self) -> Model:
        return self._model

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> Any:
        """Returns a frame with the columns of `shoal predict`."""
        return pd.DataFrame(
            self._model.predict(model_input, keep=[]),
            index=model_input.index if isinstance(model_input, pd.DataFrame) else None,
        )


def _load_pyfunc(path: str) -> _PyfuncModel:
    """Stored models name this module, in which MLflow looks for a function of this name."""
    return _PyfuncModel(load(path))


def _needs_no_code(model: Any) -> bool:
    return isinstance(model, BuiltinModel) and not model._mappers


def _as_key(name: str) -> str:
    """Replaces the characters of a label's or a column's name that MLflow refuses."""
    return "".join(each if each.isalnum() or each in "_-. " else "_" for each in name)[:250]


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value
