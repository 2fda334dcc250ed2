"""Prints the package's public classes and functions as JSON, each with the names of its arguments and members.

It is a program so that the tests' own process need not import Lightning and Transformers.
"""

import importlib
import inspect
import json
import pkgutil

import shoal

# Only Shoal makes these, so their arguments are no part of the API.
HANDED_OUT = ("Dataset", "DatasetShard", "ResultGrid", "TrialResult")
LOADED_LATE = ("StepTrainer", "TrainingOperator")


def public_objects():
    yield from ((shoal, name) for name in (*shoal.__all__, *LOADED_LATE))
    for found in pkgutil.walk_packages(shoal.__path__, "shoal."):
        if "._" not in found.name:
            module = importlib.import_module(found.name)
            yield from ((module, name) for name in module.__all__)


def is_shoals(value):
    return str(getattr(value, "__module__", "")).partition(".")[0] == "shoal"


def arguments_of(function):
    if not (inspect.isroutine(function) and is_shoals(function)):
        return []
    return [name for name in inspect.signature(function).parameters if name not in ("self", "args", "kwargs")]


def members_of(kind):
    """Without what another package defines, or Shoal only overrides."""
    foreign = [base for base in kind.__mro__ if not is_shoals(base)]
    for base in filter(is_shoals, kind.__mro__):
        for name in (*vars(base), *inspect.get_annotations(base)):
            member = getattr(kind, name, None)
            is_own = is_shoals(member) or not inspect.isroutine(member)
            if is_own and not name.startswith("_") and not any(hasattr(other, name) for other in foreign):
                yield name, member


def names_in(value):
    if not inspect.isclass(value):
        return arguments_of(value)
    names = [] if value.__name__ in HANDED_OUT else arguments_of(value.__init__)
    names += [each for name, member in members_of(value) for each in (name, *arguments_of(member))]
    return [name for name in names if not name.startswith("_")]


if __name__ == "__main__":
    api = [(module.__name__, name, names_in(getattr(module, name))) for module, name in public_objects()]
    print(json.dumps(api))
