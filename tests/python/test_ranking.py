import numpy as np
import pandas as pd
import pytest

import shoal
from labelled_rows import trainer_for
from modules import Net, make_frame, make_trainer
from shoal.callbacks import HistoryPrinter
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


def constant(*_):
    return -1.0


@pytest.mark.parametrize(
    ("labels", "task", "top", "keys"),
    [
        (["click"], "binary", None, ["auc_2", "ndcg", "accuracy", "rmse"]),
        (["click"], "binary", 3, ["auc_2", "ndcg_2", "accuracy", "rmse"]),
        (["kind"], "multiclass", None, ["auc_2", "ndcg", "accuracy_2", "rmse"]),
        (
            ["click", "watch"],
            ["binary", "regression"],
            3,
            ["auc_2_watch", "ndcg_2_watch", "accuracy_watch", "rmse_2_watch"],
        ),
    ],
    ids=str,
)
def test_a_function_does_not_take_the_key_of_a_metric_that_the_run_has(labels, task, top, keys):
    functions = dict.fromkeys(("auc", "ndcg", "accuracy", "rmse"), constant)
    ranking = {"group": "user", "top": top} if top else {}
    best = trainer_for(labels, task, ctr.DeepFM, metric_fns=functions, epochs=1, **ranking).run().best
    own = {key for key, value in best.items() if value == -1 and not key.endswith("_click")}
    assert own == {f"valid_{key}" for key in keys}


def test_a_name_that_ends_in_loss_is_best_when_low_unless_that_is_a_label():
    def stars(**others):
        lines = []
        printer = HistoryPrinter(show="valid_auc_loss", sink=lines.append)
        for value in (0.5, 0.7):
            printer.on_epoch_end({"valid_auc_loss": value, **others})
        return ["*" in line for line in lines[1:]]

    assert (stars(), stars(valid_rows_loss=9)) == ([True, False], [True, True])


def test_a_random_split_that_is_asked_for_divides_the_groups():
    rows = pd.DataFrame(
        {"request": [f"r{row % 3}" for row in range(150)], "label": [row % 4 == 0 for row in range(150)]}
    )
    arguments = {"group": "request", "top": 3, "epochs": 1, "valid_fraction": 0.2}
    held = [
        make_trainer(ctr.LR, rows, split=split, **arguments).run().report["valid_rows"] for split in (None, "random")
    ]
    assert held == [50, 30]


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
