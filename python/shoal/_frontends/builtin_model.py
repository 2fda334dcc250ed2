"""A trained built-in model, which the engine scores and which can be exported to PyTorch and to ONNX."""

from __future__ import annotations

import json
import numbers
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from shoal import _core
from shoal._common.checks import as_path, assign
from shoal._common.errors import InputError
from shoal._common.reporting import Reporter, reporting
from shoal._common.resources import available_cores
from shoal._data.cells import cell_of
from shoal._data.features import group_vectors
from shoal._data.reading import size_in_bytes
from shoal._data.requests import cells_of, plain_columns
from shoal._data.sources import paths_of
from shoal._engine.heads import by_label, outputs_of
from shoal._engine.model import ItemChoice, Model
from shoal._engine.pickling import files_of, load_files

if TYPE_CHECKING:
    import torch

    from shoal._engine.heads import Floats

_MOST_PLAIN_ROWS = 32
"""More rows are read faster through Arrow, unless they have shared values."""
_MOST_SHARING_ROWS = 10_000


def _stem_of(name: object) -> str:
    """Returns what a column's name shares with its other spellings, its elements and the struct that has it."""
    return str(name).partition("[")[0].partition(".")[0].strip().lower()


class BuiltinModel(Model):
    """A trained built-in model, whose weights the engine holds."""

    def __init__(self, engine: _core.Model) -> None:
        self._engine = engine
        self._rows = _core.RowPredictor(engine)
        self._roles = dict(zip(self._rows.names, self._rows.roles, strict=True))
        self._columns = [(name, self._roles[name]) for name in self._rows.columns]
        self._stems = set(map(_stem_of, self._roles))
        self._heads = engine.schema.heads
        self._has_number_for_missing = any(character.isdigit() for each in engine.schema.na for character in each)
        self._defaults = dict.fromkeys(self._rows.optional_columns, "")
        self._joined = set(group_vectors(engine.schema.joined))
        self._outputs = {head.label: outputs_of(head) for head in self._heads}
        self._is_for_retrieval = engine.is_for_retrieval

    @property
    def _inputs(self) -> _core.ModuleInputs:
        return self._engine.inputs()

    @property
    def _schema(self) -> _core.Schema:
        # This spares the copy that `_inputs` makes.
        return self._engine.schema

    def _with_joins_of(self, inputs: _core.ModuleInputs) -> Model:
        return BuiltinModel(_core.with_joins_of(self._engine, inputs))

    def _scoring_options(self, use_gpu: bool, precision: str) -> _core.PredictOptions:
        options = _core.PredictOptions()
        options.device = "cuda" if use_gpu else "cpu"
        assign(options, "precision", precision)
        return options

    def _predict(
        self, source: _core.Source, keep: list[str], reading: Mapping[str, Any], options: _core.PredictOptions
    ) -> tuple[Floats, list[str]]:
        with reporting() as (_, context):
            return self._engine.predict(source, _threads_for(reading), context, keep, options)

    def _analyze(
        self,
        source: _core.Source,
        options: _core.PredictOptions,
        reading: Mapping[str, Any],
        baseline: _core.Baseline | None,
    ) -> str:
        with reporting() as (_, context):
            return self._engine.analyze(source, options, _threads_for(reading), context, baseline)

    def _baseline(
        self, source: _core.Source, options: _core.PredictOptions, reading: Mapping[str, Any]
    ) -> _core.Baseline:
        with reporting() as (_, context):
            return self._engine.baseline(source, options, _threads_for(reading), context)

    def predict_row(self, row: Mapping[str, Any]) -> Any:
        cells = [cell_of(row[name], role) if name in row else self._defaults.get(name) for name, role in self._columns]
        if self._mappers or None in cells or (self._joined and not self._joined.isdisjoint(row)):
            return super().predict_row(row)
        try:
            prediction, warnings = self._rows.predict(cells)  # type: ignore[arg-type]
        except (InputError, TypeError):
            # A table of this row gives the error as `predict` words it, also for text that is not valid Unicode.
            return super().predict_row(row)
        for warning in warnings:
            Reporter(False).log(warning, is_warning=True)
        if isinstance(prediction, float) or len(self._outputs) == 1:
            return prediction
        return {label: prediction[outputs] for label, outputs in self._outputs.items()}

    def _predict_request(self, data: Any, shared: Mapping[str, Any]) -> Any:
        if self._mappers or self._revision == _core.FIRST_REVISION:
            return None
        # A frame gives its 32-bit floats as doubles, which would not match such a number.
        if self._has_number_for_missing and not isinstance(data, dict | list):
            return None
        if (columns := plain_columns(data, _MOST_SHARING_ROWS if shared else _MOST_PLAIN_ROWS)) is None:
            return None
        own, once = self._cells_of(columns), self._cells_of({name: [value] for name, value in shared.items()})
        if own is None or once is None:
            return None
        rows = len(next(iter(columns.values())))
        try:
            values, warnings = self._rows.predict_columns(
                "the rows", rows, own, [(name, cell) for name, (cell,) in once]
            )
        except (InputError, TypeError):
            return None
        # A table words errors and warnings in one way for any number of rows.
        if warnings and not shared:
            return None
        for warning in warnings:
            Reporter(False).log(warning, is_warning=True)
        return values if len(self._heads) == 1 else by_label(values, self._heads)

    def _cells_of(self, columns: Mapping[str, Any]) -> list[tuple[str, list[str]]] | None:
        """Returns the cells of the model's columns among these, or None if only a table can tell what one means."""
        found = []
        for name, values in columns.items():
            if name in self._roles:
                if (cells := cells_of(values, self._roles[name])) is None:
                    return None
                found.append((name, cells))
            elif _stem_of(name) in self._stems:
                return None
        return found

    def quantize(self) -> Model:
        model = type(self)(self._engine.quantized())
        model._mappers = self._mappers
        return model

    def _recommend(
        self, users: Any, choice: ItemChoice, options: _core.PredictOptions, reading: dict[str, Any]
    ) -> dict[str, Any]:
        import numpy as np

        arguments = self._recommender_arguments(users, choice, options, reading)
        with reporting() as (_, context):
            user_ids, counts, item_ids, places, scores = _core.recommend(*arguments, context=context)
        return {
            "user": np.array(user_ids, object).repeat(counts),
            "rank": np.arange(1, len(scores) + 1) - (counts.cumsum() - counts).repeat(counts),
            "item": np.array(item_ids, object)[places],
            "score": scores,
        }

    def _evaluate_retrieval(
        self, log: Any, choice: ItemChoice, options: _core.PredictOptions, compares: bool, reading: dict[str, Any]
    ) -> dict[str, Any]:
        _core.check_evaluation(self._engine, options, compares)
        arguments = self._recommender_arguments(log, choice, options, reading)
        with reporting() as (_, context):
            return dict(json.loads(_core.evaluate_retrieval(*arguments, context=context)))

    def _recommender_arguments(
        self, users: Any, choice: ItemChoice, options: _core.PredictOptions, reading: dict[str, Any]
    ) -> tuple[Any, Any, Any, Any, Any, Any, int]:
        """Returns the models and the opened sources, as the bindings take them."""
        ranker = choice.rank_with
        if ranker is not None and not isinstance(ranker, BuiltinModel):
            raise InputError(
                "rank_with must be a built-in or captured model, such as shoal.load(folder) gives, but is"
                f" {ranker!r:.80}."
            )
        if self._mappers or (ranker and ranker._mappers):
            raise InputError("recommend cannot run the BatchMapper that the ranking model was trained with.")
        updated = self._updated_for_comparison(ranker, reading) if ranker else self._with_joins_in(reading) or self
        if ranker and ranker._schema.joined:
            ranker = ranker._with_joins_in(dict(reading)) or ranker
        assert isinstance(updated, BuiltinModel)
        assert ranker is None or isinstance(ranker, BuiltinModel)
        reading = {name: value for name, value in reading.items() if name not in ("join", "history_from")}
        ids = self._engine.id_columns if self._is_for_retrieval else (options.user, options.item)
        if choice.exclude is not None and _as_rows(choice.exclude, "item") is not choice.exclude:
            raise InputError("exclude must be a log with the columns of both ids, but is a list of ids.")
        others = _as_rows(choice.items, ids[1]), choice.exclude
        items, exclude = (None if each is None else self._open(each, reading) for each in others)
        source = self._open(_as_rows(users, ids[0]), reading)
        return updated._engine, source, items, exclude, ranker and ranker._engine, options, _threads_for(reading)

    def export_vectors(self, column: str, data: Any = None, **reading: Any) -> tuple[list[str], Floats]:
        if _core.is_id_of_tower(self._engine, column):
            source = None if data is None else self._open(_as_rows(data, column), reading)
            with reporting() as (_, context):
                return _core.tower_vectors(self._engine, column, source, _threads_for(reading), context)
        _core.require_model_takes(self._engine.options.name, "--vectors")
        ids, rows = self._known_ids(data, reading).rows_of(column, "export_vectors")
        return ids, rows[:-1, : self._engine.embedding_width_of(column)].copy()

    def export_onnx(self, path: str | os.PathLike[str], data: Any = None, **reading: Any) -> None:
        if self._inputs.stages:
            raise InputError("ONNX cannot hold the BatchMapper that this model was trained with.")
        from shoal._export import write_onnx

        path, ids = as_path(path), self._known_ids(data, reading)
        named = [each for each in paths_of(data) or () if each != "-" and not _core.is_url(each)]
        read = _core.files_of(named) if named else []
        if path == "-" or (os.path.exists(path) and any(os.path.samefile(path, each) for each in read)):
            raise InputError(f"{path}: the ONNX model needs a file of its own. Choose another name.")
        write_onnx(self._engine, ids, path)

    def _known_ids(self, data: Any, reading: Mapping[str, Any]) -> _core.KnownIds:
        source = None if data is None else self._open(data, reading)
        with reporting() as (_, context):
            return _core.KnownIds(self._engine, source, _threads_for(reading), context)

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        self._engine.save(as_path(folder), overwrite)

    def to_torch(self) -> torch.nn.Module:
        if self._is_for_retrieval:
            raise InputError("a retrieval model has no PyTorch twin. export_vectors gives the vectors of its towers.")

        from shoal.torch._engine.twins import twin_of

        return twin_of(self._engine).eval()

    def to_tensors(self, data: Any) -> dict[str, Any]:
        from shoal.torch._engine.twins import twin_arguments

        return twin_arguments(self._inputs).all_arguments(self._open(data, {}))

    @property
    def table_rows(self) -> int:
        """The number of ids in the embedding tables."""
        return self._engine.table_rows

    @property
    def table_bytes(self) -> int:
        """The room that those ids' rows take."""
        return self._engine.table_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_files, (files_of(self.save),), {"_mappers": self._mappers}

    def __repr__(self) -> str:
        return f"<shoal Model: {self._engine.options.name}, {self.table_rows:,} ids>"


def _as_rows(data: Any, column: str) -> Any:
    """Returns a list, an array or a series of ids as a table with that column. A list of existing paths stays one."""
    is_flat = getattr(data, "ndim", None) == 1 and not getattr(getattr(data, "dtype", None), "names", None)
    if isinstance(data, list | tuple | range | set):
        is_flat = all(isinstance(each, str | numbers.Number | None) for each in data)
        is_flat &= not any(
            isinstance(each, str) and (os.path.isfile(each) or _core.is_url(each)) for each in list(data)[:1]
        )
    return {column: list(data) if isinstance(data, set | range | tuple) else data} if is_flat and column else data


def _threads_for(reading: Mapping[str, Any]) -> int:
    return _core.threads_within(size_in_bytes(reading.get("memory_limit")), available_cores())


def _from_files(files: dict[str, bytes]) -> BuiltinModel:
    """Rebuilds a pickled model from the files of its folder. Users' pickles name this function."""
    return BuiltinModel(load_files(_core.Model.load, files))
