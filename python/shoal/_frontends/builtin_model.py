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
from shoal._common.reporting import reporting
from shoal._common.resources import available_cores
from shoal._data.reading import size_in_bytes
from shoal._data.sources import paths_of
from shoal._engine.model import ItemChoice, Model
from shoal._engine.pickling import files_of, load_files
from shoal._frontends.request_predictor import RequestPredictor

if TYPE_CHECKING:
    import torch

    from shoal._engine.heads import Floats


class BuiltinModel(Model):
    """A trained built-in model, whose weights the engine holds."""

    def __init__(self, engine: _core.Model) -> None:
        self._engine = engine
        self._request_predictor = RequestPredictor(engine)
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
        prediction = None if self._mappers else self._request_predictor.predict_row(row)
        return super().predict_row(row) if prediction is None else prediction

    def _predict_request(self, data: Any, shared: Mapping[str, Any]) -> Any:
        if self._mappers or self._revision == _core.FIRST_REVISION:
            return None
        return self._request_predictor.predict(data, shared)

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
        self, log: Any, choice: ItemChoice, options: _core.PredictOptions, reading: dict[str, Any]
    ) -> dict[str, Any]:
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
        updated = self._updated_unless_for(ranker or self, reading)
        ranker = ranker and ranker._updated_unless_for(self, reading)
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
        rows = _as_rows(data, column) if _core.is_id_of_tower(self._engine, column) else data
        source = None if data is None else self._open(rows, reading)
        with reporting() as (_, context):
            return _core.export_vectors(self._engine, column, source, _threads_for(reading), context)

    def export_onnx(self, path: str | os.PathLike[str], data: Any = None, **reading: Any) -> None:
        if self._inputs.stages:
            raise InputError("ONNX cannot hold the BatchMapper that this model was trained with.")
        from shoal._export import write_onnx

        path, ids = as_path(path), self._known_ids(data, reading)
        if path == "-" or _core.is_among_inputs(paths_of(data) or [], path):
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
