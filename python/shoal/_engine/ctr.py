"""The built-in models, which `shoal.model.ctr` exports, and how their arguments become the engine's options."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, ClassVar

from shoal import _core
from shoal._common.checks import as_list, assign
from shoal._common.errors import MODEL_ARGUMENTS, InputError
from shoal._data.features import DenseFeat, Feature, SparseFeat, find_features

ACTIVATION_CLASSES = {"relu": "ReLU", "leaky-relu": "LeakyReLU", "silu": "SiLU", "tanh": "Tanh", "sigmoid": "Sigmoid"}
"""The class in `torch.nn` for each of the engine's activations."""
_PRODUCTS = {(True, False): "inner", (False, True): "outer", (True, True): "both"}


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
        own = {each.name for each in fields(Builtin._kinds[options.name])}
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


@dataclass(frozen=True, kw_only=True)
class PNNSwitches:
    """Enscale's way to choose a PNN's `product`."""

    use_inner: bool | None = field(default=None, repr=False)
    use_outer: bool | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class WideAndDeepSwitches:
    """Enscale's way to choose the `wide` part."""

    use_fm: bool | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class FNNSwitches:
    """Enscale's way to train only the factorization machine that an FNN starts from."""

    pre_trained_mode: bool | None = field(default=None, repr=False)


@dataclass(frozen=True)
class LR(Builtin, name="lr"):
    """A weight for each id and each dense column."""

    _: KW_ONLY
    l2_reg_linear: float = 0.0
    seed: int = 0


@dataclass(frozen=True)
class FM(Builtin, name="fm"):
    """A factorization machine: those weights, and the dot products of all pairs of embeddings."""

    _: KW_ONLY
    embedding_dim: int | None = None
    l2_reg_linear: float = 0.0
    l2_reg_embedding: float = 0.0
    seed: int = 0


@dataclass(frozen=True)
class _Deep(Builtin):
    dnn_hidden_units: Sequence[int] = (256, 128)
    dnn_dropout: float = 0.0
    seed: int = 0
    _: KW_ONLY
    embedding_dim: int | None = None
    dnn_activation: str | type = "relu"
    dnn_use_bn: bool = False
    l2_reg_embedding: float = 0.0
    l2_reg_dnn: float = 0.0


@dataclass(frozen=True)
class FNN(FNNSwitches, _Deep, name="fnn"):
    """Hidden layers over the rows of a factorization machine. A trainer's `warm_start` can name a trained FM."""


@dataclass(frozen=True, kw_only=True)
class PNN(PNNSwitches, _Deep, name="pnn"):
    """Hidden layers over the embeddings and their `product`: "inner", "outer" or "both"."""

    product: str = "inner"


@dataclass(frozen=True, kw_only=True)
class WideAndDeep(WideAndDeepSwitches, _Deep, name="wide-and-deep"):
    """Hidden layers over the embeddings, plus a `wide` part: "linear" or "fm"."""

    wide: str = "linear"
    l2_reg_linear: float = 0.0


@dataclass(frozen=True, kw_only=True)
class DeepFM(_Deep, name="deepfm"):
    """A factorization machine and hidden layers that share their embeddings."""

    l2_reg_linear: float = 0.0


@dataclass(frozen=True, kw_only=True)
class DCNv2(_Deep, name="dcnv2"):
    """So many `cross_layers` of full rank, beside the hidden ones."""

    cross_layers: int = 2


@dataclass(frozen=True, kw_only=True)
class DLRM(_Deep, name="dlrm"):
    """Hidden layers over the dot products of the embeddings and of a vector that the dense columns become.

    They become it in layers of `bottom_hidden_units`, and one more of the embeddings' size. Without dense
    columns, it is a PNN.
    """

    bottom_hidden_units: Sequence[int] = (64,)


def translated(model: Builtin) -> Builtin:
    """Returns the model that `model` describes, with none of Enscale's spellings left in it."""
    changes: dict[str, Any] = {}
    activation = getattr(model, "dnn_activation", None)
    if isinstance(activation, type):
        changes["dnn_activation"] = _activation_name(activation)
    if given := _switches(model, PNNSwitches):
        product = _PRODUCTS.get((given.get("use_inner", True), given.get("use_outer", False)))
        if product is None:
            raise InputError("a PNN needs use_inner or use_outer. For hidden layers without products, use FNN.")
        changes.update(_in_place_of(given, model, "product", product))
    if given := _switches(model, WideAndDeepSwitches):
        changes.update(_in_place_of(given, model, "wide", "fm" if given["use_fm"] else "linear"))
    if _switches(model, FNNSwitches).get("pre_trained_mode"):
        machine = Builtin._kinds["fm"]
        shared = (each.name for each in dataclasses.fields(machine) if hasattr(model, each.name))
        return machine(**{name: getattr(model, name) for name in shared})
    return dataclasses.replace(model, **changes)


def _activation_name(kind: type) -> str:
    for name, title in ACTIVATION_CLASSES.items():
        if kind is getattr(sys.modules.get("torch.nn"), title, None):
            return name
    raise InputError(
        f"dnn_activation cannot be the class {kind.__name__}. The built-in models have torch.nn's"
        f" {', '.join(ACTIVATION_CLASSES.values())}. For another, subclass the model's twin in shoal.torch."
    )


def _switches(model: Builtin, kind: type) -> dict[str, bool]:
    """Returns those fields of `kind` that the user has set in `model`."""
    values = {each.name: getattr(model, each.name, None) for each in dataclasses.fields(kind)}
    for name, value in values.items():
        if value not in (None, False, True):
            raise InputError(f"{name} must be True or False, but is {value!r:.80}.")
    return {name: bool(value) for name, value in values.items() if value is not None}


def _in_place_of(switches: Mapping[str, bool], model: Builtin, argument: str, value: str) -> dict[str, Any]:
    """Returns the changes that replace the `switches` by Shoal's own `argument`, unless that says something else."""
    own = getattr(model, argument)
    if own not in (value, getattr(type(model), argument)):
        said = " and ".join(f"{name}={state}" for name, state in switches.items())
        raise InputError(f"{argument}={own!r} contradicts {said}. Pass only {argument}.")
    return {**dict.fromkeys(switches), argument: value}
