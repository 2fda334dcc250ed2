"""The examples in the documentation run."""

import ast
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, SHOAL, anchors

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
# On import, DeepCTR-Torch asks its registry for a newer version, from a thread. Neither may happen here.
QUIET_DEEPCTR = """
from unittest import mock
import requests, sklearn.metrics, torch
with mock.patch("requests.get", side_effect=OSError), mock.patch("threading.Thread"):
    import deepctr_torch
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def shell_examples(page):
    return [
        block
        for block in blocks(page, "sh")
        if block.startswith(("shoal ", "build/shoal ", "printf ", "head ", "curl ", "kill "))
    ]


def run_commands(page):
    Path("build").symlink_to(SHOAL.parent)
    host_build = {"SHOAL_CUDA_PLUGIN": "libshoal_cuda_host.so"}
    path = f"{SHOAL.parent}:{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", "".join(shell_examples(page))], env={"PATH": path} | host_build, check=True)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if shell_examples(page) or blocks(page, "python")],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_the_commands_on_a_page_and_then_its_python_run_in_one_folder(page):
    run_commands(page)
    if code := "".join(blocks(page, "python")):
        subprocess.run([sys.executable, "-c", QUIET_DEEPCTR * ("deepctr_torch" in code) + code], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_paths_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
    paths = re.findall(r"`((?:bench|examples|include|python|scripts|src|tests)/[\w./-]+)`", page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_site_builds_without_a_warning_and_fetches_nothing(tmp_path):
    words = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path / "site"]
    built = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert (built.returncode, "warning" in built.stderr.lower()) == (0, False), built.stderr
    page = Path("site/reference/data.html").read_text()
    assert "<code>Action|Comedy</code>" in page
    assert 'href="../examples/ray/job.py.txt"' in Path("site/guides/ray.html").read_text()
    assert Path("site/examples/ray/job.py.txt").read_text() == (ROOT / "examples/ray/job.py").read_text()
    assert not re.search(r'<(script|link|img)[^>]*(src|href)="(https?:)?//', page)


def test_the_usual_errors_are_in_the_code():
    sources = [*(ROOT / "src").glob("*/*"), *(ROOT / "python").rglob("*.py")]
    code = re.sub(r'"\s*f?"', "", "".join(path.read_text() for path in sources))
    phrases = re.findall(r"^\| `([^`]+)` \|", (ROOT / "docs/reference/errors.md").read_text(), re.MULTILINE)
    assert len(phrases) > 20
    assert [phrase for phrase in phrases if phrase not in code] == []


def test_the_demo_runs():
    done = subprocess.run([ROOT / "examples" / "demo.sh", SHOAL, "demo"], capture_output=True, text=True, check=True)
    assert "generated" in done.stdout.splitlines()[0]
    assert re.search(r'"predictions":\[\{"prediction_click":0\.\d+', done.stdout)
    assert "Importance for the loss" in Path("demo/report.html").read_text()


def test_the_cpp_example_builds_against_the_installed_package(tmp_path):
    for step in (
        ["cmake", "--install", SHOAL.parent, "--prefix", "prefix"],
        ["cmake", "-S", ROOT / "examples" / "cpp", "-B", "example", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}"],
        ["cmake", "--build", "example"],
    ):
        subprocess.run(step, check=True)
    output = subprocess.run(["example/train_and_predict"], check=True, capture_output=True, text=True).stdout
    assert "epoch 2: loss" in output
    assert float(re.search(r"validation AUC (\S+)", output)[1]) > 0.7
    again = subprocess.run(["example/train_and_predict"], capture_output=True, text=True)
    assert (again.returncode, "already holds a run" in again.stderr) == (1, True)


def test_includes_keep_to_the_layers_of_the_architecture_page():
    engine = (ROOT / "docs/concepts/architecture.md").read_text().partition("## The package")[0]
    layers = re.findall(r"^\| `(\w+)` \|", engine, re.MULTILINE)
    assert sorted(layers) == sorted(folder.name for folder in (ROOT / "src").iterdir())
    for path in (ROOT / "src").glob("*/*"):
        allowed = {"shoal", *layers[: layers.index(path.parent.name) + 1]}
        assert set(re.findall(r'#include "(\w+)/', path.read_text())) <= allowed, path


def test_every_python_class_has_a_docstring():
    undocumented = [
        f"{path}:{node.lineno}"
        for path in (ROOT / "python").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ClassDef) and not ast.get_docstring(node)
    ]
    assert not undocumented


def test_every_cpp_class_has_a_comment():
    definition = re.compile(r" *(class|struct) (SHOAL_API |alignas\(\w+\) )?\w+( final)?( : .*)?( \{.*)?$")
    undocumented = []
    for path in (*(ROOT / "src").glob("*/*"), *(ROOT / "include").glob("*/*")):
        lines = [
            line for line in path.read_text().splitlines() if not line.lstrip().startswith(("template <", "requires "))
        ]
        undocumented += [
            f"{path}: {line}"
            for before, line in itertools.pairwise(lines)
            if definition.match(line) and not before.lstrip().startswith("//")
        ]
    assert not undocumented
