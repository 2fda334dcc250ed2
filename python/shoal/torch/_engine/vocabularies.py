"""Numbers the ids for a module whose tables have a fixed number of rows, and finds rows for new ids later."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from shoal import _core
from shoal._common.errors import InputError
from shoal._common.reporting import warn
from shoal._data.features import Feature, SparseFeat, columns_by_embedding, merge_groups
from shoal._data.library_features import LibraryFeat
from shoal.torch._engine.arguments import ArgumentBuilder, check_fits_matrix
from shoal.torch._engine.sharing import Lookups, Table, columns_by_table, find_lookups
from shoal.torch._nn.modules import named_layers


class Numbering(NamedTuple):
    """The preprocessing of a module, with what was decided about the tables that its columns share."""

    inputs: _core.ModuleInputs
    padding: dict[str, int]
    """The index of the padding, for the columns whose table has one."""
    seen: _core.SeenIds | None
    """The ids of the training rows, unless the module takes no indices."""
    notes: list[str]
    """Each line tells the user how the columns of a shared table are numbered."""


def numbered_inputs(
    module: nn.Module,
    features: Sequence[Feature],
    forms: set[str],
    lookups: Lookups,
    run: _core.Run,
    data: _core.TrainingData,
) -> Numbering:
    """Returns the preprocessing for a new module. It numbers the ids if any of the `forms` of input has indices.

    Ids that are small integers keep their values if they fit the declared size, or else all of the module's tables.
    """
    if forms <= {"dense", "keys"}:
        return Numbering(data.inputs(), {}, None, [])
    schema = data.schema
    sizes = _declared_sizes(features, schema)
    for name, size in sizes.items() if "matrix" in forms else ():
        check_fits_matrix(name, size)
    seen = _core.SeenIds(data, run)
    padding: dict[str, int] = {}
    notes = []
    for fields in _fields_by_table(schema):
        names = [schema.sparse[i] for i in fields]
        tables = [table for name in names for table in lookups.get(name, ())]
        index = _padding_of(names, features, tables, schema)
        if len(names) == 1 and index is None:
            continue
        declared = min((sizes[name] for name in names if name in sizes), default=None)
        rows = declared or min((table.num_embeddings for table in tables), default=None)
        is_an_id = index is not None and seen.reserve_padding(fields, index)
        padding.update({} if index is None else dict.fromkeys(names, index))
        if len(names) > 1 and rows is not None and (count := seen.count(fields)) > rows:
            problem = f"{_listed(names)} share a table of {rows:,} rows, but have {count:,} distinct ids together"
            if declared is not None:
                raise InputError(f"{problem}. Make their vocabulary size larger.")
            notes.append(f"{problem}. So each is numbered by itself, and different ids share a row.")
            # Single ids may overlap on purpose, as in hashing. But a list is there to be matched with its item.
            if any(schema.slots[i] > 1 for i in fields):
                warn(f"{notes[-1]} Make the table larger.")
            continue
        seen.merge(fields)
        notes += [f"one numbering for {', '.join(names)}"] if len(names) > 1 else []
        sizes.update(dict.fromkeys(names, rows) if rows else {})
        if is_an_id and rows is not None and seen.span(fields[0], rows) == rows:
            warn(
                f"{index} is both an id of {_listed(names)} and the module's index for padding. Give the table one"
                f" more row than {rows:,}, so that this id gets its own."
            )

    table_sizes = [each.num_embeddings for each in named_layers(module, Table).values()]
    smallest, largest = min(table_sizes, default=0), max(table_sizes, default=0)
    undeclared = [(i, name) for i, name in enumerate(schema.sparse) if largest and name not in sizes]
    needed_rows = {name: rows for i, name in undeclared if (rows := seen.span(i, largest))}
    inputs = seen.inputs({**sizes, **{name: smallest for name, rows in needed_rows.items() if rows <= smallest}})
    for name, size in zip(schema.sparse, inputs.vocabulary_sizes, strict=True):
        if size < needed_rows.get(name, 0):
            warn(
                f"the ids of {name!r} could be rows of one of the module's tables, but Shoal numbers them anew."
                " To keep their values, give the module a SparseFeat with their vocabulary_size."
            )
    _warn_of_separate_numberings(seen, inputs, features, lookups)
    return Numbering(inputs, padding, seen, notes)


def extended_inputs(
    module: nn.Module, earlier: ArgumentBuilder, declared: Sequence[Feature], run: _core.Run, data: _core.TrainingData
) -> Numbering:
    """Returns a trained module's preprocessing with an index for each new id, as far as its tables have rows."""
    if not earlier.inputs.vocabulary_sizes:
        return Numbering(data.inputs(), earlier.padding, None, [])
    seen, lookups = _core.SeenIds(data, run), find_lookups(module, earlier)
    for fields in _fields_by_table(data.schema):
        if (index := earlier.padding.get(data.schema.sparse[fields[0]])) is not None:
            seen.reserve_padding(fields, index)
        if _core.are_numbered_alike(earlier.inputs, fields):
            seen.merge(fields)
    inputs = seen.extended(earlier.inputs, {})
    if (crowded := seen.unnumbered(inputs)) and data.revision > _core.FIRST_REVISION:
        tables = _direct_tables(lookups)
        room = {name: min(table.num_embeddings for table in own) for name, own in tables.items()}
        room.update(_declared_sizes(declared, data.schema))
        for names in ([data.schema.sparse[i] for i in fields] for fields in _fields_by_table(data.schema)):
            if sizes := [room[name] for name in names if name in room]:
                room.update(dict.fromkeys(names, min(sizes)))
        inputs = seen.extended(earlier.inputs, {name: room[name] for name in crowded if name in room})
        _move_rows_of_unseen_ids(tables, earlier.inputs, inputs)
    if (crowded := seen.unnumbered(inputs)) and run.rank == 0:
        counts = ", ".join(f"{count:,} in {name!r}" for name, count in crowded.items())
        warn(
            f"the module has no rows for new ids ({counts}), so they share one index for each column. Build the"
            " module with larger tables and name the trained one as warm_start, or use shoal.torch.Embedding with"
            " forward(keys), which grows."
        )
    _warn_of_separate_numberings(seen, inputs, declared, lookups)
    return Numbering(inputs, earlier.padding, seen, [])


def fit_to_larger_tables(state: dict[str, Tensor], module: nn.Module, builder: ArgumentBuilder) -> None:
    """Pads each table in `state` that is smaller than the module's with the module's own further rows."""
    larger = {
        key: table
        for name, table in module.named_modules(remove_duplicate=False)
        if isinstance(table, Table)
        and (stored := state.get(key := f"{name}.weight".removeprefix("."))) is not None
        and stored.shape[1:] == table.weight.shape[1:]
        and len(stored) < table.num_embeddings
    }
    direct = set(itertools.chain(*_direct_tables(find_lookups(module, builder)).values())) if larger else set()
    for key, table in larger.items():
        if table not in direct:
            raise InputError(
                f"{key} has {table.num_embeddings:,} rows, but was trained with {len(state[key]):,}. Tables can"
                " grow only if forward passes the columns' indices to them unchanged."
            )
        state[key] = torch.cat([state[key], table.weight.detach()[len(state[key]) :]])


def _declared_sizes(features: Sequence[Feature], schema: _core.Schema) -> dict[str, int]:
    return {
        schema.column_names([each.name])[0]: int(each.vocabulary_size)
        for each in features
        if isinstance(each, SparseFeat) and each.vocabulary_size is not None
    }


def _fields_by_table(schema: _core.Schema) -> list[list[int]]:
    """Groups the places of the sparse columns by the table that seeds their keys."""
    groups = collections.defaultdict(list)
    for field, table in enumerate(schema.tables):
        groups[table].append(field)
    return list(groups.values())


def _padding_of(
    names: Sequence[str], features: Sequence[Feature], tables: Sequence[Table], schema: _core.Schema
) -> int | None:
    """Returns the index that the columns of one table must leave to padding, if a definition or table names one."""
    for each in features:
        if isinstance(each, LibraryFeat) and each.padding is not None and schema.column_names([each.name])[0] in names:
            return each.padding
    table = next((table for table in tables if table.padding_idx is not None), None)
    if table is None or all(schema.slots[schema.sparse.index(name)] == 1 for name in names):
        return None
    # A column of its own is padded with its last index in any case.
    return table.padding_idx if len(names) > 1 or table.padding_idx != table.num_embeddings - 1 else None


def _warn_of_separate_numberings(
    seen: _core.SeenIds, inputs: _core.ModuleInputs, features: Sequence[Feature], lookups: Lookups
) -> None:
    """Warns of columns that share a table of the module but not their keys, unless all their ids keep their values."""
    schema, sizes = inputs.schema, inputs.vocabulary_sizes
    for names in merge_groups([*map(schema.column_names, columns_by_embedding(features)), *columns_by_table(lookups)]):
        fields = [schema.sparse.index(name) for name in names if name in schema.sparse]
        if len({schema.tables[i] for i in fields}) > 1 and not all(seen.span(i, sizes[i]) for i in fields):
            warn(
                f"{_listed(names)} share a table of the module, but each is numbered by itself, so an id has different"
                " rows in them. They get one numbering only if they are the data's own columns, the module is new,"
                " and the data does not come from a DataLoader."
            )


def _direct_tables(lookups: Lookups) -> Mapping[str, Sequence[Table]]:
    """Returns the tables of each column, or nothing if any table gets something else, such as indices with an offset.

    A larger index could then land on another column's row.
    """
    return {} if None in lookups else {name: own for name, own in lookups.items() if name is not None}


@torch.no_grad()
def _move_rows_of_unseen_ids(
    tables: Mapping[str, Sequence[Table]], earlier: _core.ModuleInputs, inputs: _core.ModuleInputs
) -> None:
    """Moves the row for unseen ids to a grown column's new last index, unless the table has another numbering too."""
    schema = inputs.schema
    numberings = dict(zip(schema.sparse, schema.tables, strict=True))
    uses = {(table, numberings[name]) for name, own in tables.items() for table in own}
    users = collections.Counter(table for table, _ in uses)
    for name, before, size in zip(schema.sparse, earlier.vocabulary_sizes, inputs.vocabulary_sizes, strict=True):
        for table in tables.get(name, ()):
            if users[table] == 1 and before < size <= table.num_embeddings:
                table.weight[size - 1] = table.weight[before - 1]


def _listed(names: Sequence[str]) -> str:
    return " and ".join(map(repr, names))
