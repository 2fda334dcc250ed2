"""Rows in Ray's object store, of which each host fetches only its share."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import ray

from shoal._common.errors import ResourceError, from_engine
from shoal._common.resources import is_ray_client
from shoal._data.arrow import to_table
from shoal._data.pieces import Pieces, is_from_ray
from shoal._data.ray_datasets import materialize, materialize_on_head

_BLOCK_BYTES = 64 << 20
_USUAL_TIMEOUT = 300


@dataclass
class Blocks(Pieces):
    name: str
    references: list[Any]
    """Each is of a block of Ray Data's, or of Arrow's IPC stream as an array of bytes."""
    sizes: list[int]
    timeout: float = _USUAL_TIMEOUT
    named: bool = True
    owner: Any = field(default=None, repr=False)
    """An actor without which the blocks would be lost."""

    @classmethod
    def of(cls, data: Any, timeout: float = _USUAL_TIMEOUT) -> Blocks:
        """Of a Ray Dataset, an iterator over one, or whatever `to_table` takes."""
        if isinstance(data, Blocks):
            return data
        if not is_from_ray(data):
            table, named = to_table(data)
            rows = max(len(table) * _BLOCK_BYTES // max(table.nbytes, 1), 1)
            pieces = (table.slice(first, rows) for first in range(0, len(table), rows))
            return cls(f"the {type(data).__name__}", *_put_all(pieces), timeout, named)
        name = "the Ray Dataset"
        if isinstance(data, ray.data.DataIterator):
            return cls(name, *_put_all(data.iter_batches(batch_size=None, batch_format="pyarrow")), timeout)
        if is_ray_client():
            owner, references, sizes = materialize_on_head(data)
            return cls(name, references, sizes, timeout, owner=owner)
        return cls(name, *materialize(data), timeout)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "owner": None}

    def restore(self, poll: Callable[[], None]) -> None:
        """Waits until those that went with a node have been made again."""
        touch = ray.remote(num_cpus=0)(lambda block: None)
        for reference in self.references:
            call, deadline = touch.remote(reference), time.monotonic() + self.timeout
            while not ray.wait([call], timeout=0.1)[0] and time.monotonic() < deadline:
                poll()
            self._get(call, 0)

    def fetch(self, index: int) -> pa.Table:
        block = self._get(self.references[index], self.timeout)
        return (
            pa.ipc.open_stream(pa.py_buffer(block)).read_all() if isinstance(block, np.ndarray) else to_table(block)[0]
        )

    def _get(self, reference: Any, seconds: float) -> Any:
        try:
            return ray.get(reference, timeout=seconds)
        except (TimeoutError, ray.exceptions.GetTimeoutError):
            message = f"{self.name}: a block did not come within {self.timeout:g} s. See --timeout."
            raise from_engine("ResourceError", message) from None
        except ray.exceptions.RayError as error:
            raise ResourceError(f"{self.name}: a block is lost, and Ray cannot make it again: {error}") from None


def _put_all(pieces: Iterable[Any]) -> tuple[list[Any], list[int]]:
    references, sizes = [], []
    for piece in pieces:
        table, sink = to_table(piece)[0], pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        references.append(ray.put(np.frombuffer(sink.getvalue(), np.uint8)))
        sizes.append(len(table))
    return references, sizes
