import numpy as np
import pandas as pd
import pytest

import shoal
from modules import Net, make_frame, make_trainer
from shoal.model import ctr


def top_rate(labels, predictions, group):
    """Returns the hit rate at 1."""
    rows = pd.DataFrame({"label": labels, "prediction": predictions}).groupby(group)
    return np.mean(
        [own["label"][own["prediction"] == own["prediction"].max()].mean() for _, own in rows if own["label"].any()]
    )


@pytest.mark.parametrize(("module", "loss"), [(ctr.DeepFM, "listwise"), (Net, None)])
def test_results_have_the_ranking_metrics_and_functions_get_the_groups(module, loss):
    data = {"train": make_frame(600), "validation": make_frame(300, seed=1)}
    data = {name: rows.assign(request=rows.index % 60) for name, rows in data.items()}
    functions = {"own": top_rate, "kept": lambda _labels, _predictions, group=7: group}
    arguments = {"dataset_options": {"ignore_columns": ["request"]}, "group": "request", "top": 1, "loss": loss}
    results = make_trainer(module, data, num_workers=2, metric_fns=functions, **arguments).run()
    assert results.best["valid_hit_rate"] == pytest.approx(results.best["valid_own"])
    assert results.best["valid_kept"] == 7
    evaluated = results.model.evaluate(data["validation"], group="request", top=1)
    for key in ("ndcg", "mrr", "hit_rate"):
        assert evaluated[key] == pytest.approx(results.best[f"valid_{key}"])


def test_the_batches_of_the_listwise_loss_are_whole_groups():
    rows = {"request": [f"r{row % 30}" for row in range(150)], "label": [row % 4 == 0 for row in range(150)]}
    trainer = make_trainer(
        ctr.LR, pd.DataFrame(rows), group="request", loss="listwise", batch_size=21, valid_fraction=0
    )
    batches = [len(labels) for _, labels in trainer.batches()]
    assert batches == [20] * 7 + [10]


def test_what_needs_groups_or_the_engine_is_refused():
    with pytest.raises(shoal.InputError, match="top_rate in metric_fns needs groups"):
        make_trainer(ctr.LR, make_frame(50), metric_fns=[top_rate])
    with pytest.raises(shoal.InputError, match="loss applies only where the engine trains a built-in model"):
        make_trainer(Net, make_frame(50), group="user", loss="listwise").run()
