"""Cuts rows into batches and divides a batch among the workers, for the training loops that run in Python."""

DEFAULT_BATCH_SIZE = 256
BATCH_FORMATS = ("pandas", "numpy", "pyarrow")
"""The forms in which a user's code can get batches."""


def local_slice(rows: int, rank: int, workers: int) -> slice:
    """Returns one worker's part of a batch. The first workers get one row more than the others."""
    each, rest = divmod(rows, workers)
    return slice(rank * each + min(rank, rest), (rank + 1) * each + min(rank + 1, rest))


def batch_bounds(rows: int, batch_size: int, counted_rows: int, drop_last: bool) -> list[int]:
    """Returns the row at which each batch starts, followed by the end of the last batch.

    The number of batches follows from `counted_rows` alone, so workers that agree on it take equally many steps. Any
    further rows join the last batch. Unless `drop_last` is set, there is at least one batch.
    """
    if drop_last:
        return list(range(0, counted_rows + 1, batch_size))
    return [*range(0, max(counted_rows, 1), batch_size), rows]
