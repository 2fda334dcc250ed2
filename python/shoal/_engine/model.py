"""The base class of trained models."""

from __future__ import annotations

import abc
import functools
import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from shoal import _core
from shoal._common.checks import as_list, assign
from shoal._common.errors import InputError
from shoal._common.reporting import reporting
from shoal._common.resources import available_cores
from shoal._data.cells import lacks_field
from shoal._data.features import group_vectors
from shoal._data.joins import joins_of, open_joins
from shoal._data.preprocessors import BatchMapper, Pipeline, Preprocessor
from shoal._data.reading import READING, ReadOptions, size_in_bytes
from shoal._data.requests import columns_of_rows, is_list_of_rows, with_shared
from shoal._data.sources import open_source
from shoal._engine.heads import MULTICLASS, as_columns, by_label

if TYPE_CHECKING:
    import torch

    from shoal._data.row_order import RowOrder
    from shoal._engine.heads import Floats


class ItemChoice(NamedTuple):
    """The arguments of `recommend` that say from which items a user's top ones are chosen."""

    items: Any
    exclude: Any
    rank_with: Model | None


class Model(abc.ABC):
    """A trained model with its columns and preprocessing. It takes raw rows, from any source that a trainer does.

    The keyword arguments `reading` are the trainer's `dataset_options` for files, such as `separator` and
    `on_bad_rows`, and `memory_limit`. `predict` and `evaluate` also take those of `with_joins`.

    Attributes:
        table_rows, table_bytes: The number of ids in a built-in or captured model, and the room that their rows take.
    """

    _mappers: Sequence[BatchMapper] = ()
    _is_for_retrieval = False

    @property
    def labels(self) -> list[str]:
        """The names of the labels that the model predicts."""
        return self._schema.labels

    @property
    def classes(self) -> dict[str, list[str]]:
        """The classes of each multi-class label, as text and in the order of their probabilities."""
        return {head.label: head.classes for head in self._schema.heads if head.task == MULTICLASS}

    @overload
    def predict(
        self,
        data: Any,
        *,
        keep: None = None,
        shared: Mapping[str, Any] | None = None,
        use_gpu: bool = False,
        precision: str = "fp32",
        **reading: Any,
    ) -> Any: ...
    @overload
    def predict(
        self,
        data: Any,
        *,
        keep: str | Sequence[str],
        shared: Mapping[str, Any] | None = None,
        use_gpu: bool = False,
        precision: str = "fp32",
        **reading: Any,
    ) -> dict[str, Any]: ...
    def predict(
        self,
        data: Any,
        *,
        keep: str | Sequence[str] | None = None,
        shared: Mapping[str, Any] | None = None,
        use_gpu: bool = False,
        precision: str = "fp32",
        **reading: Any,
    ) -> Any:
        """Returns each row's probability of label 1, or its value in a regression, in the order of the input.

        A multi-class label has a probability for each of its `classes`, and several labels give a dict by their names.
        A bad row that is skipped gets NaN. With a loss other than BCE, the prediction is the module's own output. With
        `keep`, the result is a dict of those columns, as text, and of those that `shoal predict` writes, such as
        "prediction". `use_gpu` scores a built-in model's rows on the first GPU. On the CPU, a `precision` of "bf16",
        "int8" or "auto" makes its matrix products faster, and its predictions a little less exact.

        `shared` has values that all rows have, such as one user's beside many items. What depends only on those is
        computed once. The rows may also be a list of dicts.
        """
        if shared is not None and not isinstance(shared, Mapping):
            raise InputError(f"shared must be a dict by the names of its columns, but is a {type(shared).__name__}.")
        is_plain = keep is None and not use_gpu and precision == "fp32" and not reading
        if is_plain and (few := self._predict_request(data, shared or {})) is not None:
            return few
        data = columns_of_rows(data) if is_list_of_rows(data) else data
        data = with_shared(data, shared, self._revision) if shared else data
        if newer := self._with_joins_in(reading):
            return newer.predict(data, keep=keep, use_gpu=use_gpu, precision=precision, **reading)
        names = [str(name) for name in as_list(keep)]
        _core.check_kept_columns(names, self._schema)
        options = self._scoring_options(use_gpu, precision)
        if self._mappers:
            from shoal._data.row_order import RowOrder

            order = RowOrder(len(names))
            values, texts = order.restore(*self._predict(self._open(data, reading, order), names, reading, options))
        else:
            values, texts = self._predict(self._open(data, reading), names, reading, options)
        if keep is None:
            return values if len(self.labels) <= 1 else by_label(values, self._schema.heads)
        return {**{name: texts[i :: len(names)] for i, name in enumerate(names)}, **as_columns(values, self._schema)}

    def predict_row(self, row: Mapping[str, Any]) -> Any:
        """Predicts one row, given by the names of its columns. For a built-in model this is faster than `predict`."""
        if not hasattr(row, "items"):
            raise InputError(f"row must be a dict by the names of its columns, but is a {type(row).__name__}.")
        lacking = {name: [None] for name in self._fields if lacks_field(row, name)}
        values = self.predict({**lacking, **{name: [value] for name, value in row.items()}})
        if isinstance(values, dict):
            return {label: own[0].tolist() for label, own in values.items()}
        return values[0].tolist()

    def evaluate(
        self,
        data: Any,
        *,
        group: str | None = None,
        top: int | None = None,
        by: str | None = None,
        importance: bool = False,
        intervals: bool = False,
        compare: Model | None = None,
        items: Any = None,
        exclude: Any = None,
        rank_with: Model | None = None,
        candidates: int | None = None,
        use_gpu: bool = False,
        precision: str = "fp32",
        **reading: Any,
    ) -> dict[str, Any]:
        """Returns the metrics of labelled data, as `shoal evaluate --json` prints them with the same flags.

        Args:
            group, top, by, importance: As the command's flags of those names.
            intervals: Adds the 95% intervals of the main metrics, under "intervals".
            compare: Another model of the same labels. It adds the intervals, and under "comparison" how this model
                differs from that on the same rows, and whether by more than noise.
            items, exclude, rank_with, candidates: For a retrieval model, as `recommend` takes them. The data is then a
                log, and the metrics are those of its users' `top` items.
            use_gpu: Scores a built-in model's rows on the first GPU.
            precision: Of a built-in model's matrix products, as `predict` takes it.
        """
        options = self._scoring_options(use_gpu, precision)
        assign(options, "group", group)
        assign(options, "by", by)
        assign(options, "top", top)
        assign(options, "memory_limit", size_in_bytes(reading.get("memory_limit")))
        options.importance = bool(importance)
        options.intervals = bool(intervals)
        assign(options, "candidates", candidates)
        choice = ItemChoice(items, exclude, rank_with)
        given = {name: value is not None for name, value in {"compare": compare, **choice._asdict()}.items()}
        for each in (self, compare) if isinstance(compare, Model) else (self,):
            _core.check_evaluation(each._is_for_retrieval, options, **given)
        if self._is_for_retrieval:
            return self._evaluate_retrieval(data, choice, options, reading)
        if compare is not None:
            return dict(json.loads(self._compare(compare, data, options, reading)))
        model = self._with_joins_in(reading) or self
        return dict(json.loads(model._analyze(self._open(data, reading), options, reading, None)))

    def recommend(
        self,
        users: Any,
        top: int | None = None,
        *,
        items: Any = None,
        exclude: Any = None,
        rank_with: Model | None = None,
        candidates: int | None = None,
        user: str | None = None,
        item: str | None = None,
        **reading: Any,
    ) -> dict[str, Any]:
        """Returns the `top` items of each distinct user, or 20, as the arrays "user", "rank", "item" and "score".

        Args:
            users: Rows with the user's columns or, for a retrieval model, a list of ids.
            items: The items to choose from, in either form. By default they are a retrieval model's catalogue.
            exclude: A log, whose items are left out for its users.
            rank_with: A ranking model, which orders so many `candidates` for each user. By default those are 100.
            user, item: For a ranking model alone, the columns with the ids. By default each is its source's first.
        """
        options = _core.PredictOptions()
        for name, value in {"top": top, "candidates": candidates, "user": user, "item": item}.items():
            assign(options, name, value)
        return self._recommend(users, ItemChoice(items, exclude, rank_with), options, reading)

    def with_joins(self, join: Any = None, history_from: Any = None, **reading: Any) -> Model:
        """Returns this model with newer tables in place of its joined ones, or with more items in its histories.

        Args:
            join: Tables by their keys, as in a trainer's `dataset_options`.
            history_from: A log, whose rows are added to the histories.
        """
        options = self._read_options(reading)
        tables, cache = open_joins(joins_of(join), options), options.text.cache
        log = None if history_from is None else self._open(history_from, reading)
        memory_limit = size_in_bytes(reading.get("memory_limit"))
        with reporting() as (_, context):
            inputs = _core.with_joins(self._inputs, tables, log, available_cores(), memory_limit, cache, context)
        model = self._with_joins_of(inputs)
        model._mappers = self._mappers
        return model

    def quantize(self) -> Model:
        """Returns a built-in or captured model with its tables in int8, which take about a third of the room."""
        raise InputError("quantize needs a model of the engine. Convert this one with shoal.capture(model).")

    def export_vectors(self, column: str, data: Any = None, **reading: Any) -> tuple[list[str], Floats]:
        """Returns the ids of a built-in model's column, and their embeddings.

        Ids are known from training with `keep_ids=True`, and from `data`. The empty id stands for a missing value.
        For the user or the item of a retrieval model, it returns the tower's vectors, whose dot product is the score:
        those of the rows of `data`, or else those of all that the model knows.
        """
        raise InputError("export_vectors is for built-in models. A module's tables are in to_torch().state_dict().")

    def export_onnx(self, path: str | os.PathLike[str], data: Any = None, **reading: Any) -> None:
        """Writes a built-in or captured model as ONNX, with preprocessing and the ids of `keep_ids` and `data`."""
        raise InputError("export_onnx is for built-in models. Pass to_torch() to torch.onnx.export instead.")

    @abc.abstractmethod
    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Writes a model folder, all or nothing. `overwrite` lets it replace another model, and nothing else."""

    @abc.abstractmethod
    def to_torch(self) -> torch.nn.Module:
        """Returns the user's own module, or a built-in model's twin, with the trained weights and in eval mode."""

    @abc.abstractmethod
    def to_tensors(self, data: Any) -> dict[str, Any]:
        """Returns the rows as arguments for `to_torch`'s module: `model.to_torch()(**model.to_tensors(data))`."""

    @property
    @abc.abstractmethod
    def _inputs(self) -> _core.ModuleInputs:
        """The columns and the preprocessing that the model was trained with."""

    @abc.abstractmethod
    def _with_joins_of(self, inputs: _core.ModuleInputs) -> Model:
        """Returns a model with the same weights, and with the joined tables and histories of `inputs`."""

    @abc.abstractmethod
    def _predict(
        self, source: _core.Source, keep: list[str], reading: Mapping[str, Any], options: _core.PredictOptions
    ) -> tuple[Floats, list[str]]:
        """Returns the predictions, and the cells of the columns to `keep`, row by row."""

    @abc.abstractmethod
    def _analyze(
        self,
        source: _core.Source,
        options: _core.PredictOptions,
        reading: Mapping[str, Any],
        baseline: _core.Baseline | None,
    ) -> str:
        """Returns the result of `evaluate` as JSON."""

    @abc.abstractmethod
    def _baseline(
        self, source: _core.Source, options: _core.PredictOptions, reading: Mapping[str, Any]
    ) -> _core.Baseline:
        """Scores the rows, so that another model can be compared with this one."""

    def _predict_request(self, data: Any, shared: Mapping[str, Any]) -> Any:
        """Returns what `predict` does, without making a table of the rows, or None if they need one."""
        return None

    def _recommend(
        self, users: Any, choice: ItemChoice, options: _core.PredictOptions, reading: dict[str, Any]
    ) -> dict[str, Any]:
        raise InputError("recommend needs a model of the engine. Convert this one with shoal.capture(model).")

    def _evaluate_retrieval(
        self, log: Any, choice: ItemChoice, options: _core.PredictOptions, reading: dict[str, Any]
    ) -> dict[str, Any]:
        raise NotImplementedError

    def _scoring_options(self, use_gpu: bool, precision: str) -> _core.PredictOptions:
        """Returns options with the device and the precision with which the engine is to score."""
        if use_gpu:
            raise InputError(
                "use_gpu is for built-in models. A module predicts where it is: call to_torch().cuda() first."
            )
        if precision != "fp32":
            raise InputError("precision is for built-in models. Run to_torch() under torch.autocast instead.")
        return _core.PredictOptions()

    def _compare(self, other: Model, data: Any, options: _core.PredictOptions, reading: dict[str, Any]) -> str:
        if not isinstance(other, Model):
            raise InputError(f"compare must be a model, such as shoal.load(folder) gives, but is {other!r:.80}.")
        model, other = self._updated_unless_for(other, reading), other._updated_unless_for(self, reading)
        reading = {name: value for name, value in reading.items() if name not in ("join", "history_from")}
        # Some data can be opened only once, so the models share the source where they can.
        source = model._open(data, reading)
        reads_alike = not model._mappers and not other._mappers and model._revision == other._revision
        baseline = other._baseline(source if reads_alike else other._open(data, reading), options, reading)
        return model._analyze(source, options, reading, baseline)

    @property
    def _schema(self) -> _core.Schema:
        return self._inputs.schema

    @functools.cached_property
    def _revision(self) -> int:
        return self._inputs.schema.revision

    @functools.cached_property
    def _fields(self) -> list[str]:
        """The features that may come from the fields of a struct."""
        return [name for name in group_vectors(self._inputs.schema.features) if "." in name and not self._mappers]

    def _with_mappers_of(self, preprocessor: Preprocessor | None, name: str) -> Model:
        """Takes the `BatchMapper`s of the preprocessor, which a model folder cannot hold. Errors say `name`."""
        self._mappers = Pipeline.restore(self._inputs.stages, preprocessor, name).mappers
        return self

    def _with_joins_in(self, reading: dict[str, Any]) -> Model | None:
        """Takes the arguments of `with_joins` out of `reading`, and returns its model if there were any."""
        join, log = reading.pop("join", None), reading.pop("history_from", None)
        return None if join is None and log is None else self.with_joins(join, log, **reading)

    def _updated_unless_for(self, other: Model, reading: Mapping[str, Any]) -> Model:
        """Returns the model with the newer tables in `reading`, unless only the `other` model has joins."""
        if not _core.takes_newer_tables(self._schema, other._schema):
            return self
        return self._with_joins_in(dict(reading)) or self

    def _read_options(self, reading: Mapping[str, Any]) -> ReadOptions:
        return ReadOptions.of(reading, (*READING, "memory_limit"), revision=self._revision)

    def _open(self, data: Any, reading: Mapping[str, Any], order: RowOrder | None = None) -> _core.Source:
        options = self._read_options(reading)
        if not self._mappers:
            return open_source(data, options)
        inputs = self._inputs
        options.roles.na = inputs.schema.na
        return Pipeline(inputs.stages, self._mappers).open(data, options, order)
