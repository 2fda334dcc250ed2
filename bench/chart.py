"""The table of figures as an SVG picture: a pair of bars for each measure, on a scale of its own."""

from html import escape

from figures import RATE, Figures, Row, rows

WIDTH, MARGIN, TOP, ROW_HEIGHT = 990, 24, 74, 46
BARS_LEFT, LONGEST_BAR, BAR_HEIGHT = 240, 280, 13
_STYLE = """
text { font: 12px -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.heading { font-size: 18px; font-weight: 600 }
.measure { font-size: 14px }
.ratio { font-size: 17px; font-weight: 600; text-anchor: end }
.range { font-size: 11px; text-anchor: end }
.quiet { fill: #59636e }
.card { fill: #fff; stroke: #d1d9e0 }
.own { fill: #0b74c4 }
.other { fill: #b4bec8 }
.third { fill: #d9771a }
.middle { text-anchor: middle }
.end { text-anchor: end }
line { stroke: #e9edf1 }
"""


def text(x: float, y: float, words: str, classes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{classes}">{escape(words)}</text>'


def _bar(row: Row, y: float, side: str, name: str, figure: float) -> str:
    length = max(LONGEST_BAR * figure / max(row.own, row.other), 1)
    return (
        f'<rect x="{BARS_LEFT}" y="{y}" width="{length:.1f}" height="{BAR_HEIGHT}" rx="2" class="{side}"/>'
        f'<text x="{BARS_LEFT + length + 7:.0f}" y="{y + BAR_HEIGHT - 2}">{row.amount(figure)}'
        f'<tspan dx="7" class="quiet">{escape(name)}</tspan></text>'
    )


def _row(row: Row, y: int) -> list[str]:
    title, *details = row.measure.title.replace("`", "").split(", ")
    details = [f"{each} DeepFM" for each in details] + ([] if row.measure.unit == RATE else ["less is better"])
    labels = [
        text(MARGIN, y + (21 if details else 28), title, "measure"),
        text(MARGIN, y + 36, ", ".join(details), "quiet"),
    ]
    right = WIDTH - MARGIN
    return [
        f'<line x1="{MARGIN}" x2="{right}" y1="{y}.5" y2="{y}.5"/>',
        *labels,
        _bar(row, y + 9, "own", row.own_name, row.own),
        _bar(row, y + 11 + BAR_HEIGHT, "other", row.other_name, row.other),
        text(right, y + 22, row.ratio_text(), "ratio own"),
        text(right, y + 37, row.range_text(), "range quiet"),
    ]


def picture(heading: str, caption: str, height: int, lines: list[str]) -> str:
    """Returns a whole SVG file, with the `lines` under its heading."""
    start = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">',
        f"<title>{heading}</title>",
        f"<style>{_STYLE}</style>",
        f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="8" class="card"/>',
        text(MARGIN, 36, heading, "heading"),
        text(MARGIN, 57, caption, "quiet"),
    ]
    return "\n".join([*start, *lines, "</svg>\n"])


def draw(figures: Figures) -> str:
    table = rows(figures)
    lines = [line for i, row in enumerate(table) for line in _row(row, TOP + i * ROW_HEIGHT)]
    return picture("Shoal beside its fastest peers", figures.caption(), TOP + ROW_HEIGHT * len(table) + 10, lines)
