"""Writes ids with their vectors as Parquet, or in NumPy's format."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shoal import _core
from shoal._common.errors import InputError


def check_destination(path: str, data: Sequence[str]) -> None:
    """Raises unless the file can take ids and vectors, and is none of those that `data` names."""
    if path.lower().endswith(".npy"):
        raise InputError(f"--out: {path} would have no place for the ids. End its name in .npz.")
    _core.refuse_as_output(data, path)


def write_vectors(path: str, ids: list[str], vectors: Any) -> None:
    """Writes the columns `id` and `vector` of a Parquet file, or the arrays `ids` and `vectors` of an .npz file."""
    buffer = io.BytesIO()
    if path.lower().endswith(".npz"):
        np.savez(buffer, ids=np.array(ids, str), vectors=vectors)
    else:
        lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        pq.write_table(pa.table({"id": pa.array(ids, pa.string()), "vector": lists}), buffer)
    _core.write_file(path, buffer.getvalue())
