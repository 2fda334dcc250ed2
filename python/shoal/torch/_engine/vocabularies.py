"""Numbers the ids for a module whose tables have a fixed number of rows, and finds rows for new ids later."""

import collections
import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shoal import _core
from shoal._common.errors import InputError
from shoal._common.reporting import warn
from shoal._data.features import Feature, SparseFeat
from shoal.torch._engine.arguments import ArgumentBuilder, check_fits_matrix
from shoal.torch._nn.modules import evaluating, named_layers

_Table = nn.Embedding | nn.EmbeddingBag
# With this many random rows, no two columns have the same indices.
_PROBE_ROWS = 64


def numbered_inputs(
    module: nn.Module, features: Sequence[Feature], forms: set[str], run: _core.Run, data: _core.TrainingData
) -> _core.ModuleInputs:
    """Returns the preprocessing for a new module. It numbers the ids if any of the `forms` of input has indices.

    Ids that are small integers keep their values if they fit the declared size, or else all of the module's tables.
    """
    if forms <= {"dense", "keys"}:
        return data.inputs()
    sizes = _declared_sizes(features, data.schema)
    for name, size in sizes.items() if "matrix" in forms else ():
        check_fits_matrix(name, size)
    seen = data.seen_ids(run)
    table_sizes = [each.num_embeddings for each in named_layers(module, _Table).values()]
    smallest, largest = min(table_sizes, default=0), max(table_sizes, default=0)
    undeclared = [(i, name) for i, name in enumerate(data.schema.sparse) if largest and name not in sizes]
    needed_rows = {name: rows for i, name in undeclared if (rows := seen.span(i, largest))}
    inputs = seen.inputs({**sizes, **{name: smallest for name, rows in needed_rows.items() if rows <= smallest}})
    for name, size in zip(data.schema.sparse, inputs.vocabulary_sizes, strict=True):
        if size < needed_rows.get(name, 0):
            warn(
                f"the ids of {name!r} could be rows of one of the module's tables, but Shoal numbers them anew."
                " To keep their values, give the module a SparseFeat with their vocabulary_size."
            )
    return inputs


def extended_inputs(
    module: nn.Module, earlier: ArgumentBuilder, declared: Sequence[Feature], run: _core.Run, data: _core.TrainingData
) -> _core.ModuleInputs:
    """Returns a trained module's preprocessing with an index for each new id, as far as its tables have rows."""
    if not earlier.inputs.vocabulary_sizes:
        return data.inputs()
    seen = data.seen_ids(run)
    inputs = seen.extended(earlier.inputs, {})
    if (crowded := seen.unnumbered(inputs)) and data.revision > _core.FIRST_REVISION:
        tables = _tables_by_column(module, earlier)
        room = {name: min(table.num_embeddings for table in own) for name, own in tables.items()}
        room.update(_declared_sizes(declared, data.schema))
        inputs = seen.extended(earlier.inputs, {name: room[name] for name in crowded if name in room})
        _move_rows_of_unseen_ids(tables, earlier.inputs, inputs)
    if (crowded := seen.unnumbered(inputs)) and run.rank == 0:
        counts = ", ".join(f"{count:,} in {name!r}" for name, count in crowded.items())
        warn(
            f"the module has no rows for new ids ({counts}), so they share one index for each column. Build the"
            " module with larger tables and name the trained one as warm_start, or use shoal.torch.Embedding with"
            " forward(keys), which grows."
        )
    return inputs


def fit_to_larger_tables(state: dict[str, Tensor], module: nn.Module, builder: ArgumentBuilder) -> None:
    """Pads each table in `state` that is smaller than the module's with the module's own further rows."""
    larger = {
        key: table
        for name, table in module.named_modules(remove_duplicate=False)
        if isinstance(table, _Table)
        and (stored := state.get(key := f"{name}.weight".removeprefix("."))) is not None
        and stored.shape[1:] == table.weight.shape[1:]
        and len(stored) < table.num_embeddings
    }
    direct = set(itertools.chain(*_tables_by_column(module, builder).values())) if larger else set()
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


def _tables_by_column(module: nn.Module, builder: ArgumentBuilder) -> dict[str, list[_Table]]:
    """Calls the module once, to see which tables get each column's indices.

    The result is empty if any table gets something else, such as indices with an offset, because a larger index could
    then land on another column's row.
    """
    schema, sizes = builder.inputs.schema, builder.inputs.vocabulary_sizes
    if not sizes:
        return {}
    indices = np.random.default_rng(0).integers(np.repeat(sizes, schema.slots), size=(_PROBE_ROWS, sum(schema.slots)))
    names = [name for name, slots in zip(schema.sparse, schema.slots, strict=True) for _ in range(slots)]
    columns = {values.tobytes(): name for values, name in zip(indices.T, names, strict=True)}
    tables: dict[str | None, list[_Table]] = collections.defaultdict(list)

    def record(table: _Table, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        given = (arguments[0] if arguments else keywords["input"]).long()
        by_slot = given.reshape(_PROBE_ROWS, -1).T.numpy() if given.numel() % _PROBE_ROWS == 0 else [np.empty(0)]
        for name in {columns.get(values.tobytes()) for values in by_slot}:
            tables[name].append(table)

    batch = builder.zero_batch(_PROBE_ROWS)
    batch.keys, batch.indices = indices + 1, indices
    with contextlib.ExitStack() as stack, evaluating(module), torch.no_grad():
        # A pool of threads that starts here would keep the workers from being forked.
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        for table in named_layers(module, _Table).values():
            stack.enter_context(table.register_forward_pre_hook(record, with_kwargs=True))
        module(**builder.arguments(batch))
    return {} if None in tables else {name: own for name, own in tables.items() if name is not None}


@torch.no_grad()
def _move_rows_of_unseen_ids(
    tables: Mapping[str, list[_Table]], earlier: _core.ModuleInputs, inputs: _core.ModuleInputs
) -> None:
    """Moves the row for unseen ids to a grown column's new last index, unless other columns share the table."""
    users = collections.Counter(table for own in tables.values() for table in set(own))
    for name, before, size in zip(inputs.schema.sparse, earlier.vocabulary_sizes, inputs.vocabulary_sizes, strict=True):
        for table in tables.get(name, ()):
            if users[table] == 1 and before < size <= table.num_embeddings:
                table.weight[size - 1] = table.weight[before - 1]
