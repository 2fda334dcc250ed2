"""The shapes and the rows of the click log that the models of `library_models` train on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

ITEM, HISTORY, NEGATIVE_HISTORY = "item", "hist_item", "neg_hist_item"
LABELS = ("click", "buy")


@dataclass(frozen=True)
class Shape:
    """The sizes of a model's inputs, and how the model starts."""

    vocabularies: tuple[int, ...]
    """The rows of each sparse column's table. The last column is the item, whose table the histories share."""
    dense: int
    history: int
    """The greatest length of a list."""
    dropout: bool = True
    """False sets every dropout to 0."""
    init_std: float | None = None
    """Small first weights are scaled up to this size, or to 1 / √inputs in a wide layer. None leaves the library's."""

    @property
    def sparse_columns(self) -> dict[str, int]:
        """The size of each sparse column's table, by the column's name."""
        names = [*(f"C{number}" for number in range(1, len(self.vocabularies))), ITEM]
        return dict(zip(names, self.vocabularies, strict=True))

    @property
    def dense_columns(self) -> list[str]:
        """The names of the dense columns."""
        return [f"I{number}" for number in range(1, self.dense + 1)]


TINY = Shape((6, 9, 14, 20), dense=3, history=5, dropout=False, init_std=0.3)
CRITEO = Shape(tuple(round(size) for size in np.geomspace(10, 10_000, 26).tolist()), dense=13, history=20)


def _draw_ids(rng: np.random.Generator, vocabulary: int, count: int) -> NDArray[np.int64]:
    """Draws ids from 1 to `vocabulary` - 2, each with a chance of about 1 / id."""
    return np.minimum(((vocabulary - 1) ** rng.random(count)).astype(np.int64), vocabulary - 2)


def make_rows(shape: Shape, rows: int, seed: int) -> pd.DataFrame:
    """Makes a click log. Its signal is the same for every seed, so another seed gives validation rows.

    No id is 0, which pads the lists, or its table's last index, which is for unseen ids. `buy` is 1 only where `click`
    is. Some lists are empty, and DeepCTR-Torch's DIEN fails on a batch in which all are. The negative history, which
    only Torch-RecHub's DIEN reads, has the lengths of the history.
    """
    rng, planted = np.random.default_rng([seed, 0]), np.random.default_rng([0, 1])
    columns: dict[str, Any] = {}
    score = np.zeros(rows)
    for name in shape.dense_columns:
        columns[name] = rng.standard_normal(rows, np.float32)
        score += planted.standard_normal() * columns[name]
    for name, size in shape.sparse_columns.items():
        columns[name] = _draw_ids(rng, size, rows)
        score += planted.standard_normal(size)[columns[name]]
    score *= 2 / np.sqrt(len(columns))

    lengths = rng.integers(0, shape.history + 1, rows)
    ends = lengths.cumsum()
    bounds = list(zip((ends - lengths).tolist(), ends.tolist(), strict=True))
    seen, skipped = (_draw_ids(rng, shape.vocabularies[-1], int(lengths.sum())) for _ in range(2))
    for name, ids in ((HISTORY, seen), (NEGATIVE_HISTORY, skipped)):
        columns[name] = pd.Series([ids[start:end] for start, end in bounds], dtype=object)
    owners = np.repeat(np.arange(rows), lengths)
    score += 1.5 * (np.bincount(owners[seen == columns[ITEM][owners]], minlength=rows) > 0)

    click = score + rng.logistic(size=rows) > 1
    buy = click & (planted.standard_normal(shape.vocabularies[-1])[columns[ITEM]] + rng.logistic(size=rows) > 0)
    return pd.DataFrame({**columns, LABELS[0]: click.astype(np.int64), LABELS[1]: buy.astype(np.int64)})
