"""The models of FuxiCTR's `model_zoo.LongCTR`, behind a `forward` that takes Shoal's columns."""

import tempfile
from inspect import signature
from typing import Any

import torch
from fuxictr.features import FeatureMap
from model_zoo import LongCTR
from torch import nn

import shoal
from library_rows import HISTORY, ITEM, Shape

NAMES = ("DCNv2", "DIN", "DIEN", "FinalMLP", "ETA", "SIM", "SDIM", "TWIN", "TransAct", "MIRRN")


class LongCTRAdapter(nn.Module):
    """Holds an unchanged model, and gives it the tuple that FuxiCTR's `LongCTRDataLoader` would."""

    def __init__(self, model: nn.Module, shape: Shape, pad_first: bool) -> None:
        super().__init__()
        self.model, self.pad_first = model, pad_first
        # Shoal reads the tables' sizes from these definitions.
        self.features = [
            *(shoal.DenseFeat(name) for name in shape.dense_columns),
            *(shoal.SparseFeat(name, vocabulary_size=size) for name, size in shape.sparse_columns.items()),
            shoal.SparseFeat(
                HISTORY, vocabulary_size=shape.vocabularies[-1], embedding_name=ITEM, max_ids=shape.history
            ),
        ]

    def forward(self, columns: dict[str, torch.Tensor]) -> torch.Tensor:
        # Shoal pads a list at its end. A flip also reverses the ids, whose order means nothing in these rows.
        history = columns[HISTORY].flip(1) if self.pad_first else columns[HISTORY]
        items = torch.cat([history, columns[ITEM].reshape(-1, 1)], 1).flatten()
        others = {name: column for name, column in columns.items() if name not in (ITEM, HISTORY)}
        prediction: torch.Tensor = self.model((others, {ITEM: items}, (history > 0).float()))["y_pred"]
        return prediction


def _arguments(name: str, shape: Shape) -> dict[str, Any]:
    """The arguments whose defaults do not work with this shape."""
    # The default of 50 fails on a shorter history, and would leave the searches nothing to choose.
    part = min(50, shape.history // 2 + 1)
    search = {"short_seq_len": part, "topk": part}
    arguments: dict[str, dict[str, Any]] = {
        "DCNv2": {"parallel_dnn_hidden_units": [256, 128]},
        "ETA": search,
        "SIM": search,
        "SDIM": {"short_seq_len": part},
        "TWIN": search,
        # Its filters divide an embedding into four blocks, so its default of 10 fails.
        "MIRRN": {**search, "embedding_dim": 8},
    }
    return arguments.get(name, {})


def build(name: str, shape: Shape) -> nn.Module:
    """Builds the model of that name in its adapter."""
    kind, arguments = getattr(LongCTR, name), _arguments(name, shape)
    # FuxiCTR writes there only when it saves a checkpoint of its own.
    folder = tempfile.gettempdir()
    feature_map = FeatureMap("clicks", folder)
    feature_map.default_emb_dim = arguments.get("embedding_dim", signature(kind).parameters["embedding_dim"].default)
    for column in shape.dense_columns:
        feature_map.features[column] = {"type": "numeric", "source": "context"}
    for column, size in shape.sparse_columns.items():
        source = "item" if column == ITEM else "context"
        feature_map.features[column] = {"type": "categorical", "source": source, "vocab_size": size, "padding_idx": 0}
    required = {"optimizer": "adam", "loss": "binary_crossentropy", "metrics": [], "verbose": 0, "model_root": folder}
    model = kind(feature_map, **required, **arguments)

    # Only MIRRN has a dropout by default, and its constructor has no argument for it.
    for layer in model.modules():
        if isinstance(layer, nn.Dropout) and not shape.dropout:
            layer.p = 0.0
    # DIEN packs its lists, so it needs the padding last. The others take the last places for the latest items.
    return LongCTRAdapter(model, shape, pad_first=name != "DIEN")
