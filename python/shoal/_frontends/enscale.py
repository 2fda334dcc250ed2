"""Enscale's `multi_runs` and `print_interval`, in Shoal's own terms."""

from __future__ import annotations

import inspect
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from shoal._common.checks import as_dict, as_path, check_count, check_names
from shoal._common.errors import InputError
from shoal._engine.ctr import Builtin
from shoal._frontends.results import Results

_EARLIER_RUNS = "earlier-runs"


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
