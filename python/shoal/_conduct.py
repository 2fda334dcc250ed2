"""Takes one rank through a run: as many attempts as the engine asks for, and then the result."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from typing import Any

from shoal import _core
from shoal._datasets import TrainingSets
from shoal._failures import Failures
from shoal._models import Model
from shoal._observer import Observer
from shoal._recipes import Recipe


def conduct(
    run: _core.Run, recipe: Recipe, sets: TrainingSets, make_observer: Callable[[], Observer]
) -> tuple[Model, dict[str, Any]]:
    """Returns rank 0's model and report."""
    data = observer = None
    with contextlib.ExitStack() as training:
        while True:
            if run.is_launched:
                data = None
            if run.leads_host:
                if data is None:
                    data = sets.prepare(run, recipe)
                if observer is None:
                    observer = make_observer()
                    training.enter_context(observer.training())
                observer.failures = Failures(run.ranks)
                text = recipe.fit(run, data, observer)
                if text is None:
                    continue
                if run.rank == 0:
                    break
            if collected := _collect(run, recipe):
                return collected

    model, report = recipe.result(run), json.loads(text)
    report.update(best=observer.best, history=observer.history, validations=observer.validations)
    if run.is_launched:
        run.hand_out(json.dumps(report, default=repr), model.save)
    return model, report


def _collect(run: _core.Run, recipe: Recipe) -> tuple[Model, dict[str, Any]] | None:
    models = []
    text = run.collect(lambda folder: models.append(recipe.load(folder)))
    return None if text is None else (models[-1], json.loads(text))
