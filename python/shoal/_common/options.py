"""Python's view of the engine's option table (`src/options/table.cpp`): arguments in, the engine's options out."""

import copyreg
import functools
import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from shoal import _core
from shoal._common.checks import as_list, as_path, assign, check_names
from shoal._common.errors import InputError

Owner = _core.OptionOwner

OPTIONS = {option.name: option for option in _core.option_table() if option.owner is not Owner.NONE}
"""The options that Python takes, by the name of their argument."""


def argument_names(owner: Owner, within: str = "") -> tuple[str, ...]:
    """Returns the arguments that `owner` takes, or only those `within` one struct of options, such as "text."."""
    return tuple(name for name, option in OPTIONS.items() if option.owner is owner and option.path.startswith(within))


def options_from(arguments: Mapping[str, Any]) -> _core.TrainOptions:
    """Returns the default options, changed by these arguments."""
    options = _core.TrainOptions()
    set_options(options, arguments)
    return options


def set_options(options: _core.TrainOptions, arguments: Mapping[str, Any]) -> None:
    """Sets the option of each argument that is not None. It checks the types, and the engine later checks the rest."""
    for name, value in arguments.items():
        if value is None:
            continue
        option = OPTIONS[name]
        if option.kind == "workers" and isinstance(value, tuple) and len(value) == 2:
            least, value = value
            assign(options.recovery, "min_workers", least, name)
        assign(*_locate(options, option), _KINDS[option.kind][1](value, option), name)
        # For these options, giving the default is not the same as giving nothing.
        if option.is_inherited or option.flag == "--split":
            options.given += [option.flag]


def flags_of(arguments: Mapping[str, Any]) -> list[str]:
    """Returns the flags of those arguments that stand for an option, and are not None."""
    return [OPTIONS[name].flag for name, value in arguments.items() if name in OPTIONS and value is not None]


def changed_arguments(options: _core.TrainOptions, names: Iterable[str]) -> dict[str, Any]:
    """Returns those of the named arguments whose options differ from their defaults."""
    values = {name: _argument_value(options, OPTIONS[name]) for name in names}
    return {name: value for name, value in values.items() if value != default_of(name)}


def default_of(name: str) -> Any:
    """Returns the engine's default for an argument."""
    return _argument_value(_core.TrainOptions(), OPTIONS[name])


def annotation_of(name: str) -> str:
    return _KINDS[OPTIONS[name].kind][0]


def documented(docstring: str | None, names: Iterable[str]) -> str:
    """Extends a docstring's `Args` by the help for those of the named options that it does not describe itself."""
    entries = re.findall(r"^    (\w[\w, ]*):", inspect.cleandoc(docstring or "").partition("\nArgs:")[2], re.MULTILINE)
    described = ", ".join(entries).split(", ")
    return with_arguments(docstring, [f"{name}: {help_of(name)}" for name in names if name not in described])


def with_arguments(docstring: str | None, entries: Iterable[str]) -> str:
    """Adds entries to a docstring's section of `Args`, which must be its last if it has one."""
    text = inspect.cleandoc(docstring or "")
    for entry in entries:
        text += "\n" if "\nArgs:\n" in text else "\n\nArgs:\n"
        text += f"    {entry}"
    return text


def help_of(name: str) -> str:
    """Returns what a docstring says about an option, with its default in brackets."""
    option = OPTIONS[name]
    condition = "If False: " if option.flag.startswith("--no-") else ""
    default = f" [{option.default_text}]" if option.default_text else ""
    return f"{condition}{option.help}{default}."


def _locate(options: _core.TrainOptions, option: _core.Option) -> tuple[Any, str]:
    """Returns the struct within `options` that holds the option, and the name of its member."""
    *structs, member = option.path.split(".")
    return functools.reduce(getattr, structs, options), member


def _argument_value(options: _core.TrainOptions, option: _core.Option) -> Any:
    value = getattr(*_locate(options, option))
    if option.kind == "choice":
        return option.choices[getattr(value, "value", value)]
    if option.kind == "widths":
        return value or None
    # A model is frozen, so its lists are tuples.
    return tuple(value) if option.owner is Owner.MODEL and isinstance(value, list) else value


def _unchanged(value: Any, option: _core.Option) -> Any:
    return value


def _choice(value: Any, option: _core.Option) -> Any:
    """Converts the name of a choice to the bool or the enumerator that has its position."""
    check_names([value], option.choices, option.name)
    return type(getattr(*_locate(_core.TrainOptions(), option)))(option.choices.index(value))


def _choices(value: Any, option: _core.Option) -> Any:
    """Joins a list of names with commas, as on the command line."""
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def _character(value: Any, option: _core.Option) -> str:
    if not (isinstance(value, str) and len(value.encode()) == 1):
        raise InputError(f"{option.name} must be one character, but is {value!r}.")
    return value


def _by_column(value: Any, option: _core.Option) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{option.name} must be a dict by the names of columns, but is a {type(value).__name__}.")
    return {str(column): item for column, item in value.items()}


def _vectors(value: Any, option: _core.Option) -> list[tuple[str, str, list[str], bytes]]:
    return [(column, *_vectors_of_column(column, given)) for column, given in _by_column(value, option).items()]


def _vectors_of_column(column: str, given: Any) -> tuple[str, list[str], bytes]:
    """Returns the path of the vectors, or else their ids and the bytes of their values."""
    if isinstance(given, str | os.PathLike):
        return as_path(given), [], b""
    import numpy as np

    try:
        ids, matrix = given
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        matrix = np.asarray(matrix.detach() if hasattr(matrix, "detach") else matrix, np.float32)
        if matrix.ndim == 2 and len(matrix) == len(ids):
            return "", ["" if each is None else str(each) for each in ids], matrix.tobytes()
    except (TypeError, ValueError):
        pass
    raise InputError(f"the vectors for {column!r} must be a file, or a pair of ids and a matrix with a row for each.")


_KINDS: dict[str, tuple[str, Callable[[Any, _core.Option], Any]]] = {
    **{kind: (kind, _unchanged) for kind in ("bool", "int", "float", "str")},
    "switch": ("bool", lambda value, _: bool(value)),
    "choice": ("str", _choice),
    "choices": ("str | Sequence[str]", _choices),
    "character": ("str", _character),
    "ints": ("Sequence[int]", _unchanged),
    "floats": ("Sequence[float]", _unchanged),
    "strs": ("str | Sequence[str]", lambda value, _: [str(item) for item in as_list(value)]),
    "path": ("str | os.PathLike[str]", lambda value, option: as_path(value or "", option.name)),
    "byte size": ("int | str", lambda value, option: _core.parse_bytes(option.name, str(value))),
    "limit": ("int | str", lambda value, _: None if value == "none" else value),
    "workers": ("int | tuple[int, int]", _unchanged),
    "widths": ("Mapping[str, int]", _by_column),
    "vectors": ("Mapping[str, Any]", _vectors),
    "other": ("Any", _unchanged),
}
"""For each kind of option: the annotation of its argument, and the function that converts a value for the engine."""


def _reduce_options(options: object) -> tuple[Any, ...]:
    """Reduces a struct of options to its class and the values of its properties, which unpickling sets one by one."""
    names = [name for name, member in vars(type(options)).items() if isinstance(member, property)]
    return type(options), (), (None, {name: getattr(options, name) for name in names})


# These pickles are for other processes with the same Shoal, and are no stored format.
for _name, _struct in vars(_core).items():
    if _name.endswith(("Options", "Resources")):
        copyreg.pickle(_struct, _reduce_options)
