"""An estimator's history."""

from typing import Any

LOSSES = ("train_loss", "valid_loss")


class History(list[dict[str, Any]]):
    """An estimator's metrics, as a dict for each epoch, which can be indexed as skorch's history is.

    `history[-1, "valid_loss"]` is one figure, and `history[:, "valid_loss"]` is that figure of all epochs.
    """

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, tuple):
            return super().__getitem__(index)
        return _select(list(self), index)


def _select(value: Any, keys: tuple[Any, ...]) -> Any:
    if not keys:
        return value
    key, rest = keys[0], keys[1:]
    if isinstance(key, slice):
        with_key = (each for each in value[key] if not (rest and isinstance(rest[0], str)) or rest[0] in each)
        return [_select(each, rest) for each in with_key]
    return tuple(value[name] for name in key) if isinstance(key, list | tuple) else _select(value[key], rest)


def mark_best(history: list[dict[str, Any]]) -> None:
    """Notes in the last record whether each loss is the lowest so far."""
    *earlier, last = list(history)
    for name in (name for name in LOSSES if last.get(name) is not None):
        last[f"{name}_best"] = all(each.get(name) is None or last[name] < each[name] for each in earlier)


def extend_history(earlier: list[dict[str, Any]], records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns an estimator's history with the epochs of one of the engine's runs after it."""
    history = list(earlier)
    for record in records:
        loss = next((record[key] for key in ("valid_loss", "valid_logloss") if key in record), None)
        figures = {key: value for key, value in {**record, "valid_loss": loss}.items() if value is not None}
        history.append({**figures, "epoch": len(history) + 1})
        mark_best(history)
    return history
