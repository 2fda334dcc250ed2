"""The real data sets. They are not part of the project: SHOAL_DATA names their folder."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

FOLDER = Path(os.environ.get("SHOAL_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))


@dataclass(frozen=True)
class RealSet:
    train: str
    valid: str
    flags: tuple[object, ...]
    """That Shoal needs."""
    read: Callable[[Path], pd.DataFrame]
    """For others: with the column "label", and with text in the sparse ones."""

    def arguments(self) -> tuple[object, ...]:
        return FOLDER / self.train, "--valid", FOLDER / self.valid, *self.flags

    def frames(self) -> tuple[pd.DataFrame, pd.DataFrame, list[Any]]:
        """Also the dense columns."""
        train, valid = self.read(FOLDER / self.train), self.read(FOLDER / self.valid)
        return train, valid, list(train.select_dtypes("number").columns)


def _criteo(path: Path) -> pd.DataFrame:
    frame = pd.read_csv(path, sep="\t", header=None, dtype=dict.fromkeys(range(14, 40), str))
    return frame.rename(columns={0: "label"})


def _adult(path: Path) -> pd.DataFrame:
    frame = pd.read_csv(path, header=None, skipinitialspace=True, comment="|")
    return frame.assign(label=frame[14].str.startswith(">").astype(int)).drop(columns=14)


def _movielens(path: Path) -> pd.DataFrame:
    frame = pd.read_csv(path, dtype=str)
    return frame.assign(label=frame["liked"].astype(int)).drop(columns=["liked", "rating"])


REAL_SETS = {
    "Criteo": RealSet("criteo/train.tsv.gz", "criteo/valid.tsv.gz", (), _criteo),
    "Adult": RealSet("adult/adult.data.gz", "adult/adult.test.gz", ("--label", 15), _adult),
    "MovieLens": RealSet(
        "movielens/train.csv.gz", "movielens/valid.csv.gz", ("--label", "liked", "--ignore", "rating"), _movielens
    ),
}
