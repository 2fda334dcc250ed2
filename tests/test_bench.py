"""The benchmark's turns, table and chart, on made-up figures."""

import json
import sys
from xml.etree import ElementTree

import pytest

import accuracy_chart
from chart import draw
from figures import BOUND, ONE_THREAD, TWO_WORKERS, Figures, markdown, rows
from turns import Contender, measure, take_turns

TIMES = "\N{MULTIPLICATION SIGN}"
SMALL = {
    "Shoal, 2 threads": [300, 900, 290],
    TWO_WORKERS: [280, 280, 280],
    ONE_THREAD: [160, 160, 160],
    BOUND: [320, 320, 320],
    "PyTorch, 2 threads": [80, 80, 500],
    "PyTorch, 2 workers": [40],
    "TorchRec, 2 threads": [100, 100, 100],
}


def made_up(runs):
    return Figures("a <CPU> & more", {"torch": "2.0"}, 3, runs=runs)


def test_each_side_is_its_best_median_and_the_bound_is_no_peer():
    found = [(row.own_name, row.other_name, row.ratio) for row in rows(made_up({"small, fp32": SMALL}))]
    assert found == [
        ("Shoal, 2 threads", "TorchRec, 2 threads", 3),
        ("Shoal, 2 threads", BOUND, 300 / 320),
        (TWO_WORKERS, ONE_THREAD, 1.75),
    ]


@pytest.mark.parametrize(
    ("contest", "own", "other", "text"),
    [
        ("lr", 1, 2, f"2.00{TIMES}"),
        ("lr", 1, 1.999, f"1.99{TIMES}"),
        ("predicting small", 230, 100, f"2.30{TIMES}"),
        ("memory", 50, 100, "50%"),
        ("memory", 50.1, 100, "51%"),
        ("reading", 1, 2, f"0.50{TIMES}"),
    ],
)
def test_a_ratio_points_the_right_way_and_is_rounded_against_shoal(contest, own, other, text):
    (row,) = rows(made_up({contest: {"Shoal": [own], "Peer": [other]}}))
    assert (row.ratio_text(), row.range_text()) == (text, "")


def test_the_tables_have_the_range_of_each_ratio_and_rate_and_mark_fewer_runs():
    predicting = {"Shoal, fp32": [5] * 3, "Shoal, int8": [9] * 3, "PyTorch, bf16": [3] * 3}
    lines = markdown(made_up({"small, fp32": SMALL, "predicting small": predicting})).splitlines()
    peer = "100 rows/s | TorchRec, 2 threads"
    training = f"| Training, `small` | 300 rows/s | {peer} | 3.00{TIMES} | 2.90{TIMES} to 9.00{TIMES} |"
    assert {training, "| PyTorch, 2 threads | 80 (80 to 500) |", "| PyTorch, 2 workers | 40 † |"} <= set(lines)
    assert "| Shoal, int8 | 9 (9 to 9) |" in lines


def test_the_json_has_the_cpu_the_versions_the_runs_and_their_medians():
    saved = json.loads(made_up({"small, fp32": SMALL}).to_json())
    assert (saved["cpu"], saved["versions"]) == ("a <CPU> & more", {"torch": "2.0"})
    assert saved["runs"]["small, fp32"] == SMALL
    assert saved["medians"]["small, fp32"]["Shoal, 2 threads"] == 300


def test_a_smoke_run_says_so_in_the_table_and_the_chart():
    figures = Figures("a CPU", {}, 1, is_smoke=True)
    assert "smoke run" in markdown(figures)
    assert "smoke run" in draw(figures)


def test_the_charts_bars_are_in_proportion_and_it_gives_the_ranges():
    picture = ElementTree.fromstring(draw(made_up({"small, fp32": SMALL})))
    own, other = (picture.findall(f"{{*}}rect[@class='{side}']") for side in ("own", "other"))
    ratios = [float(a.get("width")) / float(b.get("width")) for a, b in zip(own, other, strict=True)]
    assert ratios == pytest.approx([3, 300 / 320, 1.75], rel=0.01)
    assert f"2.90{TIMES} to 9.00{TIMES}" in picture.itertext()


def test_the_accuracy_chart_has_time_on_a_logarithmic_axis_and_a_lower_loss_lower():
    figures = {"Shoal": (0.4, 1), "A": (0.5, 100), "<B>": (0.8, 10)}
    results = {name: {"logloss": loss, "seconds": seconds} for name, (loss, seconds) in figures.items()}
    picture = ElementTree.fromstring(accuracy_chart.draw({"a set": results}, "A caption"))
    xs, ys = ([float(dot.get(axis)) for dot in picture.findall("{*}circle")[3:]] for axis in ("cx", "cy"))
    assert (xs[2] - xs[0]) / (xs[1] - xs[0]) == pytest.approx(0.5, abs=0.01)
    assert (ys[0] - ys[1]) / (ys[0] - ys[2]) == pytest.approx(0.25, abs=0.01)
    assert ys[0] > ys[1]
    assert {"<B>", "0.400", "0.800"} <= set(picture.itertext())


def test_contenders_alternate_and_only_a_peers_far_slower_settings_drop_out():
    commands = []

    def run(command):
        commands.append(" ".join(command))
        return {"seconds": 2, "fast": 100, "close": 95, "slow": 50, "only": 10}

    contenders = [
        Contender("race", "Shoal", ("shoal",), "seconds", rows=600),
        *(Contender("race", f"A, {key}", ("a",), key, is_setting=True) for key in ("fast", "slow", "close")),
        Contender("race", "B, only", ("b",), "only", is_setting=True),
    ]
    runs = take_turns(contenders, 3, run)["race"]
    assert commands == ["shoal", "a fast slow close", "b only"] * 2 + ["shoal", "a fast close", "b only"]
    assert (runs["Shoal"], runs["A, slow"], runs["B, only"]) == ([300] * 3, [50] * 2, [10] * 3)


@pytest.mark.parametrize("disturbed", [0, 1])
def test_one_disturbed_round_does_not_drop_a_peers_best_setting(disturbed):
    figures = iter([{"best": 10 if number == disturbed else 100, "other": 70} for number in range(3)])
    contenders = [Contender("race", f"A, {key}", ("a",), key, is_setting=True) for key in ("best", "other")]
    assert sorted(take_turns(contenders, 3, lambda _: next(figures))["race"]["A, best"]) == [10, 100, 100]


def test_a_command_gives_its_report_and_its_peak_memory():
    result = measure((sys.executable, "-c", """held = b"x" * 50_000_000; print('noise\\n{"rate": 7}')"""))
    assert result["rate"] == 7
    assert result["peak_mb"] > 50


def test_a_failed_command_ends_the_benchmark_with_its_message():
    with pytest.raises(SystemExit, match="failed:\nno luck"):
        measure((sys.executable, "-c", "raise SystemExit('no luck')"))
