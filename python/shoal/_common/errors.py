"""Shoal's exceptions. Each is also the built-in one that a caller would expect."""

import re


class ShoalError(Exception):
    """The base of all of Shoal's errors."""


class InputError(ShoalError, ValueError):
    """An argument, the data or a model's file is wrong."""


class NotFoundError(InputError, FileNotFoundError):
    """A file or folder does not exist."""


class DivergedError(ShoalError, FloatingPointError):
    """The loss or a weight is no longer finite."""


class ResourceError(ShoalError, OSError):
    """The system failed, as with a full disk."""


class WorkerError(ShoalError, RuntimeError):
    """A worker failed, died or froze. `rank` is its number."""

    rank: int


class Stopped(BaseException):
    """Unwinds a worker whose run has ended for a reason that lies elsewhere."""


class ShoalWarning(UserWarning):
    """The category of Shoal's warnings."""


MODEL_ARGUMENTS = {
    "dim": "embedding_dim",
    "hidden": "dnn_hidden_units",
    "dropout": "dnn_dropout",
    "activation": "dnn_activation",
    "batch_norm": "dnn_use_bn",
    "l2_wide": "l2_reg_linear",
    "l2_embedding": "l2_reg_embedding",
    "l2_deep": "l2_reg_dnn",
    "bottom": "bottom_hidden_units",
    **{name: name for name in ("task", "pooling", "product", "wide", "cross_layers")},
}
"""By the names of the engine's options."""

# The engine names options as the command does.
_ARGUMENTS = {
    **{f"--{option.replace('_', '-')}": argument for option, argument in MODEL_ARGUMENTS.items()},
    "--buckets": "QuantileBuckets",
    "--cross": "Cross",
    "--dense": "dense_columns",
    "--grace": "grace_period",
    "--halving": "reduction_factor",
    "--hash": "Hasher",
    "--ignore": "ignore_columns",
    "--impute": "SimpleImputer",
    "--keep-ids": "keep_ids=True",
    "--label": "label_column",
    "--log": "Log",
    "--max-concurrent": "max_concurrent_trials",
    "--min-max": "MinMaxScaler",
    "--multi": "multi_columns",
    "--no-header": "header=False",
    "--overwrite": "overwrite=True",
    "--resume": "resume=True",
    "--resume-from": "run(checkpoint=...)",
    "--samples": "num_samples",
    "--schedule": "scheduler",
    "--servers": "num_servers",
    "--share": "shared_columns",
    "--sparse": "sparse_columns",
    "--sparse-lr": "the tables' lr",
    "--standardize": "StandardScaler",
    "--threads": "num_threads",
    "--time": "time_columns",
    "--valid": "a validation set",
    "--vocabulary": "Vocabulary",
    "--weight": "weight_column",
    "--wide-lr": "the wide part's lr",
    "--wide-optimizer": "an optimizer for the wide part",
    "--workers": "num_workers",
}
_FLAG_OR_QUOTE = re.compile(r'"[^"]*"|(?<![\w/.-])--[a-z][a-z0-9]*(?:-[a-z]+)*')


_in_flags = False


def speak_of_flags(wanted: bool) -> None:
    """For a process that works for the command."""
    global _in_flags
    _in_flags = wanted


def speaks_of_flags() -> bool:
    return _in_flags


def reword(message: str) -> str:
    """An engine's message with Python's names for the options. Quoted text is the user's, and stays."""

    def rename(match: re.Match[str]) -> str:
        text = match[0]
        return text if text[0] == '"' else _ARGUMENTS.get(text, text[2:].replace("-", "_"))

    return message if _in_flags else _FLAG_OR_QUOTE.sub(rename, message)


def worker_error(rank: int, message: str) -> WorkerError:
    error = WorkerError(message)
    error.rank = rank
    return error


def from_engine(kind: str, message: str, rank: int = 0) -> BaseException:
    """The bindings call it too."""
    return worker_error(rank, reword(message)) if kind == "WorkerError" else globals()[kind](reword(message))


for _class in (ShoalError, InputError, NotFoundError, DivergedError, ResourceError, WorkerError, ShoalWarning):
    _class.__module__ = "shoal"
