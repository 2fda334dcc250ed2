"""The fast path that scores a few rows without making an Arrow table of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from shoal import _core
from shoal._common.errors import InputError
from shoal._common.reporting import Reporter
from shoal._data.cells import cell_of
from shoal._data.features import group_vectors
from shoal._data.requests import cells_of, plain_columns
from shoal._engine.heads import by_label, outputs_of

_MOST_PLAIN_ROWS = 32
"""More rows are read faster through Arrow, unless they have shared values."""
_MOST_SHARING_ROWS = 10_000


def _stem_of(name: object) -> str:
    """Returns what a column's name shares with its other spellings, its elements and the struct that has it."""
    return str(name).partition("[")[0].partition(".")[0].strip().lower()


class RequestPredictor:
    """Turns Python's values into the text of cells, which the engine's `RowPredictor` scores.

    Each method returns None if only a table can express the rows, or word their errors. The caller then makes one.
    """

    def __init__(self, engine: _core.Model) -> None:
        self._rows = _core.RowPredictor(engine)
        self._roles = dict(zip(self._rows.names, self._rows.roles, strict=True))
        self._columns = [(name, self._roles[name]) for name in self._rows.columns]
        self._stems = set(map(_stem_of, self._roles))
        self._heads = engine.schema.heads
        self._has_number_for_missing = any(character.isdigit() for each in engine.schema.na for character in each)
        self._defaults = dict.fromkeys(self._rows.optional_columns, "")
        self._joined = set(group_vectors(engine.schema.joined))
        self._outputs = {head.label: outputs_of(head) for head in self._heads}

    def predict_row(self, row: Mapping[str, Any]) -> Any:
        cells = [cell_of(row[name], role) if name in row else self._defaults.get(name) for name, role in self._columns]
        if None in cells or (self._joined and not self._joined.isdisjoint(row)):
            return None
        try:
            prediction, warnings = self._rows.predict(cells)  # type: ignore[arg-type]
        except (InputError, TypeError):
            # A table of this row gives the error as `predict` words it, also for text that is not valid Unicode.
            return None
        for warning in warnings:
            Reporter(False).log(warning, is_warning=True)
        if isinstance(prediction, float) or len(self._outputs) == 1:
            return prediction
        return {label: prediction[outputs] for label, outputs in self._outputs.items()}

    def predict(self, data: Any, shared: Mapping[str, Any]) -> Any:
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
