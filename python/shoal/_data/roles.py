"""Infers a source's schema, in which each column has a role, from what the user has said about the columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from shoal import _core
from shoal._common.checks import as_list, assign, check_names, suggest_name
from shoal._common.errors import InputError
from shoal._common.options import OPTIONS, Owner, argument_names, options_from
from shoal._data.features import group_vectors

PreprocessingStep = tuple[str, list[str], str]
"""A step of the engine's preprocessing: its name, its columns and its argument."""
Classes = list[str] | dict[str, list[str]]
"""The classes of the only label, or those of some labels by their names."""

ROLES = argument_names(Owner.DATASET_OPTIONS, within="columns.")


@dataclass
class Roles:
    """The roles that the user gave to columns by name, such as label, dense or sparse. The engine infers the others.

    A vector's name stands for all its elements.
    """

    labels: list[str] = field(default_factory=list)
    dense: list[str] = field(default_factory=list)
    sparse: list[str] = field(default_factory=list)
    multi: list[str] = field(default_factory=list)
    time: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    weight: str | None = None
    classes: Classes = field(default_factory=list)
    na: list[str] | None = None
    share: list[list[str]] = field(default_factory=list)
    """Groups of columns that share an embedding table."""
    steps: list[PreprocessingStep] = field(default_factory=list)
    selected: list[str] | None = None
    """If this is set, the only features are these columns and those that have a role above or are named by a step."""
    sparse_if_present: list[str] = field(default_factory=list)
    """More sparse columns, which the source need not have."""
    overridden: list[str] = field(default_factory=list)
    """Columns whose roles the user named, but a module's own features have replaced. They must still exist."""
    other_options: dict[str, Any] = field(default_factory=dict)
    """The arguments in `ROLES` whose options have no field here, and go to the engine as they are."""

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Roles:
        """Takes the roles from the keys of `dataset_options` that are in `ROLES`."""
        get, roles = options.get, cls()
        roles.labels, roles.dense, roles.sparse, roles.ignore = (
            as_names(get(key)) for key in ("label_column", "dense_columns", "sparse_columns", "ignore_columns")
        )
        roles.weight = None if get("weight_column") is None else str(get("weight_column"))
        roles.classes = as_classes(get("classes"))
        roles.multi, roles.time = _with_arguments(get("multi_columns")), _with_arguments(get("time_columns"))
        roles.na = None if get("na") is None else as_list(get("na"))
        groups = as_list(get("shared_columns"))
        roles.share = [as_names(groups)] if groups and isinstance(groups[0], str) else list(map(as_names, groups))
        others = [name for name in ROLES if not hasattr(roles, OPTIONS[name].path.removeprefix("columns."))]
        roles.other_options = {name: get(name) for name in others if name != "label_column"}
        return roles

    @property
    def sized_lists(self) -> list[str]:
        """The lists whose lengths are spelled out, in `multi` or as a history's."""
        names = [entry.rpartition("=")[0] for entry in self.multi if "=" in entry]
        histories = map(_core.HistoryEntry.parse, as_names(self.other_options.get("history")))
        return names + [history.column for history in histories if history.length]

    def infer_schema(
        self, source: _core.Source, full_guesses: bool, needs_label: bool = True, revision: int = _core.REVISION
    ) -> _core.Schema:
        """Returns the schema of `source` with these roles. The engine guesses the other columns' from a sample."""
        options = options_from(self.other_options).columns
        loaded = source.schema.labels if isinstance(source, _core.EncodedSource) else []
        _set_labels(options, loaded if len(loaded) > 1 and not self.labels else self.labels)
        assign(options, "weight", self.weight)
        assign(options, "na", self.na)
        options.multi, options.time, options.ignore = self.multi, self.time, self.ignore
        options.classes = spelled_classes(self.classes)
        sample = source.sample(options, revision)

        # A first guess shows which names are the source's own, and which are derived, as "price.bucket" is.
        guessed = sample.infer_schema(options, full_guesses, revision)
        if isinstance(self.classes, dict):
            check_names(guessed.column_names(list(self.classes)), guessed.labels, "label for classes named")
        columns = set(guessed.columns)
        derived = {name for step in self.steps for name in _core.made_columns(step)} | (set(guessed.sparse) - columns)
        derived |= {f"{name}.bucket" for step in self.steps if step[:2] == ("buckets", []) for name in columns}
        if self.overridden:
            known = {*columns, *group_vectors(columns), *derived}
            known |= {name.partition(".")[0] for name in columns} | {str(i + 1) for i in range(len(columns))}
            _require(guessed.column_names(self.overridden), known, f"{source.name} has no column", guessed.columns)

        options.dense, options.preprocess, options.share = self.dense, self.steps, self.share
        could_be_sparse = columns - {*self.dense, *self.ignore}
        options.sparse = [name for name in self.sparse if name not in derived]
        options.sparse += [name for name in self.sparse_if_present if name in could_be_sparse]
        schema = sample.infer_schema(options, full_guesses, revision)
        if self.selected is not None:
            # A time that was only guessed still orders the histories if it is no feature.
            timed = schema.column_names([*self.time, *(entry.rpartition("=")[0] for entry in self.time)])
            options.time += [name for name in schema.history_times[:1] if name not in timed]
            options.ignore += self._unselected_features(schema, options.sparse, derived, source.name)
            schema = sample.infer_schema(options, full_guesses, revision)
        if needs_label:
            _core.check_trainable(schema, source.name)
        if isinstance(source, _core.EncodedSource):
            schema.take_spellings(source.schema)
        return schema

    def options_for_steps(self, steps: list[PreprocessingStep], source: _core.Source) -> _core.ColumnOptions:
        """Returns the options with which the engine fits `steps` that come before a mapper."""
        options = options_from(self.other_options).columns
        options.history, options.history_if = [], ""
        assign(options, "na", self.na)
        if any(not columns for _, columns, _ in steps):
            # A step that takes all columns of a kind needs the roles. Some may be of columns that a later mapper makes.
            _set_labels(options, self.labels)
            present = set(source.sample(options).infer_schema(options, False).columns)
            options.dense, options.sparse, options.time, options.ignore = (
                [name for name in names if name in present or name.rpartition("=")[0] in present]
                for names in (self.dense, self.sparse, self.time, [*self.ignore, *filter(None, [self.weight])])
            )
        options.preprocess = steps
        return options

    def _unselected_features(
        self, schema: _core.Schema, sparse: list[str], derived: set[str], source: str
    ) -> list[str]:
        features, vectors = schema.features, group_vectors(schema.columns)

        def columns_named(names: Iterable[str]) -> list[str]:
            return schema.column_names([column for name in names for column in vectors.get(name, [name])])

        selected = columns_named(name for name in self.selected or () if name not in derived)
        _require(selected, set(features), f"{source} has no feature column", features)
        in_steps = [name for step in self.steps for name in step[1]]
        named = [*self.dense, *sparse, *self.multi, *in_steps, *(name.rpartition("=")[0] for name in self.multi)]
        # A time that is named to order the histories is no feature for that alone.
        times = columns_named([*self.time, *(name.rpartition("=")[0] for name in self.time)])
        named += [name for name in times if name not in schema.history_times]
        named += [
            name.rpartition(".")[0] for name in (*self.sparse, *(self.selected or ()), *in_steps) if name in derived
        ]
        named += [*schema.histories, *schema.histories.values()]
        used = {*selected, *columns_named(named)}
        return [name for name in features if name not in used]


def as_names(value: Any) -> list[str]:
    """Returns one name or several as a list of strings. Numbers can name columns too."""
    return [str(item) for item in as_list(value)]


def as_classes(value: Any) -> Classes:
    if isinstance(value, Mapping):
        return {str(label): as_names(classes) or [""] for label, classes in value.items()}
    return as_names(value)


def spelled_classes(classes: Classes) -> list[str]:
    """Spells classes as the engine takes them: in a dict, each label's first becomes "label=class"."""
    if isinstance(classes, list):
        return classes
    return [entry for label, (first, *others) in classes.items() for entry in (f"{label}={first}", *others)]


def _set_labels(options: _core.ColumnOptions, labels: list[str]) -> None:
    """One name means what it does in `--label`, where it may list several with commas."""
    if len(labels) == 1:
        assign(options, "label", labels[0], "label_column")
    else:
        assign(options, "labels", labels, "label_column")


def _with_arguments(value: Any) -> list[str]:
    """Spells a dict of columns and their arguments as the engine takes it: "name=argument"."""
    if isinstance(value, Mapping):
        return [str(name) if argument is None else f"{name}={argument}" for name, argument in value.items()]
    return as_names(value)


def _require(names: list[str], known: set[str], complaint: str, suggestions: list[str]) -> None:
    if absent := [name for name in names if name not in known]:
        raise InputError(f"{complaint} {absent[0]!r}. {suggest_name(absent[0], suggestions)}")
