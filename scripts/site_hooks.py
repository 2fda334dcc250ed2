"""MkDocs calls this file's functions while it builds the manual."""

import re


def on_page_markdown(markdown: str, **_: object) -> str:
    """In a table, GitHub needs a backslash before a bar within code, and MkDocs would show that backslash."""

    def unescape(row: re.Match[str]) -> str:
        return re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0])

    return re.sub(r"^\|.*", unescape, markdown, flags=re.MULTILINE)
