"""One long row takes memory for itself only, and a wide zstd window is read."""

import subprocess
from pathlib import Path

import pytest

from support import SHOAL, command, command_json, write

LIMIT = 64_000_000
LONG = 8 << 20
ROWS = "".join(f"{i % 2},a|u{i % 50}\n" for i in range(4000))


def peak_bytes(*arguments):
    words = ["time", "-f", "%M", SHOAL, *map(str, arguments)]
    return 1024 * int(subprocess.run(words, capture_output=True, text=True, check=True).stderr.split()[-1])


@pytest.mark.parametrize(
    "content",
    [
        lambda: f"label,u\n1,{'a' * LONG}\n{ROWS}",
        lambda: f"label,u\n{ROWS}{',' * LONG}x\n",
        lambda: f"label,u\n{ROWS}1,{'a|' * (LONG // 2)}\n",
        lambda: "1 1:1\n0 2:1 3:1\n" * 2000 + "1" + " 1:1" * (LONG // 4) + "\n",
    ],
    ids=["a cell", "separators", "a list", "libsvm"],
)
def test_one_long_row_keeps_to_the_memory_limit(content):
    flags = ("--model", "lr", "--max-steps", 1, "--memory-limit", LIMIT, "--on-bad-rows", "skip")
    assert peak_bytes("train", write("rows", content()), *flags) < LIMIT


def test_short_lines_that_give_wide_rows_are_read_in_parts():
    """All rows at once would take 128 MB. The parts must keep the lines' numbers, and cells that span lines."""
    write("rows.csv", "label,u\n" + ROWS.replace("a|u7\n", '"a|u' + "\n" * 300 + '7"\n'))
    command("train", write("few.csv", "label,u\n1,a|b\n0,c\n"), "--multi", "u=4096", "--model", "lr", "--out", "run")
    assert peak_bytes("evaluate", "run", "rows.csv", "--memory-limit", LIMIT) < LIMIT
    assert command_json("evaluate", "run", "rows.csv")["rows"] == 4000
    write("rows.csv", Path("rows.csv").read_text() + "7,a\n")
    assert f"rows.csv:{4002 + 80 * 300}: the label" in command("evaluate", "run", "rows.csv", status=2).stderr


def test_a_row_with_more_cells_than_any_table_is_counted_rightly():
    write("rows.csv", f"label,u\n{ROWS}1{',' * 200_000}\n")
    assert "rows.csv:4002: the row has 200,001 cells" in command("inspect", "rows.csv", status=2).stderr


def test_zstd_may_have_its_largest_window():
    """`zstd --long=31` writes this frame header for a stream. One block of raw bytes follows it."""
    text = b"label,x\n1,a\n0,b\n"
    Path("rows").write_bytes(b"\x28\xb5\x2f\xfd\x00\xa8" + (len(text) << 3 | 1).to_bytes(3, "little") + text)
    assert command_json("inspect", "rows")["rows"] == 2
