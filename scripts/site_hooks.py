"""MkDocs calls this file's functions while it builds the manual."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parent.parent
# The pages name these files of the checkout, which a user of a wheel does not have.
NAMED_FILE = re.compile(r"`(examples/[\w/]+\.\w+|requirements-\w+\.txt)`")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Copies the named files into the site, with a suffix that makes a browser show them."""
    names = {name for page in files.documentation_pages() for name in NAMED_FILE.findall(page.content_string)}
    for name in sorted(names):
        files.append(File.generated(config, _copy_of(name), abs_src_path=str(ROOT / name)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    top = "../" * page.file.src_uri.count("/")
    return NAMED_FILE.sub(lambda named: f"[{named[0]}]({top}{_copy_of(named[1])})", _unescape_bars(markdown))


def _copy_of(name: str) -> str:
    return f"{name.removesuffix('.txt')}.txt"


def _unescape_bars(markdown: str) -> str:
    """In a table, GitHub needs a backslash before a bar within code, and MkDocs would show that backslash."""

    def unescape(row: re.Match[str]) -> str:
        return re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0])

    return re.sub(r"^\|.*", unescape, markdown, flags=re.MULTILINE)
