"""The figures of one benchmark run, the targets that they are held to, and their table."""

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
    target: float | None
    unit: str = RATE
    """Of any unit but a rate, less is better."""
    is_share: bool = False
    """The ratio is Shoal's figure as a share of the other's. Otherwise it is how many times faster Shoal is."""
    own: Callable[[str], bool] = _is_shoal
    other: Callable[[str], bool] = _is_peer


MEASURES = (
    Measure("Training, `small`", "small, fp32", 2.5),
    Measure("Training, `standard`", "standard, fp32", 1.3),
    Measure("Training in bf16, `small`", "small, bf16", 2),
    Measure("Training in bf16, `standard`", "standard, bf16", 1.5),
    *(
        Measure(f"Share of the matrix bound, `{name}`", f"{name}, fp32", 0.9, is_share=True, other=BOUND.__eq__)
        for name in ("small", "standard")
    ),
    *(
        Measure(f"2 workers over 1, `{name}`", f"{name}, fp32", 1.8, own=TWO_WORKERS.__eq__, other=ONE_THREAD.__eq__)
        for name in ("small", "standard")
    ),
    Measure("From a CSV to a saved model, `small`", "pipeline", 15, "s"),
    Measure("LR from a text file", "lr", 2, "s"),
    *(Measure(f"Predicting a file, `{name}`", f"predicting {name}", 2) for name in ("small", "standard")),
    Measure("Reading a CSV", "reading", None),
    Measure("Peak memory, `standard`", "memory", 0.5, "MB", is_share=True),
)


@dataclass(frozen=True)
class Row:
    measure: Measure
    own_name: str
    own: float
    other_name: str
    other: float

    @property
    def _is_ceiling(self) -> bool:
        return self.measure.is_share and self.measure.unit != RATE

    @property
    def ratio(self) -> float:
        return self.own / self.other if self.measure.is_share or self.measure.unit == RATE else self.other / self.own

    @property
    def is_met(self) -> bool | None:
        if self.measure.target is None:
            return None
        return self.ratio <= self.measure.target if self._is_ceiling else self.ratio >= self.measure.target

    def ratio_text(self) -> str:
        """Rounded against Shoal, so that a near miss never reads as the target."""
        hundredths = (math.ceil if self._is_ceiling else math.floor)(round(self.ratio * 100, 6))
        return f"{hundredths}%" if self.measure.is_share else f"{hundredths / 100:.2f}\N{MULTIPLICATION SIGN}"

    def target_text(self) -> str:
        if (target := self.measure.target) is None:
            return ""
        text = f"{target:.0%}" if self.measure.is_share else f"{target:g}\N{MULTIPLICATION SIGN}"
        return f"at most {text}" if self._is_ceiling else text

    def amount(self, figure: float) -> str:
        return f"{figure:,.{2 if self.measure.unit == 's' else 0}f} {self.measure.unit}"


def rows(figures: Figures) -> list[Row]:
    """Each side at its best setting, for each measure that was run."""
    found = []
    for measure in MEASURES:
        if medians := figures.medians(measure.contest):
            best = max if measure.unit == RATE else min
            own, other = (best(filter(side, medians), key=medians.__getitem__) for side in (measure.own, measure.other))
            found.append(Row(measure, own, medians[own], other, medians[other]))
    return found


def _table(alignment: str, heading: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    rule = ["---:" if side == "r" else "---" for side in alignment]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (heading, rule, *body))


def _targets(figures: Figures) -> str:
    verdicts = {True: "yes", False: "**no**", None: ""}
    body = [
        (
            *(row.measure.title, row.amount(row.own), row.amount(row.other), row.other_name),
            *(row.ratio_text(), row.target_text(), verdicts[row.is_met]),
        )
        for row in rows(figures)
    ]
    return _table("lrrlrrl", ("Measure", "Shoal", "Peer", "Which peer", "Ratio", "Target", "Met"), body)


def _rates(figures: Figures) -> list[str]:
    """Of the contests that have more than two contenders."""
    contests = [each for each, runs in figures.runs.items() if len(runs) > 2]
    names = {name: None for each in contests for name in figures.runs[each]}
    libraries = [library(name) for name in names]

    def cell(contest: str, name: str) -> str:
        if not (values := figures.runs[contest].get(name)):
            return ""
        spread = f" ({min(values):,.0f} to {max(values):,.0f})" if len(values) > 1 else ""
        return f"{statistics.median(values):,.0f}{spread}{' †' if len(values) < figures.rounds else ''}"

    in_order = sorted(names, key=lambda name: (libraries.index(library(name)), name))
    body = [(name, *(cell(each, name) for each in contests)) for name in in_order]
    blocks = [_table("l" + "r" * len(contests), ("Rows a second: median (range)", *contests), body)] if contests else []
    if any("†" in each for each in blocks):
        blocks.append(
            f"† Fewer runs: in each of the first {QUALIFYING_ROUNDS} rounds, this setting had under "
            f"{FINALIST_SHARE:.0%} of that peer's best."
        )
    return blocks


def markdown(figures: Figures) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in figures.versions.items())
    notes = "\n".join(f"- {note}" for note in [*figures.notes, f"Versions: {versions}."])
    return "\n\n".join([figures.caption(), _targets(figures), *_rates(figures), notes]) + "\n"
