"""Gives a source's columns their roles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shoal import _core
from shoal._common.checks import as_list, assign, suggest_name
from shoal._common.errors import InputError
from shoal._data.features import group_vectors

Step = tuple[str, list[str], str]
"""Of the engine's preprocessing: the name, the columns and the argument."""

ROLES = (
    *("label_column", "dense_columns", "sparse_columns", "multi_columns", "time_columns", "ignore_columns"),
    *("weight_column", "shared_columns", "classes", "na"),
)


@dataclass
class Roles:
    """What the user said about columns. A vector's name stands for all its elements."""

    label: str | None = None
    dense: list[str] = field(default_factory=list)
    sparse: list[str] = field(default_factory=list)
    multi: list[str] = field(default_factory=list)
    time: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    weight: str | None = None
    classes: list[str] = field(default_factory=list)
    na: list[str] | None = None
    only: list[str] | None = None
    """If set, the features are these and those that are named above or by a step. Otherwise the rest are inferred."""
    ids: list[str] = field(default_factory=list)
    """More sparse columns, if the source has them."""
    steps: list[Step] = field(default_factory=list)
    share: list[list[str]] = field(default_factory=list)
    overruled: list[str] = field(default_factory=list)
    """Columns whose roles the user named, but a module's own features have replaced. They must still exist."""

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Roles:
        """From the keys in `ROLES`."""
        get = options.get
        lists = {role: _texts(get(f"{role}_columns")) for role in ("dense", "sparse", "multi", "time", "ignore")}
        for role in ("multi", "time"):
            if isinstance(given := get(f"{role}_columns"), Mapping):
                lists[role] = [str(name) if value is None else f"{name}={value}" for name, value in given.items()]
        label, weight = (None if get(key) is None else str(get(key)) for key in ("label_column", "weight_column"))
        na = None if get("na") is None else as_list(get("na"))
        share = as_list(get("shared_columns"))
        share = [_texts(each) for each in ([share] if share and isinstance(share[0], str) else share)]
        return cls(label, **lists, weight=weight, classes=_texts(get("classes")), na=na, share=share)  # type: ignore[arg-type]

    def schema_of(
        self, source: _core.Source, full_guesses: bool, needs_label: bool = True, revision: int = _core.REVISION
    ) -> _core.Schema:
        options = _core.ColumnOptions()
        assign(options, "label", self.label, "label_column")
        assign(options, "weight", self.weight)
        assign(options, "na", self.na)
        options.multi, options.time, options.ignore, options.classes = self.multi, self.time, self.ignore, self.classes
        sample = source.sample(options, revision)
        stored = sample.infer_schema(options, full_guesses, revision)
        made = {name for step in self.steps for name in _core.made_columns(step)}
        columns = set(stored.columns)
        made |= set(stored.sparse) - columns
        made |= {f"{name}.bucket" for step in self.steps if step[:2] == ("buckets", []) for name in columns}
        if self.overruled:
            known = {*stored.columns, *group_vectors(stored.columns), *made}
            known |= {name.partition(".")[0] for name in columns} | {str(i + 1) for i in range(len(columns))}
            if absent := [name for name in stored.column_names(self.overruled) if name not in known]:
                raise InputError(
                    f"{source.name} has no column {absent[0]!r}. {suggest_name(absent[0], stored.columns)}"
                )
        options.dense, options.preprocess, options.share = self.dense, self.steps, self.share
        options.sparse = [name for name in self.sparse if name not in made]
        could_be_ids = columns - {*self.dense, *self.ignore}
        options.sparse += [name for name in self.ids if name in could_be_ids]
        schema = sample.infer_schema(options, full_guesses, revision)
        if self.only is not None:
            options.ignore += self._unused(schema, options, made, source.name)
            schema = sample.infer_schema(options, full_guesses, revision)
        if needs_label:
            _core.check_trainable(schema, source.name)
        if isinstance(source, _core.EncodedSource):
            schema.take_spellings(source.schema)
        return schema

    def _unused(self, schema: _core.Schema, options: _core.ColumnOptions, made: set[str], origin: str) -> list[str]:
        features, groups = schema.features, group_vectors(schema.columns)

        def exact(names: Sequence[str]) -> list[str]:
            return schema.column_names([column for name in names for column in groups.get(name, [name])])

        only = exact([name for name in self.only or () if name not in made])
        known = set(features)
        if absent := [name for name in only if name not in known]:
            raise InputError(f"{origin} has no feature column {absent[0]!r}. {suggest_name(absent[0], features)}")
        named = [
            *options.dense,
            *options.sparse,
            *self.time,
            *self.multi,
            *(name for step in self.steps for name in step[1]),
        ]
        shortened = [name.rpartition("=")[0] for name in (*self.multi, *self.time)]
        shortened += [name.rpartition(".")[0] for name in (*self.sparse, *(self.only or ())) if name in made]
        used = {*only, *exact([*named, *shortened])}
        return [name for name in features if name not in used]


def _texts(value: Any) -> list[str]:
    return [str(item) for item in as_list(value)]
