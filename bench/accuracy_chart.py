"""Accuracy against time as an SVG picture: a panel for each data set, with a dot for each library."""

import math
from collections.abc import Mapping

from chart import MARGIN, TOP, WIDTH, picture, text

Results = Mapping[str, Mapping[str, float]]
"""For each library, its "logloss" and its "seconds" on one data set."""

COLUMNS, PANEL_HEIGHT, PLOT_HEIGHT, AXIS_WIDTH = 4, 176, 116, 46
PANEL_WIDTH = (WIDTH - 2 * MARGIN) // COLUMNS
COLOURS = ("own", "third", "other")


def _dot(x: float, y: float, colour: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="6" class="{colour}"/>'


def _panel(name: str, results: Results, left: int, top: int, decades: range) -> list[str]:
    """The axis of time is logarithmic, and the same in all panels. That of the loss spans at least 2% of it."""
    losses = [each["logloss"] for each in results.values()]
    middle, span = (min(losses) + max(losses)) / 2, max(max(losses) - min(losses), 0.02 * min(losses))
    first, width, bottom = left + AXIS_WIDTH, PANEL_WIDTH - AXIS_WIDTH - 24, top + 26 + PLOT_HEIGHT

    def x_of(seconds: float) -> float:
        return first + width * (math.log10(seconds) - decades[0]) / (len(decades) - 1)

    def y_of(loss: float) -> float:
        return bottom - PLOT_HEIGHT * (0.5 + 0.8 * (loss - middle) / span)

    lines = [text(first, top + 16, name, "measure")]
    for seconds in (10.0**power for power in decades):
        x = x_of(seconds)
        lines.append(f'<line x1="{x:.1f}" x2="{x:.1f}" y1="{bottom - PLOT_HEIGHT}" y2="{bottom}"/>')
        lines.append(text(x, bottom + 15, f"{seconds:,g}", "quiet middle"))
    for loss in (middle - span / 2, middle + span / 2):
        lines.append(f'<line x1="{first}" x2="{first + width}" y1="{y_of(loss):.1f}" y2="{y_of(loss):.1f}"/>')
        lines.append(text(first - 6, y_of(loss) + 4, f"{loss:.3f}", "quiet end"))
    for each, colour in zip(results.values(), COLOURS, strict=True):
        lines.append(_dot(x_of(each["seconds"]), y_of(each["logloss"]), colour))
    return lines


def draw(sets: Mapping[str, Results], caption: str) -> str:
    """Each set has the same three libraries, of which Shoal is the first."""
    powers = [math.log10(each["seconds"]) for results in sets.values() for each in results.values()]
    decades = range(math.floor(min(powers)), math.floor(max(powers)) + 2)
    lines = []
    for place, (library, colour) in enumerate(zip(next(iter(sets.values())), COLOURS, strict=True)):
        x = WIDTH - MARGIN - 270 + 96 * place
        lines += [_dot(x, 31, colour), text(x + 11, 36, library, "measure")]
    for place, (name, results) in enumerate(sets.items()):
        row, column = divmod(place, COLUMNS)
        lines += _panel(name, results, MARGIN + column * PANEL_WIDTH, TOP + row * PANEL_HEIGHT, decades)
    height = TOP + PANEL_HEIGHT * math.ceil(len(sets) / COLUMNS)
    return picture("Log loss against CPU seconds: lower left is better", caption, height, lines)
