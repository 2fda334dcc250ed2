"""The interface of tables that are not in this process's memory as a whole."""

from __future__ import annotations

import abc
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa


class BlockSource(abc.ABC):
    """A table that consists of blocks of rows, each of which is fetched or generated only when it is read."""

    name: str
    """What messages call the table."""
    block_sizes: list[int]
    """The number of rows in each block."""
    has_column_names: bool = True
    identity: str = ""
    """If this is set, no other rows have it, so that these can be cached."""

    @abc.abstractmethod
    def read_block(self, index: int) -> pa.Table: ...


def is_from_ray(data: object) -> bool:
    """Tells whether `data` is a Ray Dataset or an iterator over one, without importing Ray."""
    return type(data).__module__.startswith("ray.data")
