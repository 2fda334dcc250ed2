"""What all preprocessors share, and the pipeline that runs them on tables. The built-in ones are public."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from shoal import _core
from shoal._common.checks import check_count, check_names
from shoal._common.errors import InputError
from shoal._common.reporting import reporting
from shoal._common.resources import available_cores
from shoal._data.batching import BATCH_FORMATS
from shoal._data.reading import RAW_READING, ReadOptions
from shoal._data.roles import PreprocessingStep
from shoal._data.sources import name_of, open_source

if TYPE_CHECKING:
    import pyarrow as pa

    from shoal._data.row_order import RowOrder, RowOrigins

_Self = TypeVar("_Self", bound="Preprocessor")


class Preprocessor(abc.ABC):
    """The base of all transformations of raw rows.

    A trainer fits a preprocessor on the training rows and saves the result in the model, without changing this object.

    A step's `columns` is a name or several, and None is all that it can take. The rows are raw, so `reading` is only a
    trainer's `dataset_options` for files, `na` and `label_column`.
    """

    _stages: list[_core.Stage] | None = None

    @abc.abstractmethod
    def _parts(self) -> list[PreprocessingStep | BatchMapper]:
        """Returns the engine's steps and the user's functions that this preprocessor consists of, in order."""

    def fit(self: _Self, data: Any, **reading: Any) -> _Self:
        """Fits and returns this object, for `transform` and for a trainer whose `DatasetConfig` has `fit=False`."""
        options = ReadOptions.of(reading, RAW_READING)
        self._stages = list(Pipeline.fit(self, data, options).fit_steps(final_steps(self), data, options).stages)
        return self

    def transform(self, data: Any, **reading: Any) -> Any:
        """Returns all rows as an Arrow table. Ids that a step has changed or made are integers, or null for none."""
        from shoal._data.tables import concat_tables

        options = ReadOptions.of(reading, RAW_READING)
        return concat_tables(Pipeline.of_fitted(self).tables(data, options), name_of(data))


class BatchMapper(Preprocessor):
    """Runs a user's function `fn` on batches of raw rows. `fn` may return anything that a trainer takes as a table.

    Code is never stored, so `shoal.load` needs the preprocessor again. `fn` also gets rows to predict, without labels.

    Args:
        batch_format: "pandas", "numpy" for a dict of arrays, or "pyarrow".
        batch_size: The rows in a batch. None takes the batches as the source has them.
    """

    def __init__(self, fn: Callable[[Any], Any], batch_format: str = "pandas", batch_size: int | None = 4096) -> None:
        if not callable(fn):
            raise InputError(f"BatchMapper needs a function, but got {fn!r}.")
        check_names([batch_format], BATCH_FORMATS, "batch_format")
        check_count("batch_size", batch_size)
        self.fn, self.batch_format, self.batch_size = fn, batch_format, batch_size

    def _parts(self) -> list[PreprocessingStep | BatchMapper]:
        return [self]

    @property
    def _name(self) -> str:
        return getattr(self.fn, "__name__", None) or type(self.fn).__name__

    def _map(self, tables: Iterable[pa.Table], revision: int | None, origins: RowOrigins | None) -> Iterator[pa.Table]:
        from shoal._data.arrow import to_table
        from shoal._data.tables import rebatch, to_batch_format

        def apply(table: pa.Table) -> pa.Table:
            result = self.fn(to_batch_format(table, self.batch_format))
            try:
                return to_table(result, revision)
            except InputError as error:
                raise InputError(f"what {self!r} returned is no table: {error}") from None

        for table in rebatch(tables, self.batch_size):
            result = apply(table)
            if origins is not None:
                origins.add(table, result, apply)
            yield result

    def __repr__(self) -> str:
        return f"BatchMapper({self._name})"


class StepList(Preprocessor):
    """Wraps the preprocessing steps that were parsed from the command line as a `Preprocessor`."""

    def __init__(self, steps: Iterable[PreprocessingStep]) -> None:
        self._steps = list(steps)

    def _parts(self) -> list[PreprocessingStep | BatchMapper]:
        return [*self._steps]


def check_preprocessor(preprocessor: object) -> Preprocessor:
    if isinstance(preprocessor, list | tuple):
        raise InputError("a preprocessor cannot be a list. Join several as Chain(first, second).")
    if isinstance(preprocessor, type) and issubclass(preprocessor, Preprocessor):
        raise InputError(f"a preprocessor cannot be a class. Pass an instance: {preprocessor.__name__}(...).")
    if not isinstance(preprocessor, Preprocessor):
        raise InputError(f"{preprocessor!r} is not one of shoal.preprocessing's. Wrap a function in a BatchMapper.")
    return preprocessor


def mappers_of(preprocessor: Preprocessor | None) -> list[BatchMapper]:
    return [part for part in _parts_of(preprocessor) if isinstance(part, BatchMapper)]


def final_steps(preprocessor: Preprocessor | None) -> list[PreprocessingStep]:
    """Returns the steps after the last mapper. They need no tables, so the engine runs them on its own rows."""
    steps: list[PreprocessingStep] = []
    for part in _parts_of(preprocessor):
        steps = [] if isinstance(part, BatchMapper) else [*steps, part]
    return steps


def _parts_of(preprocessor: Preprocessor | None) -> list[PreprocessingStep | BatchMapper]:
    return [] if preprocessor is None else check_preprocessor(preprocessor)._parts()


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """Fitted preprocessing that runs on Arrow tables, one stage after another.

    A stage is either some of the engine's steps or the place of a `BatchMapper`. A model stores its stages but never
    code, so `mappers` holds the user's mapper for each such place.
    """

    stages: Sequence[_core.Stage] = ()
    mappers: Sequence[BatchMapper] = ()

    @classmethod
    def fit(
        cls, preprocessor: Preprocessor | None, data: Any, reading: ReadOptions, memory_limit: int | None = None
    ) -> Pipeline:
        """Fits a preprocessor up to its last mapper, which leaves out its `final_steps`."""
        pipeline, steps = cls(), list[PreprocessingStep]()
        for part in _parts_of(preprocessor):
            if not isinstance(part, BatchMapper):
                steps.append(part)
                continue
            from shoal._data.raw_rows import find_text_columns

            pipeline, steps = pipeline.fit_steps(steps, data, reading, memory_limit), []
            is_text = {} if pipeline.mappers or data is None else find_text_columns(data, reading)
            pipeline = cls([*pipeline.stages, _core.Stage.of_mapper(part._name, is_text)], [*pipeline.mappers, part])
        return pipeline

    @classmethod
    def of_fitted(cls, preprocessor: Preprocessor | None) -> Pipeline:
        """Returns the pipeline of a preprocessor that the user has fitted, or that needs no fitting."""
        mappers = mappers_of(preprocessor)
        if preprocessor is not None and preprocessor._stages is not None:
            return cls(preprocessor._stages, mappers)
        if mappers != _parts_of(preprocessor):
            raise InputError(f"{preprocessor!r} has not been fitted. Call its fit first.")
        return cls([_core.Stage.of_mapper(mapper._name, {}) for mapper in mappers], mappers)

    @classmethod
    def restore(cls, stages: Sequence[_core.Stage], preprocessor: Preprocessor | None, model: str) -> Pipeline:
        """Joins a model's stored stages with the mappers of `preprocessor`. `model` is what the error calls it."""
        wanted, mappers = [stage.mapper for stage in stages if stage.mapper], mappers_of(preprocessor)
        if len(wanted) != len(mappers):
            had = f"with a BatchMapper for {' and for '.join(wanted)}" if wanted else "without a BatchMapper"
            raise InputError(f"{model}: was trained {had}. Code is never stored, so pass the same as preprocessor=....")
        return cls(stages, mappers)

    def fit_steps(
        self, steps: list[PreprocessingStep], data: Any, reading: ReadOptions, memory_limit: int | None = None
    ) -> Pipeline:
        """Returns this pipeline with one more stage: `steps`, fitted on what the pipeline makes of `data`."""
        if not steps:
            return self
        source = self.open(data, reading)
        options = reading.roles.options_for_steps(steps, source)
        with reporting() as (_, context):
            return self.with_stage(_core.Stage.fit(source, options, available_cores(), memory_limit, context))

    def with_stage(self, stage: _core.Stage) -> Pipeline:
        """Returns this pipeline with a fitted stage of the engine's steps at its end, unless that has no steps."""
        return Pipeline([*self.stages, stage], self.mappers) if stage.schema.steps else self

    def tables(self, data: Any, reading: ReadOptions, order: RowOrder | None = None) -> Iterator[pa.Table]:
        """Returns the preprocessed rows of `data`. `order` learns where the mappers move each row."""
        from shoal._data.raw_rows import read_tables
        from shoal._data.tables import apply_steps

        if self.stages and reading.revision is None:
            reading = dataclasses.replace(reading, revision=self.stages[0].schema.revision)
        # A mapper must get its columns with the types that they had in training.
        is_text: dict[str, bool] = {}
        for schema in (stage.schema for stage in self.stages if stage.mapper):
            is_text |= dict.fromkeys(schema.dense, False) | dict.fromkeys(schema.sparse, True)
        tables, mappers = read_tables(data, reading, is_text, needs_all_rows=order is not None), iter(self.mappers)
        for number, stage in enumerate(self.stages):
            if stage.mapper:
                mapper = next(mappers)
                tables = mapper._map(tables, reading.revision, order.follow(number, repr(mapper)) if order else None)
            else:
                tables = map(functools.partial(apply_steps, stage), filter(len, tables))
        return tables

    def open(self, data: Any, reading: ReadOptions, order: RowOrder | None = None) -> _core.Source:
        """Opens the preprocessed rows of `data` as a source from which the engine can read."""
        if not self.stages:
            return open_source(data, reading)
        source = _core.open_series(
            f"{name_of(data)} after {', '.join(map(repr, self.mappers)) or 'preprocessing'}",
            lambda: (table.__arrow_c_stream__() for table in self.tables(data, reading, order)),
        )
        source.skips_bad_rows = reading.text.skip_bad_rows
        return source
