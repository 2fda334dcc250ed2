"""The way between a built-in model's arguments and the engine's options."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar

from shoal import _core
from shoal._common.checks import as_list, assign
from shoal._common.errors import MODEL_ARGUMENTS, InputError
from shoal._data.features import DenseFeat, Feature, SparseFeat, find_features


@dataclass(frozen=True)
class Builtin:
    dense_feature_defs: Sequence[DenseFeat] | None = None
    sparse_feature_defs: Sequence[SparseFeat] | None = None
    _: KW_ONLY
    task: str = "binary"
    pooling: str = "mean"

    _name: ClassVar[str]
    _kinds: ClassVar[dict[str, type[Builtin]]] = {}

    def __init_subclass__(cls, name: str = "") -> None:
        if name:
            cls._name, cls._kinds[name] = name, cls

    @staticmethod
    def _arguments_of(model: _core.Model) -> dict[str, Any]:
        """Those that make the class which its options name."""
        schema, options = model.schema, model.options
        own = {field.name for field in fields(Builtin._kinds[options.name])}
        return {
            "dense_feature_defs": [DenseFeat(name) for name in schema.dense],
            "sparse_feature_defs": [
                SparseFeat(name, options.dim, max_ids=slots, embedding_name=None if table == name else table)
                for name, slots, table in zip(schema.sparse, schema.slots, schema.tables, strict=True)
            ],
            **{argument: getattr(options, option) for option, argument in MODEL_ARGUMENTS.items() if argument in own},
        }

    def _features(self) -> list[Feature]:
        features = []
        for name, kind in (("dense_feature_defs", DenseFeat), ("sparse_feature_defs", SparseFeat)):
            given = as_list(getattr(self, name))
            found = [feature for feature in find_features(given) if isinstance(feature, kind)]
            if len(found) != len(given):
                raise InputError(f"{name} must be a list of {kind.__name__}.")
            features += found
        return features

    def _options(self) -> _core.ModelOptions:
        options = _core.ModelOptions()
        options.name = self._name
        dims = sorted({feature.embedding_dim for feature in self._features() if isinstance(feature, SparseFeat)})
        if dims and getattr(self, "embedding_dim", ...) is None:
            if len(dims) > 1:
                raise InputError(
                    f"{type(self).__name__} needs one embedding_dim for all sparse features, but they have {dims}."
                )
            assign(options, "dim", dims[0], "embedding_dim")
        for option, argument in MODEL_ARGUMENTS.items():
            assign(options, option, getattr(self, argument, None), argument)
        return options
