"""`shoal tune --cluster`."""

from __future__ import annotations

import json
from collections.abc import Sequence

from shoal import _core
from shoal._common.errors import ShoalError, message_of
from shoal._common.json_values import as_json
from shoal._common.reporting import Reporter
from shoal._common.resources import limiting_cores, shared_folder
from shoal._common.signals import sigterm_as_exit
from shoal._engine.callback_list import DriverCallbacks
from shoal._frontends.command import LineReporter, exit_status_of, train_on_files, use_cluster
from shoal._frontends.trial import Listener, TrialReporter
from shoal.tune._cluster import cluster_cpus, cluster_gpus, folder_on_each_node
from shoal.tune._threads import run_in_threads


class _CommandTrials:
    """Runs each trial of the command's search as `shoal train --cluster` would run it."""

    def __init__(self, opened: _core.DelegatedSearch) -> None:
        self._options = {trial: opened.options_of(trial) for trial in opened.search.unfinished()}
        self.on_gpus = {trial for trial, options in self._options.items() if options.device == "cuda"}

    def needs(self, trial: int) -> _core.TrialNeeds:
        resources = self._options[trial].resources
        return _core.TrialNeeds("", resources.workers, resources.threads, trial in self.on_gpus)

    def prepare(self, trial: int) -> str:
        return ""

    def run(self, trial: int, cores: int, listen: Listener, gpus: Sequence[str] = ()) -> str:
        options = self._options[trial]
        options.text.cache = options.text.cache or shared_folder()
        try:
            with limiting_cores(cores):
                _, report = train_on_files(options, DriverCallbacks(Reporter(verbose=False), [TrialReporter(listen)]))
        except Exception as error:
            return json.dumps(
                {"error": message_of(error).for_command() if isinstance(error, ShoalError) else repr(error)}
            )
        return _core.outcome_of(json.dumps(as_json(report)))


def run_search(command: _core.TuneCommand) -> int:
    """Carries out the command, and returns its exit status."""

    def search() -> None:
        use_cluster(command.cluster, command.cpus)
        opened = _core.DelegatedSearch(command)
        opened.announce(cluster_cpus())
        try:
            with sigterm_as_exit(True), folder_on_each_node():
                context = _core.Context(LineReporter(verbose=True))
                run_in_threads(opened.search, _CommandTrials(opened), cluster_cpus, cluster_gpus, context)
        except (KeyboardInterrupt, SystemExit):
            opened.abandon()
            raise
        opened.finish()

    return exit_status_of(search)
