"""Reads the table rows of a batch's ids as a graph's operators need them: by field, pooled or as padded lists."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from shoal.torch._nn.containers import upload


class FieldLayout:
    """Says where the ids of a graph's fields lie among the keys of a row, and what its tables' rows hold.

    A field has `slots` keys in a row. Where a list is shorter, the key 0 pads it.
    """

    def __init__(self, graph: Mapping[str, Any], slots: Sequence[int]) -> None:
        self.slots = list(slots)
        self.has_lists = len(slots) != sum(slots)
        self.tables = [field["table"] for field in graph["fields"]]
        """The number of each field's table."""
        self.wide_width = next((node["size"] for node in graph["nodes"] if node["op"] == "wide_sum"), 0)
        """So many linear weights follow the embedding in a table's row."""
        has_embeddings = any(node["op"] in ("lookup", "list_lookup") for node in graph["nodes"])
        self.embedding_widths = [width * has_embeddings for width in graph["tables"]]
        self.whole_table = list(range(len(slots))) if len(graph["tables"]) == 1 and not self.has_lists else None
        """These fields, if there are such, lie in the one table's rows just as they were looked up."""
        of_keys = [table for table, count in zip(self.tables, slots, strict=True) for _ in range(count)]
        self._columns = [[i for i, own in enumerate(of_keys) if own == table] for table in range(len(graph["tables"]))]

    def keys_by_table(self, keys: Tensor) -> list[Tensor]:
        """Divides the last axis of `keys` among the tables."""
        if len(self._columns) == 1:
            return [keys]
        places: Any = self._columns
        if not keys.is_cpu:
            # Indexing by a list would wait for the device.
            places = upload([torch.tensor(each, dtype=torch.int64) for each in places], keys.device)
        return [keys[..., columns] for columns in places]

    def split(self, rows: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Divides the rows that were looked up in each table into their embeddings and their linear weights."""
        if self.wide_width == 0:
            return list(rows), []
        parts = [torch.split(each, [each.shape[2] - self.wide_width, self.wide_width], 2) for each in rows]
        return [embeddings for embeddings, _ in parts], [linear_weights for _, linear_weights in parts]


class FieldRows:
    """Holds one part of the table rows that a batch has looked up: their embeddings, or their linear weights.

    Args:
        rows: That part for each table, as [rows, the table's keys, values].
    """

    def __init__(self, layout: FieldLayout, keys: Tensor, rows: Sequence[Tensor]) -> None:
        self._layout, self._keys, self._rows = layout, keys, rows
        self._by_field: list[Tensor] = []

    def of(self, field: int) -> Tensor:
        """Returns a field's values as [rows, slots, values]."""
        if not self._by_field:
            # The backward pass of one split costs far less than that of a slice for each field.
            fields = list(zip(self._layout.tables, self._layout.slots, strict=True))
            parts = [
                list(torch.split(rows, [slots for own, slots in fields if own == table], 1))
                for table, rows in enumerate(self._rows)
            ]
            self._by_field = [parts[table].pop(0) for table, _ in fields]
        return self._by_field[field]

    def is_id(self, field: int) -> Tensor:
        """Returns which of a field's slots hold an id, as [rows, slots, 1]."""
        return (self._keys.narrow(1, sum(self._layout.slots[:field]), self._layout.slots[field]) != 0).unsqueeze(2)

    def side_by_side(self, fields: list[int], pooling: str) -> Tensor:
        """Returns the values of `fields` as [rows, values], with those of each list pooled into one."""
        if not fields or fields == self._layout.whole_table:
            return self.stacked(fields, pooling).flatten(1)
        return torch.cat([self._pooled(field, pooling) for field in fields], 1)

    def stacked(self, fields: list[int], pooling: str) -> Tensor:
        """Returns the pooled values of `fields`, which have one width, as [rows, fields, values]."""
        if fields == self._layout.whole_table:
            return self._rows[0]
        return torch.stack([self._pooled(field, pooling) for field in fields], 1) if fields else self._rows[0][:, :0]

    def _pooled(self, field: int, pooling: str) -> Tensor:
        values = self.of(field)
        if self._layout.slots[field] == 1:
            return values.squeeze(1)
        is_id = self.is_id(field)
        if pooling == "max":
            return values.masked_fill(~is_id, -torch.inf).max(1).values.nan_to_num(neginf=0)
        total = (values * is_id).sum(1)
        return total / is_id.sum(1).clamp(min=1) if pooling == "mean" else total
