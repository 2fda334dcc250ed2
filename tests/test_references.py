"""The references of the command and of both APIs leave nothing out."""

import re
import subprocess
import sys

import shoal
from shoal._data.training_sets import DATASET_OPTIONS
from support import ROOT, anchors, command

DOCS = ROOT / "docs" / "reference"


def names_in_code(text):
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", text))))


def names_in_options_page(column):
    """Returns the names in one column of the generated tables: 1 is the flag, 2 is Python and 3 is C++."""
    rows = re.findall(r"^\|.*", (DOCS / "options.md").read_text(), re.MULTILINE)
    return names_in_code(" ".join(re.split(r"(?<!\\)\|", row)[column] for row in rows))


def test_the_options_page_is_what_the_option_table_gives():
    page = subprocess.run([sys.executable, ROOT / "scripts" / "option-reference"], stdout=subprocess.PIPE, check=True)
    assert (DOCS / "options.md").read_bytes() == page.stdout, "run `make docs`"


def test_every_flag_is_in_the_reference():
    reference = (DOCS / "command.md").read_text() + (DOCS / "options.md").read_text()
    of_models = ("predict", "recommend", "evaluate", "serve", "export")
    for name in ("train", *of_models, "inspect", "ingest", "synth", "tune", "report"):
        flags = set(re.findall(r"--[a-z0-9-]+", command(name, "--help").stdout))
        assert {flag for flag in flags if not re.search(rf"{flag}\b", reference)} == set()


def test_the_python_page_is_what_the_docstrings_give_and_none_is_missing():
    """The script fails for a public name that it has not shown, and for a class, function or member without a text."""
    page = subprocess.run([sys.executable, ROOT / "scripts" / "python-reference"], capture_output=True)
    assert page.returncode == 0, page.stderr.decode()
    assert (DOCS / "python.md").read_bytes() == page.stdout, "run `make docs`"


def test_the_python_page_has_the_public_names_and_the_keys_of_dataset_options():
    documented = names_in_code((DOCS / "python.md").read_text().replace("```", "`"))
    assert {*shoal.__all__, *shoal.model.ctr.__all__, *shoal.train.__all__} - documented == set()
    assert set(DATASET_OPTIONS) - documented - names_in_options_page(2) == set()


def test_each_heading_of_the_python_page_has_its_own_anchor():
    names = anchors(DOCS / "python.md")
    assert len(set(names)) == len(names)


def test_every_name_in_the_cpp_headers_is_in_the_reference():
    code = "".join(path.read_text() for path in (ROOT / "include" / "shoal").glob("*.h"))
    code = re.sub(r'/// Not public.*\n.*|//.*|#.*|"[^"]*"|private:[^}]*|return \w+;|^\w+ \w+;', "", code, flags=re.M)
    types = re.findall(r"(?:struct|class) (?:SHOAL_API )?(\w+)", code)
    members = re.findall(r"[\w>*] (\w+)(?:;|\{\};| = [^;()]+;|\()", code)
    enumerators = re.findall(r"\bk[A-Z]\w+", code)
    assert {"TrainOptions", "Role", "hidden", "predict_row", "cancelled", "kBf16"} <= {*types, *members, *enumerators}
    documented = names_in_code((DOCS / "cpp.md").read_text().split("```")[-1]) | names_in_options_page(3)
    assert {*types, *members, *enumerators} - documented == set()
