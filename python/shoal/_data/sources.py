"""Opens whatever the user passes as data: files, a table in memory, blocks, or a `DataLoader`'s rows."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from shoal import _core
from shoal._common.checks import as_path
from shoal._data.blocks import BlockSource, is_from_ray
from shoal._data.features import Feature
from shoal._data.reading import ReadOptions


class Dataset:
    """Rows that a `DataLoader` has parsed, as a source with a `len`. Any number of runs and models can read them."""

    def __init__(self, source: _core.EncodedSource, features: Sequence[Feature], scale_dense: bool) -> None:
        self._source = source
        self._features = list(features)
        self._scale_dense = scale_dense

    def __len__(self) -> int:
        return self._source.rows

    def __repr__(self) -> str:
        return f"<shoal Dataset: {len(self):,} rows of {self._source.name}>"


def paths_of(data: Any) -> list[str] | None:
    """Returns the paths, globs or URLs that `data` names, or None if the data is not in files."""
    paths = list(data) if isinstance(data, list | tuple) else [data]
    return [as_path(path) for path in paths] if all(isinstance(path, str | os.PathLike) for path in paths) else None


def blocks_of(data: Any) -> BlockSource | None:
    """Returns the blocks of `data`, or None if it is not held in blocks. This executes a Ray Dataset."""
    if is_from_ray(data):
        from shoal._data.ray_blocks import RayBlocks

        return RayBlocks.of(data)
    return data if isinstance(data, BlockSource) else None


def name_of(data: Any) -> str:
    """Returns what messages call `data`."""
    if (paths := paths_of(data)) is not None:
        return ", ".join(map(_core.without_secrets, paths))
    return data.name if isinstance(data, BlockSource) else f"the {type(data).__name__}"


def open_source(data: Any, reading: ReadOptions) -> _core.Source:
    """Opens `data` as a source from which the engine can read."""
    text = reading.text
    if isinstance(data, Dataset):
        return data._source
    if (paths := paths_of(data)) is not None:
        return _core.FileSource(paths, text)
    if (blocks := blocks_of(data)) is not None:
        source = _core.open_pieces(
            blocks.name,
            blocks.block_sizes,
            blocks.has_column_names,
            lambda i: blocks.read_block(i).__arrow_c_stream__(),
        )
    else:
        from shoal._data.arrow import has_column_names, to_table

        table = to_table(data, reading.revision, text.names)
        source = _core.open_arrow(table.__arrow_c_stream__(), name_of(data), has_column_names(data) or bool(text.names))
    source.skips_bad_rows = text.skip_bad_rows
    return (
        _core.with_cache(source, blocks.identity, text)
        if blocks is not None and blocks.identity and text.cache
        else source
    )
