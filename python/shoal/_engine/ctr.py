"""The built-in models, which `shoal.model.ctr` exports, and how their arguments become the engine's options."""

from __future__ import annotations

import dataclasses
import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from shoal import _core
from shoal._common.checks import as_list, if_imported
from shoal._common.errors import InputError
from shoal._common.options import (
    OPTIONS,
    Owner,
    annotation_of,
    argument_names,
    default_of,
    documented,
    flags_of,
    options_from,
    with_arguments,
)
from shoal._data.features import DenseFeat, Feature, SparseFeat
from shoal._data.library_features import find_features

_Class = TypeVar("_Class", bound=type[Any])

MODEL_ARGUMENTS = argument_names(Owner.MODEL)
ACTIVATION_CLASSES = {"relu": "ReLU", "leaky-relu": "LeakyReLU", "silu": "SiLU", "tanh": "Tanh", "sigmoid": "Sigmoid"}
"""The class in `torch.nn` for each of the engine's activations."""
_PRODUCTS = {(True, False): "inner", (False, True): "outer", (True, True): "both"}
_ENSCALE_SWITCHES = {"fnn": ["pre_trained_mode"], "pnn": ["use_inner", "use_outer"], "wide-and-deep": ["use_fm"]}
_COMMON_ARGUMENTS = [
    "dense_feature_defs, sparse_feature_defs: Lists of `DenseFeat` and of `SparseFeat`. If neither is given, all\n"
    "        columns are used. Each sparse feature's `embedding_dim` is the width of its embeddings, unless the\n"
    "        model's `embedding_dim` or `column_dims` gives one.",
    "seed: For the first weights, the order of the rows and dropout, unless the trainer has a seed. By default, 0.",
]
# A stored search compares the `repr` of its model. So that has the first release's arguments in their order, and shows
# a later one only if it is set.
_ALWAYS_SHOWN = {
    *("dense_feature_defs", "sparse_feature_defs", "task", "pooling", "seed", "embedding_dim", "dnn_hidden_units"),
    *("dnn_dropout", "dnn_activation", "dnn_use_bn", "l2_reg_linear", "l2_reg_embedding", "l2_reg_dnn", "product"),
    *("wide", "cross_layers", "bottom_hidden_units"),
}


def _with_arguments_of(*models: str) -> Callable[[_Class], _Class]:
    """Returns a decorator that makes a frozen dataclass, with a field for each option that all `models` take."""

    def decorate(kind: _Class) -> _Class:
        names = [name for name in MODEL_ARGUMENTS if set(models) <= set(OPTIONS[name].models)]
        own = inspect.get_annotations(kind)
        # The keyword-only fields that the class declares itself come last.
        last = {name: own.pop(name) for name in list(own) if isinstance(vars(kind).get(name), dataclasses.Field)}
        for name in (name for name in names if not hasattr(kind, name)):
            # Without an embedding_dim, a model takes that of its sparse features.
            default = None if name == "embedding_dim" else default_of(name)
            own[name] = annotation_of(name) + " | None" * (default is None)
            setattr(kind, name, dataclasses.field(default=default, kw_only=True))
        kind.__annotations__ = {**own, **last}
        kind.__doc__ = documented(with_arguments(kind.__doc__, _COMMON_ARGUMENTS), names)
        return dataclasses.dataclass(frozen=True, repr=False)(kind)  # type: ignore[return-value]

    return decorate


@_with_arguments_of(*OPTIONS["task"].models)
class Builtin:
    """The base of the built-in models, each of which holds only the columns and the options of a model to train."""

    dense_feature_defs: Sequence[DenseFeat] | None = None
    sparse_feature_defs: Sequence[SparseFeat] | None = None

    _name: ClassVar[str]

    if TYPE_CHECKING:
        # The other fields come from the option table, which a type checker cannot read.
        def __init__(self, *arguments: Any, **keywords: Any) -> None: ...
        def __getattr__(self, name: str) -> Any: ...

    def __repr__(self) -> str:
        values = [(field, getattr(self, field.name)) for field in dataclasses.fields(self) if field.repr]  # type: ignore[arg-type]
        shown = [f"{field.name}={value!r}" for field, value in values if _is_shown(field, value)]
        return f"{type(self).__qualname__}({', '.join(shown)})"

    def _replace(self, **changes: Any) -> Builtin:
        return type(self)(**{**vars(self), **changes})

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
        arguments = {name: getattr(self, name) for name in MODEL_ARGUMENTS if hasattr(self, name)}
        if isinstance(statistics := arguments["statistics"], str):
            arguments["statistics"] = statistics.split(",")
        options = options_from(arguments).model
        widths = {each.name: each.embedding_dim for each in self._features() if isinstance(each, SparseFeat)}
        if widths and arguments.get("embedding_dim", ...) is None:
            counts = Counter(widths.values())
            arguments["embedding_dim"] = max(counts, key=lambda width: (counts[width], width))
            if len(counts) > 1:
                arguments["column_dims"] = {**widths, **options.column_dims}
            options = options_from(arguments).model
        options.name = self._name
        return options

    def _given_flags(self, params: Mapping[str, Any]) -> list[str]:
        """Returns the flags of the options in `params`, which a warm start then does not inherit."""
        return flags_of({name: params.get(name) for name in MODEL_ARGUMENTS if hasattr(self, name)})


@_with_arguments_of(*OPTIONS["dnn_hidden_units"].models)
class _Deep(Builtin):
    """The base of the built-in models that have hidden layers."""

    dnn_hidden_units: Sequence[int] = default_of("dnn_hidden_units")
    dnn_dropout: float = default_of("dnn_dropout")
    seed: int = 0


def _is_shown(field: dataclasses.Field[Any], value: Any) -> bool:
    return field.name in _ALWAYS_SHOWN or repr(value) != repr(field.default)


def _class_of(entry: _core.CatalogEntry) -> type[Builtin]:
    """Makes the class of a model in the engine's catalog."""
    base = _Deep if entry.name in OPTIONS["dnn_hidden_units"].models else Builtin
    annotations = dict.fromkeys(_ENSCALE_SWITCHES.get(entry.name, ()), "bool | None")
    members: dict[str, Any] = {name: dataclasses.field(default=None, repr=False, kw_only=True) for name in annotations}
    if base is Builtin:
        annotations["seed"], members["seed"] = "int", dataclasses.field(default=0, kw_only=True)
    switches = ", ".join(_ENSCALE_SWITCHES.get(entry.name, ()))
    docstring = with_arguments(entry.summary, [f"{switches}: Enscale's spelling."] if switches else [])
    members.update(__annotations__=annotations, __doc__=docstring, _name=entry.name)
    kind = _with_arguments_of(entry.name)(type(entry.class_name, (base,), members))
    # Pickles of estimators name the class, so it carries its public path.
    kind.__module__ = "shoal.model.ctr"
    return kind


MODELS = {entry.name: _class_of(entry) for entry in _core.catalog() if entry.name != _core.RETRIEVAL_MODEL}
"""The class of each built-in model that predicts labels, by the engine's name for it."""


def _with_unset_arguments(kind: _Class) -> _Class:
    """Gives a class a field whose default is None for each option of its model, but for the task."""
    for name in (name for name in MODEL_ARGUMENTS if kind._name in OPTIONS[name].models and name != "task"):
        kind.__annotations__[name] = f"{annotation_of(name)} | None"
        setattr(kind, name, dataclasses.field(default=None, kw_only=True))
    return kind


@_with_arguments_of(_core.AUTO_BASE_MODEL)
@_with_unset_arguments
class Auto(Builtin):
    """A DeepFM whose options are chosen for the data, by rules and by short trials on the validation rows.

    It takes the arguments of `DeepFM`. Those that you give are kept, and so are the trainer's. The rest are chosen, and
    the result's `auto_choice` says how. The defaults that its help lists are those of a plain `DeepFM`.
    """

    __module__ = "shoal.model.ctr"
    _name = _core.AUTO_BASE_MODEL

    seed: int = dataclasses.field(default=0, kw_only=True)

    def _options(self) -> _core.ModelOptions:
        options = super()._options()
        options.name = _core.AUTO_MODEL
        return options

    def _given_flags(self, params: Mapping[str, Any]) -> list[str]:
        flags = super()._given_flags(vars(self))
        if self.sparse_feature_defs:
            # Sparse features come with their widths.
            flags.append("--dim")
        return flags


@_with_arguments_of(_core.RETRIEVAL_MODEL)
class TwoTower(Builtin):
    """Retrieval by the cosine of a user's vector and an item's, from a log without labels.

    The trainer's `dataset_options` name the `user_columns` and the `item_columns`.

    Args:
        embedding_dim: The size of the vectors. By default, 64.
        tower_hidden_units: The hidden layers of each side. By default there are none.
        task: It must stay "retrieval".
        knots, statistics: They do not apply to retrieval.
    """

    __module__ = "shoal.model.ctr"
    _name = _core.RETRIEVAL_MODEL

    task: str = dataclasses.field(default=_core.RETRIEVAL_TASK, kw_only=True)
    tower_hidden_units: Sequence[int] | None = dataclasses.field(default=None, kw_only=True)
    seed: int = dataclasses.field(default=0, kw_only=True)

    def _given_flags(self, params: Mapping[str, Any]) -> list[str]:
        unset = [name for name in ("embedding_dim", "tower_hidden_units", "task") if getattr(self, name) is not None]
        return super()._given_flags({**params, **{name: getattr(self, name) for name in unset}})


CLASSES = {**MODELS, _core.AUTO_MODEL: Auto, _core.RETRIEVAL_MODEL: TwoTower}
"""The class for each value of `--model`."""


def without_enscale_spellings(model: Builtin) -> Builtin:
    """Returns the model that `model` describes, with none of Enscale's spellings left in it."""
    if isinstance(activation := getattr(model, "dnn_activation", None), type):
        model = model._replace(dnn_activation=_activation_name(activation))
    switches = _given_switches(model)
    if switches.get("pre_trained_mode"):
        return MODELS["fm"](**{name: value for name, value in vars(model).items() if hasattr(MODELS["fm"], name)})
    if "use_fm" in switches:
        return _replace_switches(model, switches, "wide", "fm" if switches["use_fm"] else "linear")
    if switches.keys() & {"use_inner", "use_outer"}:
        product = _PRODUCTS.get((switches.get("use_inner", True), switches.get("use_outer", False)))
        if product is None:
            raise InputError("a PNN needs use_inner or use_outer. For hidden layers without products, use FNN.")
        return _replace_switches(model, switches, "product", product)
    return model


def _given_switches(model: Builtin) -> dict[str, bool]:
    """Returns those of Enscale's switches that the user has set."""
    names = _ENSCALE_SWITCHES.get(model._name, ())
    given = {name: value for name in names if (value := getattr(model, name)) is not None}
    for name, value in given.items():
        if value not in (False, True):
            raise InputError(f"{name} must be True or False, but is {value!r:.80}.")
    return {name: bool(value) for name, value in given.items()}


def _replace_switches(model: Builtin, switches: dict[str, bool], argument: str, value: str) -> Builtin:
    """Replaces the `switches` with Shoal's own `argument`, unless the user has set that to another value."""
    own = getattr(model, argument)
    if own not in (value, default_of(argument)):
        said = " and ".join(f"{name}={state}" for name, state in switches.items())
        raise InputError(f"{argument}={own!r} contradicts {said}. Pass only {argument}.")
    return model._replace(**dict.fromkeys(switches), **{argument: value})


def _activation_name(kind: type) -> str:
    for name, title in ACTIVATION_CLASSES.items():
        if kind is if_imported("torch.nn", title):
            return name
    raise InputError(
        f"dnn_activation cannot be the class {kind.__name__}. The built-in models have torch.nn's"
        f" {', '.join(ACTIVATION_CLASSES.values())}. For another, subclass the model's twin in shoal.torch."
    )
