"""`predict` and `recommend` write one part each, side by side."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support import command, write


def write_parts(*arguments, parts=3):
    for part in range(parts):
        command(*arguments, "--part", f"{part}/{parts}", "--out", "parts")
    names = sorted(path.name for path in Path("parts").iterdir())
    assert names == [f"part-{part:05}-of-{parts:05}.csv" for part in range(parts)]
    return [pd.read_csv(f"parts/{name}") for name in names]


@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz", "rows.parquet"])
def test_the_parts_of_predictions_follow_one_another(run, clicks, name):
    rows = pd.read_csv(clicks, dtype=str).assign(note='a "cell"\nof two lines', id=range(12_000))
    rows.to_parquet(name, row_group_size=500) if name.endswith("parquet") else rows.to_csv(name, index=False)
    command("predict", run, name, "--keep", "id", "--out", "whole.csv")
    parts = write_parts("predict", run, name, "--keep", "id")
    assert all(len(part) > 1000 for part in parts)
    np.testing.assert_allclose(pd.concat(parts).to_numpy(float), pd.read_csv("whole.csv"), atol=1e-6, rtol=0)


def test_each_user_is_in_one_part():
    write("log.csv", "user,item\n" + "".join(f"u{row % 31},i{row % 17}\n" for row in range(1000)))
    command(
        "train", "log.csv", "--task", "retrieval", "--user", "user", "--item", "item", "--epochs", 1, "--out", "run"
    )
    command("recommend", "run", "log.csv", "--top", 2, "--out", "whole.csv")
    parts = write_parts("recommend", "run", "log.csv", "--top", 2)
    assert [part.user.nunique() for part in parts] == [11, 10, 10]
    joined, whole = (
        each.set_index(["user", "rank"]).sort_index() for each in (pd.concat(parts), pd.read_csv("whole.csv"))
    )
    pd.testing.assert_frame_equal(joined, whole, atol=1e-6)


@pytest.mark.parametrize("names", [("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")])
def test_a_launcher_gives_the_part(run, clicks, names, monkeypatch):
    monkeypatch.setenv(names[0], "1")
    monkeypatch.setenv(names[1], "4")
    command("predict", run, clicks, "--part", "rank", "--out", "parts")
    assert [path.name for path in Path("parts").iterdir()] == ["part-00001-of-00004.csv"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--part", "3/3", "--out", "parts"), "I from 0 to N - 1"),
        (("--part", "3", "--out", "parts"), "such as 0/8"),
        (("--part", "rank", "--out", "parts"), "no launcher has given this process a rank"),
        (("--part", "0/2"), "--out must name a folder"),
        (("--part", "0/2", "--out", "old"), "part-00000-of-00003.csv: is left from another job"),
        (("--part", "0/2", "--cluster", "auto"), "excludes"),
    ],
)
def test_a_wrong_part_is_refused(run, clicks, flags, message):
    Path("old").mkdir()
    write("old/part-00000-of-00003.csv", "prediction\n")
    assert message in command("predict", run, clicks, *flags, status=2).stderr
