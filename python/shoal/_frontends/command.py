"""The commands that need this package: those on a cluster or with a URL, and the export to ONNX."""

from __future__ import annotations

import copy
import json
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

from shoal import _core
from shoal._common.errors import WRONG_INPUT_STATUS, InputError, Message, ShoalError, message_of
from shoal._common.options import Owner, argument_names, changed_arguments
from shoal._common.reporting import Reporter, print_log
from shoal._common.resources import set_resources
from shoal._common.signals import sigterm_as_exit
from shoal._data.preprocessors import StepList
from shoal._data.reading import reading_of
from shoal._data.training_sets import TrainingSets
from shoal._engine.callback import Callback
from shoal._engine.callback_list import DriverCallbacks
from shoal._engine.ctr import MODELS
from shoal._engine.job import ACTIVITY, TRACES, Job, JobSpec, Report
from shoal._engine.model import Model
from shoal._frontends.builtin_model import BuiltinModel
from shoal._frontends.engine_adapter import EngineAdapter
from shoal._frontends.loading import load
from shoal._runtime.engine.dispatch import train

_FAILURE, _SIGNAL_BASE = 1, 128


class LineReporter(Reporter):
    """Prints messages and warnings as the `shoal` program's own lines, which name options by their flags."""

    def show(self, message: Message, is_warning: bool) -> None:
        _print_line(f"warning: {message.for_command()}" if is_warning else message.for_command())


class _Terminal(Reporter, Callback):
    """Prints the messages, the progress and the records of a run just as the `shoal` program itself would."""

    def __init__(self, command: _core.DelegatedCommand) -> None:
        super().__init__(verbose=True)
        self._command = command

    def show(self, message: Message, is_warning: bool) -> None:
        self._command.print(f"warning: {message.for_command()}" if is_warning else message.for_command())

    def progress(self, epoch: int, fraction: float, rows: int, loss: float | None, seconds: float) -> None:
        if self.verbose:
            self._command.show_progress(epoch, fraction, rows, loss, seconds)

    def on_validation(self, record: dict[str, Any], is_best: bool) -> None:
        self._command.print_validation(json.dumps(record), is_best)

    def on_epoch_end(self, record: dict[str, Any]) -> None:
        self._command.print_epoch(json.dumps(record))


def _export(command: _core.ExportCommand) -> str:
    """Writes the file, and returns the line to print."""
    model, data, reading = load(command.folder), command.data or None, reading_of(command.options.text)
    if command.onnx:
        model.export_onnx(command.onnx, data, **reading)
        return f"wrote {command.onnx}"

    from shoal._export.vectors import check_destination, write_vectors

    check_destination(command.out, command.data)
    ids, vectors = model.export_vectors(command.column, data, **reading)
    write_vectors(command.out, ids, vectors)
    return f"wrote {len(ids):,} vectors to {command.out}"


def run(command: _core.DelegatedCommand | _core.ExportCommand | _core.ScoringCommand) -> int:
    """Carries out a command that the `shoal` program has handed to Python, and returns the exit status."""
    if isinstance(command, _core.DelegatedCommand):
        return exit_status_of(lambda: _train(command), command.print)
    if isinstance(command, _core.ExportCommand):
        return exit_status_of(lambda: _print_line(_export(command)))
    from shoal._frontends.parts import write_parts

    return exit_status_of(lambda: write_parts(command, LineReporter(verbose=True)))


def _print_line(line: str) -> None:
    print_log(line, sys.stderr)


def exit_status_of(action: Callable[[], None], say: Callable[[str], None] = _print_line) -> int:
    """Calls `action`, and reports its error or interruption as the `shoal` program would."""
    try:
        action()
    except (KeyboardInterrupt, SystemExit) as signalled:
        say("interrupted")
        status = signalled.code if isinstance(signalled, SystemExit) else _SIGNAL_BASE + signal.SIGINT
        return status if isinstance(status, int) else _SIGNAL_BASE + signal.SIGTERM
    except ShoalError as error:
        say(f"error: {message_of(error).for_command()}")
        return WRONG_INPUT_STATUS if isinstance(error, InputError) else _FAILURE
    return 0


def use_cluster(address: str, cpus: int | None = None) -> None:
    """Makes this process train on the cluster that `--cluster` names."""
    from shoal._runtime.launchers.ray.connection import connect_by_flag

    set_resources(None, connect_by_flag(address, cpus))


def train_on_files(options: _core.TrainOptions, callbacks: DriverCallbacks) -> tuple[Model, Report]:
    """Trains as `shoal train` does with these options, which are changed."""
    reading = changed_arguments(options, argument_names(Owner.DATASET_OPTIONS))
    sets = TrainingSets(
        {"train": options.data, "valid": options.valid or None}, reading, StepList(options.columns.preprocess)
    )

    def make_job(sets: TrainingSets) -> Job:
        return Job(JobSpec(options, sets.has_validation), sets, EngineAdapter(MODELS["deepfm"]()))

    return train(make_job, options, sets, callbacks)


def _train(command: _core.DelegatedCommand) -> None:
    options, terminal = copy.copy(command.options), _Terminal(command)
    if command.cluster:
        use_cluster(command.cluster)
    age, began_at = _core.process_age(), time.monotonic()
    with sigterm_as_exit(bool(options.out)):
        model, report = train_on_files(options, DriverCallbacks(terminal, [terminal]))
    del report[ACTIVITY], report[TRACES]
    if terminal.verbose:
        assert isinstance(model, BuiltinModel)
        earlier = age + time.monotonic() - began_at - report["seconds"]
        report.update({key: report[key] + earlier for key in ("seconds", "seconds_to_first_step")})
        command.print_result(json.dumps(report), model.table_rows)
