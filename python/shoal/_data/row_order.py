"""Follows rows to predict through a user's functions, which may reorder, drop or add them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shoal._common.errors import InputError
from shoal._common.reporting import warn

Apply = Callable[[pa.Table], pa.Table]
Rows = NDArray[np.int64]

_NUMBER_COLUMN = "shoal_row"
# Arithmetic on all columns is most unlikely to turn one row's number into another's, if they start here.
_FIRST_NUMBER = 2**40 + 1
# A shuffle leaves so many rows in their order once in 3.6 million times.
_ROWS_THAT_SHOW_A_SHUFFLE = 10


class RowOrigins:
    """Records, for each row that one `BatchMapper` returns, which of its input rows that row came from."""

    def __init__(self, mapper: str, allows_unknown_order: bool) -> None:
        self.mapper, self._allows_unknown_order = mapper, allows_unknown_order
        self.input_rows = 0
        self.origins: list[Rows] | None = [np.empty(0, np.int64)]
        """The numbers of the input rows, batch by batch, or None once the order is unknown."""

    def add(self, given: pa.Table, result: pa.Table, apply: Apply) -> None:
        """Records one batch, for which `apply(given)` returned `result`."""
        if self.origins is not None and (origins := _origins(given, result, apply)) is not None:
            self.origins.append(self.input_rows + origins)
        elif self._allows_unknown_order:
            self.origins = None
        else:
            raise InputError(
                f"{self.mapper} may have reordered, dropped or added rows, and Shoal cannot tell which is which."
                " Let it return the columns that it does not use too, or name an id column with keep."
            )
        self.input_rows += len(given)


class RowOrder:
    """Puts predictions back in the order of the input rows, which a user's `BatchMapper`s may have changed.

    Args:
        kept: The number of input columns that are returned beside the predictions.
    """

    def __init__(self, kept: int) -> None:
        self._kept = kept
        self._passes: dict[int, RowOrigins] = {}

    def follow(self, stage: int, mapper: str) -> RowOrigins:
        """Starts to record a new pass over the rows by the mapper of that stage."""
        rows = self._passes[stage] = RowOrigins(mapper, self._kept > 0)
        return rows

    def restore(self, values: NDArray[Any], texts: list[str]) -> tuple[NDArray[Any], list[str]]:
        """Reorders predictions and the kept cells in `texts`. Without kept columns, a dropped row gets NaN."""
        passes = list(self._passes.values())
        given, mappers = passes[0].input_rows, " and ".join(rows.mapper for rows in passes)
        origins = np.arange(given)
        for rows in passes:
            if rows.origins is None:
                warn(f"{rows.mapper} may have changed the rows' order. Match the predictions by the kept columns.")
                return values, texts
            origins = origins[np.concatenate(rows.origins)]
        counts = np.bincount(origins, minlength=given)
        if self._kept:
            if (counts != 1).any():
                warn(f"{mappers} dropped or added rows. Match the predictions by the kept columns.")
            order = np.argsort(origins, kind="stable")
            return values[order], np.array(texts, object).reshape(-1, self._kept)[order].ravel().tolist()
        if (counts > 1).any():
            raise InputError(
                f"{mappers} made {counts.max()} rows of row {counts.argmax()}, which so has no one prediction."
                " Name an id column with keep, to get them all."
            )
        if len(origins) < given:
            warn(f"{mappers} dropped {given - len(origins):,} of {given:,} rows, whose predictions are NaN.")
        restored = np.full((given, *values.shape[1:]), np.nan, values.dtype)
        restored[origins] = values
        return restored, texts


def _origins(given: pa.Table, result: pa.Table, apply: Apply) -> Rows | None:
    """Returns the input row of each row of `result`, or None if that cannot be told.

    The user's function is called again, with numbered or rotated rows, only if `result` does not show the order.
    """
    same = np.arange(len(given))
    if len(given) == 1 or len(result) == 0:
        return np.zeros(len(result), np.int64)
    if len(given) == len(result) and _has_same_rows(result, given):
        return same
    numbered = _try_apply(apply, given.append_column(_NUMBER_COLUMN, pa.array(_FIRST_NUMBER + same)))
    if (
        numbered is not None
        and len(numbered) == len(result)
        and (rows := _row_numbers(numbered, len(given))) is not None
    ):
        # A function that shuffles gives another order in each call.
        is_alike = _has_same_rows(numbered, result) or (
            np.array_equal(rows, same)
            and (len(given) >= _ROWS_THAT_SHOW_A_SHUFFLE or _has_same_order(numbered, result))
        )
        return rows if is_alike else None
    if len(given) != len(result):
        return None
    # The function makes columns of its own. If it keeps the order, they move along when the rows are moved.
    rotated = _try_apply(lambda table: apply(table.take(np.roll(same, 1))).take(np.roll(same, -1)), given)
    return same if rotated is not None and _has_same_order(rotated, result) else None


def _try_apply(apply: Apply, table: pa.Table) -> pa.Table | None:
    """Returns None if the function fails, as it well may on rows that the user never gave it."""
    try:
        return apply(table)
    except Exception:
        return None


def _row_numbers(numbered: pa.Table, count: int) -> Rows | None:
    if _NUMBER_COLUMN not in numbered.column_names:
        return None
    numbers = pa.array(_FIRST_NUMBER + np.arange(count))
    try:
        rows = pc.index_in(numbered[_NUMBER_COLUMN].cast(numbers.type), numbers)
    except pa.ArrowException:
        return None
    return None if rows.null_count else np.asarray(rows, np.int64)


def _has_same_rows(table: pa.Table, other: pa.Table) -> bool:
    """Tells whether `table` has all of the other's columns unchanged, or one in which no two rows are alike."""
    equal = _equal_columns(table, other)
    return len(equal) == other.num_columns or any(map(_is_unique, equal))


def _has_same_order(table: pa.Table, other: pa.Table) -> bool:
    """Tells whether `table` has all of the other's columns unchanged, or one in which some rows differ."""
    equal = _equal_columns(table, other)
    return len(equal) == other.num_columns or any(not _are_equal(each[1:], each[:-1]) for each in equal)


def _equal_columns(table: pa.Table, other: pa.Table) -> list[pa.ChunkedArray]:
    own = dict(zip(table.column_names, table.columns, strict=True))
    pairs = zip(other.column_names, other.columns, strict=True)
    return [column for name, column in pairs if name in own and _are_equal(own[name], column)]


def _are_equal(first: pa.ChunkedArray, second: pa.ChunkedArray) -> bool:
    if pa.types.is_floating(first.type) and pa.types.is_floating(second.type):
        return _are_close(np.asarray(first, np.float64), np.asarray(second, np.float64))
    first, second = _decoded(first), _decoded(second)
    try:
        return bool(first.cast(second.type).equals(second))
    except pa.ArrowException:
        return False


def _are_close(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Compares with a tolerance, because a batch's mean, and all that is made from it, varies with the rows' order."""
    if np.array_equal(first, second, equal_nan=True):
        return True
    if len(finite := second[np.isfinite(second)]) == 0:
        return False
    middle = np.median(finite)
    spread = np.median(np.abs(finite - middle))
    return np.allclose(first - middle, second - middle, 1e-4, 1e-5 * spread, equal_nan=True)


def _is_unique(column: pa.ChunkedArray) -> bool:
    try:
        return len(_decoded(column).unique()) == len(column)
    except pa.ArrowException:
        return False


def _decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
