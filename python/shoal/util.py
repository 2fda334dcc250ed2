"""Loads a benchmark data set, and prints results."""

import dataclasses
import os
import tempfile
from collections.abc import Sequence
from typing import Any

from shoal import _core
from shoal._common.errors import InputError
from shoal._common.reporting import format_figure, printable, reporting
from shoal._engine.loggers import main_figures
from shoal._frontends.enscale import printed_epochs
from shoal._frontends.results import Results
from shoal.preprocessing import DataLoader

__all__ = ["load_benchmark_dataset", "pprint_results"]

_GENERATED_ROWS = 50_000


def load_benchmark_dataset(
    data_path: str | os.PathLike[str] | None = None,
    valid_split_factor: float = 0.85,
    rand_seed: int = 2021,
    embedding_dim: int = 4,
    separate_valid_dataset: bool = True,
) -> tuple[Any, dict[str, list[Any]], dict[str, Any]]:
    """Loads a click log, such as one in Criteo's layout, or generates 50,000 rows if no path is given.

    Returns:
        `(datasets, feature_defs, dataset_options)`. `datasets` is a dict of "train" and "validation" or, with
        `separate_valid_dataset`, the pair of a dict of "train" and the validation set. `feature_defs` has the keys
        "dense" and "sparse".
    """
    if data_path is None:
        with tempfile.TemporaryDirectory() as folder, reporting(verbose=True) as (reporter, _):
            path = os.path.join(folder, "generated.csv")
            _core.synth(_GENERATED_ROWS, 0, path)
            reporter.log(f"data     {_GENERATED_ROWS:,} generated rows, not real clicks")
            return load_benchmark_dataset(path, valid_split_factor, rand_seed, embedding_dim, separate_valid_dataset)

    loader = DataLoader(data_path, rand_seed=rand_seed)
    datasets = loader.split(valid_split_factor)
    sparse = [dataclasses.replace(feature, embedding_dim=embedding_dim) for feature in loader.sparse_defs]
    parts = ({"train": datasets["train"]}, datasets["validation"]) if separate_valid_dataset else datasets
    return parts, {"dense": loader.dense_defs, "sparse": sparse}, loader.gen_torch_dataset_options()


def pprint_results(results: Results | Sequence[Results], *, print_interval: int = 1) -> None:
    """Prints a `NeuralNetTrainer`'s history as a table on standard output, and a summary under it.

    Args:
        results: What a trainer's `run` returns. Each run of `multi_runs` gets its own table.
        print_interval: The table has only the epochs whose numbers are multiples of this.
    """
    if isinstance(results, Results):
        _print_run(results, print_interval)
        return
    if not (isinstance(results, list | tuple) and results and all(isinstance(each, Results) for each in results)):
        raise InputError(
            f"pprint_results takes what a NeuralNetTrainer's run returns, but got a {type(results).__name__}."
            " For other trainers, pass a shoal.callbacks.HistoryPrinter as a callback."
        )
    for number, each in enumerate(results, 1):
        print("\n" * (number > 1) + f"Run {number} of {len(results)}")
        _print_run(each, print_interval)


def _print_run(results: Results, print_interval: int) -> None:
    history, report, best = results.history, results.report, results.best
    shown = printed_epochs(history, print_interval)
    keys = [key for key in main_figures(history[-1]) if key not in ("step", "rows")]
    keys = [key for key in keys if any(record.get(key) is not None for record in history)]
    table = [list(map(printable, keys)), *([format_figure(record.get(key)) for key in keys] for record in shown)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    kept = best["epoch"] if best else history[-1]["epoch"]
    for row, record in zip(table, [{}, *shown], strict=True):
        line = "  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True))
        print(line + ("  <- kept" if record.get("epoch") == kept else ""))
    workers = f"{report['workers']} worker{'s' if report['workers'] > 1 else ''}"
    print(
        f"\n{report['steps']:,} steps over {report['train_rows']:,} rows on {workers}"
        f" in {report['seconds']:.2f} s, at {report['rows_per_second']:,.0f} rows/s"
    )
    if kept % print_interval:
        print(f"The model of epoch {kept} was kept.")
