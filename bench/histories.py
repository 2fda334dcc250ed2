"""Rows of a user, a candidate item and the user's earlier items, as Shoal and DeepCTR-Torch take them."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from deepctr_baseline import import_deepctr

MOST_ITEMS = 50
DIN_FLAGS = ("--model", "din", "--sparse", "user,item", "--multi", f"history={MOST_ITEMS}", "--share", "item,history")


class HistoryRows(NamedTuple):
    label: Any
    user: Any
    item: Any
    history: Any
    """Each row has up to `MOST_ITEMS`, oldest first. Items count from 1, and 0 pads."""

    def write(self, path: str) -> None:
        is_item = self.history > 0
        ends = np.concatenate([[0], is_item.sum(1).cumsum()]).astype(np.int32)
        lists = pa.ListArray.from_arrays(ends, pa.array(self.history[is_item]).cast(pa.string()))
        pyarrow.csv.write_csv(pa.table({**self._asdict(), "history": pc.binary_join(lists, "|")}), path)

    def for_deepctr(self) -> dict[str, Any]:
        return {"user": self.user, "item": self.item, "hist_item": self.history, "length": (self.history > 0).sum(1)}


def deepctr_din(users: int, items: int, dim: int, **arguments: Any) -> Any:
    """The ids of users and items lie below these numbers."""
    inputs, models = import_deepctr()
    earlier = inputs.SparseFeat("hist_item", items, dim, embedding_name="item")
    columns = [inputs.SparseFeat("user", users, dim), inputs.SparseFeat("item", items, dim)]
    columns.append(inputs.VarLenSparseFeat(earlier, MOST_ITEMS, length_name="length"))
    return models.DIN(columns, ["item"], **arguments)


def generated(rows: int, users: int = 100_000, items: int = 50_000, topics: int = 50) -> HistoryRows:
    """Items follow Zipf's law and histories have any length alike. A click is likelier if the history has the topic."""
    rng = np.random.default_rng(0)
    drawn = np.floor((items + 1.0) ** rng.random((rows, 1 + MOST_ITEMS), np.float32)).astype(np.int32)
    item, history = drawn[:, 0], drawn[:, 1:] * (np.arange(MOST_ITEMS) <= rng.integers(0, MOST_ITEMS, (rows, 1)))
    has_topic = ((history % topics == item[:, None] % topics) & (history > 0)).any(1)
    label = rng.random(rows) < np.where(has_topic, 0.5, 0.1)
    return HistoryRows(label.astype(np.int32), rng.integers(0, users, rows), item, history)
