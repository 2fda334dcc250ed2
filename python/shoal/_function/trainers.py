"""The trainers."""

from __future__ import annotations

import copy
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shoal import _core
from shoal._audience import Audience, EpochPrinter, checked_callbacks
from shoal._checks import as_path, assign, check_names
from shoal._data_config import TRAIN, DataConfig, DatasetConfig, HasDatasets
from shoal._errors import InputError
from shoal._observer import beginning_and_ending
from shoal._own_checkpoints import Checkpoint
from shoal._pickling import copied
from shoal._preprocessors import Preprocessor, checked
from shoal._reading import READING, text_options
from shoal._reporting import Reporter, reporting
from shoal._scaling import ScalingConfig
from shoal._settings import check_options, set_workers
from shoal._signals import sigterm_as_exit
from shoal._stages import Stages, fit_alone, fitted_stages
from shoal.callbacks import Callback

if TYPE_CHECKING:
    from shoal._function.archive import Archive
    from shoal._function.desk import ReportDesk
    from shoal._remote.payload import Parcel
    from shoal._remote.worker_group import WorkerGroup


@dataclass(frozen=True)
class Result:
    """What a training function's run gives back."""

    metrics: dict[str, Any]
    """Rank 0's last report."""
    history: list[dict[str, Any]] = field(repr=False)
    """All of them."""
    checkpoint: Checkpoint | None
    """The last. Without `out`, its files go with this object."""
    values: list[Any] = field(repr=False)
    """What the function returned on each rank."""
    restarts: int
    preprocessor: Preprocessor | None = field(repr=False)
    """As it was fitted."""
    log_dir: Path | None = field(repr=False)
    """Where the callbacks "json" and "tbx" wrote."""


class DataParallelTrainer(HasDatasets):
    """Runs a function on every worker. Inside it, `shoal.train` gives the worker's rank, data and checkpoint.

    When a worker is lost, the function is called anew on all, and goes on from `shoal.train.get_checkpoint()`.

    Args:
        train_func: It takes `train_loop_config`, or no argument.
        scaling_config: A `ScalingConfig`, or a dict of its arguments.
        datasets: By name, for `shoal.train.get_dataset_shard`.
        dataset_config, preprocessor, callbacks, out, overwrite, resume, keep_checkpoints, max_restarts, cool_down,
            join_timeout, rank_0_in_caller, verbose: As for `NeuralNetTrainer`.
        dataset_options: How files are read.
        timeout: The seconds for which a worker may keep the others waiting.
        seed: For the order of the rows and, with the rank, for each worker's random generators.
    """

    def __init__(
        self,
        train_func: Callable[..., Any],
        train_loop_config: Mapping[str, Any] | None = None,
        scaling_config: ScalingConfig | Mapping[str, Any] | None = None,
        datasets: Mapping[str, Any] | None = None,
        dataset_config: Mapping[str, DatasetConfig] | DataConfig | None = None,
        preprocessor: Preprocessor | None = None,
        *,
        dataset_options: Mapping[str, Any] | None = None,
        callbacks: Sequence[str | Callback] | None = None,
        out: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
        resume: bool = False,
        keep_checkpoints: int | None = None,
        max_restarts: int | None = None,
        cool_down: float | None = None,
        timeout: float | None = None,
        join_timeout: float | None = None,
        seed: int = 0,
        rank_0_in_caller: bool = False,
        verbose: bool = True,
    ) -> None:
        from shoal._function.session import takes_config

        if not callable(train_func):
            raise InputError(f"train_func must be a function, but is {train_func!r}.")
        if not takes_config(train_func) and train_loop_config:
            raise InputError("train_loop_config is given, but train_func takes no argument.")
        if not isinstance(datasets, Mapping | None):
            raise InputError(f'datasets must be a dict such as {{"train": ...}}, but is a {type(datasets).__name__}.')
        self._function, self._config = train_func, {} if train_loop_config is None else train_loop_config
        self._scaling = ScalingConfig._of(scaling_config)
        self._datasets = {name: each for name, each in (datasets or {}).items() if each is not None}
        self._settle_datasets(self._datasets, dataset_config)
        self._preprocessor = None if preprocessor is None else checked(preprocessor)
        self._reading = dict(dataset_options or {})
        check_names(self._reading, (*READING, "na", "label_column"), "dataset option")
        text_options(self._reading)
        self._callbacks = checked_callbacks(callbacks)
        self._in_caller, self._verbose = bool(rank_0_in_caller), verbose

        options = self._options = _core.TrainOptions()
        set_workers(options, self._scaling.num_workers, self._scaling._threads, timeout, rank_0_in_caller)
        assign(options.recovery, "max_restarts", max_restarts)
        assign(options.recovery, "cool_down", cool_down)
        assign(options, "join_timeout", join_timeout)
        assign(options.loop, "seed", seed)
        assign(options.checkpoints, "keep", keep_checkpoints, "keep_checkpoints")
        if options.checkpoints.keep < 1:
            raise InputError(f"keep_checkpoints must be at least 1, but is {keep_checkpoints}.")
        options.out, options.overwrite, options.resume = as_path(out or ""), bool(overwrite), bool(resume)
        check_options(options, False)

    def fit(self, checkpoint: Checkpoint | str | os.PathLike[str] | None = None) -> Result:
        """Trains. An exception from the function is raised here, with its rank and traceback.

        Args:
            checkpoint: What to go on from: a `Checkpoint`, or a run folder, for its latest.
        """
        from shoal._function.archive import Archive

        options, began_at = copied(self._options), time.monotonic()
        with reporting(self._verbose) as (reporter, _), sigterm_as_exit(bool(options.out)):
            audience = Audience(reporter, [EpochPrinter(reporter), *self._callbacks], options.out)
            archive = Archive(options, checkpoint, reporter)
            record: dict[str, Any] = {"settings": self._settings()}
            result = None
            try:
                result = self._run(options, archive, audience, record)
                return result
            finally:
                archive.close({**record, "seconds": time.monotonic() - began_at}, result is not None)

    run = fit

    def _backend(self) -> str | None:
        return None

    def _settings(self) -> dict[str, Any]:
        name = getattr(self._function, "__qualname__", type(self._function).__qualname__)
        plain = bool | int | float | str | None
        given = self._config.items() if isinstance(self._config, Mapping) else ()
        config = {str(key): value if isinstance(value, plain) else f"{value!r:.200}" for key, value in given}
        return {
            "trainer": type(self).__name__,
            "train_func": name,
            "train_loop_config": config,
            "seed": self._options.loop.seed,
        }

    def _run(self, options: _core.TrainOptions, archive: Archive, audience: Audience, record: dict[str, Any]) -> Result:
        from shoal._function.desk import ReportDesk
        from shoal._remote.worker_group import GroupOptions, WorkerGroup

        reporter, callbacks = audience.reporter, audience.open()
        desk = ReportDesk(reporter, callbacks, archive, options.timeout)
        wanted = GroupOptions(options, self._backend(), self._scaling.use_gpu, self._in_caller)
        group = WorkerGroup(wanted, desk, reporter)
        desk.may_grow = group.may_grow
        try:
            program, preprocessor = self._program(group, audience.step_watchers)
            with beginning_and_ending(callbacks):
                values = _see_through(program, group, desk, archive, callbacks, reporter)
        finally:
            group.close()
            record.update(workers=options.resources.workers, restarts=group.restarts)
        history = archive.history
        metrics = history[-1] if history else {}
        return Result(metrics, history, archive.checkpoint, values, group.restarts, preprocessor, audience.log_dir)

    def _program(self, group: WorkerGroup, watchers: Sequence[Callback]) -> tuple[Parcel, Preprocessor | None]:
        from shoal._function.session import FunctionProgram, Source

        carried = {name: group.venue.carry(data) for name, data in self._datasets.items()}
        preprocessor, rules = copy.copy(self._preprocessor), self._dataset_config
        if preprocessor is not None and TRAIN in rules and rules[TRAIN].fit:
            preprocessor._stages = fit_alone(preprocessor, carried[TRAIN], self._reading)
        stages = Stages() if preprocessor is None else fitted_stages(preprocessor)
        sources = {
            name: Source(data, rules[name], stages if rules[name].transform else Stages(), self._reading)
            for name, data in carried.items()
        }
        for name, source in sources.items() if group.forks else ():
            source.open(name).hold()
        program = FunctionProgram(self._function, self._config, sources, watchers)
        what = "train_func with all that it refers to, train_loop_config and any callback with on_step_end"
        return group.venue.pack(program, what), preprocessor


class TorchTrainer(DataParallelTrainer):
    """A `DataParallelTrainer` whose workers have joined `torch.distributed`, and have `RANK` and its kin set.

    It serves plain PyTorch, Lightning, Transformers and Accelerate.
    """

    def _backend(self) -> str:
        return "cuda:nccl,cpu:gloo" if self._scaling.use_gpu else "gloo"


def _see_through(
    program: Parcel,
    group: WorkerGroup,
    desk: ReportDesk,
    archive: Archive,
    callbacks: Sequence[Callback],
    reporter: Reporter,
) -> list[Any]:
    """One attempt after another, each from the last checkpoint."""
    from shoal._function.session import Start
    from shoal._remote.files import DriversFiles
    from shoal._remote.worker_group import WorkerLostError

    is_first = True
    while True:
        archive.rewind()
        checkpoint = archive.checkpoint
        for callback in callbacks if checkpoint or not is_first else ():
            callback.on_resume(len(archive.history), archive.history)
        if checkpoint and is_first:
            reporter.log(f"resumed  after {len(archive.history)} reports")
        is_first = False
        files = DriversFiles.of_folder(checkpoint.path) if checkpoint else None
        try:
            group.start(program)
            desk.begin(group.size)
            values = group.call("run", Start(archive.inbox, files, len(archive.history), archive.passes))
        except WorkerLostError as loss:
            outlook = (
                "The run goes on." if archive.checkpoint else "There is no checkpoint yet, so the run starts over."
            )
            group.after_loss(loss, outlook)
            continue
        if not desk.grows:
            return values
        group.grow()
