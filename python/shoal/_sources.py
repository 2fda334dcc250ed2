"""Opens whatever the user calls data as one of the engine's sources, and gives its columns their roles."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from shoal import _core
from shoal._checks import as_list, as_path, assign
from shoal._errors import InputError
from shoal.inputs import Feature, group_vectors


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


def open_source(data: Any, separator: str | None = None, header: bool | None = None) -> _core.Source:
    if isinstance(data, Dataset):
        return data._source
    if (paths := paths_of(data)) is not None:
        return _core.open_text(paths, separator, header)
    if type(data).__module__.startswith(("ray.data", "shoal._ray")):
        from shoal._ray.blocks import Blocks

        return Blocks.of(data).open()

    from shoal._arrow import to_table

    table, named = to_table(data)
    return _core.open_arrow(table.__arrow_c_stream__(), f"the {type(data).__name__}", named)


@dataclass
class Roles:
    """What the user said about columns. A vector's name stands for all its elements."""

    label: str | None = None
    dense: list[str] = field(default_factory=list)
    sparse: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    only: list[str] | None = None
    """If set, the features are these and those in `dense` and `sparse`. Otherwise the rest are inferred."""
    na: list[str] | None = None
    ids: list[str] = field(default_factory=list)
    """More sparse columns, if the source has them."""

    def schema_of(self, source: _core.Source) -> _core.Schema:
        options = _core.ColumnOptions()
        assign(options, "label", None if self.label is None else str(self.label), "label_column")
        assign(options, "na", self.na)
        groups = group_vectors(source.infer_schema(options).columns)

        def expand(names: Any) -> list[str]:
            return [column for name in map(str, as_list(names)) for column in groups.get(name, [name])]

        options.dense, options.sparse, options.ignore = expand(self.dense), expand(self.sparse), expand(self.ignore)
        options.sparse += [name for name in self.ids if name in groups]
        schema = source.infer_schema(options)
        if self.only is not None:
            features = schema.dense + schema.sparse
            used = {schema.column_name(name) for name in options.dense + options.sparse + expand(self.only)}
            if absent := [name for name in expand(self.only) if schema.column_name(name) not in features]:
                raise InputError(f"{source.name} has no feature column {absent[0]!r}. It has {', '.join(features)}.")
            options.ignore = options.ignore + [name for name in features if name not in used]
            schema = source.infer_schema(options)
        _core.check_trainable(schema, source.name)
        if isinstance(source, _core.EncodedSource):
            schema.na = source.schema.na
        return schema
