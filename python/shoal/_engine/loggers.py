"""The built-in callbacks, which print or log a run's history."""

from __future__ import annotations

import fnmatch
import json
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from shoal import _core
from shoal._common.checks import as_list
from shoal._common.reporting import format_figure, print_log, printable
from shoal._engine.callback import Callback


def main_figures(record: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a record without the lesser metrics of several labels, which would not fit on a line."""
    lesser = _core.lesser_keys([*map(str, record)])
    return {key: value for key, value in record.items() if key not in lesser}


class EpochPrinter(Callback):
    """Gives `sink` one line for each epoch or report. A verbose run has this printer by default."""

    def __init__(self, sink: Callable[[str], object]) -> None:
        self._sink = sink

    def on_epoch_end(self, record: dict[str, Any]) -> None:
        record = main_figures(record)
        floats = {key.replace("_", " ", 1): value for key, value in record.items() if isinstance(value, float)}
        self._print(f"epoch {record['epoch']:<2}", floats)

    def on_report(self, record: dict[str, Any]) -> None:
        self._print("report  ", {key: value for key, value in record.items() if isinstance(value, int | float)})

    def on_publication(self, record: dict[str, Any]) -> None:
        main = ("window_loss",) if "window_loss" in record else ("window_logloss", "window_auc", "window_rmse")
        self._print(
            f"rows     {record['rows']:,} ", {key.replace("_", " "): record[key] for key in main if key in record}
        )

    def _print(self, title: str, figures: Mapping[str, float]) -> None:
        cells = (f"{printable(str(key))} {format_figure(value)}" for key, value in figures.items())
        self._sink(f"{title} {'  '.join(cells)}")


class HistoryPrinter(Callback):
    """Prints the history as a table that grows. A star marks a figure that is the best so far.

    With `profile=True`, each worker's own figures and seconds stand under each row.

    Args:
        show, hide: Keys, or patterns such as "valid_*". By default the table has all numbers but "step" and the
            lesser metrics of several labels.
        sink: Gets each line. By default they go to standard error.
    """

    def __init__(
        self,
        show: str | Sequence[str] | None = None,
        hide: str | Sequence[str] = (),
        sink: Callable[[str], object] | None = None,
    ) -> None:
        self._show, self._hide, self._sink = as_list(show), as_list(hide), sink
        self.on_train_begin()

    def on_train_begin(self) -> None:
        self._widths: dict[str, int] = {}
        self._best: dict[str, float] = {}
        self._profile: dict[str, Any] | None = None

    def on_resume(self, step: int, history: list[dict[str, Any]]) -> None:
        self._best = {}
        for record in history:
            self._update_best(record)

    def on_profile(self, profile: dict[str, Any]) -> None:
        self._profile = profile

    def on_epoch_end(self, record: dict[str, Any]) -> None:
        profile, self._profile, starred = self._profile, None, self._update_best(record)
        rows = [self._cells(record, starred)]
        if profile is not None:
            rows = [{"worker": "all ", **self._cells({**record, **profile["seconds"]}, starred)}]
            for worker in profile["workers"]:
                own = {key: value for key, value in worker.items() if key in record and key != "epoch"}
                slow = "!" if worker["rank"] == profile["straggler"] else " "
                rows.append({"worker": f"{worker['rank']}{slow}", **self._cells({**own, **worker["seconds"]}, set())})
        widths = dict(self._widths)
        for key, cell in (item for row in rows for item in row.items()):
            widths[key] = max(widths.get(key, 0), len(key) + 1, len(cell))
        if widths != self._widths:
            self._widths = widths
            rows.insert(0, {key: f"{key} " for key in widths})
        for row in rows:
            line = " ".join(row.get(key, "").rjust(width) for key, width in widths.items()).rstrip()
            print_log(line, sys.stderr) if self._sink is None else self._sink(line)

    def _update_best(self, record: Mapping[str, Any]) -> set[str]:
        """Remembers the record's figures that are the best so far, and returns their keys."""
        signs = {key: {"min": -1, "max": 1}.get(_core.mode_for(key, [*record])) for key in record}
        scores = {key: sign * record[key] for key, sign in signs.items() if sign and isinstance(record[key], float)}
        better = {key: score for key, score in scores.items() if score > self._best.get(key, -float("inf"))}
        self._best.update(better)
        return set(better)

    def _cells(self, record: Mapping[str, Any], starred: set[str]) -> dict[str, str]:
        main = main_figures(record)

        def matches(key: str, patterns: Sequence[str]) -> bool:
            return any(fnmatch.fnmatchcase(key, pattern) for pattern in patterns)

        def is_shown(key: str, value: object) -> bool:
            is_default = key in main and type(value) in (int, float) and not (key == "step" and "epoch" in record)
            return (matches(key, self._show) if self._show else is_default) and not matches(key, self._hide)

        figures = {key: printable(format_figure(value)) for key, value in record.items() if is_shown(key, value)}
        return {printable(key): figure + ("*" if key in starred else " ") for key, figure in figures.items()}


class JsonLogger(Callback):
    """Writes the record of each epoch or publication as one line of JSON.

    The callback "json" is one that writes to the result's `log_dir`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)

    def on_train_begin(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._started = False

    def on_resume(self, step: int, history: list[dict[str, Any]]) -> None:
        self._path.write_text("".join(json.dumps(record) + "\n" for record in history))
        self._started = True

    def on_epoch_end(self, record: dict[str, Any]) -> None:
        # An earlier run's log lasts until there is something to put in its place.
        with self._path.open("a" if self._started else "w") as file:
            file.write(json.dumps(record) + "\n")
        self._started = True

    def on_publication(self, record: dict[str, Any]) -> None:
        self.on_epoch_end(record)


class TensorBoardLogger(Callback):
    """Writes the training loss and each validation's figures as TensorBoard events, by step.

    The callback "tbx" is one that writes to the result's `log_dir`.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = os.fspath(folder)
        self._writer: Any = None

    def on_train_begin(self) -> None:
        import tensorboardX

        self._open, self._reports = tensorboardX.SummaryWriter, 0

    def on_resume(self, step: int, history: list[dict[str, Any]]) -> None:
        self._reports = len(history)
        self.on_train_end()

    def on_validation(self, record: dict[str, Any], is_best: bool) -> None:
        self._write(record, *(("valid_", record["step"]) if "step" in record else ("", self._reports)))

    def on_epoch_end(self, record: dict[str, Any]) -> None:
        self._write(record, "train_", record["step"])

    def on_report(self, record: dict[str, Any]) -> None:
        self._reports += 1
        self._write(record, "", self._reports)

    def on_publication(self, record: dict[str, Any]) -> None:
        self._write(record, "window_", record["step"])

    def on_train_end(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    def _write(self, record: dict[str, Any], prefix: str, step: int) -> None:
        # The writer has a thread, so it is opened only after the workers have been forked.
        self._writer = self._writer or self._open(self._folder, flush_secs=5, filename_suffix=f".{time.time_ns()}")
        for key, value in record.items():
            if key.startswith(prefix) and isinstance(value, int | float):
                self._writer.add_scalar(key.replace("_", "/", 1) if prefix else key, value, step)
