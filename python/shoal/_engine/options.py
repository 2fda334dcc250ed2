"""The engine's options for workers, tables and schedules, from Python's arguments."""

import os
from collections.abc import Mapping
from typing import Any

from shoal import _core
from shoal._common.checks import as_path, assign, check_names
from shoal._common.errors import InputError
from shoal._engine.pickling import copied

_DEBUGGING_SECONDS = 86_400


def check_options(options: _core.TrainOptions, has_validation: bool) -> None:
    """Throws what the engine would, before anything is reserved. URLs pass."""
    options = copied(options)
    options.out, options.resume_from = (place.replace("://", "/") for place in (options.out, options.resume_from))
    options.resolved(has_validation)


def set_workers(options: _core.TrainOptions, workers: Any, threads: Any, timeout: Any, may_debug: bool) -> None:
    """`workers` is a number, or the least and the most."""
    least, most = workers if isinstance(workers, tuple) and len(workers) == 2 else (None, workers)
    assign(options.resources, "workers", most, "num_workers")
    assign(options.recovery, "min_workers", least, "num_workers")
    assign(options.resources, "threads", threads, "num_threads")
    assign(options, "timeout", _DEBUGGING_SECONDS if may_debug and timeout is None else timeout)


def set_recovery(options: _core.TrainOptions, max_restarts: Any, cool_down: Any, join_timeout: Any) -> None:
    assign(options.recovery, "max_restarts", max_restarts)
    assign(options.recovery, "cool_down", cool_down)
    assign(options, "join_timeout", join_timeout)


def set_folder(options: _core.TrainOptions, out: Any, overwrite: bool, resume: bool, keep: Any) -> None:
    options.out, options.overwrite, options.resume = as_path(out or "", "out"), bool(overwrite), bool(resume)
    assign(options.checkpoints, "keep", keep, "keep_checkpoints")


def set_schedule(options: _core.ScheduleOptions, name: str, arguments: Mapping[str, Any]) -> None:
    check_names(arguments, ("warmup", "decay", "decay_every", "decay_patience"), "scheduler argument")
    options.name = name
    for key, value in arguments.items():
        assign(options, key, value)


def given_flags(**arguments: object) -> list[str]:
    """The command's flags for those that are not None. A warm start does not take their values from its model."""
    return [f"--{name.replace('_', '-')}" for name, value in arguments.items() if value is not None]


def table_options(
    admit_after: int | None,
    cap: int | str | None,
    evict: str | None,
    precision: str | None,
    vectors: Mapping[str, Any],
    is_warm: bool = False,
) -> _core.TableOptions:
    """A run that `is_warm` may take its cap from the earlier model."""
    check_names([] if precision is None else [precision], ("fp32", "fp16"), "table_precision")
    cap = None if cap == "none" else cap
    if evict is not None and cap is None and not is_warm:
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
