"""The report, as Chromium shows it. The tests' network has no way out."""

import html
import itertools
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import shoal
from labelled_rows import KINDS, make_visits, trainer_for
from loops import die_once, fit
from modules import make_frame
from shoal import tune
from support import ROOT, command, command_json

HOSTILE = ["<script>", "</td><script>document.title='ran'</script>", '"><img src=x onerror="document.title=1">']
PROBE = """<!doctype html><iframe src="page.html" width="{width}" height="900"></iframe><pre></pre><script>
onload = () => {{
  const page = frames[0].document, all = query => [...page.querySelectorAll(query)];
  document.querySelector("pre").textContent = JSON.stringify({{
    active: all("script, img, link, iframe, [src], [href], [onerror]").length,
    fetched: frames[0].performance.getEntriesByType("resource").length,
    overflows: page.documentElement.scrollWidth > frames[0].innerWidth,
    cells: all("td").map(each => each.textContent),
    drawn: all("svg").filter(each => each.getBBox().width > 100).map(each => each.ariaLabel),
    text: page.body.innerText,
  }});
}};
</script>"""


def shown(page, width=1200):
    if not (browser := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    Path("page.html").write_text(page)
    Path("probe.html").write_text(PROBE.format(width=width))
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--user-data-dir=browser", "--allow-file-access-from-files"]
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    words = [browser, *flags, *offline, "--dump-dom", Path("probe.html").resolve().as_uri()]
    dom = subprocess.run(words, capture_output=True, text=True, timeout=90, check=True).stdout
    seen = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom)[1]))
    assert (seen["active"], seen["fetched"], seen["overflows"]) == (0, 0, False)
    return seen


def within_frame(result):
    return html.unescape(re.search('srcdoc="([^"]*)"', result._repr_html_())[1])


@pytest.mark.parametrize("width", [1200, 360])
def test_a_run_is_drawn_and_its_names_stay_text(width):
    frame = make_frame(3000).rename(columns=dict(zip(["price", "user", "item_id"], HOSTILE, strict=True)))
    frame.to_csv("<b>rows.csv", index=False)
    command("train", "<b>rows.csv", "--label", "label", "--batch-size", 32, "--workers", 2, "--profile", "--out", "run")
    command("report", "run")
    seen = shown(Path("run/report.html").read_text(), width)
    assert set(HOSTILE) <= set(seen["cells"])
    assert seen["drawn"] == ["Loss", "Validation AUC", "ROC", "Calibration", "Rows a second", "Table rows"]
    best = json.loads(Path("run/run.json").read_text())["best"]
    for text in (f"{best['valid_auc']:.4f}", "The bottleneck is", "shoal train '<b>rows.csv' --label label"):
        assert text in seen["text"]


def test_labelled_rows_add_their_metrics_and_the_importance_of_the_columns():
    frame = make_frame(3000).rename(columns={"item_id": HOSTILE[1]})
    frame[:2000].to_csv("train.csv", index=False)
    frame[2000:].to_csv("<i>test.csv", index=False)
    command("train", "train.csv", "--label", "label", "--out", "run")
    command("report", "run", "<i>test.csv")
    text = shown(Path("run/report.html").read_text(), 360)["text"]
    figures = command_json("evaluate", "run", "<i>test.csv", "--importance", "--intervals")
    low, high = figures["intervals"]["auc"]
    assert "On <i>test.csv" in text
    assert f"{figures['auc']:.4f} ± {(high - low) / 2:.4f}" in text
    assert HOSTILE[1] in [each["column"] for each in figures["importance"]]
    assert "\n".join(f"{each['column']}\n{each['auc_drop']:.4f}" for each in figures["importance"]) in text


def test_a_label_with_the_name_of_the_overall_column_keeps_its_own():
    make_visits().rename(columns={"click": "All labels"}).to_csv("rows.csv", index=False)
    command("train", "rows.csv", "--label", "All labels,buy", "--ignore", "watch,kind,chance", "--out", "run")
    page = command("report", "run", "rows.csv", "--out", "-").stdout
    metrics = re.search("<h2>On rows.csv.*?</table>", page, re.DOTALL)[0]
    assert re.findall("<th[^>]*>([^<]+)</th>", metrics) == ["Metric", "All labels", "buy", "All labels"]
    assert f"{command_json('evaluate', 'run', 'rows.csv')['tasks']['All labels']['auc']:.4f}" in metrics


def test_flags_for_rows_need_rows_and_the_page_never_replaces_them(run, clicks):
    assert "--group requires DATA" in command("report", run, "--group", "C1", status=2).stderr
    shutil.copy(clicks, "test.csv")
    assert "one of the files to read" in command("report", run, "test.csv", "--out", "test.csv", status=2).stderr
    assert Path("test.csv").read_bytes() == clicks.read_bytes()


def test_each_label_is_drawn_and_its_name_and_classes_stay_text():
    click, kind = HOSTILE[:2]
    frame = make_visits().replace({"kind": {KINDS[0]: HOSTILE[2]}}).rename(columns={"click": click, "kind": kind})
    options = {"label_column": [click, "watch", kind], "ignore_columns": ["buy", "chance"]}
    tasks = ["binary", "regression", "multiclass"]
    results = trainer_for([], tasks, dataset=frame, dataset_options=options, group="user", top=3, out="run").run()
    command("report", "run")
    page = Path("run/report.html").read_text()
    seen = shown(page, 360)
    figures = [results.best[key] for key in (f"valid_auc_{click}", "valid_rmse_watch", f"valid_accuracy_{kind}")]
    assert {*HOSTILE, *tasks, *(f"{each:.4f}" for each in figures)} <= set(seen["cells"])
    charts = {
        click: ["Validation loss", "Validation AUC", "Validation ranking", "ROC", "Calibration"],
        "watch": ["Validation loss", "Validation ranking"],
        kind: ["Validation loss", "Validation accuracy"],
    }
    assert seen["drawn"][1:-2] == [f"{title} of {label}" for label, titles in charts.items() for title in titles]
    labels = re.search("<h2>Labels</h2>.*?</section>", page, re.DOTALL)[0]
    assert labels in within_frame(results)


@pytest.mark.parametrize(
    ("arguments", "texts"),
    [
        ({"labels": ["kind"], "task": "multiclass"}, ['aria-label="Validation accuracy"', "3 classes of kind"]),
        ({"labels": ["click"], "group": "user", "top": 3}, ['aria-label="Validation ranking"', "Validation NDCG"]),
    ],
)
def test_one_label_has_its_classes_or_its_ranking_metrics(arguments, texts):
    page = within_frame(trainer_for(**arguments, epochs=2).run())
    assert [text for text in texts if text not in page] == []


def test_the_roc_curve_has_the_area_that_is_reported(run):
    roc = json.loads((run / "activity.json").read_text())["curves"]["roc"]
    area = sum((b[0] - a[0]) * (a[1] + b[1]) / 2 for a, b in itertools.pairwise(roc))
    assert area == pytest.approx(json.loads((run / "run.json").read_text())["best"]["valid_auc"], abs=0.005)


def test_a_notebook_shows_a_search_with_its_failures():
    trainer = shoal.NeuralNetTrainer(shoal.model.ctr.DeepFM, dataset=make_frame(600), epochs=2)
    space = {
        "module_params": {"dnn_activation": tune.grid_search(["relu", "tanh"])},
        "batch_size": tune.grid_search([32, -1]),
    }
    with pytest.warns(shoal.ShoalWarning, match="failed"):
        results = tune.Tuner(trainer, space, verbose=False).fit()
    seen = shown(within_frame(results))
    assert {"relu", "tanh", "failed"} <= set(seen["cells"])
    assert "ROC" in seen["drawn"]


def test_a_notebook_shows_a_function_and_its_restart():
    def function():
        die_once()
        for epoch in range(3):
            shoal.train.report({HOSTILE[1]: 1 / (epoch + 1)})

    with pytest.warns(shoal.ShoalWarning):
        result = fit(function, out="run")
    seen = shown(within_frame(result))
    assert (seen["drawn"], "The run survived 1 restart." in seen["text"]) == ([HOSTILE[1]], True)
    command("report", "run", "--out", "stored.html")
    assert "survived 1 restart" in Path("stored.html").read_text()


def test_a_notebook_shows_a_run_that_has_no_folder():
    result = shoal.NeuralNetTrainer(shoal.model.ctr.FM, dataset=make_frame(600), epochs=2, verbose=False).run()
    assert 'aria-label="Calibration"' in within_frame(result)


def test_every_stored_run_has_a_report():
    runs = [each.parent for each in (ROOT / "tests" / "fixtures").rglob("run.json")]
    assert len(runs) > 4
    for folder in runs:
        command("report", folder, "--out", "page.html")
        assert "All settings" in Path("page.html").read_text()


def test_what_is_no_run_is_refused(run):
    assert "nowhere" in command("report", "nowhere", status=2).stderr
    shutil.copytree(run, "run")
    record = json.loads(Path("run/activity.json").read_text())
    for damaged in ("{", json.dumps({**record, "timeline": [1]}), json.dumps({**record, "version": 99})):
        Path("run/activity.json").write_text(damaged)
        assert "run" in command("report", "run", status=2).stderr
    assert not Path("run/report.html").exists()
