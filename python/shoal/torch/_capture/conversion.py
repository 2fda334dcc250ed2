"""Converts a module that was trained in PyTorch into a model of the engine."""

from __future__ import annotations

from typing import Any

import numpy as np

from shoal import _core
from shoal._common.checks import as_list
from shoal.torch._capture.capture import Capture
from shoal.torch._capture.comparison import ROWS_TO_COMPARE, Comparison
from shoal.torch._capture.lowering import Lowered
from shoal.torch._capture.program import CaptureError
from shoal.torch._nn.modules import class_name


def convert(model: Any) -> _core.Model:
    """Takes a `ModuleModel`. There is no data, so the comparison with PyTorch is on made-up rows."""
    capture = Capture(model._module, model._builder, as_list(model._kind))
    try:
        lowered = capture.lower()
        converted = capture.model(lowered, None)
        Comparison(capture, converted, _made_up_batch(capture, converted, lowered)).in_prediction()
    except CaptureError as error:
        raise error.about(class_name(capture.module)) from error.__cause__
    return converted


def _made_up_batch(capture: Capture, model: _core.Model, lowered: Lowered) -> Any:
    """Returns rows of random numbers, and of random ids among those that the model has rows for."""
    builder, random = capture.builder, np.random.default_rng(0)
    schema, batch = builder.inputs.schema, builder.zero_batch(ROWS_TO_COMPARE)
    batch.dense, batch.keys = random.normal(size=batch.dense.shape).astype(np.float32), batch.keys.copy()
    known = {schema.tables[row.field]: model.rows_by_index(row.field, row.table)[0] for row in lowered.rows}
    ends = np.cumsum(schema.slots)
    for field, (table, slots, end) in enumerate(zip(schema.tables, schema.slots, ends, strict=True)):
        indices = random.choice(known.get(table, np.zeros(1, np.int64)), (ROWS_TO_COMPARE, slots))
        batch.indices[:, end - slots : end] = indices
        batch.keys[:, end - slots : end] = model.row_keys(field).view(np.int64)[indices]
    return batch
