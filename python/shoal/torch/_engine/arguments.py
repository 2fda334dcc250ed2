"""Turns the engine's batches into the arguments of a module's `forward`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shoal import _core
from shoal._common.errors import InputError
from shoal._common.reporting import reporting
from shoal._data.features import group_vectors
from shoal.torch._torchrec.modules import jagged, jagged_lists

_Getter = Callable[[_core.Batch], Any]

# Above this, float32 cannot hold every integer.
_LARGEST_EXACT = 2**24
_ATTACHMENT = "_shoal_feed"

FORMS = ("matrix", "dict", "dense", "sparse", "keys", "jagged")
"""The forms in which one parameter of `forward` can get several features."""
COLUMN = "column:"
"""The prefix in the name of an input that is a single feature."""


class ArgumentBuilder:
    """Turns each of the engine's batches into the keyword arguments of a module's `forward`.

    Args:
        inputs: The engine's preprocessing.
        arguments: For each parameter of `forward`, its input: one of `FORMS`, or `COLUMN` and a feature's name.
        order: All feature columns and `lengths`, in the order that the module expects.
        padding: For some columns, the index that no id has. It fills their lists, in place of the last index.
        lengths: The inputs that are computed as the length of the longest of some lists that have a `padding`.
    """

    def __init__(
        self,
        inputs: _core.ModuleInputs,
        arguments: Mapping[str, str],
        order: Sequence[str],
        padding: Mapping[str, int] | None = None,
        lengths: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.inputs = inputs
        self.description: dict[str, Any] = {"arguments": dict(arguments), "order": list(order)}
        self.padding, self._lengths = dict(padding or {}), dict(lengths or {})
        self.description.update({key: dict(each) for key, each in (("padding", padding), ("lengths", lengths)) if each})
        self._dense = {name: i for i, name in enumerate(inputs.schema.dense)}
        self.dense_width = len(self._dense) + inputs.added_width
        """A batch has any statistics and positions among knots after its dense columns."""
        ends = list(itertools.accumulate(inputs.schema.slots))
        self._sparse = {
            name: range(start, end) for name, start, end in zip(inputs.schema.sparse, [0, *ends], ends, strict=False)
        }
        self._places = {**self._sparse, **{name: [ends[-1] + i] for i, name in enumerate(self._lengths)}}
        """The places of each column among a batch's indices, which `_with_own_padding` follows with the lengths."""
        self._padded_lists = [
            (slice(slots.start, slots.stop), self.padding[name], _core.missing_key(table))
            for (name, slots), table in zip(self._sparse.items(), inputs.schema.tables, strict=True)
            if name in self.padding and len(slots) > 1
        ]
        self._order = order
        self._features = group_vectors(order)
        self._getters = {parameter: self._getter(source) for parameter, source in arguments.items()}

    @classmethod
    def described(cls, inputs: _core.ModuleInputs, description: Mapping[str, Any]) -> ArgumentBuilder:
        """Returns the builder that has this `description`."""
        of_lists = description.get("padding"), description.get("lengths")
        return cls(inputs, description["arguments"], description["order"], *of_lists)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArgumentBuilder, (self.inputs, self.description["arguments"], self._order, self.padding, self._lengths)

    def arguments(self, batch: _core.Batch) -> dict[str, Any]:
        return self.select(self._with_own_padding(batch) if self.padding else batch)

    def select(self, batch: _core.Batch) -> dict[str, Any]:
        """Returns the arguments from a batch whose indices have the module's padding, and end with any lengths."""
        return {parameter: getter(batch) for parameter, getter in self._getters.items()}

    @property
    def lists_with_lengths(self) -> list[list[tuple[range, int]]]:
        """For each input that is a length, the places of its lists among a batch's indices, and their padding."""
        return [[(self._sparse[name], self.padding[name]) for name in lists] for lists in self._lengths.values()]

    def zero_batch(self, rows: int) -> Any:
        """Returns an object with the attributes of a batch, whose labels and features are all 0."""
        dense = np.zeros((rows, self.dense_width), np.float32)
        ids = np.zeros((rows, sum(self.inputs.schema.slots)), np.int64)
        count = len(self.inputs.schema.labels)
        labels = np.zeros((rows, count) if count > 1 else rows, np.float32)
        return SimpleNamespace(labels=labels, dense=dense, keys=ids, indices=ids)

    def all_arguments(self, source: _core.Source, notes_counted_rows: bool = True) -> dict[str, Any]:
        """Returns the arguments for all rows of the source as one batch."""
        blocks: list[_core.Batch] = []
        with reporting(verbose=True, shows_progress=False) as (_, context):
            self.inputs.read(source, context, blocks.append, [], notes_counted_rows)
        if not blocks:
            raise InputError(f"{source.name}: the data is empty: it has no rows.")
        fields = [name for name in ("dense", "keys", "indices") if getattr(blocks[0], name) is not None]
        whole: Any = SimpleNamespace(
            **{name: np.concatenate([getattr(each, name) for each in blocks]) for name in fields}
        )
        return self.arguments(whole)

    def _with_own_padding(self, batch: Any) -> Any:
        """Returns the batch with the module's index in its lists' empty places, and their lengths as further indices.

        The engine has padded the lists already, but with the last index, as its vocabularies store no other.
        """
        indices = batch.indices.copy()
        for slots, padding, missing in self._padded_lists:
            keys = batch.keys[:, slots]
            indices[:, slots][(keys == 0) | (keys == missing)] = padding

        def length_of(places: range, padding: int) -> Any:
            is_id = indices[:, places] != padding
            return (is_id * np.arange(1, is_id.shape[1] + 1)).max(1)

        lengths = [np.max([length_of(*each) for each in lists], 0) for lists in self.lists_with_lengths]
        return SimpleNamespace(dense=batch.dense, keys=batch.keys, indices=np.column_stack([indices, *lengths]))

    def _getter(self, source: str) -> _Getter:
        if source == "matrix":
            return self._matrix()
        if source == "dict":
            getters = {name: self._getter(COLUMN + name) for name in self._features}
            return lambda batch: {name: getter(batch) for name, getter in getters.items()}
        if source == "jagged":
            names = [name for name in self._order if name in self._sparse]
            indices = self._getter("sparse")
            slots, keys = [len(self._sparse[name]) for name in names], self._getter("keys")
            if max(slots, default=1) == 1:
                return lambda batch: jagged(names, indices(batch).numpy())
            return lambda batch: jagged_lists(names, indices(batch).numpy(), keys(batch).numpy() != 0, slots)
        if source == "dense":
            places = [self._dense[name] for name in self._order if name in self._dense]
            return _select("dense", [*places, *range(len(self._dense), self.dense_width)])
        if source in FORMS:
            return _select("indices" if source == "sparse" else source, self._slots_of(self._order))
        columns = self._features[source.removeprefix(COLUMN)]
        is_dense = columns[0] in self._dense
        positions = [place for name in columns for place in ([self._dense[name]] if is_dense else self._places[name])]
        return _select("dense" if is_dense else "indices", positions if len(positions) > 1 else positions[0])

    def _slots_of(self, names: Sequence[str]) -> list[int]:
        return [slot for name in names for slot in self._sparse.get(name, ())]

    def _matrix(self) -> _Getter:
        for name, size in zip(self._sparse, self.inputs.vocabulary_sizes, strict=True):
            check_fits_matrix(name, size)
        places = {name: [self.dense_width + slot for slot in slots] for name, slots in self._places.items()}
        positions = [place for name in self._order for place in places.get(name) or [self._dense[name]]]

        def matrix(batch: _core.Batch) -> Tensor:
            assert batch.indices is not None
            return torch.from_numpy(
                np.concatenate([batch.dense, batch.indices], 1, dtype=np.float32).take(positions, 1)
            )

        return matrix


class _AttachedBuilder:
    """Keeps a trained module's `ArgumentBuilder` on it, so that further training uses the same preprocessing.

    It survives `deepcopy`, but leaves no trace of Shoal in a pickle.
    """

    def __init__(self, builder: ArgumentBuilder) -> None:
        self.builder = builder

    def __deepcopy__(self, memo: Any) -> _AttachedBuilder:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()


def attach_builder(module: nn.Module, builder: ArgumentBuilder) -> None:
    """Ties the preprocessing to a trained module, whose weights have no meaning under any other."""
    vars(module)[_ATTACHMENT] = _AttachedBuilder(builder)


def attached_builder(module: nn.Module) -> ArgumentBuilder | None:
    """Returns the builder of a module that Shoal has trained or loaded."""
    return getattr(vars(module).get(_ATTACHMENT), "builder", None)


def check_fits_matrix(column: str, vocabulary_size: int) -> None:
    """Raises an error if a float32 matrix would round the column's indices."""
    if vocabulary_size - 1 > _LARGEST_EXACT:
        raise InputError(
            f"column {column!r} has indices up to {vocabulary_size - 1:,}, and a float matrix rounds those above 2^24."
            " Let forward take named inputs, such as forward(self, dense, sparse)."
        )


def _select(field: str, positions: int | list[int]) -> _Getter:
    indices = np.array(positions, dtype=np.intp)
    return lambda batch: torch.from_numpy(getattr(batch, field).take(indices, 1))
