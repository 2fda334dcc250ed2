"""Enscale's spellings of arguments, and what each means in Shoal's own terms."""

from __future__ import annotations

import dataclasses
import inspect
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from shoal._common.checks import as_dict, as_path, check_count, check_names
from shoal._common.errors import InputError
from shoal.model._base import Builtin

if TYPE_CHECKING:
    from shoal.trainer import Results

ACTIVATION_CLASSES = {"relu": "ReLU", "leaky-relu": "LeakyReLU", "silu": "SiLU", "tanh": "Tanh", "sigmoid": "Sigmoid"}
"""The class in `torch.nn` for each of the engine's activations."""
_PRODUCTS = {(True, False): "inner", (False, True): "outer", (True, True): "both"}
_EARLIER_RUNS = "earlier-runs"


@dataclass(frozen=True, kw_only=True)
class PNNSwitches:
    """Enscale's way to choose a PNN's `product`."""

    use_inner: bool | None = field(default=None, repr=False)
    use_outer: bool | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class WideAndDeepSwitches:
    """Enscale's way to choose the `wide` part."""

    use_fm: bool | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class FNNSwitches:
    """Enscale's way to train only the factorization machine that an FNN starts from."""

    pre_trained_mode: bool | None = field(default=None, repr=False)


def translated(model: Builtin) -> Builtin:
    """Returns the model that `model` describes, with none of Enscale's spellings left in it."""
    changes: dict[str, Any] = {}
    activation = getattr(model, "dnn_activation", None)
    if isinstance(activation, type):
        changes["dnn_activation"] = _activation_name(activation)
    if given := _switches(model, PNNSwitches):
        product = _PRODUCTS.get((given.get("use_inner", True), given.get("use_outer", False)))
        if product is None:
            raise InputError("a PNN needs use_inner or use_outer. For hidden layers without products, use FNN.")
        changes.update(_in_place_of(given, model, "product", product))
    if given := _switches(model, WideAndDeepSwitches):
        changes.update(_in_place_of(given, model, "wide", "fm" if given["use_fm"] else "linear"))
    if _switches(model, FNNSwitches).get("pre_trained_mode"):
        machine = Builtin._kinds["fm"]
        shared = (each.name for each in dataclasses.fields(machine) if hasattr(model, each.name))
        return machine(**{name: getattr(model, name) for name in shared})
    return dataclasses.replace(model, **changes)


def _activation_name(kind: type) -> str:
    for name, title in ACTIVATION_CLASSES.items():
        if kind is getattr(sys.modules.get("torch.nn"), title, None):
            return name
    raise InputError(
        f"dnn_activation cannot be the class {kind.__name__}. The built-in models have torch.nn's"
        f" {', '.join(ACTIVATION_CLASSES.values())}. For another, subclass the model's twin in shoal.torch."
    )


def _switches(model: Builtin, kind: type) -> dict[str, bool]:
    """Returns those fields of `kind` that the user has set in `model`."""
    values = {each.name: getattr(model, each.name, None) for each in dataclasses.fields(kind)}
    for name, value in values.items():
        if value not in (None, False, True):
            raise InputError(f"{name} must be True or False, but is {value!r:.80}.")
    return {name: bool(value) for name, value in values.items() if value is not None}


def _in_place_of(switches: Mapping[str, bool], model: Builtin, argument: str, value: str) -> dict[str, Any]:
    """Returns the changes that replace the `switches` by Shoal's own `argument`, unless that says something else."""
    own = getattr(model, argument)
    if own not in (value, getattr(type(model), argument)):
        said = " and ".join(f"{name}={state}" for name, state in switches.items())
        raise InputError(f"{argument}={own!r} contradicts {said}. Pass only {argument}.")
    return {**dict.fromkeys(switches), argument: value}


def run_in_turn(
    kind: Callable[..., Any], arguments: Mapping[str, Any], multi_runs: Any, checkpoint: Any
) -> list[Results]:
    """Trains once for each dict of `multi_runs`. Each run after the first is a warm start from the one before.

    Args:
        kind, arguments: The trainer's class, and the arguments to which each dict makes its changes.
        checkpoint: What the first run goes on from.
    """
    is_list = isinstance(multi_runs, Sequence) and all(isinstance(each, Mapping) for each in multi_runs)
    if not (is_list and multi_runs):
        raise InputError(f"multi_runs must be a list with a dict for each run, but is {multi_runs!r:.80}.")
    runs = [_changed(kind, arguments, changes) for changes in multi_runs]
    for number, (run, changes) in enumerate(zip(runs, multi_runs, strict=True), 1):
        if number > 1 and "warm_start" in changes:
            raise InputError(f"run {number} of multi_runs starts from run {number - 1}, so it takes no warm_start.")
        if number < len(runs) and run.get("out") and "out" not in changes:
            run["out"] = f"{as_path(run['out'], 'out').rstrip('/')}/{_EARLIER_RUNS}/{number}"
        # A wrong argument of a later run shows before any has trained.
        kind(**run)

    results: list[Results] = []
    with tempfile.TemporaryDirectory() as scratch:
        for index, run in enumerate(runs):
            if results:
                # A run folder has the optimizers' state too, which a model alone lacks.
                run["warm_start"] = runs[index - 1].get("out")
                if not run["warm_start"]:
                    run["warm_start"] = f"{scratch}/run-{index}"
                    results[-1].model.save(run["warm_start"])
            results.append(kind(**run).run(None if results else checkpoint))
    return results


def _changed(kind: Callable[..., Any], arguments: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns one run's arguments. As in Enscale, one of the module's may stand among the trainer's."""
    of_trainer = list(inspect.signature(kind.__init__).parameters)[1:]
    module = changes.get("module", arguments["module"])
    maker = type(module) if isinstance(module, Builtin) else module
    of_module = inspect.signature(maker).parameters if inspect.isclass(maker) or inspect.isfunction(maker) else ()
    check_names(changes, [*of_trainer, *of_module], "argument for multi_runs named")
    module_params = {
        **as_dict("module_params", arguments.get("module_params")),
        **{name: value for name, value in changes.items() if name not in of_trainer},
        **as_dict("module_params", changes.get("module_params")),
    }
    own = {name: value for name, value in changes.items() if name in of_trainer}
    return {**arguments, **own, "module_params": module_params}


def printed_epochs(history: Sequence[dict[str, Any]], print_interval: int) -> list[dict[str, Any]]:
    """Returns the records of the epochs whose numbers are multiples of `print_interval`."""
    check_count("print_interval", print_interval, optional=False)
    return [record for record in history if record["epoch"] % print_interval == 0]
