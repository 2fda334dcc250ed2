"""The preprocessors of `shoal.preprocessing`. The engine fits and runs all but a user's function."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from shoal import _core
from shoal._common.checks import as_list, check_count, check_names
from shoal._common.errors import InputError
from shoal._data.reading import RAW_READING
from shoal._data.roles import Step
from shoal._data.sources import name_of
from shoal._data.stages import Stages

Columns = str | Iterable[str] | None

_Self = TypeVar("_Self", bound="Preprocessor")


class Preprocessor(abc.ABC):
    """A trainer fits it on the training rows and saves it in the model, without changing this object."""

    _stages: list[_core.Stage] | None = None

    @abc.abstractmethod
    def _parts(self) -> list[Step | BatchMapper]: ...

    def fit(self: _Self, data: Any, **reading: Any) -> _Self:
        """Fits this object, for `transform` and for a trainer whose `DatasetConfig` has `fit=False`."""
        check_names(reading, RAW_READING, "argument")
        parts, steps = divided(self)
        self._stages = list(Stages.fit([*parts, steps] if steps else parts, data, reading, None).fitted)
        return self

    def transform(self, data: Any, **reading: Any) -> Any:
        """All rows as an Arrow table. Ids that a step has changed or made are integers there, or null for none."""
        from shoal._data.tables import joined

        check_names(reading, RAW_READING, "argument")
        if not (tables := list(fitted_stages(self).tables(data, reading))):
            raise InputError(f"{name_of(data)}: the data is empty: it has no rows.")
        return joined(tables)


class _EngineStep(Preprocessor):
    def __init__(self, name: str, columns: Columns, argument: object = "") -> None:
        if columns is not None and not as_list(columns):
            raise InputError(f"{type(self).__name__} was given no columns. Pass None for all that it can take.")
        self._step: Step = name, [str(column) for column in as_list(columns)], str(argument)
        _core.made_columns(self._step)

    def _parts(self) -> list[Step | BatchMapper]:
        return [self._step]

    def __repr__(self) -> str:
        _, columns, argument = self._step
        return f"{type(self).__name__}({', '.join(filter(None, [str(columns or None), argument]))})"


class SimpleImputer(_EngineStep):
    """Fills in the missing values of dense columns, by default all, with "mean", "median" or a number."""

    def __init__(self, columns: Columns = None, strategy: str | float = "mean") -> None:
        super().__init__("impute", columns, strategy)


class Log(_EngineStep):
    """x becomes sign(x) * log(1 + |x|)."""

    def __init__(self, columns: Columns = None) -> None:
        super().__init__("log", columns)


class StandardScaler(_EngineStep):
    """To a mean of 0 and a deviation of 1."""

    def __init__(self, columns: Columns = None) -> None:
        super().__init__("standardize", columns)


class MinMaxScaler(_EngineStep):
    """The training rows' range becomes 0 to 1."""

    def __init__(self, columns: Columns = None) -> None:
        super().__init__("min-max", columns)


class QuantileBuckets(_EngineStep):
    """Adds the sparse column "name.bucket" for each dense one: which of equally full buckets a value is in."""

    def __init__(self, columns: Columns = None, buckets: int = 16) -> None:
        super().__init__("buckets", columns, buckets)


class Vocabulary(_EngineStep):
    """The ids of a sparse column that training saw less than `min_count` times, or never, become one."""

    def __init__(self, columns: Columns = None, min_count: int = 2) -> None:
        super().__init__("vocabulary", columns, min_count)


class Hasher(_EngineStep):
    """Each id becomes one of the numbers below `buckets`."""

    def __init__(self, columns: Columns, buckets: int) -> None:
        super().__init__("hash", columns, buckets)


class Cross(_EngineStep):
    """Adds the sparse column "a+b": the combination of the columns' ids, hashed if `buckets` is given."""

    def __init__(self, columns: Iterable[str], buckets: int | None = None) -> None:
        super().__init__("cross", columns, "" if buckets is None else buckets)


class BatchMapper(Preprocessor):
    """Runs `fn` on batches of raw rows. It may return anything that a trainer takes as a table.

    Code is never stored, so `shoal.load` needs the preprocessor again. `fn` also gets rows to predict, without labels.

    Args:
        batch_format: "pandas", "numpy" for a dict of arrays, or "pyarrow".
        batch_size: Rows in a batch. None takes them as the source has them.
    """

    def __init__(self, fn: Callable[[Any], Any], batch_format: str = "pandas", batch_size: int | None = 4096) -> None:
        if not callable(fn):
            raise InputError(f"BatchMapper needs a function, but got {fn!r}.")
        check_names([batch_format], ("pandas", "numpy", "pyarrow"), "batch_format")
        check_count("batch_size", batch_size)
        self.fn, self.batch_format, self.batch_size = fn, batch_format, batch_size

    def _parts(self) -> list[Step | BatchMapper]:
        return [self]

    @property
    def _name(self) -> str:
        return getattr(self.fn, "__name__", None) or type(self.fn).__name__

    def __repr__(self) -> str:
        return f"BatchMapper({self._name})"


class Chain(Preprocessor):
    """Runs preprocessors one after the other. Each is fitted on what those before it give."""

    def __init__(self, *preprocessors: Preprocessor) -> None:
        self._chained = [checked(each) for each in preprocessors]

    def _parts(self) -> list[Step | BatchMapper]:
        return [part for each in self._chained for part in each._parts()]

    def __repr__(self) -> str:
        return f"Chain({', '.join(map(repr, self._chained))})"


class StepList(Preprocessor):
    """As the command gives them."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self._steps = list(steps)

    def _parts(self) -> list[Step | BatchMapper]:
        return [*self._steps]


def checked(preprocessor: object) -> Preprocessor:
    if isinstance(preprocessor, list | tuple):
        raise InputError("a preprocessor cannot be a list. Join several as Chain(first, second).")
    if isinstance(preprocessor, type) and issubclass(preprocessor, Preprocessor):
        raise InputError(f"a preprocessor cannot be a class. Pass an instance: {preprocessor.__name__}(...).")
    if not isinstance(preprocessor, Preprocessor):
        raise InputError(f"{preprocessor!r} is not one of shoal.preprocessing's. Wrap a function in a BatchMapper.")
    return preprocessor


def mappers_of(preprocessor: Preprocessor | None) -> list[BatchMapper]:
    return (
        []
        if preprocessor is None
        else [part for part in checked(preprocessor)._parts() if isinstance(part, BatchMapper)]
    )


def divided(preprocessor: Preprocessor | None) -> tuple[list[list[Step] | BatchMapper], list[Step]]:
    """The stages up to the last of a user's functions, which work on tables, and the steps after it."""
    stages: list[list[Step] | BatchMapper] = []
    steps: list[Step] = []
    for part in [] if preprocessor is None else preprocessor._parts():
        if isinstance(part, BatchMapper):
            stages += [steps, part] if steps else [part]
            steps = []
        else:
            steps.append(part)
    return stages, steps


def fitted_stages(preprocessor: Preprocessor) -> Stages:
    parts, steps = divided(preprocessor)
    if preprocessor._stages is not None:
        return Stages(preprocessor._stages, mappers_of(preprocessor))
    if steps or not all(isinstance(part, BatchMapper) for part in parts):
        raise InputError(f"{preprocessor!r} has not been fitted. Call its fit first.")
    return Stages.fit(parts, None, {}, None)
