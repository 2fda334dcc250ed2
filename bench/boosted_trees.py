"""CatBoost and LightGBM with their defaults. They are slow, so each result is kept for the CPU that gave it."""

import json
import resource
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

from accuracy_sets import Splits
from harness import SHOAL, describe_machine

PEERS = {"catboost": "CatBoost", "lightgbm": "LightGBM"}
THREADS = 2
KEPT = SHOAL.parent / "bench" / "boosted-trees.json"


def cpu_seconds() -> float:
    """Of this process and of those that it has waited for."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def measure(data: Splits, train: Callable[[], object], predict: Callable[[str], np.ndarray]) -> dict[str, Any]:
    """The time is that of training and of predicting the test rows."""
    start = cpu_seconds()
    train()
    predictions = {"test": predict("test")}
    result: dict[str, Any] = {"cpu_seconds": cpu_seconds() - start}
    predictions["valid"] = predict("valid")
    for part, values in predictions.items():
        labels = getattr(data, part)["label"]
        result[part] = {"logloss": log_loss(labels, values), "auc": roc_auc_score(labels, values)}
    return result


def _run(peer: str, data: Splits) -> dict[str, Any]:
    def features(rows: pd.DataFrame) -> pd.DataFrame:
        made = rows[data.features].copy()
        for name in data.categories:
            known = pd.Index(data.train[name].dropna().unique())
            codes = known.get_indexer(made[name])
            made[name] = codes if peer == "catboost" else pd.Categorical.from_codes(codes, range(len(known)))
        return made.set_axis([f"x{i}" for i in range(made.shape[1])], axis=1)

    parts = {part: features(getattr(data, part)) for part in ("train", "valid", "test")}
    valid = (parts["valid"], data.valid["label"])
    stopping = {"n_estimators": 1000, "early_stopping_rounds": 50, "random_state": 0}
    if peer == "catboost":
        from catboost import CatBoostClassifier

        places = [data.features.index(name) for name in data.categories]
        model = CatBoostClassifier(
            **stopping, cat_features=places, thread_count=THREADS, verbose=0, allow_writing_files=False
        )
        checks = {"eval_set": valid}
    else:
        from lightgbm import LGBMClassifier

        model = LGBMClassifier(**stopping, n_jobs=THREADS, verbose=-1)
        checks = {"eval_X": valid[0], "eval_y": valid[1]}
    return measure(
        data,
        lambda: model.fit(parts["train"], data.train["label"], **checks),
        lambda part: model.predict_proba(parts[part])[:, 1],
    )


def result_of(peer: str, name: str, data: Splits) -> dict[str, Any]:
    kept = json.loads(KEPT.read_text()) if KEPT.exists() else {}
    key = f"{name}, {peer} {version(peer)}, {describe_machine()}"
    if key not in kept:
        kept[key] = _run(peer, data)
        KEPT.parent.mkdir(exist_ok=True)
        KEPT.write_text(json.dumps(kept, indent=1))
    result: dict[str, Any] = kept[key]
    return result
