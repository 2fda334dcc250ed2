"""Tables that are not in this process's memory as a whole."""

from __future__ import annotations

import abc
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa


class Pieces(abc.ABC):
    """A table whose pieces are fetched or made when they are needed."""

    name: str
    sizes: list[int]
    named: bool = True

    @abc.abstractmethod
    def fetch(self, index: int) -> pa.Table: ...


def is_from_ray(data: object) -> bool:
    """Whether it is a Ray Dataset or an iterator over one. Asking does not import Ray."""
    return type(data).__module__.startswith("ray.data")
