"""Rows in Ray's object store, of which each host fetches only its share."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import ray

from shoal._common.errors import Message, Option, ResourceError
from shoal._common.resources import is_ray_client
from shoal._data.arrow import has_column_names, to_table
from shoal._data.blocks import BlockSource, is_from_ray
from shoal._data.ray_datasets import materialize, materialize_on_head

_BLOCK_BYTES = 64 << 20
_DEFAULT_TIMEOUT = 300


@dataclass
class RayBlocks(BlockSource):
    """A table whose blocks are in Ray's object store, from which each host fetches only those that it reads."""

    name: str
    references: list[Any]
    """Each refers to a block of Ray Data's, or to an Arrow IPC stream in an array of bytes."""
    block_sizes: list[int]
    timeout: float = _DEFAULT_TIMEOUT
    has_column_names: bool = True
    owner: Any = field(default=None, repr=False)
    """An actor without which the blocks would be lost."""
    identity: str = field(default_factory=lambda: secrets.token_hex(16))

    @classmethod
    def of(cls, data: Any, timeout: float = _DEFAULT_TIMEOUT) -> RayBlocks:
        """Executes a Ray Dataset, or puts the batches of its iterator, or any table, into the object store."""
        if isinstance(data, RayBlocks):
            return data
        if not is_from_ray(data):
            table = to_table(data)
            rows = max(len(table) * _BLOCK_BYTES // max(table.nbytes, 1), 1)
            blocks = (table.slice(first, rows) for first in range(0, len(table), rows))
            return cls(f"the {type(data).__name__}", *_put_all(blocks), timeout, has_column_names(data))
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
        """Waits until Ray has made the blocks again that were lost with a node."""
        touch = ray.remote(num_cpus=0)(lambda block: None)
        for reference in self.references:
            call, deadline = touch.remote(reference), time.monotonic() + self.timeout
            while not ray.wait([call], timeout=0.1)[0] and time.monotonic() < deadline:
                poll()
            self._get(call, 0)

    def read_block(self, index: int) -> pa.Table:
        block = self._get(self.references[index], self.timeout)
        return pa.ipc.open_stream(pa.py_buffer(block)).read_all() if isinstance(block, np.ndarray) else to_table(block)

    def _get(self, reference: Any, seconds: float) -> Any:
        try:
            return ray.get(reference, timeout=seconds)
        except (TimeoutError, ray.exceptions.GetTimeoutError):
            fault = f"{self.name}: a block did not come within {self.timeout:g} s."
            raise ResourceError(Message(f"{fault} See ", Option("--timeout"), ".")) from None
        except ray.exceptions.RayError as error:
            raise ResourceError(f"{self.name}: a block is lost, and Ray cannot make it again: {error}") from None


def _put_all(blocks: Iterable[Any]) -> tuple[list[Any], list[int]]:
    references, sizes = [], []
    for block in blocks:
        table, sink = to_table(block), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        references.append(ray.put(np.frombuffer(sink.getvalue(), np.uint8)))
        sizes.append(len(table))
    return references, sizes
