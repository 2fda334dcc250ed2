"""The ranking and multi-task models of DeepCTR-Torch, Torch-RecHub and FuxiCTR, for benchmarks and tests.

The models are unchanged and have their libraries' defaults. Where there is none, hidden layers are (256, 128), and
embeddings have 8 numbers. Each trains with `NeuralNetTrainer(model.build(shape), dataset=make_rows(shape, rows, seed),
dataset_options=model.dataset_options(shape))`.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from torch_rechub.basic.features import DenseFeature, SequenceFeature, SparseFeature
from torch_rechub.models import multi_task, ranking

import library_fuxictr
from deepctr_baseline import import_deepctr
from library_rows import CRITEO, HISTORY, ITEM, LABELS, NEGATIVE_HISTORY, TINY, Shape, make_rows

__all__ = ["CRITEO", "MODELS", "TINY", "LibraryModel", "Shape", "make_rows"]

EMBEDDING_DIM = 8

deepctr_inputs, deepctr_models = import_deepctr()


@dataclass(frozen=True)
class LibraryModel:
    """A model of another library, and the dataset options with which it reads the rows of `make_rows`."""

    library: str
    name: str
    build: Callable[[Shape], nn.Module]
    dataset_options: Callable[[Shape], dict[str, Any]]


@torch.no_grad()
def _scale_up_weights(module: nn.Module, std: float) -> None:
    """Scales up the matrices that start far smaller. DeepCTR-Torch's own `init_std` misses many, such as DIN's."""
    for weight in module.parameters():
        if weight.dim() > 1:
            wanted, size = min(std, weight[0].numel() ** -0.5), weight.square().mean().sqrt()
            if 0 < size < wanted / 2:
                weight.mul_(wanted / size)


def _build(construct: Callable[[Shape], nn.Module], shape: Shape) -> nn.Module:
    with warnings.catch_warnings():
        # PyTorch warns of the transformers of BST and TransAct, and a warning fails a test.
        warnings.filterwarnings("ignore", "enable_nested_tensor")
        module = construct(shape)
    if shape.init_std is not None:
        _scale_up_weights(module, shape.init_std)
    return module


def _options(shape: Shape, dense: bool = True, lists: tuple[str, ...] = (), tasks: int = 1) -> dict[str, Any]:
    options: dict[str, Any] = {
        "label_column": LABELS[0] if tasks == 1 else list(LABELS),
        "feature_columns": [*(shape.dense_columns if dense else []), *shape.sparse_columns, *lists],
    }
    if lists:
        options["multi_columns"] = dict.fromkeys(lists, shape.history)
    return options


def _reduction_ratio(shape: Shape) -> int:
    """FiBiNET's default of 3, or less for few columns, where it would leave a single ReLU that may never fire."""
    return max(1, min(3, len(shape.vocabularies) // 4))


def _deepctr(name: str, parts: int = 2, dense: bool = True, history: bool = False, tasks: int = 1) -> LibraryModel:
    """`parts` is the number of lists of columns that the constructor takes.

    No dropout is on by default. The constructor itself calls `torch.manual_seed(1024)`.
    """

    def build(shape: Shape) -> nn.Module:
        columns = [deepctr_inputs.SparseFeat(column, size) for column, size in shape.sparse_columns.items()]
        if dense:
            columns += [deepctr_inputs.DenseFeat(column) for column in shape.dense_columns]
        positional = [columns] * parts
        if history:
            ids = deepctr_inputs.SparseFeat(HISTORY, shape.vocabularies[-1], embedding_name=ITEM)
            lists = deepctr_inputs.VarLenSparseFeat(ids, shape.history, length_name="seq_length")
            positional = [[*columns, lists], [ITEM]]
        arguments: dict[str, Any] = {"task_names": LABELS} if tasks > 1 else {}
        if name == "FiBiNET":
            arguments["reduction_ratio"] = _reduction_ratio(shape)
        module: nn.Module = getattr(deepctr_models, name)(*positional, **arguments)
        return module

    options = partial(_options, dense=dense, lists=(HISTORY,) if history else (), tasks=tasks)
    return LibraryModel("DeepCTR-Torch", name, partial(_build, build), options)


class _RecHubParts:
    """The arguments of one Torch-RecHub model. A feature keeps its table, so two models must not share one."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.dense = [DenseFeature(name) for name in shape.dense_columns]
        self.sparse = self.tables()
        self.all = self.dense + self.sparse
        self.context, self.item = self.sparse[:-1], self.sparse[-1:]

    def tables(self, dim: int = EMBEDDING_DIM, rows_per_id: int = 1) -> list[Any]:
        return [
            SparseFeature(name, size * rows_per_id, dim, padding_idx=0 if name == ITEM else None)
            for name, size in self.shape.sparse_columns.items()
        ]

    def field_aware(self) -> tuple[list[Any], list[Any], int]:
        """The first arguments of DeepFFM, whose crosses have a row for each id and field."""
        return self.tables(dim=1), self.tables(rows_per_id=len(self.sparse)), EMBEDDING_DIM

    def lists(self, name: str = HISTORY) -> list[Any]:
        size = self.shape.vocabularies[-1]
        return [SequenceFeature(name, size, EMBEDDING_DIM, pooling="concat", shared_with=ITEM, padding_idx=0)]


def _mlp() -> dict[str, Any]:
    """Returns a new dict each time, because EDCN writes to it."""
    return {"dims": [256, 128]}


def _towers() -> list[dict[str, Any]]:
    return [{"dims": [64]} for _ in LABELS]


def _rechub(kind: Any, arguments: Callable[[_RecHubParts], tuple[Any, ...]], **reads: Any) -> LibraryModel:
    def build(shape: Shape) -> nn.Module:
        # Only BST has a dropout by default.
        keywords = {"dropout": 0.0} if kind is ranking.BST and not shape.dropout else {}
        module: nn.Module = kind(*arguments(_RecHubParts(shape)), **keywords)
        return module

    return LibraryModel("Torch-RecHub", kind.__name__, partial(_build, build), partial(_options, **reads))


def _fuxictr(name: str) -> LibraryModel:
    build = partial(library_fuxictr.build, name)
    return LibraryModel("FuxiCTR", name, partial(_build, build), partial(_options, lists=(HISTORY,)))


_TASKS = ["classification"] * len(LABELS)

MODELS: list[LibraryModel] = [
    *map(_deepctr, ("WDL", "DeepFM", "xDeepFM", "NFM", "AutoInt", "DCN", "DCNMix", "FiBiNET", "IFM", "DIFM")),
    *map(_deepctr, ("ONN", "AFN")),
    *(_deepctr(name, dense=False) for name in ("AFM", "CCPM")),
    *(_deepctr(name, parts=1) for name in ("PNN", "MLR")),
    *(_deepctr(name, history=True) for name in ("DIN", "DIEN")),
    *(_deepctr(name, parts=1, tasks=2) for name in ("SharedBottom", "ESMM", "MMOE", "PLE")),
    _rechub(ranking.WideDeep, lambda parts: (parts.dense, parts.sparse, _mlp())),
    _rechub(ranking.DeepFM, lambda parts: (parts.all, parts.sparse, _mlp())),
    _rechub(ranking.DCN, lambda parts: (parts.all, 3, _mlp())),
    _rechub(ranking.DCNv2, lambda parts: (parts.all, 3, _mlp())),
    _rechub(ranking.EDCN, lambda parts: (parts.sparse, 3, _mlp()), dense=False),
    _rechub(ranking.AFM, lambda parts: (parts.sparse, EMBEDDING_DIM), dense=False),
    _rechub(ranking.FiBiNet, lambda parts: (parts.sparse, _mlp(), _reduction_ratio(parts.shape)), dense=False),
    _rechub(ranking.AutoInt, lambda parts: (parts.sparse, parts.dense)),
    _rechub(ranking.DeepFFM, lambda parts: (*parts.field_aware(), _mlp()), dense=False),
    _rechub(ranking.FatDeepFFM, lambda parts: (*parts.field_aware(), 1, _mlp()), dense=False),
    _rechub(
        ranking.DIN,
        lambda parts: (parts.context, parts.lists(), parts.item, _mlp(), {"dims": [64, 16]}),
        dense=False,
        lists=(HISTORY,),
    ),
    _rechub(
        ranking.BST, lambda parts: (parts.dense + parts.context, parts.lists(), parts.item, _mlp()), lists=(HISTORY,)
    ),
    _rechub(
        ranking.DIEN,
        lambda parts: (parts.dense + parts.context, parts.lists(), parts.lists(NEGATIVE_HISTORY), parts.item, _mlp()),
        lists=(HISTORY, NEGATIVE_HISTORY),
    ),
    _rechub(multi_task.SharedBottom, lambda parts: (parts.all, _TASKS, _mlp(), _towers()), tasks=2),
    _rechub(multi_task.ESMM, lambda parts: (parts.context, parts.item, _mlp(), _mlp()), dense=False, tasks=2),
    _rechub(multi_task.MMOE, lambda parts: (parts.all, _TASKS, 3, _mlp(), _towers()), tasks=2),
    _rechub(multi_task.PLE, lambda parts: (parts.all, _TASKS, 1, 2, 1, _mlp(), _towers()), tasks=2),
    _rechub(multi_task.AITM, lambda parts: (parts.all, len(LABELS), _mlp(), _towers()), tasks=2),
    *map(_fuxictr, library_fuxictr.NAMES),
]
