"""The built-in models as PyTorch modules, which the manual calls their twins. One class runs the graphs of all."""

from __future__ import annotations

import inspect
import json
from collections.abc import Collection, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from shoal import _core
from shoal._common.checks import as_list
from shoal._common.errors import InputError
from shoal._data.features import DenseFeat, Feature, SparseFeat, columns_of
from shoal._data.library_features import LibraryFeat, find_features
from shoal._engine.ctr import ACTIVATION_CLASSES, MODELS, Builtin, without_enscale_spellings
from shoal.torch._nn.embedding import Embedding
from shoal.torch._nn.fields import FieldLayout, FieldRows
from shoal.torch._nn.layers import add_layers, fuse_hidden_layers
from shoal.torch._nn.operators import ForwardPass


class _Structure:
    """Says what a twin computes with its submodules. Users' pickles hold this class, with only its arguments.

    Args:
        graph: As JSON.
        slots: Each field has so many keys in a row.
        labels: Each label's task, and its number of outputs.
        activation, dropout: Those of the graph's hidden layers.
    """

    def __init__(
        self, graph: str, slots: list[int], labels: list[tuple[str, int]], activation: str, dropout: float
    ) -> None:
        self._arguments = graph, slots, labels, activation, dropout
        described = json.loads(graph)
        self.nodes = fuse_hidden_layers(described["nodes"], activation, dropout)
        self.layout = FieldLayout(described, slots)
        self.labels = labels
        self.dense_width = described["dense"]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Structure, self._arguments


class Twin(nn.Module):
    """A model of `shoal.model.ctr` in PyTorch, with the same arguments and parameter names: a base for your changes.

    `forward(dense, keys)` gives predictions with a column for each label, or for each class of a multi-class one. With
    `statistics` or `knots`, `dense` has those inputs after the dense columns. A `NeuralNetTrainer` and a model's
    `to_tensors` add them.

    Attributes:
        table: It maps keys to an embedding, followed by linear weights if the model has a wide part. It is a
            `shoal.torch.Embedding`, or plain PyTorch in the twin of a trained model. If the columns differ in width, it
            is a list with a table for each width, narrowest first.
        activation, dropout: The modules that follow each hidden layer.
        label_scale: The mean and the deviation by which a regression's labels are standardized, or a list with each
            label's.

    Args:
        num_classes: The number of classes of a multi-class label, or a list for several.
    """

    _kind: ClassVar[type[Builtin]]
    _structure: _Structure
    _penalty: Tensor | float
    _knots = 0
    _statistics: tuple[str, ...] = ()
    table: nn.Module
    label_scale: Any = (0.0, 1.0)

    def __init__(self, *args: Any, num_classes: int | Sequence[int] | None = None, **kwargs: Any) -> None:
        super().__init__()
        model = without_enscale_spellings(self._kind(*args, **kwargs))
        options = model._options()
        # Unlike the engine, PyTorch can do without hidden layers.
        hidden, options.hidden = options.hidden, options.hidden or _core.ModelOptions().hidden
        options.check()
        options.hidden = hidden
        self.dense_feature_defs = as_list(model.dense_feature_defs)
        self.sparse_feature_defs = as_list(model.sparse_feature_defs)
        self._build(options, _new_structure(model._features(), options, _labels(options.task, num_classes)), model.seed)

    def logits(self, dense: Tensor, keys: Tensor) -> Tensor:
        """Returns what comes before the sigmoid, the softmax or a regression's scale, but after any calibration."""
        nodes, layout = self._structure.nodes, self._structure.layout
        # Under tracing, the size is no integer.
        if isinstance(count := keys.shape[-1], int) and count != sum(layout.slots):
            raise InputError(
                f"{type(self).__name__}'s feature definitions take {sum(layout.slots)} keys in a row, but it got"
                f" {count}. Define each sparse column, and each list or history with its max_ids."
            )
        width, has_added_inputs = self._structure.dense_width, self._knots or self._statistics
        if has_added_inputs and isinstance(count := dense.shape[-1], int) and count != width:
            raise InputError(
                f"with its knots and statistics, {type(self).__name__} takes {width} dense values in a row, but it got"
                f" {count}. Take them from a model's to_tensors, or from a NeuralNetTrainer with the same columns and"
                " tasks."
            )
        own_keys = layout.keys_by_table(keys)
        rows = [table(own) for table, own in zip(self._tables(), own_keys, strict=True)]
        if self.training and any(self._l2[:2]) and torch.is_grad_enabled():
            self._penalty = sum(map(self._penalty_of, rows, own_keys))
        embeddings, linear_weights = layout.split(rows)
        fields = FieldRows(layout, keys, embeddings), FieldRows(layout, keys, linear_weights)
        outputs = ForwardPass(self, nodes, dense, *fields).run()
        scaling: Tensor | None = getattr(self, "platt_scaling", None)
        return outputs if scaling is None else outputs * scaling[:, 0] + scaling[:, 1]

    def forward(self, dense: Tensor, keys: Tensor) -> Tensor:
        return self._predictions(dense, keys)

    def get_regularization_loss(self) -> Tensor | float:
        """Returns the L2 penalties. Of the table, the rows of the last forward pass in training count, once."""
        total, self._penalty = self._penalty, 0.0
        for name, layer in self.named_modules() if any(self._l2) else ():
            if isinstance(layer, nn.Linear):
                total = total + self._l2[1 if name == "wide" else 2] * layer.weight.square().sum()
        return total

    @classmethod
    def _of(cls, model: _core.Model) -> Twin:
        """Returns a twin with the graph of a trained model, but not yet with its weights."""
        twin, options, schema = cls.__new__(cls), model.options, model.schema
        nn.Module.__init__(twin)
        twin.dense_feature_defs = [DenseFeat(name) for name in schema.dense]
        twin.sparse_feature_defs = [
            SparseFeat(name, width, max_ids=slots, embedding_name=None if table == name else table)
            for name, width, slots, table in zip(schema.sparse, model.widths, schema.slots, schema.tables, strict=True)
        ]
        labels = [(head.task, head.width) for head in model.heads]
        structure = _Structure(_core.graph_of(model), schema.slots, labels, options.activation, options.dropout)
        twin._build(options, structure, 0)
        scales = [(head.mean, head.scale) for head in model.heads]
        twin.label_scale = scales if len(scales) > 1 else scales[0]
        platt_scalings = [head.platt_scaling for head in model.heads for _ in range(head.width)]
        if set(platt_scalings) != {(1, 0)}:
            twin.register_buffer("platt_scaling", torch.tensor(platt_scalings), persistent=False)
        return twin

    def _build(self, options: _core.ModelOptions, structure: _Structure, seed: int) -> None:
        self._structure, layout = structure, structure.layout
        self._l2 = options.l2_embedding, options.l2_wide, options.l2_deep
        self._knots, self._statistics = options.knots, tuple(options.statistics)
        self._penalty = 0.0
        self._set_tables([Embedding(width + layout.wide_width, seed=seed) for width in layout.embedding_widths])
        self.dropout = nn.Dropout(options.dropout)
        self.activation = getattr(nn, ACTIVATION_CLASSES[options.activation])()
        add_layers(self, structure.nodes, seed)

    def _tables(self) -> list[nn.Module]:
        return list(self.table.children()) if len(self._structure.layout.embedding_widths) > 1 else [self.table]

    def _set_tables(self, tables: Sequence[nn.Module]) -> None:
        self.table = nn.ModuleList(tables) if len(tables) > 1 else tables[0]

    def _predictions(self, dense: Tensor, keys: Tensor, as_logits: Collection[int] = ()) -> Tensor:
        """Returns the predictions, but the logits of the labels with these numbers."""
        logits, labels = self.logits(dense, keys), self._structure.labels
        scales = self.label_scale if isinstance(self.label_scale[0], Sequence) else [self.label_scale] * len(labels)
        parts = list(torch.split(logits, [width for _, width in labels], 1)) if len(labels) > 1 else [logits]
        for i, ((task, _), (mean, scale)) in enumerate(zip(labels, scales, strict=True)):
            if task == "regression":
                parts[i] = mean + scale * parts[i]
            elif i not in as_logits:
                parts[i] = parts[i].softmax(1) if task == "multiclass" else parts[i].sigmoid()
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]

    def _penalty_of(self, rows: Tensor, keys: Tensor) -> Tensor:
        layout = self._structure.layout
        # Unlike `torch.unique`, this counts each key without waiting for a GPU.
        keys, ordered = keys.contiguous(), keys.flatten().sort().values
        counts = torch.searchsorted(ordered, keys, right=True) - torch.searchsorted(ordered, keys)
        shares = counts.reciprocal() * (keys != 0 if layout.has_lists else 1)
        squares, width = (rows.square() * shares.unsqueeze(2)).sum((0, 1)), rows.shape[2] - layout.wide_width
        penalty: Tensor = self._l2[0] * squares[:width].sum() + self._l2[1] * squares[width:].sum()
        return penalty

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "_structure" not in state:
            self._structure = _structure_of_old_pickle(self._kind._name, state)


def _new_structure(features: list[Feature], options: _core.ModelOptions, labels: list[tuple[str, int]]) -> _Structure:
    """Has the engine build the graph for these features."""
    dense = [name for each in features if isinstance(each, DenseFeat) for name in columns_of(each)]
    sparse = [each for each in features if isinstance(each, SparseFeat)]
    for each in sparse:
        if isinstance(each, LibraryFeat) and each.is_list and each.max_ids == 1:
            raise InputError(
                f"a twin must know how many ids the list {each.name!r} has room for, which a SequenceFeature does not"
                f" say. Define it as shoal.SparseFeat({each.name!r}, max_ids=...)."
            )
    columns = [(each.name, each.embedding_name or "", each.max_ids) for each in sparse]
    graph = _core.build_graph(options, dense, columns, labels)
    return _Structure(graph, [each.max_ids for each in sparse], labels, options.activation, options.dropout)


def _structure_of_old_pickle(name: str, state: dict[str, Any]) -> _Structure:
    """Serves a twin from before twins had graphs. Its hidden layers need no options, since it runs whichever it has."""
    options = _core.ModelOptions()
    # With Enscale's `pre_trained_mode`, an FNN is an FM.
    options.name = "fm" if state["_has_pairs"] and not state["_has_layers"] else name
    options.dim = max(state["_dim"] - (options.name == "fnn"), 1)
    options.pooling, options.wide = state["_pooling"], "fm" if state["_has_pairs"] else "linear"
    options.cross_layers = len(state["_modules"].get("cross", ()))
    if state.get("_outer"):
        options.product = "both" if state["_inner"] else "outer"
    features = list(find_features([*state["dense_feature_defs"], *state["sparse_feature_defs"]]))
    return _new_structure(features, options, [(state["_task"], 1)])


def _labels(task: str, num_classes: int | Sequence[int] | None) -> list[tuple[str, int]]:
    tasks, counts = task.split(","), as_list(num_classes)
    if len(counts) != tasks.count("multiclass") or not all(isinstance(each, int) and each > 1 for each in counts):
        raise InputError(
            f"num_classes must give a number above 1 for each multiclass label, but is {num_classes!r} with"
            f" task={task!r}."
        )
    return [(each, counts.pop(0) if each == "multiclass" else 1) for each in tasks]


def _class_of(kind: type[Builtin]) -> type[Twin]:
    """Makes the twin of a built-in model's class."""
    name, signature = kind.__name__, inspect.signature(kind.__init__)
    summary, _, arguments = str(kind.__doc__).partition("\n\nArgs:")

    def init(self: Twin, *args: Any, **kwargs: Any) -> None:
        super(twin, self).__init__(*args, **kwargs)

    num_classes = inspect.signature(Twin).parameters["num_classes"]
    vars(init)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), num_classes])
    docstring = f"{summary}\n\n{inspect.getdoc(Twin)}{arguments}"
    twin: Any = type(
        name, (Twin,), {"__init__": init, "__doc__": docstring, "__module__": "shoal.torch", "_kind": kind}
    )
    return twin  # type: ignore[no-any-return]


TWINS = {name: _class_of(kind) for name, kind in MODELS.items()}
"""The class of each built-in model's twin, by the engine's name for the model."""
