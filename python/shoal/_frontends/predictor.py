"""Prediction as a stage of Ray Data."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from shoal import _core
from shoal._common.checks import as_list, check_names
from shoal._common.errors import InputError
from shoal._engine.heads import as_columns
from shoal._engine.model import Model
from shoal._frontends.loading import load


class BatchPredictor:
    """Scores the batches of a Ray Dataset with a trained model, and gives tables of the predictions.

    Their columns are those that `shoal predict` writes: `prediction`, or more for several labels or classes.

    Pass it to `Dataset.map_batches`, with `batch_format="pyarrow"`: either an instance, or the class with
    `fn_constructor_args`, so that each actor loads the model once.

    Args:
        model: A model, or a folder or URL that the nodes can read.
        keep: Columns to pass on beside the prediction, such as an id.
        module, module_params: As for `shoal.load`.
    """

    def __init__(
        self,
        model: Model | str | os.PathLike[str],
        keep: Iterable[str] = (),
        module: Any = None,
        module_params: Mapping[str, Any] | None = None,
    ) -> None:
        self._model = model if isinstance(model, Model) else load(model, module, module_params)
        self._keep = as_list(keep)
        _core.check_kept_columns([*dict.fromkeys(map(str, self._keep))], self._model._schema)

    def __call__(self, batch: Any) -> Any:
        import pyarrow as pa

        if not isinstance(batch, pa.Table):
            raise InputError('pass batch_format="pyarrow" to map_batches. The other formats turn some ids into floats.')
        check_names(self._keep, batch.column_names, "column")
        table = batch.select(self._keep)
        for name, values in (self._model.predict(batch, keep=()) if len(batch) else self._no_predictions()).items():
            if isinstance(values, list):
                column = pa.array(values, pa.string())
            elif values.ndim == 1:
                column = pa.array(values)
            else:
                column = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
            table = table.append_column(name, column)
        return table

    def _no_predictions(self) -> dict[str, Any]:
        """Returns the new columns without any rows."""
        import numpy as np

        schema = self._model._schema
        outputs = len(schema.output_names)
        return as_columns(np.empty((0, outputs) if outputs > 1 else 0, np.float32), schema)
