"""Eight real data sets with a binary label, each split into training, validation and test rows."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from real_sets import FOLDER


@dataclass(frozen=True)
class Splits:
    """Holds three frames whose column `label` is 0 or 1, and the names of the columns that are categories."""

    train: pd.DataFrame
    valid: pd.DataFrame
    test: pd.DataFrame
    categories: list[str]

    @property
    def features(self) -> list[str]:
        return [name for name in self.train if name != "label"]

    @property
    def numbers(self) -> list[str]:
        return [name for name in self.features if name not in self.categories]


def hold_out(rows: pd.DataFrame, share: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    shuffled = rows.iloc[np.random.default_rng(0).permutation(len(rows))]
    cut = round(len(rows) * share)
    return shuffled[cut:], shuffled[:cut]


def split(rows: pd.DataFrame, test: pd.DataFrame | None, categories: list[str]) -> Splits:
    """A fifth of the rows is for testing where a set has no test rows, and a tenth of the rest for validation."""
    if test is None:
        rows, test = hold_out(rows, 0.2)
    return Splits(*hold_out(rows, 0.1), test, categories)


def text_columns(rows: pd.DataFrame) -> list[str]:
    return [name for name in rows if not pd.api.types.is_numeric_dtype(rows[name])]


def criteo() -> Splits:
    ids = [f"C{i}" for i in range(1, 27)]
    names = ["label", *(f"I{i}" for i in range(1, 14)), *ids]
    train, test = (
        pd.read_csv(FOLDER / f"criteo/{part}.tsv.gz", sep="\t", names=names, dtype=dict.fromkeys(ids, str))
        for part in ("train", "valid")
    )
    return split(train, test, ids)


def _census(path: str, names: list[str], positive: str, title_lines: int = 0) -> pd.DataFrame:
    rows = pd.read_csv(FOLDER / path, names=names, skipinitialspace=True, skiprows=title_lines, keep_default_na=False)
    return rows.assign(label=rows["label"].str.startswith(positive).astype(int))


def adult() -> Splits:
    names = [*(f"x{i}" for i in range(14)), "label"]
    train = _census("adult/adult.data.gz", names, ">")
    return split(train, _census("adult/adult.test.gz", names, ">", title_lines=1), text_columns(train))


def census_kdd() -> Splits:
    names = [*pd.read_csv(FOLDER / "census-kdd/columns.csv").columns[:-1], "label"]
    train, test = (
        _census(f"census-kdd/census-income.{part}.gz", names, "50000+").drop(columns="instance_weight")
        for part in ("data", "test")
    )
    return split(train, test, [*text_columns(train), "det_ind_code", "det_occ_code"])


def movielens() -> Splits:
    train, test = (
        pd.read_csv(FOLDER / f"movielens/{part}.csv.gz").drop(columns="rating").rename(columns={"liked": "label"})
        for part in ("train", "valid")
    )
    return split(train, test, ["userId", "movieId", "genres"])


def amazon_employee() -> Splits:
    train, test = (
        pd.read_csv(FOLDER / f"amazon-employee/{part}.csv.gz").rename(columns={"ACTION": "label"})
        for part in ("train", "test")
    )
    return split(train, test, list(train.columns[1:]))


def book_crossing() -> Splits:
    return split(pd.read_csv(FOLDER / "book-crossing/ratings.csv.gz"), None, ["user", "item"])


def give_me_credit() -> Splits:
    rows = pd.read_csv(FOLDER / "give-me-credit/cs-training.csv.gz", index_col=0)
    return split(rows.rename(columns={"SeriousDlqin2yrs": "label"}), None, [])


def gowalla_pairs() -> Splits:
    """Each place of the first 6,000 users is set against one drawn from all their check-ins, so only pairs tell."""
    with gzip.open(FOLDER / "gowalla/train.txt.gz", "rt") as lines:
        lists = [line.split() for line in lines][:6000]
    seen = pd.DataFrame([(user, item) for user, *items in lists for item in items], columns=["user", "item"])
    drawn = seen.assign(item=np.random.default_rng(0).permutation(seen["item"].to_numpy()))
    rows = pd.concat([seen.assign(label=1), drawn.assign(label=0)]).drop_duplicates(["user", "item"])
    return split(rows, None, ["user", "item"])


SETS: dict[str, Callable[[], Splits]] = {
    make.__name__.replace("_", "-"): make
    for make in (criteo, adult, census_kdd, movielens, amazon_employee, book_crossing, give_me_credit, gowalla_pairs)
}
