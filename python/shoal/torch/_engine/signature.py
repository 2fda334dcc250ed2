"""Works out what a user's module wants: which features, in which order, and in which form."""

import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import nn

from shoal import _core
from shoal._common.checks import as_list, check_names
from shoal._common.errors import InputError
from shoal._data.features import Feature, columns_of, group_vectors
from shoal._data.library_features import LibraryFeat, find_features
from shoal.torch._engine.arguments import COLUMN, FORMS
from shoal.torch._engine.libraries import matrix_index, takes_dict
from shoal.torch._nn.modules import ColumnWrapper
from shoal.torch._torchrec.modules import collections_of

_WHOLE_INPUT_NAMES = ("x", "input", "inputs", "features", "batch", "data")
_WORDS = {
    "dense": ("dense", "num", "numeric", "numerical", "cont", "continuous"),
    "keys": ("keys",),
    "sparse": ("sparse", "cat", "cats", "categorical", "indices"),
}


def declared_features(module: nn.Module, params: Mapping[str, Any]) -> list[Feature]:
    """Finds feature definitions in the module's arguments and attributes. DeepCTR-Torch's keep their matrix's order."""
    if isinstance(module, ColumnWrapper):
        return module.features
    found: dict[str, Feature] = {}
    for holder in (params, *map(vars, module.modules())):
        for feature in find_features(holder):
            first = found.setdefault(feature.name, feature)
            # A field-aware model defines each column again, with a multiple of its size.
            if isinstance(first, LibraryFeat) and isinstance(feature, LibraryFeat):
                found[feature.name] = min(first, feature, key=lambda each: each.vocabulary_size or 0)
    lengths = length_inputs(found.values())
    return [found[name] for name in matrix_index(module) or found if name in found and name not in lengths]


def length_inputs(features: Iterable[Feature]) -> dict[str, list[str]]:
    """Returns the inputs that are the lengths of lists, each with the names of its lists."""
    lengths: dict[str, list[str]] = {}
    for each in features:
        if isinstance(each, LibraryFeat) and each.length_name is not None:
            lengths.setdefault(each.length_name, []).append(each.name)
    return lengths


def column_order(schema: _core.Schema, preferred: Sequence[str], features: Sequence[Feature]) -> list[str]:
    """Puts each feature at its `column_idx`, and fills the gaps with the `preferred`, dense and sparse columns."""
    columns = [*schema.dense, *schema.sparse, *length_inputs(features)]
    groups = group_vectors(columns)
    first = schema.column_names([column for name in map(str, preferred) for column in groups.get(name, [name])])
    placed: dict[int, str] = {}
    for feature in features:
        if feature.column_idx is None:
            continue
        for position, column in enumerate(schema.column_names(columns_of(feature)), feature.column_idx):
            if position in placed or not 0 <= position < len(columns):
                raise InputError(
                    f"the column_idx of {feature.name!r}, {feature.column_idx}, is taken"
                    f" or outside the {len(columns)} feature columns."
                )
            placed[position] = column
    free = set(columns) - set(placed.values())
    rest = (column for column in dict.fromkeys(first + columns) if column in free)
    return [placed[position] if position in placed else next(rest) for position in range(len(columns))]


def choose_arguments(module: nn.Module, order: Sequence[str], chosen: Any) -> dict[str, str]:
    """Maps the parameters of `forward` to their inputs. `chosen` is the user's own list of inputs, if any."""
    if type(module).forward is nn.Module.forward and "forward" not in vars(module):
        raise InputError(f"{type(module).__name__} has no forward method.")
    features = list(group_vectors(order))
    parameters = list(inspect.signature(module.forward).parameters.values())
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    if chosen is not None:
        inputs = as_list(chosen)
        check_names(inputs, [*FORMS, *features], "input")
        if len(inputs) > len(named):
            raise InputError(f"dataset_options names {len(inputs)} inputs, but forward takes {len(named)}.")
        return {each.name: name if name in FORMS else COLUMN + name for each, name in zip(named, inputs, strict=False)}

    required = [each for each in named if each.default is each.empty]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    has_collections = bool(collections_of(module))
    is_bare = len(required) == 1 and required[0].annotation is required[0].empty
    if is_bare and has_collections and required[0].name.lower() in ("features", "batch"):
        return {required[0].name: "jagged"}
    if (
        len(required) == 1
        and not _is_jagged(required[0], has_collections)
        and (required[0].name.lower() in _WHOLE_INPUT_NAMES or not _match(required[0].name, features))
    ):
        by_name = takes_dict(module) or re.search("(?i)dict|mapping", str(required[0].annotation))
        return {required[0].name: "dict" if by_name else "matrix"}
    arguments = {name: COLUMN + name for name in features} if takes_any else {}
    for each in named:
        source = "jagged" if _is_jagged(each, has_collections) else _match(each.name, features)
        is_taken = any(other == source and name != each.name for name, other in arguments.items())
        if source and not is_taken:
            arguments[each.name] = source
        elif each.default is each.empty:
            arguments = {}
            break
    if not arguments:
        raise InputError(
            f"cannot tell what to pass to {type(module).__name__}.forward{inspect.signature(module.forward)}."
            " Let it take one matrix, or name its parameters dense, sparse or keys, or after columns,"
            " or list its inputs in dataset_options={'inputs': [...]}."
        )
    return arguments


def _is_jagged(parameter: inspect.Parameter, has_collections: bool) -> bool:
    if parameter.annotation is not parameter.empty:
        return "KeyedJaggedTensor" in str(parameter.annotation)
    return "kjt" in parameter.name.lower().split("_") or (has_collections and _match(parameter.name, ()) == "sparse")


def _match(parameter: str, features: Sequence[str]) -> str | None:
    for name in sorted(features, key=lambda name: name != parameter):
        if parameter.lower() in (name.lower(), name.lower() + "s"):
            return COLUMN + name
    words = parameter.lower().split("_")
    # "user_ids" is one kind of id, and not all of them.
    if words == ["ids"]:
        return "sparse"
    return next((form for form, signs in _WORDS.items() if any(word in signs for word in words)), None)
