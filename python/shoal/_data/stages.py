"""The preprocessing that works on tables: users' functions, and the engine's steps that come before one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from shoal import _core
from shoal._common.errors import InputError
from shoal._common.reporting import reporting
from shoal._common.resources import available_cores
from shoal._data.reading import text_options
from shoal._data.roles import Roles, Step
from shoal._data.sources import name_of, open_source

if TYPE_CHECKING:
    import pyarrow as pa

    from shoal._data.row_order import RowOrigins


class Mapper(Protocol):
    """A user's function, as a `BatchMapper` has it."""

    fn: Callable[[Any], Any]
    batch_format: str
    batch_size: int | None

    @property
    def _name(self) -> str: ...


@dataclass(frozen=True)
class Stages:
    """Fitted stages, and the function for each that is a mapper's place."""

    fitted: Sequence[_core.Stage] = ()
    mappers: Sequence[Mapper] = ()

    @classmethod
    def fit(
        cls, parts: Iterable[list[Step] | Mapper], data: Any, options: Mapping[str, Any], memory_limit: int | None
    ) -> Stages:
        stages = cls()
        for part in parts:
            if not isinstance(part, list):
                from shoal._data.tables import text_columns

                are_texts = {} if stages.mappers or data is None else text_columns(data, options)
                stages = cls([*stages.fitted, _core.Stage.of_mapper(part._name, are_texts)], [*stages.mappers, part])
                continue
            columns = _core.ColumnOptions()
            if options.get("na") is not None:
                columns.na = Roles.of(options).na or []
            source = stages.open(data, options)
            if any(not names for _, names, _ in part):
                _declare(Roles.of(options), columns, source)
            columns.preprocess = part
            with reporting() as (_, context):
                stage = _core.Stage.fit(source, columns, available_cores(), memory_limit, context)
            stages = stages.then(stage)
        return stages

    @classmethod
    def restore(cls, fitted: Sequence[_core.Stage], mappers: Sequence[Mapper], model: str) -> Stages:
        wanted = [stage.mapper for stage in fitted if stage.mapper]
        if len(wanted) != len(mappers):
            had = f"with a BatchMapper for {' and for '.join(wanted)}" if wanted else "without a BatchMapper"
            raise InputError(f"{model}: was trained {had}. Code is never stored, so pass the same as preprocessor=....")
        return cls(fitted, mappers)

    def then(self, stage: _core.Stage) -> Stages:
        return Stages([*self.fitted, stage], self.mappers) if stage.schema.steps else self

    @property
    def id_columns(self) -> list[str]:
        return [name for stage in self.fitted for name in stage.id_columns]

    def tables(self, data: Any, reading: Mapping[str, Any]) -> Iterator[pa.Table]:
        """`reading` is as for `tables_of`. The `RowOrder` that it may have as "order" follows the rows."""
        from shoal._data.tables import tables_of

        if self.fitted:
            reading = {"revision": self.fitted[0].schema.revision, **reading}
        are_texts: dict[str, bool] = {}
        for schema in (stage.schema for stage in self.fitted if stage.mapper):
            are_texts |= dict.fromkeys(schema.dense, False) | dict.fromkeys(schema.sparse, True)
        tables, mappers = tables_of(data, reading, are_texts), iter(self.mappers)
        for number, stage in enumerate(self.fitted):
            if stage.mapper:
                mapper, order = next(mappers), reading.get("order")
                tables = _mapped(mapper, tables, reading.get("revision"), order and order.follow(number, repr(mapper)))
            else:
                tables = map(functools.partial(_stepped, stage), filter(len, tables))
        return tables

    def open(self, data: Any, reading: Mapping[str, Any]) -> _core.Source:
        if not self.fitted:
            return open_source(data, reading)
        source = _core.open_series(
            f"{name_of(data)} after {', '.join(map(repr, self.mappers)) or 'preprocessing'}",
            lambda: (table.__arrow_c_stream__() for table in self.tables(data, reading)),
        )
        source.skips_bad_rows = text_options(reading).skip_bad_rows
        return source


def _declare(roles: Roles, columns: _core.ColumnOptions, source: _core.Source) -> None:
    """For steps that take all columns of a kind. A later mapper may make some of those that the roles name."""
    columns.label = roles.label or ""
    present = set(source.sample(columns).infer_schema(columns, False).columns)
    columns.dense, columns.sparse, columns.time, columns.ignore = (
        [name for name in names if name in present or name.rpartition("=")[0] in present]
        for names in (roles.dense, roles.sparse, roles.time, [*roles.ignore, *filter(None, [roles.weight])])
    )


def _mapped(
    mapper: Mapper, tables: Iterable[pa.Table], revision: int | None, origins: RowOrigins | None
) -> Iterator[pa.Table]:
    from shoal._data.arrow import to_table
    from shoal._data.tables import in_format, rebatched

    def apply(table: pa.Table) -> pa.Table:
        result = mapper.fn(in_format(table, mapper.batch_format))
        try:
            return to_table(result, revision)[0]
        except InputError as error:
            raise InputError(f"what {mapper!r} returned is no table: {error}") from None

    for table in rebatched(tables, mapper.batch_size):
        result = apply(table)
        if origins is not None:
            origins.add(table, result, apply)
        yield result


def _stepped(stage: _core.Stage, table: pa.Table) -> pa.Table:
    import numpy as np
    import pyarrow as pa

    with reporting() as (_, context):
        values, numbers = stage.transform(open_source(table, {}), context)
    changed = {name: pa.array(column, from_pandas=True) for name, column in values.items()}
    for name, slots in numbers.items():
        if slots.shape[1] == 1:
            changed[name] = pa.array(slots[:, 0], mask=slots[:, 0] < 0)
        else:
            changed[name] = pa.LargeListArray.from_arrays(
                np.append(0, np.cumsum((slots >= 0).sum(1))), slots[slots >= 0]
            )
    columns = dict(zip(stage.schema.column_names(table.column_names), table.columns, strict=True))
    return pa.table({**columns, **changed})
