"""Finds the classes in a classifier's y, and numbers them."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from shoal._common.errors import InputError
from shoal.sklearn._arrays import Array, is_frame


def columns_of(y: Any, takes_several: bool) -> list[Array]:
    """Validates `y` as scikit-learn does, and returns its columns. Those of a frame keep their own types."""
    parts = [y.iloc[:, [i]] for i in range(y.shape[1])] if takes_several and is_frame(y) else [y]
    arrays = [check_array(each, dtype=None, ensure_2d=False, input_name="y") for each in parts]
    columns = [column for each in arrays for column in each.reshape(len(each), -1).T]
    return columns if takes_several and len(columns) > 1 else [column_or_1d(arrays[0], warn=True)]


def encode_classes(columns: list[Array], given: Any, earlier: Any) -> tuple[Array, list[Array]]:
    """Returns the index of each target among its column's classes, and those classes.

    Args:
        given, earlier: The classes that the user has named, and those of the first call, or None. For several columns,
            each has a list for every column.
    """
    count, earlier_count = len(columns), len(earlier) if isinstance(earlier, list) else 1
    if earlier is not None and earlier_count != count:
        raise InputError(f"y has {count} columns, but had {earlier_count} in the first call.")
    if count == 1:
        known = _classes_in(columns[0], "y", given, earlier)
        return np.searchsorted(known, columns[0]), [known]
    if given is None and earlier is None and all(map(_holds_indicators, columns)):
        # A rare label may be 0 in all rows of a fold.
        given = [np.array([0, 1], each.dtype) for each in columns]
    if given is not None and (len(given) != count or any(np.ndim(each) != 1 for each in given)):
        raise InputError(f"classes must have a list for each of y's {count} columns, but is {given!r:.80}.")
    lists = [
        _classes_in(each, f"column {i} of y", None if given is None else given[i], earlier and earlier[i])
        for i, each in enumerate(columns)
    ]
    return np.stack([np.searchsorted(known, each) for known, each in zip(lists, columns, strict=True)], 1), lists


def _holds_indicators(column: Array) -> bool:
    return column.dtype.kind in "biuf" and bool(np.isin(column, (0, 1)).all())


def _classes_in(column: Array, name: str, given: Any, earlier: Array | None) -> Array:
    check_classification_targets(column)
    known = np.unique(column if given is None else given) if earlier is None else earlier
    if given is not None and not np.array_equal(known, np.unique(given)):
        raise InputError(f"classes are {list(given)}, but were {known.tolist()} in the first call.")
    if len(known) < 2:
        raise InputError(f"{name} has only 1 class. If there are others, name all with classes=[...].")
    if len(unknown := np.setdiff1d(column, known)):
        raise InputError(f"{name} has the class {unknown.tolist()[0]!r}, which is not among {known.tolist()}.")
    return known
