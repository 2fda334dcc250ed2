"""Lays all that a module looks up for an id side by side, in one row of one of the engine's tables."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from shoal.torch._capture.program import ZERO, Elements, Operation, Program, TablePart

INDEX = TablePart("", 1, 1, 0)
"""This part of a row is the id's own index, for a module that computes with that, as a mask of padding does."""


class Update(NamedTuple):
    """Says how some weights are updated."""

    l2: float = 0
    """This times their squares is added to the loss."""
    rate: float | None = None
    """If it is set, plain SGD at this learning rate takes the optimizer's place."""


FROZEN = Update(rate=0)


class Row(NamedTuple):
    """The table rows of the ids that are numbered like those of `field`: their table, and their parts by column."""

    field: int
    table: int
    parts: dict[int, TablePart]


class TableLayout:
    """Decides the engine's tables and the graph's fields. Rows whose parts are updated alike share a table.

    Args:
        operations: Those that the outputs need, which read these `operands`.
        numberings: For each place among a row's ids, the first field whose ids are numbered like its own.
        update_of: Returns the update of a tensor of the module, by its name.
    """

    def __init__(
        self,
        program: Program,
        operations: Sequence[Operation],
        operands: Sequence[Elements],
        numberings: Sequence[int],
        update_of: Callable[[str], Update],
    ) -> None:
        uses = np.bincount(np.concatenate([[ZERO], *(each.ravel() for each in operands)]), minlength=program.size)
        self._numberings = numberings
        self.reads: list[tuple[int, TablePart, Elements]] = []
        """Each has a place among a row's ids, a part of that id's table row, and the elements that it gives."""
        for each in operations:
            if each.kind == "lookup":
                self.reads.append((each.settings["place"], each.settings["part"], each.elements))
            elif each.kind == "ids":
                self.reads += [
                    (place, INDEX, each.elements[[place]]) for place in np.flatnonzero(uses[each.elements]).tolist()
                ]
        sums = (each for each in operations if each.kind == "sum" and each.width == 1)
        self.wide_sum = next(
            (each for each in sums if self._is_wide_sum(program.sources(each.operands[0]), uses)), None
        )
        """This sum of one linear weight for each id is what the engine's `wide_sum` computes."""
        wide = program.sources(self.wide_sum.operands[0]) if self.wide_sum else []
        self.wide_places = [each.settings["place"] for each in wide]
        self.reads = [each for each in self.reads if not any(each[2][0] == own.start for own in wide)]

        self.widths: list[int] = []
        self.updates: list[list[tuple[int, Update]]] = []
        """For each table, the columns at which the updates of its rows change."""
        self.rows: dict[int, Row] = {}
        self._lay_out_rows({numberings[each.settings["place"]]: each.settings["part"] for each in wide}, update_of)
        self.places = sorted(self._places_as_read(program, operands), key=self.table_of)
        """The graph has a field for each of these places."""

    def table_of(self, place: int) -> int:
        return self.rows[self._numberings[place]].table

    def column_of(self, place: int, part: TablePart) -> int:
        return next(column for column, own in self.rows[self._numberings[place]].parts.items() if own == part)

    def _is_wide_sum(self, terms: Sequence[Operation], uses: Elements) -> bool:
        """Returns whether a sum alone reads its terms, each of which is one more weight in a row that has others."""
        if not all(each.kind == "lookup" and each.width == 1 and uses[each.start] == 1 for each in terms):
            return False
        wide = {(self._numberings[each.settings["place"]], each.settings["part"]) for each in terms}
        starts = {each.start for each in terms}
        others = [(place, part) for place, part, elements in self.reads if elements[0] not in starts]
        return (
            len(wide) == len(dict(wide))
            and wide.isdisjoint((self._numberings[place], part) for place, part in others)
            and {each.settings["place"] for each in terms} <= {place for place, _ in others}
        )

    def _lay_out_rows(self, wide: dict[int, TablePart], update_of: Callable[[str], Update]) -> None:
        parts: dict[int, dict[TablePart, None]] = collections.defaultdict(dict)
        for place, part, _ in sorted(self.reads, key=lambda each: each[1] is INDEX):
            parts[self._numberings[place]][part] = None
        for field, own in parts.items():
            *columns, width = itertools.accumulate((part.width for part in own), initial=0)
            by_column = {**dict(zip(columns, own, strict=True)), **({width: wide[field]} if field in wide else {})}
            each_update = [
                (column, FROZEN if part is INDEX else update_of(part.name)) for column, part in by_column.items()
            ]
            updates = [next(run) for _, run in itertools.groupby(each_update, lambda each: each[1])]
            if (width, updates) not in zip(self.widths, self.updates, strict=True):
                self.widths.append(width)
                self.updates.append(updates)
            self.rows[field] = Row(
                field, list(zip(self.widths, self.updates, strict=True)).index((width, updates)), by_column
            )
        if not self.rows:
            # The engine needs a table, even an empty one.
            self.widths, self.updates = [1], [[(0, FROZEN)]]

    def _places_as_read(self, program: Program, operands: Sequence[Elements]) -> list[int]:
        """Orders the places as the operand does that reads most of them, so that it needs no copy of its own."""
        place_of = np.full(program.size, -1)
        for place, _, elements in self.reads:
            place_of[elements] = place

        def places_in(operand: Elements) -> list[int]:
            places = place_of[operand.ravel()]
            distinct, firsts = np.unique(places[places >= 0], return_index=True)
            return list(distinct[np.argsort(firsts)].tolist())

        widest = max(map(places_in, operands), key=len)
        return list(dict.fromkeys([*widest, *(place for place, _, _ in self.reads)]))
