"""Decides the columns of a run that goes on from a trained model."""

import dataclasses

from shoal import _core
from shoal._common.errors import InputError
from shoal._data.roles import Roles, spelled_classes


def continued_schema(
    earlier: _core.Schema, model: str, roles: Roles, source: _core.Source, full_guesses: bool, is_loaded: bool
) -> _core.Schema:
    """Returns the model's schema with the changes that `roles` ask for.

    Args:
        model: What messages call the earlier model.
        is_loaded: Whether the source is a `DataLoader`'s, all of whose features the user has named.
    """
    columns = _core.WarmStartColumns(earlier, model, source)
    roles = _with_sources_of_derived_columns(roles, earlier)
    roles.labels = roles.labels or earlier.labels
    roles.na = earlier.na if roles.na is None else roles.na
    if roles.selected is not None and roles.weight is None:
        # A list of features does not drop the weights.
        named = set(earlier.column_names([*roles.ignore, *roles.dense, *roles.sparse, *roles.selected, *roles.labels]))
        roles.weight = next((name for name in columns.weights if name not in named), None)
    options = _core.ColumnOptions()
    options.multi, options.time, options.classes = roles.multi, roles.time, spelled_classes(roles.classes)
    inferred = roles.infer_schema(columns, full_guesses, False, columns.revision)
    return columns.schema_for(inferred, options, is_loaded or roles.selected is not None)


def _with_sources_of_derived_columns(roles: Roles, earlier: _core.Schema) -> Roles:
    """Replaces names such as "price.bucket" or "at.hour", which are not in the data, by the columns behind them."""
    features = set(earlier.features)
    derived = set(earlier.sparse) - features
    listed = derived.intersection([*roles.sparse, *(roles.selected or ())])
    for step in reversed(earlier.steps):
        for position, name in enumerate(_core.made_columns(step)):
            if name in listed:
                listed.update(step[1] if step[0] == "cross" else [step[1][position]])
    times = [name.rpartition(".")[0] for name in sorted(listed & derived) if name.endswith((".hour", ".weekday"))]
    selected = (
        None
        if roles.selected is None
        else [*roles.selected, *sorted(listed), *(name for name in times if name in features)]
    )
    return dataclasses.replace(
        roles,
        sparse=[name for name in roles.sparse if name not in derived],
        selected=selected and [name for name in selected if name not in derived],
    )


def require_same_inputs(earlier: _core.Schema, schema: _core.Schema) -> None:
    """Refuses to change a trained module's columns, because Shoal does not know what the module does with them."""

    def inputs_of(each: _core.Schema) -> set[tuple[str, int]]:
        return {*((name, 0) for name in each.dense), *zip(each.sparse, each.slots, strict=True)}

    if changed := sorted({name for name, _ in inputs_of(earlier) ^ inputs_of(schema)}):
        raise InputError(
            f"the options add, drop or resize {', '.join(map(repr, changed))}, but a trained module keeps the columns"
            " that it was trained with. To change them, train a new module, and copy the weights to keep into it."
        )
