"""Opens whatever the user calls data as one of the engine's sources."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from shoal import _core
from shoal._common.checks import as_path
from shoal._data.features import Feature
from shoal._data.pieces import Pieces, is_from_ray
from shoal._data.reading import text_options


class Dataset:
    """Rows that a `DataLoader` has parsed. Any number of runs can use them, and a model can predict them."""

    def __init__(self, source: _core.EncodedSource, features: Sequence[Feature], scale_dense: bool) -> None:
        self._source = source
        self._features = list(features)
        self._scale_dense = scale_dense

    def __len__(self) -> int:
        return self._source.rows

    def __repr__(self) -> str:
        return f"<shoal Dataset: {len(self):,} rows of {self._source.name}>"


def paths_of(data: Any) -> list[str] | None:
    """None if the data is not in files."""
    paths = list(data) if isinstance(data, list | tuple) else [data]
    return [as_path(path) for path in paths] if all(isinstance(path, str | os.PathLike) for path in paths) else None


def in_pieces(data: Any) -> Pieces | None:
    if is_from_ray(data):
        from shoal._data.ray_blocks import Blocks

        return Blocks.of(data)
    return data if isinstance(data, Pieces) else None


def name_of(data: Any) -> str:
    if (paths := paths_of(data)) is not None:
        return ", ".join(map(_core.without_secrets, paths))
    return data.name if isinstance(data, Pieces) else f"the {type(data).__name__}"


def open_source(data: Any, reading: Mapping[str, Any]) -> _core.Source:
    options = text_options(reading)
    if isinstance(data, Dataset):
        return data._source
    if (paths := paths_of(data)) is not None:
        return _core.FileSource(paths, options)
    if (pieces := in_pieces(data)) is not None:
        source = _core.open_pieces(
            pieces.name, pieces.sizes, pieces.named, lambda i: pieces.fetch(i).__arrow_c_stream__()
        )
    else:
        from shoal._data.arrow import to_table

        table, named = to_table(data, reading.get("revision"), options.names)
        source = _core.open_arrow(table.__arrow_c_stream__(), name_of(data), named)
    source.skips_bad_rows = options.skip_bad_rows
    return source
