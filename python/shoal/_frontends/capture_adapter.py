"""Training the user's own module in the engine, if it can be captured, and otherwise in PyTorch."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from shoal import _core
from shoal._data.training_sets import TrainingSets
from shoal._engine.model import Model
from shoal._engine.observer import Observer
from shoal._engine.training_config import TrainingConfig
from shoal._frontends.captured_model import CapturedModel
from shoal._runtime.start_method import unsafe_libraries
from shoal.torch._capture.capture import Capture
from shoal.torch._capture.comparison import ROWS_TO_COMPARE, compare_for_training
from shoal.torch._capture.lowering import Lowered
from shoal.torch._capture.penalties import penalties_of
from shoal.torch._capture.program import CaptureError
from shoal.torch._capture.training import check_losses, differences, engine_optimizers
from shoal.torch._engine.adapter import ModuleAdapter
from shoal.torch._engine.arguments import ArgumentBuilder
from shoal.torch._engine.description import INPUTS_CHECKSUM
from shoal.torch._engine.sharing import on_one_thread
from shoal.torch._engine.tasks import output_kinds
from shoal.torch._nn.modules import class_name


class CaptureAdapter(ModuleAdapter):
    """Follows the trainer's argument `compile` for the user's module. If that is None, it gives a hint at most."""

    def __init__(
        self,
        module: Any,
        params: Mapping[str, Any],
        config: TrainingConfig,
        sets: TrainingSets,
        options: _core.TrainOptions,
        lowered: Lowered | None,
    ) -> None:
        super().__init__(module, params, config, sets, options)
        self._lowered = lowered
        """A search has made this graph for the modules of all trials that have one shape."""
        self._training: _core.CapturedTraining | None = None
        self._name, self._has_decided = class_name(self._module), False
        if config.compile:
            try:
                options.optimizer, options.sparse_optimizer = engine_optimizers(config)
            except CaptureError as error:
                if config.compile is True:
                    raise error.about(self._name) from None

    def lower(self, run: _core.Run, data: _core.TrainingData) -> Lowered | None:
        builder, numbering = self._number_ids(run, data)
        try:
            with on_one_thread():
                return self._capture_for(builder).lower(numbering.seen, penalties_of)
        except CaptureError:
            return None

    def _set_up(
        self,
        run: _core.Run,
        data: _core.TrainingData,
        builder: ArgumentBuilder,
        seen: _core.SeenIds | None,
        observer: Observer,
    ) -> None:
        compile, is_first_time, self._has_decided = self._config.compile, not self._has_decided, True
        # The hint calls `forward`, which may start threads that the workers would miss when they are forked.
        may_call = run.options.resources.workers == 1 or not unsafe_libraries()
        if compile is None and is_first_time and run.rank == 0 and observer.is_verbose and may_call:
            self._give_hint(builder, observer)
        if not compile:
            return
        reason, warnings = "", list[str]()
        try:
            with on_one_thread():
                self._training, warnings = self._prepare_training(run, data, builder, seen, observer)
        except CaptureError as error:
            if compile is True:
                raise error.about(self._name) from error.__cause__
            reason = str(error.about(self._name))
        # Only the first host has compared the graph with the module.
        if reason := run.broadcast(reason.encode(errors="replace")).decode() or reason:
            self._training, warnings = None, self._leave_tables_to_torch(run)
        if is_first_time and run.rank == 0:
            observer.log(
                f"compile  {reason} PyTorch trains it."
                if reason
                else f"compile  {self._name} is captured, and the engine trains it"
            )
            for each in warnings:
                observer.log(each, True)

    def _leave_tables_to_torch(self, run: _core.Run) -> list[str]:
        """Drops an optimizer of the tables that only the engine would have used, and returns the warning of that."""
        if not self._config.has_sparse_optimizer or run.sparse_strategy != _core.Strategy.ALL_REDUCE:
            return []
        self._config = dataclasses.replace(self._config, sparse_optimizer=None, sparse_optimizer_args={})
        return ["sparse_optimizer has no effect, because PyTorch trains the module, and its optimizer the tables."]

    def _fit(
        self, run: _core.Run, data: _core.TrainingData, builder: ArgumentBuilder, observer: Observer
    ) -> str | None:
        if self._training is None:
            return super()._fit(run, data, builder, observer)
        is_last = True
        try:
            report = run.fit_captured(data, self._training, observer)
            is_last = report is not None
            return report
        finally:
            if is_last and (kept := run.kept_model()) is not None:
                with on_one_thread():
                    self._model = CapturedModel.restore(kept, self._module, "the run")

    def _load(self, folder: str, may_grow: bool = False) -> Model:
        if _core.load_module(folder) is None and (engine := _core.Model.load(folder)).is_captured:
            with on_one_thread():
                return CapturedModel.restore(engine, self._module, folder, may_grow)
        return super()._load(folder, may_grow)

    def _capture_for(self, builder: ArgumentBuilder) -> Capture:
        config, schema = self._config, builder.inputs.schema
        engine_optimizers(config)
        capture = Capture(self._module, builder, output_kinds(config.loss_fn, schema))
        check_losses(config.loss_fn, schema.labels, capture.tasks)
        return capture

    def _give_hint(self, builder: ArgumentBuilder, observer: Observer) -> None:
        try:
            if not observer.watches_steps:
                self._capture_for(builder).lower()
                observer.log(
                    "hint     the engine has all of this module's operators, and may train it faster with compile=True"
                )
        except CaptureError:
            pass

    def _prepare_training(
        self,
        run: _core.Run,
        data: _core.TrainingData,
        builder: ArgumentBuilder,
        seen: _core.SeenIds | None,
        observer: Observer,
    ) -> tuple[_core.CapturedTraining, list[str]]:
        """Returns what the engine trains, and the warnings of what will differ from PyTorch."""
        if observer.watches_steps and self._config.compile == "auto":
            raise CaptureError("a callback has on_step_end, which would get neither the module nor its optimizer")
        capture, shared = self._capture_for(builder), self._lowered
        lowered = shared or capture.lower(seen, penalties_of)
        try:
            model = capture.model(lowered, seen)
            warnings = differences(lowered, run.options, self._config.has_sparse_optimizer)
            warnings += _compare(capture, lowered, seen, model, data) if run.rank == 0 else []
        except CaptureError:
            if shared is None:
                raise
            # The search's graph does not fit this trial's module, which gets its own.
            self._lowered = None
            return self._prepare_training(run, data, builder, seen, observer)
        description = {
            "the checksum of the module's graph": lowered.checksum(),
            INPUTS_CHECKSUM: builder.inputs.checksum,
            "optimizer": run.options.optimizer.name,
            "sparse_optimizer": run.options.sparse_optimizer.name,
        }
        updates = {name: update for name, (_, update) in lowered.parameters.items()}
        return _core.CapturedTraining(model, updates, lowered.table_updates, json.dumps(description)), warnings


def _compare(
    capture: Capture, lowered: Lowered, seen: _core.SeenIds | None, model: _core.Model, data: _core.TrainingData
) -> list[str]:
    """Compares the model with its module on the first rows, and returns any warnings."""
    loop = _core.LoopOptions()
    loop.batch_size = ROWS_TO_COMPARE
    batch = data.batch(capture.builder.inputs, loop, 1, 0)
    if not compare_for_training(capture, model, batch, lambda other: other.model(lowered, seen)):
        return []
    return [
        "some of the module's first probabilities round to 0 or 1. PyTorch's binary cross-entropy learns little from"
        " such rows, but the engine's learns from their logits. Smaller first weights avoid the difference."
    ]
