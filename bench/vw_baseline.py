"""Logistic regression in Vowpal Wabbit: its commands, and Shoal's generated rows in its text format."""

import csv
import functools
import math
import statistics
import sys
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase

from harness import output_of
from workloads import DENSE_COLUMNS

VW = (sys.executable, "-m", "vowpalwabbit", "--quiet")


@functools.cache
def _logarithm(cell: str) -> str:
    return f"{math.log1p(float(cell)):.3g}"


def convert(rows: Path) -> Path:
    """Counts become their logarithms here, before the clock starts. A letter tells each cell's column."""
    text = rows.with_suffix(".vw")
    with rows.open() as source, text.open("w") as sink:
        lines = csv.reader(source)
        next(lines)
        for label, *cells in lines:
            counts = zip(ascii_uppercase, cells[:DENSE_COLUMNS], strict=False)
            ids = zip(ascii_lowercase, cells[DENSE_COLUMNS:], strict=True)
            words = [f"{letter}:{_logarithm(cell)}" for letter, cell in counts if cell not in ("", "0")]
            words += [letter + cell for letter, cell in ids if cell]
            sink.write(f"{1 if label == '1' else -1} | {' '.join(words)}\n")
    return text


def train(text: Path, model: str) -> tuple[object, ...]:
    return (*VW, "-d", text, "--loss_function", "logistic", "-f", model, "--predict_only_model")


def log_loss(text: Path, model: str) -> float:
    scores = text.with_suffix(".scores")
    output_of((*VW, "-d", text, "--testonly", "-i", model, "-p", scores))
    with text.open() as rows, scores.open() as logits:
        margins = (int(row.partition(" ")[0]) * float(logit) for row, logit in zip(rows, logits, strict=True))
        return statistics.fmean(math.log1p(math.exp(-margin)) for margin in margins)
