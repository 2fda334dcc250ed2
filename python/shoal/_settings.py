"""The engine's options for tables and schedules, from Python's arguments."""

import os
from collections.abc import Mapping
from typing import Any

from shoal import _core
from shoal._checks import as_path, assign, check_names
from shoal._errors import InputError


def set_schedule(options: _core.ScheduleOptions, name: str, arguments: Mapping[str, Any]) -> None:
    check_names(arguments, ("warmup", "decay", "decay_every", "decay_patience"), "scheduler argument")
    options.name = name
    for key, value in arguments.items():
        assign(options, key, value)


def table_options(
    admit_after: int | None, cap: int | None, evict: str | None, precision: str, vectors: Mapping[str, Any]
) -> _core.TableOptions:
    check_names([precision], ("fp32", "fp16"), "table_precision")
    if evict is not None and cap is None:
        raise InputError("evict needs table_cap.")
    if not isinstance(vectors, Mapping):
        raise InputError(f"vectors must be a dict by the names of columns, but is a {type(vectors).__name__}.")
    options = _core.TableOptions()
    assign(options, "admit_after", admit_after)
    assign(options, "cap", cap, "table_cap")
    assign(options, "evict", evict)
    options.fp16 = precision == "fp16"
    options.vectors = [(str(column), *_vectors(column, given)) for column, given in vectors.items()]
    return options


def _vectors(column: str, given: Any) -> tuple[str, list[str], bytes]:
    if isinstance(given, str | os.PathLike):
        return as_path(given), [], b""
    import numpy as np

    try:
        ids, matrix = given
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        matrix = np.asarray(matrix.detach() if hasattr(matrix, "detach") else matrix, np.float32)
        if matrix.ndim == 2 and len(matrix) == len(ids):
            return "", ["" if each is None else str(each) for each in ids], matrix.tobytes()
    except (TypeError, ValueError):
        pass
    raise InputError(f"the vectors for {column!r} must be a file, or a pair of ids and a matrix with a row for each.")
