"""Preprocessors, and a loader that parses data once and derives feature definitions from it."""

from __future__ import annotations

from collections.abc import Iterable

from shoal import _core
from shoal._common.checks import as_list
from shoal._common.errors import InputError
from shoal._data.features import DenseFeat, SparseFeat
from shoal._data.loader import DataLoader
from shoal._data.preprocessors import BatchMapper, Preprocessor, check_preprocessor
from shoal._data.roles import PreprocessingStep, as_names
from shoal._data.sources import Dataset

__all__ = [
    "BatchMapper",
    "Chain",
    "Cross",
    "DataLoader",
    "Dataset",
    "DenseFeat",
    "Hasher",
    "Log",
    "MinMaxScaler",
    "Preprocessor",
    "QuantileBuckets",
    "SimpleImputer",
    "SparseFeat",
    "StandardScaler",
    "Vocabulary",
]

Columns = str | Iterable[str] | None


class _EngineStep(Preprocessor):
    """The base of the preprocessors that are one step of the engine's, which fits and runs them in C++."""

    def __init__(self, name: str, columns: Columns, argument: object = "") -> None:
        if columns is not None and not as_list(columns):
            raise InputError(f"{type(self).__name__} was given no columns. Pass None for all that it can take.")
        self._step: PreprocessingStep = name, as_names(columns), str(argument)
        _core.made_columns(self._step)

    def _parts(self) -> list[PreprocessingStep | BatchMapper]:
        return [self._step]

    def __repr__(self) -> str:
        _, columns, argument = self._step
        return f"{type(self).__name__}({', '.join(filter(None, [str(columns or None), argument]))})"


class SimpleImputer(_EngineStep):
    """Fills in the missing values of dense columns, by default all, with "mean", "median" or a number."""

    def __init__(self, columns: Columns = None, strategy: str | float = "mean") -> None:
        super().__init__("impute", columns, strategy)


class Log(_EngineStep):
    """Replaces each value x of dense columns, by default all, with `sign(x) * log(1 + |x|)`."""

    def __init__(self, columns: Columns = None) -> None:
        super().__init__("log", columns)


class StandardScaler(_EngineStep):
    """Scales dense columns, by default all, to a mean of 0 and a standard deviation of 1."""

    def __init__(self, columns: Columns = None) -> None:
        super().__init__("standardize", columns)


class MinMaxScaler(_EngineStep):
    """Scales dense columns, by default all, so that the training rows range from 0 to 1."""

    def __init__(self, columns: Columns = None) -> None:
        super().__init__("min-max", columns)


class QuantileBuckets(_EngineStep):
    """Adds the sparse column "name.bucket" for each dense one: which of equally full buckets a value is in."""

    def __init__(self, columns: Columns = None, buckets: int = 16) -> None:
        super().__init__("buckets", columns, buckets)


class Vocabulary(_EngineStep):
    """Merges the ids of a sparse column that training saw less than `min_count` times, or never, into one id."""

    def __init__(self, columns: Columns = None, min_count: int = 2) -> None:
        super().__init__("vocabulary", columns, min_count)


class Hasher(_EngineStep):
    """Hashes each id of sparse columns to one of the numbers below `buckets`."""

    def __init__(self, columns: Columns, buckets: int) -> None:
        super().__init__("hash", columns, buckets)


class Cross(_EngineStep):
    """Adds the sparse column "a+b": the combination of the columns' ids, hashed if `buckets` is given."""

    def __init__(self, columns: Iterable[str], buckets: int | None = None) -> None:
        super().__init__("cross", columns, "" if buckets is None else buckets)


class Chain(Preprocessor):
    """Runs preprocessors one after the other. Each is fitted on what those before it give."""

    def __init__(self, *preprocessors: Preprocessor) -> None:
        self._chained = [check_preprocessor(each) for each in preprocessors]

    def _parts(self) -> list[PreprocessingStep | BatchMapper]:
        return [part for each in self._chained for part in each._parts()]

    def __repr__(self) -> str:
        return f"Chain({', '.join(map(repr, self._chained))})"
