"""The references of the command and of both APIs leave nothing out."""

import json
import re
import subprocess
import sys

from shoal._data.training_sets import OPTIONS
from support import ROOT, command

DOCS = ROOT / "docs"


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


def test_every_public_python_name_has_a_section_with_its_arguments_and_members():
    reference = (DOCS / "python-reference.md").read_text()
    # A section that links to the page of options leaves those to it.
    sections = [
        names_in_code(section) | (names_in_options_page(2) if "](options.md)" in section else set())
        for section in re.split(r"^#+ ", reference, flags=re.MULTILINE)
    ]
    listing = subprocess.run([sys.executable, ROOT / "tests" / "public_api.py"], stdout=subprocess.PIPE, check=True)
    api = [*json.loads(listing.stdout), ("shoal", "dataset_options", OPTIONS)]
    of_all_trainers = {"get_dataset_config", "default_dataset_config", "locked_dataset_config"}
    assert of_all_trainers <= names_in_code(reference)
    absent = {}
    for module, name, parts in api:
        assert f"`{module}" in reference
        wanted = {name, *parts} - of_all_trainers
        if missing := min((wanted - section for section in sections), key=len):
            absent[f"{module}.{name}"] = missing
    assert absent == {}


def test_every_name_in_the_cpp_headers_is_in_the_reference():
    code = "".join(path.read_text() for path in (ROOT / "include" / "shoal").glob("*.h"))
    code = re.sub(r'/// Not public.*\n.*|//.*|#.*|"[^"]*"|private:[^}]*|return \w+;|^\w+ \w+;', "", code, flags=re.M)
    types = re.findall(r"(?:struct|class) (?:SHOAL_API )?(\w+)", code)
    members = re.findall(r"[\w>*] (\w+)(?:;|\{\};| = [^;()]+;|\()", code)
    enumerators = re.findall(r"\bk[A-Z]\w+", code)
    assert {"TrainOptions", "Role", "hidden", "predict_row", "cancelled", "kBf16"} <= {*types, *members, *enumerators}
    documented = names_in_code((DOCS / "cpp.md").read_text().split("```")[-1]) | names_in_options_page(3)
    assert {*types, *members, *enumerators} - documented == set()
