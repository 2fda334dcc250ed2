"""DeepCTR-Torch's models on a training and a validation file. Prints the best epoch's AUC for each seed as JSON.

They have its own defaults, but Shoal's sizes. Ids that training lacks share a row, and a list is one id.
"""

import argparse
import json
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

from real_sets import REAL_SETS

HIDDEN = {"dnn_hidden_units": (256, 128)}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "lr": ("WDL", {"dnn_hidden_units": ()}),
    "fm": ("DeepFM", {"dnn_hidden_units": ()}),
    "pnn": ("PNN", HIDDEN),
    "wide-and-deep": ("WDL", HIDDEN),
    "deepfm": ("DeepFM", HIDDEN),
    "dcnv2": ("DCN", {**HIDDEN, "cross_parameterization": "matrix"}),
}
MOST_EPOCHS, PATIENCE = 20, 2


def encoded(train: pd.DataFrame, valid: pd.DataFrame, dense: list[Any]) -> tuple[list[dict[str, Any]], dict[str, int]]:
    """The inputs for both, and the number of rows for each sparse column."""
    inputs: list[dict[str, Any]] = [{}, {}]
    sizes = {}
    for name in train.columns.drop("label"):
        if name in dense:
            logs = [np.sign(each[name]) * np.log1p(each[name].abs()) for each in (train, valid)]
            both = [((each - logs[0].mean()) / logs[0].std()).fillna(0).to_numpy(np.float32) for each in logs]
        else:
            known = pd.Index(train[name].unique())
            both, sizes[str(name)] = [known.get_indexer(each[name]) + 1 for each in (train, valid)], len(known) + 1
        inputs[0][str(name)], inputs[1][str(name)] = both
    return inputs, sizes


def import_deepctr() -> tuple[Any, Any]:
    """Its `inputs` and `models`. On import it would ask its registry for a newer version, from a thread."""
    with mock.patch("requests.get", side_effect=OSError), mock.patch("threading.Thread"):
        from deepctr_torch import inputs, models
    return inputs, models


def best_auc(name: str, data: str, seed: int) -> float:
    inputs, models = import_deepctr()
    train, valid, dense = REAL_SETS[data].frames()
    (x, valid_x), sizes = encoded(train, valid, dense)
    columns = [inputs.SparseFeat(each, sizes[each], 8) if each in sizes else inputs.DenseFeat(each, 1) for each in x]
    kind, arguments = MODELS[name]
    model = getattr(models, kind)(*[columns] * (1 if name == "pnn" else 2), **arguments, seed=seed)
    model.compile("adam", "binary_crossentropy")
    aucs: list[float] = []
    while len(aucs) < MOST_EPOCHS and (not aucs or len(aucs) - np.argmax(aucs) <= PATIENCE):
        model.fit(dict(x), train["label"].to_numpy(), batch_size=512, verbose=0)
        aucs.append(roc_auc_score(valid["label"], model.predict(dict(valid_x), 4096)))
    return max(aucs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("data", choices=REAL_SETS)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    torch.set_num_threads(2)
    print(json.dumps([best_auc(args.model, args.data, seed) for seed in range(args.seeds)]))


if __name__ == "__main__":
    main()
