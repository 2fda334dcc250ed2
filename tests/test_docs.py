"""The examples in the documentation run."""

import ast
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, SHOAL

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
# On import, DeepCTR-Torch asks its registry for a newer version, from a thread. Neither may happen here.
QUIET_DEEPCTR = """
from unittest import mock
import requests, sklearn.metrics, torch
with mock.patch("requests.get", side_effect=OSError), mock.patch("threading.Thread"):
    import deepctr_torch
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def shell_examples(page):
    return [block for block in blocks(page, "sh") if block.startswith(("shoal ", "build/shoal ", "printf "))]


@pytest.mark.parametrize("page", list(filter(shell_examples, PAGES)), ids=lambda page: page.name)
def test_the_commands_on_a_page_run_in_order(page):
    Path("build").symlink_to(SHOAL.parent)
    host_build = {"SHOAL_CUDA_PLUGIN": "libshoal_cuda_host.so"}
    path = f"{SHOAL.parent}:{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", "".join(shell_examples(page))], env={"PATH": path} | host_build, check=True)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_on_a_page_runs_in_order(page):
    code = "".join(blocks(page, "python"))
    subprocess.run([sys.executable, "-c", QUIET_DEEPCTR * ("deepctr_torch" in code) + code], check=True)


def test_the_readme_shows_the_example_as_it_is():
    assert blocks(ROOT / "README.md", "python") == [(ROOT / "examples" / "python" / "deepfm.py").read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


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
    engine = (ROOT / "docs" / "architecture.md").read_text().partition("## The package")[0]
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
