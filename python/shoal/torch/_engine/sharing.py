"""Finds out which of a module's embedding tables each column's indices reach, by calling the module."""

import collections
import contextlib
import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from shoal.torch._engine.arguments import ArgumentBuilder
from shoal.torch._nn.embedding import Embedding
from shoal.torch._nn.modules import evaluating, named_layers
from shoal.torch._nn.random_state import RandomState

Table = nn.Embedding | nn.EmbeddingBag
Lookups = Mapping[str | None, Sequence[Table]]
"""The tables that get a column's indices unchanged, by its name. Under None are those that get anything else."""

# With this many random rows, no two columns have the same indices, even if all are 0 or 1.
_PROBE_ROWS = 64


def find_lookups(module: nn.Module, builder: ArgumentBuilder) -> Lookups:
    """Calls a copy of the module with random indices below the builder's vocabulary sizes, and watches its tables."""
    schema, sizes = builder.inputs.schema, builder.inputs.vocabulary_sizes
    tables = named_layers(module, Table)
    if not sizes or not tables:
        return {}
    indices = np.random.default_rng(0).integers(np.repeat(sizes, schema.slots), size=(_PROBE_ROWS, sum(schema.slots)))
    names = [name for name, slots in zip(schema.sparse, schema.slots, strict=True) for _ in range(slots)]
    columns = {values.tobytes(): name for values, name in zip(indices.T, names, strict=True)}
    lookups: dict[str | None, list[Table]] = collections.defaultdict(list)

    def record(table: Table, _: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        given = (arguments[0] if arguments else keywords["input"]).long()
        by_slot = given.reshape(_PROBE_ROWS, -1).T.numpy() if given.numel() % _PROBE_ROWS == 0 else [np.empty(0)]
        for name in {columns.get(values.tobytes()) for values in by_slot}:
            lookups[name].append(table)

    batch = builder.zero_batch(_PROBE_ROWS)
    batch.keys, batch.indices = indices + 1, indices
    with contextlib.ExitStack() as stack, torch.no_grad(), probing(module) as probe:
        for name, table in tables.items():
            hook = functools.partial(record, table)
            stack.enter_context(probe.get_submodule(name).register_forward_pre_hook(hook, with_kwargs=True))
        try:
            with evaluating(probe):
                probe(**builder.arguments(batch))
        except Exception:
            # The rows make no sense, so the module may refuse them. A real error will show in training.
            lookups[None] += tables.values()
    return lookups


def columns_by_table(lookups: Lookups) -> list[list[str]]:
    """Returns the columns of each table. Tables whose weights are tied count as one."""
    groups: dict[int, set[str]] = collections.defaultdict(set)
    for name in filter(None, lookups):
        for table in lookups[name]:
            # A weight that is computed is a new object each time.
            groups[id(next(table.parameters(), table))].add(name)
    return [sorted(names) for names in groups.values()]


@contextlib.contextmanager
def on_one_thread() -> Iterator[None]:
    """Keeps PyTorch from starting a pool of threads, after which the workers could not be forked."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextlib.contextmanager
def probing(module: nn.Module) -> Iterator[nn.Module]:
    """Gives a copy of the module for trial calls, which run on one thread and with random numbers of their own."""
    with on_one_thread(), RandomState(0).in_use():
        yield _copy_with_same_weights(module)


def _copy_with_same_weights(module: nn.Module) -> nn.Module:
    """Returns a copy, in which a call can count itself or shape lazy layers, or the module if it cannot be copied."""
    weights = [each for each in module.parameters() if not nn.parameter.is_lazy(each)]
    try:
        return copy.deepcopy(module, {id(each): each for each in (*weights, *named_layers(module, Embedding).values())})
    except Exception:
        return module
