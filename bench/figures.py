"""The figures of one benchmark run, and their tables."""

import itertools
import json
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field

Runs = dict[str, dict[str, list[float]]]
"""For each contest and contender, its figure in each round that it ran. A contender's name is "library, setting"."""

BOUND = "Matrix bound"
ONE_THREAD = "Shoal, 1 thread"
TWO_WORKERS = "Shoal, 2 workers"
RATE = "rows/s"
# A peer's setting drops out only if it had under this share of that peer's best in each of the first rounds.
FINALIST_SHARE, QUALIFYING_ROUNDS = 0.6, 2


@dataclass
class Figures:
    cpu: str
    versions: dict[str, str]
    rounds: int
    is_smoke: bool = False
    runs: Runs = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    seconds: dict[str, int] = field(default_factory=dict)
    """That each part took."""

    def medians(self, contest: str) -> dict[str, float]:
        return {name: statistics.median(values) for name, values in self.runs.get(contest, {}).items()}

    def caption(self) -> str:
        how = f"medians of {self.rounds} rounds" if self.rounds > 1 else "one round"
        warning = " A smoke run: its figures mean nothing." if self.is_smoke else ""
        return f"Two cores of {self.cpu}, generated rows, {how}.{warning}"

    def to_json(self) -> str:
        return (
            json.dumps({**asdict(self), "medians": {each: self.medians(each) for each in self.runs}}, indent=1) + "\n"
        )


def library(name: str) -> str:
    return name.partition(",")[0]


def _is_shoal(name: str) -> bool:
    return library(name) == "Shoal"


def _is_peer(name: str) -> bool:
    return library(name) not in ("Shoal", BOUND)


@dataclass(frozen=True)
class Measure:
    title: str
    contest: str
    unit: str = RATE
    """Of any unit but a rate, less is better."""
    is_share: bool = False
    """The ratio is Shoal's figure as a share of the other's. Otherwise it is how many times faster Shoal is."""
    own: Callable[[str], bool] = _is_shoal
    other: Callable[[str], bool] = _is_peer

    def ratio(self, own: float, other: float) -> float:
        return own / other if self.is_share or self.unit == RATE else other / own

    def ratio_text(self, ratio: float) -> str:
        """Rounds against Shoal."""
        hundredths = (math.ceil if self.is_share and self.unit != RATE else math.floor)(round(ratio * 100, 6))
        return f"{hundredths}%" if self.is_share else f"{hundredths / 100:.2f}\N{MULTIPLICATION SIGN}"


MEASURES = (
    Measure("Training, `small`", "small, fp32"),
    Measure("Training, `standard`", "standard, fp32"),
    Measure("Training in bf16, `small`", "small, bf16"),
    Measure("Training in bf16, `standard`", "standard, bf16"),
    *(
        Measure(f"Share of the matrix bound, `{name}`", f"{name}, fp32", is_share=True, other=BOUND.__eq__)
        for name in ("small", "standard")
    ),
    *(
        Measure(f"2 workers over 1, `{name}`", f"{name}, fp32", own=TWO_WORKERS.__eq__, other=ONE_THREAD.__eq__)
        for name in ("small", "standard")
    ),
    Measure("From a CSV to a saved model, `small`", "pipeline", "s"),
    Measure("LR from a text file", "lr", "s"),
    *(Measure(f"Predicting a file, `{name}`", f"predicting {name}") for name in ("small", "standard")),
    Measure("Reading a CSV", "reading"),
    Measure("Peak memory, `standard`", "memory", "MB", is_share=True),
)


@dataclass(frozen=True)
class Row:
    measure: Measure
    own_name: str
    own: float
    other_name: str
    other: float
    by_round: list[float]
    """The ratio in each round in which both ran."""

    @property
    def ratio(self) -> float:
        return self.measure.ratio(self.own, self.other)

    def ratio_text(self) -> str:
        return self.measure.ratio_text(self.ratio)

    def range_text(self) -> str:
        ends = (self.measure.ratio_text(end(self.by_round)) for end in (min, max))
        return " to ".join(ends) if len(self.by_round) > 1 else ""

    def amount(self, figure: float) -> str:
        return f"{figure:,.{2 if self.measure.unit == 's' else 0}f} {self.measure.unit}"


def rows(figures: Figures) -> list[Row]:
    """Each side at its best setting, for each measure that was run."""
    found = []
    for measure in MEASURES:
        if medians := figures.medians(measure.contest):
            best = max if measure.unit == RATE else min
            own, other = (best(filter(side, medians), key=medians.__getitem__) for side in (measure.own, measure.other))
            runs = figures.runs[measure.contest]
            by_round = list(map(measure.ratio, runs[own], runs[other]))
            found.append(Row(measure, own, medians[own], other, medians[other], by_round))
    return found


def _table(alignment: str, heading: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    rule = ["---:" if side == "r" else "---" for side in alignment]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (heading, rule, *body))


def _ratios(figures: Figures) -> str:
    body = [
        (
            row.measure.title,
            row.amount(row.own),
            row.amount(row.other),
            row.other_name,
            row.ratio_text(),
            row.range_text(),
        )
        for row in rows(figures)
    ]
    return _table("lrrlrr", ("Measure", "Shoal", "Peer", "Which peer", "Ratio", "In single rounds"), body)


def _rates(figures: Figures) -> list[str]:
    """Returns a table for training and one for predicting, of the contests that have more than two contenders."""

    def cell(contest: str, name: str) -> str:
        if not (values := figures.runs[contest].get(name)):
            return ""
        spread = f" ({min(values):,.0f} to {max(values):,.0f})" if len(values) > 1 else ""
        return f"{statistics.median(values):,.0f}{spread}{' †' if len(values) < figures.rounds else ''}"

    def table(contests: list[str]) -> str:
        names = {name: None for each in contests for name in figures.runs[each]}
        libraries = [library(name) for name in names]
        in_order = sorted(names, key=lambda name: (libraries.index(library(name)), name))
        body = [(name, *(cell(each, name) for each in contests)) for name in in_order]
        return _table("l" + "r" * len(contests), ("Rows a second: median (range)", *contests), body)

    crowded = [each for each, runs in figures.runs.items() if len(runs) > 2]
    blocks = [table(list(group)) for _, group in itertools.groupby(crowded, lambda each: each.startswith("predicting"))]
    if any("†" in each for each in blocks):
        blocks.append(
            f"† Fewer runs: in each of the first {QUALIFYING_ROUNDS} rounds, this setting had under "
            f"{FINALIST_SHARE:.0%} of that peer's best."
        )
    return blocks


def markdown(figures: Figures) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in figures.versions.items())
    notes = "\n".join(f"- {note}" for note in [*figures.notes, f"Versions: {versions}."])
    return "\n\n".join([figures.caption(), _ratios(figures), *_rates(figures), notes]) + "\n"
