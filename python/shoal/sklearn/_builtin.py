"""A built-in model behind an estimator. The engine trains it, unless skorch's callbacks need its twin."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shoal import _core
from shoal._common.errors import InputError
from shoal._common.reporting import warn
from shoal._data.features import group_vectors
from shoal._data.joins import joins_of
from shoal._engine.ctr import Auto, Builtin
from shoal._engine.heads import MULTICLASS
from shoal._frontends.builtin_model import BuiltinModel
from shoal.sklearn._arrays import Array, checked_weights, has_several_inputs, is_frame
from shoal.sklearn._history import extend_history
from shoal.sklearn._plan import Fitted, Plan
from shoal.trainer import NeuralNetTrainer

_LABEL = "shoal_target"
_WEIGHT = "shoal_weight"


class FittedBuiltin(Fitted):
    """Trains and scores a built-in model for an estimator, whose arrays it turns into the engine's tables."""

    def __init__(self, kind: Builtin, class_counts: Sequence[int], dataset_options: Mapping[str, Any]) -> None:
        if given := [name for name in ("history", "history_if") if dataset_options.get(name)]:
            raise InputError(
                f"an estimator cannot take the dataset option {given[0]!r}, because it divides the rows before their"
                " histories are made. Use a NeuralNetTrainer, or give X a column of lists."
            )
        tasks = [MULTICLASS if count > 2 else "binary" for count in class_counts]
        self.classes = max(class_counts, default=0)
        self._kind, self._options = kind._replace(task=",".join(tasks) or "regression"), dataset_options
        self.model: Any = None
        self._folder: Any = None
        """A temporary run folder of the model, which has the optimizers' state."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_folder": None}

    @property
    def module(self) -> Any:
        return self.model.to_torch()

    def has_only_features(self, X: Any) -> bool:
        """Returns whether `X` has the columns that it had in `fit`, without the weights and the ignored ones."""
        columns, features = self._columns()
        if is_frame(X):
            return columns != features and list(map(str, X.columns)) == features
        return columns != features and isinstance(X, np.ndarray) and X.shape[1:] == (len(features),)

    def predict(self, X: Any) -> Array | list[Array]:
        predictions = self.model.predict(self._table_of(X))
        if not isinstance(predictions, dict):
            return self._as_sklearns(predictions)
        outputs = list(map(self._as_sklearns, predictions.values()))
        return outputs if self.classes else np.stack(outputs, 1)

    def train(self, plan: Plan) -> list[dict[str, Any]]:
        folder = _core.Staged.scratch("")
        history = (self._train_twin if plan.skorch_callbacks else self._train_in_engine)(plan, folder.path)
        self._folder = folder if os.path.exists(os.path.join(folder.path, "run")) else None
        return history

    def _as_sklearns(self, predictions: Any) -> Array:
        """Returns one label's predictions as doubles, and a classifier's with a column for each class."""
        values = np.asarray(predictions, np.float64)
        if values.ndim == 2:
            # Single precision leaves the sum a little off.
            values /= values.sum(1, keepdims=True)
        return np.stack([1 - values, values], 1) if self.classes and values.ndim == 1 else values

    def _columns(self) -> tuple[list[str], list[str]]:
        """Returns the columns that `X` had in `fit`, and those of them that the model reads."""
        schema = self.model._engine.schema
        columns = schema.columns[: schema.columns.index(schema.labels[0])]
        keys = [each.key.partition("=")[0] for each in joins_of(self._options.get("join"))]
        needed = {*schema.features, *schema.column_names(keys)} - set(schema.joined)
        return list(group_vectors(columns)), list(group_vectors(name for name in schema.columns if name in needed))

    def _table_of(self, X: Any) -> Any:
        """Returns `X` as a table. Columns go by position, unless they have names both here and in the first `fit`."""
        if self.model is None:
            return as_table(X, None)
        table = as_table(X, self.model._revision)
        columns, features = self._columns()
        has_names = set(features) <= set(table.column_names)
        if has_several_inputs(X) or has_names or not (_are_positional(table.column_names) or _are_positional(columns)):
            return table
        names = next((each for each in (columns, features) if len(each) == table.num_columns), table.column_names)
        return table.rename_columns(names)

    def _train_in_engine(self, plan: Plan, scratch: str) -> list[dict[str, Any]]:
        arguments = {**plan.trainer_arguments(), "loss_fn": plan.criterion, "compile": plan.compile}
        if plan.may_continue and not arguments["out"]:
            arguments["out"] = os.path.join(scratch, "run")
        results = self._trainer(plan, scratch, arguments).run(plan.checkpoint)
        self.model, self.auto_choice = results.model, self.auto_choice or results.auto_choice
        return extend_history(plan.history, results.history)

    def _train_twin(self, plan: Plan, scratch: str) -> list[dict[str, Any]]:
        from shoal.sklearn._module import FittedModule
        from shoal.torch._engine.twins import twin_arguments, twin_of, with_weights_of

        if len(plan.class_counts) > 1:
            raise InputError("skorch's callbacks cannot be used with several columns of classes in y. Use Shoal's.")
        if isinstance(self._kind, Auto):
            raise InputError("Auto trains only in the engine, which lacks skorch's callbacks. Use Shoal's, or DeepFM.")
        if plan.compile is True:
            raise InputError("compile=True is for training in the engine, which lacks skorch's callbacks.")
        warn(f"skorch's callbacks need PyTorch, so {type(self._kind).__name__}'s twin trains, which is slower.")
        of_rows = {name: plan.trainer_arguments()[name] for name in ("epochs", "batch_size", "shuffle", "seed")}
        _, run, data = self._trainer(plan, scratch, of_rows)._prepared()
        initial = run.initial_builtin(data)
        table = self._table_of(plan.X)
        source = BuiltinModel(initial)._open(table, {})
        tensors = twin_arguments(initial.inputs()).all_arguments(source, notes_counted_rows=False)
        arrays = {name: each.numpy() for name, each in tensors.items()}
        if initial.options.statistics:
            # Those tensors have counted each training row's own label, and the run's rows have not.
            loop = _core.LoopOptions()
            loop.shuffle, loop.batch_size = False, len(plan.train_rows)
            arrays["dense"][plan.train_rows] = data.batch(data.inputs(), loop, 1, 0).dense
        twin = FittedModule(twin_of(initial), self.classes, arrays, plan.targets, plan.criterion)
        weights = plan.weights
        if weights is None and (named := initial.weight_columns) and named[0] in table.column_names:
            weights = checked_weights(table[named[0]].to_numpy(), plan.train_rows, plan.valid_rows)
        history = twin.train(dataclasses.replace(plan, X=arrays, weights=weights))
        self.model = BuiltinModel(with_weights_of(twin.module, initial))
        return history

    def _trainer(self, plan: Plan, scratch: str, options: Mapping[str, Any]) -> NeuralNetTrainer:
        """Makes a trainer for the plan's rows, which starts from the present model if there is one."""
        labels = label_names(plan)
        if self.model is not None and len(self.model.labels) != len(labels):
            raise InputError(f"y has {len(labels)} columns, but had {len(self.model.labels)} in the first call.")
        had_weights = self.model is not None and _WEIGHT in self.model._engine.weight_columns
        table, roles = with_targets(self._table_of(plan.X), plan, self._options, had_weights)
        if self.classes > 2:
            # The first rows may lack some classes.
            counts = zip(labels, plan.class_counts, strict=True)
            roles["classes"] = {label: range(count) for label, count in counts if count > 2}
        earlier = self._folder and os.path.join(self._folder.path, "run")
        if self.model is not None and not earlier:
            self.model.save(earlier := os.path.join(scratch, "earlier"))
        return NeuralNetTrainer(
            self._kind,
            datasets={"train": table.take(plan.train_rows), "valid": table.take(plan.valid_rows) or None},
            dataset_options=roles,
            use_early_stopping=None if isinstance(self._kind, Auto) else False,
            warm_start=earlier,
            **options,
        )


def label_names(plan: Plan) -> list[str]:
    count = plan.targets[0].size
    return [_LABEL] if count == 1 else [f"target_{i}" for i in range(count)]


def with_targets(
    table: Any, plan: Plan, roles: Mapping[str, Any], needs_weights: bool = False
) -> tuple[Any, dict[str, Any]]:
    """Returns the table with the plan's targets and weights as columns, and the dataset options with their roles."""
    import pyarrow as pa

    labels = label_names(plan)
    for label, column in zip(labels, plan.targets.reshape(len(plan.targets), -1).T, strict=True):
        if label in table.column_names:
            raise InputError(f"X has a column named {label!r}, which is the name that y's column gets.")
        table = table.append_column(label, pa.array(np.ascontiguousarray(column)))
    roles = {**roles, "label_column": labels}
    if plan.weights is not None and roles.get("weight_column") is not None:
        raise InputError("sample_weight and the weight_column of dataset_options both give weights. Pass only one.")
    if plan.weights is not None or needs_weights:
        table = table.append_column(_WEIGHT, pa.array(np.ones(len(table)) if plan.weights is None else plan.weights))
        roles["weight_column"] = _WEIGHT
    return table, roles


def _are_positional(names: list[str]) -> bool:
    """Returns whether the names are those that the columns of an array get, or of a frame without names."""
    return names in ([f"col{i + 1}" for i in range(len(names))], [str(i) for i in range(len(names))])


def as_table(X: Any, revision: int | None) -> Any:
    """Returns `X` as an Arrow table, in which the columns of several inputs stand side by side."""
    from shoal._data.arrow import to_table

    if not has_several_inputs(X):
        return to_table(X, revision)
    columns: dict[str, Any] = {}
    for key, item in X.items() if isinstance(X, Mapping) else ((f"x{i}", each) for i, each in enumerate(X)):
        own = item if is_frame(item) else {key: item}
        if own is not item and getattr(item, "ndim", 1) == 2:
            own = {f"{key}_{i}": item[:, i] for i in range(item.shape[1])}
        for name, column in own.items():
            if name in columns:
                raise InputError(f"two of X's inputs have a column named {name!r}.")
            columns[name] = column
    return to_table(columns, revision)
