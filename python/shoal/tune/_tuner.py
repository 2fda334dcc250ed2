"""The tuner and its settings."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shoal import _core
from shoal._common.checks import as_path, assign
from shoal._common.errors import InputError
from shoal._common.gpus import visible_gpus
from shoal._common.reporting import reporting
from shoal._common.resources import available_cores, current_cluster
from shoal._common.signals import sigterm_as_exit
from shoal._frontends.base_trainer import BaseTrainer
from shoal._frontends.invocation import format_call
from shoal.tune._names import RESERVED_ARGUMENTS
from shoal.tune._results import ResultGrid
from shoal.tune._space import SearchSpace
from shoal.tune._threads import run_in_threads
from shoal.tune._trials import Trials


@dataclass(frozen=True)
class SuccessiveHalving:
    """A scheduler that stops the trials of a search that are behind, without letting any wait for the others (ASHA).

    There is a rung after `grace_period` epochs or reports, and then after `reduction_factor` times as many, and so on.
    A trial goes on from a rung if it is among the best 1 in `reduction_factor` of those that have reached it.
    """

    reduction_factor: int = 3
    grace_period: int = 1


@dataclass(frozen=True)
class TuneConfig:
    """The settings of a search: how many trials it runs, how it compares them, and when it stops them.

    Args:
        num_samples: The number of trials for each point of the grid.
        metric: A key of the history, such as "valid_auc_click". By default it is what picks a trial's best model: its
            `select`, "valid_ndcg" if it ranks, "valid_logloss" in a search of `Auto`, "valid_auc", or else a loss.
        mode: "min" or "max". By default, as the metric's name suggests.
        max_concurrent_trials: By default, as many as there are CPUs for.
        scheduler: A `SuccessiveHalving`, which stops trials early. By default all run to their end.
        seed: Seeds the values that are drawn.
    """

    num_samples: int = 1
    metric: str | None = None
    mode: str | None = None
    max_concurrent_trials: int | None = None
    scheduler: SuccessiveHalving | None = None
    seed: int = 0


class Tuner:
    """Runs a trainer with many settings, side by side, within the CPUs that `environ_validate` gives.

    Args:
        trainer: Any of Shoal's, whose arguments all trials start from, or its class.
        param_space: Arguments of the trainer, of which any may vary, also within dicts. Those are merged with the
            trainer's own. A dataset may be a function that makes one.
        tune_config: How many trials there are, and how they are compared.
        out: A folder for the search and its trials' runs.
        resume: Goes on with the search in `out`. Trials that failed are tried again.
        overwrite: Lets the search replace an earlier one in `out`.
        verbose: Whether to print progress and the table of trials.
    """

    def __init__(
        self,
        trainer: Any,
        param_space: Mapping[str, Any] | None = None,
        tune_config: TuneConfig | None = None,
        *,
        out: str | os.PathLike[str] | None = None,
        resume: bool = False,
        overwrite: bool = False,
        verbose: bool = True,
    ) -> None:
        config = TuneConfig() if tune_config is None else tune_config
        if not isinstance(config, TuneConfig) or not isinstance(config.scheduler, SuccessiveHalving | None):
            raise InputError(
                f"tune_config must be shoal.tune's TuneConfig, with its SuccessiveHalving: {tune_config!r}."
            )
        self._kind = trainer if isinstance(trainer, type) else type(trainer)
        self._base = trainer._arguments() if isinstance(trainer, BaseTrainer) else {}
        if own := [name for name in RESERVED_ARGUMENTS if self._base.get(name)]:
            raise InputError(
                f"a trainer in a search cannot have {own[0]}. The Tuner's out has a run folder for each trial."
            )
        self._space, self._verbose = SearchSpace({} if param_space is None else param_space), verbose

        options = self._options = _core.SearchOptions()
        self._space.fill_in(options)
        assign(options, "samples", config.num_samples, "num_samples")
        assign(options, "max_concurrent", config.max_concurrent_trials, "max_concurrent_trials")
        for name in ("metric", "mode", "seed"):
            assign(options, name, getattr(config, name))
        if config.scheduler is not None:
            assign(options, "halving", config.scheduler.reduction_factor, "reduction_factor")
            assign(options, "grace", config.scheduler.grace_period, "grace_period")
        options.out, options.resume, options.overwrite = as_path(out or "", "out"), bool(resume), bool(overwrite)
        shared = {name: self._base[name] for name in sorted(self._base) if name != "verbose"}
        options.settings = format_call(self._kind.__name__, {**shared, "param_space": param_space})
        shown = {"trainer": self._kind, "param_space": param_space, "tune_config": config}
        options.invocation = f"{format_call(self._kind.__name__, self._base)}\n{format_call('tune.Tuner', shown)}"

    def fit(self) -> ResultGrid:
        """Runs the search, and returns a `ResultGrid`. A trial that fails gets a warning, and the others go on."""
        if _core.Launch.of_this_process() is not None:
            raise InputError("a Tuner starts its own workers. Run the script with python, and no launcher.")
        search, is_kept = _core.Search(self._options), bool(self._options.out)
        configs = [self._space.config_at(*point) for point in search.points()]
        trials = Trials(self._kind, self._base, configs, search, is_kept)
        search.open()
        with reporting(self._verbose) as (reporter, context), sigterm_as_exit(True):
            try:
                reporter.log(f"search   {len(search.unfinished())} of {len(configs)} trials to run")
                if current_cluster():
                    from shoal.tune._cluster import cluster_cpus, cluster_gpus, folder_on_each_node

                    with folder_on_each_node():
                        run_in_threads(search, trials, cluster_cpus, cluster_gpus, context)
                elif trials.needs_new_processes(reporter):
                    run_in_threads(search, trials, available_cores, visible_gpus, context)
                else:
                    search.run_forked(trials, available_cores(), trials.timeout, context)
            finally:
                trials.forget_data()
                search.close()
            reporter.log(search.table().rstrip())
        return ResultGrid(search, trials)
