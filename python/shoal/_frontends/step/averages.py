"""Averages the metrics of batches or of workers, weighted by their rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from shoal._common.errors import InputError

NUM_SAMPLES = "num_samples"


def weighted_means(records: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Averages each number, with the records' `num_samples` as weights, which it sums. Other values are the first's."""
    sums: dict[str, Any] = {}
    weights: dict[str, float] = {}
    rows = None
    for record in records:
        if not isinstance(record, Mapping):
            raise InputError(f"an operator's methods must return a dict of metrics, but one returned {record!r:.80}.")
        weight = record.get(NUM_SAMPLES, 1)
        rows = (rows or 0) + weight if NUM_SAMPLES in record else rows
        for name, value in record.items() if weight else ():
            value = to_number(value)
            if isinstance(value, Mapping):
                sums.setdefault(name, []).append(value)
            elif isinstance(value, int | float) and not isinstance(value, bool):
                # A running mean leaves a count that all agree on as it is.
                weights[name], mean = weights.get(name, 0) + weight, sums.get(name, value)
                sums[name] = mean if mean == value else mean + (value - mean) * weight / weights[name]
            else:
                sums.setdefault(name, [value])
    result = {
        name: each if name in weights else weighted_means(each) if isinstance(each[0], Mapping) else each[0]
        for name, each in sums.items()
    }
    return result if rows is None else {**result, NUM_SAMPLES: rows}


def to_number(value: Any) -> Any:
    """Converts a tensor or an array without dimensions, and returns any other value unchanged."""
    return value.item() if getattr(value, "ndim", None) == 0 else value
