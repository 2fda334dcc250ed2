"""A search space: a trainer's arguments, nested as it takes them, of which some vary."""

from __future__ import annotations

import json
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shoal import _core
from shoal._common.errors import InputError
from shoal._frontends.invocation import short_repr

KeyPath = tuple[Any, ...]
"""The keys and indices that lead to one value within nested arguments."""
_Kind = _core.DimensionKind


@dataclass(frozen=True)
class Domain:
    """The values that one parameter can take in a search: a list of them, or the bounds of a range."""

    kind: _core.DimensionKind
    values: tuple[Any, ...]

    def __repr__(self) -> str:
        if self.kind in (_Kind.GRID, _Kind.CHOICE):
            return f"{'grid_search' if self.kind == _Kind.GRID else 'choice'}({short_repr(list(self.values))})"
        return f"{'uniform' if self.kind == _Kind.UNIFORM else 'loguniform'}{self.values}"

    def labels(self) -> list[Any]:
        """Returns the values as they are shown and stored. Those that would look alike get their positions added."""
        labels = [_label(each) for each in self.values]
        return [
            f"{each} #{i + 1}" if isinstance(each, str) and labels.count(each) > 1 else each
            for i, each in enumerate(labels)
        ]


def grid_search(values: Iterable[Any]) -> Domain:
    """Makes the search try each of the values, with all values of the other grids."""
    return Domain(_Kind.GRID, _listed(values, "grid_search"))


def choice(values: Iterable[Any]) -> Domain:
    """Makes each trial draw one of the values."""
    return Domain(_Kind.CHOICE, _listed(values, "choice"))


def uniform(lower: float, upper: float) -> Domain:
    """Makes each trial draw a number between the bounds."""
    return Domain(_Kind.UNIFORM, _bounds(lower, upper))


def loguniform(lower: float, upper: float) -> Domain:
    """Makes each trial draw a number between the bounds, such that its logarithm is uniform."""
    return Domain(_Kind.LOG_UNIFORM, _bounds(lower, upper))


def _listed(values: Any, name: str) -> tuple[Any, ...]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{name} takes a list of values, but got {values!r}.")
    return tuple(each.item() if isinstance(each, numbers.Real) and hasattr(each, "item") else each for each in values)


def _bounds(*bounds: Any) -> tuple[float, ...]:
    if not all(isinstance(each, numbers.Real) and abs(float(each)) < float("inf") for each in bounds):
        raise InputError(f"a range needs two numbers, but got {bounds}.")
    return tuple(map(float, bounds))


def _label(value: Any) -> Any:
    if value is None or isinstance(value, int) or (isinstance(value, float) and abs(value) < float("inf")):
        return value
    return value if isinstance(value, str) and value.isprintable() and not _core.is_url(value) else short_repr(value)


class SearchSpace:
    """A `param_space` with the domains that were found in it. It turns a point of the search into arguments."""

    def __init__(self, param_space: Any) -> None:
        if not isinstance(param_space, Mapping):
            raise InputError(f"param_space must be a dict of the trainer's arguments, but is {param_space!r}.")
        self._given = param_space
        self._domains = dict(_domains_in(param_space, ()))

    def fill_in(self, options: _core.SearchOptions) -> None:
        """Adds a dimension to the search's options for each domain."""
        for path, domain in self._domains.items():
            options.add(".".join(map(str, path)), domain.kind, json.dumps(domain.labels()))

    def config_at(self, params: str, picks: Sequence[int]) -> dict[str, Any]:
        """Returns the `param_space` with each domain replaced by its value at one of the search's points."""
        points = zip(self._domains.items(), json.loads(params).values(), picks, strict=True)
        values = {
            path: domain.values[pick] if domain.kind in (_Kind.GRID, _Kind.CHOICE) else drawn
            for (path, domain), drawn, pick in points
        }
        return dict(_filled(self._given, (), values))


def merged(base: Any, changes: Any) -> Any:
    """Returns `base` with the `changes`. Dicts are merged at any depth, and anything else is replaced."""
    if not (isinstance(base, Mapping) and isinstance(changes, Mapping)):
        return changes
    return {**base, **{key: merged(base.get(key), value) for key, value in changes.items()}}


def _items_of(value: Any) -> Iterable[tuple[Any, Any]]:
    return value.items() if isinstance(value, Mapping) else enumerate(value) if type(value) in (list, tuple) else ()


def _domains_in(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Domain]]:
    if isinstance(value, Domain):
        if any(True for _ in _domains_in(value.values, ())):
            raise InputError(f"the values of {'.'.join(map(str, path))} cannot vary themselves.")
        yield path, value
    elif type(value).__module__.startswith("ray.tune") or (isinstance(value, Mapping) and "grid_search" in value):
        raise InputError(f"{'.'.join(map(str, path))} is Ray Tune's. Use shoal.tune's function of that name.")
    for key, item in _items_of(value):
        yield from _domains_in(item, (*path, key))


def _filled(value: Any, path: KeyPath, values: Mapping[KeyPath, Any]) -> Any:
    if path in values or not any(each[: len(path)] == path for each in values):
        return values.get(path, value)
    items = {key: _filled(item, (*path, key), values) for key, item in _items_of(value)}
    return items if isinstance(value, Mapping) else type(value)(items.values())
