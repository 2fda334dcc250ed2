"""An estimator's history."""

from typing import Any

LOSSES = ("train_loss", "valid_loss")


class History(list[dict[str, Any]]):
    """A dict for each epoch. `history[-1, "valid_loss"]` is one figure, and `history[:, "valid_loss"]` all of them."""

    def __getitem__(self, place: Any) -> Any:
        if not isinstance(place, tuple):
            return super().__getitem__(place)
        return _picked(list(self), place)


def _picked(value: Any, keys: tuple[Any, ...]) -> Any:
    if not keys:
        return value
    key, rest = keys[0], keys[1:]
    if isinstance(key, slice):
        has_it = (each for each in value[key] if not (rest and isinstance(rest[0], str)) or rest[0] in each)
        return [_picked(each, rest) for each in has_it]
    return tuple(value[name] for name in key) if isinstance(key, list | tuple) else _picked(value[key], rest)


def mark_best(history: list[dict[str, Any]]) -> None:
    """Says in the last record whether each loss is the lowest so far."""
    *earlier, last = list(history)
    for name in (name for name in LOSSES if last.get(name) is not None):
        last[f"{name}_best"] = all(each.get(name) is None or last[name] < each[name] for each in earlier)
