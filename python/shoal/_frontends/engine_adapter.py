"""Training a built-in model in the engine."""

from collections.abc import Mapping
from typing import Any

from shoal import _core
from shoal._data.library_features import LibraryFeat
from shoal._engine.adapter import ModelAdapter
from shoal._engine.ctr import Builtin
from shoal._engine.losses import is_by_label, losses_by_label
from shoal._engine.model import Model
from shoal._engine.observer import Observer
from shoal._frontends.builtin_model import BuiltinModel


class EngineAdapter(ModelAdapter):
    """Trains a built-in model in the engine, with no PyTorch. `loss_fn` holds only losses that the engine has."""

    def __init__(self, model: Builtin, loss_fn: Any = None) -> None:
        self.features = model._features()
        self._default_losses: Any = None
        """This is `loss_fn` with None for each loss, so that a worker can check its labels without PyTorch."""
        if is_by_label(loss_fn):
            self._default_losses = dict.fromkeys(loss_fn) if isinstance(loss_fn, Mapping) else [None] * len(loss_fn)

    def argument_builder(self, run: _core.Run, data: _core.TrainingData) -> Any:
        from shoal.torch._engine.twins import twin_arguments

        return twin_arguments(data.inputs())

    def fit(self, run: _core.Run, data: _core.TrainingData, observer: Observer) -> str | None:
        # This refuses a list or dict of losses that does not fit the labels.
        losses_by_label(self._default_losses, data.schema.labels)
        self._warn_of_padded_lists(run, data, observer)
        return run.fit_builtin(data, observer)

    def result(self, run: _core.Run) -> Model:
        return BuiltinModel(run.builtin_model())

    def load(self, folder: str) -> Model:
        return BuiltinModel(_core.Model.load(folder))

    def _warn_of_padded_lists(self, run: _core.Run, data: _core.TrainingData, observer: Observer) -> None:
        """Warns of columns that another library pads with 0, if a batch's lists have one length and 0 at an end."""
        schema = data.schema
        padded = [each for each in self.features if isinstance(each, LibraryFeat) and each.is_list]
        names = schema.column_names([each.name for each in padded if each.padding == 0])
        if not names or run.rank != 0 or observer.has_begun:
            return
        keys = data.batch(data.inputs(), _core.TrainOptions().loop, 1, 0).keys
        for name, slots, table in zip(schema.sparse, schema.slots, schema.tables, strict=True):
            lists, keys = keys[:, :slots], keys[:, slots:]
            lengths = set((lists != 0).sum(1).tolist())
            if name in names and len(lengths) == 1 and (lists[:, [0, max(lengths) - 1]] == _core.zero_key(table)).any():
                observer.log(
                    f"the lists of {name!r} seem to be padded with 0, which a built-in model reads as an id like any"
                    " other. Leave the padding out: the lists may differ in length.",
                    True,
                )
